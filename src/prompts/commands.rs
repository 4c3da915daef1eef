//! The `desk` commands that prompts teach.

use std::path::Path;

use crate::protocol::text::shell_word;
use crate::protocol::{ChannelName, Conversation, Handle};

/// The default [`super::Renderer`]. Its prompts tell an agent which `desk` commands to run in order
/// to read, to post and to work on tasks.
#[derive(Clone, Debug)]
pub struct CommandPrompts {
    /// The `--home` flag added to each command, for an agent whose shell would not find this home.
    pub(super) home_flag: String,
}

impl CommandPrompts {
    /// `home` is `None` for the default home.
    pub fn new(home: Option<&Path>) -> Self {
        let home_flag = match home {
            Some(home) => format!(" --home {}", shell_word(&home.to_string_lossy())),
            None => String::new(),
        };
        Self { home_flag }
    }

    pub(super) fn read_command(&self, conversation: &Conversation, member: &Handle) -> String {
        let channel = &conversation.channel;
        format!(
            "desk channels read {channel} --unread --as {member}{}",
            self.home_flag
        )
    }

    pub(super) fn task_command(
        &self,
        verb: &str,
        channel: &ChannelName,
        arguments: &str,
        member: &Handle,
    ) -> String {
        let start = format!("desk tasks {verb} {channel} {arguments}");
        format!("{} --as {member}{}", start.trim_end(), self.home_flag)
    }

    pub(super) fn add_command(&self, channel: &ChannelName, member: &Handle) -> String {
        let start = self.task_command("add", channel, "", member);
        format!("{start} {ADD_ARGUMENTS}")
    }

    pub(super) fn post_command(&self, conversation: &Conversation, member: &Handle) -> String {
        let Conversation { channel, file } = conversation;
        let thread = match file.parent() {
            Some(id) => format!(" --thread {id}"),
            None => String::new(),
        };
        format!(
            "desk channels post {channel}{thread} --as {member}{}",
            self.home_flag
        )
    }
}

/// How to pass a message's text. The shell expands nothing in a quoted here-document.
pub(super) const ON_STDIN: &str = "text on stdin, in a <<'EOF' here-document";

pub(super) const ADD_ARGUMENTS: &str = "[--after ID] [--paths PATH]... --brief 'TEXT' 'TITLE'";
