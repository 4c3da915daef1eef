use super::shared::report;
use crate::Result;
use crate::cli::args::OfAgent;
use crate::cli::context::Context;
use crate::ops::agent::create;

/// Give an agent a new conversation; the old transcript stays
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    agent: OfAgent,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let named = create::restart(&cx.home()?, &self.agent.name, None)?;
        let line = format!("{} is in conversation {} now", named.name, named.agent.conversation);
        report(cx, named, line)
    }
}
