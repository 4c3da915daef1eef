use super::continue_held::print_hand_offs;
use crate::Result;
use crate::cli::args::{ChannelArg, flag_if_typed};
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::ops::RetryJobs;
use crate::protocol::MessageId;

/// Ask headless agents again where their jobs have failed
///
/// If no server is running, one is started that stops when the work is done.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    /// The question, or the note of its failure [default: all of the channel's that are in the inbox]
    #[arg(long = flag_if_typed("message"))]
    id: Option<MessageId>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let retried = cx.call(RetryJobs {
            channel: self.channel.name.clone(),
            id: self.id,
        })?;
        if retried.is_empty() {
            output::hint(&format!(
                "the inbox has no failed job of #{}",
                self.channel.name
            ));
            return Ok(());
        }
        print_hand_offs(cx, &retried, "handed again to")?;
        cx.client()?.ensure_server(None)
    }
}
