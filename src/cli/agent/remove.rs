use crate::Result;
use crate::cli::args::AgentArg;
use crate::cli::input::Consent;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::ops::{DeleteAgent, FindAgent, SoleChannels};

/// Remove an agent and take it out of its channels; its transcripts stay
///
/// A channel that has no other agent is removed with it.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArg,

    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let name = cx.call(FindAgent(self.agent.name))?.name;
        let sole_channels = cx.call(SoleChannels(name.clone()))?;

        let mut action = format!("delete the agent {name}");
        if !sole_channels.is_empty() {
            action.push_str(", and the channels that have no other agent: ");
            action.push_str(&output::channel_list(&sole_channels));
        }
        self.consent.require(&action)?;

        let (named, destroyed) = cx.call(DeleteAgent {
            name,
            doomed: sole_channels,
        })?;
        for channel in destroyed {
            output::hint(&format!("destroyed #{channel}, which had no other agent"));
        }
        let name = &named.name;
        let line = format!("deleted {name}; ta agent export {name} still shows its transcript");
        cx.out.result(&named, line)
    }
}
