use crate::Result;
use crate::cli::args::text;
use crate::cli::context::Context;
use crate::ops::message::reader;
use crate::protocol::{ChannelName, Line, Routing};

/// Create a channel
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A lowercase letter, then lowercase letters, digits and hyphens
    channel: ChannelName,

    /// What the channel is for; every agent is told when it joins
    #[arg(long, value_name = "TEXT", value_parser = text::<Line>)]
    goal: Option<Line>,

    /// Who a message with no mention is for
    #[arg(long, value_enum, default_value_t)]
    routing: Routing,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (disk, name) = (cx.disk()?, &self.channel);
        disk.create_channel(name, &self.goal.unwrap_or_default(), self.routing)?;
        cx.out.result(&reader::summary(&disk, name)?, format_args!("created #{name}"))
    }
}
