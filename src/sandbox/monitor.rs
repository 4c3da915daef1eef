//! The process that watches one sandbox from outside: it starts init, is the proxy, and ends it
//! all.

use std::ffi::OsString;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{WaitOptions, wait};

use super::commands::{self, RunRequest};
use super::init::{self, InitReply, InitRequest};
use super::policy::SandboxPolicy;
use super::proxy::Proxy;
use super::role::{HelperRole, failed};
use crate::environment::Environment;
use crate::fs::ids;
use crate::platform::child::TAG_VARIABLE;
use crate::platform::path_rules::PathRules;
use crate::platform::{descriptors, process, signals, system};
use crate::protocol::team::sandbox::Isolation;
use crate::store::Home;
use crate::store::sandboxes::SandboxFiles;
use crate::{Error, Result, runtime};

/// Each command has this variable, with a value that is random for each sandbox. On macOS the
/// monitor cannot adopt orphans, so it finds the sandbox's processes by this.
const MARK_VARIABLE: &str = "DESK_SANDBOX_MARK";

/// How often the monitor of a member's sandbox checks whether its files have been removed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How long the monitor keeps killing the sandbox's processes before it gives up. Only a process
/// that is stuck in the kernel takes this long to die.
const END_TIMEOUT: Duration = Duration::from_secs(5);

/// A sandbox that is running. Dropping it ends every process in it.
pub(super) struct SandboxMonitor {
    isolation: Isolation,
    init_pid: u32,
    /// The value of [`MARK_VARIABLE`] in this sandbox.
    mark: String,
    /// The socket to init.
    control: UnixStream,
    runtime: tokio::runtime::Runtime,
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("the sandbox cannot start: {cause}"))
        .hint("if this system has changed, run desk up again")
}

impl SandboxMonitor {
    /// Starts a sandbox. With a listener, it runs the commands that arrive there.
    pub fn start(
        home: &Home,
        policy: &SandboxPolicy,
        listener: Option<UnixListener>,
    ) -> Result<Self> {
        let Some(rules) = &policy.interior.rules else {
            return Err(cannot_start("it is turned off"));
        };
        system::adopt_orphans().map_err(cannot_start)?;
        let (control, inner) = UnixStream::pair().map_err(cannot_start)?;
        let init_pid = spawn_init(rules, inner)?;

        let mark = ids::hex(2)?;
        let request = init_request(policy, &mark)?;
        let passed = listener.as_ref().map(AsFd::as_fd);
        descriptors::send(&control, &request, passed.as_slice()).map_err(cannot_start)?;

        // From here on, a failure drops the monitor, which ends init.
        let monitor = Self {
            isolation: rules.isolation,
            init_pid,
            mark,
            control,
            runtime: runtime::new()?,
        };
        let (reply, sockets) =
            descriptors::receive::<InitReply>(&monitor.control).map_err(cannot_start)?;
        reply.map_err(cannot_start)?;
        monitor.start_proxy(Proxy::new(home, policy, request.token)?, sockets)?;
        Ok(monitor)
    }

    fn start_proxy(&self, proxy: Proxy, sockets: Vec<OwnedFd>) -> Result<()> {
        let _entered = self.runtime.enter();
        let listeners = sockets.into_iter().map(TcpListener::from);
        Arc::new(proxy).serve(listeners).map_err(cannot_start)
    }

    /// Runs the sandbox's only command, with this process's standard streams. Returns its exit
    /// code.
    pub fn run_command(self, words: Vec<OsString>, dir: OsString, env: Environment) -> Result<i32> {
        let shares_terminal = rustix::termios::isatty(io::stdin());
        // Ctrl-C reaches this process too, but the command decides whether that ends the run.
        if shares_terminal {
            signals::survive_terminal_signals();
        }
        let request = RunRequest {
            words,
            dir,
            env,
            shares_terminal,
        };
        let control = self.control.try_clone().map_err(failed)?;
        let run = move || commands::run(&control, &request).map_err(failed);
        self.runtime.block_on(runtime::blocking(run))
    }

    /// Returns when this process is told to stop, init has ended, or the sandbox's files are gone.
    pub fn watch(self, files: &SandboxFiles, on_ready: impl FnOnce()) -> Result<()> {
        let control = self.control.try_clone().map_err(cannot_start)?;
        control.set_nonblocking(true).map_err(cannot_start)?;
        self.runtime.block_on(async {
            let control = tokio::net::UnixStream::from_std(control).map_err(cannot_start)?;
            let interrupted = signals::interrupted()?;
            on_ready();
            let removed = async {
                while files.has_socket() {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            };
            tokio::select! {
                () = interrupted => {}
                () = removed => {}
                // Init sends nothing more, so the socket is readable only once init has ended.
                _ = control.readable() => {}
            }
            Ok(())
        })
    }

    /// Lists the processes of the sandbox that the kernel does not end with init.
    fn survivors(&self) -> Vec<u32> {
        let mut pids = system::processes();
        if self.isolation == Isolation::Seatbelt {
            let mark = format!("{MARK_VARIABLE}={}", self.mark);
            pids.retain(|&pid| system::variables(pid).contains(&mark));
        } else {
            // This process has adopted the sandbox's orphans.
            pids.retain(|&pid| {
                system::process(pid).is_some_and(|info| info.parent == std::process::id())
            });
        }
        pids
    }
}

/// Starts init with `control` as its stdin, and returns its process id.
fn spawn_init(rules: &PathRules, control: UnixStream) -> Result<u32> {
    let program = system::own_program().map_err(cannot_start)?;
    let mut command = system::first_process(rules, &program);
    command
        .arg0(init::NAME)
        .args(HelperRole::Init.arguments()?)
        .env_clear()
        .current_dir("/")
        .stdin(OwnedFd::from(control))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    Ok(command.spawn().map_err(cannot_start)?.id())
}

/// Builds the first message to init. It adds the variables by which the sandbox's processes are
/// found later, and for a member, a new token that only this sandbox's proxy accepts.
fn init_request(policy: &SandboxPolicy, mark: &str) -> Result<InitRequest> {
    let mut interior = policy.interior.clone();
    interior.env.set(MARK_VARIABLE, mark);
    if let Some(tag) = std::env::var_os(TAG_VARIABLE) {
        interior.env.set(TAG_VARIABLE, tag);
    }

    let mut token = None;
    if let Some(session) = &policy.session {
        interior.env.set("DESK_SESSION_ID", session.as_str());
        token = Some(ids::hex(4)?);
    }
    Ok(InitRequest { interior, token })
}

/// Collects the children that have ended. Returns whether any is left.
fn reap_children(options: WaitOptions) -> bool {
    loop {
        match wait(options) {
            Ok(Some(_)) | Err(rustix::io::Errno::INTR) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

impl Drop for SandboxMonitor {
    fn drop(&mut self) {
        let _ = self.control.shutdown(std::net::Shutdown::Both);
        process::kill(self.init_pid);

        // The kernel ends every process of a PID namespace with its first one.
        if self.isolation == Isolation::Namespaces {
            reap_children(WaitOptions::empty());
            return;
        }

        // Otherwise they are killed one by one. A killed process may leave orphans, so this repeats
        // until none is left.
        let started = Instant::now();
        while started.elapsed() < END_TIMEOUT {
            let has_children = reap_children(WaitOptions::NOHANG);
            let survivors = self.survivors();
            if !has_children && survivors.is_empty() {
                return;
            }
            for pid in survivors {
                process::kill(pid);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
