//! What a confined command may reach.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::child::describe_exit;
use super::system;

pub struct Bounds {
    pub writable: Vec<PathBuf>,
    /// A folder whose files it can neither read nor write. It may read all others.
    pub hidden: PathBuf,
}

impl Bounds {
    /// The writable paths that exist, with their links resolved and the hidden folder left out.
    pub fn writable_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.writable.iter().flat_map(|path| self.around(path))
    }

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

/// Tries what a confined command may and may not do. Fails unless the system keeps to that.
pub fn probe() -> io::Result<()> {
    let folder = tempfile::Builder::new().prefix("desk-").tempdir()?;
    let root = folder.path().canonicalize()?;
    let bounds = Bounds { writable: vec![root.join("own")], hidden: root.join("hidden") };
    bounds.writable.iter().chain([&bounds.hidden]).try_for_each(fs::create_dir)?;
    fs::write(bounds.hidden.join("file"), "")?;
    let script = "! rmdir own && true > own/file && ! true > outside && ! true < hidden/file";
    let tried = system::confined_shell(&bounds)?.args(["-c", script]).current_dir(root).output()?;
    if tried.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&tried.stderr);
    Err(io::Error::other(describe_exit("a trial", tried.status, &stderr)))
}
