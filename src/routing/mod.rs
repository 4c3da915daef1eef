//! Who a message is for, and whether a limit holds it. These are pure functions.

pub mod limits;
pub mod warnings;

use crate::protocol::message::mention;
use crate::protocol::{Author, Channel, FileName, Handle, Member, Message, Routing};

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
        let mentioned = mention::find(&message.body)
            .into_iter()
            .map(|mention| mention.handle);
        // A script that posts as the operator still means "no agent" by @human.
        let mentioned: Vec<Handle> = mentioned
            .filter(|h| h.is_human() || !author.is(h))
            .collect();
        let to_all = mentioned
            .iter()
            .any(|handle| channel.means_everyone(handle));
        let narrowed = mentioned
            .iter()
            .any(|h| h.is_human() || channel.member(h).is_some());
        let from_session = channel
            .members
            .iter()
            .any(|m| author.is(&m.handle) && m.has_session());
        let lead = channel.lead().filter(|_| !from_session);

        let implied = |member: &Member| match (position, channel.routing) {
            (_, Routing::Direct) => true,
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
        let others = channel
            .members
            .iter()
            .filter(|member| !author.is(&member.handle));
        others
            .filter(|m| m.supervisor || mentioned.contains(&m.handle) || implied(m))
            .collect()
    }
}
