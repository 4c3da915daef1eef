//! Reads and merges the settings of other programs.

use std::io::ErrorKind;
use std::path::Path;

use jsonc_parser::ParseOptions;
use serde_json::{Value, json};

use crate::environment::Environment;
use crate::protocol::text;
use crate::{Error, Result};

fn read(path: &Path, parse: impl FnOnce(&str) -> Result<Value, String>) -> Result<Value> {
    let bytes = match std::fs::read(path) {
        Ok(bytes) => bytes,
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(json!({})),
        Err(cause) => return Err(Error::io("read", path, cause)),
    };
    let invalid = |cause: String| {
        Error::refused(format!("{} is invalid: {cause}", path.display())).hint("mend that file")
    };
    let text = text::decode(&bytes).map_err(|error| invalid(error.message))?;
    parse(&text).map_err(invalid)
}

/// Parses JSON that may have comments and trailing commas. Empty text gives an empty object.
pub fn parse_json(text: &str) -> Result<Value, String> {
    match jsonc_parser::parse_to_serde_value::<Option<Value>>(text, &ParseOptions::default()) {
        Ok(value) => Ok(value.unwrap_or(json!({}))),
        Err(cause) => Err(cause.to_string()),
    }
}

/// Parses the JSON in an environment variable. One that is not set reads as an empty object.
pub fn read_variable(env: &Environment, name: &str) -> Result<Value> {
    parse_json(env.text(name).unwrap_or_default())
        .map_err(|cause| Error::refused(format!("{name} is invalid: {cause}")))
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

/// The strings in a JSON list. Any other value has none.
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
