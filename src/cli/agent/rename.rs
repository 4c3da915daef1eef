use super::shared::print_result;
use crate::Result;
use crate::cli::args::AgentArg;
use crate::cli::invocation::Invocation;
use crate::ops::RenameAgent;
use crate::protocol::SessionName;

/// Rename an agent, in its channels too
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArg,

    /// The agent's new name
    new: SessionName,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let line = format!("renamed {} to {}", self.agent.name, self.new);
        let named = cx.call(RenameAgent {
            name: self.agent.name,
            new: self.new,
        })?;
        print_result(cx, named, line)
    }
}
