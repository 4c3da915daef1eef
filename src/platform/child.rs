//! Child processes that cannot outlive us, even if we are killed.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use super::reaper::{EnvTags, Reaper};
use super::system;
use crate::protocol::text;

/// Inherited by all that a child starts, so that we find even what leaves its process group.
pub const TAG_VARIABLE: &str = "DESK_PROCESS_TAG";

/// Starts the name of a folder that [`OwnTmux`] makes.
const OWN_TMUX_PREFIX: &str = "/tmp/desk-tmux-";

const TAIL_BYTES: usize = 2048;

/// A child and all that it starts. Dropping this kills them.
#[derive(Debug)]
pub struct Group {
    pub child: Child,
    /// The process group's id, or `None` once the group is released.
    id: Option<Pid>,
    reaper: Reaper,
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let tag = format!("{:016x}", getrandom::u64().map_err(io::Error::other)?);
        let line = |name: &str, value: Option<&OsStr>| {
            format!("{name}={}", value.unwrap_or("none".as_ref()).display())
        };
        let is_own = |dir: &&OsStr| dir.to_string_lossy().starts_with(OWN_TMUX_PREFIX);
        let marks = EnvTags {
            tag: format!("{TAG_VARIABLE}={tag}"),
            outer_tmux: line("TMUX", variable(command, "TMUX")),
            own_tmux: line(
                "TMUX_TMPDIR",
                variable(command, "TMUX_TMPDIR").filter(is_own),
            ),
        };
        system::withhold_descriptors(command.as_std_mut());
        let reaper = Reaper::start(marks)?;
        let child = command.process_group(0).env(TAG_VARIABLE, &tag).spawn()?;
        let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let mut group = Self { child, id, reaper };
        if let Some(id) = id {
            group.reaper.watch(id)?;
        }
        Ok(group)
    }

    /// Lets what the child left in the background run on.
    pub fn release(mut self) {
        self.id = None;
        self.reaper.call_off();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let _ = kill_process_group(id, Signal::KILL);
        }
    }
}

/// The value that a command has been given for a variable.
fn variable<'a>(command: &'a Command, name: &str) -> Option<&'a OsStr> {
    command.as_std().get_envs().find(|(key, _)| *key == name)?.1
}

/// A folder for the socket of a child's own tmux server. It goes when this is dropped.
///
/// A child that started the operator's usual server would give its identity and its secrets to
/// every pane that the operator opened afterwards.
pub struct OwnTmux {
    _folder: tempfile::TempDir,
}

impl OwnTmux {
    /// Gives `command` its own tmux folder. Returns `None` if its tmux server is running already.
    pub fn unless_running(command: &mut Command) -> io::Result<Option<Self>> {
        let inside = variable(command, "TMUX").and_then(|value| value.to_str()?.split(',').next());
        let folder = Path::new(variable(command, "TMUX_TMPDIR").unwrap_or("/tmp".as_ref()));
        let usual = folder.join(format!(
            "tmux-{}/default",
            rustix::process::getuid().as_raw()
        ));
        if UnixStream::connect(inside.map_or(usual, PathBuf::from)).is_ok() {
            return Ok(None);
        }
        let prefix = OWN_TMUX_PREFIX.trim_start_matches("/tmp/");
        let _folder = tempfile::Builder::new().prefix(prefix).tempdir_in("/tmp")?;
        command
            .env_remove("TMUX")
            .env("TMUX_TMPDIR", _folder.path());
        Ok(Some(Self { _folder }))
    }
}

pub fn find_program(name: &OsStr) -> crate::Result<PathBuf> {
    which::which(name)
        .ok()
        .and_then(|path| std::path::absolute(path).ok())
        .ok_or_else(|| {
            crate::Error::not_found(format!("cannot find the program {}", name.display()))
                .hint("install it, or add its folder to PATH")
        })
}

/// The last of what a child wrote to a file, for error messages.
pub fn tail(file: &File) -> String {
    let start = file
        .metadata()
        .map_or(0, |m| m.len().saturating_sub(TAIL_BYTES as u64));
    let mut bytes = [0; TAIL_BYTES];
    let count = file.read_at(&mut bytes, start).unwrap_or(0);
    text::strip_colour(&String::from_utf8_lossy(&bytes[..count]))
}

/// Describes an exit, as in "`what` exited with status 1: the end of its stderr".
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
