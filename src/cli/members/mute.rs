use super::shared::{Chosen, report};
use crate::Result;
use crate::cli::context::Context;
use crate::ops::channel::members;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    chosen: Chosen,
}

impl Args {
    pub fn run(self, cx: &mut Context, muted: bool) -> Result<()> {
        let Chosen { channel, handles } = &self.chosen;
        let changed = members::set_muted(&cx.disk()?, &channel.name, handles, muted)?;
        report(cx, &changed, [if muted { "muted" } else { "unmuted" }, "in"], &channel.name)
    }
}
