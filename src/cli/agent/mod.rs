//! `ta agent`

mod ask;
mod changes;
pub mod chat;
mod compact;
mod create;
mod export;
mod fork;
mod list;
mod move_to;
mod remove;
mod rename;
mod restart;
mod set;
mod shared;
mod show;
mod stop;

use super::invocation::Invocation;
use crate::Result;

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    #[command(aliases = ["add", "new"])]
    Create(create::Args),
    #[command(alias = "ls")]
    List(list::Args),
    #[command(alias = "view")]
    Show(show::Args),
    Set(set::Args),
    Rename(rename::Args),
    Move(move_to::Args),
    Stop(stop::Args),
    Restart(restart::Args),
    Compact(compact::Args),
    Fork(fork::Args),
    Export(export::Args),
    Changes(changes::Args),
    #[command(aliases = ["rm", "delete"])]
    Remove(remove::Args),
    Ask(ask::Args),
    Chat(chat::Args),
}

impl Command {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self {
            Self::Create(args) => args.run(cx),
            Self::List(args) => args.run(cx),
            Self::Show(args) => args.run(cx),
            Self::Set(args) => args.run(cx),
            Self::Rename(args) => args.run(cx),
            Self::Move(args) => args.run(cx),
            Self::Stop(args) => args.run(cx),
            Self::Restart(args) => args.run(cx),
            Self::Compact(args) => args.run(cx),
            Self::Fork(args) => args.run(cx),
            Self::Export(args) => args.run(cx),
            Self::Changes(args) => args.run(cx),
            Self::Remove(args) => args.run(cx),
            Self::Ask(args) => args.run(cx),
            Self::Chat(args) => args.run(cx),
        }
    }
}
