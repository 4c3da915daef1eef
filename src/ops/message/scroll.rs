//! Reading for a screen that scrolls, and marks as read what has been in view.

use super::react;
use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::{ChannelName, Conversation, Member, MessageId};
use crate::store::Reactions;
use crate::store::{Cursor, Excerpt, Spot};

/// Up to `reach` messages on either side of a spot. The reply is `None` if that message is gone.
pub struct ReadExcerpt {
    pub conversation: Conversation,
    pub spot: Spot,
    pub reach: usize,
}

impl Operation for ReadExcerpt {
    type Reply = Option<Excerpt>;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.conversation.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let Conversation { channel, file } = &self.conversation;
        let mut excerpt = cx
            .store
            .excerpt(&self.conversation, &self.spot, self.reach)?;
        // A thread starts with its parent.
        if let (Some(excerpt), Some(parent)) = (&mut excerpt, file.parent())
            && !excerpt.has_earlier
        {
            excerpt
                .entries
                .splice(..0, cx.store.message(&Conversation::root(channel), parent)?);
        }
        let reactions = Reactions::new(cx.home);
        reactions.in_one_snapshot(&mut || {
            for entry in excerpt.iter_mut().flat_map(|excerpt| &mut excerpt.entries) {
                entry.reactions = react::shown(cx.home, &reactions, entry);
            }
        });
        Ok(excerpt)
    }
}

/// The caller's member and the last message that it has read, or `None` if the caller is no member.
pub struct FindReader(pub Conversation);

impl Operation for FindReader {
    type Reply = Option<(Member, Option<MessageId>)>;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let channel = cx.store.channel(&self.0.channel)?;
        let Ok(me) = cx.member(&channel) else {
            return Ok(None);
        };
        let last_read = cx.store.cursor(&channel.name, me)?.last_read(&self.0.file);
        Ok(Some((me.clone(), last_read)))
    }
}

/// Marks a conversation as read, up to and including one message.
pub struct MarkRead {
    pub conversation: Conversation,
    pub id: MessageId,
}

impl Operation for MarkRead {
    type Reply = ();

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.conversation.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let channel = cx.store.channel(&self.conversation.channel)?;
        let to = cx.store.cursor_after(&self.conversation, &self.id)?;
        cx.store
            .mark_read(&channel.name, cx.member(&channel)?, &Cursor::default(), &to)
    }
}

/// Whether a conversation that was there, and is missing now, may come back.
pub struct MayReturn(pub Conversation);

impl Operation for MayReturn {
    type Reply = bool;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let Conversation { channel, file } = &self.0;
        let is_deleted = |parent| cx.store.was_deleted(&Conversation::root(channel), parent);
        let was_seen = true;
        Ok(cx.store.may_return(channel, was_seen) && !file.parent().is_some_and(is_deleted))
    }
}
