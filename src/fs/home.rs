//! The folder that holds everything, and where problems with its files are reported.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::dir::Dir;
use crate::{Error, Result};

/// A callback that is told about damage that was worked around.
pub type Reporter = Arc<dyn Fn(&Error) + Send + Sync>;

/// A callback that is told how much of a long task is done, and how much there is in all.
pub type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

#[derive(Clone)]
pub struct Home {
    root: PathBuf,
    reporter: Reporter,
    progress: Option<Progress>,
}

impl Home {
    /// Nothing is created until something is written.
    pub fn new(root: &Path, reporter: Reporter) -> Result<Self> {
        let absolute = std::path::absolute(root).map_err(|cause| Error::io("find", root, cause))?;
        Ok(Self {
            root: absolute.components().collect(),
            reporter,
            progress: None,
        })
    }

    pub fn default_path() -> Option<PathBuf> {
        std::env::home_dir().map(|home| home.join(".config/desk"))
    }

    /// Returns the same home with another reporter, and with no progress callback.
    #[must_use]
    pub fn with_reporter(&self, reporter: Reporter) -> Self {
        Self {
            root: self.root.clone(),
            reporter,
            progress: None,
        }
    }

    /// Sets a callback that shows progress. A command that has one waits for the index to be built,
    /// since a person can see why it is slow.
    #[must_use]
    pub fn with_progress(self, progress: Option<Progress>) -> Self {
        Self { progress, ..self }
    }

    pub fn progress(&self) -> Option<&Progress> {
        self.progress.as_ref()
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    pub fn is_default(&self) -> bool {
        Self::default_path().is_some_and(|default| default == self.root)
    }

    pub fn channels_path(&self) -> PathBuf {
        self.root.join("channels")
    }

    /// Creates `channels/`, because a sandbox can only be given access to a folder that exists.
    pub fn ensure_channels(&self) -> Result<()> {
        self.ensure_dir("channels").map(drop)
    }

    pub fn report(&self, problem: &Error) {
        (self.reporter)(problem);
    }

    /// Returns the value, or `None` after reporting why there is none.
    pub fn or_report<T>(&self, result: Result<T>) -> Option<T> {
        result.inspect_err(|problem| self.report(problem)).ok()
    }

    pub(crate) fn dir(&self, name: &str) -> Result<Option<Dir>> {
        Dir::at(&self.root.join(name))
    }

    pub(crate) fn ensure_dir(&self, name: &str) -> Result<Dir> {
        Dir::ensure_at(&self.root.join(name))
    }
}

impl fmt::Debug for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Home").field(&self.root).finish()
    }
}
