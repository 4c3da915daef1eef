use crate::Result;
use crate::cli::args::{InChannel, text};
use crate::cli::context::Context;
use crate::ops::reading;
use crate::protocol::{Line, Routing};

/// Change a channel's goal or routing
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

    /// What the channel is for
    #[arg(long, group = "change", value_name = "TEXT", value_parser = text::<Line>)]
    goal: Option<Line>,

    /// Who a message with no mention is for
    #[arg(long, group = "change", value_enum)]
    routing: Option<Routing>,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (disk, name) = (cx.disk()?, &self.channel.name);
        if let Some(goal) = &self.goal {
            disk.set_goal(name, goal)?;
        }
        if let Some(routing) = self.routing {
            disk.set_routing(name, routing)?;
        }
        cx.out.result(&reading::summary(&disk, name)?, format_args!("updated #{name}"))
    }
}
