//! The actions on any session: stopping it, resuming it, and going to its terminal.

use std::path::PathBuf;
use std::process::Command;

use super::steps::run_and_report;
use crate::ops::{PeekTerminal, ResumeSessions, StopSessions, Whom};
use crate::protocol::session::presence::MemberState;
use crate::protocol::{Pane, SessionName};
use crate::tui::command::{SessionAction, TerminalRequest};
use crate::tui::dialog::{ChatEffect, ChatJobOutcome, Dialog};
use crate::tui::snapshot::ChatSnapshot;

impl SessionAction {
    /// Returns `None` if the session is unknown, or if the action needs a pane that it lacks.
    pub(super) fn begin(self, name: SessionName, snapshot: &ChatSnapshot) -> Option<ChatEffect> {
        let status = snapshot.status(snapshot.destination_of(&name)?)?;
        let is_paused = status.condition.state == MemberState::Paused;
        Some(match self {
            Self::Pause if is_paused => resume(Whom::Named(vec![name])),
            Self::Pause => stop(Whom::Named(vec![name]), 'p'),
            Self::GoToPane => {
                let pane = snapshot.session(&name)?.via.pane()?;
                go_to_pane(name, pane)
            }
        })
    }
}

pub fn stop_all() -> ChatEffect {
    let question = "Interrupt every agent and command, and pause them until you resume them?";
    ChatEffect::Show(Dialog::confirm("Stop everyone", question.into(), || {
        stop(Whom::All, 'U')
    }))
}

/// Interrupts and pauses sessions. `resume_key` is the key that the report says will resume them.
fn stop(whom: Whom, resume_key: char) -> ChatEffect {
    ChatEffect::run(move |client| {
        let halts = client.call(StopSessions(whom))?;
        let names = list_names(halts.iter().map(|halt| &halt.name));
        let report = format!("Stopped {names}; {resume_key} resumes");

        let mut warnings = Vec::new();
        for halt in &halts {
            if let Some(reason) = &halt.reason {
                warnings.push(format!("{} may still be at work: {reason}", halt.name));
            }
        }
        if warnings.is_empty() {
            return Ok(ChatJobOutcome::Report(report));
        }
        Ok(ChatJobOutcome::Warn(format!(
            "{report}. {}",
            warnings.join(". ")
        )))
    })
}

pub fn resume(whom: Whom) -> ChatEffect {
    run_and_report(|client| {
        let resumed = client.call(ResumeSessions(whom))?;
        Ok(format!("Resumed {}", list_names(resumed.iter())))
    })
}

fn list_names<'a>(sessions: impl Iterator<Item = &'a SessionName>) -> String {
    let names: Vec<&str> = sessions.map(SessionName::as_str).collect();
    if names.is_empty() {
        "nobody".into()
    } else {
        names.join(", ")
    }
}

fn go_to_pane(name: SessionName, pane: &Pane) -> ChatEffect {
    let request = TerminalRequest::Run {
        name: "tmux".into(),
        command: Box::new(tmux_command(pane)),
    };
    ChatEffect::run(|client| {
        // This fails if the pane is gone, or belongs to another program by now.
        client.call(PeekTerminal(name))?;
        Ok(ChatJobOutcome::Terminal(request))
    })
}

/// If we run inside the pane's own tmux server, the command moves our client to the pane.
/// Otherwise it runs a new client here, until that detaches.
fn tmux_command(pane: &Pane) -> Command {
    let own_socket = own_tmux_socket();
    let is_same_server = own_socket.is_some() && own_socket == pane.socket.canonicalize().ok();

    let mut tmux = Command::new("tmux");
    if is_same_server {
        tmux.arg("switch-client");
    } else {
        // tmux refuses to attach from within another tmux while `$TMUX` is set.
        tmux.env_remove("TMUX")
            .arg("-S")
            .arg(&pane.socket)
            .arg("attach");
    }
    tmux.args(["-t", &pane.pane]);
    tmux
}

/// `$TMUX` holds the server's socket, its process id and a session, separated by commas.
fn own_tmux_socket() -> Option<PathBuf> {
    let variable = std::env::var("TMUX").ok()?;
    let socket = variable.rsplitn(3, ',').nth(2)?;
    std::fs::canonicalize(socket).ok()
}
