//! What an agent sees. Every wake-up costs a model turn, so a notice only points at the message
//! and the rules of the room are given once, in the briefing.
//!
//! Each prompt has `1)` before any text of a user's. Joined into one line, as terminals get it,
//! that is a syntax error in every shell, so one that reaches a shell after all runs nothing.

mod briefing;
mod commands;
mod digest;
mod job;
mod renderer;
mod task;

use self::commands::ON_STDIN;
use crate::protocol::session::queue::Item;
use crate::protocol::{Author, Channel, Conversation, Handle, MessageId};

pub use commands::CommandPrompts;
pub use job::{CUT_OFF, Enclosure, JobBrief, NO_TOOLS};
pub use renderer::{News, Renderer};
pub use task::{TaskBrief, Workplace, warning_in_turn};

/// Whether a terminal's prompt is one that a person typed, and neither ours nor the program's own.
/// Ours may have been wrapped or escaped on its way.
pub fn is_typed(prompt: &str) -> bool {
    const OURS: [&str; 4] = [
        "[desk]",
        "[desk channels]",
        "] New message from",
        "this desk channel as",
    ];
    const PROGRAMS: [&str; 2] = ["<task-notification", "<system-reminder"];
    let prompt = prompt.trim();
    !prompt.is_empty()
        && !OURS.iter().any(|words| prompt.contains(words))
        && !PROGRAMS.iter().any(|tag| prompt.starts_with(tag))
}

/// A prompt for a queued item that needs no look at its channel. Desk sends this, if it takes the
/// queue over.
pub fn ready_made(item: &Item) -> Option<String> {
    let channel = item.channel()?;
    let news = match item.message_id() {
        Some(id) => format!("New message from a member ({id}), and perhaps more"),
        None => "You are in this desk channel as a member".into(),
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
        let (reply, place) = match news.questions.last() {
            Some(id) => (
                "It waits for your answer; post one reply in its thread",
                Conversation::new(channel, Some(id.clone())),
            ),
            None => ("Reply if needed", conversation.clone()),
        };
        format!(
            "[#{channel}] New message from @{author} ({id}) — you are @{member}.\n\
             1) Read: {read}\n\
             2) {reply} ({ON_STDIN}): {post}\n\
             3) Link files by absolute path. This conversation is {location}",
            read = self.read_command(conversation, member),
            post = self.post_command(&place, member),
        )
    }

    fn task(&self, brief: &TaskBrief) -> String {
        task::render(self, brief)
    }

    fn digest(&self, news: &[News]) -> String {
        digest::render(self, news)
    }

    fn briefing(&self, channel: &Channel, member: &Handle, location: &str) -> String {
        briefing::render(self, channel, member, location)
    }
}
