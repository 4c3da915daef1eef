//! Editing and deleting a message.

use serde::{Deserialize, Serialize};

use super::lookup::{self, FindMessage};
use crate::error::Kind;
use crate::ops::context::Context;
use crate::ops::operation::{CallFailure, Caller, Operation};
use crate::protocol::api::wire::MessageRef;
use crate::protocol::{Body, ChannelName, Conversation, Entry, Message, MessageId};
use crate::store::Transaction;
use crate::store::tasks::Boards;
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    #[serde(flatten)]
    pub target: MessageRef,
    pub body: Body,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delete {
    #[serde(flatten)]
    pub target: MessageRef,
    /// Needed to delete a message that has replies.
    #[serde(default, rename = "withThread")]
    pub with_thread: bool,
    /// The message, as it was seen before a request that may be repeated.
    #[serde(skip)]
    found: Option<Entry>,
}

impl Delete {
    pub fn new(target: MessageRef, with_thread: bool) -> Self {
        Self {
            target,
            with_thread,
            found: None,
        }
    }
}

/// The message after an edit, or before a delete.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Changed {
    pub message: Entry,
}

/// Checks that the caller may change the message.
fn require_author(cx: &Context<'_>, entry: &Entry) -> Result<()> {
    let channel = cx.store.channel(&entry.conversation.channel)?;
    let actor = &cx.author(&channel)?.handle;
    let Message { id, author, .. } = &entry.message;
    if !actor.is_human() && !author.is(actor) {
        let message =
            format!("@{actor} cannot change {id}: only its author, @{author}, or @human can");
        return Err(Error::new(Kind::Forbidden, message));
    }
    Ok(())
}

/// Finds the message, and opens a transaction in which to change it. Fails unless the caller may
/// change it and `check` passes.
///
/// The checks run before the channel is locked, and again under the lock, since the message may
/// have changed in between.
fn begin_change<'a>(
    cx: &Context<'a>,
    target: &MessageRef,
    check: impl Fn(&Entry) -> Result<()>,
) -> Result<(Box<dyn Transaction + 'a>, Entry)> {
    let check = |entry: &Entry| require_author(cx, entry).and_then(|()| check(entry));
    let found = lookup::message(cx.store, &target.conversation(), &target.id)?;
    check(&found)?;
    let transaction = cx.store.begin(&target.channel)?;
    let entry = transaction.message(&found.conversation, &target.id)?;
    let entry = entry.ok_or_else(|| found.conversation.no_such_message(&target.id))?;
    check(&entry)?;
    Ok((transaction, entry))
}

/// A board's log may have a copy of the message's text, which must not outlive an edit or a delete.
/// `new_body` is `None` if the message has been deleted.
fn update_board_copy(cx: &Context<'_>, old: &Entry, new_body: Option<&Body>) {
    let Some(disk) = cx.store.disk() else {
        return;
    };
    let redacted = Boards::of(disk).and_then(|boards| boards.redact(old, new_body));
    // A server may have told the fleet of the change already, while the log had the old text.
    if cx.home.or_report(redacted) == Some(true) {
        cx.home
            .or_report(disk.revise_again(&old.conversation, &old.message.id));
    }
}

/// Changes a message's text, whoever has written it.
pub(crate) fn rewrite(
    cx: &Context<'_>,
    at: &Conversation,
    id: &MessageId,
    body: &Body,
) -> Result<()> {
    let mut transaction = cx.store.begin(&at.channel)?;
    let entry = transaction.message(at, id)?;
    let entry = entry.ok_or_else(|| at.no_such_message(id))?;
    transaction.edit(at, id, body)?;
    transaction.commit()?;
    update_board_copy(cx, &entry, Some(body));
    Ok(())
}

impl Operation for Edit {
    type Reply = Changed;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.target.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let (mut transaction, mut entry) = begin_change(cx, &self.target, |_| Ok(()))?;
        transaction.edit(&entry.conversation, &self.target.id, &self.body)?;
        transaction.commit()?;
        update_board_copy(cx, &entry, Some(&self.body));
        entry.message.body = self.body.to_string();
        Ok(Changed { message: entry })
    }
}

impl Operation for Delete {
    type Reply = Changed;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.target.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let id = &self.target.id;
        let refuse_losing_replies = |entry: &Entry| {
            if entry.replies > 0 && !self.with_thread {
                return Err(
                    Error::refused(format!("{id} has a thread, which would go with it"))
                        .hint("to delete both, add --yes"),
                );
            }
            Ok(())
        };
        let (mut transaction, entry) = begin_change(cx, &self.target, refuse_losing_replies)?;
        transaction.delete(&entry.conversation, id)?;
        transaction.commit()?;
        update_board_copy(cx, &entry, None);
        Ok(Changed { message: entry })
    }

    fn make_repeatable(&mut self, server: &impl Caller) -> Result<()> {
        self.found = Some(server.call(FindMessage(self.target.clone()))?);
        Ok(())
    }

    fn recover(self, failure: CallFailure) -> Result<Changed> {
        match (failure, self.found) {
            // The try whose reply was lost has deleted it.
            (CallFailure::RefusedRepeat(error), Some(message)) if error.kind == Kind::NotFound => {
                Ok(Changed { message })
            }
            (failure, _) => Err(failure.into()),
        }
    }
}
