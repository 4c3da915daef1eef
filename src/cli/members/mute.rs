use super::shared::{MemberList, print_changed};
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::ops::SetMembers;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    members: MemberList,
}

impl Args {
    pub fn mute(self, cx: &mut Invocation) -> Result<()> {
        let MemberList { channel, handles } = self.members;
        let muted = true;
        let changed = cx.call(SetMembers::muting(channel.name.clone(), handles, muted))?;
        print_changed(cx, &changed, |handle| {
            format!("muted @{handle} in #{}", channel.name)
        })
    }

    pub fn unmute(self, cx: &mut Invocation) -> Result<()> {
        let MemberList { channel, handles } = self.members;
        let muted = false;
        let changed = cx.call(SetMembers::muting(channel.name.clone(), handles, muted))?;
        print_changed(cx, &changed, |handle| {
            format!("unmuted @{handle} in #{}", channel.name)
        })
    }
}
