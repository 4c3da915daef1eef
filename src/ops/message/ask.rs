//! Posting a question, and waiting for the answers to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alarm::Alarm;
use super::answers::{self, Awaited};
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::context::Context;
use crate::ops::operation::{CallFailure, Caller, Operation, Stream};
use crate::ops::sink::Sink;
use crate::protocol::queries::Preface;
use crate::protocol::receipt::Receipt;
use crate::protocol::wire::{Post, Target};
use crate::protocol::{ChannelName, Conversation, MessageId};
use crate::{Error, Result};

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
        let (mut awaited, waiter) = answers::prepare(cx, &post)?;
        let alarm = Alarm::new(cx.store, Some(&root.channel), Some(timeout));
        let open = |id: &MessageId| {
            cx.store.disk().map(|disk| disk.open_question(&root.channel, id, &waiter)).transpose()
        };
        let (own_id, after) = match post.id.clone() {
            Some(id) => (id, post.after.clone()),
            None => (ids::message_id()?, cx.store.last_id(&root)?),
        };
        // This comes before the post, so that its notice says where to answer.
        let _open = open(&own_id)?;
        let landed = cx.server.post(cx, Post { id: Some(own_id), after, ..post.clone() })?;
        let id = &landed.id.clone();
        // A retry under a key waits for the first try's message.
        let _reopened = open(id)?;
        sink.preface(Preface::Posted(landed))?;

        let keep_jobs = |awaited: &mut [Awaited]| match post.conditions.key {
            Some(_) => answers::share_jobs(cx, &root.channel, id, awaited),
            None => Ok(()),
        };
        let mut failures = Vec::new();
        loop {
            keep_jobs(&mut awaited)?;
            let outcomes = answers::collect(cx, &root, id, &mut awaited)?;
            // A quick job may have come and gone in between.
            keep_jobs(&mut awaited)?;
            for outcome in outcomes {
                match outcome {
                    Ok(answer) if any => return sink.show(&answer),
                    Ok(answer) => sink.show(&answer)?,
                    Err(error) => failures.push(error.message),
                }
            }
            sink.flush()?;
            if awaited.is_empty() && failures.is_empty() {
                return Ok(());
            } else if awaited.is_empty() {
                return Err(Error::new(Kind::NoAnswer, failures.join("; ")));
            } else if !alarm.sleep() {
                let target = Target { channel: root.channel.clone(), thread: None, id: id.clone() };
                return Err(timed_out(&root, id, &awaited, &cx.server.receipts(cx, &target)?));
            }
        }
    }

    fn make_repeatable(&mut self, server: &impl Caller) -> Result<()> {
        self.post.make_repeatable(server)
    }

    fn resumed(&self, elapsed: Duration) -> Option<Self> {
        Some(Self { timeout: self.timeout.saturating_sub(elapsed), ..self.clone() })
    }

    fn explain(&self, failure: CallFailure) -> Error {
        failure.of_post(self.post.id.as_ref())
    }
}

fn timed_out(
    root: &Conversation,
    id: &MessageId,
    awaited: &[Awaited],
    receipts: &[Receipt],
) -> Error {
    let describe = |Awaited { member, .. }: &Awaited| {
        let why = match receipts.iter().find(|receipt| receipt.member == member.handle) {
            Some(receipt) if receipt.answer_id.is_some() => {
                "it posted, but not in the thread".into()
            }
            Some(Receipt { state, reason: Some(reason), .. }) => format!("{state}: {reason}"),
            Some(receipt) => receipt.state.to_string(),
            None => "it has left the channel".into(),
        };
        format!("@{} ({why})", member.handle)
    };
    let missing: Vec<String> = awaited.iter().map(describe).collect();
    Error::new(Kind::TimedOut, format!("timed out waiting for {}", missing.join(", ")))
        .hint(format!("answers may still come: desk channels read {} {id}", root.channel))
}
