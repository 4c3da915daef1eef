//! The trait that each known agent program implements, and the facts that describe one.

use std::path::PathBuf;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;

use super::setup::{HeadlessSetup, Modes, TerminalSetup};
use crate::Result;
use crate::protocol::agent::spending::Expense;
use crate::protocol::agent::turn::Ending;
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome};
use crate::protocol::{Pane, Via};
use crate::store::delivery::terminals::Resumable;
use crate::terminal::Terminal;
use crate::terminal::interface::Interface;

/// What is known about a program without running it.
#[derive(Clone, Copy)]
pub struct Facts {
    /// Its name as a provider of headless agents.
    pub provider: &'static str,
    pub title: &'static str,
    /// The commands that it is installed as.
    pub commands: &'static [&'static str],
    /// The command with which a user signs in.
    pub login: &'static str,
    /// A variable that it sets for the shell commands that its model runs.
    pub shell_marker: Option<&'static str>,
    /// An npm package that speaks ACP for it. With none, the program is run with `acp_arguments`.
    pub adapter: Option<&'static str>,
    pub acp_arguments: &'static [&'static str],
    /// The `_meta` of the client's capabilities in the ACP handshake.
    pub client_meta: fn() -> Value,
    pub modes: Modes,
    /// `None` if desk knows no way to send its shell commands into a sandbox.
    pub route: Option<RouteFacts>,
    /// The files through which a project's folder can make it run commands.
    pub folder_files: &'static [&'static str],
    /// The usage that it reports for a turn is only that of the last model call.
    pub counts_last_call_only: bool,
    /// Headless, it reads `@word` in a prompt's last block as the name of a file to send along.
    pub expands_last_block: bool,
    /// How to read its terminal interface, if desk can.
    pub interface: Option<Interface>,
    /// Finds what a model call cost in one line of its [`Program::records`].
    pub expense: fn(&Value) -> Option<Expense>,
    /// Finds the error that has ended a turn in one line of a conversation's record.
    pub failure: fn(&Value) -> Option<&str>,
}

impl Facts {
    /// The default facts, used for a program that the user has described in the settings.
    pub const PLAIN: Self = Self {
        provider: "",
        title: "",
        commands: &[],
        login: "",
        shell_marker: None,
        adapter: None,
        acp_arguments: &["--acp"],
        client_meta: Value::default,
        modes: Modes {
            asking: "default",
            editing: &["acceptEdits", "autoEdit", "workspace-write"],
            open: &[],
            sandboxed: &[],
            checks_paths: true,
        },
        route: None,
        folder_files: &[],
        counts_last_call_only: false,
        expands_last_block: false,
        interface: None,
        expense: |_| None,
        failure: |_| None,
    };
}

/// What is known of a program's way into the sandbox.
#[derive(Clone, Copy)]
pub struct RouteFacts {
    /// The version that the tests run headless, as it names itself over ACP.
    pub tested_headless: &'static str,
    /// The version that the tests run as a terminal.
    pub tested_terminal: &'static str,
    /// If false, there is one report for a connection, which then carries every command.
    pub reports_each_command: bool,
    /// If false, the program starts no MCP server in a team's sandbox, and so has none of desk's
    /// tools.
    pub starts_servers: bool,
    /// The files of project notes that the program leaves out along with a worktree's settings.
    pub unread_notes: &'static [&'static str],
}

/// How a terminal can be given a prompt right now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryMethod {
    /// The prompt is sent by [`Program::send`], with no keystrokes.
    Direct,
    Typing,
}

#[async_trait]
pub trait Program: Sync {
    fn facts(&self) -> Facts;

    /// Whether the user has told the program itself to trust the agent's folder.
    fn trusts(&self, _: &HeadlessSetup<'_>) -> bool {
        false
    }

    /// Adapts the start of a headless agent to its policy, its folder and the user's settings.
    fn set_up_headless(&self, _: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
        Ok(())
    }

    /// Adds what `desk run` needs to the program's arguments and environment.
    async fn set_up_terminal(&self, _: &mut TerminalSetup<'_>) -> Result<()> {
        Ok(())
    }

    /// Whether the program would take up this conversation, and not refuse to start.
    fn can_resume(&self, _: &Resumable) -> bool {
        true
    }

    /// Changes the arguments so that the program resumes a conversation, and repeats no prompt.
    fn resume(&self, _: &mut TerminalSetup<'_>, _conversation: &str) {}

    /// The conversation that the terminal is in, once its program has a record of it.
    async fn resumable(&self, terminal: Terminal<'_>) -> Option<Resumable> {
        let state = terminal.run_state()?;
        let record = state.transcript.filter(|file| file.exists())?;
        Some(Resumable {
            id: state.conversation,
            record: Some(record),
        })
    }

    /// How the session that `desk run` registers is reached.
    fn via(&self, _: &mut TerminalSetup<'_>, pane: Pane) -> Via {
        Via::Tmux(pane)
    }

    /// Checks how a terminal that `desk run` started can take a prompt, without sending anything.
    async fn probe(&self, _: Terminal<'_>) -> Result<DeliveryMethod, Obstacle> {
        Ok(DeliveryMethod::Typing)
    }

    /// Called only after a probe has answered [`DeliveryMethod::Direct`].
    async fn send(&self, _: Terminal<'_>, _: &Delivery) -> Result<Outcome, Obstacle> {
        Err(Obstacle::Held("this program can only be typed into".into()))
    }

    /// When a person last typed a prompt into the terminal, if that can be known.
    async fn typed_at(&self, terminal: Terminal<'_>) -> Option<Timestamp> {
        terminal.run_state()?.typed_at
    }

    /// The files in which the terminal is recording its model calls.
    async fn records(&self, terminal: Terminal<'_>) -> Vec<PathBuf> {
        let transcript = terminal.run_state().and_then(|state| state.transcript);
        transcript.into_iter().collect()
    }

    /// A name for the terminal's conversation, which changes when that is cleared or compacted. The
    /// agent may then have lost its briefing, so desk briefs it again.
    async fn conversation(&self, terminal: Terminal<'_>) -> Option<String> {
        let state = terminal.run_state()?;
        Some(format!("{}/{}", state.conversation, state.compactions))
    }

    /// Like [`Self::conversation`], for a process that desk has not started.
    fn conversation_of_process(&self, _pid: u32) -> Option<String> {
        None
    }
}
