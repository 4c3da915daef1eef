//! A team that works on a repository: what its `desk.toml` says, and the names of git's objects.

pub mod sandbox;
pub mod task;

use std::collections::BTreeMap;

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::agent::rule::Rule;
use super::agent::turn::ToolKind;
use super::agent::{Policy, ProviderName, Role, Thinking};
use super::string_type::checked;
use super::team::sandbox::{Confinement, Network};
use super::text::shell_word;
use super::{ChannelName, Handle, Line, time};
use crate::Result;

pub const FILE: &str = "desk.toml";

/// Lists ignored files that each worktree gets, in the form of a `.gitignore`.
pub const INCLUDES: &str = ".worktreeinclude";

const DEFAULT_TIME_LIMIT: Duration = Duration::from_mins(30);

/// The variables that desk sets for a team's members and commands.
pub mod variable {
    /// The first of a worktree's own ports.
    pub const PORT: &str = "DESK_PORT";
    /// The name under which Docker Compose runs a worktree's containers.
    pub const COMPOSE_PROJECT: &str = "COMPOSE_PROJECT_NAME";
    /// Inside a sandbox, the team's channel.
    pub const SANDBOX: &str = "DESK_SANDBOX";
    /// A member's worktree. Whatever the member starts inherits it, and is found by it.
    pub const WORKTREE: &str = "DESK_WORKTREE";
}

checked!(
    /// The full name of a commit or a tree.
    Oid,
    "the id of a commit",
    |text| matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
);

checked!(Branch, "a name for a branch", |text| {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./+".contains(c);
    let is_valid_part = |part: &str| {
        !(part.is_empty()
            || part.starts_with(['.', '-'])
            || part.ends_with('.')
            || part.ends_with(".lock"))
    };
    text.chars().all(is_plain)
        && text.split('/').all(is_valid_part)
        && !text.contains("..")
        && text != "HEAD"
});

checked!(
    /// Files of a repository, as git reads a path: a folder, a file, or a pattern with `*`.
    Pattern,
    "a path from the repository's root",
    |text| {
        let stays_inside = text.split('/').all(|part| part != "..");
        !text.is_empty() && !text.starts_with(['/', ':', '!', '~']) && stays_inside
    }
);

checked!(
    /// A line of a `.gitignore`.
    IgnorePattern,
    "a pattern as in .gitignore",
    |text| {
        let stays_inside = text.split('/').all(|part| part != "..");
        let has_path = !text.trim_matches(['/', '!', ' ']).is_empty();
        has_path && stays_inside && !text.starts_with(['#', '~']) && !text.contains('\n')
    }
);

checked!(
    /// A folder of a worktree, or with `~/` in front, of the home that its sandbox has.
    CacheFolder,
    "a folder in the repository, or one that starts with ~/",
    |text| {
        let mut parts = text.trim_end_matches('/').split('/');
        text != "~" && text != "~/" && parts.all(|part| !["", ".", "..", ".git"].contains(&part))
    }
);

checked!(
    /// Lines for `sh -c`.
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
    /// Reads an id in the binary form that git's trees have.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
        let text = digits.map(|digit| char::from_digit(digit.into(), 16));
        Self::try_from(text.collect::<Option<String>>()?).ok()
    }

    pub fn short(&self) -> &str {
        &self.0[..10]
    }
}

impl Branch {
    pub fn full_name(&self) -> String {
        format!("refs/heads/{self}")
    }
}

pub type TeamVariables = BTreeMap<VariableName, Word>;

/// The contents of `desk.toml`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TeamFile {
    pub channel: Option<ChannelName>,
    pub goal: Option<Line>,
    /// The branch that the team's work lands on.
    #[serde(default = "default_target")]
    pub target: Branch,
    /// The user's branch, whose commits are merged into the target.
    pub base: Option<BaseSetting>,
    /// The command that makes a worktree ready. It runs again when what it depends on changes.
    pub setup: Option<Script>,
    /// The command that must pass for work to land.
    pub check: Script,
    /// The time limit for one run of the set-up or the check.
    pub timeout: Option<Timeout>,
    /// Untracked files, such as `.env`, that each worktree gets a copy of. They never land.
    #[serde(default)]
    pub copy: Vec<Pattern>,
    /// A change to these paths needs a person's approval.
    #[serde(default)]
    pub protect: Vec<IgnorePattern>,
    /// More build caches that stay from one check to the next.
    #[serde(default)]
    pub cache: Vec<CacheFolder>,
    /// How many checks may run at once.
    #[serde(default)]
    pub parallel: Parallelism,
    /// How many of the team's turns may run at once.
    pub max_working: Option<NonZeroUsize>,
    /// With `false`, the repository's `pre-commit` and `commit-msg` hooks are not run.
    #[serde(default = "on_by_default")]
    pub hooks: bool,
    /// Whether landed commits are signed. With `None`, the user's `commit.gpgSign` decides.
    pub sign: Option<bool>,
    /// The member who reviews each change, which may be `human`.
    pub review: Option<Handle>,
    /// Commands that an agent may run unasked.
    #[serde(default)]
    pub allow: Vec<Rule>,
    /// More files or folders that the sandbox may read and write.
    #[serde(default)]
    pub writable: Vec<Folder>,
    /// More files or folders that the sandbox may read.
    #[serde(default)]
    pub readable: Vec<Folder>,
    #[serde(default)]
    pub network: Network,
    #[serde(default = "on_by_default")]
    pub sandbox: bool,
    #[serde(default)]
    pub env: TeamVariables,
    #[serde(default)]
    pub agents: BTreeMap<Handle, AgentEntry>,
}

/// The key `base` of a team's file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a branch's name, or false")]
pub enum BaseSetting {
    Branch(Branch),
    /// With `true`, the default is followed.
    Switch(bool),
}

fn default_target() -> Branch {
    Branch("team".into())
}

fn on_by_default() -> bool {
    true
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32")]
pub struct Parallelism(u32);

impl Parallelism {
    const MAX: u32 = 16;

    pub fn lanes(self) -> usize {
        self.0 as usize
    }
}

impl Default for Parallelism {
    fn default() -> Self {
        Self(1)
    }
}

impl TryFrom<u32> for Parallelism {
    type Error = String;

    fn try_from(count: u32) -> Result<Self, String> {
        if !(1..=Self::MAX).contains(&count) {
            return Err(format!("parallel must be from 1 to {}", Self::MAX));
        }
        Ok(Self(count))
    }
}

/// One `[agents.NAME]` table. The member is a headless agent unless it has `terminal` or `command`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentEntry {
    pub role: Role,
    /// How many members the table stands for. See [`Self::handles`].
    pub count: Option<u8>,
    pub provider: Option<ProviderName>,
    pub model: Option<Line>,
    pub thinking: Option<Thinking>,
    pub permissions: Option<Policy>,
    /// The repository's hooks and MCP servers may run in this agent.
    pub trust: bool,
    /// A headless agent keeps one conversation for all its tasks.
    pub remember: bool,
    /// The program and its arguments, if the member runs in a terminal.
    pub terminal: Option<Vec<Word>>,
    /// The command that each prompt runs, if the member is a script.
    pub command: Option<Script>,
    /// With `None`, its commands run in the sandbox if desk knows how to send them there.
    pub sandbox: Option<bool>,
    pub env: TeamVariables,
    /// The line of its table, which gives the agents their order.
    #[serde(skip)]
    pub line: usize,
}

impl TeamFile {
    /// How long one run of the set-up or the check may take.
    pub fn time_limit(&self) -> Duration {
        if let Some(timeout) = &self.timeout
            && let Ok(limit) = time::parse_duration(timeout.as_str())
        {
            return limit;
        }
        DEFAULT_TIME_LIMIT
    }

    /// Each member, with its table. The lead is first.
    pub fn members(&self) -> Result<Vec<(Handle, &AgentEntry)>> {
        let mut entries: Vec<_> = self.agents.iter().collect();
        entries.sort_by_key(|(_, entry)| entry.line);

        let mut members = Vec::new();
        for (name, entry) in entries {
            for handle in entry.handles(name)? {
                members.push((handle, entry));
            }
        }
        Ok(members)
    }

    /// What an agent outside the sandbox may run unasked. The check runs what agents have written,
    /// so it is among them only if the user has turned the sandbox off.
    pub fn rules(&self) -> Vec<Rule> {
        let mut rules = self.allow.clone();
        if !self.sandbox
            && let Some(check) = self.rule_for_check()
            && !rules.contains(&check)
        {
            rules.push(check);
        }
        rules
    }

    pub fn rule_for_check(&self) -> Option<Rule> {
        Rule::remembering(ToolKind::Execute, self.check.as_str()).ok()
    }

    /// Decides how much of a member runs in the sandbox. `has_route` says that desk knows how to
    /// send this program's shell commands in while the program stays outside. Without that, only
    /// the whole process can be confined, which its table must ask for with `sandbox = true`.
    pub fn confinement(&self, entry: &AgentEntry, has_route: bool) -> Confinement {
        if !self.sandbox || entry.sandbox == Some(false) {
            return Confinement::Nothing;
        }
        if has_route {
            return Confinement::Commands;
        }
        if entry.sandbox == Some(true) {
            return Confinement::Process;
        }
        Confinement::Nothing
    }

    /// The table of one member.
    pub fn entry_of(&self, member: &Handle) -> Option<&AgentEntry> {
        let members = self.members().ok()?;
        members
            .into_iter()
            .find(|(handle, _)| handle == member)
            .map(|(_, entry)| entry)
    }

    /// Lists all that the file runs, hands out or permits, one line each. These are the *terms*
    /// that the operator must approve before the team starts.
    pub fn terms(&self) -> Vec<String> {
        let mut terms = vec![format!("target: {}", self.target)];
        if let Some(BaseSetting::Branch(base)) = &self.base {
            terms.push(format!("base: {base}"));
        }
        add_terms(&mut terms, "setup", &self.setup);
        terms.push(format!("check: {}", self.check));
        add_terms(&mut terms, "copy", &self.copy);
        add_terms(&mut terms, "protect", &self.protect);
        add_terms(&mut terms, "cache", &self.cache);
        if !self.hooks {
            terms.push("hooks: the repository's git hooks are not run".into());
        }
        add_terms(&mut terms, "sign", self.sign);
        add_terms(&mut terms, "review", &self.review);
        add_terms(&mut terms, "allow", &self.allow);
        add_terms(&mut terms, "writable", &self.writable);
        add_terms(&mut terms, "readable", &self.readable);
        match &self.network {
            Network::Hosts(hosts) => add_terms(&mut terms, "network", hosts),
            Network::Open => terms.push("network: open to every host and local port".into()),
            Network::Closed => terms.push("network: closed after the set-up".into()),
        }
        if !self.sandbox {
            terms.push("sandbox: off, so code that agents wrote runs unconfined".into());
        }
        add_env_terms(&mut terms, &self.env);
        for (agent, entry) in &self.agents {
            for term in entry.terms() {
                terms.push(format!("{agent}'s {term}"));
            }
        }
        terms
    }
}

impl AgentEntry {
    fn terms(&self) -> Vec<String> {
        let mut terms = Vec::new();
        if let Some(words) = &self.terminal {
            let words: Vec<_> = words.iter().map(|word| shell_word(word.as_str())).collect();
            terms.push(format!("terminal: {}", words.join(" ")));
        }
        add_terms(&mut terms, "command", &self.command);
        add_terms(&mut terms, "permissions", self.permissions);
        add_terms(&mut terms, "sandbox", self.sandbox);
        if self.trust {
            terms.push("trust: the repository's hooks and MCP servers run".into());
        }
        add_env_terms(&mut terms, &self.env);
        terms
    }

    /// The members that the table `name` stands for. With a count, they are `name-1` and so on.
    pub fn handles(&self, name: &Handle) -> Result<Vec<Handle>> {
        let name = name.lowercase();
        let Some(count) = self.count else {
            return Ok(vec![name]);
        };
        (1..=count)
            .map(|number| format!("{name}-{number}").parse())
            .collect()
    }
}

/// Adds a line `KEY: VALUE` for each value.
fn add_terms(terms: &mut Vec<String>, key: &str, values: impl IntoIterator<Item = impl Display>) {
    for value in values {
        terms.push(format!("{key}: {value}"));
    }
}

fn add_env_terms(terms: &mut Vec<String>, env: &TeamVariables) {
    for (name, value) in env {
        terms.push(format!("env: {name}={value}"));
    }
}
