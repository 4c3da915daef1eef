use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::ChannelArg;
use crate::cli::invocation::Invocation;
use crate::cli::{complete, members};
use crate::ops::AddAgents;
use crate::protocol::SessionName;

/// Add agents to a channel, keeping its current lead
///
/// For other changes, use desk members lead, mute, unmute and remove.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    /// The agents, or other sessions, to add
    #[arg(value_name = "AGENT", required = true, add = ArgValueCandidates::new(complete::sessions))]
    agents: Vec<SessionName>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let channel = &self.channel.name;
        let additions = cx.call(AddAgents {
            channel: channel.clone(),
            agents: self.agents,
        })?;
        for added in &additions {
            members::print_added(cx, channel, added)?;
        }
        Ok(())
    }
}
