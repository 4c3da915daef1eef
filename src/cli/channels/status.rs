use super::target::MessageArgs;
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output::cell;
use crate::ops::MessageStatus;
use crate::protocol::message::receipt::Receipt;

/// Show a message's delivery state for each recipient
///
/// The states are queued, held (with the reason), delivered, read, answered, unsent (with the
/// reason) and unknown.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: MessageArgs,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let receipts = cx.call(MessageStatus(self.target.into()))?;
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
