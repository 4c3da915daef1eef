use super::shared::{MemberList, print_changed};
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::ops::RemoveMembers;

/// Take members out of a channel; their messages stay
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    members: MemberList,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let MemberList { channel, handles } = &self.members;
        let removed = cx.call(RemoveMembers {
            channel: channel.name.clone(),
            handles: handles.clone(),
        })?;
        print_changed(cx, &removed, |handle| {
            format!("removed @{handle} from #{}", channel.name)
        })
    }
}
