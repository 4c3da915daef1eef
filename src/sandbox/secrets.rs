//! The values of a team's `copy` files and variables, which desk masks in what it posts.

use std::borrow::Cow;
use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, MatchKind};

use crate::protocol::{ChannelName, text};
use crate::store::Home;
use crate::store::teams::TeamRecord;

const MASK: &str = "***";

/// A shorter value is more likely a setting such as `true` or a port, and would mask ordinary words.
const MIN_BYTES: usize = 8;

/// A larger file is data, and no file of settings.
const MAX_FILE_BYTES: u64 = 64 * 1024;
const MAX_VALUES: usize = 10_000;

#[derive(Default)]
pub struct Secrets(Option<AhoCorasick>);

/// The value in one line of a `.env`, INI, YAML or JSON file. A line of a key file is all value.
fn value_in(line: &str) -> &str {
    let line = line.trim();
    let separator = [line.find('='), line.find(": ")]
        .into_iter()
        .flatten()
        .min();
    let value = separator.map_or("", |at| line[at + 1..].trim());
    if value.trim_matches('=').is_empty() && !line.contains(' ') && line.len() > 40 {
        return line;
    }
    match value.chars().next() {
        Some(quote @ ('"' | '\'')) => value[1..].split(quote).next().unwrap_or_default(),
        _ => value
            .split(" #")
            .next()
            .unwrap_or_default()
            .trim_end_matches([',', ' ']),
    }
}

/// The password in an address such as `postgres://me:PASSWORD@host`.
fn password_in(value: &str) -> Option<&str> {
    let (login, _) = value.split_once("://")?.1.rsplit_once('@')?;
    Some(login.split_once(':')?.1)
}

fn values_in_file(text: &str) -> Vec<String> {
    // JSON may be all on one line.
    if let Ok(json) = serde_json::from_str::<serde_json::Value>(text) {
        let mut pending = vec![json];
        let mut values = Vec::new();
        while let Some(value) = pending.pop() {
            match value {
                serde_json::Value::String(text) => values.extend(text.lines().map(Into::into)),
                serde_json::Value::Array(items) => pending.extend(items),
                serde_json::Value::Object(fields) => pending.extend(fields.into_values()),
                _ => {}
            }
        }
        return values;
    }
    let lines = Vec::from_iter(
        text.split(['\r', '\n'])
            .map(str::trim)
            .filter(|it| !it.is_empty()),
    );
    let mut values = Vec::from_iter(lines.iter().map(|line| value_in(line).to_owned()));
    // A file of one word, as Rails has for its key.
    if let [only] = lines[..]
        && !only.contains([' ', '='])
    {
        values.push(only.into());
    }
    values
}

impl Secrets {
    pub fn of(team: &TeamRecord) -> Self {
        let of_agents = team
            .file
            .agents
            .values()
            .flat_map(|entry| entry.env.values());
        let mut values = Vec::from_iter(
            team.file
                .env
                .values()
                .chain(of_agents)
                .map(ToString::to_string),
        );
        for path in team.copies.iter().map(|path| team.repository.join(path)) {
            if values.len() < MAX_VALUES
                && path
                    .metadata()
                    .is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)
                && let Ok(bytes) = std::fs::read(&path)
                && let Ok(text) = text::decode(&bytes)
            {
                values.extend(values_in_file(&text));
            }
        }
        Self::from_values(&values)
    }

    /// A channel that is no team's has none.
    pub fn of_channel(home: &Home, channel: &ChannelName) -> Self {
        let team = home.or_report(home.team(channel)).flatten();
        team.as_ref().map(Self::of).unwrap_or_default()
    }

    fn from_values(values: &[String]) -> Self {
        let passwords = values.iter().filter_map(|value| password_in(value));
        let all = values.iter().map(String::as_str).chain(passwords);
        let long = BTreeSet::from_iter(all.filter(|value| value.len() >= MIN_BYTES));
        if long.is_empty() {
            return Self(None);
        }
        Self(
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(long)
                .ok(),
        )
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
