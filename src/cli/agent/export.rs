use super::shared::OfConversation;
use crate::Result;
use crate::cli::context::Context;
use crate::cli::output::Mode;
use crate::markup::turns;

/// Print an agent's conversation as markdown, even after it was deleted
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    of: OfConversation,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (named, transcript) = self.of.find(cx)?;
        match (cx.out.mode, transcript) {
            (Mode::Json, None) => Ok(()),
            (Mode::Json, Some(transcript)) => {
                transcript.read(0, |recorded| cx.out.json(&recorded)).map(drop)
            }
            (_, transcript) => {
                turns::export(named.name.as_str(), transcript.as_ref(), |text| cx.out.line(text))
            }
        }
    }
}
