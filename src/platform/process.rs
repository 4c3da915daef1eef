//! Questions about this process and others.

use std::fs::File;
use std::path::Path;

use jiff::Timestamp;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::system;
use crate::protocol::Run;

/// The values of these variables in the nearest ancestor of this process that has them all.
pub fn inherited<const N: usize>(names: [&str; N]) -> Option<[String; N]> {
    let parent = |pid: &u32| Some(system::process(*pid)?.parent).filter(|parent| *parent > 1);
    std::iter::successors(parent(&std::process::id()), parent).find_map(|pid| {
        let variables = system::variables(pid);
        let value = |name: &&str| {
            variables.iter().find_map(|line| line.strip_prefix(*name)?.strip_prefix('='))
        };
        let values: Option<Vec<String>> =
            names.iter().map(|name| value(name).map(str::to_owned)).collect();
        values?.try_into().ok()
    })
}

/// `None` if the process has ended.
pub fn run_of(pid: u32) -> Option<Run> {
    let info = system::process(pid).filter(|info| !info.has_ended)?;
    Some(Run { pid, birth: info.birth, at: Timestamp::now() })
}

pub fn is_stopped(run: Run) -> bool {
    system::process(run.pid).is_some_and(|info| info.is_stopped)
}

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

/// Sends whatever this process still writes to stderr nowhere.
pub fn silence_stderr() {
    if let Ok(null) = File::create("/dev/null") {
        let _ = rustix::stdio::dup2_stderr(null);
    }
}

/// A Mac allows a process 256 descriptors unless it asks for more, and a large team needs more.
pub fn allow_more_files() {
    const WANTED: u64 = 4096;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(WANTED, |most| most.min(WANTED));
    let current = current.map(|now| now.max(wanted));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

pub fn may_write(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

/// This machine's name, without its domain.
pub fn machine_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().split('.').next().unwrap_or_default().to_owned()
}
