//! From the process's arguments to its exit code.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use clap::Parser;
use clap_complete::CompleteEnv;

use super::{args, complete, output};
use crate::error::Kind;
use crate::protocol::text;
use crate::{Error, Result};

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

/// Only the verb that is named gets built. Help and errors speak of the others too.
fn parse<C: Parser>() -> Result<C, clap::Error> {
    let arguments = || args::shield(std::env::args_os());
    C::try_parse_from(arguments()).map_err(|error| {
        if error.kind() == clap::error::ErrorKind::DisplayVersion {
            return error;
        }
        let mut whole = C::command();
        whole.build();
        whole
            .try_get_matches_from(arguments())
            .err()
            .unwrap_or(error)
    })
}

pub fn main<C: Parser>(run: impl FnOnce(C) -> Result<()>) -> ExitCode {
    crate::serve_if_asked();
    CompleteEnv::with_factory(C::command)
        .var(complete::VARIABLE)
        .complete();
    let cli = match parse::<C>() {
        Ok(cli) => cli,
        Err(error) if error.kind() == clap::error::ErrorKind::InvalidSubcommand => {
            let Some(failure) = run_external(C::command()) else {
                return explain(&error);
            };
            output::error(&failure);
            return exit_code(failure.kind).into();
        }
        Err(error) => return explain(&error),
    };
    let Err(error) = run(cli) else {
        return ExitCode::SUCCESS;
    };
    if error.kind != Kind::ClosedPipe {
        output::error(&error);
    }
    exit_code(error.kind).into()
}

/// Becomes `desk-NAME` if that is on the path, as git does. Returns only if it cannot.
fn run_external(command: clap::Command) -> Option<Error> {
    let own = command.get_name().to_owned();
    let matches = command
        .allow_external_subcommands(true)
        .try_get_matches()
        .ok()?;
    let (name, rest) = matches
        .subcommand()
        .filter(|(name, _)| !name.contains('/'))?;
    let program = which::which(format!("{own}-{name}")).ok()?;
    let mut external = std::process::Command::new(&program);
    external.args(matches.get_flag("json").then_some("--json"));
    external.args(rest.get_raw("").into_iter().flatten());
    external.envs(
        matches
            .get_raw("home")
            .into_iter()
            .flatten()
            .map(|home| ("DESK_HOME", home)),
    );
    Some(Error::io("run", &program, external.exec()))
}

fn explain(error: &clap::Error) -> ExitCode {
    // clap quotes the offending argument unescaped, so it may hold control characters.
    let is_active =
        |argument: std::ffi::OsString| argument.to_string_lossy().contains(text::is_active);
    let plain = error.render().to_string();
    if error.use_stderr() && (plain.contains(args::SHIELD) || std::env::args_os().any(is_active)) {
        let _ =
            std::io::stderr().write_all(text::inert(&plain.replace(args::SHIELD, "")).as_bytes());
    } else {
        let _ = error.print();
    }
    if error.use_stderr() {
        exit_code(Kind::Usage).into()
    } else {
        ExitCode::SUCCESS
    }
}
