use crate::Result;
use crate::cli::args::ChannelArg;
use crate::cli::invocation::Invocation;
use crate::cli::output::cell;
use crate::ops::MessageStatus;
use crate::protocol::MessageId;
use crate::protocol::api::wire::MessageRef;
use crate::protocol::message::receipt::Receipt;

/// Show a message's delivery state for each recipient
///
/// The states are queued, held (with the reason), delivered, read, answered, unsent (with the
/// reason) and unknown.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    /// The message's id
    id: MessageId,

    /// The message's thread; needed only if another message has the same id
    #[arg(long, value_name = "ID")]
    thread: Option<MessageId>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let target = MessageRef {
            channel: self.channel.name,
            thread: self.thread,
            id: self.id,
        };
        let receipts = cx.call(MessageStatus(target))?;
        if receipts.is_empty() {
            cx.out.hint_if_terminal("this message addresses nobody");
        }
        cx.out.list(&receipts, ["MEMBER", "STATE", "DETAIL"], cells)
    }
}

fn cells(receipt: &Receipt) -> [String; 3] {
    let detail = match &receipt.answer_id {
        Some(id) => id.to_string(),
        None => cell(receipt.reason.as_ref()),
    };
    [
        format!("@{}", receipt.member),
        receipt.state.to_string(),
        detail,
    ]
}
