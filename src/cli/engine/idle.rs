use super::status::act_and_print;
use crate::Result;
use crate::cli::args::SessionArg;
use crate::cli::invocation::Invocation;
use crate::protocol::api::wire::EngineAction;

/// Count a stuck briefing as delivered, clear the session's last failure, and try to deliver now
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArg,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let action = EngineAction::MarkIdle {
            session_id: self.session.name,
        };
        act_and_print(cx, &action)
    }
}
