//! The commands that an agent in a terminal may run without an approval prompt.
//!
//! They read and post in channels, and work on tasks. None of them reads a file, because the user may have denied the
//! agent that file.

use std::path::Path;

use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::shell::{self, Words};
use crate::protocol::agent::turn::ToolKind;
use crate::protocol::api::operations::{Offered, offered};

/// The flags of any of these verbs that name no file.
const FLAGS: &[&str] = &[
    "after",
    "all",
    "any",
    "approve",
    "as",
    "author",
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
    "mentions",
    "message",
    "mine",
    "no-code",
    "paths",
    "priority",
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

fn is_harmless(argument: &str) -> bool {
    let flag = argument.strip_prefix("--").filter(|flag| !flag.is_empty());
    flag.is_none_or(|flag| FLAGS.contains(&flag.split('=').next().unwrap_or_default()))
}

fn is_ours(words: &Words) -> bool {
    let [program, group, verb, arguments @ ..] = &words[..] else {
        return false;
    };
    let is_offered = |way| {
        offered(way)
            .iter()
            .any(|it| it.split_once(' ') == Some((group, verb)))
    };
    program == "desk"
        && (is_offered(Offered::Unasked)
            || is_offered(Offered::UnaskedWithoutFiles)
                && arguments.iter().all(|it| is_harmless(it)))
}

/// Whether it only passes on text that stands in the script, as into a post.
fn only_prints(words: &Words) -> bool {
    *words == ["cat"] || words.first().is_some_and(|program| program == "echo")
}

/// Whether each command of a script is one of ours in these `groups`, or one that the rules allow in `dir`.
pub fn allows(script: &str, groups: &[&str], rules: &[Rule], dir: &Path) -> bool {
    let is_offered = |words: &Words| is_ours(words) && groups.contains(&words[1].as_str());
    let is_granted = |words: &Words| {
        let command = shlex::try_join(words.iter().map(String::as_str))
            .ok()
            .filter(|_| !script.contains("<<"));
        command.is_some_and(|command| Rule::allow(rules, ToolKind::Execute, &command, dir))
    };
    let is_mixed = |commands: Vec<Words>| {
        commands.iter().any(is_offered)
            && commands
                .iter()
                .all(|it| is_offered(it) || only_prints(it) || is_granted(it))
    };
    shell::commands(script).is_some_and(is_mixed)
        || Rule::allow(rules, ToolKind::Execute, script, dir)
}

/// The same allow rule as patterns, for a program that takes only regular expressions with no
/// nested repetition.
///
/// Each is matched against a command as a JSON string, from after the opening quote to the closing
/// one. A hyphen or a wildcard must follow a letter or digit, so no other flag can be spelled.
pub fn json_patterns() -> [String; 2] {
    let verbs = [Offered::Unasked, Offered::UnaskedWithoutFiles]
        .map(offered)
        .concat()
        .join("|");
    let start = format!("desk ({verbs})");
    let flag = format!(" --({})", FLAGS.join("|"));
    let text = r#"[^-"\\$`<>;|&~\[\x2a\x3f\x7b]|\w[-\x2a\x3f]| - |\\""#;
    // The program splits a script into commands, so one after the here-document is checked too.
    let document = r#" <<'\w+'\\n.*"#;
    [
        format!(r#"{start}({flag}|{text})*""#),
        format!(r#"{start}({flag}|[\w @./:,=]|\w-)*{document}""#),
    ]
}

/// A pattern of the same kind for a rule that names a command. Its words must need no quotes.
pub fn json_pattern_of(rule: &Rule) -> Option<String> {
    let (words, takes_more) = rule.command()?;
    let is_plain = |word: &String| {
        word.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./=:,@+".contains(c))
    };
    let rest = if takes_more {
        r#"( [^"\\$`<>;|&]*)?"#
    } else {
        ""
    };
    words.iter().all(is_plain).then(|| {
        format!(
            "{}{rest}\"",
            words.join(" ").replace('.', "\\.").replace('+', "\\+")
        )
    })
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
