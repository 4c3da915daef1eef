//! The process that keeps one sandbox from outside: it starts it, is its proxy, and ends it.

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

use super::helper::HelperRole;
use super::init::{self, RunRequest, Start};
use super::policy::SandboxPolicy;
use super::proxy::Proxy;
use crate::environment::Environment;
use crate::fs::ids;
use crate::platform::child::TAG_VARIABLE;
use crate::platform::{descriptors, process, signals, system};
use crate::protocol::team::sandbox::Isolation;
use crate::store::Home;
use crate::store::sandboxes::SandboxFiles;
use crate::{Error, Result, runtime};

/// Each command has this variable, by which it is found on a system that adopts no orphans.
const MARK_VARIABLE: &str = "DESK_SANDBOX_MARK";

/// How often a lasting sandbox looks whether its files have been removed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Only a process that is stuck in the kernel takes this long to die.
const END_TIMEOUT: Duration = Duration::from_secs(5);

/// A sandbox that is running. Dropping it ends every process in it.
pub(super) struct SandboxMonitor {
    isolation: Isolation,
    init_pid: u32,
    mark: String,
    control: UnixStream,
    runtime: tokio::runtime::Runtime,
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("the sandbox cannot start: {cause}"))
        .hint("if this system has changed, run desk up again")
}

impl SandboxMonitor {
    /// With a listener, the sandbox runs the commands that arrive there.
    pub fn start(
        home: &Home,
        policy: &SandboxPolicy,
        listener: Option<UnixListener>,
    ) -> Result<Self> {
        let bounds = policy
            .interior
            .bounds
            .as_ref()
            .ok_or_else(|| cannot_start("it is turned off"))?;
        system::adopt_orphans().map_err(cannot_start)?;
        let (control, inner) = UnixStream::pair().map_err(cannot_start)?;
        let mut command =
            system::first_process(bounds, &system::own_program().map_err(cannot_start)?);
        command
            .arg0(init::NAME)
            .args(HelperRole::Init.arguments()?)
            .env_clear()
            .current_dir("/");
        command
            .stdin(OwnedFd::from(inner))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let init_pid = command.spawn().map_err(cannot_start)?.id();
        drop(command);

        let mark = ids::hex(2)?;
        let token = policy.session.as_ref().map(|_| ids::hex(4)).transpose()?;
        let mut interior = policy.interior.clone();
        interior.env.set(MARK_VARIABLE, &mark);
        if let Some(tag) = std::env::var_os(TAG_VARIABLE) {
            interior.env.set(TAG_VARIABLE, tag);
        }
        if let Some(session) = &policy.session {
            interior.env.set("DESK_SESSION_ID", session.as_str());
        }
        let start = Start {
            interior,
            token: token.clone(),
        };
        let passed = Vec::from_iter(listener.iter().map(AsFd::as_fd));
        descriptors::send(&control, &start, &passed).map_err(cannot_start)?;
        let keeper = Self {
            isolation: bounds.isolation,
            init_pid,
            mark,
            control,
            runtime: runtime::new()?,
        };

        let (outcome, sockets) =
            descriptors::receive::<Result<(), String>>(&keeper.control).map_err(cannot_start)?;
        outcome.map_err(cannot_start)?;
        let proxy = Arc::new(Proxy::new(home, policy, token)?);
        let entered = keeper.runtime.enter();
        proxy
            .serve(sockets.into_iter().map(TcpListener::from))
            .map_err(cannot_start)?;
        drop(entered);
        Ok(keeper)
    }

    /// Runs the sandbox's only command, with this process's standard streams. Returns its exit code.
    pub fn run(self, words: Vec<OsString>, dir: OsString, env: Environment) -> Result<i32> {
        let failed = |cause: io::Error| Error::failed(cause.to_string());
        let shares_terminal = rustix::termios::isatty(io::stdin());
        if shares_terminal {
            signals::outlast_keys();
        }
        let request = RunRequest {
            words,
            dir,
            env,
            shares_terminal,
        };
        let control = self.control.try_clone().map_err(failed)?;
        let run = move || {
            let streams = [
                rustix::stdio::stdin(),
                rustix::stdio::stdout(),
                rustix::stdio::stderr(),
            ];
            init::run(&control, &request, streams).map_err(failed)
        };
        self.runtime.block_on(runtime::blocking(run))
    }

    /// Keeps the sandbox until it is told to stop, has ended by itself, or its files are gone.
    pub fn keep(self, files: &SandboxFiles, on_ready: impl FnOnce()) -> Result<()> {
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
                _ = control.readable() => {}
            }
            Ok(())
        })
    }

    /// The processes of the sandbox that the kernel does not end with its first one.
    fn survivors(&self) -> Vec<u32> {
        let mark = format!("{MARK_VARIABLE}={}", self.mark);
        let is_inside = |pid: &u32| match self.isolation {
            Isolation::Seatbelt => system::variables(*pid).contains(&mark),
            _ => system::process(*pid).is_some_and(|it| it.parent == std::process::id()),
        };
        system::processes().into_iter().filter(is_inside).collect()
    }
}

/// Collects the children that have ended. Returns whether any is left.
fn has_children(options: WaitOptions) -> bool {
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
        if self.isolation == Isolation::Namespaces {
            has_children(WaitOptions::empty());
            return;
        }
        let started = Instant::now();
        while started.elapsed() < END_TIMEOUT {
            let has_children = has_children(WaitOptions::NOHANG);
            let survivors = self.survivors();
            if !has_children && survivors.is_empty() {
                return;
            }
            survivors.into_iter().for_each(process::kill);
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
