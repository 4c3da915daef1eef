//! The launch setups that a program's module may adapt: as a terminal, and as a headless agent.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::environment::Environment;
use crate::protocol::SessionName;
use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::{Policy, Role};
use crate::protocol::text::shell_word;
use crate::sandbox::SandboxWrappers;
use crate::store::{Home, RunFiles};

/// Whether `word` is in a space-separated list.
pub(super) fn is_listed(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// The name of the option in a word such as `--model=big`.
fn option_name(word: &str) -> &str {
    word.split('=').next().unwrap_or_default()
}

/// The value in a word of the form `FLAG=VALUE` or `-fVALUE`.
fn attached_value<'a>(word: &'a str, flag: &str) -> Option<&'a str> {
    let rest = word.strip_prefix(flag)?;
    if let Some(value) = rest.strip_prefix('=') {
        return Some(value);
    }
    let is_short_flag = flag.len() == 2;
    is_short_flag.then_some(rest)
}

/// What a run of `desk hook` does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HookPurpose {
    ReportEvent,
    WaitForPrompt,
}

/// The setup of a program that `desk run` starts.
pub struct TerminalSetup<'a> {
    pub home: &'a Home,
    pub session: &'a SessionName,
    /// The per-run files, which `desk run`, the program's hooks and the server share.
    pub files: &'a RunFiles,
    /// The path of desk's own program.
    pub desk: &'a Path,
    pub program: &'a Path,
    pub dir: &'a Path,
    pub arguments: Vec<OsString>,
    pub env: Environment,
    /// In a team, the commands that the program may run unasked. It may then edit its folder too.
    pub allow: Option<&'a [Rule]>,
    /// In a team with a sandbox, the way into that. Its folder is then never trusted.
    pub wrappers: Option<SandboxWrappers>,
    /// This version of the program is known to send its commands into the sandbox.
    pub is_proven: bool,
    /// The words that go before the program.
    pub launcher: Vec<String>,
}

impl TerminalSetup<'_> {
    pub fn is_in_team(&self) -> bool {
        self.allow.is_some()
    }

    /// The words of the `desk hook` command for this session.
    pub fn hook_words(&self, purpose: HookPurpose) -> Vec<String> {
        let desk = self.desk.to_string_lossy();
        let home = self.home.path().to_string_lossy();
        let mut words = vec![&*desk, "hook", "--home", &home];
        if purpose == HookPurpose::ReportEvent {
            words.push("--report");
        }
        words.extend(["--", self.session.as_str()]);
        words.into_iter().map(str::to_owned).collect()
    }

    /// The command of [`Self::hook_words`], as a line for a shell.
    pub fn hook_command(&self, purpose: HookPurpose) -> String {
        let words = self.hook_words(purpose);
        let quoted: Vec<String> = words.iter().map(|word| shell_word(word)).collect();
        format!("exec {}", quoted.join(" "))
    }

    fn end_of_options(&self) -> usize {
        self.arguments
            .iter()
            .position(|word| word == "--")
            .unwrap_or(self.arguments.len())
    }

    /// Removes each use of an option, as `FLAG VALUE`, `FLAG=VALUE` or `-fVALUE`. Returns the
    /// values.
    pub fn take_option(&mut self, flags: &[&str]) -> Vec<String> {
        let operands = self.arguments.split_off(self.end_of_options());
        let mut words = std::mem::take(&mut self.arguments).into_iter();
        let mut values = Vec::new();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            if flags.contains(&text.as_ref()) {
                if let Some(value) = words.next() {
                    values.push(value.to_string_lossy().into_owned());
                }
            } else if let Some(value) = flags.iter().find_map(|flag| attached_value(&text, flag)) {
                values.push(value.to_owned());
            } else {
                self.arguments.push(word);
            }
        }
        self.arguments.extend(operands);
        values
    }

    /// The values of an option, which stays among the arguments.
    pub fn option_values(&mut self, flags: &[&str]) -> Vec<String> {
        let arguments = self.arguments.clone();
        let values = self.take_option(flags);
        self.arguments = arguments;
        values
    }

    /// Whether the arguments have any of these options.
    pub fn has_any(&self, flags: &[&str]) -> bool {
        self.arguments[..self.end_of_options()]
            .iter()
            .any(|word| flags.contains(&option_name(&word.to_string_lossy())))
    }

    /// Removes the operands, such as a prompt, and the options in the space-separated list
    /// `dropped`. `max_values` says how many of the words after an option can be its values.
    pub fn remove_operands_and_options(
        &mut self,
        dropped: &str,
        max_values: impl Fn(&str) -> usize,
    ) {
        self.arguments.truncate(self.end_of_options());

        let mut is_option_kept = false;
        let mut values_left = 0;
        self.arguments.retain(|word| {
            let word = word.to_string_lossy();
            if word.starts_with('-') {
                is_option_kept = !is_listed(option_name(&word), dropped);
                values_left = if word.contains('=') {
                    0
                } else {
                    max_values(&word)
                };
                return is_option_kept;
            }
            if values_left == 0 {
                return false;
            }
            values_left -= 1;
            is_option_kept
        });
    }

    /// Adds an option after the user's, so that it wins over them.
    pub fn add_option(&mut self, flag: &str, value: impl Into<OsString>) {
        let at = self.end_of_options();
        self.arguments.splice(at..at, [flag.into(), value.into()]);
    }
}

/// The provider's own permission modes that match each of desk's policies, by their ids in ACP. If
/// a list is empty, or the provider offers none of it, desk asks for no particular mode.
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
    /// Under `edits`, desk's path check answers requests if the provider has no mode that accepts
    /// edits.
    pub checks_paths: bool,
}

/// The setup of a headless agent that is started over ACP.
pub struct HeadlessSetup<'a> {
    pub home: &'a Home,
    pub dir: &'a Path,
    pub policy: Policy,
    /// The policy is desk's default, and neither the agent's nor its provider's settings name one.
    pub is_policy_default: bool,
    /// In a team, the user's own checkout.
    pub checkout: Option<PathBuf>,
    /// In a team with a sandbox, the way into that.
    pub wrappers: Option<SandboxWrappers>,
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
    pub session_params: Map<String, Value>,
    /// The role has been put in the system prompt by an argument or a variable.
    pub is_role_in_system_prompt: bool,
    /// The user has an MCP server with the name of desk's, and it cannot be replaced.
    pub is_server_name_taken: bool,
}

impl HeadlessSetup<'_> {
    pub fn is_in_team(&self) -> bool {
        self.checkout.is_some()
    }

    /// Whether the folder is a sandboxed worktree that the user has not trusted. Its settings must
    /// be left out even before it has any, since a command that runs unasked could write them.
    pub fn is_untrusted_worktree(&self) -> bool {
        self.wrappers.is_some() && !self.is_trusted
    }

    /// Whether the program must leave out the folder's own settings.
    pub fn ignores_folder_settings(&self) -> bool {
        !self.untrusted_files.is_empty() || self.is_untrusted_worktree()
    }

    /// Whether every command that enters the sandbox is to run without approval.
    pub fn wants_blanket_approval(&self) -> bool {
        let Some(wrappers) = &self.wrappers else {
            return false;
        };
        let policy_permits = match self.policy {
            Policy::Allow => true,
            // A trusted worktree's hooks are loaded, and run outside the sandbox. A command that
            // needed no approval could write such a hook.
            Policy::Edits => !self.is_trusted,
            Policy::Ask | Policy::Deny => false,
        };
        policy_permits && !wrappers.has_been_bypassed()
    }
}
