use std::process::Command;

use super::steps::run;
use crate::ops::{Halt, PeekTerminal, ResumeSessions, StopSessions, Whom};
use crate::protocol::session::presence::MemberState;
use crate::protocol::{Pane, SessionName};
use crate::tui::command::{SessionAction, TerminalRequest};
use crate::tui::dialog::{Dialog, DialogStep, Done};
use crate::tui::snapshot::ChatSnapshot;

fn names<'a>(all: impl Iterator<Item = &'a SessionName>) -> String {
    let names = Vec::from_iter(all.map(SessionName::as_str));
    if names.is_empty() {
        "nobody".into()
    } else {
        names.join(", ")
    }
}

/// `key` is the one that resumes them.
fn stop(whom: Whom, key: char) -> DialogStep {
    DialogStep::Run(Box::new(move |client| {
        let halts = client.call(StopSessions(whom))?;
        let news = format!(
            "Stopped {}; {key} resumes",
            names(halts.iter().map(|it| &it.name))
        );
        let doubt = |Halt { name, reason, .. }: &Halt| {
            Some(format!(
                ". {name} may still be at work: {}",
                reason.as_ref()?
            ))
        };
        let doubts = String::from_iter(halts.iter().filter_map(doubt));
        Ok(if doubts.is_empty() {
            Done::Say(news)
        } else {
            Done::Warn(news + &doubts)
        })
    }))
}

pub fn stop_all() -> DialogStep {
    let text = "Interrupt every agent and terminal, and pause them until you resume them?";
    DialogStep::Show(Dialog::confirm("Stop everyone", text.into(), || {
        stop(Whom::All, 'U')
    }))
}

pub fn resume(whom: Whom) -> DialogStep {
    run(|client| {
        Ok(format!(
            "Resumed {}",
            names(client.call(ResumeSessions(whom))?.iter())
        ))
    })
}

/// From inside the pane's own tmux, its client moves there. Otherwise a client runs here until it detaches.
fn tmux_to(Pane { socket, pane, .. }: &Pane) -> Command {
    let own = std::env::var("TMUX").unwrap_or_default();
    let own = own
        .rsplitn(3, ',')
        .nth(2)
        .and_then(|path| std::fs::canonicalize(path).ok());
    let mut tmux = Command::new("tmux");
    if own.is_some() && own == socket.canonicalize().ok() {
        tmux.arg("switch-client")
    } else {
        tmux.env_remove("TMUX").arg("-S").arg(socket).arg("attach")
    };
    tmux.args(["-t", pane]);
    tmux
}

impl SessionAction {
    pub(super) fn begin(self, name: SessionName, snapshot: &ChatSnapshot) -> Option<DialogStep> {
        let state = snapshot.row(snapshot.place_of(&name)?)?.condition.state;
        Some(match self {
            Self::Pause if state == MemberState::Paused => resume(Whom::Named(vec![name])),
            Self::Pause => stop(Whom::Named(vec![name]), 'p'),
            Self::GoToPane => {
                let tmux = tmux_to(snapshot.session(&name)?.via.pane()?);
                // The look fails if the pane is gone, or is another program's by now.
                DialogStep::Run(Box::new(move |client| {
                    client
                        .call(PeekTerminal(name))
                        .map(|_| Done::Terminal(TerminalRequest::Run("tmux".into(), tmux.into())))
                }))
            }
        })
    }
}
