//! A process that kills a child, and all that the child has started, once we have ended.
//!
//! It is this program again, under another name. It waits for its stdin to close, which happens
//! however we end.

use std::io::{self, PipeWriter, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use super::{process, signals, system};

const NAME: &str = "desk-reaper";

/// How often the list of processes is searched. A process may start another during the first pass.
const PASSES: usize = 2;

/// Whether this program's `main` calls [`serve_if_asked`]. If it does not, starting the program
/// again would run its ordinary `main`, and not a helper.
static CAN_SERVE: AtomicBool = AtomicBool::new(false);

/// The variables, each as `NAME=VALUE`, that tell a child's descendants from other processes.
pub(super) struct EnvTags {
    /// The `DESK_PROCESS_TAG` that only this child and its descendants have.
    pub tag: String,
    /// The `TMUX` that the child was started with.
    pub outer_tmux: String,
    /// The `TMUX_TMPDIR` of a tmux server that is the child's own.
    pub own_tmux: String,
}

impl EnvTags {
    /// Whether the process descends from the child, and is to die with it.
    ///
    /// A tmux server and its panes are spared, since the operator may be working there by now,
    /// unless that server is the child's own.
    fn should_kill(&self, pid: u32) -> bool {
        let variables = system::variables(pid);
        if !variables.contains(&self.tag) {
            return false;
        }
        if variables.contains(&self.own_tmux) {
            return true;
        }

        let is_in_pane = variables
            .iter()
            .any(|variable| variable.starts_with("TMUX=") && *variable != self.outer_tmux);
        !is_in_pane && !is_tmux(pid)
    }
}

fn is_tmux(pid: u32) -> bool {
    system::process(pid).is_some_and(|info| info.name.starts_with("tmux"))
}

/// Returns the path by which this program is run again as a helper.
pub fn program() -> io::Result<PathBuf> {
    if CAN_SERVE.load(Ordering::Relaxed) {
        return system::own_program();
    }
    Err(io::Error::other(
        "this program's main must first call desk::serve_if_asked",
    ))
}

/// A waiting reaper. Dropping this closes its stdin, so it starts to kill.
#[derive(Debug)]
pub(super) struct Reaper {
    process: Child,
    input: PipeWriter,
}

impl Reaper {
    /// Start it before the child, which would otherwise outlive us if we were killed in between.
    pub fn start(tags: EnvTags) -> io::Result<Self> {
        let (stdin, input) = io::pipe()?;
        let mut command = Command::new(program()?);
        system::withhold_descriptors(command.as_std_mut());
        command
            .arg0(NAME)
            .args([tags.tag, tags.outer_tmux, tags.own_tmux])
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

    /// Tells the reaper the child's process group. Until then it finds the child by its tags alone.
    pub fn watch(&mut self, group: Pid) -> io::Result<()> {
        self.input
            .write_all(group.as_raw_pid().to_string().as_bytes())
    }

    /// Kills the reaper before its input closes, so that it kills nothing.
    pub fn cancel(&mut self) {
        let _ = self.process.start_kill();
    }
}

/// Waits until stdin closes, and then kills the child's group and each process with its tags.
fn reap(tags: &EnvTags) {
    // `killall desk` would end the reaper along with desk, just when it has work to do.
    signals::ignore_termination();

    let group = io::read_to_string(io::stdin()).unwrap_or_default();
    if let Some(group) = group.parse().ok().and_then(Pid::from_raw) {
        let _ = kill_process_group(group, Signal::KILL);
    }

    for _ in 0..PASSES {
        for pid in system::processes() {
            if tags.should_kill(pid) {
                process::kill(pid);
            }
        }
    }
}

/// If this process has been started as a reaper, does that work and exits. Otherwise, records that
/// [`program`] can be started as a helper.
pub fn serve_if_asked() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_none_or(|name| name != NAME) {
        CAN_SERVE.store(true, Ordering::Relaxed);
        return;
    }

    let arguments: Vec<String> = arguments
        .map(|argument| argument.to_string_lossy().into())
        .collect();
    let Ok([tag, outer_tmux, own_tmux]) = <[String; 3]>::try_from(arguments) else {
        std::process::exit(1);
    };
    reap(&EnvTags {
        tag,
        outer_tmux,
        own_tmux,
    });
    std::process::exit(0);
}
