//! Posts a question, and waits for the answers to it.

use std::time::Duration;

use super::Client;
use crate::error::Kind;
use crate::ops::questions::{self, Awaited};
use crate::ops::reading::Sink;
use crate::ops::receipts;
use crate::ops::waiting::Alarm;
use crate::protocol::MessageId;
use crate::protocol::wire::{Post, Posted};
use crate::store::mint;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// The first answer will do.
    pub any: bool,
    pub timeout: Duration,
}

impl Client {
    /// `posted` is told once the question has landed.
    pub fn ask_channel(
        &self,
        post: Post,
        wanted: Wanted,
        posted: impl FnOnce(&Posted),
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let (disk, root) = (&self.disk, post.conversation());
        let (mut awaited, question) = questions::prepare(disk, &post)?;
        let alarm = Alarm::new(disk, Some(&root.channel), Some(wanted.timeout));
        // Before the post, so that its notice says where to answer.
        let minted = mint::message_id()?;
        let _open = disk.open_question(&root.channel, &minted, &question)?;
        let landed = self.post(Post { id: Some(minted), ..post.clone() })?;
        let id = &landed.id;
        // A retry under a key waits for the first try's message.
        let _reopened = disk.open_question(&root.channel, id, &question)?;
        posted(&landed);
        let mut failures = Vec::new();
        loop {
            let keep_jobs = |awaited: &mut [Awaited]| match post.conditions.key {
                Some(_) => questions::share_jobs(disk, &root.channel, id, awaited),
                None => Ok(()),
            };
            keep_jobs(&mut awaited)?;
            let outcomes = questions::collect(disk, &root, id, &mut awaited)?;
            // A quick job may have come and gone in between.
            keep_jobs(&mut awaited)?;
            for outcome in outcomes {
                match outcome {
                    Ok(answer) if wanted.any => return sink.show(&answer),
                    Ok(answer) => sink.show(&answer).and_then(|()| sink.flush())?,
                    Err(error) => failures.push(error.message),
                }
            }
            if awaited.is_empty() {
                return if failures.is_empty() {
                    Ok(())
                } else {
                    Err(Error::new(Kind::NoAnswer, failures.join("; ")))
                };
            }
            if !alarm.sleep() {
                return Err(self.timed_out(&post, id, &awaited)?);
            }
        }
    }

    fn timed_out(&self, post: &Post, id: &MessageId, awaited: &[Awaited]) -> Result<Error> {
        let receipts = receipts::of(&self.disk, &post.conversation(), id, &self.known_statuses()?)?;
        let describe = |Awaited { member, .. }: &Awaited| {
            let why = match receipts.iter().find(|receipt| receipt.member == member.handle) {
                Some(receipt) if receipt.answer_id.is_some() => {
                    "it posted, but not in the thread".into()
                }
                Some(receipts::Receipt { state, reason: Some(reason), .. }) => {
                    format!("{state}: {reason}")
                }
                Some(receipt) => receipt.state.to_string(),
                None => "it has left the channel".into(),
            };
            format!("@{} ({why})", member.handle)
        };
        let missing: Vec<String> = awaited.iter().map(describe).collect();
        Ok(Error::new(Kind::TimedOut, format!("timed out waiting for {}", missing.join(", ")))
            .hint(format!("answers may still come: desk channels read {} {id}", post.channel)))
    }
}
