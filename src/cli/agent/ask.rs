use crate::Result;
use crate::cli::args::AgentArg;
use crate::cli::input::Text;
use crate::cli::invocation::Invocation;
use crate::cli::turn::{Timeouts, WhenBusy, ask_once};
use crate::ops::FindAgent;

const EXAMPLES: &str = "\
Examples:
  ta agent ask reviewer \"What could go wrong in this folder?\"
  git diff | ta agent ask reviewer \"Review this change\" --timeout 5m >review.md";

/// Ask an agent, and print its answer
///
/// What you pipe in follows the text. The answer (the agent's last message) goes to stdout;
/// thinking and tool calls go to stderr. Text that starts with /command is sent to the agent unchanged. If the agent is in a turn, your text
/// runs next. Ctrl-C cancels.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArg,

    #[command(flatten)]
    text: Text,

    /// If the agent is in a turn, add the text to that turn, if the provider supports it
    #[arg(long)]
    steer: bool,

    #[command(flatten)]
    timeouts: Timeouts,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let named = cx.call(FindAgent(self.agent.name))?;
        let text = self.text.prompt()?;
        let when_busy = if self.steer {
            WhenBusy::Steer
        } else {
            WhenBusy::Queue
        };
        ask_once(cx, named, text, when_busy, self.timeouts)
    }
}
