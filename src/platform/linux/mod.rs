//! What Linux tells about processes and open files.

mod confinement;
mod landlock;
mod namespaces;
mod opens;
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
pub use opens::OpenWatch;

/// inotify reports each write and each close, in order.
pub const HAS_EXACT_FILE_EVENTS: bool = true;

/// A longer line is typed in pieces of this size. A terminal in line mode keeps 4,095 bytes of a
/// line, and drops the rest.
pub const LINE_PIECE_BYTES: usize = 4000;

/// Where an administrator keeps a program's settings. Programs go by another name on each system.
pub fn settings_folder(linux_name: &str, _mac_name: &str) -> PathBuf {
    ["/etc", linux_name].iter().collect()
}

/// Returns a path to this program, which still runs after an upgrade has replaced the file.
pub fn own_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

pub fn own_terminal() -> Option<CString> {
    Some(c"/dev/tty".into())
}

/// Does nothing here. Linux sets close-on-exec as it opens a descriptor, so no child gets one by
/// accident.
pub fn withhold_descriptors(_: &mut Command) {}

pub fn processes() -> Vec<u32> {
    let Ok(entries) = fs::read_dir("/proc") else {
        return Vec::new();
    };
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect()
}

/// `None` if there is no such process.
pub fn process(pid: u32) -> Option<ProcessInfo> {
    // Positions among the fields of `stat` that follow the command's name. See proc(5).
    const STATE: usize = 0;
    const PARENT: usize = 1;
    const GROUP: usize = 2;
    const TERMINAL_GROUP: usize = 5;
    const START_TIME: usize = 19;

    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The name stands in parentheses, and may itself contain spaces and parentheses.
    let (_pid, rest) = stat.split_once('(')?;
    let (name, rest) = rest.rsplit_once(')')?;
    let fields: Vec<&str> = rest.split_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse::<u32>().ok();
    Some(ProcessInfo {
        name: name.into(),
        has_ended: fields.get(STATE) == Some(&"Z"),
        is_stopped: fields.get(STATE) == Some(&"T"),
        parent: number(PARENT)?,
        group: number(GROUP)?,
        terminal_group: number(TERMINAL_GROUP),
        birth: fields.get(START_TIME)?.parse().ok()?,
    })
}

fn nul_separated(pid: u32, file: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes)
        .split_terminator('\0')
        .map(str::to_owned)
        .collect()
}

pub fn command_line(pid: u32) -> Vec<String> {
    nul_separated(pid, "cmdline")
}

/// The variables that a process was started with, each as `NAME=VALUE`.
pub fn variables(pid: u32) -> Vec<String> {
    nul_separated(pid, "environ")
}

/// Whether a process of the group sleeps in a terminal read, as a script that reads lines does.
/// Only macOS returns `None`, which means that the system cannot tell.
pub fn waits_on_terminal(group: u32) -> Option<bool> {
    let is_reading = processes().into_iter().any(|pid| {
        process(pid).is_some_and(|info| info.group == group) && sleeps_in_terminal_read(pid)
    });
    Some(is_reading)
}

fn sleeps_in_terminal_read(pid: u32) -> bool {
    let kernel_function = fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap_or_default();
    kernel_function == "wait_woken" || kernel_function.contains("tty_read")
}

/// Has the file's data reach the disk before anything that is written later. Linux has no cheaper
/// way to do that than a full sync.
pub fn sync_in_order(file: &File) -> io::Result<()> {
    file.sync_data()
}

/// Takes or releases a kernel lease on the file, and returns whether that succeeded.
#[expect(unsafe_code, reason = "no crate that we use wraps F_SETLEASE")]
fn set_lease(file: &File, kind: libc::c_int) -> bool {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: both commands take an integer and touch no memory; `file` keeps the descriptor open.
    unsafe {
        // The kernel signals a lease's holder when someone opens the file. The usual SIGIO would
        // end this process, so ask for SIGURG, which is ignored by default.
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) == 0
    }
}

/// Whether any process has the file open for writing, or `None` if that cannot be told.
///
/// Linux grants a read lease only on a file that nobody has open for writing.
pub fn has_writers(file: &File, _: &Path) -> Option<bool> {
    if set_lease(file, libc::F_RDLCK) {
        set_lease(file, libc::F_UNLCK);
        return Some(false);
    }
    match io::Error::last_os_error().raw_os_error() {
        Some(libc::EAGAIN) => Some(true),
        _ => None,
    }
}

/// Runs `work` if nobody else has the file open, and makes others wait to open it meanwhile.
pub fn while_alone<T>(file: &File, work: impl FnOnce() -> T) -> Option<T> {
    if !set_lease(file, libc::F_WRLCK) {
        return None;
    }
    let result = work();
    set_lease(file, libc::F_UNLCK);
    Some(result)
}

/// Whether a folder is on a file system that several machines can mount.
pub fn is_on_network(folder: &Path) -> bool {
    // These are NFS, SMB in its three forms, AFS in its two, Ceph, Lustre, GPFS and 9P.
    const NETWORK_TYPES: [u32; 10] = [
        0x6969,
        0x517B,
        0xFF53_4D42,
        0xFE53_4D42,
        0x5346_414F,
        0x6B41_4653,
        0x00C3_6400,
        0x0BD0_0BD0,
        0x4750_4653,
        0x0102_1997,
    ];
    rustix::fs::statfs(folder).is_ok_and(|stat| NETWORK_TYPES.contains(&(stat.f_type as u32)))
}
