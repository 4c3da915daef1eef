use crate::Result;
use crate::cli::context::Context;
use crate::cli::output::Mode;
use crate::ops::message::reader::ChannelSummary;

/// List the channels
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let channels = cx.client()?.list()?;
        if channels.is_empty() {
            cx.out.hint_if_terminal(
                "there are no channels yet; create one: desk channels create ops",
            );
        }
        if cx.out.mode == Mode::Plain {
            return channels.iter().try_for_each(
                |ChannelSummary { channel, messages, agents, goal, .. }| {
                    cx.out.line(format_args!(
                        "#{channel}\t{messages} messages, {agents} agents\t{goal}"
                    ))
                },
            );
        }
        cx.out.list(&channels, ["CHANNEL", "MESSAGES", "AGENTS", "GOAL"], |c| {
            [
                format!("#{}", c.channel),
                c.messages.to_string(),
                c.agents.to_string(),
                c.goal.to_string(),
            ]
        })
    }
}
