//! Says so when a command has looked at a home that does not exist.
//!
//! A home is made by the first command that writes to it. Until then it reads as empty, and so does
//! a mistyped one.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::output;
use crate::error::Kind;
use crate::protocol::nearest;
use crate::{Error, Result};

/// Call this after the verb has run. If there is still no home at `path`, this fails where the path
/// looks like a typo or has made the verb fail, and otherwise warns.
pub fn explain(path: &Path, outcome: &Result<()>) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let meant = nearest_home(path);
    let problem = Error::not_found(format!("there is no home at {}", path.display()))
        .hint("check --home and DESK_HOME, or make it: desk channels create NAME")
        .or_meant(meant.as_deref().map(Path::display));
    let is_typo = meant.is_some_and(|meant| !are_numbered_alike(path, &meant));
    match outcome {
        Ok(()) if is_typo => Err(problem),
        Err(error) if error.kind == Kind::NotFound && is_typo => Err(problem),
        _ => {
            output::warning(&problem.one_line());
            Ok(())
        }
    }
}

/// Whether two homes are named as those of one series are, such as `run-9` and `run-10`.
fn are_numbered_alike(first: &Path, second: &Path) -> bool {
    let without_digits = |path: &Path| {
        let path = std::path::absolute(path).unwrap_or_default();
        path.to_string_lossy().replace(char::is_numeric, "")
    };
    without_digits(first) == without_digits(second)
}

/// Corrects each part of the path that does not exist. Returns the result if it is a home.
fn nearest_home(path: &Path) -> Option<PathBuf> {
    let mut corrected = PathBuf::new();
    for part in &std::path::absolute(path).ok()? {
        if corrected.join(part).exists() {
            corrected.push(part);
        } else {
            corrected.push(nearest_entry(&corrected, part)?);
        }
    }
    let is_home = ["channels", "sessions"]
        .iter()
        .any(|name| corrected.join(name).is_dir());
    is_home.then_some(corrected)
}

fn nearest_entry(folder: &Path, typed: &OsStr) -> Option<String> {
    let entries = folder.read_dir().ok()?.flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    nearest(typed.to_str()?, names)
}
