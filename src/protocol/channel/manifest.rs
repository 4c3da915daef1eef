//! `_members/<handle>.md`: `key: value` lines between two rules, then free markdown. Not YAML.

use crate::protocol::{Handle, Line, Member, MemberType, RemoteLocation, text};
use crate::{Error, Result};
use std::time::Duration;

pub const MAX_BYTES: u64 = 256 * 1024;

const MAX_IDLE: &str = "supervisorMaxIdleMinutes";

/// Holds every line as it was, so that a change leaves the others alone.
#[derive(Clone, Debug)]
pub struct Manifest {
    opening: String,
    fields: Vec<String>,
    rest: String,
}

fn split(field: &str) -> Option<(&str, &str)> {
    field
        .split_once(':')
        .map(|(key, value)| (key.trim(), value.trim()))
}

fn has_key(field: &str, key: &str) -> bool {
    split(field).is_some_and(|(name, _)| name.eq_ignore_ascii_case(key))
}

fn minutes(word: &str) -> Result<Duration> {
    let milliseconds = word
        .parse::<f64>()
        .ok()
        .map(|minutes| (minutes * 60_000.0).round());
    let length = milliseconds.and_then(|count| Duration::try_from_secs_f64(count / 1000.0).ok());
    length.ok_or_else(|| {
        Error::refused(format!(
            "{MAX_IDLE} is \"{}\", and no number",
            text::excerpt(word, 40)
        ))
    })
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
        let is_rule = |line: &&str| line.trim() == "---";
        let open = lines.iter().position(|line| !line.trim().is_empty());
        let open = open
            .filter(|&at| is_rule(&lines[at]))
            .ok_or_else(|| Error::refused("it does not start with a --- line"))?;
        let (opening, after) = lines.split_at(open + 1);
        let close = after.iter().position(is_rule);
        let close = close.ok_or_else(|| Error::refused("its fields do not end with a --- line"))?;
        Ok(Self {
            opening: opening.concat(),
            fields: after[..close].iter().map(|&line| line.to_owned()).collect(),
            rest: after[close..].concat(),
        })
    }

    fn get(&self, key: &str) -> Option<&str> {
        let (_, value) = split(self.fields.iter().find(|field| has_key(field, key))?)?;
        Some(value).filter(|value| !value.is_empty())
    }

    /// Reads a one-word value and strips quotes, which people who expect YAML may add.
    fn word(&self, key: &str) -> Option<&str> {
        self.get(key)
            .map(|value| value.trim_matches(['"', '\'']))
            .filter(|word| !word.is_empty())
    }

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

    /// The file's name decides the handle; a copied manifest may still hold another.
    pub fn member(&self, handle: Handle) -> Result<Member> {
        let kind = self
            .word("type")
            .map_or(Ok(MemberType::human()), str::parse)?;
        let session = self.word("session").map(str::parse).transpose()?;
        let is_set = |key| {
            self.word(key).is_some_and(|value| {
                ["true", "yes"]
                    .iter()
                    .any(|it| value.eq_ignore_ascii_case(it))
            })
        };
        let host = self
            .word("fleetHost")
            .and_then(|host| host.parse().ok())
            .filter(|_| self.word("session").is_none());
        Ok(Member {
            away: host.map(|host| RemoteLocation {
                host,
                headless: is_set("headless"),
            }),
            role: self.get("role").map(Line::lossy),
            functions: self.get("functions").map(Line::lossy),
            supervisor: is_set("supervisor"),
            max_idle: self.word(MAX_IDLE).map(minutes).transpose()?,
            joined: Line::lossy(self.word("joined").unwrap_or_default()),
            ..Member::new(handle, kind, session)
        })
    }

    /// Rewrites the lines in which `member` differs from this manifest.
    pub fn update(&mut self, member: &Member) {
        let old = self.member(member.handle.clone()).ok();
        if old.as_ref().and_then(|old| old.max_idle) != member.max_idle {
            let minutes = member
                .max_idle
                .map(|length| (length.as_secs_f64() / 60.0).to_string());
            self.set(MAX_IDLE, minutes.as_deref());
        }
        let old = old.as_ref().map(changeable).unwrap_or_default();
        for (old, new) in old.into_iter().zip(changeable(member)) {
            if old != new {
                self.set(new.0, new.1);
            }
        }
    }

    pub fn encode(&self) -> String {
        format!("{}{}{}", self.opening, self.fields.concat(), self.rest)
    }
}

fn changeable(member: &Member) -> [(&'static str, Option<&str>); 7] {
    [
        ("type", Some(member.kind.as_str())),
        (
            "session",
            member.session.as_ref().map(|session| session.as_str()),
        ),
        (
            "fleetHost",
            member.away.as_ref().map(|away| away.host.as_str()),
        ),
        (
            "headless",
            member
                .away
                .as_ref()
                .filter(|away| away.headless)
                .map(|_| "true"),
        ),
        ("role", member.role.as_ref().map(Line::as_str)),
        ("functions", member.functions.as_ref().map(Line::as_str)),
        ("supervisor", member.supervisor.then_some("true")),
    ]
}
