use super::target::TargetArgs;
use crate::Result;
use crate::cli::input::Consent;
use crate::cli::invocation::Invocation;
use crate::error::Kind;
use crate::ops::{Delete, FindMessage};
use crate::protocol::text;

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
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let (client, target) = self.target.resolve(cx)?;
        let deleted = match client.call(Delete::new(target.clone(), self.consent.yes)) {
            Err(refusal) if refusal.kind == Kind::Refused && !self.consent.yes => {
                let replies = client.call(FindMessage(target.clone()))?.replies;
                if replies == 0 {
                    return Err(refusal);
                }
                self.consent.require(&format!(
                    "delete {} and its thread ({})",
                    target.id,
                    text::replies(replies)
                ))?;
                client.call(Delete::new(target, true))?
            }
            deleted => deleted?,
        };
        let entry = deleted.message;
        cx.out
            .result(&entry, format_args!("deleted {}", entry.message.id))
    }
}
