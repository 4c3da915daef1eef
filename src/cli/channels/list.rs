use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output::Mode;
use crate::ops::{ChannelSummary, ListChannels};

/// List the channels
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let channels = cx.call(ListChannels {})?;
        if channels.is_empty() {
            cx.out.hint_if_terminal(
                "there are no channels yet; create one: desk channels create ops",
            );
        }
        if cx.out.mode == Mode::Plain {
            return channels.iter().try_for_each(
                |ChannelSummary {
                     channel,
                     messages,
                     agents,
                     goal,
                     ..
                 }| {
                    cx.out.line(format_args!(
                        "#{channel}\t{messages} messages, {agents} agents\t{goal}"
                    ))
                },
            );
        }
        cx.out
            .list(&channels, ["CHANNEL", "MESSAGES", "AGENTS", "GOAL"], |c| {
                [
                    format!("#{} {}", c.channel, c.title).trim_end().into(),
                    c.messages.to_string(),
                    c.agents.to_string(),
                    c.goal.to_string(),
                ]
            })
    }
}
