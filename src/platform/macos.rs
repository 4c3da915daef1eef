//! What macOS tells about processes and open files.
//!
//! The crates that wrap these calls need Apple's SDK to build, which would rule out building on
//! Linux.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::path_rules::PathRules;
use super::process_info::ProcessInfo;
use super::{procargs, seatbelt};
use crate::protocol::team::sandbox::Isolation;

/// FSEvents merges and reorders events, reports a write only when its file is closed, and never
/// reports the close itself. Unlike kqueue, it needs no descriptor for each file.
pub const HAS_EXACT_FILE_EVENTS: bool = false;

/// A longer line is typed in pieces of this size. A terminal in line mode keeps 1,024 bytes of a
/// line, and drops the rest.
pub const LINE_PIECE_BYTES: usize = 1000;

/// macOS does not tell an ordinary process which files others open.
pub enum OpenWatch {}

impl OpenWatch {
    pub fn start(_folders: Vec<PathBuf>) -> Option<Self> {
        None
    }

    pub fn finish(self) -> Option<Vec<PathBuf>> {
        match self {}
    }
}

pub const ISOLATIONS: &[Isolation] = &[Isolation::Seatbelt];

/// The folders of the system's programs, libraries and settings. None is for a user's data.
pub const SYSTEM_FOLDERS: &[&str] = &[
    "/Applications",
    "/Library",
    "/System/Cryptexes",
    "/System/Library",
    "/System/Volumes/Preboot/Cryptexes",
    "/bin",
    "/etc",
    "/nix/store",
    "/opt",
    "/sbin",
    "/usr",
    "/var/db/timezone",
    "/var/select",
];

/// What the user could read in those folders, and a command must not.
pub const SYSTEM_SECRETS: &[&str] = &["/Library/Keychains", "/etc/ssh"];

/// Seatbelt is the only isolation here.
pub const REMEDY: &str = "to close them, run the team on Linux";

/// The system's limit on process ids.
const MAX_PROCESSES: usize = 100_000;
/// The system's limit on the arguments and variables of one process.
const MAX_START_BYTES: usize = 1024 * 1024;
/// The system's limit on the descriptors of one process.
const MAX_DESCRIPTORS: c_int = 10_240;

const PROC_ALL_PIDS: u32 = 1;
const PROC_LISTPIDSPATH_EXCLUDE_EVTONLY: u32 = 2;

/// Where an administrator keeps a program's settings. Programs go by another name on each system.
pub fn settings_folder(_linux_name: &str, mac_name: &str) -> PathBuf {
    ["/Library/Application Support", mac_name].iter().collect()
}

pub fn own_program() -> io::Result<PathBuf> {
    std::env::current_exe()
}

/// kqueue refuses `/dev/tty`, so this names the device behind stderr.
pub fn own_terminal() -> Option<CString> {
    rustix::termios::ttyname(io::stderr(), Vec::new()).ok()
}

/// Keeps a child from inheriting any descriptor but its standard streams.
///
/// macOS creates a pipe first, and marks it close-on-exec in a second step. A child that another
/// thread starts in between would hold the pipe open, and its reader would see no end until that
/// child exits.
#[expect(
    unsafe_code,
    reason = "only the child can tell which descriptors it has got"
)]
pub fn withhold_descriptors(command: &mut Command) {
    // SAFETY: between fork and exec this only makes system calls, whose arguments are integers.
    unsafe {
        command.pre_exec(|| {
            for descriptor in 3..libc::getdtablesize().min(MAX_DESCRIPTORS) {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        });
    }
}

/// Calls `list` with a buffer and its size in bytes. `list` fills it with process ids, and returns
/// how many bytes it has used.
fn list_pids(list: impl FnOnce(*mut c_void, c_int) -> c_int) -> Option<Vec<u32>> {
    let mut pids = vec![0u32; MAX_PROCESSES];
    let room = size_of_val(&pids[..]).try_into().ok()?;
    let used = usize::try_from(list(pids.as_mut_ptr().cast(), room)).ok()?;
    pids.truncate(used / size_of::<u32>());
    Some(pids)
}

#[expect(unsafe_code, reason = "see the top of this file")]
pub fn processes() -> Vec<u32> {
    // SAFETY: the call writes at most `room` bytes, and the buffer has them.
    list_pids(|buffer, room| unsafe { libc::proc_listpids(PROC_ALL_PIDS, 0, buffer, room) })
        .unwrap_or_default()
}

/// `None` if there is no such process, or it is another user's.
#[expect(unsafe_code, reason = "see the top of this file")]
pub fn process(pid: u32) -> Option<ProcessInfo> {
    let pid = pid.try_into().ok()?;
    let size = size_of::<libc::proc_bsdinfo>().try_into().ok()?;
    // SAFETY: the record is plain data, and the call writes at most its size.
    let info = unsafe {
        let mut info: libc::proc_bsdinfo = std::mem::zeroed();
        let written =
            libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), size);
        if written != size {
            return None;
        }
        info
    };
    let name = info.pbi_comm.map(c_char::cast_unsigned);
    Some(ProcessInfo {
        name: CStr::from_bytes_until_nul(&name)
            .unwrap_or_default()
            .to_string_lossy()
            .into(),
        has_ended: info.pbi_status == libc::SZOMB,
        is_stopped: info.pbi_status == libc::SSTOP,
        parent: info.pbi_ppid,
        terminal_group: (info.e_tpgid.cast_signed() > 0).then_some(info.e_tpgid),
        group: info.pbi_pgid,
        birth: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
    })
}

#[expect(unsafe_code, reason = "see the top of this file")]
fn start_of(pid: u32) -> Option<procargs::ProcessStart> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid.try_into().ok()?];
    let mut bytes = vec![0u8; MAX_START_BYTES];
    let mut len = MAX_START_BYTES;
    let buffer = bytes.as_mut_ptr().cast();
    // SAFETY: the name has three parts, and the call writes at most `len` bytes, which the buffer
    // has.
    let status = unsafe {
        libc::sysctl(
            name.as_mut_ptr(),
            3,
            buffer,
            &raw mut len,
            std::ptr::null_mut(),
            0,
        )
    };
    if status != 0 {
        return None;
    }
    procargs::parse(bytes.get(..len)?)
}

pub fn command_line(pid: u32) -> Vec<String> {
    start_of(pid).unwrap_or_default().arguments
}

/// The variables that a process was started with, each as `NAME=VALUE`. Apple's own programs show
/// none.
pub fn variables(pid: u32) -> Vec<String> {
    start_of(pid).unwrap_or_default().variables
}

/// macOS does not tell what a process sleeps in.
pub fn waits_on_terminal(_: u32) -> Option<bool> {
    None
}

/// Has the file's data reach the disk before anything that is written later. Unlike a full sync,
/// it does not wait for the disk to empty its cache.
#[expect(unsafe_code, reason = "no crate that we use wraps F_BARRIERFSYNC")]
pub fn sync_in_order(file: &File) -> io::Result<()> {
    // SAFETY: the command takes no argument, and `file` keeps the descriptor open.
    let has_barrier = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_BARRIERFSYNC) } == 0;
    if has_barrier {
        Ok(())
    } else {
        file.sync_data()
    }
}

/// There are no leases, so any other process that has the file open counts as a writer.
#[expect(unsafe_code, reason = "see the top of this file")]
pub fn has_writers(_: &File, path: &Path) -> Option<bool> {
    unsafe extern "C" {
        fn proc_listpidspath(
            kind: u32,
            of: u32,
            path: *const c_char,
            flags: u32,
            buffer: *mut c_void,
            room: c_int,
        ) -> c_int;
    }
    let path = CString::new(path.as_os_str().as_encoded_bytes()).ok()?;
    let flags = PROC_LISTPIDSPATH_EXCLUDE_EVTONLY;
    // SAFETY: the path ends in a zero and outlives the call, which writes at most `room` bytes.
    let users = list_pids(|buffer, room| unsafe {
        proc_listpidspath(PROC_ALL_PIDS, 0, path.as_ptr(), flags, buffer, room)
    })?;
    // We have the file open ourselves, so a list without us is not to be believed.
    if !users.contains(&std::process::id()) {
        return None;
    }
    Some(users.len() > 1)
}

/// Nothing here can make others wait to open a file, so `work` is never run.
pub fn while_alone<T>(_: &File, _: impl FnOnce() -> T) -> Option<T> {
    None
}

/// The command that starts the first process of a sandbox, which is confined from its start.
pub fn first_process(rules: &PathRules, program: &Path) -> Command {
    seatbelt::command(rules, program)
}

/// Does nothing here, since [`first_process`] has already started this process under Seatbelt.
pub fn confine(_: &PathRules) -> io::Result<()> {
    Ok(())
}

/// Does nothing here. launchd adopts every orphan, so a sandbox's monitor finds its orphans by a
/// variable in their environment instead.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// What a confined command can still do here, each as the end of "A command can …".
pub fn gaps(_: Isolation) -> Vec<&'static str> {
    vec![
        "connect to any local port",
        "list the names of your files",
        "open your other terminals",
    ]
}

/// Whether a folder is on a file system that several machines can mount.
pub fn is_on_network(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|stat| stat.f_flags & libc::MNT_LOCAL.unsigned_abs() == 0)
}
