//! Child processes that cannot outlive us, even if we are killed.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use crate::protocol::text;

/// Waits for its stdin to close, which the kernel sees to however we end.
const REAPER: &str = r#"read _; kill -s KILL -- "-$1""#;

const TAIL_BYTES: usize = 2048;

/// A child and all that it starts. Dropping this kills them.
#[derive(Debug)]
pub struct Group {
    pub child: Child,
    /// `None` once released.
    id: Option<Pid>,
    reaper: Option<Child>,
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let child = command.process_group(0).spawn()?;
        let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let mut group = Self { child, id, reaper: None };
        let reaper = Command::new("/bin/sh")
            .args(["-c", REAPER, "desk-reaper", &Pid::as_raw(id).to_string()])
            .env_clear()
            // Its own group, so that a signal to ours does not take it first.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        group.reaper = Some(reaper);
        Ok(group)
    }

    /// Lets what the child left in the background run on.
    pub fn release(mut self) {
        self.id = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let _ = kill_process_group(id, Signal::KILL);
        }
        // Killed before its pipe closes, or it would act.
        if let Some(reaper) = &mut self.reaper {
            let _ = reaper.start_kill();
        }
    }
}

/// The last of what a child wrote to a pipe, for error messages.
#[derive(Clone, Debug, Default)]
pub struct Tail(Arc<Mutex<Vec<u8>>>);

impl Tail {
    /// Reads until the pipe closes, so that no writer blocks on it.
    pub async fn drain(self, mut pipe: impl AsyncRead + Unpin) {
        let mut chunk = [0; TAIL_BYTES];
        while let Ok(count @ 1..) = pipe.read(&mut chunk).await {
            let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            kept.extend_from_slice(&chunk[..count]);
            let excess = kept.len().saturating_sub(TAIL_BYTES);
            kept.drain(..excess);
        }
    }

    pub fn text(&self) -> String {
        let kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        text::strip_colour(&String::from_utf8_lossy(&kept))
    }
}

/// "`what` exited with status 1: its last words".
pub fn describe_exit(what: &str, status: ExitStatus, stderr: &str) -> String {
    let ended = match status.code() {
        Some(code) => format!("{what} exited with status {code}"),
        None => format!("{what} was ended by {status}"),
    };
    match stderr.lines().rfind(|line| !line.trim().is_empty()) {
        Some(line) => format!("{ended}: {}", text::excerpt(line, 300)),
        None => ended,
    }
}
