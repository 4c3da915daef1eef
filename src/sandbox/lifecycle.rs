//! Starts and stops a member's sandbox, which lasts from its first command until its task ends.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::identity::Sandbox;
use super::monitor::SandboxMonitor;
use super::role::HelperRole;
use crate::platform::child::TAG_VARIABLE;
use crate::platform::{process, system};
use crate::store::Home;
use crate::store::sandboxes::SandboxFiles;
use crate::{Error, Result};

/// A new monitor prints this once it is ready. Any other output is the cause of its failure.
const READY: &str = "ready";

impl Sandbox {
    /// Connects to the sandbox, which is started first if it is not running.
    pub(super) fn connect(&self, home: &Home) -> Result<UnixStream> {
        let files = self.files(home)?;
        let connect = || UnixStream::connect(files.socket()?);
        if let Ok(socket) = connect() {
            return Ok(socket);
        }

        // Another command may start the sandbox while this one waits for the lock.
        let _lock = files.lock_start()?;
        if let Ok(socket) = connect() {
            return Ok(socket);
        }

        self.start(home, &files)?;
        connect().map_err(|cause| Error::failed(format!("cannot enter the sandbox: {cause}")))
    }

    /// Starts a monitor, and waits until it is ready.
    fn start(&self, home: &Home, files: &SandboxFiles) -> Result<()> {
        let failed = |cause: io::Error| Error::failed(format!("cannot start the sandbox: {cause}"));
        let mut command = Command::new(system::own_program().map_err(failed)?);
        command
            .args(HelperRole::Detach(home.path().into(), self.clone()).arguments()?)
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(files.open_log()?);
        // With the tag of the agent's process, the sandbox ends when that process does.
        if let Some(tag) = std::env::var_os(TAG_VARIABLE) {
            command.env(TAG_VARIABLE, tag);
        }

        let mut child = command.spawn().map_err(failed)?;
        let mut output = String::new();
        if let Some(mut stdout) = child.stdout.take() {
            stdout.read_to_string(&mut output).map_err(failed)?;
        }
        child.wait().map_err(failed)?;

        match output.as_str() {
            READY => Ok(()),
            "" => Err(Error::failed("the sandbox has ended as it started")),
            _ => Err(Error::failed(output)),
        }
    }

    /// Makes this process the sandbox's monitor, until the sandbox ends. [`Self::start`] is reading
    /// its stdout.
    pub(super) fn run_monitor(&self, home: &Home) -> Result<()> {
        self.start_and_watch(home)
            .inspect_err(|error| print_and_close_stdout(&error.one_line()))
    }

    fn start_and_watch(&self, home: &Home) -> Result<()> {
        let files = self.files(home)?;
        let _lock = files.lock_monitor()?;
        let (_, policy) = self.policy(home)?;
        if let Some(run) = process::run_of(std::process::id()) {
            files.save_monitor(&run)?;
        }

        files.remove_socket()?;
        let listener = files
            .socket()
            .and_then(UnixListener::bind)
            .map_err(|cause| Error::failed(format!("cannot listen: {cause}")))?;

        let monitor = SandboxMonitor::start(home, &policy, Some(listener))?;
        monitor.watch(&files, || print_and_close_stdout(READY))
    }

    /// Ends every process in the sandbox, and returns once they are gone.
    pub fn stop(&self, home: &Home) -> Result<()> {
        let files = self.files(home)?;
        let _lock = files.lock_start()?;
        if let Some(monitor) = files.monitor()
            && process::is_alive(monitor)
        {
            process::signal(monitor.pid, Signal::TERM);
            // The monitor releases its lock only when the sandbox is empty.
            files.lock_monitor()?;
        }
        Ok(())
    }
}

/// The process that started the monitor waits until stdout closes.
fn print_and_close_stdout(text: &str) {
    let mut stdout = io::stdout();
    if stdout.write_all(text.as_bytes()).is_ok() {
        let _ = stdout.flush();
    }
    if let Ok(null) = std::fs::File::create("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(null);
    }
}
