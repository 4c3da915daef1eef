use super::target::TargetArgs;
use crate::Result;
use crate::cli::context::Context;
use crate::cli::input::Consent;
use crate::ops::message::post;
use crate::protocol::text;
use crate::protocol::wire::Delete;

/// Delete a message
///
/// Only its author or human may. Deleting a message that has replies deletes them too, and asks
/// first.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let client = cx.client()?;
        let mut delete = Delete { target: self.target.target(cx)?, with_thread: self.consent.yes };
        if !delete.with_thread && !client.is_remote() {
            let entry = post::changeable(client.disk(), &delete.target)?;
            if entry.replies > 0 {
                let deed = format!(
                    "delete {} and its thread ({})",
                    entry.message.id,
                    text::replies(entry.replies)
                );
                self.consent.require(&deed)?;
                delete.with_thread = true;
            }
        }
        let entry = client.delete(&delete)?;
        cx.out.result(&entry, format_args!("deleted {}", entry.message.id))
    }
}
