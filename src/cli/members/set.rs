use clap_complete::ArgValueCandidates;

use super::shared::{MemberList, TraitArgs, print_changed};
use crate::Result;
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::ops::SetMembers;
use crate::protocol::SessionName;

/// Change members' settings
///
/// An empty --role or --functions clears it.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true)
    .args(["session", "no_session", "kind", "role", "functions", "supervisor", "max_idle"]))]
pub struct Args {
    #[command(flatten)]
    members: MemberList,

    /// Bind the member to this session, which its messages then wake
    #[arg(long, add = ArgValueCandidates::new(complete::sessions))]
    session: Option<SessionName>,

    /// Unbind the member from its session
    #[arg(long, conflicts_with = "session")]
    no_session: bool,

    #[command(flatten)]
    traits: TraitArgs,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let MemberList { channel, handles } = &self.members;
        // `None` leaves the binding as it is, and `Some(None)` clears it.
        let session = if self.no_session {
            Some(None)
        } else {
            self.session.map(Some)
        };
        let changed = cx.call(SetMembers {
            channel: channel.name.clone(),
            handles: handles.clone(),
            session,
            muted: None,
            traits: self.traits.into(),
        })?;
        print_changed(cx, &changed, |handle| {
            format!("updated @{handle} in #{}", channel.name)
        })
    }
}
