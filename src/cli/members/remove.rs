use super::shared::{Chosen, report};
use crate::Result;
use crate::cli::context::Context;
use crate::ops::channel::members;

/// Take members out of a channel; their messages stay
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    chosen: Chosen,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let Chosen { channel, handles } = &self.chosen;
        let removed = members::remove(&cx.disk()?, &channel.name, handles)?;
        report(cx, &removed, ["removed", "from"], &channel.name)
    }
}
