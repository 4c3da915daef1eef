use crate::Result;
use crate::agents::Hosting;
use crate::cli::args::OfAgent;
use crate::cli::context::Context;
use crate::cli::turn::{Timeouts, talk};
use crate::ops::agent::create;

/// Have an agent shorten its own context, by sending it /compact
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    agent: OfAgent,

    #[command(flatten)]
    timeouts: Timeouts,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let named = create::require(&cx.home()?, &self.agent.name)?;
        talk(cx, named, Hosting::Once, self.timeouts, async |talk| {
            talk.turn("/compact".into(), false).await
        })
    }
}
