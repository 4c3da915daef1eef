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
use crate::protocol::message::receipt::Receipt;
use crate::protocol::{ChannelName, Conversation, Handle, Member, MessageId};
use crate::store::ledger::{Wake, WakeState};
use crate::{Error, Result};

/// A job can end with no post, and the ledger then changes without a file event in the channel.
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
        let Self { post, any, timeout } = self;
        let root = post.conversation();
        if post.thread.is_some() {
            return Err(Error::refused(
                "a question is answered in its thread, so it cannot stand in one",
            ));
        }
        let post = Post {
            interrupt: false,
            ..post
        };
        let (mut awaited, waiter) = answers::prepare(cx, &post)?;
        let (own_id, post) = post::with_id(cx, post)?;
        let alarm = Alarm::new(cx.store, Some(&root.channel), Some(timeout));
        let open = |id: &MessageId| {
            cx.store
                .disk()
                .map(|disk| disk.open_question(&root.channel, id, &waiter))
                .transpose()
        };
        // This comes before the post, so that its notice says where to answer.
        let _open = open(&own_id)?;
        let landed = alarm.within(|| cx.server.post(cx, post))?;
        let id = &landed.id.clone();
        // A retry under a key waits for the first try's message.
        let _reopened = open(id)?;
        let is_retry = *id != own_id;
        sink.preface(Preface::Posted(landed))?;
        if is_retry {
            ask_again(cx, &root, id, &awaited)?;
        }

        let mut failures = Vec::new();
        let mut held = Vec::new();
        loop {
            let mut left = awaited.clone();
            let found = answers::collect(cx, &root, id, &mut left);
            let responses = absence::outlast(cx.store, &root.channel, true, found)?;
            if responses.is_some() {
                awaited = left;
            }
            for response in responses.into_iter().flatten() {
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
                return verdict(&root.channel, failures, &held);
            } else if !alarm.sleep_at_most(LEDGER_POLL) {
                let target = MessageRef {
                    channel: root.channel.clone(),
                    thread: None,
                    id: id.clone(),
                };
                return Err(timed_out(
                    &root,
                    id,
                    &awaited,
                    &cx.server.receipts(cx, &target)?,
                ));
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

/// Under a key, a question whose jobs have failed is asked again.
fn ask_again(
    cx: &Context<'_>,
    root: &Conversation,
    id: &MessageId,
    awaited: &[Member],
) -> Result<()> {
    let responses = answers::collect(cx, root, id, &mut awaited.to_vec())?.into_iter();
    let failed = responses.filter_map(|it| {
        if let Response::Failure(_, job) = it {
            job
        } else {
            None
        }
    });
    let channel = cx.store.channel(&root.channel)?;
    let asker = cx.member(&channel)?;
    // Only a person undoes a drop, and nobody who can be woken renews a round.
    let is_open = |job: &Wake| job.state != WakeState::Dropped || !asker.is_agent();
    let failed: Vec<Wake> = failed.map(|job| *job).filter(is_open).collect();
    if !failed.is_empty() {
        let is_by_agent = held::can_be_woken(cx, &channel, asker);
        cx.home
            .or_report(release::retry(cx, &root.channel, &failed, is_by_agent));
    }
    Ok(())
}

fn verdict(
    channel: &ChannelName,
    mut failures: Vec<String>,
    held: &[(Handle, Limit)],
) -> Result<()> {
    let Some((_, limit)) = held.first() else {
        return if failures.is_empty() {
            Ok(())
        } else {
            Err(Error::new(Kind::NoAnswer, failures.join("; ")))
        };
    };
    let members: Vec<Handle> = held.iter().map(|(member, _)| member.clone()).collect();
    failures.push(format!(
        "not asked: {}, because {limit}",
        Handle::list(&members)
    ));
    Err(Error::new(Kind::NoAnswer, failures.join("; "))
        .hint(format!("to ask them: desk channels continue {channel}")))
}

fn timed_out(
    root: &Conversation,
    id: &MessageId,
    awaited: &[Member],
    receipts: &[Receipt],
) -> Error {
    let describe = |member: &Member| {
        let why = match receipts
            .iter()
            .find(|receipt| receipt.member == member.handle)
        {
            Some(receipt) if receipt.answer_id.is_some() => {
                "it posted, but not in the thread".into()
            }
            Some(Receipt {
                state,
                reason: Some(reason),
                ..
            }) => format!("{state}: {reason}"),
            Some(receipt) => receipt.state.to_string(),
            None => "it has left the channel".into(),
        };
        format!("@{} ({why})", member.handle)
    };
    let missing: Vec<String> = awaited.iter().map(describe).collect();
    Error::new(
        Kind::TimedOut,
        format!("timed out waiting for {}", missing.join(", ")),
    )
    .hint(format!(
        "answers may still come: desk channels read {} {id}",
        root.channel
    ))
}
