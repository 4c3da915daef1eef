use super::target::MessageArgs;
use crate::Result;
use crate::cli::args::Speaker;
use crate::cli::input::Consent;
use crate::cli::invocation::Invocation;
use crate::error::Kind;
use crate::ops::{Delete, FindMessage};
use crate::protocol::api::wire::MessageRef;
use crate::protocol::text;

/// Delete a message
///
/// Only its author or human may. Deleting a message that has replies deletes them too, and asks
/// first. Its attachments stay. To remove a whole channel, use desk channels remove.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: MessageArgs,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    speaker: Speaker,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?;
        let target = MessageRef::from(self.target);
        let with_thread = self.consent.yes;
        let deleted = match client.call(Delete::new(target.clone(), with_thread)) {
            Err(refusal) if refusal.kind == Kind::Refused && !with_thread => {
                // A message with replies is refused unless its thread goes too, so ask the user and
                // try again. With no replies, the refusal had another cause.
                let replies = client.call(FindMessage(target.clone()))?.replies;
                if replies == 0 {
                    return Err(refusal);
                }
                let replies = text::replies(replies);
                self.consent
                    .require(&format!("delete {} and its thread ({replies})", target.id))?;

                let with_thread = true;
                client.call(Delete::new(target, with_thread))?
            }
            outcome => outcome?,
        };

        let entry = deleted.message;
        cx.out
            .result(&entry, format_args!("deleted {}", entry.message.id))
    }
}
