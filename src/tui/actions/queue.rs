//! The actions on the engine's queues.

use super::steps::{confirm_and_run, run_and_report};
use crate::protocol::SessionName;
use crate::protocol::api::wire::EngineAction;
use crate::tui::command::QueueAction;
use crate::tui::dialog::ChatEffect;

/// A session's queue, or one item in it.
pub struct QueueTarget {
    pub session: SessionName,
    pub is_paused: bool,
    /// The number of the selected item, or `None` if the whole queue is selected.
    pub seq: Option<u64>,
}

impl QueueAction {
    /// Returns `None` if the action needs a queue, and none is selected.
    pub(super) fn begin(self, target: Option<QueueTarget>) -> Option<ChatEffect> {
        Some(match self {
            Self::Drain => run(EngineAction::DrainReadyAll, "Trying every queue now"),
            Self::Rebuild => run(
                EngineAction::RebuildEngine,
                "Rebuilt the engine from its files",
            ),
            Self::Pause => toggle_pause(target?),
            Self::Deliver => {
                let target = target?;
                let action = EngineAction::Revert {
                    session_id: target.session,
                    seq: target.seq,
                };
                run(action, "Sending it again")
            }
            Self::Idle => {
                let session_id = target?.session;
                run(EngineAction::MarkIdle { session_id }, "Marked as idle")
            }
            Self::Drop => confirm_drop(target?),
        })
    }
}

fn run(action: EngineAction, report: &'static str) -> ChatEffect {
    run_and_report(move |client| {
        client.call(action)?;
        Ok(report.into())
    })
}

fn toggle_pause(target: QueueTarget) -> ChatEffect {
    let session_id = target.session;
    if target.is_paused {
        return run(
            EngineAction::ResumeSession {
                session_id,
                only: None,
            },
            "Resumed",
        );
    }
    let pause = EngineAction::PauseSession {
        session_id,
        reason: None,
    };
    run(pause, "Paused")
}

fn confirm_drop(target: QueueTarget) -> ChatEffect {
    let session_id = target.session;
    let what = match target.seq {
        Some(seq) => format!("item {seq}"),
        None => "all that is queued".into(),
    };
    let question = format!("Drop {what} for {session_id}? The messages stay in their channels.");
    let action = match target.seq {
        Some(seq) => EngineAction::DropMessage { session_id, seq },
        None => EngineAction::DropQueue { session_id },
    };

    confirm_and_run("Drop", question, move |client| {
        client.call(action)?;
        Ok("Dropped".into())
    })
}
