//! Who is speaking.
//!
//! This guards against accidents. It is no boundary between programs of one user.

use crate::error::Kind;
use crate::protocol::text::shell_word;
use crate::protocol::wire::Identity;
use crate::protocol::{Channel, ChannelName, Handle, Member, SessionName};
use crate::store::Store;
use crate::{Error, Result};

/// `--as`, else the session's member, else the operator.
pub fn resolve<'a>(channel: &'a Channel, identity: &Identity) -> Result<&'a Member> {
    let name = &channel.name;
    let member = match (&identity.handle, &identity.session_id) {
        (Some(handle), _) if handle.is_reserved() && !handle.is_human() => {
            return Err(Error::new(
                Kind::Forbidden,
                format!("@{handle} is reserved: nobody speaks as it"),
            )
            .hint(format!("choose a member: desk members list {name}")));
        }
        (Some(handle), _) => channel.require_member(handle)?,
        (None, Some(session)) if *session == SessionName::any_agent() => {
            return Err(Error::refused("an agent must say who it is").hint("add --as YOUR-HANDLE"));
        }
        (None, Some(session)) => channel.member_of_session(session).ok_or_else(|| {
            Error::refused(format!("session {session} is not a member of #{name}")).hint(format!(
                "name yourself with --as, or add it: desk members add {name} --session {}",
                shell_word(session.as_str())
            ))
        })?,
        (None, None) => channel.require_member(&Handle::human())?,
    };
    match &identity.session_id {
        Some(session) if member.handle.is_human() => {
            Err(Error::new(Kind::Forbidden, format!("session {session} cannot speak as @human"))
                .hint("use your own handle with --as; the operator unsets DESK_SESSION_ID"))
        }
        // Its post would count as one from outside, which no relay or loop limit stops.
        Some(session) if *session == SessionName::any_agent() && member.session.is_none() => {
            Err(Error::new(Kind::Forbidden, format!("an agent cannot speak as @{}", member.handle))
                .hint("use your own handle with --as"))
        }
        _ => Ok(member),
    }
}

/// The channels in which the caller is a member.
pub fn channels(store: &dyn Store, identity: &Identity) -> Result<Vec<ChannelName>> {
    let mut names = store.channels()?;
    names.retain(|name| {
        store.channel(name).is_ok_and(|channel| resolve(&channel, identity).is_ok())
    });
    Ok(names)
}

/// For what would let an agent widen its own bounds. `what` says what cannot be done.
pub fn require_operator(identity: &Identity, what: &str) -> Result<()> {
    match identity.session_id {
        None => Ok(()),
        Some(_) => Err(Error::new(Kind::Forbidden, format!("{what} from inside a session"))
            .hint("the operator does that, from a shell where DESK_SESSION_ID is unset")),
    }
}
