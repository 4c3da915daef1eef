//! Who a message is for. A pure function of the message and the roster.

pub mod ledger;

use crate::protocol::{Author, Channel, FileName, Handle, Member, Message, Routing, mention};

/// Where in a channel a message stands.
#[derive(Clone, Copy, Debug)]
pub enum Position<'a> {
    Root,
    /// The parent's author is unknown if the parent is gone.
    Reply {
        parent_author: Option<&'a Author>,
    },
    /// What a headless agent answered. `asker` is set if a terminal session is waiting for it.
    Answer {
        asker: Option<&'a Author>,
        is_reply: bool,
    },
}

impl<'a> Position<'a> {
    pub fn new(file: &FileName, parent_author: Option<&'a Author>) -> Self {
        match file {
            FileName::Root => Self::Root,
            FileName::Thread(_) => Self::Reply { parent_author },
        }
    }
}

/// The routing port.
pub trait Router: Send + Sync {
    /// The members that `message` addresses, whether or not they can be woken.
    fn route<'a>(
        &self,
        channel: &'a Channel,
        position: Position<'_>,
        message: &Message,
    ) -> Vec<&'a Member>;
}

/// The default router. Mentioning a member narrows the recipients, mentioning an unknown handle
/// does not, and supervisors get every message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mentions;

impl Router for Mentions {
    fn route<'a>(
        &self,
        channel: &'a Channel,
        position: Position<'_>,
        message: &Message,
    ) -> Vec<&'a Member> {
        let author = &message.author;
        if author.is_desk() {
            return Vec::new();
        }
        let mentioned = mention::find(&message.body).into_iter().map(|mention| mention.handle);
        // A script that posts as the operator still means "no agent" by @human.
        let mentioned: Vec<Handle> = mentioned.filter(|h| h.is_human() || !author.is(h)).collect();
        let to_all = mentioned.iter().any(|handle| handle.is("channel"));
        let narrowed = mentioned.iter().any(|h| h.is_human() || channel.member(h).is_some());
        let from_session = channel.members.iter().any(|m| author.is(&m.handle) && m.has_session());
        let lead = channel.lead().filter(|_| !from_session);

        let implied = |member: &Member| match (position, channel.routing) {
            (Position::Reply { parent_author }, _) => {
                parent_author.is_some_and(|parent| parent.is(&member.handle))
            }
            (Position::Answer { asker, is_reply }, _) => {
                asker.is_some_and(|asker| asker.is(&member.handle))
                    || (to_all && !is_reply && member.is_agent())
            }
            (Position::Root, _) if to_all => member.is_agent(),
            (Position::Root, _) if narrowed => false,
            (Position::Root, Routing::Everyone) => member.is_agent(),
            (Position::Root, Routing::Lead) => {
                lead.is_some_and(|lead| lead.handle == member.handle)
            }
        };
        let others = channel.members.iter().filter(|member| !author.is(&member.handle));
        others.filter(|m| m.supervisor || mentioned.contains(&m.handle) || implied(m)).collect()
    }
}

/// Returns the mentions that look like a typo of a member's handle, each with that handle.
pub fn near_misses<'a>(channel: &'a Channel, body: &str) -> Vec<(Handle, &'a Handle)> {
    let mut strangers: Vec<Handle> = mention::find(body).into_iter().map(|m| m.handle).collect();
    strangers.retain(|handle| !handle.is_reserved() && channel.member(handle).is_none());
    strangers.sort();
    strangers.dedup();
    let nearest = |stranger: &Handle| {
        let typed = stranger.lowercase();
        let allowed = if typed.as_str().len() < 6 { 1 } else { 2 };
        let distance = |h: &Handle| strsim::osa_distance(typed.as_str(), h.lowercase().as_str());
        let handles = channel.members.iter().map(|member| &member.handle);
        handles.min_by_key(|handle| distance(handle)).filter(|handle| distance(handle) <= allowed)
    };
    strangers.into_iter().filter_map(|s| nearest(&s).map(|member| (s, member))).collect()
}
