//! `desk token`

use clap::Subcommand;
use clap_complete::ArgValueCandidates;
use serde_json::json;

use super::complete;
use super::invocation::Invocation;
use super::output::local_time;
use crate::Result;
use crate::ops::{CreateToken, Grant, ListTokens, RevokeTokens, ShowToken};
use crate::protocol::{ChannelName, Handle};

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Print this home's own token, which may do everything
    Show,
    /// Create a token for one member in some channels, and print it only this once
    ///
    /// Whoever has the token can set DESK_TOKEN and DESK_API, and read and post as that member from
    /// another machine. The member is added to any of the channels that it is not in yet.
    Create {
        /// The member that the token acts as, such as ci
        member: Handle,
        /// A channel that the token may use; may be repeated
        #[arg(long, required = true, num_args = 1.., add = ArgValueCandidates::new(complete::channels))]
        channel: Vec<ChannelName>,
    },
    /// List the members' tokens
    List,
    /// Revoke a token, even for requests in progress
    Revoke {
        /// The token's id, or a member's handle to revoke all of its tokens
        which: String,
    },
}

fn channels(grant: &Grant) -> String {
    grant
        .channels
        .iter()
        .map(|channel| format!("#{channel}"))
        .collect::<Vec<_>>()
        .join(" ")
}

impl Command {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self {
            Self::Show => {
                let token = cx.call(ShowToken)?;
                cx.out.result(&json!({ "token": token }), &token)
            }
            Self::Create { member, channel } => {
                let (grant, token) = cx.call(CreateToken {
                    member,
                    channels: channel,
                })?;
                let report = json!({"token": token, "id": grant.id, "member": grant.member, "channels": grant.channels});
                cx.out
                    .result(&report, &token)
                    .and_then(|()| cx.out.flush())?;
                cx.out.hint_if_terminal(&format!(
                    "it is not shown again; to end it: desk token revoke {}",
                    grant.id
                ));
                Ok(())
            }
            Self::List => {
                let grants = cx.call(ListTokens)?;
                if grants.is_empty() {
                    cx.out
                        .hint_if_terminal("there are none yet: desk token create ci --channel ops");
                }
                cx.out
                    .list(&grants, ["ID", "MEMBER", "CHANNELS", "CREATED"], |grant| {
                        [
                            grant.id.clone(),
                            format!("@{}", grant.member),
                            channels(grant),
                            local_time(grant.created_at),
                        ]
                    })
            }
            Self::Revoke { which } => {
                let revoked = cx.call(RevokeTokens(which))?;
                revoked.iter().try_for_each(|grant| {
                    cx.out.result(
                        grant,
                        format_args!("revoked {} of @{}", grant.id, grant.member),
                    )
                })
            }
        }
    }
}
