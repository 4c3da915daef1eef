//! Versioned JSON files. A damaged one is reported and set aside, never overwritten.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::dir::Dir;
use super::home::Home;
use crate::protocol::text;
use crate::{Error, Result};

/// No file that desk writes is larger, since [`encode`] refuses it.
pub const MAX_BYTES: u64 = 1024 * 1024 * 1024;

/// The content of one kind of file.
pub trait Versioned: Serialize + DeserializeOwned {
    const VERSION: u32 = 1;

    /// Gives content that was read from a file of `version` its present meaning.
    #[must_use]
    fn upgrade(self, _version: u32) -> Self {
        self
    }
}

#[derive(Serialize)]
struct Envelope<'a, T> {
    version: u32,
    #[serde(flatten)]
    content: &'a T,
}

#[derive(Deserialize)]
struct Version {
    /// Desk 0.4's queue records have no version field.
    #[serde(default)]
    version: u32,
}

pub enum Loaded<T> {
    Sound(T),
    Newer(u32),
    Damaged(String),
}

pub fn parse<T: Versioned>(bytes: &[u8]) -> Loaded<T> {
    let text = match text::decode(bytes) {
        Ok(text) => text,
        Err(error) => return Loaded::Damaged(error.message),
    };
    let parsed = serde_json::from_str(&text).and_then(|Version { version }| match version {
        newer if newer > T::VERSION => Ok(Loaded::Newer(newer)),
        _ => serde_json::from_str(&text).map(|content: T| Loaded::Sound(content.upgrade(version))),
    });
    parsed.unwrap_or_else(|cause| Loaded::Damaged(cause.to_string()))
}

/// Reads a JSON file. Returns `None` if it is missing, or was damaged and has been set aside.
pub fn read<T: Versioned>(home: &Home, dir: &Dir, name: &str) -> Result<Option<T>> {
    match dir.read(name, MAX_BYTES)?.as_deref().map(parse) {
        None => Ok(None),
        Some(Loaded::Sound(content)) => Ok(Some(content)),
        Some(Loaded::Newer(version)) => Err(newer(dir, name, version)),
        Some(Loaded::Damaged(cause)) => {
            quarantine(home, dir, name, &cause);
            Ok(None)
        }
    }
}

/// Reads a file that holds the operator's orders. A damaged one is an error, and stays for mending.
pub fn read_strictly<T: Versioned>(dir: &Dir, name: &str) -> Result<Option<T>> {
    match dir.read(name, MAX_BYTES)?.as_deref().map(parse) {
        None => Ok(None),
        Some(Loaded::Sound(content)) => Ok(Some(content)),
        Some(Loaded::Newer(version)) => Err(newer(dir, name, version)),
        Some(Loaded::Damaged(cause)) => {
            Err(damaged(dir, name, &cause).hint("mend or remove that file"))
        }
    }
}

pub fn damaged(dir: &Dir, name: &str, cause: &str) -> Error {
    Error::failed(format!(
        "{} is damaged: {cause}",
        dir.path_of(name).display()
    ))
}

/// Reads a file that can be rebuilt, so an unusable one counts as missing.
pub fn read_cache<T: Versioned>(dir: &Dir, name: &str) -> Option<T> {
    match parse(&dir.read(name, MAX_BYTES).ok()??) {
        Loaded::Sound(content) => Some(content),
        Loaded::Newer(_) | Loaded::Damaged(_) => None,
    }
}

pub fn newer(dir: &Dir, name: &str, version: u32) -> Error {
    let path = dir.path_of(name);
    Error::refused(format!(
        "{} has version {version}, from a newer desk",
        path.display()
    ))
    .hint("upgrade desk")
}

pub fn quarantine(home: &Home, dir: &Dir, name: &str, cause: &str) {
    let problem = damaged(dir, name, cause);
    home.report(&match dir.set_aside(name) {
        Ok(aside) => problem.hint(format!("it was set aside as {aside}")),
        Err(_) => problem.hint("it is ignored until you mend or remove it"),
    });
}

pub fn encode<T: Versioned>(content: &T) -> Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec_pretty(&Envelope {
        version: T::VERSION,
        content,
    })
    .map_err(|cause| Error::refused(format!("cannot be stored as JSON: {cause}")))?;
    bytes.push(b'\n');
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::refused(
            "cannot be stored: the file would be over 1 GiB",
        ));
    }
    Ok(bytes)
}

pub fn write<T: Versioned>(dir: &Dir, name: &str, content: &T) -> Result<()> {
    dir.write(name, &encode(content)?)
}
