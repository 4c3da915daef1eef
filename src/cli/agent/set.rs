use super::shared::{ChoiceArgs, report};
use crate::Result;
use crate::cli::args::OfAgent;
use crate::cli::context::Context;
use crate::ops::agent::create;

/// Change an agent, from its next turn on
///
/// A new provider is handed the conversation so far.
#[derive(Debug, clap::Args)]
#[command(mut_group("choices", |group| group.required(true)))]
pub struct Args {
    #[command(flatten)]
    agent: OfAgent,

    #[command(flatten)]
    choices: ChoiceArgs,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let named = create::set(&cx.home()?, &self.agent.name, &self.choices.choices(cx)?)?;
        report(cx, named, format_args!("updated {}", self.agent.name))
    }
}
