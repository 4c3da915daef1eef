//! Arguments that several verbs share, and free text that starts with a hyphen.

use std::ffi::OsString;
use std::str::FromStr;

use clap::Args;
use clap_complete::ArgValueCandidates;

use super::complete;
use super::variables::variable;
use crate::ops::Whom;
use crate::protocol::{ChannelName, Handle, Line, SessionName};
use crate::{Result, programs};

/// Marks an argument as text. No real argument can hold it.
pub const SHIELD: char = '\0';

/// Marks text such as `- item`, which clap would take for a flag. Letting a body take hyphens
/// instead would make it swallow the real flags that follow it.
pub fn shield(arguments: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    let mut is_past_flags = false;
    arguments.map(move |argument| {
        is_past_flags |= argument == "--";
        if is_past_flags || !is_hyphenated_text(&argument.to_string_lossy()) {
            return argument;
        }
        OsString::from_iter([SHIELD.to_string().into(), argument])
    })
}

fn is_hyphenated_text(argument: &str) -> bool {
    let name = argument.split('=').next().unwrap_or_default();
    let word = name.strip_prefix("--").or_else(|| name.strip_prefix('-'));
    word.is_some_and(|word| {
        let is_flag = word.starts_with(|c: char| c.is_ascii_alphabetic())
            && !word.contains(char::is_whitespace);
        !is_flag && !matches!(argument, "-" | "--")
    })
}

/// The value parser of every argument that takes free text.
pub fn text<T: FromStr>(argument: &str) -> Result<T, T::Err> {
    argument.trim_start_matches(SHIELD).parse()
}

#[derive(Debug, Args)]
pub struct InChannel {
    /// The channel, as ops or #ops
    #[arg(value_name = "CHANNEL", add = ArgValueCandidates::new(complete::channels))]
    pub name: ChannelName,
}

#[derive(Debug, Args)]
pub struct OfSession {
    /// The session's name
    #[arg(id = "session", value_name = "SESSION", add = ArgValueCandidates::new(complete::sessions))]
    pub name: SessionName,
}

#[derive(Debug, Args)]
pub struct AnySession {
    /// Only this session
    #[arg(id = "session", value_name = "SESSION", add = ArgValueCandidates::new(complete::sessions))]
    pub name: Option<SessionName>,
}

impl AnySession {
    pub fn admits(&self, session: &SessionName) -> bool {
        self.name
            .as_ref()
            .is_none_or(|name| name.resembles(session))
    }
}

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub struct SessionList {
    /// The names of terminals, headless agents or commands
    #[arg(value_name = "NAME", add = ArgValueCandidates::new(complete::sessions))]
    names: Vec<SessionName>,

    /// Every session in this channel
    #[arg(long, value_name = "CHANNEL", add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,

    /// Every session
    #[arg(long)]
    all: bool,
}

impl From<SessionList> for Whom {
    fn from(
        SessionList {
            names,
            channel,
            all,
        }: SessionList,
    ) -> Self {
        if all {
            Self::All
        } else {
            channel.map_or(Self::Named(names), Self::Channel)
        }
    }
}

#[derive(Debug, Args)]
pub struct OfAgent {
    /// The agent's name
    #[arg(id = "agent", value_name = "NAME", add = ArgValueCandidates::new(complete::agents))]
    pub name: SessionName,
}

#[derive(Debug, Args)]
pub struct Key {
    /// Post only once under this key: a retry prints the first post's id, and a different text
    /// exits 5
    #[arg(long, value_parser = text::<Line>)]
    pub key: Option<Line>,
}

#[derive(Debug, Default, Args)]
pub struct Speaker {
    /// The member to act as [default: the member of DESK_SESSION_ID, else human]
    #[arg(long = "as", value_name = "MEMBER", add = ArgValueCandidates::new(complete::members))]
    pub handle: Option<Handle>,
}

#[derive(Debug, Args)]
pub struct Paging {
    /// Print all unread messages, even inside an agent, which otherwise gets one page at a time
    #[arg(long)]
    all: bool,
}

impl Paging {
    pub fn is_on(&self) -> bool {
        !self.all && Self::is_wanted()
    }

    /// Whether a model will read the output. A command session is a script, and reads all.
    pub fn is_wanted() -> bool {
        let is_script = std::env::var_os("DESK_MESSAGE_IDS").is_some();
        let is_session = variable("DESK_SESSION_ID").is_some() && !is_script;
        is_session || programs::is_in_shell_tool()
    }
}
