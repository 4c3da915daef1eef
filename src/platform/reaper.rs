//! A process that kills a child, and all that the child has started, once we have ended.
//!
//! It is this program again, under another name. It waits for its stdin to close, which the kernel
//! sees to however we end.

use std::io::{self, PipeWriter, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, Command};

use super::{signals, system};

const NAME: &str = "desk-reaper";

/// A process may start another while the first pass is under way.
const PASSES: usize = 2;

/// Whether this program's `main` calls [`serve_if_asked`].
static CAN_SERVE: AtomicBool = AtomicBool::new(false);

/// The variables, each as `NAME=VALUE`, that tell a child's descendants from other processes.
pub(super) struct EnvTags {
    pub tag: String,
    /// The `TMUX` that the child was started with.
    pub outer_tmux: String,
    /// The `TMUX_TMPDIR` of a tmux server that is the child's own.
    pub own_tmux: String,
}

impl EnvTags {
    /// A tmux server and its panes are spared, since the operator may be working there by now,
    /// unless that server is the child's own.
    fn condemn(&self, pid: u32) -> bool {
        let variables = system::variables(pid);
        let is_in_pane = || {
            variables
                .iter()
                .any(|it| it.starts_with("TMUX=") && *it != self.outer_tmux)
        };
        let is_tmux = || system::process(pid).is_some_and(|info| info.name.starts_with("tmux"));
        variables.contains(&self.tag)
            && (variables.contains(&self.own_tmux) || !(is_in_pane() || is_tmux()))
    }
}

/// This program, to be run again as a helper.
pub fn program() -> io::Result<PathBuf> {
    if CAN_SERVE.load(Ordering::Relaxed) {
        return system::own_program();
    }
    Err(io::Error::other(
        "this program's main must first call desk::serve_if_asked",
    ))
}

/// Dropping it sets the reaper off.
#[derive(Debug)]
pub(super) struct Reaper {
    process: Child,
    input: PipeWriter,
}

impl Reaper {
    /// Start it before the child, which would otherwise outlive us if we were killed in between.
    pub fn start(
        EnvTags {
            tag,
            outer_tmux,
            own_tmux,
        }: EnvTags,
    ) -> io::Result<Self> {
        let (stdin, input) = io::pipe()?;
        let mut command = Command::new(program()?);
        system::withhold_descriptors(command.as_std_mut());
        command
            .arg0(NAME)
            .args([tag, outer_tmux, own_tmux])
            .env_clear()
            // The reaper gets its own group, so that a signal to ours does not kill it first.
            .process_group(0)
            .stdin(stdin)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let process = command.spawn().map_err(|cause| {
            let remedy = "if that has moved, run desk serve --restart";
            io::Error::other(format!(
                "desk cannot run its own program again ({remedy}): {cause}"
            ))
        })?;
        Ok(Self { process, input })
    }

    /// Until it is told the child's group, it finds the child by its marks alone.
    pub fn watch(&mut self, group: Pid) -> io::Result<()> {
        self.input
            .write_all(group.as_raw_pid().to_string().as_bytes())
    }

    /// Kills the reaper before its input closes, so that it kills nothing.
    pub fn call_off(&mut self) {
        let _ = self.process.start_kill();
    }
}

fn reap(arguments: Vec<String>) -> Option<()> {
    let [tag, outer_tmux, own_tmux] = arguments.try_into().ok()?;
    let marks = EnvTags {
        tag,
        outer_tmux,
        own_tmux,
    };
    // A `killall desk` is meant for our parent.
    signals::ignore_termination();
    let told = io::read_to_string(io::stdin()).unwrap_or_default();
    if let Some(group) = told.parse().ok().and_then(Pid::from_raw) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    for _ in 0..PASSES {
        let strays = system::processes()
            .into_iter()
            .filter(|pid| marks.condemn(*pid));
        for pid in strays.filter_map(|pid| Pid::from_raw(pid.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
    Some(())
}

/// If this process has been started as a reaper, does that work and exits.
pub fn serve_if_asked() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_some_and(|name| name == NAME) {
        let served = reap(arguments.map(|it| it.to_string_lossy().into()).collect());
        std::process::exit(served.is_none().into());
    }
    CAN_SERVE.store(true, Ordering::Relaxed);
}
