//! `desk channels`

mod create;
mod delete;
mod destroy;
mod edit;
mod list;
mod post;
mod read;
mod set;
mod status;
mod target;

pub use self::post::announce;
use super::context::Context;
use crate::Result;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    List(list::Args),
    Create(create::Args),
    Set(set::Args),
    Destroy(destroy::Args),
    Read(read::Args),
    Post(post::Args),
    Status(status::Args),
    Edit(edit::Args),
    Delete(delete::Args),
}

impl Command {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        match self {
            Self::List(args) => args.run(cx),
            Self::Create(args) => args.run(cx),
            Self::Set(args) => args.run(cx),
            Self::Destroy(args) => args.run(cx),
            Self::Read(args) => args.run(cx),
            Self::Post(args) => args.run(cx),
            Self::Status(args) => args.run(cx),
            Self::Edit(args) => args.run(cx),
            Self::Delete(args) => args.run(cx),
        }
    }
}
