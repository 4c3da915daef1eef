//! `desk tasks`

mod add;
mod block;
mod done;
mod graph;
mod list;
mod revert;
mod review;
mod set;
mod shared;
mod show;
mod take;
mod wait;

use super::invocation::Invocation;
use crate::Result;

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    #[command(aliases = ["create", "new"])]
    Add(add::Args),
    #[command(alias = "ls")]
    List(list::Args),
    #[command(alias = "view")]
    Show(show::Args),
    Take(take::Args),
    Done(done::Args),
    Block(block::Args),
    Review(review::Args),
    Revert(revert::Args),
    Set(set::Args),
    Wait(wait::Args),
}

impl Command {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self {
            Self::Add(args) => args.run(cx),
            Self::List(args) => args.run(cx),
            Self::Show(args) => args.run(cx),
            Self::Take(args) => args.run(cx),
            Self::Done(args) => args.run(cx),
            Self::Block(args) => args.run(cx),
            Self::Review(args) => args.run(cx),
            Self::Revert(args) => args.run(cx),
            Self::Set(args) => args.run(cx),
            Self::Wait(args) => args.run(cx),
        }
    }
}
