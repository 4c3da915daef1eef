use super::status::act_and_print;
use crate::Result;
use crate::cli::args::SessionArg;
use crate::cli::invocation::Invocation;
use crate::protocol::api::wire::EngineAction;

/// Try to deliver to a session now, and resend items marked send-failed or stuck
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArg,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let action = EngineAction::ForceDeliver {
            session_id: self.session.name,
        };
        act_and_print(cx, &action)
    }
}
