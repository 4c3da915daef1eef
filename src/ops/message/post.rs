//! Posting a message.

use serde::{Deserialize, Serialize};

use super::addressees::Addressees;
use super::lookup;
use crate::fs::ids;
use crate::ops::channel::join;
use crate::ops::context::Context;
use crate::ops::operation::{CallFailure, Caller, Operation};
use crate::protocol::wire::{Conditions, Post, Posted};
use crate::protocol::{
    Author, Channel, ChannelName, Conversation, Handle, Line, Member, Message, MessageId, mention,
};
use crate::routing::ledger::Ledger;
use crate::store::{Attempt, ChannelChange};
use crate::{Error, Result, routing};

impl Operation for Post {
    type Reply = Posted;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.server.post(cx, self)
    }

    fn make_repeatable(&mut self, server: &impl Caller) -> Result<()> {
        let prepared =
            server.call(Prepare { conversation: self.conversation(), join: self.join })?;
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
        Ok(Prepared { after: cx.store.last_id(&self.conversation)? })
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
    let Poster { handle: author, channel, parent_author } = author(cx, &to, post.join)?;
    if post.conditions.key.as_ref().is_some_and(Line::is_empty) {
        return Err(Error::usage("the key is empty").hint("is the variable that holds it set?"));
    }
    let message = ids::message(post.id.clone(), &author, &post.body)?;
    let attempt = match post.id {
        Some(_) => Attempt::Repeat { after: post.after.as_ref() },
        None => Attempt::First,
    };
    let recipients = Addressees::new(cx.home, cx.parts, &channel)
        .knowing(&to.file, parent_author)
        .of(&Ledger::default(), &to.file, &message)?;

    let mut transaction = cx.store.begin(&to.channel)?;
    if post.conditions != Conditions::default() {
        transaction.check(&to, &message, attempt, &post.conditions)?;
    }
    if post.join {
        let mut change = ChannelChange::from(cx.store.channel(&to.channel)?);
        if join::add_caller(cx, &mut change)? {
            transaction.save(&change)?;
        }
    }
    if !transaction.has_member(&author)? {
        return Err(channel.not_a_member(&author));
    }
    let id = transaction.append(&to, &message, attempt, &post.conditions)?;
    transaction.commit()?;

    let woken = recipients.iter().filter(|member| member.is_wakeable());
    Ok(Posted {
        wakes: woken.map(|member| member.handle.clone()).collect(),
        warnings: warnings(&channel, &message, &recipients),
        id,
        file: to.file,
    })
}

fn warnings(channel: &Channel, message: &Message, recipients: &[&Member]) -> Vec<String> {
    let name = &channel.name;
    let near_misses = routing::near_misses(channel, &message.body).into_iter();
    let mut warnings: Vec<String> = near_misses
        .map(|(typed, member)| {
            format!("@{typed} is not a member of #{name}; did you mean @{member}?")
        })
        .collect();
    let calls_operator = || mention::find(&message.body).iter().any(|m| m.handle.is_human());
    if !recipients.iter().any(|m| m.is_wakeable() || !m.is_agent()) && !calls_operator() {
        let why = |member: &&Member| {
            format!(
                "@{} {}",
                member.handle,
                if member.muted { "is muted" } else { "has no session" }
            )
        };
        let reasons: Vec<String> = recipients.iter().take(5).map(why).collect();
        warnings.push(match reasons.is_empty() {
            true if channel.members.iter().any(|m| m.muted)
                && channel.members.iter().all(|m| !m.is_wakeable()) =>
            {
                format!("this message wakes nobody: every session in #{name} is muted")
            }
            true => format!("this message reaches nobody: it addresses no other member of #{name}"),
            false => format!("this message wakes nobody: {}", reasons.join(", ")),
        });
    }
    warnings
}
