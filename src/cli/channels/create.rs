use crate::Result;
use crate::cli::args::text;
use crate::cli::invocation::Invocation;
use crate::ops::CreateChannel;
use crate::protocol::{ChannelName, Line, Routing};

/// Create a channel
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The channel's name: a lowercase letter, then lowercase letters, digits and hyphens
    channel: ChannelName,

    /// What the channel is for; every agent is told when it joins
    #[arg(long, value_name = "TEXT", value_parser = text::<Line>)]
    goal: Option<Line>,

    /// Who receives a message that mentions nobody
    #[arg(long, value_enum, default_value_t)]
    routing: Routing,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let Self { channel, goal, routing } = self;
        let summary =
            cx.call(CreateChannel { channel, goal: goal.unwrap_or_default(), routing })?;
        cx.out.result(&summary, format_args!("created #{}", summary.channel))
    }
}
