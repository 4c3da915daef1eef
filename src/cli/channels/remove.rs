use serde_json::json;

use crate::cli::args::ChannelArg;
use crate::cli::input::Consent;
use crate::cli::invocation::Invocation;
use crate::ops::{DestroyChannel, SummariseChannel};
use crate::protocol::MessageId;
use crate::{Error, Result};

/// Remove a channel, with all its messages, members and files
///
/// To delete one message, use desk channels delete.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    /// A message's id is refused. A script with `remove CHANNEL $ID` then fails on its first run, and
    /// does not wait for the day on which an empty variable takes the whole channel.
    #[arg(hide = true)]
    id: Option<MessageId>,

    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let name = &self.channel.name;
        if let Some(id) = &self.id {
            return Err(
                Error::usage("this removes a whole channel, and takes no message").hint(format!(
                    "to delete the message: desk channels delete {name} {id}"
                )),
            );
        }
        if !self.consent.yes {
            let count = cx.call(SummariseChannel(name.clone()))?.messages;
            let noun = if count == 1 { "message" } else { "messages" };
            self.consent
                .require(&format!("delete #{name} and its {count} {noun}"))?;
        }
        cx.call(DestroyChannel(name.clone()))?;
        cx.out.result(
            &json!({ "channel": name }),
            format_args!("destroyed #{name}"),
        )
    }
}
