use super::shared::report;
use crate::Result;
use crate::cli::args::OfAgent;
use crate::cli::context::Context;
use crate::ops::agent::create;
use crate::protocol::SessionName;

/// Rename an agent, in its channels too
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    agent: OfAgent,

    /// Its new name
    new: SessionName,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let named = create::rename(&cx.disk()?, &self.agent.name, &self.new)?;
        report(cx, named, format_args!("renamed {} to {}", self.agent.name, self.new))
    }
}
