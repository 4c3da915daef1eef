//! The parts of the help that `desk` and `ta` share.

use std::fmt::Write;

use clap::Command;
use clap::builder::StyledStr;

/// The end of `--help`, for both `desk` and `ta`.
pub const REFERENCE: &str = "\
Words:
  member     A name in a channel, such as @alpha. You are the operator, @human
  agent      A coding agent, such as Claude Code. It runs in a terminal, or headless (with none)
  session    An agent or a command that the server wakes with a member's messages. A script needs
             none: it posts with --join --as NAME, and gets its messages with desk wait
  team       The agents that a repository's desk.toml names, and that desk up starts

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

/// Some verbs that the help lists under one heading.
pub struct VerbGroup {
    pub heading: &'static str,
    pub verbs: &'static [&'static str],
}

const VERB_WIDTH: usize = 13;

/// Has a program's help list its verbs in groups, as git's does. The verbs must have been built.
pub fn grouped(program: Command, groups: &[VerbGroup]) -> Command {
    let mut template = StyledStr::new();
    // Writing to a string cannot fail.
    let _ = write_template(&mut template, &program, groups);
    program.help_template(template)
}

fn write_template(
    template: &mut StyledStr,
    program: &Command,
    groups: &[VerbGroup],
) -> std::fmt::Result {
    let header = program.get_styles().get_header();
    let literal = program.get_styles().get_literal();

    writeln!(template, "{{about}}\n\n{{usage-heading}} {{usage}}\n")?;
    for VerbGroup { heading, verbs } in groups {
        writeln!(template, "{header}{heading}:{header:#}")?;
        for verb in verbs
            .iter()
            .filter_map(|verb| program.find_subcommand(verb))
        {
            let name = verb.get_name();
            let about = verb.get_about().cloned().unwrap_or_default();
            writeln!(template, "  {literal}{name:VERB_WIDTH$}{literal:#}{about}")?;
        }
        writeln!(template)?;
    }
    write!(
        template,
        "{header}Options:{header:#}\n{{options}}{{after-help}}"
    )
}
