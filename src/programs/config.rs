//! Reads the settings and records of other programs.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::path::Path;

use serde_json::{Value, json};

use crate::protocol::text;
use crate::{Error, Result};

fn read(path: &Path, parse: impl FnOnce(&str) -> Result<Value, String>) -> Result<Value> {
    let bytes = match std::fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(json!({})),
        bytes => bytes.map_err(|cause| Error::io("read", path, cause))?,
    };
    let parsed = text::decode(&bytes)
        .map_err(|error| error.message)
        .and_then(|text| parse(&text));
    parsed.map_err(|cause| {
        Error::refused(format!("{} is invalid: {cause}", path.display())).hint("mend that file")
    })
}

/// JSON that may have comments and trailing commas.
pub fn parse_json(text: &str) -> Result<Value, String> {
    let parsed = jsonc_parser::parse_to_serde_value::<Option<Value>>(text, &Default::default());
    parsed
        .map(|value| value.unwrap_or(json!({})))
        .map_err(|cause| cause.to_string())
}

/// A missing file reads as an empty object, here and in [`read_toml`].
pub fn read_json(path: &Path) -> Result<Value> {
    read(path, parse_json)
}

pub fn read_toml(path: &Path) -> Result<Value> {
    read(path, |text| {
        toml::from_str(text).map_err(|cause| cause.message().to_owned())
    })
}

pub fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

/// Adds `more` to `settings`. Objects are merged, lists are joined, and other values are replaced.
pub fn merge(settings: &mut Value, more: Value) {
    match (settings, more) {
        (Value::Object(fields), Value::Object(more)) => {
            for (key, value) in more {
                merge(fields.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(items), Value::Array(more)) => items.extend(more),
        (settings, more) => *settings = more,
    }
}

/// What a `trustedFolders.json` of Gemini CLI or Qwen Code says of `dir`. The deepest rule wins.
pub fn folder_rule(file: &Path, dir: &Path) -> Option<bool> {
    let rules = read_json(file).ok()?;
    let applying = rules.as_object()?.iter().filter_map(|(path, rule)| {
        let path = Path::new(path);
        let covered = if rule == "TRUST_PARENT" {
            path.parent()?
        } else {
            path
        };
        let is_trusted = rule == "TRUST_FOLDER" || rule == "TRUST_PARENT";
        dir.starts_with(covered.canonicalize().ok()?)
            .then(|| (path.iter().count(), is_trusted))
    });
    applying
        .max_by_key(|(depth, is_trusted)| (*depth, !is_trusted))
        .map(|(_, trusted)| trusted)
}

/// How many lines of a program's record hold `text`.
pub fn count_in(path: &Path, text: &str) -> usize {
    count_after(path, 0, text)
}

/// Like [`count_in`], but only for the lines after the first `offset` bytes.
pub fn count_after(path: &Path, offset: u64, text: &str) -> usize {
    let Ok(mut file) = File::open(path) else {
        return 0;
    };
    let finder = memchr::memmem::Finder::new(text);
    let lines = file
        .seek(SeekFrom::Start(offset))
        .map(|_| BufReader::new(file).split(b'\n'));
    lines
        .into_iter()
        .flatten()
        .map_while(Result::ok)
        .filter(|line| finder.find(line).is_some())
        .count()
}
