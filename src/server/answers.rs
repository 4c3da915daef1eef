//! Posts what a job has come to.

use std::sync::Arc;

use super::job_notes::{failure_note, lost_result_note};
use super::mailbox::Mailbox;
use crate::Result;
use crate::agents::LateResults;
use crate::engine::Input;
use crate::fs::ids;
use crate::ops::message::addressees::Addressees;
use crate::ports::Parts;
use crate::protocol::agent::turn::{Ending, TurnResult};
use crate::protocol::inbox::InboxKind;
use crate::protocol::session::queue::{Item, Job, Notice};
use crate::protocol::{Body, Conversation, Entry, Handle, Member, MessageId, NamedAgent};
use crate::sandbox::Secrets;
use crate::store::ledger::{Alert, JobReport, Unposted};
use crate::store::{Attempt, Change, Cursor, Filter, Home, Ledger, Since};

/// Posts in the conversation of one job's question.
#[derive(Clone)]
pub struct AnswerPoster {
    pub home: Home,
    pub parts: Parts,
    pub dispatcher: Mailbox,
    pub job: Job,
    pub named: NamedAgent,
    pub member: Member,
    pub question: Entry,
    /// The conversations in which the agent may post its answer itself, each with its last message.
    pub last_ids: Vec<(Conversation, Option<MessageId>)>,
}

impl AnswerPoster {
    /// Posts what the agent says later, when a task that it left running ends.
    pub fn late_results(&self) -> LateResults {
        let scribe = self.clone();
        let post =
            move |result: Option<&TurnResult>| _ = scribe.home.or_report(scribe.post_late(result));
        LateResults {
            channel: self.job.conversation.channel.clone(),
            post: Arc::new(post),
        }
    }

    fn post_late(&self, result: Option<&TurnResult>) -> Result<()> {
        let handle = &self.member.handle;
        let name = &self.named.name;
        let id = ids::message_id()?;
        let (kind, note) = match result {
            Some(result) if result.is_no_reply() => return Ok(()),
            Some(TurnResult {
                ending: Ending::Answered,
                answer,
                ..
            }) => {
                return if answer.is_empty() {
                    Ok(())
                } else {
                    self.post(id, handle, answer)
                };
            }
            Some(result) => (InboxKind::Failure, failure_note(handle, name, result)),
            None => (InboxKind::Result, lost_result_note(handle, name)),
        };
        self.post(id.clone(), &Handle::desk(), &note)?;
        let channel = Some(self.job.conversation.channel.clone());
        let session = Some(name.clone());
        Ledger::open(&self.home)?.alert(&Alert {
            id,
            kind,
            channel,
            session,
            text: note,
        })
    }

    /// Works out what a turn has come to, and fills in the job's report. Returns what is to be posted
    /// under the job's id, if anything.
    pub fn conclude(
        &self,
        result: &TurnResult,
        report: &mut JobReport,
    ) -> Result<Option<Unposted>> {
        let handle = &self.member.handle;
        let failure = result.ending.error_kind();
        report.failure = failure;
        if let Some(own) = self.own_answer(result) {
            self.tell_asker(&own)?;
            report.failure = failure.filter(|_| result.ending != Ending::Empty);
            report.own_answer = Some(own.place());
            return Ok(None);
        }
        let (author, text) = match &result.ending {
            _ if result.is_no_reply() => return Ok(None),
            // The denial has a note of its own, and what the agent made of it is its answer.
            Ending::Answered | Ending::Denied { .. } if !result.answer.is_empty() => {
                (handle.clone(), result.answer.clone())
            }
            _ => (
                Handle::desk(),
                failure_note(handle, &self.named.name, result),
            ),
        };
        Ok(Some(Unposted {
            author,
            text,
            failure,
        }))
    }

    /// What the agent has posted during this turn, if its last words only repeat that or are none.
    fn own_answer(&self, result: &TurnResult) -> Option<Entry> {
        if !matches!(
            result.ending,
            Ending::Answered | Ending::Empty | Ending::Denied { .. }
        ) {
            return None;
        }
        let has_last_words =
            !result.ended_in_tool && result.ending != Ending::Empty && !result.is_no_reply();
        let mut own = None;
        for (conversation, last) in &self.last_ids {
            // If the message under a mark has been deleted, the answer is posted in any case.
            let later = Filter {
                since: last.clone().map(Since::Id),
                last: None,
            };
            let _ =
                self.parts
                    .store
                    .read(conversation, &later, &mut Cursor::default(), &mut |entry| {
                        let repeats = entry
                            .message
                            .body
                            .split_whitespace()
                            .eq(result.answer.split_whitespace());
                        if entry.message.author.is(&self.member.handle)
                            && (repeats || !has_last_words)
                        {
                            own = Some(entry);
                        }
                        Ok(())
                    });
        }
        own
    }

    /// An answer wakes the terminal that asked for it, so a post in its place must too.
    fn tell_asker(&self, own: &Entry) -> Result<()> {
        let at = &own.conversation;
        let channel = self.parts.store.channel(&at.channel)?;
        let woken =
            Addressees::new(&self.home, &self.parts, &channel).of_new(&at.file, &own.message)?;
        let asker = channel
            .members
            .iter()
            .find(|member| self.question.message.author.is(&member.handle));
        if let Some(asker) =
            asker.filter(|asker| !woken.contains(asker) && !self.home.is_headless(asker))
            && let Some(session) = asker.wakes()
        {
            let message_id = own.message.id.clone();
            let author = own.message.author.clone();
            let notice = Notice {
                conversation: at.clone(),
                message_id,
                author,
                prompt: None,
            };
            self.dispatcher
                .input(session.clone(), Input::Arrived(vec![Item::Message(notice)]));
        }
        Ok(())
    }

    /// Any text is posted: what cannot stand in a body is attached whole.
    pub fn post(&self, id: MessageId, author: &Handle, text: &str) -> Result<()> {
        let (
            Job {
                conversation,
                message_id,
                ..
            },
            store,
        ) = (&self.job, &self.parts.store);
        // The job's channel may be gone, or have been replaced by another of the same name.
        store
            .message(conversation, message_id)?
            .ok_or_else(|| conversation.no_such_message(message_id))?;
        let text = &Secrets::of_channel(&self.home, &conversation.channel).mask(text);
        let body = text.parse().or_else(|_| {
            let name = format!("{author}-{}.md", self.job.answer_id);
            let stored =
                self.parts
                    .files
                    .attach(&conversation.channel, &name, &mut text.as_bytes(), false);
            let link = self
                .home
                .or_report(stored)
                .map(|attachment| attachment.link());
            Body::abridge(text, link.as_deref())
        })?;
        // Nothing of this try can stand before what was last when it began.
        let last = self.last_ids.iter().find(|(at, _)| at == conversation);
        let after = last.and_then(|(_, id)| id.as_ref()).or(Some(message_id));
        store.append(
            conversation,
            &ids::message(Some(id), author, &body)?,
            Attempt::Repeat { after },
        )?;
        self.dispatcher
            .changed(Change::Conversation(conversation.clone()));
        Ok(())
    }
}
