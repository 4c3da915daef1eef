use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::text;
use crate::cli::complete;
use crate::cli::context::Context;
use crate::cli::output::cell;
use crate::ops::channel::teams;
use crate::protocol::{ChannelName, Line, SessionName};

/// Create a team: a channel whose messages go to its lead unless they mention someone
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A lowercase letter, then lowercase letters, digits and hyphens
    channel: ChannelName,

    /// 1 to 12 agents or sessions; the first leads
    #[arg(value_name = "AGENT", required = true, add = ArgValueCandidates::new(complete::sessions))]
    agents: Vec<SessionName>,

    /// What the team is for; told to an agent with every message
    #[arg(long, value_name = "TEXT", value_parser = text::<Line>)]
    goal: Option<Line>,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let team = teams::create(
            &cx.disk()?,
            &self.channel,
            &self.goal.unwrap_or_default(),
            &self.agents,
        )?;
        cx.out.result(
            &team,
            format_args!("created #{}, led by @{}", team.channel, cell(team.lead.as_ref())),
        )
    }
}
