//! `desk engine`

mod deliver;
mod drain;
mod drop;
mod events;
mod idle;
mod pause;
mod queue;
mod rebuild;
mod resume;
mod revert;
mod status;

use super::invocation::Invocation;
use crate::Result;

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    Status(status::Args),
    Queue(queue::Args),
    Pause(pause::Args),
    Resume(resume::Args),
    Deliver(deliver::Args),
    Drop(drop::Args),
    Revert(revert::Args),
    Idle(idle::Args),
    Drain(drain::Args),
    Rebuild(rebuild::Args),
    Events(events::Args),
}

impl Command {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self {
            Self::Status(args) => args.run(cx),
            Self::Pause(args) => args.run(cx),
            Self::Resume(args) => args.run(cx),
            Self::Deliver(args) => args.run(cx),
            Self::Drop(args) => args.run(cx),
            Self::Queue(args) => args.run(cx),
            Self::Revert(args) => args.run(cx),
            Self::Idle(args) => args.run(cx),
            Self::Drain(args) => args.run(cx),
            Self::Rebuild(_) => rebuild::run(cx),
            Self::Events(args) => args.run(cx),
        }
    }
}
