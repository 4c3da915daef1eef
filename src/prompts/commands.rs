//! The `desk` commands that prompts teach.

use std::path::Path;

use crate::protocol::ChannelName;
use crate::protocol::text::shell_word;
use crate::protocol::{Conversation, Handle};

/// Prompts that teach the `desk` command line.
#[derive(Clone, Debug)]
pub struct CommandPrompts {
    /// The `--home` flag added to each command, for an agent whose shell would not find this home.
    pub(super) home_flag: String,
}

impl CommandPrompts {
    /// `home` is `None` for the default home.
    pub fn new(home: Option<&Path>) -> Self {
        let flag = |home: &Path| format!(" --home {}", shell_word(&home.to_string_lossy()));
        Self {
            home_flag: home.map(flag).unwrap_or_default(),
        }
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

    pub(super) fn post_command(&self, conversation: &Conversation, member: &Handle) -> String {
        let Conversation { channel, file } = conversation;
        let thread = file
            .parent()
            .map(|id| format!(" --thread {id}"))
            .unwrap_or_default();
        format!(
            "desk channels post {channel}{thread} --as {member}{}",
            self.home_flag
        )
    }
}

/// In a quoted here-document the shell expands nothing.
pub(super) const ON_STDIN: &str = "text on stdin, in a <<'EOF' here-document";
