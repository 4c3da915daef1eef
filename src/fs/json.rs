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
struct WithVersion<'a, T> {
    version: u32,
    #[serde(flatten)]
    content: &'a T,
}

#[derive(Deserialize)]
struct VersionField {
    /// Desk 0.4's queue records have no version field.
    #[serde(default)]
    version: u32,
}

pub enum Loaded<T> {
    Valid(T),
    /// A newer desk has written the file, with this version.
    Newer(u32),
    /// The file cannot be parsed, for this reason.
    Damaged(String),
}

pub fn parse<T: Versioned>(bytes: &[u8]) -> Loaded<T> {
    let text = match text::decode(bytes) {
        Ok(text) => text,
        Err(error) => return Loaded::Damaged(error.message),
    };
    let version = match serde_json::from_str(&text) {
        Ok(VersionField { version }) => version,
        Err(cause) => return Loaded::Damaged(cause.to_string()),
    };
    if version > T::VERSION {
        return Loaded::Newer(version);
    }
    match serde_json::from_str::<T>(&text) {
        Ok(content) => Loaded::Valid(content.upgrade(version)),
        Err(cause) => Loaded::Damaged(cause.to_string()),
    }
}

/// Reads a JSON file. Returns `None` if it is missing, or was damaged and has been set aside.
pub fn read<T: Versioned>(home: &Home, dir: &Dir, name: &str) -> Result<Option<T>> {
    let Some(bytes) = dir.read(name, MAX_BYTES)? else {
        return Ok(None);
    };
    match parse(&bytes) {
        Loaded::Valid(content) => Ok(Some(content)),
        Loaded::Newer(version) => Err(newer(dir, name, version)),
        Loaded::Damaged(cause) => {
            quarantine(home, dir, name, &cause);
            Ok(None)
        }
    }
}

/// Reads a file that holds the operator's choices. A damaged one is an error, and stays in place so
/// that the operator can repair it.
pub fn read_strictly<T: Versioned>(dir: &Dir, name: &str) -> Result<Option<T>> {
    let Some(bytes) = dir.read(name, MAX_BYTES)? else {
        return Ok(None);
    };
    match parse(&bytes) {
        Loaded::Valid(content) => Ok(Some(content)),
        Loaded::Newer(version) => Err(newer(dir, name, version)),
        Loaded::Damaged(cause) => Err(damaged(dir, name, &cause).hint("mend or remove that file")),
    }
}

pub fn damaged(dir: &Dir, name: &str, cause: &str) -> Error {
    let path = dir.path_of(name);
    Error::failed(format!("{} is damaged: {cause}", path.display()))
}

/// Reads a file that can be rebuilt, so an unusable one counts as missing.
pub fn read_cache<T: Versioned>(dir: &Dir, name: &str) -> Option<T> {
    let bytes = dir.read(name, MAX_BYTES).ok()??;
    match parse(&bytes) {
        Loaded::Valid(content) => Some(content),
        Loaded::Newer(_) | Loaded::Damaged(_) => None,
    }
}

pub fn newer(dir: &Dir, name: &str, version: u32) -> Error {
    let path = dir.path_of(name);
    let problem = format!(
        "{} has version {version}, from a newer desk",
        path.display()
    );
    Error::refused(problem).hint("upgrade desk")
}

/// Sets a damaged file aside if it can, and reports it.
pub fn quarantine(home: &Home, dir: &Dir, name: &str, cause: &str) {
    let hint = match dir.set_aside(name) {
        Ok(aside) => format!("it was set aside as {aside}"),
        Err(_) => "it is ignored until you mend or remove it".to_owned(),
    };
    home.report(&damaged(dir, name, cause).hint(hint));
}

pub fn encode<T: Versioned>(content: &T) -> Result<Vec<u8>> {
    let versioned = WithVersion {
        version: T::VERSION,
        content,
    };
    let mut bytes = serde_json::to_vec_pretty(&versioned)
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
