use crate::Result;
use crate::cli::args::AgentArg;
use crate::cli::invocation::Invocation;
use crate::cli::turn::{Timeouts, WhenBusy, ask_once};
use crate::ops::FindAgent;

/// Have an agent shorten its own context, by sending it /compact
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArg,

    #[command(flatten)]
    timeouts: Timeouts,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let named = cx.call(FindAgent(self.agent.name))?;
        ask_once(cx, named, "/compact".into(), WhenBusy::Queue, self.timeouts)
    }
}
