use crate::Result;
use crate::cli::args::OfAgent;
use crate::cli::context::Context;
use crate::cli::input::Consent;
use crate::ops::agents;

/// Delete an agent and take it out of its channels; its transcripts stay
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    agent: OfAgent,

    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let disk = cx.disk()?;
        let named = agents::require(disk.home(), &self.agent.name)?;
        self.consent.require(&format!("delete the agent {}", named.name))?;
        agents::delete(&disk, &named)?;
        cx.out.result(
            &named,
            format_args!("deleted {0}; ta agent export {0} still shows its transcript", named.name),
        )
    }
}
