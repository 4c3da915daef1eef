use crate::Result;
use crate::cli::args::text;
use crate::cli::invocation::Invocation;
use crate::ops::{CreateChannel, SetChannel};
use crate::protocol::{ChannelName, Line, Routing};

/// Create a channel
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The channel's name: a lowercase letter, then lowercase letters, digits and hyphens
    channel: ChannelName,

    /// A title in any script, which is shown beside its name
    #[arg(long, value_name = "TEXT", value_parser = text::<Line>)]
    title: Option<Line>,

    /// What the channel is for; each session is told when it joins
    #[arg(long, value_name = "TEXT", value_parser = text::<Line>)]
    goal: Option<Line>,

    /// Who receives a message that mentions nobody
    #[arg(long, value_enum, default_value_t)]
    routing: Routing,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let Self {
            channel,
            title,
            goal,
            routing,
        } = self;
        let mut summary = cx.call(CreateChannel {
            channel,
            goal: goal.unwrap_or_default(),
            routing,
        })?;
        if title.is_some() {
            summary = cx.call(SetChannel {
                title,
                ..SetChannel::of(summary.channel)
            })?;
        }
        cx.out
            .result(&summary, format_args!("created #{}", summary.channel))
    }
}
