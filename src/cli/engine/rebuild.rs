use super::status::act_and_print;
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::protocol::api::wire::EngineAction;

/// Rebuild the engine from the queues on disk, without restarting the server
///
/// As after a restart, sends and jobs in progress are interrupted and retried. Items marked
/// send-failed are retried too.
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(cx: &mut Invocation) -> Result<()> {
    act_and_print(cx, &EngineAction::RebuildEngine)
}
