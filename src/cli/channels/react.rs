use super::target::Pick;
use crate::Result;
use crate::cli::context::Context;
use crate::cli::output::local_time;
use crate::ops::message::react;
use crate::protocol::marks::ReactionKind;

/// React to a message, which wakes nobody, and list its reactions
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pick: Pick,

    /// With none, it only lists
    kind: Option<ReactionKind>,

    /// Take it back
    #[arg(long, requires = "kind")]
    remove: bool,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let reactions = react::react(&cx.disk()?, &self.pick.target(cx)?, self.kind, !self.remove)?;
        cx.out.list(&reactions, ["REACTION", "BY", "TIME"], |reaction| {
            [
                reaction.kind.to_string(),
                format!("@{}", react::reactor(reaction)),
                local_time(reaction.created_at),
            ]
        })
    }
}
