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

use super::process::to_pid;
use super::reaper::{EnvTags, Reaper};
use super::system;
use crate::protocol::text;

/// Every descendant of a child inherits this variable, so it is found even if it leaves the child's
/// process group.
pub const TAG_VARIABLE: &str = "DESK_PROCESS_TAG";

/// The start of the path of each folder that [`OwnTmux`] makes.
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
        system::withhold_descriptors(command.as_std_mut());

        // The reaper starts first, or the child would outlive us if we were killed in between.
        let reaper = Reaper::start(env_tags(command, &tag))?;
        let child = command.process_group(0).env(TAG_VARIABLE, &tag).spawn()?;

        let id = child.id().and_then(to_pid);
        let mut group = Self { child, id, reaper };
        if let Some(id) = id {
            group.reaper.watch(id)?;
        }
        Ok(group)
    }

    /// Lets what the child left in the background run on.
    pub fn release(mut self) {
        self.id = None;
        self.reaper.cancel();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let _ = kill_process_group(id, Signal::KILL);
        }
    }
}

/// Returns the variables by which the reaper recognises this command's descendants.
fn env_tags(command: &Command, tag: &str) -> EnvTags {
    // The reaper always takes three tags, so a variable that does not apply gets a dummy value.
    let unset = OsStr::new("none");
    let outer_tmux = variable(command, "TMUX").unwrap_or(unset);
    let own_tmux = match variable(command, "TMUX_TMPDIR") {
        Some(folder) if folder.to_string_lossy().starts_with(OWN_TMUX_PREFIX) => folder,
        _ => unset,
    };
    EnvTags {
        tag: format!("{TAG_VARIABLE}={tag}"),
        outer_tmux: format!("TMUX={}", outer_tmux.display()),
        own_tmux: format!("TMUX_TMPDIR={}", own_tmux.display()),
    }
}

/// The value that a command has been given for a variable.
fn variable<'a>(command: &'a Command, name: &str) -> Option<&'a OsStr> {
    let (_, value) = command.as_std().get_envs().find(|(key, _)| *key == name)?;
    value
}

/// A folder for the socket of a child's own tmux server. Dropping this removes it.
///
/// A tmux server passes the environment that it was started with to every new pane. If a child
/// started the operator's usual server, each pane that the operator opened afterwards would have
/// that child's identity and secrets.
pub struct OwnTmux {
    _folder: tempfile::TempDir,
}

impl OwnTmux {
    /// Gives `command` its own tmux folder. Returns `None` if its tmux server is running already.
    pub fn unless_running(command: &mut Command) -> io::Result<Option<Self>> {
        if UnixStream::connect(tmux_socket(command)).is_ok() {
            return Ok(None);
        }
        let prefix = OWN_TMUX_PREFIX.trim_start_matches("/tmp/");
        let folder = tempfile::Builder::new().prefix(prefix).tempdir_in("/tmp")?;
        command.env_remove("TMUX").env("TMUX_TMPDIR", folder.path());
        Ok(Some(Self { _folder: folder }))
    }
}

/// Returns the socket at which tmux, run by this command, would look for its server.
fn tmux_socket(command: &Command) -> PathBuf {
    // Inside a pane, `TMUX` starts with the socket's path.
    if let Some(pane) = variable(command, "TMUX").and_then(OsStr::to_str)
        && let Some(socket) = pane.split(',').next()
    {
        return socket.into();
    }
    let folder = variable(command, "TMUX_TMPDIR").unwrap_or("/tmp".as_ref());
    let user = rustix::process::getuid().as_raw();
    Path::new(folder).join(format!("tmux-{user}/default"))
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

/// Returns the end of a child's output file, for error messages.
pub fn tail(file: &File) -> String {
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    let start = size.saturating_sub(TAIL_BYTES as u64);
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
