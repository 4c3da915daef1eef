//! What an agent sees. Every wake-up costs a model turn, so a notice only points at the message
//! and the rules of the room are given once, in the briefing.
//!
//! Each prompt has `1)` before any text of a user's. Joined into one line, as terminals get it,
//! that is a syntax error in every shell, so one that reaches a shell after all runs nothing.

mod briefing;
mod digest;
mod job;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use crate::protocol::text::shell_word;
use crate::protocol::{Author, Channel, Conversation, Handle, MessageId};

pub use job::{CUT_OFF, Enclosure, JobBrief};

/// Unread messages of one conversation, for one member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct News {
    pub conversation: Conversation,
    pub member: Handle,
    /// Where the store keeps the conversation: an absolute path, on disk.
    pub location: String,
    pub count: u64,
    pub authors: BTreeMap<Author, u64>,
    /// Oldest first. Fewer than `count` when the queue overflowed.
    pub ids: Vec<MessageId>,
    /// Those whose authors are waiting for a reply in their threads.
    pub questions: Vec<MessageId>,
}

/// The rendering port.
pub trait Renderer: Send + Sync {
    /// For exactly one message.
    fn notice(&self, news: &News) -> String;

    /// For two or more messages.
    fn digest(&self, news: &[News]) -> String;

    /// For a member that has just joined. `location` is that of the main conversation.
    fn briefing(&self, channel: &Channel, member: &Handle, location: &str) -> String;

    /// For a headless agent, which gets the messages themselves and no briefing.
    fn job(&self, brief: &JobBrief<'_>) -> String {
        job::render(brief)
    }

    /// Wraps the briefing of a member that has unread messages already.
    fn with_backlog(&self, briefing: &str) -> String {
        format!("{briefing} But messages for you are unread: read them now.")
    }

    /// Wraps a prompt that waited long enough for its context to have gone stale.
    fn delayed(&self, prompt: &str, waited: Duration) -> String {
        let minutes = waited.as_secs() / 60;
        let wait = match minutes {
            0..120 => format!("{minutes} minutes"),
            120..2880 => format!("{} hours", minutes / 60),
            _ => format!("{} days", minutes / 1440),
        };
        format!(
            "[desk] Delayed delivery: this waited {wait}. Read the channel before you act.\n{prompt}"
        )
    }
}

/// Prompts that teach the `desk` command line.
#[derive(Clone, Debug)]
pub struct CommandPrompts {
    /// Ends every command, for an agent whose shell would not find this home by itself.
    home_flag: String,
}

impl CommandPrompts {
    /// `home` is `None` for the default home.
    pub fn new(home: Option<&Path>) -> Self {
        let flag = |home: &Path| format!(" --home {}", shell_word(&home.to_string_lossy()));
        Self { home_flag: home.map(flag).unwrap_or_default() }
    }

    fn read_command(&self, conversation: &Conversation, member: &Handle) -> String {
        let channel = &conversation.channel;
        format!("desk channels read {channel} --unread --as {member}{}", self.home_flag)
    }

    fn post_command(&self, conversation: &Conversation, member: &Handle) -> String {
        let Conversation { channel, file } = conversation;
        let thread = file.parent().map(|id| format!(" --thread {id}")).unwrap_or_default();
        format!("desk channels post {channel}{thread} --as {member}{}", self.home_flag)
    }
}

/// In a quoted here-document the shell expands nothing.
const ON_STDIN: &str = "text on stdin, in a <<'EOF' here-document";

impl Renderer for CommandPrompts {
    fn notice(&self, news: &News) -> String {
        let News { conversation, member, location, .. } = news;
        let channel = &conversation.channel;
        let author = news.authors.keys().next().map(Author::as_word).unwrap_or_default();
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

    fn digest(&self, news: &[News]) -> String {
        digest::render(self, news)
    }

    fn briefing(&self, channel: &Channel, member: &Handle, location: &str) -> String {
        briefing::render(self, channel, member, location)
    }
}
