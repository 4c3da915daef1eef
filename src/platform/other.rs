//! A system that we cannot look into. Callers take each "unknown" for a reason to wait.

use super::bounds::Bounds;
use super::process_info::ProcessInfo;
use std::fs::File;
use std::path::{Path, PathBuf};

/// Waits for its stdin to close, and then kills the child's process group.
pub const REAPER: &str = r#"read _; kill -s KILL -- "-$1""#;

pub fn process(_: u32) -> Option<ProcessInfo> {
    None
}

pub fn command_line(_: u32) -> Vec<String> {
    Vec::new()
}

pub fn variables(_: u32) -> Vec<String> {
    Vec::new()
}

pub fn waits_on_terminal(_: u32) -> bool {
    false
}

pub fn short_path(_: &File, folder: &Path, name: &str) -> PathBuf {
    folder.join(name)
}

pub fn has_writers(_: &File) -> Option<bool> {
    None
}

pub fn while_alone<T>(_: &File, _: impl FnOnce() -> T) -> Option<T> {
    None
}

pub fn confine(_: &mut std::process::Command, _: &Bounds) -> std::io::Result<()> {
    Err(std::io::Error::other("desk cannot confine a command on this system"))
}
