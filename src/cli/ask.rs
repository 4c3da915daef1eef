//! `ta ask`

use std::io::IsTerminal;

use clap_complete::ArgValueCandidates;

use super::agent::chat::chat;
use super::input::Text;
use super::invocation::Invocation;
use super::turn::{Timeouts, WhenBusy, ask_once};
use super::{complete, output};
use crate::Result;
use crate::ops::OpenAssistant;
use crate::protocol::agent::ProviderName;

const EXAMPLES: &str = "\
Examples:
  ta ask \"Get a planner and two coders to build the landing page\"";

/// Ask Ta itself: an agent that can create agents and channels, and give them work
///
/// What you pipe in follows the text. On a terminal with no text, this is a chat.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    text: Text,

    /// The provider behind Ta [default: the last one, or the first that is installed]
    #[arg(long, add = ArgValueCandidates::new(complete::providers))]
    provider: Option<ProviderName>,

    /// Continue the last conversation
    #[arg(long = "continue", short = 'c')]
    continues: bool,

    #[command(flatten)]
    timeouts: Timeouts,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let is_chat = self.text.is_absent() && std::io::stdin().is_terminal();
        let text = if is_chat {
            None
        } else {
            Some(self.text.prompt()?)
        };

        let named = cx.call(OpenAssistant {
            provider: self.provider,
            goes_on: self.continues,
        })?;
        if !cx.client()?.is_served() {
            output::hint("for Ta to give a channel work, ta serve is required: ta serve --detach");
        }
        match text {
            Some(text) => ask_once(cx, named, text, WhenBusy::Queue, self.timeouts),
            None => chat(cx, named, self.timeouts),
        }
    }
}
