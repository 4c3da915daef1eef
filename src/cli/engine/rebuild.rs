use super::status::act;
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::protocol::wire::EngineAction;

/// Make the engine anew from the queues on disk, without restarting the server
///
/// As after a restart, sends and jobs under way are cut off and made again, and so is what was
/// marked send-failed.
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        act(cx, &EngineAction::RebuildEngine)
    }
}
