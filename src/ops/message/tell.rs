//! Telling sessions something with no channel to set up. Each gets a channel of its own with the
//! operator.

use crate::error::Kind;
use crate::ops::channel::manage::CreateChannel;
use crate::ops::channel::members;
use crate::ops::channel::newcomer::{MemberChanges, Newcomer};
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::stop::Whom;
use crate::protocol::api::wire::{Post, Posted};
use crate::protocol::{
    Body, Channel, ChannelName, Handle, Line, Member, Routing, SessionName, text,
};
use crate::store::EngineFiles;
use crate::{Error, Result};

/// Leaves room in a channel's name for the prefix and a hash.
const MAX_SLUG: usize = 48;

pub struct Tell {
    pub whom: Whom,
    pub body: Body,
    pub interrupt: bool,
}

#[derive(Clone, Debug)]
pub struct Told {
    pub session: SessionName,
    pub channel: ChannelName,
    pub posted: Posted,
}

impl Operation for Tell {
    type Reply = Vec<Told>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let mut sessions = self.whom.sessions(cx)?;
        sessions.retain(|session| !session.name.is_assistant());
        if sessions.is_empty() {
            return Err(Error::not_found("there is no session to tell").hint("see desk status"));
        }
        let pauses = EngineFiles::new(cx.home.clone())
            .pauses()
            .unwrap_or_default();
        let mut told = Vec::new();
        for session in sessions.into_iter().map(|session| session.name) {
            let channel = direct_channel(cx, &session)?;
            let post = Post {
                interrupt: self.interrupt,
                ..Post::new(channel.clone(), self.body.clone())
            };
            let mut posted = cx.call(post)?;
            if pauses.iter().any(|pause| pause.session_id == session) {
                let name = text::shell_word(session.as_str());
                posted.warnings.push(format!(
                    "{session} is paused, and gets this after: desk resume {name}"
                ));
            }
            told.push(Told {
                session,
                channel,
                posted,
            });
        }
        Ok(told)
    }
}

/// Finds or makes the channel in which only the operator and this session are.
fn direct_channel(cx: &Context<'_>, session: &SessionName) -> Result<ChannelName> {
    let slug = Handle::slug(session.as_str()).filter(Handle::is_available);
    let handle = match slug {
        Some(handle) => handle,
        None => "agent".parse()?,
    };
    let stem: String = handle
        .as_str()
        .replace('_', "-")
        .chars()
        .take(MAX_SLUG)
        .collect();
    let hash = text::digest(session.as_str().as_bytes()) as u32;
    // Another channel may have the plain name, so the second choice adds a hash of the session's
    // name.
    for name in [format!("dm-{stem}"), format!("dm-{stem}-{hash:08x}")] {
        let name: ChannelName = name.parse()?;
        let channel = find_or_create(cx, &name, session)?;
        if !is_direct_with(&channel, session) {
            continue;
        }
        if channel.member_of_session(session).is_none() {
            let newcomer = Newcomer::Session {
                session: session.clone(),
                handle: Some(handle),
            };
            members::add(cx, &name, &[newcomer], &MemberChanges::default())?;
        }
        return Ok(name);
    }
    Err(Error::refused(format!(
        "#dm-{stem} is taken, so {session} cannot have a channel of its own"
    ))
    .hint("post in a channel that it is a member of"))
}

fn find_or_create(cx: &Context<'_>, name: &ChannelName, session: &SessionName) -> Result<Channel> {
    match cx.store.channel(name) {
        Err(error) if error.kind == Kind::NotFound => {}
        found => return found,
    }
    let created = cx.call(CreateChannel {
        channel: name.clone(),
        goal: Line::lossy(&format!("The operator and {session} talk directly")),
        routing: Routing::Direct,
    });
    // Another command may have made it first, so a failure counts only if it is still missing.
    let found = cx.store.channel(name);
    found.map_err(|missing| created.err().unwrap_or(missing))
}

fn is_direct_with(channel: &Channel, session: &SessionName) -> bool {
    let is_stranger =
        |member: &Member| member.is_agent() && member.session.as_ref() != Some(session);
    channel.routing == Routing::Direct && !channel.members.iter().any(is_stranger)
}
