//! Child processes that cannot outlive us, even if we are killed.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::str::FromStr;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use crate::protocol::{Run, text};

/// Inherited by all that a child starts, so that we find even what leaves its process group.
pub const TAG_VARIABLE: &str = "DESK_PROCESS_TAG";

/// Waits for its stdin to close, which the kernel sees to however we end.
const REAPER: &str = r#"read _
kill -s KILL -- "-$1"
for pass in 1 2; do
    for path in $(grep -lszxF "$2" /proc/[0-9]*/environ); do
        pid=${path#/proc/}
        kill -s KILL "${pid%/*}"
    done
done"#;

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
        let tag = format!("{:016x}", getrandom::u64().map_err(io::Error::other)?);
        let child = command.process_group(0).env(TAG_VARIABLE, &tag).spawn()?;
        let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let mut group = Self { child, id, reaper: None };
        let reaper = Command::new("/bin/sh")
            .args(["-c", REAPER, "desk-reaper", &Pid::as_raw(id).to_string()])
            .arg(format!("{TAG_VARIABLE}={tag}"))
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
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
        // Killed before its pipe closes, or it would act.
        if let Some(reaper) = &mut self.reaper {
            let _ = reaper.start_kill();
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let _ = kill_process_group(id, Signal::KILL);
        }
    }
}

/// Variables that we may have inherited, and that would mislead a child about who it is.
pub const IDENTITY: [&str; 8] = [
    "DESK_API",
    "DESK_TOKEN",
    "DESK_CHANNEL",
    "DESK_MESSAGE_ID",
    "DESK_THREAD",
    "CODEX_THREAD_ID",
    "CLAUDECODE",
    "CLAUDE_CODE_SESSION_ID",
];

pub fn forget_identity(command: &mut Command) -> &mut Command {
    IDENTITY.iter().fold(command, Command::env_remove)
}

pub fn find_program(name: &OsStr) -> crate::Result<PathBuf> {
    which::which(name).ok().and_then(|path| std::path::absolute(path).ok()).ok_or_else(|| {
        crate::Error::not_found(format!("cannot find the program {}", name.display()))
            .hint("install it, or add its folder to PATH")
    })
}

/// A field of `/proc/PID/stat`, counted from the one after the command's name.
pub fn stat_field<T: FromStr>(pid: u32, index: usize) -> Option<T> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(index)?.parse().ok()
}

/// `None` if the process has ended.
pub fn run_of(pid: u32) -> Option<Run> {
    stat_field(pid, 0).filter(|state: &char| *state != 'Z')?;
    Some(Run { pid, birth: stat_field(pid, 19)?, at: jiff::Timestamp::now() })
}

pub fn is_stopped(run: Run) -> bool {
    stat_field(run.pid, 0) == Some('T')
}

pub fn is_alive(run: Run) -> bool {
    run_of(run.pid).is_some_and(|now| now.birth == run.birth)
}

/// The last of what a child wrote to a file, for error messages.
pub fn tail(file: &File, since: u64) -> String {
    let start = file.metadata().map_or(0, |m| m.len().saturating_sub(TAIL_BYTES as u64)).max(since);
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
