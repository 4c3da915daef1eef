use std::path::PathBuf;

use super::shared::print_result;
use crate::Result;
use crate::cli::args::AgentArg;
use crate::cli::invocation::Invocation;
use crate::ops::RestartAgent;

/// Move an agent to another folder, and start a new conversation there
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArg,

    /// The agent's new working folder
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let named = cx.call(RestartAgent {
            name: self.agent.name,
            dir: Some(self.dir),
        })?;
        let line = format!(
            "moved {} to {}, in a new conversation",
            named.name,
            named.dir.display()
        );
        print_result(cx, named, line)
    }
}
