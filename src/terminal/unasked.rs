//! The commands that an agent in a terminal may run without an approval prompt.
//!
//! They read and post in channels, and work on tasks. None of them reads a file, because the user
//! may have denied the agent that file.

use std::path::Path;

use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::shell::{self, Words};
use crate::protocol::agent::turn::ToolKind;
use crate::protocol::api::operations::{Offered, offered};

/// The long flags of these commands that name no file.
const FLAGS: &[&str] = &[
    "after",
    "all",
    "any",
    "approve",
    "as",
    "author",
    "body",
    "brief",
    "cancel",
    "channel",
    "claim",
    "for",
    "graph",
    "has-thread",
    "help",
    "home",
    "if-latest",
    "join",
    "json",
    "key",
    "last",
    "limit",
    "mentions",
    "message",
    "mine",
    "no-code",
    "paths",
    "priority",
    "quiet",
    "ready",
    "regex",
    "reject",
    "release",
    "remove",
    "reopen",
    "review",
    "since",
    "thread",
    "timeout",
    "unread",
    "view",
    "wait",
];

/// The short flags that name no file, and that take the rest of their word as a value.
const SHORT_FLAGS: [char; 2] = ['m', 'n'];

/// Whether an argument is no flag at all, or is one that names no file.
fn is_harmless(argument: &str) -> bool {
    if let Some(flag) = argument.strip_prefix("--") {
        let name = flag.split('=').next().unwrap_or_default();
        return name.is_empty() || FLAGS.contains(&name);
    }
    let Some(letters) = argument.strip_prefix('-') else {
        return true;
    };
    // Short flags can be joined, as in `-qF`, so `-q` must stand alone.
    letters == "q"
        || letters.starts_with(SHORT_FLAGS)
        || !letters.starts_with(|c: char| c.is_ascii_alphabetic())
}

/// Whether this is a `desk` command in one of `groups`, such as `tasks`, that needs no approval.
fn is_desk_command(words: &Words, groups: &[&str]) -> bool {
    let [program, group, verb, arguments @ ..] = &words[..] else {
        return false;
    };
    if program != "desk" || !groups.contains(&group.as_str()) {
        return false;
    }

    let command = format!("{group} {verb}");
    if offered(Offered::Unasked).contains(&command.as_str()) {
        return true;
    }
    offered(Offered::UnaskedWithoutFiles).contains(&command.as_str())
        && arguments.iter().all(|argument| is_harmless(argument))
}

/// Whether a command only prints text that stands in the script, as for a pipe into a post.
fn only_prints(words: &Words) -> bool {
    *words == ["cat"] || words.first().is_some_and(|program| program == "echo")
}

fn rules_allow(words: &Words, rules: &[Rule], dir: &Path) -> bool {
    let command = shlex::try_join(words.iter().map(String::as_str));
    command.is_ok_and(|command| Rule::allow(rules, ToolKind::Execute, &command, dir))
}

/// Whether `rules` allow the script in `dir`, or it runs a `desk` command in one of `groups` and
/// otherwise only prints, or runs what the rules allow.
pub fn allows(script: &str, groups: &[&str], rules: &[Rule], dir: &Path) -> bool {
    if Rule::allow(rules, ToolKind::Execute, script, dir) {
        return true;
    }
    let Some(commands) = shell::commands(script) else {
        return false;
    };
    if !commands.iter().any(|words| is_desk_command(words, groups)) {
        return false;
    }

    // A rule judges a command's words, and would not see a here-document that feeds it.
    let has_here_document = script.contains("<<");
    commands.iter().all(|words| {
        is_desk_command(words, groups)
            || only_prints(words)
            || (!has_here_document && rules_allow(words, rules, dir))
    })
}

/// The `desk` commands of [`allows`] as patterns, for a program that takes only regular expressions
/// with no nested repetition.
///
/// Each is matched against a command as a JSON string, from after the opening quote to the closing
/// one. A hyphen or a wildcard must follow a letter or digit, so no other flag can be spelled.
pub fn json_patterns() -> [String; 2] {
    let verbs = [Offered::Unasked, Offered::UnaskedWithoutFiles]
        .map(offered)
        .concat()
        .join("|");
    let start = format!("desk ({verbs})");
    let flag = format!(
        " --({})| -[{}]",
        FLAGS.join("|"),
        String::from_iter(SHORT_FLAGS)
    );
    // One piece of an argument: a character that is special neither to a shell nor to JSON, a
    // hyphen or a wildcard after a letter or digit, a lone hyphen, or an escaped quote. The hex
    // escapes are `*`, `?` and `{`.
    let text = r#"[^-"\\$`<>;|&~\[\x2a\x3f\x7b]|\w[-\x2a\x3f]| - |\\""#;
    // The program splits a script into commands, so one after the here-document is checked too.
    let document = r#" <<'\w+'\\n.*"#;
    // The first pattern is for a one-line command, and the second for one with a here-document.
    [
        format!(r#"{start}({flag}|{text})*""#),
        format!(r#"{start}({flag}|[\w @./:,=]|\w-)*{document}""#),
    ]
}

/// A pattern of the same kind for a rule that names a command. Its words must need no quotes.
pub fn json_pattern_of(rule: &Rule) -> Option<String> {
    let (words, takes_more) = rule.command()?;
    if !words.iter().all(|word| needs_no_quotes(word)) {
        return None;
    }

    let command = words.join(" ").replace('.', "\\.").replace('+', "\\+");
    let more_arguments = if takes_more {
        r#"( [^"\\$`<>;|&]*)?"#
    } else {
        ""
    };
    Some(format!("{command}{more_arguments}\""))
}

fn needs_no_quotes(word: &str) -> bool {
    word.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./=:,@+".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(script: &str) -> bool {
        super::allows(script, &["channels", "tasks"], &[], "/work".as_ref())
    }

    #[test]
    fn a_teams_commands_are_allowed_alone_or_together_with_ours() {
        let rules = ["npm test *".parse().unwrap()];
        let pattern =
            regex::Regex::new(&format!("^\"{}", json_pattern_of(&rules[0]).unwrap())).unwrap();
        for (script, is_allowed, matches) in [
            ("npm test", true, true),
            ("npm test -- a.js", true, true),
            ("npm tester", false, false),
            ("npm test; rm x", false, false),
            ("npm test $(rm x)", false, false),
            ("cd /work && npm test && desk tasks done ok", true, false),
            ("cd /other && npm test && desk tasks done ok", false, false),
            ("desk channels post ops hello", false, false),
        ] {
            let found = (
                super::allows(script, &["tasks"], &rules, "/work".as_ref()),
                pattern.is_match(&serde_json::to_string(script).unwrap()),
            );
            assert_eq!(found, (is_allowed, matches), "{script}");
        }
    }

    #[test]
    fn reading_and_posting_are_allowed_and_reading_a_file_is_not() {
        let pattern = regex::Regex::new(&format!("^\"(?:{})", json_patterns().join("|"))).unwrap();
        for (script, is_allowed) in [
            ("desk channels read ops --unread --as alpha", true),
            (
                "desk channels post ops --as alpha \"it's done, isn't it?\"",
                true,
            ),
            (
                "desk channels post ops --as a <<'EOF'\nuse --file, $HOME and \"x\"\nEOF",
                true,
            ),
            ("desk channels post ops --file .env", false),
            ("desk tasks done ops t1 --as alpha 'it works'", true),
            (
                "desk tasks add ops --after t1 --for beta --brief 'Do it' Title",
                true,
            ),
            ("desk tasks add ops --file .env Title", false),
            ("desk tasks done ops --file .env", false),
            ("desk channels post ops -m hello", true),
            ("desk channels post ops -F .env", false),
            ("desk channels post ops -qF .env", false),
            ("desk channels post ops --body-file .env", false),
            ("desk channels ask ops --file=.env", false),
            ("desk channels post ops --at''tach .env", false),
            ("desk channels post ops '--attach' .env", false),
            ("desk channels post ops < .env", false),
            ("desk channels post ops \"x <<'EOF'\n\" --file .env", false),
            ("desk channels post ops {--file,.env}", false),
            ("desk channels post ops \"$(cat .env)\"", false),
            ("desk channels post ops <<EOF\n$(cat .env)\nEOF", false),
            ("cat .env | desk channels post ops", false),
            ("desk channels read ops > .bashrc", false),
            ("desk channels destroy ops --yes", false),
            ("desk channels list; rm x", false),
        ] {
            assert_eq!(allows(script), is_allowed, "{script}");
            let json = serde_json::to_string(script).unwrap();
            assert_eq!(pattern.is_match(&json), is_allowed, "{script}");
        }
        assert!(allows("echo hello | desk channels post ops"));
    }
}
