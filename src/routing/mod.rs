//! Who a message is for, and whether a limit holds it. These are pure functions.

pub mod limits;
pub mod warnings;

use crate::protocol::{Author, Channel, FileName, Handle, Member, Message, Routing};

/// What kind of post a message is, which decides who gets it without a mention.
#[derive(Clone, Copy, Debug)]
pub enum Position<'a> {
    /// A post in the main conversation.
    Root,
    /// A post in a thread. `parent_author` wrote the message that starts the thread, and is `None`
    /// if that message is gone.
    Reply { parent_author: Option<&'a Author> },
    /// A headless agent's answer to a job. `asker` is `None` if the job came from another headless
    /// agent, which only a mention wakes. `is_reply` says that the answer is in a thread.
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

/// Chooses the recipients of a message. An embedding program can replace this.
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
        let addressing = Addressing::new(channel, message);
        let mut recipients = Vec::new();
        for member in &channel.members {
            if author.is(&member.handle) {
                continue;
            }
            if member.supervisor
                || addressing.mentioned.contains(&member.handle)
                || addressing.reaches_without_mention(member, position)
            {
                recipients.push(member);
            }
        }
        recipients
    }
}

/// What a message's mentions and its author say about its recipients.
struct Addressing<'a> {
    routing: Routing,
    mentioned: Vec<Handle>,
    mentions_everyone: bool,
    /// The message mentions a member or the operator, and not only unknown handles.
    mentions_member: bool,
    /// The author is a member with a session, such as an agent, and not a person or a plain script.
    is_from_session: bool,
    lead: Option<&'a Member>,
}

impl<'a> Addressing<'a> {
    fn new(channel: &'a Channel, message: &Message) -> Self {
        let author = &message.author;
        // An author's mention of itself is ignored, except that a script which posts as the
        // operator still means "no agent" by @human.
        let mut mentioned = channel.mentioned_in(&message.body);
        mentioned.retain(|handle| handle.is_human() || !author.is(handle));

        Self {
            routing: channel.routing,
            mentions_everyone: mentioned
                .iter()
                .any(|handle| channel.means_everyone(handle)),
            mentions_member: mentioned
                .iter()
                .any(|handle| handle.is_human() || channel.member(handle).is_some()),
            is_from_session: channel
                .members
                .iter()
                .any(|member| author.is(&member.handle) && member.has_session()),
            lead: channel.lead(),
            mentioned,
        }
    }

    /// Whether the message is for a member that it does not mention by name.
    fn reaches_without_mention(&self, member: &Member, position: Position<'_>) -> bool {
        if self.routing == Routing::Direct {
            return true;
        }
        match position {
            Position::Reply { parent_author } => {
                parent_author.is_some_and(|parent| parent.is(&member.handle))
            }
            Position::Answer { asker, is_reply } => {
                let is_asker = asker.is_some_and(|asker| asker.is(&member.handle));
                is_asker || (self.mentions_everyone && !is_reply && member.is_agent())
            }
            Position::Root if self.mentions_everyone => member.is_agent(),
            Position::Root if self.mentions_member => false,
            Position::Root if self.routing == Routing::Everyone => member.is_agent(),
            // Under lead routing, an agent's post with no mention wakes nobody. Otherwise each
            // remark of a member would cost the lead a turn.
            Position::Root => {
                let is_lead = self.lead.is_some_and(|lead| lead.handle == member.handle);
                is_lead && !self.is_from_session
            }
        }
    }
}
