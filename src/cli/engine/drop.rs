use super::status::act_and_print;
use crate::Result;
use crate::cli::args::SessionArg;
use crate::cli::invocation::Invocation;
use crate::protocol::api::wire::EngineAction;

/// Discard what is queued for a session; the messages stay in their channels, unread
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
        let session_id = self.session.name;
        let action = match self.seq {
            Some(seq) => EngineAction::DropMessage { session_id, seq },
            None => EngineAction::DropQueue { session_id },
        };
        act_and_print(cx, &action)
    }
}
