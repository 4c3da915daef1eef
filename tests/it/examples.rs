//! Runs every usage line and example of the help as it is printed.

use std::collections::BTreeMap;

use serde_json::json;

use crate::support::shop::Shop;
use crate::support::tmux::Tmux;
use crate::support::{Desk, Output, wait_for};

/// The help of each verb that has no verbs of its own, by its command, such as `desk tasks add`.
fn all_help() -> BTreeMap<String, String> {
    let desk = Desk::new();
    let mut pages = BTreeMap::new();
    let mut pending = vec!["desk".to_owned(), "ta".to_owned()];
    while let Some(command) = pending.pop() {
        let help = desk.shell(&format!("{command} --help")).ok();
        let has_verbs = !command.contains(' ') || help.contains("\nCommands:");
        if !has_verbs {
            pages.insert(command, help);
            continue;
        }
        let program = command.split(' ').next().unwrap();
        let listing = desk.shell(&format!("DESK_COMPLETE=fish {program} -- {command} ''"));
        for line in listing.ok().lines() {
            let verb = line.split('\t').next().unwrap();
            if !verb.starts_with('-') && verb != "help" {
                pending.push(format!("{command} {verb}"));
            }
        }
    }
    assert!(pages.len() > 90, "{:?}", pages.keys());
    pages
}

/// The text from a heading to the next blank line.
fn section<'a>(help: &'a str, heading: &str) -> &'a str {
    let Some((_, rest)) = help.split_once(heading) else {
        return "";
    };
    rest.split("\n\n").next().unwrap()
}

/// Answers every question in `ops` as its member, in the question's thread.
const ANSWERER: &str = r#"
desk read ops --unread --json | jq -r 'select(.awaitsReply) | .id' | while read -r id; do
    desk post ops --thread "$id" "Yes, go ahead"
done"#;

/// A repository and a home with one of everything that the help's lines speak of.
fn stage() -> Shop {
    let shop = Shop::scripted(json!({}));
    shop.write(shop.path("answerer.sh"), ANSWERER);
    shop.sh("desk channels create ops; desk channels create other
         desk sessions add alpha --exec 'sh ~/answerer.sh'
         ta agent create reviewer; ta agent create spare
         desk members add ops alpha ci disk
         desk channels views save mine
         echo it broke >nightly.log
         printf 'test:\\n\\ttrue\\n' >Makefile
         desk post ops --join --as nightly --attach nightly.log '@disk deployed' >~/id
         desk post ops --as ci @human look");
    shop.commit("Add tests");
    shop
}

/// Runs a line in the repository. A server that it starts in the foreground is stopped once ready.
fn run(shop: &Shop, line: &str) -> Output {
    let mut running = shop.background(
        "bash",
        &["-eo", "pipefail", "-c", &format!("cd shop\n{line}")],
    );
    wait_for(line, || {
        if line.ends_with(" serve") && running.stdout().contains("listening on") {
            shop.ok(&["serve", "--stop"]);
        }
        running.process.0.try_wait().unwrap()
    });
    running.finish()
}

#[test]
#[ignore = "needs jq"]
fn every_example_in_the_help_works() {
    let mut examples: Vec<String> = all_help()
        .values()
        .map(|help| section(help, "Examples:\n").to_owned())
        .collect();
    examples.sort();
    examples.dedup();
    examples.retain(|example| !example.is_empty());
    assert!(examples.len() > 10);

    for example in examples {
        let shop = stage();
        // A bot runs until it is taken out of its channel, which is done once it has answered.
        let remover = example.contains("while messages=").then(|| {
            // It joins again if it is removed between two waits.
            let script = "until desk search Filesystem; do sleep 0.05; done
                          while :; do desk members remove ops disk; sleep 0.05; done";
            shop.background("sh", &["-c", script])
        });
        let mut output = run(&shop, &example);
        output.stderr = output.stderr.replace("error: @disk is not a member", "");
        // The bot's last command, whose status is its own, may be a post that came too late.
        if remover.is_some() {
            output.code = shop.run(&["search", "Filesystem"]).code;
        }
        assert_eq!(output.code, 0, "{example}\n{output:#?}");
        assert!(!output.stderr.contains("error"), "{example}\n{output:#?}");
    }
}

/// What a verb needs beyond the stage, by the start of its command. The first match counts.
const PREPARATIONS: &[(&str, &str)] = &[
    (
        "desk tasks done",
        "desk tasks add ops Work; desk tasks take ops",
    ),
    (
        "desk tasks block",
        "desk tasks add ops Work --as ci; desk tasks take ops",
    ),
    (
        "desk tasks review",
        "desk tasks add ops Work --review human; desk tasks take ops --as ci; desk tasks done ops --as ci ok",
    ),
    (
        "desk tasks wait",
        "desk tasks add ops Work; desk tasks set ops t1 --cancel",
    ),
    ("desk tasks", "desk tasks add ops Work"),
    ("desk token remove", "desk token create ci --channel ops"),
    ("desk engine", "desk serve --detach --port 0"),
    ("desk doctor", "desk serve --detach --port 0"),
    (
        "desk members lead",
        "desk members set ops ci --session spare",
    ),
    ("desk sessions add --tmux", "tmux new-session -d -s bash"),
    ("desk up", "desk init"),
    ("ta up", "desk init"),
    ("desk down", "desk init; desk up -y"),
    ("ta down", "desk init; desk up -y"),
    ("desk sandbox", "desk init; desk up -y"),
];

/// The lines that cannot succeed with no terminal, or with nothing to act on, and what they say.
const REFUSALS: &[(&str, &str)] = &[
    ("desk chat", "terminal"),
    ("desk up", "add --yes"),
    ("ta up", "add --yes"),
    ("desk channels remove", "add --yes"),
    ("ta agent remove", "add --yes"),
    ("desk channels retry", "has no failed job"),
    ("desk tasks revert", "has landed no commit"),
    (
        "desk sessions add --codex-thread",
        "cannot find the program codex",
    ),
    ("desk tasks set", "--release"),
    ("ta permit", "is waiting"),
];

/// The word to put in the place of a usage line's placeholder.
fn sample(command: &str, placeholder: &str) -> &'static str {
    let verb = command.rsplit(' ').next().unwrap();
    match (placeholder, verb) {
        ("CHANNEL", "create") if command != "desk token create" => "fresh",
        ("CHANNEL", _) => "ops",
        ("TO", _) => "other",
        ("ID", "permit") => "0123abcd",
        ("ID", _) if command.starts_with("desk tasks") => "t1",
        ("ID", "add") => "0199a213-81c0-7800-8aa1-bbab2a035a53",
        ("ID", _) => "$(cat ~/id)",
        ("ID | TEXT", _) => "t1 some words",
        ("ID | REASON", _) => "t1",
        ("NAME", "file") => "nightly.log",
        ("NAME", _) if command.contains("views") => "mine",
        ("NAME", "add" | "create" | "run") | ("NEW", _) => "newbie",
        ("NAME" | "AGENT", _) if command.starts_with("ta ") => "reviewer",
        ("SESSION", "set") => "spare",
        ("NAME" | "SESSION", _) => "alpha",
        ("MEMBER" | "WHICH", _) => "ci",
        ("TEXT" | "TITLE" | "WHY" | "QUERY", _) => "'@alpha some words'",
        ("COMMAND", "run") => "sleep 60",
        ("COMMAND", _) => "true",
        ("KIND", _) => "done",
        ("DIR", _) => "..",
        ("SHELL", _) => "bash",
        ("PROVIDER", _) => "scripted",
        ("TARGET" | "TYPE", _) => "bash",
        ("N" | "AMOUNT" | "DURATION", _) => "3",
        ("ROUTING", _) => "lead",
        ("MODEL", _) => "default",
        ("LEVEL", _) => "high",
        _ => panic!("{command} has no sample for {placeholder}"),
    }
}

/// Fills in a usage line. A choice such as `<--all|--channel <CHANNEL>>` gives a line for each of its
/// first three alternatives.
fn fill_in(command: &str, usage: &str) -> Vec<String> {
    let choice = regex::Regex::new(r"<((?:[^<>]|<[^<>]*>)*\|--(?:[^<>]|<[^<>]*>)*)>").unwrap();
    if let Some(found) = choice.captures(usage) {
        let alternatives = found[1].split('|').take(3);
        return alternatives
            .flat_map(|alternative| {
                let alternative = if alternative.starts_with('-') {
                    alternative.to_owned()
                } else {
                    format!("<{alternative}>")
                };
                fill_in(command, &usage.replace(&found[0], &alternative))
            })
            .collect();
    }

    let usage = usage
        .replace(" [OPTIONS]", "")
        .replace("...", "")
        .replace("[-- <COMMAND>]", "-- <COMMAND>");
    let placeholder = regex::Regex::new(r"[<\[]([A-Z| ]+)[>\]]").unwrap();
    let line =
        placeholder.replace_all(&usage, |found: &regex::Captures| sample(command, &found[1]));
    vec![line.into_owned()]
}

fn check_usage_lines(is_chosen: impl Fn(&str) -> bool) {
    let mut failures = Vec::new();
    for (command, help) in all_help() {
        if !is_chosen(&command) {
            continue;
        }
        let usages = section(&help, "Usage:").lines();
        for line in usages.flat_map(|usage| fill_in(&command, usage.trim())) {
            let shop = stage();
            let _tmux = Tmux::default_of(&shop);
            if let Some((_, script)) = PREPARATIONS
                .iter()
                .find(|(start, _)| line.starts_with(start))
            {
                shop.sh(script);
            }

            let output = run(&shop, &line);
            let is_right = match REFUSALS.iter().find(|(start, _)| line.starts_with(start)) {
                Some((_, cause)) => {
                    output.stderr.contains(cause) && !output.stderr.contains("Usage:")
                }
                None => output.code == 0,
            };
            if !is_right {
                failures.push(format!("{line}\n{output:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
#[ignore = "needs jq and tmux"]
fn every_usage_line_of_desk_channels_works() {
    check_usage_lines(|command| command.starts_with("desk channels"));
}

#[test]
#[ignore = "needs jq and tmux"]
fn every_other_usage_line_of_desk_works() {
    check_usage_lines(|command| {
        command.starts_with("desk") && !command.starts_with("desk channels")
    });
}

#[test]
#[ignore = "needs jq and tmux"]
fn every_usage_line_of_ta_works() {
    check_usage_lines(|command| command.starts_with("ta"));
}
