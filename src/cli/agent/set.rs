use super::shared::{ChoiceArgs, print_result};
use crate::Result;
use crate::cli::args::AgentArg;
use crate::cli::invocation::Invocation;
use crate::ops::SetAgent;

/// Change an agent's settings, starting with its next turn
///
/// If you change the provider, the new one is given the conversation so far. One that the
/// conversation has used before resumes its own session, and is given what it has missed.
#[derive(Debug, clap::Args)]
#[command(mut_group("choices", |group| group.required(true)))]
pub struct Args {
    #[command(flatten)]
    agent: AgentArg,

    #[command(flatten)]
    choices: ChoiceArgs,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let named = cx.call(SetAgent {
            name: self.agent.name.clone(),
            choices: self.choices.into(),
        })?;
        print_result(cx, named, format_args!("updated {}", self.agent.name))
    }
}
