use super::target::MessageArgs;
use crate::Result;
use crate::cli::args::Speaker;
use crate::cli::input::{Text, without_message_alias};
use crate::cli::invocation::Invocation;
use crate::ops::Edit;
use crate::protocol::api::wire::MessageRef;

/// Replace a message's text
///
/// Only its author or human may. An edit leaves no mark and wakes nobody.
#[derive(Debug, clap::Args)]
#[command(mut_arg("paragraphs", without_message_alias))]
pub struct Args {
    #[command(flatten)]
    target: MessageArgs,

    #[command(flatten)]
    text: Text,

    #[command(flatten)]
    speaker: Speaker,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?;
        let target = MessageRef::from(self.target);
        let body = self.text.body()?;
        let entry = client.call(Edit { target, body })?.message;
        cx.out
            .result(&entry, format_args!("edited {}", entry.message.id))
    }
}
