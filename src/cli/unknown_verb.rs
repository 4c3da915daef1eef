//! Handles a word that stands where a verb should, and is none.

use std::os::unix::process::CommandExt;
use std::path::Path;

use clap::{ArgMatches, Command, CommandFactory};

use super::args::TEXT_MARKER;
use super::desk::DeskCli;
use super::invocation;
use super::ta::TaCli;
use crate::protocol::nearest;
use crate::protocol::text::excerpt;
use crate::{Error, Result};

/// Verbs that people bring from other tools: the group that each is tried in, and what to use.
const HABITS: &[(&str, &[&str], &str)] = &[
    (
        "desk",
        &["reply", "comment"],
        "desk post CHANNEL --thread ID TEXT",
    ),
    ("desk", &["send", "say"], "desk post CHANNEL TEXT"),
    ("desk", &["tail", "watch"], "desk read CHANNEL --follow"),
    (
        "desk channels",
        &["reply", "comment"],
        "desk post CHANNEL --thread ID TEXT",
    ),
    ("desk channels", &["send", "say"], "desk post CHANNEL TEXT"),
    (
        "desk channels",
        &["tail", "watch"],
        "desk read CHANNEL --follow",
    ),
    (
        "desk channels",
        &["show", "view"],
        "desk read CHANNEL, with --message ID for one message",
    ),
    (
        "desk channels",
        &["download"],
        "desk channels file CHANNEL NAME",
    ),
    ("desk channels", &["join"], "desk members add CHANNEL NAME"),
    (
        "desk tasks",
        &["close", "finish"],
        "desk tasks done, or desk tasks set --cancel",
    ),
    (
        "desk tasks",
        &["rm", "remove", "delete", "cancel"],
        "desk tasks set --cancel",
    ),
    ("desk tasks", &["reopen"], "desk tasks set --reopen"),
    ("desk tasks", &["edit", "assign"], "desk tasks set"),
    (
        "ta channel",
        &["rm", "remove", "delete"],
        "desk channels remove",
    ),
];

/// Replaces this process with `desk-VERB` if that is on the path, as git does. Otherwise it returns
/// an error that says what the user probably meant.
pub fn resolve(mut program: Command, verb: &str) -> Error {
    if let Err(failure) = exec_if_external(program.clone()) {
        return failure;
    }

    program.build();
    let (group_name, group) = typed_group(&program);
    let verb = verb.trim_start_matches(TEXT_MARKER);
    let meant = habit(&group_name, verb)
        .or_else(|| elsewhere(verb))
        .or_else(|| nearest_verb(group, verb).map(|name| format!("{group_name} {name}")));
    Error::usage(format!("{group_name} has no verb {}", excerpt(verb, 80)))
        .hint(format!("see {group_name} --help"))
        .or_meant(meant)
}

/// The innermost group of verbs that the command line names, such as `desk tasks`.
fn typed_group(program: &Command) -> (String, &Command) {
    let mut name = program.get_name().to_owned();
    let mut group = program;
    for word in std::env::args_os().skip(1) {
        if let Some(inner) = group.find_subcommand(word)
            && inner.has_subcommands()
        {
            name = format!("{name} {}", inner.get_name());
            group = inner;
        }
    }
    (name, group)
}

fn habit(group_name: &str, verb: &str) -> Option<String> {
    let (.., meant) = HABITS
        .iter()
        .find(|(group, verbs, _)| *group == group_name && verbs.contains(&verb))?;
    Some((*meant).to_owned())
}

fn nearest_verb<'a>(group: &'a Command, typed: &str) -> Option<&'a str> {
    let shown = group.get_subcommands().filter(|verb| !verb.is_hide_set());
    nearest(typed, shown.map(Command::get_name))
}

fn exec_if_external(program: Command) -> Result<()> {
    let own_name = program.get_name().to_owned();
    let Ok(matches) = program.allow_external_subcommands(true).try_get_matches() else {
        return Ok(());
    };
    // With a slash the name would be a path, and would not be looked up on `PATH`.
    if let Some((verb, verb_matches)) = matches.subcommand()
        && !verb.contains('/')
        && let Ok(external) = which::which(format!("{own_name}-{verb}"))
    {
        return exec(&external, &matches, verb_matches);
    }
    Ok(())
}

fn exec(program: &Path, globals: &ArgMatches, verb_matches: &ArgMatches) -> Result<()> {
    let mut external = std::process::Command::new(program);
    if globals.get_flag("json") {
        external.arg("--json");
    }
    // clap keeps an external verb's arguments under the empty id.
    if let Some(arguments) = verb_matches.get_raw("") {
        external.args(arguments);
    }
    if let Some(home) = globals.get_raw("home").and_then(Iterator::last) {
        external.env("DESK_HOME", home);
    }
    if let Some(directory) = globals.get_raw("directory").and_then(Iterator::last) {
        invocation::enter(Path::new(directory))?;
    }
    Err(Error::io("run", program, external.exec()))
}

/// The commands of either program that end in this verb, such as `desk channels edit`. A verb of a
/// program itself hides those of its groups.
fn elsewhere(verb: &str) -> Option<String> {
    let mut own = Vec::new();
    let mut in_groups = Vec::new();
    for mut program in [DeskCli::command(), TaCli::command()] {
        program.build();
        let program_name = program.get_name();
        if let Some(found) = program.find_subcommand(verb) {
            own.push(format!("{program_name} {}", found.get_name()));
        }
        for group in program.get_subcommands() {
            if group.get_name() != "help"
                && let Some(found) = group.find_subcommand(verb)
            {
                let group_name = group.get_name();
                in_groups.push(format!("{program_name} {group_name} {}", found.get_name()));
            }
        }
    }
    let commands = if own.is_empty() { in_groups } else { own };
    (!commands.is_empty()).then(|| commands.join(", or "))
}
