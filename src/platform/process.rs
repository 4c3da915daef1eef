//! Inspects, signals and sets up processes.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use jiff::Timestamp;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

use super::system;
use crate::protocol::Run;

/// The values of these variables in the nearest ancestor of this process that has them all.
pub fn inherited<const N: usize>(names: [&str; N]) -> Option<[String; N]> {
    let mut ancestor = parent_of(std::process::id())?;
    loop {
        if let Some(values) = values_of(ancestor, names) {
            return Some(values);
        }
        ancestor = parent_of(ancestor)?;
    }
}

/// The system's first process does not count as a parent.
fn parent_of(pid: u32) -> Option<u32> {
    let parent = system::process(pid)?.parent;
    (parent > 1).then_some(parent)
}

/// Returns `None` unless the process has all of these variables.
fn values_of<const N: usize>(pid: u32, names: [&str; N]) -> Option<[String; N]> {
    let variables = system::variables(pid);
    let mut values = Vec::new();
    for name in names {
        let value = variables
            .iter()
            .find_map(|variable| variable.strip_prefix(name)?.strip_prefix('='))?;
        values.push(value.to_owned());
    }
    values.try_into().ok()
}

pub(super) fn to_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(pid.try_into().ok()?)
}

/// Identifies a running process by its id and its start time. Returns `None` if it has ended.
pub fn run_of(pid: u32) -> Option<Run> {
    let info = system::process(pid).filter(|info| !info.has_ended)?;
    Some(Run {
        pid,
        birth: info.birth,
        at: Timestamp::now(),
    })
}

pub fn is_stopped(run: Run) -> bool {
    system::process(run.pid).is_some_and(|info| info.is_stopped)
}

/// Whether this very process still runs. A later process with the same id does not count.
pub fn is_alive(run: Run) -> bool {
    run_of(run.pid).is_some_and(|now| now.birth == run.birth)
}

/// The foreground process group of a process's terminal.
pub fn terminal_group(pid: u32) -> Option<u32> {
    system::process(pid)?.terminal_group
}

/// Leaves the terminal, so that closing it sends this process no hang-up.
pub fn leave_terminal() {
    let _ = rustix::process::setsid();
}

/// Has a command begin a session of its own, with no terminal.
#[expect(
    unsafe_code,
    reason = "the standard library has no stable call for this"
)]
pub fn detach(command: &mut Command) {
    // SAFETY: between fork and exec this only makes a system call with no arguments.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}

/// Kills a process, if it is still there.
pub fn kill(pid: u32) {
    signal(pid, Signal::KILL);
}

/// Kills a process, and the group that it leads.
pub fn kill_group(pid: u32) {
    kill(pid);
    if let Some(group) = to_pid(pid) {
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
}

pub fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = to_pid(pid) {
        let _ = kill_process(pid, signal);
    }
}

/// Discards whatever this process writes to stderr from now on.
pub fn silence_stderr() {
    if let Ok(null) = File::create("/dev/null") {
        let _ = rustix::stdio::dup2_stderr(null);
    }
}

/// Raises the limit on open files, as far as the hard limit allows, and never lowers it.
///
/// A Mac allows a process 256 descriptors unless it asks for more, and a large team needs more.
pub fn allow_more_files() {
    const WANTED: u64 = 4096;
    // A limit of `None` means unlimited.
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(WANTED, |most| most.min(WANTED));
    let current = current.map(|now| now.max(wanted));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

pub fn may_write(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

pub fn may_run(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Closes all but the standard streams. Call this before the process has opened anything itself.
#[expect(
    unsafe_code,
    reason = "nothing in this process owns an inherited descriptor"
)]
pub fn close_inherited_descriptors() {
    let Ok(entries) = std::fs::read_dir("/dev/fd") else {
        return;
    };
    let open: Vec<i32> = entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open {
        if descriptor > libc::STDERR_FILENO {
            // SAFETY: no value owns the descriptor. The list includes the one that `read_dir` used,
            // which is closed by now, and closing it again just fails.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// This machine's name, without its domain.
pub fn machine_name() -> String {
    let system = rustix::system::uname();
    let full_name = system.nodename().to_string_lossy();
    full_name.split('.').next().unwrap_or_default().to_owned()
}
