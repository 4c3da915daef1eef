//! The trait through which an embedding program can replace the prompts.

use std::collections::BTreeMap;
use std::time::Duration;

use super::commands::CommandPrompts;
use super::job::{self, JobBrief};
use super::task;
use super::task_brief::TaskBrief;
use crate::protocol::{Author, Channel, Conversation, Handle, Message, MessageId, text};

const MAX_QUOTED_CHARS: usize = 1000;

/// Unread messages of one conversation, for one member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct News {
    pub conversation: Conversation,
    pub member: Handle,
    /// Where the store keeps the conversation: an absolute path, on disk.
    pub location: String,
    pub count: u64,
    /// How many of the messages each author wrote. If the queue overflowed, some may be missing.
    pub authors: BTreeMap<Author, u64>,
    /// The messages' ids, oldest first. There are fewer than `count` if the queue overflowed.
    pub ids: Vec<MessageId>,
    /// The messages whose authors are waiting for a reply in their threads.
    pub questions: Vec<MessageId>,
    /// The messages are in many threads, of which `conversation` is only the last.
    pub spans_threads: bool,
}

/// Writes the prompts that agents get.
pub trait Renderer: Send + Sync {
    /// Renders the prompt for exactly one message.
    fn notice(&self, news: &News) -> String;

    /// Renders the prompt for two or more messages.
    fn digest(&self, news: &[News]) -> String;

    /// Renders the briefing for a new member. `location` is that of the main conversation.
    fn briefing(&self, channel: &Channel, member: &Handle, location: &str) -> String;

    /// Renders the prompt for a headless agent, which gets the messages themselves and no briefing.
    fn job(&self, brief: &JobBrief<'_>) -> String {
        job::render(&CommandPrompts::new(None), brief)
    }

    /// Renders a prompt from a task board.
    fn task(&self, brief: &TaskBrief) -> String {
        task::render(&CommandPrompts::new(None), brief)
    }

    /// Adds the text of a check-in, or of what the operator has told this session alone.
    fn with_quote(&self, prompt: &str, message: &Message) -> String {
        format!(
            "{prompt}\n@{} wrote: {}",
            message.author.as_word(),
            text::excerpt(&message.body, MAX_QUOTED_CHARS)
        )
    }

    /// Wraps the briefing of a member that has unread messages already.
    fn with_backlog(&self, briefing: &str) -> String {
        format!("{briefing} But messages for you are unread: read them now.")
    }

    /// Wraps a prompt that waited long enough for its context to have gone stale.
    fn delayed(&self, prompt: &str, waited: Duration) -> String {
        let minutes = waited.as_secs() / 60;
        let hours = minutes / 60;
        let days = hours / 24;
        let wait = if days >= 2 {
            format!("{days} days")
        } else if hours >= 2 {
            format!("{hours} hours")
        } else {
            format!("{minutes} minutes")
        };
        format!(
            "[desk] Delayed delivery: this waited {wait}. Read the channel before you act.\n{prompt}"
        )
    }
}
