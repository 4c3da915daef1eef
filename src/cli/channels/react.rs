use super::target::MessageArgs;
use crate::Result;
use crate::cli::args::Speaker;
use crate::cli::invocation::Invocation;
use crate::cli::output::local_time;
use crate::ops::React;
use crate::protocol::api::wire::MessageRef;
use crate::protocol::message::marks::{Reaction, ReactionKind};

/// React to a message, which wakes nobody, and list its reactions
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: MessageArgs,

    /// The reaction to add; omit it to only list the reactions
    kind: Option<ReactionKind>,

    /// Remove the reaction instead of adding it
    #[arg(long, requires = "kind")]
    remove: bool,

    #[command(flatten)]
    speaker: Speaker,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?;
        let target = MessageRef::from(self.target);
        let reactions = client.call(React {
            target,
            kind: self.kind,
            remove: self.remove,
        })?;
        cx.out.list(&reactions, ["REACTION", "BY", "TIME"], cells)
    }
}

fn cells(reaction: &Reaction) -> [String; 3] {
    [
        reaction.kind.to_string(),
        format!("@{}", reaction.reactor()),
        local_time(reaction.created_at),
    ]
}
