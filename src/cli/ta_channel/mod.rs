//! `ta channel`

mod add;
mod create;
mod list;
mod post;

use super::invocation::Invocation;
use crate::Result;

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    Create(create::Args),
    #[command(alias = "ls")]
    List(list::Args),
    Add(add::Args),
    Post(post::Args),
}

impl Command {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self {
            Self::Create(args) => args.run(cx),
            Self::List(args) => args.run(cx),
            Self::Add(args) => args.run(cx),
            Self::Post(args) => args.run(cx),
        }
    }
}
