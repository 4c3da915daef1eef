//! The files that an agent has edited, as they were before and after, beside its transcript.
//!
//! Edits that follow one another make one run of edits. A change by anyone else starts a new run,
//! so that it is never shown as this agent's.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::transcripts::Transcript;
use crate::Result;
use crate::fs::dir::Dir;
use crate::fs::json::{self, Versioned};
use crate::protocol::text::digest;

const DIR: &str = "files";

/// What a path holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Absent,
    Bytes(Vec<u8>),
    /// The file is too large, or is not a regular file.
    Unreadable,
}

impl Content {
    pub const MAX_BYTES: u64 = 16 * 1024 * 1024;

    /// Returns the content as text: empty if the file is absent, and `None` if it is not text.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Absent => Some(""),
            Self::Bytes(bytes) => std::str::from_utf8(bytes)
                .ok()
                .filter(|text| !text.contains('\0')),
            Self::Unreadable => None,
        }
    }

    pub fn of(path: &Path) -> Self {
        match path.metadata() {
            Ok(metadata) if metadata.is_file() && metadata.len() <= Self::MAX_BYTES => {
                std::fs::read(path).map_or(Self::Unreadable, Self::Bytes)
            }
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Self::Absent,
            _ => Self::Unreadable,
        }
    }

    fn save(&self, dir: &Dir, name: &str) -> Result<()> {
        if let Self::Bytes(bytes) = self {
            dir.write(name, bytes)
        } else {
            dir.remove(name)
        }
    }

    fn load(dir: &Dir, name: &str, exists: bool) -> Result<Self> {
        if !exists {
            return Ok(Self::Absent);
        }
        Ok(dir
            .read(name, Self::MAX_BYTES)?
            .map_or(Self::Unreadable, Self::Bytes))
    }
}

/// One run of edits to a file.
#[derive(Serialize, Deserialize)]
struct EditRun {
    path: PathBuf,
    /// Counts a file's runs from 0.
    #[serde(default)]
    number: u32,
    /// Whether the file existed before the run.
    existed: bool,
    /// Whether the file exists after the run. `None` while an edit is under way, and in version 1.
    #[serde(default)]
    exists: Option<bool>,
}

impl Versioned for EditRun {
    const VERSION: u32 = 2;
}

/// Returns the name of the file with a run's first content. The run's record adds `.json` to that
/// name, and its last content adds `.after`.
fn key(path: &Path, number: u32) -> String {
    let hash = digest(path.as_os_str().as_encoded_bytes());
    if number == 0 {
        format!("{hash:016x}")
    } else {
        format!("{hash:016x}.{number}")
    }
}

impl EditRun {
    fn key(&self) -> String {
        key(&self.path, self.number)
    }

    /// Returns the file's content after the run, or `None` if that has not been saved.
    fn after(&self, dir: &Dir) -> Result<Option<Content>> {
        let Some(exists) = self.exists else {
            return Ok(None);
        };
        Content::load(dir, &format!("{}.after", self.key()), exists).map(Some)
    }

    fn save(&self, dir: &Dir) -> Result<()> {
        json::write(dir, &format!("{}.json", self.key()), self)
    }
}

impl Transcript {
    fn last_run(&self, dir: &Dir, path: &Path) -> Result<Option<EditRun>> {
        let record = |number| format!("{}.json", key(path, number));
        let last = (0..)
            .take_while(|&number| dir.has(&record(number)) == Ok(true))
            .last();
        match last {
            Some(number) => json::read(&self.home, dir, &record(number)),
            None => Ok(None),
        }
    }

    /// Notes that an edit of `path` starts from `before`. Returns whether that starts a run.
    pub fn begin_edit(&self, path: &Path, before: &Content) -> Result<bool> {
        let dir = self.dir.ensure_dir(DIR)?;
        let mut number = 0;
        if let Some(mut last) = self.last_run(&dir, path)? {
            // The run goes on if the file is as the agent left it, or its last edit has not ended.
            let continues_run = last.after(&dir)?.is_none_or(|after| after == *before);
            if continues_run {
                last.exists = None;
                last.save(&dir)?;
                return Ok(false);
            }
            number = last.number + 1;
        }

        let run = EditRun {
            path: path.to_owned(),
            number,
            existed: *before != Content::Absent,
            exists: None,
        };
        before.save(&dir, &run.key())?;
        run.save(&dir)?;
        Ok(true)
    }

    /// Takes back the run that [`Self::begin_edit`] has just started.
    pub fn forget_edit(&self, path: &Path) -> Result<()> {
        let dir = self.dir.ensure_dir(DIR)?;
        let Some(last) = self.last_run(&dir, path)? else {
            return Ok(());
        };
        dir.remove(&format!("{}.json", last.key()))?;
        dir.remove(&last.key())
    }

    pub fn end_edit(&self, path: &Path, after: &Content) -> Result<()> {
        let dir = self.dir.ensure_dir(DIR)?;
        let Some(mut last) = self.last_run(&dir, path)? else {
            return Ok(());
        };
        after.save(&dir, &format!("{}.after", last.key()))?;
        last.exists = Some(*after != Content::Absent);
        last.save(&dir)
    }

    /// Visits each run, in order, with what its file held before and after. For a run that has not
    /// ended, "after" is what the file holds now.
    pub fn edits(
        &self,
        mut visit: impl FnMut(&Path, Content, Content) -> Result<()>,
    ) -> Result<()> {
        let Some(dir) = self.dir.dir(DIR)? else {
            return Ok(());
        };
        let mut runs: Vec<EditRun> = Vec::new();
        for name in dir.names()?.iter().filter(|name| name.ends_with(".json")) {
            runs.extend(json::read(&self.home, &dir, name)?);
        }
        runs.sort_by(|a, b| (&a.path, a.number).cmp(&(&b.path, b.number)));
        for run in runs {
            let before = Content::load(&dir, &run.key(), run.existed)?;
            let after = run.after(&dir)?.unwrap_or_else(|| Content::of(&run.path));
            visit(&run.path, before, after)?;
        }
        Ok(())
    }
}
