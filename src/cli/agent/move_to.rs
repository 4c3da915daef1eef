use std::path::PathBuf;

use super::shared::report;
use crate::Result;
use crate::cli::args::OfAgent;
use crate::cli::context::Context;
use crate::ops::agent::create;

/// Give an agent another folder, and a new conversation there
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    agent: OfAgent,

    /// The folder
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let named = create::restart(&cx.home()?, &self.agent.name, Some(self.dir))?;
        let line =
            format!("moved {} to {}, in a new conversation", named.name, named.dir.display());
        report(cx, named, line)
    }
}
