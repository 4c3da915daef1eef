//! Arguments that several verbs share, and the handling of free text that starts with a hyphen.

use std::ffi::OsString;
use std::str::FromStr;

use clap::Args;
use clap_complete::ArgValueCandidates;

use super::complete;
use super::variables::variable;
use crate::ops::Whom;
use crate::protocol::{ChannelName, Handle, Line, SessionName};
use crate::{Result, programs};

/// A prefix that marks an argument as text, and hides its leading hyphen from clap. It is NUL,
/// which no real argument can hold. [`text`] removes it again.
pub const TEXT_MARKER: char = '\0';

/// Puts [`TEXT_MARKER`] before each argument such as `- item`, which clap would take for a flag.
///
/// clap's own `allow_hyphen_values` will not do: a message's text takes any number of words, so it
/// would also swallow the real flags that follow it.
pub fn mark_hyphenated_text(
    arguments: impl Iterator<Item = OsString>,
) -> impl Iterator<Item = OsString> {
    let mut is_past_flags = false;
    arguments.map(move |argument| {
        is_past_flags |= argument == "--";
        if is_past_flags || !is_hyphenated_text(&argument.to_string_lossy()) {
            return argument;
        }
        let mut marked = OsString::from(TEXT_MARKER.to_string());
        marked.push(argument);
        marked
    })
}

/// Whether an argument starts with a hyphen, and yet cannot be a flag.
fn is_hyphenated_text(argument: &str) -> bool {
    if matches!(argument, "-" | "--") {
        return false;
    }
    let before_value = argument.split('=').next().unwrap_or_default();
    let Some(name) = before_value.strip_prefix('-') else {
        return false;
    };
    let name = name.strip_prefix('-').unwrap_or(name);
    let is_flag =
        name.starts_with(|c: char| c.is_ascii_alphabetic()) && !name.contains(char::is_whitespace);
    !is_flag
}

/// Removes any [`TEXT_MARKER`], and parses the rest. Every argument whose value may start with a
/// hyphen, such as free text or a negative number, needs this as its value parser.
pub fn text<T: FromStr>(argument: &str) -> Result<T, T::Err> {
    argument.trim_start_matches(TEXT_MARKER).parse()
}

#[derive(Debug, Args)]
pub struct ChannelArg {
    /// The channel, as ops or #ops
    #[arg(value_name = "CHANNEL", add = ArgValueCandidates::new(complete::channels))]
    pub name: ChannelName,
}

#[derive(Debug, Args)]
pub struct SessionArg {
    /// The session's name
    #[arg(id = "session", value_name = "SESSION", add = ArgValueCandidates::new(complete::sessions))]
    pub name: SessionName,
}

#[derive(Debug, Args)]
pub struct SessionFilter {
    /// Only this session
    #[arg(id = "session", value_name = "SESSION", add = ArgValueCandidates::new(complete::sessions))]
    pub name: Option<SessionName>,
}

impl SessionFilter {
    /// Whether the user has named this session, or has named none.
    pub fn matches(&self, session: &SessionName) -> bool {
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
    fn from(list: SessionList) -> Self {
        if list.all {
            Self::All
        } else if let Some(channel) = list.channel {
            Self::Channel(channel)
        } else {
            Self::Named(list.names)
        }
    }
}

#[derive(Debug, Args)]
pub struct AgentArg {
    /// The agent's name
    #[arg(id = "agent", value_name = "NAME", add = ArgValueCandidates::new(complete::agents))]
    pub name: SessionName,
}

#[derive(Debug, Args)]
pub struct KeyArg {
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
        !self.all && is_read_by_model()
    }
}

/// Whether a model will read the output, in which case unread messages come a page at a time.
///
/// A session that runs a shell command has `DESK_SESSION_ID` too, but it is a script and needs all
/// of the output. It is told apart by `DESK_MESSAGE_IDS`.
pub fn is_read_by_model() -> bool {
    let is_script = std::env::var_os("DESK_MESSAGE_IDS").is_some();
    let is_agent_session = variable("DESK_SESSION_ID").is_some() && !is_script;
    is_agent_session || programs::is_in_shell_tool()
}
