//! `desk sessions`

mod add;
mod list;
mod remove;

use super::invocation::Invocation;
use crate::Result;

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    #[command(alias = "ls")]
    List(list::Args),
    #[command(alias = "create")]
    Add(add::Args),
    #[command(aliases = ["rm", "delete"])]
    Remove(remove::Args),
}

impl Command {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self {
            Self::List(args) => args.run(cx),
            Self::Add(args) => args.run(cx),
            Self::Remove(args) => args.run(cx),
        }
    }
}
