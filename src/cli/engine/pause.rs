use super::status::act_and_print;
use crate::Result;
use crate::cli::args::{SessionArg, text};
use crate::cli::invocation::Invocation;
use crate::protocol::Line;
use crate::protocol::api::wire::EngineAction;

/// Pause a session's deliveries, even across restarts; its messages are still queued
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArg,

    /// The reason for the pause, shown in the status
    #[arg(long, value_name = "TEXT", value_parser = text::<Line>)]
    reason: Option<Line>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let action = EngineAction::PauseSession {
            session_id: self.session.name,
            reason: self.reason,
        };
        act_and_print(cx, &action)
    }
}
