//! The launch setups that a program's module may adapt: as a terminal, and as a headless agent.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::environment::Environment;
use crate::protocol::SessionName;
use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::{Policy, Role};
use crate::protocol::text::shell_word;
use crate::sandbox::Entrance;
use crate::store::{Home, RunFiles};

/// Whether a list with spaces between its words has this one.
pub(super) fn is_listed(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|it| it == word)
}

/// The setup of a program that `desk run` starts.
pub struct TerminalSetup<'a> {
    pub home: &'a Home,
    pub session: &'a SessionName,
    pub files: &'a RunFiles,
    /// The path of our own program.
    pub desk: &'a Path,
    pub program: &'a Path,
    pub dir: &'a Path,
    pub arguments: Vec<OsString>,
    pub env: Environment,
    /// In a team it is to edit its folder unasked, and to run these commands.
    pub allow: Option<&'a [Rule]>,
    /// In a team with a sandbox, the way into that. Its folder is then never trusted.
    pub entrance: Option<Entrance>,
    /// Its version is known to send its commands there.
    pub is_proven: bool,
    /// The words that go before the program.
    pub launcher: Vec<String>,
}

impl TerminalSetup<'_> {
    /// The words of the command that reports an event, or else waits for a prompt.
    pub fn hook_words(&self, reports: bool) -> Vec<String> {
        let [desk, home] = [self.desk, self.home.path()].map(Path::to_string_lossy);
        let mode: &[&str] = if reports { &["--report"] } else { &[] };
        let words = [
            &[&desk, "hook", "--home", &home],
            mode,
            &["--", self.session.as_str()],
        ];
        words.concat().into_iter().map(str::to_owned).collect()
    }

    /// The command of [`Self::hook_words`], as a line for a shell.
    pub fn hook_command(&self, reports: bool) -> String {
        let words: Vec<String> = self
            .hook_words(reports)
            .iter()
            .map(|w| shell_word(w))
            .collect();
        format!("exec {}", words.join(" "))
    }

    fn end_of_options(&self) -> usize {
        self.arguments
            .iter()
            .position(|word| word == "--")
            .unwrap_or(self.arguments.len())
    }

    /// Removes each use of an option, as `FLAG VALUE`, `FLAG=VALUE` or `-fVALUE`. Returns the values.
    pub fn take_option(&mut self, flags: &[&str]) -> Vec<String> {
        let operands = self.arguments.split_off(self.end_of_options());
        let mut words = std::mem::take(&mut self.arguments).into_iter();
        let mut values = Vec::new();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            let joined = |flag: &&str| {
                let rest = text.strip_prefix(flag)?;
                rest.strip_prefix('=').or((flag.len() == 2).then_some(rest))
            };
            if flags.contains(&text.as_ref()) {
                values.extend(
                    words
                        .next()
                        .map(|value| value.to_string_lossy().into_owned()),
                );
            } else if let Some(value) = flags.iter().find_map(joined) {
                values.push(value.to_owned());
            } else {
                self.arguments.push(word);
            }
        }
        self.arguments.extend(operands);
        values
    }

    /// The values of an option, which stays among the arguments.
    pub fn option(&mut self, flags: &[&str]) -> Vec<String> {
        let arguments = self.arguments.clone();
        let values = self.take_option(flags);
        self.arguments = arguments;
        values
    }

    pub fn has_any(&self, flags: &[&str]) -> bool {
        let is_it = |word: &OsString| {
            flags
                .iter()
                .any(|flag| word.to_string_lossy().split('=').next() == Some(flag))
        };
        self.arguments[..self.end_of_options()].iter().any(is_it)
    }

    /// Removes the prompt, and the options in `dropped`. `values` says how many words each option takes at most.
    pub fn keep_options(&mut self, dropped: &str, values: impl Fn(&str) -> usize) {
        self.arguments.truncate(self.end_of_options());
        let mut due = 0;
        let mut is_kept = false;
        self.arguments.retain(|word| {
            let word = word.to_string_lossy();
            if word.starts_with('-') {
                is_kept = !is_listed(word.split('=').next().unwrap_or_default(), dropped);
                due = if word.contains('=') { 0 } else { values(&word) };
                return is_kept;
            }
            let is_value = due > 0;
            due = due.saturating_sub(1);
            is_value && is_kept
        });
    }

    /// Adds an option after the user's, so that it wins over them.
    pub fn add_option(&mut self, flag: &str, value: impl Into<OsString>) {
        let at = self.end_of_options();
        self.arguments.splice(at..at, [flag.into(), value.into()]);
    }
}

/// A provider's modes for each of our policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Modes {
    /// The mode for the `ask` and `deny` policies.
    pub asking: &'static str,
    /// The modes for the `edits` policy, in order of preference.
    pub editing: &'static [&'static str],
    /// The modes for the `allow` policy, in order of preference.
    pub open: &'static [&'static str],
    /// The modes for `edits` and `allow` in a sandbox, once its commands are known to enter that.
    pub sandboxed: &'static [&'static str],
    /// Under `edits`, our own path check answers its requests if it has no mode that accepts edits.
    pub checks_paths: bool,
}

/// The setup of a headless agent that is started over ACP.
pub struct HeadlessSetup<'a> {
    pub home: &'a Home,
    pub dir: &'a Path,
    pub policy: Policy,
    /// The policy is our default, and neither the agent's nor its provider's settings name one.
    pub is_policy_default: bool,
    /// In a team, the user's own checkout.
    pub checkout: Option<PathBuf>,
    /// In a team with a sandbox, the way into that.
    pub entrance: Option<Entrance>,
    /// The words that go before the program.
    pub launcher: Vec<String>,
    pub role: &'a Role,
    /// The user has trusted the folder with `--trust`.
    pub is_trusted: bool,
    /// The folder's own files that must not take effect, because nobody has trusted it.
    pub untrusted_files: Vec<PathBuf>,
    pub arguments: Vec<String>,
    pub env: Environment,
    pub modes: Modes,
    /// More parameters for each request that opens or reopens a session.
    pub session: Map<String, Value>,
    /// The role has been put in the system prompt by an argument or a variable.
    pub has_role: bool,
    /// The user has an MCP server with the name of ours, and it cannot be replaced.
    pub is_server_name_taken: bool,
}

impl HeadlessSetup<'_> {
    pub fn is_restricted(&self) -> bool {
        !self.untrusted_files.is_empty()
    }

    /// Whether the folder's settings must be left out even before it has any, since a command that
    /// runs unasked could write them.
    pub fn is_untrusted_worktree(&self) -> bool {
        self.entrance.is_some() && !self.is_trusted
    }

    /// Whether whatever enters the sandbox is to run unasked.
    pub fn wants_blanket_approval(&self) -> bool {
        let is_wanted =
            self.policy == Policy::Allow || (self.policy == Policy::Edits && self.is_untrusted_worktree());
        is_wanted
            && self
                .entrance
                .as_ref()
                .is_some_and(|it| !it.has_been_bypassed())
    }
}
