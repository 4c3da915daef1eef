//! Child processes that cannot outlive us, even if we are killed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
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

/// The last of what a child wrote to a file, for error messages.
pub fn tail(file: &File) -> String {
    let start = file.metadata().map_or(0, |m| m.len().saturating_sub(TAIL_BYTES as u64));
    let mut bytes = [0; TAIL_BYTES];
    let count = file.read_at(&mut bytes, start).unwrap_or(0);
    text::strip_colour(&String::from_utf8_lossy(&bytes[..count]))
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
