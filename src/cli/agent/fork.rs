use super::shared::{ChoiceArgs, print_new_agent};
use crate::Result;
use crate::cli::args::AgentArg;
use crate::cli::invocation::Invocation;
use crate::ops::ForkAgent;
use crate::protocol::SessionName;

/// Copy an agent with its conversation, and print the copy's name
///
/// With its first turn the copy is handed the last 30,000 characters of the transcript.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArg,

    /// What to call the copy [default: an unused name]
    new: Option<SessionName>,

    /// Copy the conversation only up to the end of this turn, as numbered by export
    #[arg(long, value_name = "N")]
    turn: Option<u64>,

    #[command(flatten)]
    choices: ChoiceArgs,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let named = cx.call(ForkAgent {
            name: self.agent.name,
            new: self.new,
            turn: self.turn,
            choices: self.choices.into(),
        })?;
        print_new_agent(cx, named)
    }
}
