use super::target::TargetArgs;
use crate::Result;
use crate::cli::context::Context;
use crate::cli::input::Text;
use crate::protocol::wire::Edit;

/// Replace a message's text
///
/// Only its author or human may. An edit leaves no mark and wakes nobody.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    text: Text,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let entry = cx
            .client()?
            .edit(&Edit { target: self.target.target(cx)?, body: self.text.body()? })?;
        cx.out.result(&entry, format_args!("edited {}", entry.message.id))
    }
}
