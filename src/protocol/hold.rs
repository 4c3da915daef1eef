//! Why a session or a task waits.
//!
//! Code decides by a hold's variant, scripts by its code, and people by its text. Nothing may
//! depend on the text's wording.

use super::agent::turn::Permit;
use super::channel::limits::Limit;
use super::hold_view::HoldView;
use super::session::queue::{BudgetHold, Pause, PauseCause};
use super::team::task::TaskId;
use super::text::shell_word;
use super::{ChannelName, Line, Pane, SessionName, Via};

/// One reason to wait. A session or a task may have several at once, and each ends on its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The operator has paused the session.
    Paused {
        reason: Option<Line>,
    },
    /// `desk down` has stopped its team.
    TeamDown,
    NoServer,
    /// A channel's limit holds one round of messages. Other rounds and tasks still get through.
    Limit {
        limit: Limit,
        channel: ChannelName,
    },
    Budget(BudgetHold),
    /// Its provider fails whatever it is asked, and is tried again after a back-off.
    Outage {
        reason: String,
    },
    /// A headless agent's turn waits for an answer to this request.
    Permission(Permit),
    /// A terminal shows a dialog.
    Dialog {
        reason: String,
    },
    /// A person is working in the terminal.
    InUse {
        reason: String,
    },
    /// A prompt that was sent now could do harm, or would not be heard.
    NotAccepting {
        reason: String,
    },
    /// Its program has started, but takes no prompt yet.
    Starting {
        reason: String,
    },
    /// The server could not reach it with a prompt.
    Unreachable {
        reason: String,
    },
    /// A terminal's program has ended, or its pane is gone.
    Ended {
        reason: String,
    },
    /// The terminal cannot be looked at by this process, or has not been yet.
    Unseen,
    /// A send was refused, and is repeated after a back-off.
    Retrying {
        reason: String,
    },
    /// A send may have arrived, so only the operator repeats it.
    SendFailed {
        reason: String,
    },
    /// A prompt was sent, but the program has not taken it.
    Stuck {
        reason: String,
    },
    /// The check fails on the target, with the task and without it.
    RedTarget {
        reason: String,
    },
    /// desk cannot prepare a task's worktree, or cannot check or land its work.
    Workspace {
        reason: String,
    },
    /// A file that desk needs cannot be read.
    Damaged {
        reason: String,
    },
}

/// What a hold is on, as far as a remedy must name it.
#[derive(Clone, Copy, Debug)]
pub enum HoldSubject<'a> {
    Session {
        name: &'a SessionName,
        pane: Option<&'a Pane>,
        /// The session is a terminal, or is no longer registered. If it cannot be reached, the
        /// remedy is then to start its program with `desk run`.
        needs_program: bool,
    },
    Task {
        channel: &'a ChannelName,
        id: TaskId,
    },
}

impl Hold {
    /// The name that scripts see. A code that has been released never changes.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Paused { .. } => "paused",
            Self::TeamDown => "team-down",
            Self::NoServer => "no-server",
            Self::Limit { .. } => "limit",
            Self::Budget(_) => "budget",
            Self::Outage { .. } => "outage",
            Self::Permission(_) => "permission",
            Self::Dialog { .. } => "dialog",
            Self::InUse { .. } => "in-use",
            Self::NotAccepting { .. } => "not-accepting",
            Self::Starting { .. } => "starting",
            Self::Unreachable { .. } => "unreachable",
            Self::Ended { .. } => "ended",
            Self::Unseen => "unseen",
            Self::Retrying { .. } => "retrying",
            Self::SendFailed { .. } => "send-failed",
            Self::Stuck { .. } => "stuck",
            Self::RedTarget { .. } => "red-target",
            Self::Workspace { .. } => "workspace",
            Self::Damaged { .. } => "damaged",
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Paused { reason: None } => "it is paused".into(),
            Self::Paused {
                reason: Some(reason),
            } => reason.to_string(),
            Self::TeamDown => "its team is down".into(),
            Self::NoServer => "no server is running".into(),
            Self::Unseen => "it cannot be seen from here".into(),
            Self::Limit { limit, channel } => {
                format!("{limit}; go on with: {}", limit.remedy(channel))
            }
            Self::Budget(budget) => budget.to_string(),
            Self::Permission(permit) => {
                format!(
                    "{} asks to {}: {}",
                    permit.agent, permit.kind, permit.target
                )
            }
            Self::Outage { reason }
            | Self::Dialog { reason }
            | Self::InUse { reason }
            | Self::NotAccepting { reason }
            | Self::Starting { reason }
            | Self::Unreachable { reason }
            | Self::Ended { reason }
            | Self::Retrying { reason }
            | Self::SendFailed { reason }
            | Self::Stuck { reason }
            | Self::RedTarget { reason }
            | Self::Workspace { reason }
            | Self::Damaged { reason } => reason.clone(),
        }
    }

    /// The command that ends the hold, or that shows how to.
    pub fn remedy(&self, subject: HoldSubject<'_>) -> String {
        match (self, subject) {
            (Self::TeamDown, _) => "desk up".into(),
            (Self::NoServer, _) => "desk serve --detach".into(),
            (Self::Limit { limit, channel }, _) => limit.remedy(channel),
            (Self::Budget(budget), _) => budget.command.clone(),
            (Self::Permission(permit), _) => format!("ta permit {}", permit.id),
            (Self::Damaged { .. }, _) => "desk doctor".into(),
            (_, HoldSubject::Task { channel, id }) => format!("desk tasks show {channel} {id}"),
            (
                _,
                HoldSubject::Session {
                    name,
                    pane,
                    needs_program,
                },
            ) => self.session_remedy(name, pane, needs_program),
        }
    }

    /// The remedy for the holds whose command must name the session.
    fn session_remedy(
        &self,
        name: &SessionName,
        pane: Option<&Pane>,
        needs_program: bool,
    ) -> String {
        let name = shell_word(name.as_str());
        match self {
            Self::Paused { .. } | Self::Outage { .. } => format!("desk resume {name}"),
            Self::Retrying { .. } => format!("desk engine deliver {name}"),
            Self::SendFailed { .. } | Self::Stuck { .. } => format!("desk engine revert {name}"),
            Self::Unreachable { .. } | Self::Ended { .. } if needs_program => {
                format!("desk run {name} -- PROGRAM")
            }
            // No command ends the other holds, so the user must look at the terminal.
            _ => pane.map_or("desk doctor".into(), Pane::attach_command),
        }
    }

    /// The channel that it is about, if it is about only one.
    pub fn channel(&self) -> Option<&ChannelName> {
        match self {
            Self::Limit { channel, .. } => Some(channel),
            Self::Budget(budget) => Some(&budget.channel),
            _ => None,
        }
    }

    pub fn view(&self, subject: HoldSubject<'_>) -> HoldView {
        HoldView {
            code: self.code().into(),
            text: self.text(),
            remedy: self.remedy(subject),
        }
    }
}

impl From<&Pause> for Hold {
    fn from(pause: &Pause) -> Self {
        match pause.cause {
            PauseCause::Operator => Self::Paused {
                reason: pause.reason.clone(),
            },
            PauseCause::TeamDown => Self::TeamDown,
        }
    }
}

impl<'a> HoldSubject<'a> {
    /// `via` is `None` if the session is not registered.
    pub fn session(name: &'a SessionName, via: Option<&'a Via>) -> Self {
        Self::Session {
            name,
            pane: via.and_then(Via::pane),
            needs_program: via.is_none_or(Via::is_terminal),
        }
    }
}
