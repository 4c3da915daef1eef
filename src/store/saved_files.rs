//! Files as they were before an agent first changed them, beside its transcript.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::json::{self, Versioned};
use super::transcripts::Transcript;
use crate::Result;
use crate::protocol::text::digest;

const DIR: &str = "files";

/// What a path holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Absent,
    Bytes(Vec<u8>),
    /// Too large, or no ordinary file.
    Unreadable,
}

impl Content {
    pub const MAX_BYTES: u64 = 16 * 1024 * 1024;

    /// Empty if absent; `None` if it is no text.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Absent => Some(""),
            Self::Bytes(bytes) => {
                std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
            }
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
}

#[derive(Serialize, Deserialize)]
struct Saved {
    path: PathBuf,
    existed: bool,
}

impl Versioned for Saved {}

fn key(path: &Path) -> String {
    format!("{:016x}", digest(path.as_os_str().as_encoded_bytes()))
}

impl Transcript {
    /// Keeps the first state of a path. Returns it if that is now.
    pub fn save_file(&self, path: &Path) -> Result<Option<Content>> {
        if self.dir.dir(DIR)?.map_or(Ok(false), |dir| dir.has(&format!("{}.json", key(path))))? {
            return Ok(None);
        }
        let content = Content::of(path);
        self.correct_file(path, &content).map(|()| Some(content))
    }

    pub fn correct_file(&self, path: &Path, content: &Content) -> Result<()> {
        let (key, dir) = (key(path), self.dir.ensure_dir(DIR)?);
        if let Content::Bytes(bytes) = content {
            dir.write(&key, bytes)?;
        }
        json::write(
            &dir,
            &format!("{key}.json"),
            &Saved { path: path.to_owned(), existed: *content != Content::Absent },
        )
    }

    /// Visits each saved path, in order, with what it held.
    pub fn saved_files(&self, mut visit: impl FnMut(&Path, Content) -> Result<()>) -> Result<()> {
        let Some(dir) = self.dir.dir(DIR)? else { return Ok(()) };
        let mut all: Vec<Saved> = Vec::new();
        for name in dir.names()?.iter().filter(|name| name.ends_with(".json")) {
            all.extend(json::read(&self.home, &dir, name)?);
        }
        all.sort_by(|a, b| a.path.cmp(&b.path));
        all.iter().try_for_each(|Saved { path, existed }| match existed {
            true => visit(
                path,
                dir.read(&key(path), Content::MAX_BYTES)?
                    .map_or(Content::Unreadable, Content::Bytes),
            ),
            false => visit(path, Content::Absent),
        })
    }
}
