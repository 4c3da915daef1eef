//! What a confined command may reach.

use std::io;
use std::path::{Path, PathBuf};

use super::system;

pub struct Bounds {
    pub writable: Vec<PathBuf>,
    /// A folder whose files it can neither read nor write. It may read all others.
    pub hidden: PathBuf,
}

impl Bounds {
    /// Paths that together cover `path`, but for the hidden folder.
    pub fn around(&self, path: &Path) -> Vec<PathBuf> {
        let Ok(path) = path.canonicalize() else { return Vec::new() };
        if path.starts_with(&self.hidden) {
            return Vec::new();
        } else if !self.hidden.starts_with(&path) {
            return vec![path];
        }
        // A link is covered by whatever covers the place that it leads to.
        let entries = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        entries.filter(|it| !it.is_symlink()).flat_map(|it| self.around(&it)).collect()
    }
}

/// Fails if this system cannot confine a command.
pub fn probe() -> io::Result<()> {
    let bounds = Bounds { writable: Vec::new(), hidden: "/".into() };
    system::confine(&mut std::process::Command::new("/bin/sh"), &bounds)
}
