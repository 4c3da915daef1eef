//! `desk members`

mod add;
mod lead;
mod list;
mod mute;
mod remove;
mod set;
mod shared;

pub use self::add::print_added;

use super::invocation::Invocation;
use crate::Result;

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    #[command(alias = "ls")]
    List(list::Args),
    Add(add::Args),
    Set(set::Args),
    #[command(aliases = ["rm", "delete"])]
    Remove(remove::Args),
    /// Stop waking members, even when they are mentioned
    Mute(mute::Args),
    /// Wake muted members again
    Unmute(mute::Args),
    Lead(lead::Args),
}

impl Command {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self {
            Self::List(args) => args.run(cx),
            Self::Add(args) => args.run(cx),
            Self::Set(args) => args.run(cx),
            Self::Remove(args) => args.run(cx),
            Self::Mute(args) => args.mute(cx),
            Self::Unmute(args) => args.unmute(cx),
            Self::Lead(args) => args.run(cx),
        }
    }
}
