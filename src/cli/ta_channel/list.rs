use crate::Result;
use crate::cli::args::ListLimit;
use crate::cli::invocation::Invocation;
use crate::ops::{ChannelWithLead, ListChannelsWithLeads};
use crate::protocol::Handle;

/// List the channels, with who leads and who is answering
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    limit: ListLimit,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let channels = self.limit.first(cx.call(ListChannelsWithLeads {})?);
        if channels.is_empty() {
            cx.out.hint_if_terminal(
                "there are no channels yet; create one: ta channel create NAME AGENT…",
            );
        }
        let headings = ["CHANNEL", "LEAD", "AGENTS", "ANSWERING", "GOAL"];
        cx.out.list(&channels, headings, cells)
    }
}

fn cells(summary: &ChannelWithLead) -> [String; 5] {
    [
        format!("#{}", summary.channel),
        Handle::list(summary.lead.as_slice()),
        Handle::list(&summary.agents),
        Handle::list(&summary.answering),
        summary.goal.to_string(),
    ]
}
