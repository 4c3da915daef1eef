use crate::Result;
use crate::agents::Hosting;
use crate::cli::args::OfAgent;
use crate::cli::invocation::Invocation;
use crate::cli::turn::{Timeouts, talk};
use crate::ops::FindAgent;

/// Have an agent shorten its own context, by sending it /compact
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    agent: OfAgent,

    #[command(flatten)]
    timeouts: Timeouts,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let named = cx.call(FindAgent(self.agent.name))?;
        talk(cx, named, Hosting::Once, self.timeouts, async |talk| {
            talk.turn("/compact".into(), false).await
        })
    }
}
