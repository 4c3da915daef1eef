//! One job: a headless agent is asked a message, and its answer is posted where that was.

use std::collections::VecDeque;

use super::{Parts, blocking, dispatcher};
use crate::Result;
use crate::agents::{Host, Request};
use crate::error::Kind;
use crate::prompts::JobBrief;
use crate::protocol::language::Language;
use crate::protocol::queue::{Job, Outcome};
use crate::protocol::turn::{Ask, Decider, Decision, Ending, Permit, Step, TurnResult};
use crate::protocol::{
    Body, Conversation, Entry, Handle, Member, MessageId, NamedAgent, Session, SessionName, text,
};
use crate::routing::ledger::Round;
use crate::store::{Attempt, Change, Home, Receipt, Standing, mint};

/// For the unseen messages before a question, and again for those after it.
const MAX_CONTEXT_BYTES: usize = 32 * 1024;

const MAX_QUOTED_CHARS: usize = 2000;

/// How a job went, for the channel's ledger.
#[derive(Clone, Debug)]
pub struct Report {
    pub job: Job,
    pub failure: Option<Kind>,
    pub tokens: u64,
    /// The notes of what it was denied.
    pub notes: Vec<MessageId>,
}

#[derive(Clone)]
pub struct Worker {
    pub home: Home,
    pub parts: Parts,
    pub host: Host,
    pub dispatcher: dispatcher::Handle,
}

struct Assignment {
    named: NamedAgent,
    member: Member,
    request: Request,
    receipt: Receipt,
}

/// The newest messages that fit.
#[derive(Default)]
struct Excerpt {
    entries: VecDeque<Entry>,
    bytes: usize,
    left_out: u64,
}

impl Excerpt {
    fn push(&mut self, entry: Entry) {
        let size = |entry: &Entry| entry.message.body.len() + 100;
        self.bytes += size(&entry);
        self.entries.push_back(entry);
        while self.bytes > MAX_CONTEXT_BYTES
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes -= size(&oldest);
            self.left_out += 1;
        }
    }
}

impl Worker {
    pub async fn run(self, session: SessionName, job: Job) -> Outcome {
        match self.attempt(session, job).await {
            Err(error) if error.kind == Kind::NotFound => Outcome::Obsolete(error.message),
            outcome => outcome.unwrap_or_else(|error| Outcome::Failed(error.one_line())),
        }
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        job: &Job,
        work: impl FnOnce(&Self, &Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (worker, job) = (self.clone(), job.clone());
        blocking(move || work(&worker, &job)).await
    }

    async fn attempt(&self, session: SessionName, job: Job) -> Result<Outcome> {
        let prepared =
            self.off_thread(&job, move |worker, job| worker.prepare(&session, job)).await?;
        let Some(Assignment { named, member, request, receipt }) = prepared else {
            return Ok(Outcome::Obsolete("answered, deleted, or no longer for this agent".into()));
        };
        let asked_bytes = request.prompt.as_ref().map_or(0, String::len);
        let mut steps = self.host.ask(&named, request)?;
        let mut notes = Vec::new();
        let result = loop {
            let (note, is_denial) = match steps.recv().await {
                Some(Step::Result(result)) => break result,
                Some(Step::Asking(permit)) => (permit_note(&member.handle, &permit), false),
                Some(Step::Permission(decision))
                    if !decision.allowed && decision.by != Decider::Cancellation =>
                {
                    (denial_note(&member.handle, &decision), true)
                }
                Some(_) => continue,
                None => break Ending::Cancelled.into(),
            };
            let id = mint::message_id()?;
            notes.extend(is_denial.then(|| id.clone()));
            self.home.or_report(
                self.off_thread(&job, move |worker, job| {
                    worker.post(job, Some(id), &Handle::desk(), &note)
                })
                .await,
            );
        };
        if self.host.is_closing() && result.ending != Ending::Answered {
            return Ok(Outcome::Held("the server stopped during the turn".into()));
        }
        // An agent that counts nothing must not work for free.
        let estimate =
            result.usage.context_used.unwrap_or((asked_bytes + result.answer.len()) as u64 / 4);
        let tokens =
            Some(result.usage.total_tokens).filter(|&tokens| tokens > 0).unwrap_or(estimate);
        self.off_thread(&job, move |worker, job| {
            // The tokens are spent even if the answer cannot be posted.
            let concluded = worker.conclude(job, &named, &member, &result);
            let failure = concluded.clone().unwrap_or(Some(Kind::NoAnswer));
            worker.dispatcher.report(Report { job: job.clone(), failure, tokens, notes });
            concluded?;
            if result.stop_reason.is_some() || !result.answer.is_empty() {
                worker.home.or_report(receipt());
            }
            Ok(Outcome::Delivered)
        })
        .await
    }

    /// `None` if there is nothing left to do. An answer that is there was posted before a crash.
    fn prepare(
        &self,
        session: &SessionName,
        Job { conversation, message_id, answer_id }: &Job,
    ) -> Result<Option<Assignment>> {
        let Parts { store, renderer, .. } = &self.parts;
        let channel = store.channel(&conversation.channel)?;
        let member = channel.members.iter().find(|member| member.wakes() == Some(session));
        let named = self.home.session(session)?.and_then(Session::into_agent);
        let (Some(member), Some(named), Some(question)) =
            (member, named, store.message(conversation, message_id)?)
        else {
            return Ok(None);
        };
        if store.has_after(conversation, answer_id, message_id)? {
            return Ok(None);
        }
        let (mut earlier, mut later) = (Excerpt::default(), Excerpt::default());
        let mut is_past = store.standing(conversation, member, message_id)? != Standing::Unread;
        let receipt = store.unread(&channel.name, member, &mut |entry| {
            let is_beside = entry.conversation == *conversation;
            if is_beside && entry.message.id == *message_id {
                is_past = true;
            } else if !entry.message.author.is(&member.handle) {
                let is_later = if is_beside {
                    is_past
                } else {
                    entry.message.timestamp > question.message.timestamp
                };
                if is_later { later.push(entry) } else { earlier.push(entry) }
            }
        })?;
        let left_out = earlier.left_out + later.left_out;
        let (earlier, later) = (earlier.entries.into(), later.entries.into());
        let prompt = renderer.job(&JobBrief {
            channel: &channel,
            member,
            left_out,
            earlier,
            question: &question,
            later,
        });
        let asked = format!("@{}: {}", question.message.author, question.message.body);
        let request = Request {
            ask: Ask::new(
                named.name.clone(),
                text::inert(&asked[..asked.floor_char_boundary(Ask::MAX_TEXT_BYTES / 4)])
                    .into_owned(),
            ),
            prompt: Some(text::inert(&prompt).into_owned()),
            channel: Some(channel.name.clone()),
        };
        Ok(Some(Assignment { named, member: member.clone(), request, receipt }))
    }

    /// Posts the answer, or a note of why there is none, under the job's id for it.
    fn conclude(
        &self,
        job: &Job,
        named: &NamedAgent,
        member: &Member,
        result: &TurnResult,
    ) -> Result<Option<Kind>> {
        let (id, handle) = (Some(job.answer_id.clone()), &member.handle);
        match &result.ending {
            // The denial has a note of its own, and what the agent made of it is its answer.
            Ending::Answered | Ending::Denied { .. } if !result.answer.is_empty() => {
                self.post(job, id, handle, &result.answer)?
            }
            Ending::Empty if self.has_spoken(job, handle)? => return Ok(None),
            ending => {
                let error = Language::current().error(named.name.as_str(), ending);
                let why = error.map(|error| error.one_line()).unwrap_or_default();
                let said = format!("\n\nIt had said:\n\n> {}", result.answer.replace('\n', "\n> "));
                let said = if result.answer.is_empty() { "" } else { &said };
                self.post(
                    job,
                    id,
                    &Handle::desk(),
                    &format!("No answer from @{handle}: {why}{said}"),
                )?;
            }
        }
        Ok(result.ending.error_kind())
    }

    /// Whether it has posted by itself since the question.
    fn has_spoken(&self, job: &Job, handle: &Handle) -> Result<bool> {
        let ledger = self.home.ledger(&job.conversation.channel)?;
        let has_job =
            |round: &&Round| round.wakes.iter().any(|w| w.answer.as_ref() == Some(&job.answer_id));
        let posts = ledger.rounds.iter().filter(has_job).flat_map(|round| &round.posts);
        Ok(posts.filter(|place| ledger.answered_by(place).is_none()).any(|place| {
            let conversation = Conversation::new(&job.conversation.channel, place.file.clone());
            self.parts
                .store
                .message(&conversation, &place.id)
                .is_ok_and(|e| e.is_some_and(|e| e.message.author.is(handle)))
        }))
    }

    /// Any text is posted: what cannot stand in a body is attached whole.
    fn post(&self, job: &Job, id: Option<MessageId>, author: &Handle, text: &str) -> Result<()> {
        let (Job { conversation, message_id, .. }, store) = (job, &self.parts.store);
        // Its channel may be gone, or be another of the same name.
        store
            .message(conversation, message_id)?
            .ok_or_else(|| conversation.no_such_message(message_id))?;
        let body = text.parse().or_else(|_| {
            let name = format!("{author}-{}.md", job.answer_id);
            let link = self.home.or_report(store.attach_text(&conversation.channel, &name, text));
            Body::abridge(text, link.as_deref())
        })?;
        store.append(
            conversation,
            &mint::message(id, author, &body)?,
            Attempt::Repeat { after: Some(message_id) },
        )?;
        self.dispatcher.changed(Change::Conversation(conversation.clone()));
        Ok(())
    }
}

/// Indented, which makes it code whatever it holds.
fn as_code(target: &str) -> String {
    let shown: String = text::inert(target).chars().take(MAX_QUOTED_CHARS).collect();
    let cut = if target.chars().count() > MAX_QUOTED_CHARS {
        "\n\nThat is only its start; `ta permit` shows all."
    } else {
        ""
    };
    format!("    {}{cut}", shown.replace('\n', "\n    "))
}

fn permit_note(handle: &Handle, Permit { id, kind, target, .. }: &Permit) -> String {
    let target = as_code(target);
    format!(
        "@human @{handle} asks for permission to {kind}:\n\n{target}\n\nAllow it with `ta permit {id}`, or add `--deny`."
    )
}

fn denial_note(handle: &Handle, decision: &Decision) -> String {
    format!("A request of @{handle} was {}", Language::current().decision(decision))
}
