//! Runs a command in a sandbox: the caller sends a request over a socket, and init carries it out.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, kill_process_group, wait, waitid,
};
use rustix::stdio;
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::platform::{descriptors, process, system};
use crate::runtime::locked;

/// How long a cancelled command has to tidy up. git removes its locks in this time.
const CANCEL_GRACE: Duration = Duration::from_millis(500);

/// A shell reports a command that a signal has ended as this plus the signal's number.
const SIGNAL_EXIT_BASE: i32 = 128;

/// One command. Its three standard streams come with the message.
#[derive(Serialize, Deserialize)]
pub(super) struct RunRequest {
    /// The program and its arguments.
    pub words: Vec<OsString>,
    pub dir: OsString,
    /// The variables that the command gets beside the sandbox's own.
    pub env: Environment,
    /// The command stays in the caller's session, so that it has the terminal and gets Ctrl-C.
    pub shares_terminal: bool,
}

/// A command's exit code, or why it could not start.
type RunReply = Result<i32, String>;

/// Has a sandbox run a command with this process's standard streams. Returns its exit code.
pub(super) fn run(sandbox: &UnixStream, request: &RunRequest) -> io::Result<i32> {
    let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
    descriptors::send(sandbox, request, &streams)?;
    match descriptors::receive::<RunReply>(sandbox) {
        Ok((reply, _)) => reply.map_err(io::Error::other),
        // Init has gone without a reply, so the sandbox was ended and the command killed with it.
        Err(_) => Ok(SIGNAL_EXIT_BASE + Signal::KILL.as_raw()),
    }
}

/// Init's record of the commands that it has started.
pub(super) struct RunningCommands {
    /// The sandbox's own variables.
    env: Environment,
    /// The connection of each running command's caller.
    callers: Mutex<HashMap<Pid, UnixStream>>,
    /// Wakes [`Self::reap`] when a command starts, since it sleeps while there is no child.
    command_started: Condvar,
}

impl RunningCommands {
    pub fn new(env: Environment) -> Self {
        Self {
            env,
            callers: Mutex::default(),
            command_started: Condvar::new(),
        }
    }

    /// Runs the command of one caller, and ends it if the caller hangs up first.
    pub fn serve(&self, caller: &UnixStream) -> io::Result<()> {
        let (request, streams) = descriptors::receive::<RunRequest>(caller)?;
        let pid = match self.start(&request, streams, caller) {
            Ok(pid) => pid,
            Err(cause) => {
                let program = request.words.first().cloned().unwrap_or_default();
                let dir = request.dir.display();
                let why = format!("cannot run {} in {dir}: {cause}", program.display());
                return descriptors::send(caller, &RunReply::Err(why), &[]);
            }
        };

        // `reap` sends the exit code, and the caller then hangs up. If the command is still on
        // record after that, the caller has given up on it. Only a command that does not share the
        // terminal has a process group of its own to kill.
        wait_for_hang_up(caller);
        let is_running = locked(&self.callers).contains_key(&pid);
        if is_running && !request.shares_terminal {
            let _ = kill_process_group(pid, Signal::TERM);
            thread::sleep(CANCEL_GRACE);
            let _ = kill_process_group(pid, Signal::KILL);
        }
        Ok(())
    }

    fn start(
        &self,
        request: &RunRequest,
        streams: Vec<OwnedFd>,
        caller: &UnixStream,
    ) -> io::Result<Pid> {
        let mut command = self.command_for(request, streams)?;
        let caller = caller.try_clone()?;

        // The lock keeps `reap` from collecting the command before it is on record.
        let mut callers = locked(&self.callers);
        let pid = Pid::from_child(&command.spawn()?);
        callers.insert(pid, caller);
        self.command_started.notify_one();
        Ok(pid)
    }

    fn command_for(&self, request: &RunRequest, streams: Vec<OwnedFd>) -> io::Result<Command> {
        let Ok([stdin, stdout, stderr]) = <[OwnedFd; 3]>::try_from(streams) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let Some((program, arguments)) = request.words.split_first() else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let mut env = request.env.clone();
        env.extend(&self.env);

        let mut command = Command::new(program);
        env.apply(&mut command)
            .args(arguments)
            .current_dir(&request.dir)
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr);
        system::withhold_descriptors(&mut command);
        if !request.shares_terminal {
            process::detach(&mut command);
        }
        Ok(command)
    }

    /// Collects each process that ends, orphans too, and sends a command's exit code to its caller.
    pub fn reap(&self) {
        loop {
            // `NOWAIT` leaves the ended process uncollected. It is collected below, under the lock,
            // by which time `start` has recorded its caller.
            let waited = waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            let had_no_child = matches!(waited, Err(Errno::CHILD));

            let mut callers = locked(&self.callers);
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                if let Some(caller) = callers.remove(&pid)
                    && let Some(code) = exit_code(status)
                {
                    let _ = descriptors::send(&caller, &RunReply::Ok(code), &[]);
                }
            }

            // With no child, `waitid` returns at once, so the loop would spin.
            if had_no_child && callers.is_empty() {
                drop(self.command_started.wait(callers));
            }
        }
    }
}

/// Returns the exit code as a shell would report it.
fn exit_code(status: WaitStatus) -> Option<i32> {
    if let Some(code) = status.exit_status() {
        return Some(code);
    }
    Some(SIGNAL_EXIT_BASE + status.terminating_signal()?)
}

pub(super) fn wait_for_hang_up(mut socket: &UnixStream) {
    let _ = socket.read_to_end(&mut Vec::new());
}
