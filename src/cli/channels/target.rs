//! The arguments that pick a message to change.

use crate::Result;
use crate::cli::args::{ChannelArg, Speaker};
use crate::cli::invocation::Invocation;
use crate::client::Client;
use crate::protocol::MessageId;
use crate::protocol::api::wire::MessageRef;

// For verbs that take the id as `--message ID`.
#[derive(Debug, clap::Args)]
pub struct MessageFlagArgs {
    #[command(flatten)]
    channel: ChannelArg,

    /// The message's id
    #[arg(long, value_name = "ID")]
    message: MessageId,

    /// The message's thread; needed only if another message has the same id
    #[arg(long, value_name = "ID")]
    thread: Option<MessageId>,

    #[command(flatten)]
    speaker: Speaker,
}

impl MessageFlagArgs {
    /// Returns a client that speaks as the `--as` member, and the message to act on.
    pub fn resolve(self, cx: &Invocation) -> Result<(Client, MessageRef)> {
        let target = MessageRef {
            channel: self.channel.name,
            thread: self.thread,
            id: self.message,
        };
        Ok((cx.client_as(self.speaker)?, target))
    }
}

/// The arguments that pick a message, for verbs that take the id right after the channel.
#[derive(Debug, clap::Args)]
pub struct MessageArgs {
    #[command(flatten)]
    channel: ChannelArg,

    /// The message's id
    id: MessageId,

    /// The message's thread; needed only if another message has the same id
    #[arg(long, value_name = "ID")]
    thread: Option<MessageId>,

    #[command(flatten)]
    speaker: Speaker,
}

impl MessageArgs {
    pub fn resolve(self, cx: &Invocation) -> Result<(Client, MessageRef)> {
        let Self {
            channel,
            id,
            thread,
            speaker,
        } = self;
        let flag_args = MessageFlagArgs {
            channel,
            message: id,
            thread,
            speaker,
        };
        flag_args.resolve(cx)
    }
}
