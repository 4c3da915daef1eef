use super::status::act_and_print;
use crate::Result;
use crate::cli::args::SessionArg;
use crate::cli::invocation::Invocation;
use crate::protocol::api::wire::EngineAction;

/// Requeue items marked send-failed or stuck
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArg,

    /// Only the item with this number
    #[arg(long, value_name = "N")]
    seq: Option<u64>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let action = EngineAction::Revert {
            session_id: self.session.name,
            seq: self.seq,
        };
        act_and_print(cx, &action)
    }
}
