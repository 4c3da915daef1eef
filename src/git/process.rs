//! Waits for a git process, but not for ever.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::platform::awake::AwakeTimer;
use crate::protocol::time;
use crate::{Error, Result};

const POLL_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 250_000_000,
};

/// How long git gets to remove its lock files before it is killed.
const CLEANUP_TIME: Duration = Duration::from_millis(200);

pub(super) fn spawn(command: &mut Command) -> Result<Child> {
    command.spawn().map_err(cannot_run)
}

pub(super) fn cannot_run(cause: impl Display) -> Error {
    Error::failed(format!("cannot run git: {cause}")).hint("install git 2.39 or newer")
}

/// Like [`Command::output`], for a command with a process group of its own.
pub(super) fn output(mut command: Command, name: &str, timeout: Duration) -> Result<Output> {
    let mut child = spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    collect(&mut child, timeout).map_err(|cause| {
        end(&mut child);
        Error::failed(format!("git {name} has failed: {cause}"))
    })
}

fn end(child: &mut Child) {
    let group = Pid::from_child(child);
    let _ = kill_process_group(group, Signal::TERM);
    std::thread::sleep(CLEANUP_TIME);
    let _ = kill_process_group(group, Signal::KILL);
    let _ = child.wait();
}

pub(super) fn timed_out(timeout: Duration) -> io::Error {
    let problem = format!("it has timed out after {}", time::rough(timeout));
    io::Error::new(io::ErrorKind::TimedOut, problem)
}

/// Waits a moment for input, and says of each pipe whether a read would return at once.
pub(super) fn readable(pipes: &[impl AsFd]) -> io::Result<Vec<bool>> {
    let mut polled: Vec<_> = pipes
        .iter()
        .map(|pipe| PollFd::new(pipe, PollFlags::IN))
        .collect();
    match poll(&mut polled, Some(&POLL_INTERVAL)) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {}
        Err(cause) => return Err(cause.into()),
    }
    let events = polled.iter().map(PollFd::revents);
    Ok(events.map(|events| !events.is_empty()).collect())
}

/// One of a child's outputs, and what has been read from it.
struct OutputPipe {
    /// `None` once the child has closed it.
    pipe: Option<File>,
    bytes: Vec<u8>,
}

impl OutputPipe {
    fn new(pipe: Option<impl Into<OwnedFd>>) -> Self {
        Self {
            pipe: pipe.map(|pipe| pipe.into().into()),
            bytes: Vec::new(),
        }
    }

    fn read_some(&mut self) -> io::Result<()> {
        let Some(pipe) = &mut self.pipe else {
            return Ok(());
        };
        let mut buffer = [0; 32 * 1024];
        match pipe.read(&mut buffer)? {
            0 => self.pipe = None,
            count => self.bytes.extend_from_slice(&buffer[..count]),
        }
        Ok(())
    }
}

fn collect(child: &mut Child, timeout: Duration) -> io::Result<Output> {
    let mut stdout = OutputPipe::new(child.stdout.take());
    let mut stderr = OutputPipe::new(child.stderr.take());
    let mut timer = AwakeTimer::start();

    while stdout.pipe.is_some() || stderr.pipe.is_some() {
        if timer.elapsed() > timeout {
            return Err(timed_out(timeout));
        }
        let has_exited = child.try_wait()?.is_some();
        let mut open = vec![&mut stdout, &mut stderr];
        open.retain(|output| output.pipe.is_some());
        let pipes: Vec<_> = open.iter().flat_map(|output| &output.pipe).collect();
        let ready = readable(&pipes)?;

        // A helper that git has left running, such as a signing agent, may keep a pipe open.
        if has_exited && !ready.contains(&true) {
            break;
        }
        for (output, is_ready) in open.into_iter().zip(ready) {
            if is_ready {
                output.read_some()?;
            }
        }
    }
    Ok(Output {
        status: child.wait()?,
        stdout: stdout.bytes,
        stderr: stderr.bytes,
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;

    use super::*;

    fn run(script: &str, timeout: Duration) -> Result<Output> {
        let mut command = Command::new("sh");
        command.args(["-c", script]).process_group(0);
        output(command, "merge", timeout)
    }

    #[test]
    fn a_run_that_hangs_is_ended() {
        let error = run("sleep 600", Duration::from_millis(1)).unwrap_err();
        assert!(error.message.contains("timed out"), "{error}");
    }

    #[test]
    fn both_outputs_are_read_whole() {
        let output = run("seq 50000 >&2; seq 50000", Duration::MAX).unwrap();
        assert!(output.stdout.ends_with(b"\n50000\n"));
        assert_eq!(output.stdout, output.stderr);
    }
}
