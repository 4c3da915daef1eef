//! Gathers what a headless agent needs in order to answer one message.

use std::collections::VecDeque;
use std::io::Read;

use crate::Result;
use crate::agents::{Image, TurnRequest};
use crate::ops::task::duty;
use crate::ops::team::coverage;
use crate::ports::Parts;
use crate::prompts::TaskBrief;
use crate::prompts::{Enclosure, JobBrief, NO_TOOLS};
use crate::protocol::Channel;
use crate::protocol::Place;
use crate::protocol::agent::turn::Ask;
use crate::protocol::session::queue::Job;
use crate::protocol::{
    Conversation, Entry, Member, MessageId, NamedAgent, Session, SessionName, text,
};
use crate::store::Ledger;
use crate::store::{Attachment, Cursor, Files, Home, Standing, Turns};

/// For the unseen messages before a question, again for those after it, and for attached text.
const MAX_CONTEXT_BYTES: usize = 32 * 1024;

/// The strictest model APIs take no more images than this, and none that are larger.
const MAX_IMAGES: usize = 4;
const MAX_IMAGE_BYTES: u64 = 3_750_000;

const MAX_ENCLOSURES: usize = 20;

pub struct Assignment {
    pub named: NamedAgent,
    pub member: Member,
    pub question: Entry,
    pub request: TurnRequest,
    /// The cursors before and after what the prompt shows.
    pub shown: (Cursor, Cursor),
    /// The conversations in which the agent may post its answer itself, each with its last message.
    pub last_ids: Vec<(Conversation, Option<MessageId>)>,
    /// An earlier try was cut off.
    pub is_retry: bool,
    /// The question is a note of the task board.
    pub is_from_board: bool,
}

/// The newest messages that fit.
#[derive(Default)]
struct RecentMessages {
    entries: VecDeque<Entry>,
    bytes: usize,
    left_out: u64,
}

impl RecentMessages {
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

/// The files that these messages link. The first ones go with the prompt, as far as there is room.
fn enclose<'a>(
    files: &dyn Files,
    entries: impl Iterator<Item = &'a Entry>,
) -> (Vec<Enclosure>, Vec<Image>) {
    let mut enclosures = Vec::<Enclosure>::new();
    let mut images = Vec::new();
    let mut room = MAX_CONTEXT_BYTES;
    for entry in entries {
        for name in Attachment::linked_in(&entry.message.body) {
            let is_wanted =
                enclosures.len() < MAX_ENCLOSURES && enclosures.iter().all(|it| it.name != name);
            let channel = &entry.conversation.channel;
            let Some(Ok(content)) = is_wanted.then(|| files.content(channel, name)) else {
                continue;
            };
            let location = format!("{}/{name}", files.folder(channel));
            let mut bytes = Vec::new();
            let read = content.take(MAX_IMAGE_BYTES + 1).read_to_end(&mut bytes);
            let is_whole = read.is_ok_and(|count| count as u64 <= MAX_IMAGE_BYTES);
            let image = Image::new(&bytes).filter(|_| is_whole && images.len() < MAX_IMAGES);
            let text = text::decode(&bytes).ok().filter(|text| {
                is_whole && image.is_none() && text.len() <= room && !text.contains('\0')
            });
            room -= text.as_ref().map_or(0, |text| text.len());
            images.extend(image);
            enclosures.push(Enclosure {
                name: name.into(),
                location,
                text: text.map(Into::into),
            });
        }
    }
    (enclosures, images)
}

struct Prompt {
    text: String,
    images: Vec<Image>,
    shown: (Cursor, Cursor),
}

/// `None` if the board has moved on. The prompt shows only the task, so it marks nothing as read.
fn for_task(
    parts: &Parts,
    channel: &Channel,
    member: &Member,
    note: &MessageId,
    is_retry: bool,
) -> Result<Option<Prompt>> {
    let brief = duty::of_note(&*parts.store, channel, member, note)?;
    let text = brief.map(|brief| {
        parts.renderer.task(&TaskBrief {
            is_headless: true,
            is_retry,
            ..brief
        })
    });
    Ok(text.map(|text| Prompt {
        text,
        images: Vec::new(),
        shown: Default::default(),
    }))
}

fn for_message(
    home: &Home,
    Parts {
        store,
        files,
        renderer,
        ..
    }: &Parts,
    channel: &Channel,
    member: &Member,
    question: &Entry,
    is_retry: bool,
) -> Result<Prompt> {
    let conversation = &question.conversation;
    let message_id = &question.message.id;
    let root = Conversation::root(&channel.name);
    let parent = conversation
        .file
        .parent()
        .map(|id| store.message(&root, id))
        .transpose()?
        .flatten();
    let mut earlier = RecentMessages::default();
    let mut later = RecentMessages::default();
    let mut is_past = store.standing(conversation, member, message_id)? != Standing::Unread;
    let shown = store.unread(&channel.name, member, &mut |entry| {
        let is_beside = entry.conversation == *conversation;
        let is_parent =
            entry.thread.is_none() && conversation.file.parent() == Some(&entry.message.id);
        if is_beside && entry.message.id == *message_id {
            is_past = true;
        } else if !entry.message.author.is(&member.handle) && !is_parent {
            let is_later = if is_beside {
                is_past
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
    let nearest_first = [question]
        .into_iter()
        .chain(&parent)
        .chain(earlier.entries.iter().rev());
    let (enclosures, images) = enclose(&**files, nearest_first.chain(&later.entries));
    let asker = channel
        .members
        .iter()
        .find(|it| question.message.author.is(&it.handle));
    let text = renderer.job(&JobBrief {
        channel,
        member,
        left_out: earlier.left_out + later.left_out,
        parent,
        earlier: earlier.entries.into(),
        question,
        asker_needs_mention: asker.is_some_and(|asker| home.is_headless(asker)),
        later: later.entries.into(),
        enclosures,
        is_retry,
    });
    Ok(Prompt {
        text,
        images,
        shown,
    })
}

/// `None` if there is nothing left to do. An answer that is there was posted before a crash.
/// It fails as not found if the question or its channel is missing.
pub fn prepare(
    home: &Home,
    parts @ Parts { store, .. }: &Parts,
    ledger: &Ledger,
    session: &SessionName,
    job @ Job {
        conversation,
        message_id,
        answer_id,
    }: &Job,
) -> Result<Option<Assignment>> {
    let channel = home.with_agents_roles(store.channel(&conversation.channel)?);
    let member = channel
        .members
        .iter()
        .find(|member| member.wakes() == Some(session));
    let named = home.session(session)?.and_then(Session::into_agent);
    // The question comes first, since git may have taken the member away along with it.
    let question = store.message(conversation, message_id)?;
    let question = question.ok_or_else(|| conversation.no_such_message(message_id))?;
    let (Some(member), Some(named)) = (member, named) else {
        return Ok(None);
    };
    let is_retry = Turns::open(home, &named.agent.id)?.was_cut_off(answer_id);
    // The search passes every later message, so it is left to jobs whose answer intake may have missed.
    let wake = ledger.wake_of_job(job)?;
    let is_in_doubt = is_retry || wake.is_none();
    let is_from_board = wake.as_ref().is_some_and(|wake| wake.asker.is_board());
    if wake.is_some_and(|wake| wake.was_asked)
        || ledger.has_post(&channel.name, &Place::new(&conversation.file, answer_id))?
        || (is_in_doubt && store.has_after(conversation, answer_id, Some(message_id))?)
    {
        return Ok(None);
    }
    let prompted = if is_from_board {
        for_task(parts, &channel, member, message_id, is_retry)?
    } else {
        Some(for_message(
            home, parts, &channel, member, &question, is_retry,
        )?)
    };
    let Some(Prompt {
        text: mut prompt,
        images,
        shown,
    }) = prompted
    else {
        return Ok(None);
    };
    if coverage::lacks_tools(home, &named)? {
        prompt = format!("{prompt}\n\n{NO_TOOLS}");
    }
    let asked = format!("@{}: {}", question.message.author, question.message.body);
    let asked = text::inert(&asked[..asked.floor_char_boundary(Ask::MAX_TEXT_BYTES / 4)]);
    let request = TurnRequest {
        prompt: Some(text::inert(&prompt).into_owned()),
        images,
        channel: Some(channel.name.clone()),
        ..Ask::new(named.name.clone(), asked.into_owned()).into()
    };
    let thread = conversation.file.parent().unwrap_or(message_id).clone();
    let last_ids = [
        Conversation::root(&channel.name),
        Conversation::new(&channel.name, Some(thread)),
    ]
    .map(|place| store.last_id(&place).map(|last| (place, last)));
    let last_ids = last_ids.into_iter().collect::<Result<_>>()?;
    let member = member.clone();
    Ok(Some(Assignment {
        named,
        member,
        question,
        request,
        shown,
        last_ids,
        is_retry,
        is_from_board,
    }))
}
