//! Posting a question, and waiting for the answers to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alarm::Alarm;
use super::answers::{self, Response};
use super::{absence, held, post, release};
use crate::error::Kind;
use crate::ops::context::Context;
use crate::ops::operation::{CallFailure, Caller, Operation, Stream};
use crate::ops::sink::Sink;
use crate::protocol::api::queries::Preface;
use crate::protocol::api::wire::{MessageRef, Post};
use crate::protocol::channel::limits::Limit;
use crate::protocol::message::receipt::{Receipt, ReceiptState};
use crate::protocol::{ChannelName, Conversation, Handle, Member, MessageId};
use crate::store::ledger::WakeState;
use crate::{Error, Result};

/// How often the ledger is read. A job can end with no post, and then no file event in the channel
/// would end the sleep.
const LEDGER_POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    #[serde(flatten)]
    pub post: Post,
    /// The first answer will do.
    #[serde(default)]
    pub any: bool,
    pub timeout: Duration,
}

impl Stream for Question {
    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.post.channel]
    }

    fn run(self, cx: &Context<'_>, sink: &mut dyn Sink) -> Result<()> {
        let Self {
            mut post,
            any,
            timeout,
        } = self;
        let root = post.conversation();
        if post.thread.is_some() {
            return Err(Error::refused(
                "a question is answered in its thread, so it cannot stand in one",
            ));
        }
        post.interrupt = false;
        let (mut awaited, waiter) = answers::prepare(cx, &post)?;
        let (own_id, post) = post::with_id(cx, post)?;
        let alarm = Alarm::new(cx.store, Some(&root.channel), Some(timeout));

        let mark_open = |id: &MessageId| match cx.store.disk() {
            Some(disk) => disk.open_question(&root.channel, id, &waiter).map(Some),
            None => Ok(None),
        };
        // The question counts as open for as long as this guard lives. It is marked before it is
        // posted, so that its notice tells the recipients where to answer.
        let _open_mark = mark_open(&own_id)?;
        let posted = alarm.within(|| cx.server.post(cx, post))?;
        // A retry under a key has the id of the first try's message, and waits for that one.
        let id = posted.id.clone();
        let _open_mark_of_first_try = mark_open(&id)?;
        sink.preface(Preface::Posted(posted))?;
        let is_retry = id != own_id;
        if is_retry {
            ask_again(cx, &root, &id, &awaited)?;
        }

        let mut failures = Vec::new();
        let mut held = Vec::new();
        loop {
            for response in poll_responses(cx, &root, &id, &mut awaited)? {
                match response {
                    Response::Answer(answer) if any => return sink.show(&answer),
                    Response::Answer(answer) => sink.show(&answer)?,
                    Response::Silence => {}
                    Response::Failure(why, _) => failures.push(why),
                    Response::Held(member, limit) => held.push((member, limit)),
                }
            }
            sink.flush()?;

            if awaited.is_empty() {
                return require_all_answered(&root.channel, failures, &held);
            }
            if !alarm.sleep_at_most(LEDGER_POLL) {
                let question = MessageRef {
                    channel: root.channel.clone(),
                    thread: None,
                    id: id.clone(),
                };
                let receipts = cx.server.receipts(cx, &question)?;
                return Err(timed_out(&root, &id, &awaited, &receipts));
            }
        }
    }

    fn make_repeatable(&mut self, server: &impl Caller) -> Result<()> {
        self.post.make_repeatable(server)
    }

    fn resumed(&self, elapsed: Duration) -> Option<Self> {
        Some(Self {
            timeout: self.timeout.saturating_sub(elapsed),
            ..self.clone()
        })
    }

    fn explain(&self, failure: CallFailure) -> Error {
        failure.of_post(self.post.id.as_ref())
    }
}

/// Like [`answers::collect`], but finds nothing while the channel is missing for a moment.
fn poll_responses(
    cx: &Context<'_>,
    root: &Conversation,
    id: &MessageId,
    awaited: &mut Vec<Member>,
) -> Result<Vec<Response>> {
    let mut still_awaited = awaited.clone();
    let collected = answers::collect(cx, root, id, &mut still_awaited);
    let Some(responses) = absence::unless_away_since_seen(cx.store, &root.channel, collected)?
    else {
        return Ok(Vec::new());
    };
    *awaited = still_awaited;
    Ok(responses)
}

/// Retries the failed jobs of a question that was posted before under the same key. Otherwise the
/// second `ask` would only report the first one's failure again.
fn ask_again(
    cx: &Context<'_>,
    root: &Conversation,
    id: &MessageId,
    awaited: &[Member],
) -> Result<()> {
    let mut failed = Vec::new();
    for response in answers::collect(cx, root, id, &mut awaited.to_vec())? {
        if let Response::Failure(_, Some(job)) = response {
            failed.push(*job);
        }
    }

    let channel = cx.store.channel(&root.channel)?;
    let asker = cx.member(&channel)?;
    // Only a person undoes a drop.
    if asker.is_agent() {
        failed.retain(|job| job.state != WakeState::Dropped);
    }
    if failed.is_empty() {
        return Ok(());
    }

    // A member that can be woken must not renew its own round.
    let is_by_agent = held::can_be_woken(cx, &channel, asker);
    let retried = release::retry(cx, &root.channel, &failed, is_by_agent);
    cx.home.or_report(retried);
    Ok(())
}

fn require_all_answered(
    channel: &ChannelName,
    mut failures: Vec<String>,
    held: &[(Handle, Limit)],
) -> Result<()> {
    if let Some((_, limit)) = held.first() {
        let members: Vec<Handle> = held.iter().map(|(member, _)| member.clone()).collect();
        let members = Handle::list(&members);
        failures.push(format!("not asked: {members}, because {limit}"));
        let error = Error::new(Kind::NoAnswer, failures.join("; "));
        return Err(error.hint(format!("to ask them: desk channels continue {channel}")));
    }
    if !failures.is_empty() {
        return Err(Error::new(Kind::NoAnswer, failures.join("; ")));
    }
    Ok(())
}

fn timed_out(
    root: &Conversation,
    id: &MessageId,
    awaited: &[Member],
    receipts: &[Receipt],
) -> Error {
    let mut missing = Vec::new();
    for Member { handle, .. } in awaited {
        let receipt = receipts.iter().find(|receipt| receipt.member == *handle);
        missing.push(format!("@{handle} ({})", why_unanswered(receipt)));
    }
    let message = format!("timed out waiting for {}", missing.join(", "));
    let channel = &root.channel;
    let hint = format!("answers may still come: desk channels read {channel} {id}");
    Error::new(Kind::TimedOut, message).hint(hint)
}

fn why_unanswered(receipt: Option<&Receipt>) -> String {
    let Some(receipt) = receipt else {
        return "it has left the channel".into();
    };
    if receipt.answer_id.is_some() {
        return "it posted, but not in the thread".into();
    }
    if receipt.state == ReceiptState::Read {
        return "it has read the question, and has not answered".into();
    }
    match &receipt.reason {
        Some(reason) => format!("{}: {reason}", receipt.state),
        None => receipt.state.to_string(),
    }
}
