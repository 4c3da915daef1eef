//! Posts a question, and waits for the answers to it.

use super::answers::{self, Awaited};
use super::reader::Sink;
use super::status::Receipt;
use super::wait::Alarm;
use crate::error::Kind;
use crate::fs::ids;
use crate::protocol::queries::{Preface, Question};
use crate::protocol::wire::{Post, Posted};
use crate::protocol::{Conversation, MessageId};
use crate::store::{Disk, Store};
use crate::{Error, Result};

/// What needs the server, as a command or the server itself reaches it.
pub trait PostOffice {
    fn post(&self, post: Post) -> Result<Posted>;
    fn receipts(&self, at: &Conversation, id: &MessageId) -> Result<Vec<Receipt>>;
}

pub fn ask(
    disk: &Disk,
    office: &dyn PostOffice,
    Question { post, any, timeout }: Question,
    sink: &mut dyn Sink,
) -> Result<()> {
    let root = post.conversation();
    if post.thread.is_some() {
        return Err(Error::refused(
            "a question is answered in its thread, so it cannot stand in one",
        ));
    }
    let (mut awaited, question) = answers::prepare(disk, &post)?;
    let alarm = Alarm::new(disk, Some(&root.channel), Some(timeout));
    // Before the post, so that its notice says where to answer.
    let (minted, after) = match post.id.clone() {
        Some(id) => (id, post.after.clone()),
        None => (ids::message_id()?, disk.last_id(&root)?),
    };
    let _open = disk.open_question(&root.channel, &minted, &question)?;
    let landed = office.post(Post { id: Some(minted), after, ..post.clone() })?;
    let id = &landed.id.clone();
    // A retry under a key waits for the first try's message.
    let _reopened = disk.open_question(&root.channel, id, &question)?;
    sink.preface(Preface::Posted(landed))?;
    let keep_jobs = |awaited: &mut [Awaited]| match post.conditions.key {
        Some(_) => answers::share_jobs(disk, &root.channel, id, awaited),
        None => Ok(()),
    };
    let mut failures = Vec::new();
    loop {
        keep_jobs(&mut awaited)?;
        let outcomes = answers::collect(disk, &root, id, &mut awaited)?;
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
        if awaited.is_empty() {
            return if failures.is_empty() {
                Ok(())
            } else {
                Err(Error::new(Kind::NoAnswer, failures.join("; ")))
            };
        }
        if !alarm.sleep() {
            return Err(timed_out(&root, id, &awaited, &office.receipts(&root, id)?));
        }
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
