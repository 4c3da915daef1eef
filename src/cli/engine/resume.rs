use super::status::act_and_print;
use crate::Result;
use crate::cli::args::SessionArg;
use crate::cli::invocation::Invocation;
use crate::protocol::api::wire::EngineAction;

/// Resume deliveries to a paused session
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArg,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        act_and_print(
            cx,
            &EngineAction::ResumeSession {
                only: None,
                session_id: self.session.name,
            },
        )
    }
}
