//! A permission that the operator has granted an agent permanently.
//!
//! When an agent asks to run a script, desk splits the script into commands, and allows it unasked
//! only if some rule covers each of them. A script that `shell` cannot parse is allowed only by a
//! rule that quotes it exactly.

use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::shell::{self, Words};
use super::tool_kind::ToolKind;
use crate::protocol::string_type::string_type;
use crate::protocol::text::excerpt;
use crate::{Error, Result};

const MAX_BYTES: usize = 16 * 1024;

/// Ends a rule that allows any further arguments.
const ANY_ARGUMENTS: &str = " *";

const SHELLS: [&str; 3] = ["sh", "bash", "zsh"];

/// Either one command, such as `npm test` or `git log *`, or one exact request as `KIND: TARGET`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Rule(String);
string_type!(Rule);

/// Parses the commands that a script runs. Returns `None` if no rule for commands can cover it.
fn plain_commands(script: &str) -> Option<Vec<Words>> {
    // A rule says nothing about a command's input, so it cannot cover a here-document.
    if script.contains("<<") {
        return None;
    }

    // Some agents wrap their script in `bash -c`.
    let commands = shell::commands(script)?;
    if let [only] = commands.as_slice()
        && let [program, flag, inner] = only.as_slice()
        && is_system_shell(program)
        && matches!(flag.as_str(), "-c" | "-lc")
    {
        return shell::commands(inner);
    }
    Some(commands)
}

/// Whether `program` is a shell, by its bare name or in `/bin` or `/usr/bin`. A shell at another
/// path, such as `./bash`, could be any program that the agent has written.
fn is_system_shell(program: &str) -> bool {
    let name = program
        .strip_prefix("/usr/bin/")
        .or_else(|| program.strip_prefix("/bin/"))
        .unwrap_or(program);
    SHELLS.contains(&name)
}

/// Parses a script that is one plain command.
fn single_command(script: &str) -> Option<Words> {
    let [words] = <[Words; 1]>::try_from(plain_commands(script)?).ok()?;
    Some(words)
}

/// Whether a command only changes to `dir`, where the agent is already.
fn is_cd_to(dir: &Path, words: &Words) -> bool {
    matches!(words.as_slice(), [program, to] if program == "cd" && dir == to)
}

impl Rule {
    /// The narrowest rule that allows this request again.
    pub fn remembering(kind: ToolKind, target: &str) -> Result<Self> {
        if kind == ToolKind::Execute
            && let Some(words) = single_command(target)
            && let Ok(command) = shlex::try_join(words.iter().map(String::as_str))
            && let Ok(rule) = command.parse()
        {
            return Ok(rule);
        }
        format!("{kind}: {target}").parse()
    }

    /// Returns the kind and the target, if the rule has the form `KIND: TARGET`.
    fn exact_request(&self) -> Option<(ToolKind, &str)> {
        let (word, target) = self.0.split_once(": ")?;
        let kind = ToolKind::deserialize(serde_json::Value::from(word)).ok()?;
        // Any unknown word is read as `Other`. Without this comparison, a command that contains ":
        // " would pass for an exact request.
        (kind.to_string() == word).then_some((kind, target))
    }

    /// Returns the words of the rule's command, and whether more arguments may follow them.
    pub fn command(&self) -> Option<(Words, bool)> {
        match self.0.strip_suffix(ANY_ARGUMENTS) {
            Some(prefix) => Some((single_command(prefix)?, true)),
            None => Some((single_command(&self.0)?, false)),
        }
    }

    fn covers(&self, words: &Words) -> bool {
        let Some((allowed, takes_more)) = self.command() else {
            return false;
        };
        if takes_more {
            words.starts_with(&allowed)
        } else {
            *words == allowed
        }
    }

    /// Returns whether the rules allow a request. For a script, they must allow every command in
    /// it.
    pub fn allow(rules: &[Self], kind: ToolKind, target: &str, dir: &Path) -> bool {
        let request = Some((kind, target));
        if rules.iter().any(|rule| rule.exact_request() == request) {
            return true;
        }
        if kind != ToolKind::Execute || rules.is_empty() {
            return false;
        }

        let Some(commands) = plain_commands(target) else {
            return false;
        };
        commands
            .iter()
            .all(|words| is_cd_to(dir, words) || rules.iter().any(|rule| rule.covers(words)))
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(Error::refused("a rule holds 16 KiB at most"));
        }
        let rule = Self(text.to_owned());
        if rule.exact_request().is_none() && rule.command().is_none() {
            return Err(Error::refused(format!(
                "\"{}\" is not one plain command: give each command a rule of its own, with no \
                 variables or redirections, and end it with \" *\" to allow any arguments",
                excerpt(text, 80)
            )));
        }
        Ok(rule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_allows_only_the_commands_that_it_names() {
        let rules = ["npm test", "git log *"].map(|rule| rule.parse().unwrap());
        for (script, is_allowed) in [
            ("npm test", true),
            ("npm  'test' 2>&1", true),
            ("/bin/bash -lc 'npm test'", true),
            ("cd /work && npm test && git log -3", true),
            ("npm test; rm -rf x", false),
            ("npm test\nrm -rf x", false),
            ("npm test $(rm x)", false),
            ("npm test > .bashrc", false),
            ("npm test --script-shell=x", false),
            ("npm tester", false),
            ("NODE_OPTIONS=x npm test", false),
            ("cd /other && npm test", false),
            ("./bash -c 'npm test'", false),
            ("git logs", false),
        ] {
            let allowed = Rule::allow(&rules, ToolKind::Execute, script, "/work".as_ref());
            assert_eq!(allowed, is_allowed, "{script}");
        }
        assert!(!Rule::allow(
            &rules,
            ToolKind::Edit,
            "npm test",
            "/work".as_ref()
        ));
        assert!("npm test; ls".parse::<Rule>().is_err());
    }

    #[test]
    fn a_remembered_request_allows_nothing_wider() {
        for (kind, target, rule, wider) in [
            (ToolKind::Execute, "bash -c 'rm x'", "rm x", "rm x y"),
            (ToolKind::Execute, "rm *", "execute: rm *", "rm -rf /"),
            (ToolKind::Execute, "a && b", "execute: a && b", "b"),
            (
                ToolKind::Edit,
                ".husky/pre-commit",
                "edit: .husky/pre-commit",
                ".husky/x",
            ),
        ] {
            let rules = [Rule::remembering(kind, target).unwrap()];
            assert_eq!(rules[0].as_str(), rule);
            assert!(Rule::allow(&rules, kind, target, "/work".as_ref()));
            assert!(!Rule::allow(&rules, kind, wider, "/work".as_ref()));
        }
    }
}
