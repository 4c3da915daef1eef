use super::status::act;
use crate::Result;
use crate::cli::args::OfSession;
use crate::cli::invocation::Invocation;
use crate::protocol::api::wire::EngineAction;

/// Resume deliveries to a paused session
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: OfSession,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        act(
            cx,
            &EngineAction::ResumeSession {
                session_id: self.session.name,
            },
        )
    }
}
