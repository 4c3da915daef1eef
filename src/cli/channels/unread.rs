use super::target::MessageArgs;
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::ops::MarkUnread;

/// Mark a message, and all that follows it in the channel, as unread again
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: MessageArgs,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let (client, target) = self.target.resolve(cx)?;
        let first = client.call(MarkUnread(target))?;
        cx.out
            .result(&first, format_args!("unread from {} on", first.message.id))
    }
}
