use super::shared::{Chosen, report};
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::ops::SetMembers;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    chosen: Chosen,
}

impl Args {
    pub fn run(self, cx: &mut Invocation, muted: bool) -> Result<()> {
        let Chosen { channel, handles } = &self.chosen;
        let changed = cx.call(SetMembers::muting(
            channel.name.clone(),
            handles.clone(),
            muted,
        ))?;
        report(
            cx,
            &changed,
            [if muted { "muted" } else { "unmuted" }, "in"],
            &channel.name,
        )
    }
}
