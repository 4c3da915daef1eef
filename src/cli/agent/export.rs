use super::shared::ConversationArgs;
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output::Mode;
use crate::markup::turns;

/// Print an agent's conversation as markdown, even after it was deleted
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    conversation: ConversationArgs,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let history = self.conversation.open(cx)?;
        if cx.out.mode == Mode::Json {
            // Read the transcript from its start.
            history.read(0, |recorded| cx.out.json(&recorded))?;
            return Ok(());
        }
        turns::export(&history, |text| cx.out.line(text))
    }
}
