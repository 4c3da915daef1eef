use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::text;
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::cli::output::cell;
use crate::ops::CreateTeam;
use crate::protocol::{ChannelName, Line, SessionName};

/// Create a team: a channel whose messages go to its lead unless they mention someone
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The channel's name: a lowercase letter, then lowercase letters, digits and hyphens
    channel: ChannelName,

    /// 1 to 12 agents or sessions; the first is the lead
    #[arg(value_name = "AGENT", required = true, add = ArgValueCandidates::new(complete::sessions))]
    agents: Vec<SessionName>,

    /// What the team is for; told to an agent with every message
    #[arg(long, value_name = "TEXT", value_parser = text::<Line>)]
    goal: Option<Line>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let team = cx.call(CreateTeam {
            channel: self.channel,
            goal: self.goal.unwrap_or_default(),
            agents: self.agents,
        })?;
        let lead = cell(team.lead.as_ref());
        let line = format!("created #{}, led by @{lead}", team.channel);
        cx.out.result(&team, line)
    }
}
