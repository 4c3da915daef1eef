use super::shared::report;
use crate::Result;
use crate::cli::args::OfAgent;
use crate::cli::context::Context;
use crate::ops::agent::create;

/// Cancel the turn that an agent is in, waiting 5 s at most
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    agent: OfAgent,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (home, name) = (cx.home()?, &self.agent.name);
        let named = create::require(&home, name)?;
        let line = if create::stop(&home, &named)? {
            format!("stopped {name}")
        } else {
            format!("{name} is idle")
        };
        report(cx, named, line)
    }
}
