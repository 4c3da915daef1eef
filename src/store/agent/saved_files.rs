//! The files that an agent has edited, as they were before and after, beside its transcript.
//!
//! Edits that follow one another make one stretch. A change by anyone else starts a new stretch, so
//! that it is never shown as this agent's.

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

/// One stretch of edits to a file.
#[derive(Serialize, Deserialize)]
struct Stretch {
    path: PathBuf,
    /// Counts a file's stretches from 0.
    #[serde(default)]
    number: u32,
    existed: bool,
    /// Whether the file exists after it. `None` while an edit is under way, and in version 1.
    #[serde(default)]
    exists: Option<bool>,
}

impl Versioned for Stretch {
    const VERSION: u32 = 2;
}

/// Names a stretch's first content. Its record adds `.json`, and its last content `.after`.
fn key(path: &Path, number: u32) -> String {
    let hash = digest(path.as_os_str().as_encoded_bytes());
    if number == 0 {
        format!("{hash:016x}")
    } else {
        format!("{hash:016x}.{number}")
    }
}

impl Stretch {
    fn key(&self) -> String {
        key(&self.path, self.number)
    }

    fn after(&self, dir: &Dir) -> Result<Option<Content>> {
        let load = |exists| Content::load(dir, &format!("{}.after", self.key()), exists);
        self.exists.map(load).transpose()
    }

    fn save(&self, dir: &Dir) -> Result<()> {
        json::write(dir, &format!("{}.json", self.key()), self)
    }
}

impl Transcript {
    fn last_stretch(&self, dir: &Dir, path: &Path) -> Result<Option<Stretch>> {
        let record = |number| format!("{}.json", key(path, number));
        let last = (0..)
            .take_while(|&number| dir.has(&record(number)) == Ok(true))
            .last();
        last.map_or(Ok(None), |number| {
            json::read(&self.home, dir, &record(number))
        })
    }

    /// Notes that an edit of `path` starts from `before`. Returns whether that starts a stretch.
    pub fn begin_edit(&self, path: &Path, before: &Content) -> Result<bool> {
        let dir = self.dir.ensure_dir(DIR)?;
        let number = match self.last_stretch(&dir, path)? {
            Some(last) if last.after(&dir)?.is_none_or(|after| after == *before) => {
                return Stretch {
                    exists: None,
                    ..last
                }
                .save(&dir)
                .map(|()| false);
            }
            last => last.map_or(0, |last| last.number + 1),
        };
        let existed = *before != Content::Absent;
        let stretch = Stretch {
            path: path.to_owned(),
            number,
            existed,
            exists: None,
        };
        before.save(&dir, &stretch.key())?;
        stretch.save(&dir).map(|()| true)
    }

    /// Takes back the stretch that [`Self::begin_edit`] has just started.
    pub fn forget_edit(&self, path: &Path) -> Result<()> {
        let dir = self.dir.ensure_dir(DIR)?;
        let Some(last) = self.last_stretch(&dir, path)? else {
            return Ok(());
        };
        dir.remove(&format!("{}.json", last.key()))?;
        dir.remove(&last.key())
    }

    pub fn end_edit(&self, path: &Path, after: &Content) -> Result<()> {
        let dir = self.dir.ensure_dir(DIR)?;
        let Some(last) = self.last_stretch(&dir, path)? else {
            return Ok(());
        };
        after.save(&dir, &format!("{}.after", last.key()))?;
        Stretch {
            exists: Some(*after != Content::Absent),
            ..last
        }
        .save(&dir)
    }

    /// Visits each stretch, in order, with what its file held before and after.
    pub fn edits(
        &self,
        mut visit: impl FnMut(&Path, Content, Content) -> Result<()>,
    ) -> Result<()> {
        let Some(dir) = self.dir.dir(DIR)? else {
            return Ok(());
        };
        let mut all: Vec<Stretch> = Vec::new();
        for name in dir.names()?.iter().filter(|name| name.ends_with(".json")) {
            all.extend(json::read(&self.home, &dir, name)?);
        }
        all.sort_by(|a, b| (&a.path, a.number).cmp(&(&b.path, b.number)));
        for stretch in all {
            let before = Content::load(&dir, &stretch.key(), stretch.existed)?;
            let after = stretch
                .after(&dir)?
                .unwrap_or_else(|| Content::of(&stretch.path));
            visit(&stretch.path, before, after)?;
        }
        Ok(())
    }
}
