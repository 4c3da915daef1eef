//! Posts a job's answer, and the notes about it.
//!
//! An agent may also post during its turn, with a command or a tool. If its final text adds nothing
//! to such a post, that post is its *own answer*, and nothing more is posted.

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
use crate::runtime::blocking;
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
    /// The conversations in which the agent may post its answer itself, each with the message that
    /// was last before the turn. Anything later was posted during the turn.
    pub last_ids: Vec<(Conversation, Option<MessageId>)>,
}

impl AnswerPoster {
    /// Posts what the agent says later, when a task that it left running ends.
    pub fn late_results(&self) -> LateResults {
        let poster = self.clone();
        let post = move |result: Option<&TurnResult>| {
            poster.home.or_report(poster.post_late(result));
        };
        LateResults {
            channel: self.job.conversation.channel.clone(),
            post: Arc::new(post),
        }
    }

    /// Posts the answer of a background task. If the task failed, or `result` is `None` because its
    /// result was lost, this posts a note instead and adds it to the inbox.
    fn post_late(&self, result: Option<&TurnResult>) -> Result<()> {
        let handle = &self.member.handle;
        let name = &self.named.name;
        let id = ids::message_id()?;
        let (kind, note) = match result {
            Some(result) if result.is_no_reply() => return Ok(()),
            Some(result) if result.ending == Ending::Answered => {
                if result.answer.is_empty() {
                    return Ok(());
                }
                return self.post(id, handle, &result.answer);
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
            text: self.mask_secrets(&note),
        })
    }

    /// Fills in the job's report from the turn's result. Returns what is to be posted under the job's
    /// id, if anything.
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
            if result.ending == Ending::Empty {
                report.failure = None;
            }
            report.own_answer = Some(own.place());
            return Ok(None);
        }
        if result.is_no_reply() {
            return Ok(None);
        }
        let (author, text) = match &result.ending {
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

    /// The agent's last post of this turn that can stand for its answer. If the turn ended with
    /// text, the post must have the same words, or that text would be lost.
    fn own_answer(&self, result: &TurnResult) -> Option<Entry> {
        if !matches!(
            result.ending,
            Ending::Answered | Ending::Empty | Ending::Denied { .. }
        ) {
            return None;
        }
        let has_last_words =
            !result.ended_in_tool && result.ending != Ending::Empty && !result.is_no_reply();
        let is_answer = |entry: &Entry| {
            let words = entry.message.body.split_whitespace();
            entry.message.author.is(&self.member.handle)
                && (!has_last_words || words.eq(result.answer.split_whitespace()))
        };

        let store = &self.parts.store;
        let mut own = None;
        for (conversation, last_id) in &self.last_ids {
            let during_turn = Filter {
                since: last_id.clone().map(Since::Id),
                last: None,
            };
            // If `last_id` has been deleted this fails, and the answer is posted in any case.
            let _ = store.read(
                conversation,
                &during_turn,
                &mut Cursor::default(),
                &mut |entry| {
                    if is_answer(&entry) {
                        own = Some(entry);
                    }
                    Ok(())
                },
            );
        }
        own
    }

    /// An answer that desk posts wakes the terminal that asked for it. The agent's own post may not
    /// address the asker, so this queues the missing notice.
    fn tell_asker(&self, own: &Entry) -> Result<()> {
        let at = &own.conversation;
        let channel = self.parts.store.channel(&at.channel)?;
        let woken =
            Addressees::new(&self.home, &self.parts, &channel).of_new(&at.file, &own.message)?;
        let asker = channel
            .members
            .iter()
            .find(|member| self.question.message.author.is(&member.handle));
        if let Some(asker) = asker
            && !woken.contains(&asker)
            && !self.home.is_headless(asker)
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

    pub fn mask_secrets(&self, text: &str) -> String {
        Secrets::of_channel(&self.home, &self.job.conversation.channel).mask(text)
    }

    /// Posts a note by desk beside the question, and returns its id. A failed post is only reported.
    pub async fn post_note(&self, text: String) -> Result<MessageId> {
        let id = ids::message_id()?;
        let poster = self.clone();
        let note_id = id.clone();
        let posted = blocking(move || poster.post(note_id, &Handle::desk(), &text)).await;
        self.home.or_report(posted);
        Ok(id)
    }

    /// Posts any text. One that is no valid body is attached whole, and abridged in the message.
    pub fn post(&self, id: MessageId, author: &Handle, text: &str) -> Result<()> {
        let conversation = &self.job.conversation;
        let question_id = &self.job.message_id;
        let store = &self.parts.store;
        // The job's channel may be gone, or have been replaced by another of the same name.
        if store.message(conversation, question_id)?.is_none() {
            return Err(conversation.no_such_message(question_id));
        }

        let text = self.mask_secrets(text);
        let body = text
            .parse()
            .or_else(|_| self.attach_and_abridge(author, &text))?;
        let message = ids::message(Some(id), author, &body)?;

        // The store looks for this id before it appends, so that a repeat adds no second copy. A
        // copy from this try can only come after the message that was last when the try began.
        let last = self.last_ids.iter().find(|(at, _)| at == conversation);
        let after = last.and_then(|(_, id)| id.as_ref()).or(Some(question_id));
        store.append(conversation, &message, Attempt::Repeat { after })?;
        self.dispatcher
            .changed(Change::Conversation(conversation.clone()));
        Ok(())
    }

    fn attach_and_abridge(&self, author: &Handle, text: &str) -> Result<Body> {
        let channel = &self.job.conversation.channel;
        let name = format!("{author}-{}.md", self.job.answer_id);
        let stored = self
            .parts
            .files
            .attach(channel, &name, &mut text.as_bytes(), false);
        let link = self
            .home
            .or_report(stored)
            .map(|attachment| attachment.link());
        Body::abridge(text, link.as_deref())
    }
}
