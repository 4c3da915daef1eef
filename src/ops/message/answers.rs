//! Who must answer a question, and which messages are their answers.

use std::collections::BTreeMap;

use super::addressees::Addressees;
use super::post;
use crate::fs::ids;
use crate::ops::context::Context;
use crate::protocol::api::wire::Post;
use crate::protocol::channel::limits::Limit;
use crate::protocol::message::mention;
use crate::protocol::{
    Channel, Conversation, Entry, FileName, Handle, Member, Message, MessageId, Place, SessionName,
};
use crate::store::ledger::{Wake, WakeState};
use crate::store::{Cursor, Filter, Storage, Waiter};
use crate::{Error, Result};

/// Returns the members that the question `post` would wait for, and the record that tells other
/// askers of this wait. Fails if nobody would answer, or if the asker would wait for itself.
pub fn prepare(cx: &Context<'_>, post: &Post) -> Result<(Vec<Member>, Waiter)> {
    let poster = post::author(cx, &post.conversation(), post.join)?;
    let channel = &poster.channel;
    let author = channel.require_member(&poster.handle)?;
    let message = ids::message(None, &author.handle, &post.body)?;
    refuse_only_strangers(channel, &message)?;

    let is_named = |member: &Member| mention::names(&message.body, &member.handle);
    let mut members = Addressees::in_context(cx, channel).of_new(&FileName::Root, &message)?;
    // A member that is not named is awaited only if it can be woken. A supervisor is woken by every
    // message, and is not expected to answer each.
    members.retain(|member| is_named(member) || (member.is_wakeable() && !member.supervisor));

    let mut waiter = Waiter {
        blocked: None,
        awaited: members
            .iter()
            .filter_map(|member| member.session.clone())
            .collect(),
    };
    // A headless agent has one turn at a time, so it can answer nothing while it waits here.
    if cx.home.is_headless(author) {
        waiter.blocked = author.session.clone();
    }
    let names_only_itself = is_named(author) && !members.iter().any(|member| is_named(member));
    if would_deadlock(cx, &waiter)? || names_only_itself {
        let message = "nothing was posted: this question would wait on its own asker";
        return Err(Error::refused(message).hint("ask another member, or use post"));
    }
    if members.is_empty() {
        let name = &channel.name;
        let message = format!("nothing was posted: this would wake nobody in #{name}");
        let hint = format!("name who must answer; see desk members list {name}");
        return Err(Error::refused(message).hint(hint));
    }
    Ok((members.into_iter().cloned().collect(), waiter))
}

/// Fails if the question has mentions, and none of them is a member. Such a question would be
/// routed as if it named nobody, and another member's answer would pass for the one that was meant.
fn refuse_only_strangers(channel: &Channel, message: &Message) -> Result<()> {
    let mentioned = channel.mentioned_in(&message.body);
    let is_known = |handle| channel.means_everyone(handle) || channel.member(handle).is_some();
    if let Some(first) = mentioned.first()
        && !mentioned.iter().any(is_known)
    {
        return Err(channel.not_a_member(first));
    }
    Ok(())
}

/// Whether the asker would wait for itself, directly or by a chain of open questions.
fn would_deadlock(cx: &Context<'_>, waiter: &Waiter) -> Result<bool> {
    if let Some(own) = &cx.identity.session_id
        && waiter.awaited.contains(own)
    {
        return Ok(true);
    }
    let Some(asker) = &waiter.blocked else {
        return Ok(false);
    };

    let mut open = Vec::new();
    if let Some(disk) = cx.store.disk() {
        for name in disk.channels()? {
            open.extend(disk.open_questions(&name)?);
        }
    }
    Ok(all_awaited(waiter, &open).contains(&asker))
}

/// The sessions that `waiter` waits for, those that they wait for in turn, and so on.
fn all_awaited<'a>(waiter: &'a Waiter, open: &'a [Waiter]) -> Vec<&'a SessionName> {
    let mut reached = Vec::new();
    let mut pending: Vec<&SessionName> = waiter.awaited.iter().collect();
    while let Some(session) = pending.pop() {
        if reached.contains(&session) {
            continue;
        }
        reached.push(session);
        for question in open {
            if question.blocked.as_ref() == Some(session) {
                pending.extend(&question.awaited);
            }
        }
    }
    reached
}

/// What has come of a question, for one member.
pub enum Response {
    Answer(Box<Entry>),
    /// The agent had nothing to add.
    Silence,
    /// The member's job failed or was dropped. This has the reason, and the job if the ledger has
    /// it.
    Failure(String, Option<Box<Wake>>),
    /// This limit has kept the member from being asked.
    Held(Handle, Limit),
}

/// Returns the responses that have come to the question `id`, and takes their members out of
/// `awaited`.
pub fn collect(
    cx: &Context<'_>,
    root: &Conversation,
    id: &MessageId,
    awaited: &mut Vec<Member>,
) -> Result<Vec<Response>> {
    // The ledger is read first, so that the answer of a job that it shows as closed is sure to be
    // found.
    let question = Place::new(&FileName::Root, id);
    let wakes = cx.ledger_or_empty().wakes_of(&root.channel, &question)?;
    // desk 0.1.0 kept the ids of answers in a file.
    let old_answer_ids = match cx.store.disk() {
        Some(disk) => disk.old_answer_ids(&root.channel, id)?,
        None => BTreeMap::new(),
    };

    let thread = Conversation::new(&root.channel, Some(id.clone()));
    let mut responses = collect_replies(cx, &thread, awaited)?;
    for member in std::mem::take(awaited) {
        let wake = wakes.iter().find(|wake| wake.member == member.handle);
        let answer_id = match wake {
            Some(wake) => wake.answer.as_ref(),
            None => old_answer_ids.get(&member.handle),
        };
        let response = match find_job_post(cx, root, id, answer_id, wake)? {
            Some(posted) => response_of_post(posted, wake),
            None => wake.and_then(|wake| response_without_post(&member, wake)),
        };
        match response {
            Some(response) => responses.push(response),
            None => awaited.push(member),
        }
    }
    Ok(responses)
}

/// A member's first reply in the question's thread is its answer.
fn collect_replies(
    cx: &Context<'_>,
    thread: &Conversation,
    awaited: &mut Vec<Member>,
) -> Result<Vec<Response>> {
    let mut responses = Vec::new();
    let mut visit = |reply: Entry| {
        let author = &reply.message.author;
        if let Some(index) = awaited.iter().position(|member| author.is(&member.handle)) {
            awaited.remove(index);
            responses.push(Response::Answer(reply.into()));
        }
        Ok(())
    };
    cx.store.read(
        thread,
        &Filter::default(),
        &mut Cursor::default(),
        &mut visit,
    )?;
    Ok(responses)
}

/// A job's answer, or the note of its failure. The agent may have posted its answer itself.
fn find_job_post(
    cx: &Context<'_>,
    root: &Conversation,
    question: &MessageId,
    answer_id: Option<&MessageId>,
    wake: Option<&Wake>,
) -> Result<Option<Entry>> {
    if let Some(answer_id) = answer_id
        && cx.store.has_after(root, answer_id, Some(question))?
    {
        return cx.store.message(root, answer_id);
    }
    let Some(own) = wake.and_then(|wake| wake.own_answer.as_ref()) else {
        return Ok(None);
    };
    let conversation = Conversation::new(&root.channel, own.file.clone());
    cx.store.message(&conversation, &own.id)
}

/// `None` if the member is still awaited.
fn response_of_post(posted: Entry, wake: Option<&Wake>) -> Option<Response> {
    if !posted.message.author.is_desk() {
        return Some(Response::Answer(posted.into()));
    }
    // The server has yet to enter the note of failure, and a retry must come after that.
    if wake.is_some_and(|wake| !wake.has_had_turn) {
        return None;
    }
    let job = wake.cloned().map(Box::new);
    Some(Response::Failure(posted.message.body, job))
}

/// `None` if the member is still awaited.
fn response_without_post(member: &Member, wake: &Wake) -> Option<Response> {
    match wake.state {
        WakeState::Held => match wake.held_by? {
            // The server goes on by itself once the question's file is back.
            Limit::Missing => None,
            limit => Some(Response::Held(member.handle.clone(), limit)),
        },
        WakeState::Closed if wake.failure.is_none() => Some(Response::Silence),
        WakeState::Closed | WakeState::Dropped => {
            let why = format!("the job of @{} was dropped", member.handle);
            Some(Response::Failure(why, Some(wake.clone().into())))
        }
        _ => None,
    }
}
