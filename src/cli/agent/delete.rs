use crate::Result;
use crate::cli::args::OfAgent;
use crate::cli::input::Consent;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::ops::{DeleteAgent, FindAgent, SoleChannels};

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
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let name = cx.call(FindAgent(self.agent.name))?.name;
        let doomed = cx.call(SoleChannels(name.clone()))?;
        let channels: String = doomed
            .iter()
            .map(|channel| format!(" #{channel}"))
            .collect();
        let also = if doomed.is_empty() {
            ""
        } else {
            ", and the channels that have no other agent:"
        };
        self.consent
            .require(&format!("delete the agent {name}{also}{channels}"))?;
        let (named, destroyed) = cx.call(DeleteAgent { name, doomed })?;
        destroyed.iter().for_each(|channel| {
            output::hint(&format!("destroyed #{channel}, which had no other agent"));
        });
        cx.out.result(
            &named,
            format_args!(
                "deleted {0}; ta agent export {0} still shows its transcript",
                named.name
            ),
        )
    }
}
