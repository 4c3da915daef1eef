use crate::Result;
use crate::cli::args::ListLimit;
use crate::cli::invocation::Invocation;
use crate::cli::output::Mode;
use crate::ops::{ChannelSummary, ListChannels};

/// List the channels
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    limit: ListLimit,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let channels = self.limit.first(cx.call(ListChannels {})?);
        if channels.is_empty() {
            cx.out.hint_if_terminal(
                "there are no channels yet; create one: desk channels create ops",
            );
        }
        if cx.out.mode != Mode::Plain {
            let headings = ["CHANNEL", "MESSAGES", "AGENTS", "GOAL"];
            return cx.out.list(&channels, headings, cells);
        }

        for summary in &channels {
            cx.out.line(format_args!(
                "#{}\t{} messages, {} agents\t{}",
                summary.channel, summary.messages, summary.agents, summary.goal
            ))?;
        }
        Ok(())
    }
}

fn cells(summary: &ChannelSummary) -> [String; 4] {
    let name_and_title = format!("#{} {}", summary.channel, summary.title);
    [
        name_and_title.trim_end().into(),
        summary.messages.to_string(),
        summary.agents.to_string(),
        summary.goal.to_string(),
    ]
}
