//! `desk channels`

pub mod ask;
mod check;
mod continue_held;
mod create;
mod delete;
mod edit;
mod export;
mod file;
pub mod inbox;
mod list;
pub mod post;
mod react;
pub mod read;
mod remove;
mod retry;
pub mod search;
mod set;
mod share;
mod star;
mod status;
mod target;
mod unread;
mod views;
pub mod wait;

pub use self::post::print_posted;

use super::invocation::Invocation;
use crate::Result;

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    #[command(alias = "ls")]
    List(list::Args),
    #[command(aliases = ["add", "new"])]
    Create(create::Args),
    Set(set::Args),
    #[command(aliases = ["rm", "destroy"])]
    Remove(remove::Args),
    #[command(alias = "log")]
    Read(read::Args),
    Unread(unread::Args),
    Post(post::Args),
    Status(status::Args),
    Edit(edit::Args),
    Delete(delete::Args),
    Ask(ask::Args),
    Wait(wait::Args),
    #[command(alias = "grep")]
    Search(search::Args),
    React(react::Args),
    Star(star::Args),
    Views(views::Args),
    Share(share::Args),
    Export(export::Args),
    File(file::Args),
    Inbox(inbox::Args),
    Continue(continue_held::Args),
    Retry(retry::Args),
    Check(check::Args),
}

impl Command {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self {
            Self::List(args) => args.run(cx),
            Self::Create(args) => args.run(cx),
            Self::Set(args) => args.run(cx),
            Self::File(args) => args.run(cx),
            Self::Remove(args) => args.run(cx),
            Self::Read(args) => args.run(cx),
            Self::Unread(args) => args.run(cx),
            Self::Post(args) => args.run(cx),
            Self::Status(args) => args.run(cx),
            Self::Ask(args) => args.run(cx),
            Self::Wait(args) => args.run(cx),
            Self::Search(args) => args.run(cx),
            Self::React(args) => args.run(cx),
            Self::Star(args) => args.run(cx),
            Self::Views(args) => args.run(cx),
            Self::Share(args) => args.run(cx),
            Self::Export(args) => args.run(cx),
            Self::Inbox(args) => args.run(cx),
            Self::Continue(args) => args.run(cx),
            Self::Retry(args) => args.run(cx),
            Self::Check(args) => args.run(cx),
            Self::Edit(args) => args.run(cx),
            Self::Delete(args) => args.run(cx),
        }
    }
}
