use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::text;
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::cli::output::cell;
use crate::ops::CreateChannelWithLead;
use crate::protocol::{ChannelName, Line, SessionName};

/// Create a channel whose messages go to its lead unless they mention someone
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The channel's name: a lowercase letter, then lowercase letters, digits and hyphens
    channel: ChannelName,

    /// 1 to 12 agents, or other sessions; the first is the lead
    #[arg(value_name = "AGENT", required = true, add = ArgValueCandidates::new(complete::sessions))]
    agents: Vec<SessionName>,

    /// What the channel is for; told to an agent with every message
    #[arg(long, value_name = "TEXT", value_parser = text::<Line>)]
    goal: Option<Line>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let summary = cx.call(CreateChannelWithLead {
            channel: self.channel,
            goal: self.goal.unwrap_or_default(),
            agents: self.agents,
        })?;
        let lead = cell(summary.lead.as_ref());
        let line = format!("created #{}, led by @{lead}", summary.channel);
        cx.out.result(&summary, line)
    }
}
