//! `desk sessions`

mod add;
mod list;
mod remove;

use super::invocation::Invocation;
use crate::Result;

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    List(list::Args),
    Add(add::Args),
    Remove(remove::Args),
}

impl Command {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self {
            Self::List(_) => list::run(cx),
            Self::Add(args) => args.run(cx),
            Self::Remove(args) => args.run(cx),
        }
    }
}
