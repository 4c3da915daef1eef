//! What Linux tells about processes and open files.

mod confinement;
mod landlock;
mod namespaces;
mod seccomp;

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::process_info::ProcessInfo;

pub use confinement::{
    ISOLATIONS, REMEDY, SYSTEM_FOLDERS, SYSTEM_SECRETS, adopt_orphans, confine, first_process, gaps,
};

/// inotify tells of each write and each closing, in order.
pub const HAS_EXACT_FILE_EVENTS: bool = true;

/// A terminal keeps 4,095 bytes of a line, and drops the rest.
pub const LINE_PIECE_BYTES: usize = 4000;

/// Where an administrator keeps a program's settings. Programs go by another name on each system.
pub fn settings_folder(linux_name: &str, _mac_name: &str) -> PathBuf {
    ["/etc", linux_name].iter().collect()
}

/// This path still runs after an upgrade has replaced the file.
pub fn own_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

pub fn own_terminal() -> Option<CString> {
    Some(c"/dev/tty".into())
}

/// Each of our descriptors is made to close on exec in one step, so a child gets none by accident.
pub fn withhold_descriptors(_: &mut Command) {}

pub fn processes() -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// `None` if there is no such process.
pub fn process(pid: u32) -> Option<ProcessInfo> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The fields are counted from the one after the command's name, which may hold anything.
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<&str> = rest.split_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse::<u32>().ok();
    Some(ProcessInfo {
        name: name.into(),
        has_ended: fields.first() == Some(&"Z"),
        is_stopped: fields.first() == Some(&"T"),
        parent: number(1)?,
        group: number(2)?,
        terminal_group: number(5),
        birth: fields.get(19)?.parse().ok()?,
    })
}

fn words(pid: u32, file: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes)
        .split_terminator('\0')
        .map(str::to_owned)
        .collect()
}

pub fn command_line(pid: u32) -> Vec<String> {
    words(pid, "cmdline")
}

/// The variables that a process was started with, each as `NAME=VALUE`.
pub fn variables(pid: u32) -> Vec<String> {
    words(pid, "environ")
}

/// Whether a process of the group sleeps in a terminal read, as a script that reads lines does.
pub fn waits_on_terminal(group: u32) -> Option<bool> {
    Some(processes().into_iter().any(|pid| {
        process(pid).is_some_and(|info| info.group == group)
            && fs::read_to_string(format!("/proc/{pid}/wchan"))
                .is_ok_and(|place| place == "wait_woken" || place.contains("tty_read"))
    }))
}

/// Has the file's data reach the disk before anything that is written later. That takes a full sync here.
pub fn sync_in_order(file: &File) -> io::Result<()> {
    file.sync_data()
}

#[expect(unsafe_code, reason = "no crate that we use wraps F_SETLEASE")]
fn set_lease(file: &File, kind: libc::c_int) -> bool {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: both commands take an integer and touch no memory; `file` keeps the descriptor open.
    unsafe {
        // Whoever opens the file meanwhile has us signalled, and the usual SIGIO would end us.
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) == 0
    }
}

/// Linux grants a read lease only on a file that nobody has open for writing.
pub fn has_writers(file: &File, _: &Path) -> Option<bool> {
    if set_lease(file, libc::F_RDLCK) {
        set_lease(file, libc::F_UNLCK);
        return Some(false);
    }
    (std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)).then_some(true)
}

/// Runs `work` if nobody else has the file open, and makes others wait to open it meanwhile.
pub fn while_alone<T>(file: &File, work: impl FnOnce() -> T) -> Option<T> {
    let result = set_lease(file, libc::F_WRLCK).then(work)?;
    set_lease(file, libc::F_UNLCK);
    Some(result)
}
