use clap_complete::ArgValueCandidates;

use super::shared::TraitArgs;
use crate::cli::args::InChannel;
use crate::cli::invocation::Invocation;
use crate::cli::{complete, output};
use crate::ops::{AddMembers, Added, ListSessions, Newcomer};
use crate::protocol::{ChannelName, SessionName};
use crate::{Error, Result};

/// Add members to a channel
///
/// A session's name adds a member bound to that session, which is then briefed and woken. The
/// handle is the name as a slug, prefixed with the project folder if that handle is taken. Any
/// other name adds a member that can post and read but is never woken, which suits a cron job.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

    /// Session names, or handles
    #[arg(value_name = "NAME", required_unless_present = "session", add = ArgValueCandidates::new(complete::sessions))]
    names: Vec<SessionName>,

    /// Bind this session, under the handle NAME if one is given
    #[arg(long, add = ArgValueCandidates::new(complete::sessions))]
    session: Option<SessionName>,

    #[command(flatten)]
    traits: TraitArgs,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let channel = &self.channel.name;
        let newcomers = match (self.session, &self.names[..]) {
            (None, _) => self.names.into_iter().map(Newcomer::Named).collect(),
            (Some(session), [] | [_]) => {
                let handle = self
                    .names
                    .first()
                    .map(|name| name.as_str().parse())
                    .transpose()?;
                vec![Newcomer::Session { session, handle }]
            }
            (Some(_), _) => {
                return Err(Error::usage(
                    "--session binds one member, but several were named",
                ));
            }
        };
        let added = cx.call(AddMembers {
            channel: channel.clone(),
            newcomers,
            traits: self.traits.into(),
        })?;
        added
            .iter()
            .try_for_each(|added| announce(cx, channel, added))
    }
}

pub fn announce(
    cx: &mut Invocation,
    channel: &ChannelName,
    Added { member, is_new }: &Added,
) -> Result<()> {
    let handle = &member.handle;
    match is_new {
        true => cx
            .out
            .result(member, format_args!("added @{handle} to #{channel}"))?,
        false => cx
            .out
            .result(member, format_args!("@{handle} is already in #{channel}"))?,
    }
    cx.out.flush()?;
    match &member.session {
        Some(session)
            if cx
                .call(ListSessions)?
                .iter()
                .all(|known| known.name != *session) =>
        {
            output::warning(&format!(
                "there is no session {session} yet; its messages wait until desk sessions add registers it"
            ));
        }
        None if member.is_agent() => {
            output::hint(&format!(
                "@{handle} has no session: it can post and read, and is never woken"
            ));
        }
        _ => {}
    }
    Ok(())
}
