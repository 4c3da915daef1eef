//! Reads and writes `_members/<handle>.md`.
//!
//! The file has `key: value` lines between two `---` rules, and then free markdown. It is not YAML.

use std::time::Duration;

use crate::protocol::{Handle, Line, Member, MemberType, RemoteLocation, SessionName, text};
use crate::{Error, Result};

pub const MAX_BYTES: u64 = 256 * 1024;

const MAX_IDLE: &str = "supervisorMaxIdleMinutes";

/// A member's file. It keeps every line as it was, so that a change leaves the others alone.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// The text up to and including the first `---` line.
    opening: String,
    /// The lines between the two rules, each with its line ending.
    fields: Vec<String>,
    /// The second `---` line, and the markdown after it.
    rest: String,
}

fn split_field(field: &str) -> Option<(&str, &str)> {
    field
        .split_once(':')
        .map(|(key, value)| (key.trim(), value.trim()))
}

fn has_key(field: &str, key: &str) -> bool {
    split_field(field).is_some_and(|(name, _)| name.eq_ignore_ascii_case(key))
}

fn is_rule(line: &str) -> bool {
    line.trim() == "---"
}

/// Parses a number of minutes, and rounds it to a millisecond.
fn parse_minutes(word: &str) -> Result<Duration> {
    if let Ok(minutes) = word.parse::<f64>() {
        let milliseconds = (minutes * 60_000.0).round();
        if let Ok(duration) = Duration::try_from_secs_f64(milliseconds / 1000.0) {
            return Ok(duration);
        }
    }
    Err(Error::refused(format!(
        "{MAX_IDLE} is \"{}\", and no number",
        text::excerpt(word, 40)
    )))
}

impl Manifest {
    pub fn new(member: &Member) -> Self {
        let Member {
            handle,
            kind,
            joined,
            ..
        } = member;
        let fields = format!("name: {handle}\ntype: {kind}\nstatus: active\njoined: {joined}\n");
        let mut manifest = Self {
            opening: "---\n".into(),
            fields: fields.split_inclusive('\n').map(str::to_owned).collect(),
            rest: format!(
                "---\n\n# @{handle}\n\n## Identity\n\n- **Agent**: {handle}\n- **Type**: {kind}\n"
            ),
        };
        manifest.update(member);
        manifest
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = text::decode(bytes)?;
        let lines: Vec<&str> = text.split_inclusive('\n').collect();
        let open = match lines.iter().position(|line| !line.trim().is_empty()) {
            Some(first) if is_rule(lines[first]) => first,
            _ => return Err(Error::refused("it does not start with a --- line")),
        };
        let (opening, after) = lines.split_at(open + 1);
        let Some(close) = after.iter().position(|line| is_rule(line)) else {
            return Err(Error::refused("its fields do not end with a --- line"));
        };
        Ok(Self {
            opening: opening.concat(),
            fields: after[..close].iter().map(|&line| line.to_owned()).collect(),
            rest: after[close..].concat(),
        })
    }

    /// Reads a field. An empty one counts as missing.
    fn get(&self, key: &str) -> Option<&str> {
        let field = self.fields.iter().find(|field| has_key(field, key))?;
        let (_, value) = split_field(field)?;
        (!value.is_empty()).then_some(value)
    }

    fn is_true(&self, key: &str) -> bool {
        self.word(key).is_some_and(|word| {
            word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("yes")
        })
    }

    /// Reads a one-word value and strips quotes, which people who expect YAML may add.
    fn word(&self, key: &str) -> Option<&str> {
        self.get(key)
            .map(|value| value.trim_matches(['"', '\'']))
            .filter(|word| !word.is_empty())
    }

    /// Replaces a field where it is, or appends it. `None` removes the field.
    fn set(&mut self, key: &str, value: Option<&str>) {
        let ending = if self.opening.ends_with("\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        let at = self.fields.iter().position(|field| has_key(field, key));
        self.fields.retain(|field| !has_key(field, key));
        if let Some(value) = value {
            self.fields.insert(
                at.unwrap_or(self.fields.len()),
                format!("{key}: {value}{ending}"),
            );
        }
    }

    /// Reads the member. Its handle comes from the file's name, since a copied manifest may still
    /// have another in its `name` field.
    pub fn member(&self, handle: Handle) -> Result<Member> {
        let kind = match self.word("type") {
            Some(kind) => kind.parse()?,
            None => MemberType::human(),
        };
        let session = self.word("session").map(str::parse).transpose()?;
        Ok(Member {
            away: self.remote_location(),
            role: self.get("role").map(Line::lossy),
            functions: self.get("functions").map(Line::lossy),
            supervisor: self.is_true("supervisor"),
            max_idle: self.word(MAX_IDLE).map(parse_minutes).transpose()?,
            joined: Line::lossy(self.word("joined").unwrap_or_default()),
            ..Member::new(handle, kind, session)
        })
    }

    /// The other host that has the member's session. A session on this host takes precedence.
    fn remote_location(&self) -> Option<RemoteLocation> {
        if self.word("session").is_some() {
            return None;
        }
        Some(RemoteLocation {
            host: self.word("fleetHost")?.parse().ok()?,
            headless: self.is_true("headless"),
        })
    }

    /// Rewrites the lines in which `member` differs from this manifest.
    pub fn update(&mut self, member: &Member) {
        let old = self.member(member.handle.clone()).ok();
        if old.as_ref().and_then(|old| old.max_idle) != member.max_idle {
            let minutes = member
                .max_idle
                .map(|duration| (duration.as_secs_f64() / 60.0).to_string());
            self.set(MAX_IDLE, minutes.as_deref());
        }

        // If the old member cannot be read, every field is rewritten.
        let old_fields = old.as_ref().map(changeable_fields).unwrap_or_default();
        for (key, value) in changeable_fields(member) {
            if !old_fields.contains(&(key, value)) {
                self.set(key, value);
            }
        }
    }

    pub fn encode(&self) -> String {
        format!("{}{}{}", self.opening, self.fields.concat(), self.rest)
    }
}

fn changeable_fields(member: &Member) -> [(&'static str, Option<&str>); 7] {
    let away = member.away.as_ref();
    let is_headless = away.is_some_and(|away| away.headless);
    [
        ("type", Some(member.kind.as_str())),
        ("session", member.session.as_ref().map(SessionName::as_str)),
        ("fleetHost", away.map(|away| away.host.as_str())),
        ("headless", is_headless.then_some("true")),
        ("role", member.role.as_ref().map(Line::as_str)),
        ("functions", member.functions.as_ref().map(Line::as_str)),
        ("supervisor", member.supervisor.then_some("true")),
    ]
}
