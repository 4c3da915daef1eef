//! Takes a command from its arguments to its exit code: parses them, runs the verb, and prints the error.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Command, Parser};
use clap_complete::CompleteEnv;

use super::desk::{self, DeskCli};
use super::help::{self, VerbGroup};
use super::ta::{self, TaCli};
use super::{args, complete, output, unknown_verb};
use crate::error::Kind;
use crate::protocol::text;
use crate::{Error, Result};

fn exit_code(kind: Kind) -> u8 {
    match kind {
        // The reader has all that it wants, as in `desk channels read ops | head`.
        Kind::ClosedPipe => 0,
        Kind::Refused
        | Kind::Forbidden
        | Kind::NotFound
        | Kind::TooLarge
        | Kind::Failed
        | Kind::Unsynced => 1,
        Kind::Usage => 2,
        Kind::TimedOut => 3,
        Kind::NoServer => 4,
        Kind::Conflict => 5,
        Kind::NoAnswer => 6,
    }
}

pub fn run_desk() -> ExitCode {
    launch(DeskCli::run, desk::GROUPS)
}

pub fn run_ta() -> ExitCode {
    launch(TaCli::run, ta::GROUPS)
}

fn launch<C: Parser>(run: impl FnOnce(C) -> Result<()>, groups: &[VerbGroup]) -> ExitCode {
    // desk runs its own program as a reaper and as a sandbox's helper, and a shell runs it to
    // complete a word. In those cases one of these two calls does the work, and exits.
    crate::serve_if_asked();
    CompleteEnv::with_factory(C::command)
        .var(complete::VARIABLE)
        .complete();

    let cli = match parse::<C>(groups) {
        Ok(cli) => cli,
        Err(error) => {
            if let Some(ContextValue::String(verb)) = error.get(ContextKind::InvalidSubcommand)
                && error.kind() == ErrorKind::InvalidSubcommand
            {
                return report_error(&unknown_verb::resolve(C::command(), verb));
            }
            return report_clap_error(&without_idle_tip(error));
        }
    };
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_error(&error),
    }
}

/// A first, quick pass knows only the verbs that are named. Help and errors speak of the other verbs
/// too, so for those the arguments are parsed again with every verb built.
fn parse<C: Parser>(groups: &[VerbGroup]) -> Result<C, clap::Error> {
    let arguments: Vec<OsString> = args::mark_hyphenated_text(std::env::args_os()).collect();
    let quick = with_only_named_verbs(&C::command(), &arguments);
    let mut matches = match quick.try_get_matches_from(&arguments) {
        Ok(matches) => matches,
        Err(error) if error.kind() == ErrorKind::DisplayVersion => return Err(error),
        Err(_) => {
            let mut whole = C::command();
            whole.build();
            help::grouped(whole, groups).try_get_matches_from(&arguments)?
        }
    };
    C::from_arg_matches_mut(&mut matches)
}

/// Copies a program or a group of verbs, with only the verbs that some argument names. clap gives
/// each verb its own copy of the global flags, and for all verbs that takes longer than a post.
fn with_only_named_verbs(group: &Command, arguments: &[OsString]) -> Command {
    let mut copy = Command::new(group.get_name().to_owned())
        .aliases(group.get_all_aliases().map(str::to_owned))
        .args(group.get_arguments().cloned())
        .subcommand_required(true)
        .disable_help_subcommand(true);
    if let Some(version) = group.get_version() {
        copy = copy.version(version.to_owned());
    }

    for verb in group.get_subcommands() {
        let mut names = verb.get_all_aliases().chain([verb.get_name()]);
        if !names.any(|name| arguments.iter().any(|argument| argument == name)) {
            continue;
        }
        if verb.has_subcommands() {
            copy = copy.subcommand(with_only_named_verbs(verb, arguments));
        } else {
            copy = copy.subcommand(verb.clone());
        }
    }
    copy
}

/// For an unknown flag, clap suggests passing it as a value after `--`. That is of use only in a verb
/// that takes free text.
fn without_idle_tip(mut error: clap::Error) -> clap::Error {
    let usage = error.get(ContextKind::Usage).map(ToString::to_string);
    let takes_text = usage.is_some_and(|usage| {
        ["TEXT", "TITLE", "QUERY", "COMMAND"]
            .iter()
            .any(|name| usage.contains(name))
    });
    if error.kind() == ErrorKind::UnknownArgument && !takes_text {
        error.remove(ContextKind::Suggested);
    }
    error
}

fn report_error(error: &Error) -> ExitCode {
    if error.kind != Kind::ClosedPipe {
        output::error(error);
    }
    exit_code(error.kind).into()
}

/// Prints a usage error, or the help or the version, which clap also returns as errors.
fn report_clap_error(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        let _ = error.print();
        return ExitCode::SUCCESS;
    }

    // clap quotes the offending argument unescaped, so its message may hold control characters or
    // our text marker. Such a message is made inert, and printed without clap's colours.
    let message = text::inert(&error.render().to_string()).into_owned();
    let inert_marker = text::inert(&args::TEXT_MARKER.to_string()).into_owned();
    let has_controls = message.contains(&inert_marker)
        || std::env::args_os().any(|argument| argument.to_string_lossy().contains(text::is_active));
    if has_controls {
        output::write_stderr(message.replace(&inert_marker, ""));
    } else {
        let _ = error.print();
    }
    exit_code(Kind::Usage).into()
}
