//! Posting a message.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::addressees::Addressees;
use super::{held, lookup};
use crate::fs::ids;
use crate::ops::channel::join;
use crate::ops::context::Context;
use crate::ops::operation::{CallFailure, Caller, Operation};
use crate::protocol::api::wire::{Conditions, Post, Posted};
use crate::protocol::{
    Author, Channel, ChannelName, Conversation, Handle, Line, Member, MessageId,
};
use crate::routing::warnings;
use crate::store::{Attempt, ChannelChange, EngineFiles, Taken};
use crate::{Error, Result};

/// Only the operator may interrupt, because the turn may be the work of another channel.
pub const INTERRUPTING: &str = "turns cannot be interrupted";

/// How long a script may take over one message before it no longer counts as listening.
const HANDLING_TIME: SignedDuration = SignedDuration::from_mins(1);

impl Operation for Post {
    type Reply = Posted;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn needs_operator(&self, _: &Context<'_>) -> Result<Option<&'static str>> {
        Ok(self.interrupt.then_some(INTERRUPTING))
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.server.post(cx, self)
    }

    fn make_repeatable(&mut self, server: &impl Caller) -> Result<()> {
        let prepared = server.call(Prepare {
            conversation: self.conversation(),
            join: self.join,
        })?;
        if self.id.is_none() {
            self.after = prepared.after;
            self.id = Some(ids::message_id()?);
        }
        Ok(())
    }

    fn recover(self, failure: CallFailure) -> Result<Posted> {
        Err(failure.of_post(self.id.as_ref()))
    }
}

/// Checks that the caller may post in a conversation, and writes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepare {
    #[serde(flatten)]
    pub conversation: Conversation,
    #[serde(default)]
    pub join: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepared {
    /// The conversation's last message. A retry's search for its own id stops there.
    pub after: Option<MessageId>,
}

impl Operation for Prepare {
    type Reply = Prepared;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.conversation.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        author(cx, &self.conversation, self.join)?;
        Ok(Prepared {
            after: cx.store.last_id(&self.conversation)?,
        })
    }
}

/// What the checks before a post have found.
pub struct Poster {
    pub handle: Handle,
    /// The channel as it will be once the caller has joined.
    pub channel: Channel,
    /// Who wrote the parent, if the post is a reply.
    parent_author: Option<Author>,
}

/// Checks that the caller may post in a conversation, and writes nothing.
pub fn author(cx: &Context<'_>, to: &Conversation, joins: bool) -> Result<Poster> {
    let mut change = ChannelChange::from(cx.store.channel(&to.channel)?);
    if joins {
        join::add_caller(cx, &mut change)?;
    }
    let handle = cx.author(&change.channel)?.handle.clone();
    Ok(Poster {
        handle,
        parent_author: lookup::parent_author(cx.store, to)?,
        channel: change.channel,
    })
}

/// Writes a post to the store. [`ServerLink::post`] ends here, in the server or outside it.
pub fn append(cx: &Context<'_>, post: &Post) -> Result<Posted> {
    let to = post.conversation();
    let Poster {
        handle: author,
        channel,
        parent_author,
    } = author(cx, &to, post.join)?;
    if post.conditions.key.as_ref().is_some_and(Line::is_empty) {
        return Err(Error::usage("the key is empty").hint("is the variable that holds it set?"));
    }
    let message = ids::message(post.id.clone(), &author, &post.body)?;
    // A post that brings its own id may have landed already, so the store must look for it.
    let attempt = match post.id {
        Some(_) => Attempt::Repeat {
            after: post.after.as_ref(),
        },
        None => Attempt::First,
    };
    // desk writes the message that starts a task's thread.
    let is_on_task = parent_author
        .as_ref()
        .is_some_and(|author| author.is_desk());
    let recipients = Addressees::in_context(cx, &channel)
        .with_parent_author(&to.file, parent_author.clone())
        .of_new(&to.file, &message)?;

    // This is asked before the post, because a wait ends as soon as it has its message.
    let is_waiting = |member: &Member| {
        let has_asked = parent_author
            .as_ref()
            .is_some_and(|asker| asker.is(&member.handle));
        is_in_wait_loop(cx, &to.channel, member) || (has_asked && is_awaited(cx, &to))
    };
    let mut warnings = warnings::of(&channel, &message, &recipients, is_on_task, is_waiting);

    let mut transaction = cx.store.begin(&to.channel)?;
    if post.conditions != Conditions::default() {
        transaction.check(&to, &message, attempt, &post.conditions)?;
    }
    // The check above has joined only a copy of the channel. The real join happens under the lock.
    if post.join {
        let mut change = ChannelChange::from(cx.store.channel(&to.channel)?);
        if join::add_caller(cx, &mut change)? {
            transaction.save(&change)?;
        }
    }
    // The author may have been removed since the check.
    if !transaction.has_member(&author)? {
        return Err(channel.not_a_member(&author));
    }
    let id = transaction.append(&to, &message, attempt, &post.conditions)?;
    transaction.commit()?;
    // A retry under a key has posted nothing, so it has nothing to warn of.
    if id != message.id {
        warnings.clear();
    }

    let woken = recipients.iter().filter(|member| member.is_wakeable());
    let agents = recipients.iter().filter(|member| member.is_agent()).count();
    Ok(Posted {
        wakes: woken.map(|member| member.handle.clone()).collect(),
        warnings,
        may_be_held: channel
            .member(&author)
            .is_some_and(|member| held::may_be_held(cx, &channel, member, agents)),
        ..Posted::new(id, to.file)
    })
}

/// Whether a script is in `wait`, or is probably still handling what its last `wait` has printed.
fn is_in_wait_loop(cx: &Context<'_>, channel: &ChannelName, member: &Member) -> bool {
    let files = EngineFiles::new(cx.home.clone());
    let is_recent = |taken: Taken| taken.at.duration_until(Timestamp::now()) < HANDLING_TIME;
    files.is_waiting(channel, &member.handle) || files.taken(member).is_some_and(is_recent)
}

/// Whether `ask` is waiting for replies in this thread.
fn is_awaited(cx: &Context<'_>, thread: &Conversation) -> bool {
    let question = thread.file.parent();
    question.is_some_and(|id| cx.store.awaits_reply(&thread.channel, id))
}

/// Chooses the id of a post that has none, for a caller who must know it before the post lands.
pub fn with_id(cx: &Context<'_>, mut post: Post) -> Result<(MessageId, Post)> {
    if let Some(id) = post.id.clone() {
        return Ok((id, post));
    }
    let id = ids::message_id()?;
    post.after = cx.store.last_id(&post.conversation())?;
    post.id = Some(id.clone());
    Ok((id, post))
}
