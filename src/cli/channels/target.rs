//! The arguments that pick a message.

use crate::cli::args::{ChannelArg, flag_if_typed};
use crate::protocol::MessageId;
use crate::protocol::api::wire::MessageRef;

// The id follows the channel. `--message ID` gives it too.
#[derive(Debug, clap::Args)]
pub struct MessageArgs {
    #[command(flatten)]
    channel: ChannelArg,

    /// The message's id
    #[arg(long = flag_if_typed("message"))]
    id: MessageId,

    /// The message's thread; needed only if another message has the same id
    #[arg(long, value_name = "ID")]
    thread: Option<MessageId>,
}

impl From<MessageArgs> for MessageRef {
    fn from(args: MessageArgs) -> Self {
        Self {
            channel: args.channel.name,
            thread: args.thread,
            id: args.id,
        }
    }
}
