use super::status::act_and_print;
use crate::Result;
use crate::cli::args::SessionFilter;
use crate::cli::invocation::Invocation;
use crate::protocol::api::wire::EngineAction;

/// Try to deliver to every session now, skipping any back-off; nothing is sent twice
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionFilter,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let action = match self.session.name {
            Some(session_id) => EngineAction::DrainSession { session_id },
            None => EngineAction::DrainReadyAll,
        };
        act_and_print(cx, &action)
    }
}
