use serde_json::json;

use crate::Result;
use crate::cli::args::ChannelArg;
use crate::cli::input::Consent;
use crate::cli::invocation::Invocation;
use crate::ops::{DestroyChannel, SummariseChannel};

/// Delete a channel, with all its messages, members and files
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let name = &self.channel.name;
        if !self.consent.yes {
            let count = cx.call(SummariseChannel(name.clone()))?.messages;
            self.consent
                .require(&format!("delete #{name} and its {count} messages"))?;
        }
        cx.call(DestroyChannel(name.clone()))?;
        cx.out.result(
            &json!({ "channel": name }),
            format_args!("destroyed #{name}"),
        )
    }
}
