//! Gathers what a headless agent needs in order to answer one message.

use std::collections::VecDeque;

use crate::Result;
use crate::agents::{Image, TurnRequest};
use crate::ops::message::linked_files;
use crate::ops::task::duty;
use crate::ops::team::coverage;
use crate::ports::Parts;
use crate::prompts::{JobBrief, NO_TOOLS, TaskBrief};
use crate::protocol::agent::turn::Ask;
use crate::protocol::session::queue::Job;
use crate::protocol::team::task::Duty;
use crate::protocol::{
    Channel, Conversation, Entry, Member, MessageId, NamedAgent, Place, Session, SessionName, text,
};
use crate::store::agent::topics::Topic;
use crate::store::{Cursor, Home, Ledger, ReadStatus, Store, Turns};

/// The limit on the unread messages before a question, and on those after it.
const MAX_CONTEXT_BYTES: usize = 32 * 1024;

/// Roughly what a message takes in a prompt besides its body.
const MESSAGE_OVERHEAD_BYTES: usize = 100;

pub struct Assignment {
    pub named: NamedAgent,
    pub member: Member,
    pub question: Entry,
    pub request: TurnRequest,
    /// The member's cursor before and after the messages that the prompt shows. The cursor is moved
    /// only once the agent has read the prompt.
    pub shown: (Cursor, Cursor),
    /// The conversations in which the agent may post its answer itself, each with its last message.
    pub last_ids: Vec<(Conversation, Option<MessageId>)>,
    /// An earlier try was cut off.
    pub is_retry: bool,
    /// The question is a note of the task board.
    pub is_from_board: bool,
}

/// The newest messages that fit in [`MAX_CONTEXT_BYTES`], and how many older ones were left out.
#[derive(Default)]
struct RecentMessages {
    entries: VecDeque<Entry>,
    bytes: usize,
    left_out: u64,
}

impl RecentMessages {
    fn push(&mut self, entry: Entry) {
        let size = |entry: &Entry| entry.message.body.len() + MESSAGE_OVERHEAD_BYTES;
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

struct Prompt {
    text: String,
    images: Vec<Image>,
    shown: (Cursor, Cursor),
    /// The brief of the task that the agent is to do or to review.
    task: Option<MessageId>,
}

/// `None` if the board has moved on. The prompt shows only the task, so it marks nothing as read.
fn task_prompt(
    parts: &Parts,
    channel: &Channel,
    member: &Member,
    note: &MessageId,
    is_retry: bool,
) -> Result<Option<Prompt>> {
    let Some(gathered) = duty::of_note(parts, channel, member, note)? else {
        return Ok(None);
    };
    let mut task = None;
    if let Some((of_brief, _)) = &gathered.brief.task
        && matches!(gathered.brief.duty, Duty::Work | Duty::Review)
    {
        task = Some(of_brief.thread.clone());
    }
    // If this turn never begins, the holder's next prompt has the same news.
    if let Some(unseen) = &gathered.unseen {
        unseen.mark_shown(&*parts.store);
    }
    let text = parts.renderer.task(&TaskBrief {
        is_headless: true,
        is_retry,
        ..gathered.brief
    });
    Ok(Some(Prompt {
        text,
        images: gathered.images,
        shown: (Cursor::default(), Cursor::default()),
        task,
    }))
}

/// Which of its conversations a team's agent takes a turn in. Each task has its own, and so has the
/// lead. A worker answers a message in that of its last task.
fn topic(
    home: &Home,
    channel: &Channel,
    member: &Member,
    task: Option<MessageId>,
) -> Result<Option<Topic>> {
    let Some(team) = home.team(&channel.name)? else {
        return Ok(None);
    };
    let entry = team.file.entry_of(&member.handle);
    if entry.is_none_or(|entry| entry.remember) {
        return Ok(None);
    }
    match task {
        Some(task) => Ok(Some(Topic::Task(task))),
        None if channel.lead() == Some(member) => Ok(Some(Topic::Own)),
        None => Ok(None),
    }
}

/// The prompt shows the question among the member's unread messages, with the files that they link.
fn message_prompt(
    home: &Home,
    parts: &Parts,
    channel: &Channel,
    member: &Member,
    question: &Entry,
    is_retry: bool,
) -> Result<Prompt> {
    let store = &parts.store;
    let conversation = &question.conversation;
    let message_id = &question.message.id;
    let root = Conversation::root(&channel.name);
    let parent = match conversation.file.parent() {
        Some(id) => store.message(&root, id)?,
        None => None,
    };

    let mut earlier = RecentMessages::default();
    let mut later = RecentMessages::default();
    // The scan visits only unread messages. If the question has been read, the scan never meets it,
    // and all the unread messages of its conversation come after it.
    let mut is_past_question =
        store.read_status(conversation, member, message_id)? != ReadStatus::Unread;
    let shown = store.unread(&channel.name, member, &mut |entry| {
        let is_same_conversation = entry.conversation == *conversation;
        let is_parent =
            entry.thread.is_none() && conversation.file.parent() == Some(&entry.message.id);
        if is_same_conversation && entry.message.id == *message_id {
            is_past_question = true;
        } else if !entry.message.author.is(&member.handle) && !is_parent {
            let is_later = if is_same_conversation {
                is_past_question
            } else {
                entry.message.at > question.message.at
            };
            if is_later {
                later.push(entry);
            } else {
                earlier.push(entry);
            }
        }
    })?;

    // There is room for only some linked files, so the most relevant messages go first.
    let nearest_first = [question]
        .into_iter()
        .chain(&parent)
        .chain(earlier.entries.iter().rev());
    let bodies = nearest_first
        .chain(&later.entries)
        .map(|entry| entry.message.body.as_str());
    let (linked_files, images) = linked_files::read(&*parts.files, &channel.name, bodies);
    let asker = channel
        .members
        .iter()
        .find(|member| question.message.author.is(&member.handle));
    let text = parts.renderer.job(&JobBrief {
        channel,
        member,
        left_out: earlier.left_out + later.left_out,
        parent,
        earlier: earlier.entries.into(),
        question,
        asker_needs_mention: asker.is_some_and(|asker| home.is_headless(asker)),
        later: later.entries.into(),
        linked_files,
        is_retry,
    });
    Ok(Prompt {
        text,
        images,
        shown,
        task: None,
    })
}

fn turn_request(
    home: &Home,
    named: &NamedAgent,
    question: &Entry,
    mut prompt: String,
    images: Vec<Image>,
) -> Result<TurnRequest> {
    if coverage::lacks_tools(home, named)? {
        prompt = format!("{prompt}\n\n{NO_TOOLS}");
    }
    let asked = format!("@{}: {}", question.message.author, question.message.body);
    let asked = text::inert(&asked[..asked.floor_char_boundary(Ask::MAX_TEXT_BYTES / 4)]);
    Ok(TurnRequest {
        prompt: Some(text::inert(&prompt).into_owned()),
        images,
        ..Ask::new(named.name.clone(), asked.into_owned()).into()
    })
}

/// The last messages of the channel's main conversation and of the question's thread.
fn last_ids(store: &dyn Store, job: &Job) -> Result<Vec<(Conversation, Option<MessageId>)>> {
    let channel = &job.conversation.channel;
    let thread_id = job.conversation.file.parent().unwrap_or(&job.message_id);
    let root = Conversation::root(channel);
    let thread = Conversation::new(channel, Some(thread_id.clone()));
    let last_in_root = store.last_id(&root)?;
    let last_in_thread = store.last_id(&thread)?;
    Ok(vec![(root, last_in_root), (thread, last_in_thread)])
}

/// Returns `None` if there is nothing left to do, as when the answer was posted before a crash.
/// Fails as not found if the question or its channel is missing.
pub fn prepare(
    home: &Home,
    parts: &Parts,
    ledger: &Ledger,
    session: &SessionName,
    job: &Job,
) -> Result<Option<Assignment>> {
    let store = &*parts.store;
    let Job {
        conversation,
        message_id,
        answer_id,
    } = job;
    let named = home.session(session)?.and_then(Session::into_agent);
    let mut channel = store.channel(&conversation.channel)?;
    if let Some(named) = &named {
        channel = home.as_told_to(channel, named);
    }
    let member = channel
        .members
        .iter()
        .find(|member| member.wakes() == Some(session));
    // The question is checked first, since git may have taken the member away along with it.
    let question = store.message(conversation, message_id)?;
    let question = question.ok_or_else(|| conversation.no_such_message(message_id))?;
    let (Some(member), Some(named)) = (member, named) else {
        return Ok(None);
    };

    let is_retry = Turns::open(home, &named.agent.id)?.was_cut_off(answer_id);
    let wake = ledger.wake_of_job(job)?;
    let is_from_board = wake.as_ref().is_some_and(|wake| wake.asker.is_board());
    // `has_after` reads every later message, so it is only for an answer that intake may have missed.
    let may_be_missed = is_retry || wake.is_none();
    let is_answered = wake.is_some_and(|wake| wake.has_had_turn)
        || ledger.has_post(&channel.name, &Place::new(&conversation.file, answer_id))?
        || (may_be_missed && store.has_after(conversation, answer_id, Some(message_id))?);
    if is_answered {
        return Ok(None);
    }

    let prompt = if is_from_board {
        task_prompt(parts, &channel, member, message_id, is_retry)?
    } else {
        Some(message_prompt(
            home, parts, &channel, member, &question, is_retry,
        )?)
    };
    let Some(prompt) = prompt else {
        return Ok(None);
    };
    let mut request = turn_request(home, &named, &question, prompt.text, prompt.images)?;
    request.channel = Some(channel.name.clone());
    request.topic = topic(home, &channel, member, prompt.task)?;
    Ok(Some(Assignment {
        named,
        member: member.clone(),
        question,
        request,
        shown: prompt.shown,
        last_ids: last_ids(store, job)?,
        is_retry,
        is_from_board,
    }))
}
