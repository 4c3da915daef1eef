use std::path::PathBuf;

use super::shared::{ChoiceArgs, print_new_agent};
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::ops::CreateAgent;
use crate::protocol::SessionName;

/// Create an agent, and print its name
///
/// No process starts until you ask the agent something.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The agent's name [default: an unused name]
    name: Option<SessionName>,

    #[command(flatten)]
    choices: ChoiceArgs,

    /// The folder that the agent works in
    #[arg(long, default_value = ".", value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let named = cx.call(CreateAgent {
            name: self.name,
            dir: self.dir,
            choices: self.choices.into(),
        })?;
        print_new_agent(cx, named)
    }
}
