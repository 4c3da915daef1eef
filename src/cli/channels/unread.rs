use super::target::MessageArgs;
use crate::Result;
use crate::cli::args::Speaker;
use crate::cli::invocation::Invocation;
use crate::ops::MarkUnread;
use crate::protocol::api::wire::MessageRef;

/// Mark a message, and all that follows it in the channel, as unread again
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: MessageArgs,

    #[command(flatten)]
    speaker: Speaker,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?;
        let target = MessageRef::from(self.target);
        let first = client.call(MarkUnread(target))?;
        cx.out
            .result(&first, format_args!("unread from {} on", first.message.id))
    }
}
