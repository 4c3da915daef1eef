//! A team that works on a repository: what its `desk.toml` says, and the names of git's objects.

use std::collections::BTreeMap;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::agent::{Policy, ProviderName, Role, Thinking};
use super::rule::Rule;
use super::string_type::checked;
use super::text::shell_word;
use super::{ChannelName, Handle, Line, time};
use crate::Result;

pub const FILE: &str = "desk.toml";

/// Lists ignored files that each worktree gets, in the form of a `.gitignore`.
pub const INCLUDES: &str = ".worktreeinclude";

checked!(
    /// The full name of a commit or a tree.
    Oid,
    "the id of a commit",
    |text| matches!(text.len(), 40 | 64) && text.bytes().all(|it| it.is_ascii_hexdigit())
);

checked!(Branch, "a name for a branch", |text| {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./+".contains(c);
    let is_sound = |part: &str| {
        !(part.is_empty()
            || part.starts_with(['.', '-'])
            || part.ends_with('.')
            || part.ends_with(".lock"))
    };
    text.chars().all(is_plain)
        && text.split('/').all(is_sound)
        && !text.contains("..")
        && text != "HEAD"
});

checked!(
    /// Files of a repository, as git reads a path: a folder, a file, or a pattern with `*`.
    Pattern,
    "a path from the repository's root",
    |text| !text.is_empty() && !text.starts_with(['/', ':', '!', '~']) && text.split('/').all(|it| it != "..")
);

checked!(
    /// A line for `sh -c`.
    Script,
    "a command",
    |text| !text.trim().is_empty()
);

checked!(VariableName, "a variable's name", |text| {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
});

checked!(Word, "text that a program can be given", |_| true);

checked!(Folder, "a path that starts with / or ~/", |text| {
    text.starts_with('/') || text.starts_with("~/")
});

checked!(Timeout, "a duration such as 30s or 5m", |text| {
    time::parse_duration(text).is_ok_and(|length| !length.is_zero())
});

impl Oid {
    pub fn short(&self) -> &str {
        &self.0[..10]
    }
}

impl Branch {
    pub fn full_name(&self) -> String {
        format!("refs/heads/{self}")
    }
}

pub type Variables = BTreeMap<VariableName, Word>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TeamFile {
    pub channel: Option<ChannelName>,
    pub goal: Option<Line>,
    #[serde(default = "usual_target")]
    pub target: Branch,
    pub setup: Option<Script>,
    pub check: Script,
    /// For one run of the set-up or the check.
    pub timeout: Option<Timeout>,
    #[serde(default)]
    pub copy: Vec<Pattern>,
    #[serde(default)]
    pub protect: Vec<Pattern>,
    pub review: Option<Handle>,
    #[serde(default)]
    pub allow: Vec<Rule>,
    #[serde(default)]
    pub writable: Vec<Folder>,
    #[serde(default = "yes")]
    pub sandbox: bool,
    #[serde(default)]
    pub env: Variables,
    #[serde(default)]
    pub agents: BTreeMap<Handle, AgentEntry>,
}

fn usual_target() -> Branch {
    Branch("team".into())
}

fn yes() -> bool {
    true
}

/// One `[agents.NAME]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentEntry {
    pub role: Role,
    pub count: Option<u8>,
    pub provider: Option<ProviderName>,
    pub model: Option<Line>,
    pub thinking: Option<Thinking>,
    pub permissions: Option<Policy>,
    pub trust: bool,
    pub terminal: Option<Vec<Word>>,
    pub command: Option<Script>,
    pub env: Variables,
    /// The line of its table, which gives the agents their order.
    #[serde(skip)]
    pub line: usize,
}

impl TeamFile {
    pub fn patience(&self) -> Duration {
        let given = self.timeout.as_ref().and_then(|it| time::parse_duration(it.as_str()).ok());
        given.unwrap_or(Duration::from_secs(30 * 60))
    }

    /// Each member, with its table. The lead is first.
    pub fn members(&self) -> Result<Vec<(Handle, &AgentEntry)>> {
        let (mut entries, mut members) = (Vec::from_iter(&self.agents), Vec::new());
        entries.sort_by_key(|(_, entry)| entry.line);
        for (name, entry) in entries {
            members.extend(entry.handles(name)?.into_iter().map(|handle| (handle, entry)));
        }
        Ok(members)
    }

    /// What agents may run unasked.
    pub fn rules(&self) -> Vec<Rule> {
        let check = Rule::remembering(super::turn::ToolKind::Execute, self.check.as_str());
        let check = check.ok().filter(|rule| !self.allow.contains(rule));
        self.allow.iter().cloned().chain(check).collect()
    }

    /// All that it runs, hands out or permits, one line each. The operator approves these.
    pub fn terms(&self) -> Vec<String> {
        let mut terms = Vec::new();
        let mut add =
            |key: &str, value: &dyn std::fmt::Display| terms.push(format!("{key}: {value}"));
        add("target", &self.target);
        self.setup.iter().for_each(|it| add("setup", it));
        add("check", &self.check);
        self.copy.iter().for_each(|it| add("copy", it));
        self.protect.iter().for_each(|it| add("protect", it));
        self.review.iter().for_each(|it| add("review", it));
        self.allow.iter().for_each(|it| add("allow", it));
        self.writable.iter().for_each(|it| add("writable", it));
        (!self.sandbox).then(|| add("sandbox", &"off, so code that agents wrote runs unconfined"));
        self.env.iter().for_each(|(name, value)| add("env", &format!("{name}={value}")));
        for (agent, entry) in &self.agents {
            let words = |words: &Vec<Word>| {
                Vec::from_iter(words.iter().map(|it| shell_word(it.as_str()))).join(" ")
            };
            let key = |key: &str| format!("{agent}'s {key}");
            entry.terminal.iter().for_each(|it| add(&key("terminal"), &words(it)));
            entry.command.iter().for_each(|it| add(&key("command"), it));
            entry.permissions.iter().for_each(|it| add(&key("permissions"), it));
            entry.trust.then(|| add(&key("trust"), &"the repository's hooks and MCP servers run"));
            entry.env.iter().for_each(|(name, value)| add(&key("env"), &format!("{name}={value}")));
        }
        terms
    }
}

impl AgentEntry {
    pub fn handles(&self, name: &Handle) -> Result<Vec<Handle>> {
        match self.count {
            None => Ok(vec![name.lowercase()]),
            Some(count) => {
                (1..=count).map(|it| format!("{}-{it}", name.lowercase()).parse()).collect()
            }
        }
    }
}
