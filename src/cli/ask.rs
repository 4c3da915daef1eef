//! `ta ask`

use std::io::IsTerminal;

use clap_complete::ArgValueCandidates;

use super::agent::chat::chat;
use super::input::Text;
use super::invocation::Invocation;
use super::turn::{Timeouts, talk};
use super::{complete, output};
use crate::Result;
use crate::agents::Hosting;
use crate::ops::OpenAssistant;
use crate::protocol::agent::ProviderName;

/// Ask Ta itself: an agent that can create agents and teams, and give them work
///
/// For example: ta ask "assemble a team to build the landing page". On a terminal with no text,
/// this is a chat.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    text: Text,

    /// The agent program behind Ta [default: the last one, or the first that is installed]
    #[arg(long, add = ArgValueCandidates::new(complete::providers))]
    provider: Option<ProviderName>,

    /// Continue the last conversation
    #[arg(long = "continue", short = 'c')]
    goes_on: bool,

    #[command(flatten)]
    timeouts: Timeouts,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let is_chat = self.text.is_absent() && std::io::stdin().is_terminal();
        let text = (!is_chat).then(|| self.text.prompt()).transpose()?;
        let named = cx.call(OpenAssistant {
            provider: self.provider,
            goes_on: self.goes_on,
        })?;
        if !cx.client()?.is_served() {
            output::hint("for Ta to give a team work, ta serve is required: ta serve --detach");
        }
        match text {
            Some(text) => talk(cx, named, Hosting::Once, self.timeouts, async |talk| {
                talk.turn(text, false).await
            }),
            None => chat(cx, named, self.timeouts),
        }
    }
}
