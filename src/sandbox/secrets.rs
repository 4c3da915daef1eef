//! The values of a team's `copy` files and variables, which desk masks in what it posts.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;

use crate::landing::screen;
use crate::protocol::{ChannelName, text};
use crate::store::Home;
use crate::store::teams::TeamRecord;

const MASK: &str = "***";

/// A shorter value is more likely a setting such as `true` or a port, and would mask ordinary
/// words.
const MIN_BYTES: usize = 8;

/// A longer line with no spaces and no `NAME=VALUE` is taken for a line of a key, as in a PEM file.
const KEY_LINE_BYTES: usize = 40;

/// A larger file holds data, and not settings.
const MAX_FILE_BYTES: u64 = 64 * 1024;
/// No further file is read once this many values have been found.
const MAX_VALUES: usize = 10_000;

/// Finds the secret values in a text. It holds `None` if there is nothing to mask.
#[derive(Default)]
pub struct Secrets(Option<AhoCorasick>);

/// Returns the value in one line of a `.env`, INI, YAML or JSON file.
fn value_in(line: &str) -> &str {
    let line = line.trim();
    let separators = [line.find('='), line.find(": ")];
    let value = match separators.into_iter().flatten().min() {
        Some(separator) => line[separator + 1..].trim(),
        None => "",
    };

    // A line of a key file is all value. Any `=` in it is base64's padding.
    let has_value = !value.trim_matches('=').is_empty();
    if !has_value && !line.contains(' ') && line.len() > KEY_LINE_BYTES {
        return line;
    }

    if let Some(quote @ ('"' | '\'')) = value.chars().next() {
        return value[1..].split(quote).next().unwrap_or_default();
    }
    let before_comment = value.split(" #").next().unwrap_or_default();
    before_comment.trim_end_matches([',', ' '])
}

/// The password in an address such as `postgres://me:PASSWORD@host`.
fn password_in(value: &str) -> Option<&str> {
    let (_scheme, rest) = value.split_once("://")?;
    let (login, _host) = rest.rsplit_once('@')?;
    let (_user, password) = login.split_once(':')?;
    Some(password)
}

/// Returns each line of each string, at any depth.
fn values_in_json(json: Value) -> Vec<String> {
    let mut pending = vec![json];
    let mut values = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => values.extend(text.lines().map(Into::into)),
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.into_values()),
            _ => {}
        }
    }
    values
}

fn values_in_file(text: &str) -> Vec<String> {
    // JSON may be all on one line.
    if let Ok(json) = serde_json::from_str(text) {
        return values_in_json(json);
    }

    let lines: Vec<_> = text
        .split(['\r', '\n'])
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    let mut values: Vec<_> = lines.iter().map(|line| value_in(line).to_owned()).collect();
    // A file may be just one word, as Rails's key is.
    if let [only] = lines[..]
        && !only.contains([' ', '='])
    {
        values.push(only.into());
    }
    values
}

fn is_small_file(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_FILE_BYTES)
}

fn values_in_copies(team: &TeamRecord) -> Vec<String> {
    let mut values = Vec::new();
    for copy in &team.copies {
        let path = team.repository.join(copy);
        // Installed packages are code, whose lines would pass for settings.
        if values.len() < MAX_VALUES
            && screen::output_folder(copy.as_ref()).is_none()
            && is_small_file(&path)
            && let Ok(bytes) = std::fs::read(&path)
            && let Ok(text) = text::decode(&bytes)
        {
            values.extend(values_in_file(&text));
        }
    }
    values
}

/// Whether a value is a plain word, a number, a path, or the address of a server with nothing more.
fn is_ordinary_setting(value: &str) -> bool {
    const LONGEST_WORD: usize = 12;
    let is_word = value.len() <= LONGEST_WORD && value.bytes().all(|c| c.is_ascii_lowercase());
    let is_number = value
        .bytes()
        .all(|c| c.is_ascii_digit() || b".:".contains(&c));
    let is_path = value.starts_with(['/', '.', '~']) && !value.contains(['+', '=']);
    let is_server = value.split_once("://").is_some_and(|(_, address)| {
        let (_, path) = address.split_once('/').unwrap_or_default();
        !address.contains(['@', '?']) && path.len() <= LONGEST_WORD
    });
    is_word || is_number || is_path || is_server
}

impl Secrets {
    pub fn of(team: &TeamRecord) -> Self {
        let mut values: Vec<_> = team.file.env.values().map(ToString::to_string).collect();
        for agent in team.file.agents.values() {
            values.extend(agent.env.values().map(ToString::to_string));
        }

        values.extend(values_in_copies(team));
        Self::from_values(&values)
    }

    /// The values of the `copy` files that no commit may have. Unlike a mask, a refusal is costly if
    /// it is wrong, so values that look like ordinary settings are left out.
    pub fn never_committed(team: &TeamRecord) -> Self {
        let mut values = values_in_copies(team);
        values.retain(|value| !is_ordinary_setting(value));
        Self::from_values(&values)
    }

    /// The secret values that are in `bytes`.
    pub fn found_in<'a>(&self, bytes: &'a [u8]) -> BTreeSet<&'a [u8]> {
        let matches = self.0.iter().flat_map(|finder| finder.find_iter(bytes));
        matches.map(|found| &bytes[found.range()]).collect()
    }

    /// A channel that has no team has no secrets.
    pub fn of_channel(home: &Home, channel: &ChannelName) -> Self {
        let team = home.or_report(home.team(channel)).flatten();
        team.as_ref().map(Self::of).unwrap_or_default()
    }

    fn from_values(values: &[String]) -> Self {
        let mut secrets: BTreeSet<_> = values.iter().map(String::as_str).collect();
        secrets.extend(values.iter().filter_map(|value| password_in(value)));
        secrets.retain(|secret| secret.len() >= MIN_BYTES);
        if secrets.is_empty() {
            return Self(None);
        }

        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(secrets);
        Self(finder.ok())
    }

    pub fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(finder) = &self.0 else {
            return bytes.into();
        };
        finder
            .replace_all_bytes(bytes, &vec![MASK; finder.patterns_len()])
            .into()
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_values_of_each_kind_of_file_are_masked_and_short_settings_are_not() {
        let key_line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQ==";
        for (file, secret) in [
            (
                "DEBUG=true\r\nexport KEY = 'made up value' # mine\r\n",
                "made up value",
            ),
            ("KEY=made-up-value # mine\nPORT=80", "made-up-value"),
            (
                "URL=postgres://me:made-up-password@db/shop\nA=1",
                "made-up-password",
            ),
            ("stripe:\n  key: made-up-value\n", "made-up-value"),
            (
                r#"{"a":[{"key":"made-up-value"}],"on":"true"}"#,
                "made-up-value",
            ),
            ("0123456789abcdef\n", "0123456789abcdef"),
            (
                &format!("-----BEGIN KEY-----\n{key_line}\n-----END KEY-----\n"),
                key_line,
            ),
        ] {
            let secrets = Secrets::from_values(&values_in_file(file));
            assert_eq!(
                secrets.mask(&format!("true: {secret}!")),
                "true: ***!",
                "{file}"
            );
        }
    }
}
