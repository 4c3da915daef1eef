use super::status::act;
use crate::Result;
use crate::cli::args::OfSession;
use crate::cli::invocation::Invocation;
use crate::protocol::api::wire::EngineAction;

/// Try to deliver to a session now, and resend items marked send-failed or stuck
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: OfSession,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let action = EngineAction::ForceDeliver {
            session_id: self.session.name,
        };
        act(cx, &action)
    }
}
