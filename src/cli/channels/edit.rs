use super::target::MessageFlagArgs;
use crate::Result;
use crate::cli::input::Text;
use crate::cli::invocation::Invocation;
use crate::ops::Edit;

/// Replace a message's text
///
/// Only its author or human may. An edit leaves no mark and wakes nobody.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: MessageFlagArgs,

    #[command(flatten)]
    text: Text,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let (client, target) = self.target.resolve(cx)?;
        let body = self.text.body()?;
        let entry = client.call(Edit { target, body })?.message;
        cx.out
            .result(&entry, format_args!("edited {}", entry.message.id))
    }
}
