use crate::Result;
use crate::cli::args::OfAgent;
use crate::cli::context::Context;
use crate::cli::input::Consent;
use crate::cli::output;
use crate::ops::agent::create;

/// Delete an agent and take it out of its channels; its transcripts stay
///
/// A channel that has no other agent is deleted with it.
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
        let named = create::require(disk.home(), &self.agent.name)?;
        let doomed = create::sole_channels(&disk, &named)?;
        let channels: String = doomed.iter().map(|channel| format!(" #{channel}")).collect();
        let also =
            if doomed.is_empty() { "" } else { ", and the channels that have no other agent:" };
        self.consent.require(&format!("delete the agent {}{also}{channels}", named.name))?;
        create::delete(&disk, &named, &doomed)?;
        doomed.iter().for_each(|channel| {
            output::hint(&format!("destroyed #{channel}, which had no other agent"))
        });
        cx.out.result(
            &named,
            format_args!("deleted {0}; ta agent export {0} still shows its transcript", named.name),
        )
    }
}
