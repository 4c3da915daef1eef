use super::shared::print_result;
use crate::Result;
use crate::cli::args::AgentArg;
use crate::cli::invocation::Invocation;
use crate::ops::RestartAgent;

/// Give an agent a new conversation; the old transcript stays
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArg,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let named = cx.call(RestartAgent {
            name: self.agent.name,
            dir: None,
        })?;
        let line = format!(
            "{} is in conversation {} now",
            named.name, named.agent.conversation
        );
        print_result(cx, named, line)
    }
}
