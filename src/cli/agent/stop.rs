use super::shared::print_result;
use crate::Result;
use crate::cli::args::AgentArg;
use crate::cli::invocation::Invocation;
use crate::ops::{FindAgent, StopAgent};

/// Cancel the turn that an agent is in, waiting 5 s at most
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArg,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let name = self.agent.name;
        let was_busy = cx.call(StopAgent {
            name: name.clone(),
            waits: true,
        })?;
        let line = if was_busy {
            format!("stopped {name}")
        } else {
            format!("{name} is idle")
        };
        print_result(cx, cx.call(FindAgent(name))?, line)
    }
}
