use super::shared::{Chosen, report};
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::ops::RemoveMembers;

/// Take members out of a channel; their messages stay
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    chosen: Chosen,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let Chosen { channel, handles } = &self.chosen;
        let removed = cx.call(RemoveMembers {
            channel: channel.name.clone(),
            handles: handles.clone(),
        })?;
        report(cx, &removed, ["removed", "from"], &channel.name)
    }
}
