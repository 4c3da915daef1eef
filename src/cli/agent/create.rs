use std::path::PathBuf;

use super::shared::{ChoiceArgs, introduce};
use crate::Result;
use crate::cli::context::Context;
use crate::ops::agent::create;
use crate::protocol::SessionName;

/// Create an agent, and print its name
///
/// Nothing is started until it is asked something.
#[derive(Debug, clap::Args)]

pub struct Args {
    /// What to call it [default: an unused name]
    name: Option<SessionName>,

    #[command(flatten)]
    choices: ChoiceArgs,

    /// The folder that it works in
    #[arg(long, default_value = ".", value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let named = create::create(&cx.home()?, self.name, self.dir, &self.choices.choices(cx)?)?;
        introduce(cx, named)
    }
}
