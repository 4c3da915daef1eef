//! What an agent sees. Every wake-up costs a model turn, so a notice only points at the message
//! and the rules of the room are given once, in the briefing.
//!
//! A prompt that is typed into a terminal may reach a shell, if the agent there has just exited.
//! So each prompt has `1)` before any text that a user wrote. A terminal gets the prompt as one
//! line, and the unmatched bracket makes that line a syntax error, so the shell runs none of it.

mod briefing;
mod commands;
mod digest;
mod job;
mod passages;
mod renderer;
mod tags;
mod task;
mod task_brief;
mod task_steps;

use self::commands::ON_STDIN;
use crate::protocol::session::queue::Item;
use crate::protocol::{Author, Channel, Conversation, Handle, MessageId};

pub use commands::CommandPrompts;
pub use job::{JobBrief, NO_TOOLS};
pub use passages::CUT_OFF;
pub use renderer::{News, Renderer};
pub use tags::LinkedFile;
pub use task::{ROLLED_BACK, news_in_turn, quote_news};
pub use task_brief::{HolderNews, LandedWork, TaskBrief, TaskWorktree};

// Notices and briefings do not start with one of `DESK_TAGS`. Each contains one of these two
// phrases instead, by which `is_typed` recognises it as desk's.
const NEW_MESSAGE: &str = "New message from";
const MEMBERSHIP: &str = "this desk channel as";

const DESK_TAGS: [&str; 2] = ["[desk]", "[desk channels]"];

/// The prompts that an agent program sends to itself start with one of these.
const PROGRAM_TAGS: [&str; 2] = ["<task-notification", "<system-reminder"];

/// Whether a person typed a terminal's prompt, and neither desk nor the program sent it.
pub fn is_typed(prompt: &str) -> bool {
    let prompt = prompt.trim();
    // A program may have wrapped or escaped one of desk's prompts, so a mark may be anywhere in it.
    let is_from_desk = DESK_TAGS.iter().any(|tag| prompt.contains(tag))
        || prompt.contains(&format!("] {NEW_MESSAGE}"))
        || prompt.contains(MEMBERSHIP);
    let is_from_program = PROGRAM_TAGS.iter().any(|tag| prompt.starts_with(tag));
    !prompt.is_empty() && !is_from_desk && !is_from_program
}

/// Makes a plain prompt for a queued item, without reading its channel. The server of Desk, the
/// other project that can serve this home, sends this prompt if it takes over the queue.
pub fn fallback_prompt(item: &Item) -> Option<String> {
    let channel = item.channel()?;
    let news = match item.message_id() {
        Some(id) => format!("{NEW_MESSAGE} a member ({id}), and perhaps more"),
        None => format!("You are in {MEMBERSHIP} a member"),
    };
    Some(format!(
        "[#{channel}] {news}. Read: desk channels read {channel}"
    ))
}

impl Renderer for CommandPrompts {
    fn notice(&self, news: &News) -> String {
        let News {
            conversation,
            member,
            location,
            ..
        } = news;
        let channel = &conversation.channel;
        let author = news
            .authors
            .keys()
            .next()
            .map(Author::as_word)
            .unwrap_or_default();
        let id = news.ids.last().map(MessageId::as_str).unwrap_or_default();

        let mut reply = "Reply if needed";
        let mut reply_in = conversation.clone();
        if let Some(question) = news.questions.last() {
            reply = "It waits for your answer; post one reply in its thread";
            reply_in = Conversation::new(channel, Some(question.clone()));
        }

        format!(
            "[#{channel}] {NEW_MESSAGE} @{author} ({id}) — you are @{member}.\n\
             1) Read: {read}\n\
             2) {reply} ({ON_STDIN}): {post}\n\
             3) Link files by absolute path. This conversation is {location}",
            read = self.read_command(conversation, member),
            post = self.post_command(&reply_in, member),
        )
    }

    fn task(&self, brief: &TaskBrief) -> String {
        task::render(self, brief)
    }

    fn job(&self, brief: &JobBrief<'_>) -> String {
        job::render(self, brief)
    }

    fn digest(&self, news: &[News]) -> String {
        digest::render(self, news)
    }

    fn briefing(&self, channel: &Channel, member: &Handle, location: &str) -> String {
        briefing::render(self, channel, member, location)
    }
}
