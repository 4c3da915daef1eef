//! `desk run`

use std::ffi::OsString;
use std::io::IsTerminal;

use clap_complete::ArgValueCandidates;

use super::invocation::Invocation;
use super::variables::variable;
use super::{complete, output};
use crate::Result;
use crate::ops::{BecomeTerminal, PaneChoice, Recall, RunTerminal};
use crate::protocol::{ChannelName, SessionName};
use crate::terminal::tmux;

/// Start an agent in a terminal, as a session
///
/// The program runs in this tmux pane, or else in a new one. The server is started if none is
/// running. claude, codex, gemini, opencode and qwen can read and post without asking, and none of
/// your settings is changed. Messages for gemini and any other program are typed into the pane, but
/// only at an empty prompt.
///
/// With no program, the terminal comes back as it was: with its arguments, in its folder, and in its
/// conversation. If another project has a terminal of this name, this one is called PROJECT-NAME.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The session's name
    name: SessionName,

    /// Add the session to this channel; may be repeated
    #[arg(long, value_name = "CHANNEL", add = ArgValueCandidates::new(complete::channels))]
    join: Vec<ChannelName>,

    /// Run the program in a new pane, and return
    #[arg(long)]
    detach: bool,

    /// Replace a session of this name that is not a terminal, or is in another project
    #[arg(long)]
    replace: bool,

    /// Type messages whatever the pane shows. Enter may then run or approve something
    #[arg(long, requires = "command")]
    no_hold: bool,

    /// Marks this process as the one started in the new pane
    #[arg(long, hide = true)]
    registered: bool,

    /// The program and its arguments
    #[arg(last = true,  value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        if self.registered {
            // We are the process that an earlier `desk run` has started in a new pane. The
            // operation replaces this process with the agent's program, so it returns only an
            // error.
            let never = cx.call(BecomeTerminal(self.name))?;
            match never {}
        }

        let is_foreground = !self.detach && std::io::stdin().is_terminal();
        let pane_choice = match current_pane() {
            Some(pane) if is_foreground => PaneChoice::Here(pane),
            Some(_) => PaneChoice::NewWindow,
            None => PaneChoice::NewSession,
        };
        // With `PaneChoice::Here` this does not return: the program takes this process's place.
        let (session, hold_reason) = cx.call(self.into_operation(pane_choice.clone()))?;

        let pane = session.via.pane().map_or("", |pane| pane.pane.as_str());
        if is_foreground && pane_choice == PaneChoice::NewSession {
            // `attach` replaces this process with tmux, so it returns only an error.
            return Err(tmux::attach(pane));
        }

        let name = &session.name;
        if let Some(reason) = hold_reason {
            output::warning(&format!("{name} gets no messages yet: {reason}"));
        }
        let tmux_verb = match pane_choice {
            PaneChoice::NewWindow => "select-window",
            _ => "attach",
        };
        output::hint(&format!("to see it: tmux {tmux_verb} -t {pane}"));
        cx.out
            .result(&session, format_args!("started {name} in pane {pane}"))
    }

    fn into_operation(self, pane: PaneChoice) -> RunTerminal {
        // With no program, the terminal is brought back as it was last run.
        let resumes = self.command.is_empty();
        let program = if resumes {
            None
        } else {
            let dir = ".".into();
            let hold = !self.no_hold;
            Some(Recall::new(self.command, dir, hold))
        };
        RunTerminal {
            name: self.name,
            resumes,
            what: program,
            pane,
            join: self.join,
            replace: self.replace,
        }
    }
}

/// The tmux pane that this command runs in.
fn current_pane() -> Option<String> {
    variable("TMUX")?;
    variable("TMUX_PANE")
}
