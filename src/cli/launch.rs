//! Takes a command from its arguments to its exit code: parses them, runs the verb, and prints the error.

use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;
use clap_complete::CompleteEnv;

use super::{args, complete, output};
use crate::error::Kind;
use crate::protocol::text;
use crate::{Error, Result};

/// The end of `--help`, for both `desk` and `ta`.
pub const REFERENCE: &str = "\
Environment:
  DESK_HOME        Where everything is kept (default: ~/.config/desk)
  DESK_SESSION_ID  The session that is calling; its member speaks unless --as is given
  DESK_API         With DESK_TOKEN, the address of a server to use instead of this home's
  DESK_TOKEN       A token of that server, from desk token create
  DESK_ALLOW_PLAINTEXT
                   1 lets http:// and nats:// leave this machine
  TA_LANGUAGE      en or zh, for errors of agents (default: the locale)
  NO_COLOR         Turns colour off

Exit codes:
  0  done
  1  refused or failed
  2  wrong usage
  3  timed out
  4  needs a server, and none answers
  5  conflict: --if-latest, a --key that is taken, or a task that is held or not ready
  6  the agent gave no complete answer, or a task needs a person";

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

pub fn main<C: Parser>(run: impl FnOnce(C) -> Result<()>) -> ExitCode {
    // desk runs its own program as a reaper and as a sandbox's helper, and a shell runs it to
    // complete a word. In those cases one of these two calls does the work, and exits.
    crate::serve_if_asked();
    CompleteEnv::with_factory(C::command)
        .var(complete::VARIABLE)
        .complete();

    let cli = match parse::<C>() {
        Ok(cli) => cli,
        Err(error) => {
            if error.kind() == ErrorKind::InvalidSubcommand
                && let Err(failure) = exec_external(C::command())
            {
                return report_error(&failure);
            }
            return report_clap_error(&error);
        }
    };
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_error(&error),
    }
}

/// For speed, clap builds only the verb that is named. Help and errors speak of the other verbs too,
/// so for those the arguments are parsed again with every verb built.
fn parse<C: Parser>() -> Result<C, clap::Error> {
    let arguments = || args::mark_hyphenated_text(std::env::args_os());
    let error = match C::try_parse_from(arguments()) {
        Ok(cli) => return Ok(cli),
        Err(error) => error,
    };
    if error.kind() == ErrorKind::DisplayVersion {
        return Err(error);
    }

    let mut whole = C::command();
    whole.build();
    let fuller_error = whole.try_get_matches_from(arguments()).err();
    Err(fuller_error.unwrap_or(error))
}

/// For an unknown verb, replaces this process with `desk-VERB`, as git does. Returns `Ok` if there is
/// no such program on the path.
fn exec_external(command: clap::Command) -> Result<()> {
    let own_name = command.get_name().to_owned();
    let Ok(matches) = command.allow_external_subcommands(true).try_get_matches() else {
        return Ok(());
    };
    let Some((verb, verb_matches)) = matches.subcommand() else {
        return Ok(());
    };
    // With a slash the name would be a path, and would not be looked up on `PATH`.
    if verb.contains('/') {
        return Ok(());
    }
    let Ok(program) = which::which(format!("{own_name}-{verb}")) else {
        return Ok(());
    };

    let mut external = std::process::Command::new(&program);
    if matches.get_flag("json") {
        external.arg("--json");
    }
    // clap keeps an external verb's arguments under the empty id.
    if let Some(arguments) = verb_matches.get_raw("") {
        external.args(arguments);
    }
    if let Some(home) = matches.get_raw("home").and_then(Iterator::last) {
        external.env("DESK_HOME", home);
    }
    Err(Error::io("run", &program, external.exec()))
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
    let message = error.render().to_string();
    let has_controls = message.contains(args::TEXT_MARKER)
        || std::env::args_os().any(|argument| argument.to_string_lossy().contains(text::is_active));
    if has_controls {
        output::write_stderr(text::inert(&message.replace(args::TEXT_MARKER, "")));
    } else {
        let _ = error.print();
    }
    exit_code(Kind::Usage).into()
}
