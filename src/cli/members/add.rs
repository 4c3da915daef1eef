use clap_complete::ArgValueCandidates;

use super::shared::TraitArgs;
use crate::cli::args::ChannelArg;
use crate::cli::invocation::Invocation;
use crate::cli::{complete, output};
use crate::ops::{AddMembers, Added, ListSessions, Newcomer};
use crate::protocol::{ChannelName, SessionName, nearest};
use crate::{Error, Result};

/// Add members to a channel
///
/// A session's name adds a member bound to that session, which is then briefed and woken. The
/// handle is the name as a slug, prefixed with the project folder if that handle is taken. Any
/// other name adds a member that nothing wakes. It can post, read and wait, which suits a cron job or a bot.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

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
        let newcomers = match self.session {
            Some(session) => vec![bound_newcomer(session, &self.names)?],
            None => self.names.into_iter().map(Newcomer::Named).collect(),
        };
        let additions = cx.call(AddMembers {
            channel: channel.clone(),
            newcomers,
            traits: self.traits.into(),
        })?;
        for added in &additions {
            print_added(cx, channel, added)?;
        }
        Ok(())
    }
}

/// With `--session`, a name is the handle that the session gets.
fn bound_newcomer(session: SessionName, names: &[SessionName]) -> Result<Newcomer> {
    let handle = match names {
        [] => None,
        [name] => Some(name.as_str().parse()?),
        _ => {
            return Err(Error::usage(
                "--session binds one member, but several were named",
            ));
        }
    };
    Ok(Newcomer::Session { session, handle })
}

/// Prints that a member was added, and says so if nothing can wake it.
pub fn print_added(cx: &mut Invocation, channel: &ChannelName, added: &Added) -> Result<()> {
    let member = &added.member;
    let handle = &member.handle;
    let line = if added.is_new {
        format!("added @{handle} to #{channel}")
    } else {
        format!("@{handle} is already in #{channel}")
    };
    cx.out.result(member, line)?;
    cx.out.flush()?;

    if let Some(session) = &member.session {
        let sessions = cx.call(ListSessions)?;
        if !sessions.iter().any(|known| known.name == *session) {
            let problem = format!("there is no session {session} yet, so its messages wait");
            let meant = nearest(session.as_str(), sessions.iter().map(|known| &known.name));
            let warning = Error::not_found(problem)
                .hint("desk sessions add registers it")
                .or_meant(meant);
            output::warning(&warning.one_line());
        }
    } else if member.is_agent() {
        let remark =
            format!("@{handle} has no session: it can post, read and wait, and is never woken");
        let sessions = cx.call(ListSessions)?;
        match nearest(
            handle.as_str(),
            sessions.iter().map(|session| &session.name),
        ) {
            Some(meant) => output::warning(&format!("{remark}; did you mean the session {meant}?")),
            None => output::hint(&remark),
        }
    }
    Ok(())
}
