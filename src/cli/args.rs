//! Arguments that several verbs share, and the handling of free text that starts with a hyphen.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, Args};
use clap_complete::ArgValueCandidates;

use super::complete;
use super::variables::variable;
use crate::client::Client;
use crate::ops::session::find;
use crate::ops::{ListSessions, Whom};
use crate::protocol::{ChannelName, Handle, Line, SessionName, nearest};
use crate::{Error, Result, programs};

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

/// Like [`text`], for an argument that need not be UTF-8.
pub fn without_marker(argument: OsString) -> OsString {
    match argument.as_bytes().strip_prefix(&[TEXT_MARKER as u8]) {
        Some(rest) => OsStr::from_bytes(rest).into(),
        None => argument,
    }
}

/// The value parser for a path, which may start with a hyphen too.
pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(|argument| without_marker(argument).into())
}

/// Returns `name` if the command line has that flag. As an argument's `long`, this lets a value be
/// given either in its place among the words or after a flag, while the help shows only the first.
pub fn flag_if_typed(name: &'static str) -> Option<&'static str> {
    let flag = format!("--{name}");
    let is_typed = std::env::args_os()
        .take_while(|argument| argument != "--")
        .any(|argument| argument.to_string_lossy().split('=').next() == Some(&flag));
    is_typed.then_some(name)
}

// Every list takes this, so that all of them agree on its spellings.
#[derive(Clone, Copy, Debug, Default, Args)]
pub struct ListLimit {
    /// Show at most N
    #[arg(id = "limit", short = 'n', short_alias = 'L', long = "limit", aliases = ["last", "max-count"], value_name = "N")]
    pub count: Option<usize>,
}

impl ListLimit {
    pub fn first<T>(self, mut items: Vec<T>) -> Vec<T> {
        items.truncate(self.count.unwrap_or(usize::MAX));
        items
    }

    pub fn last<T>(self, mut items: Vec<T>) -> Vec<T> {
        let excess = items.len().saturating_sub(self.count.unwrap_or(usize::MAX));
        items.split_off(excess)
    }
}

/// Gives [`ListLimit`] its help in a list that keeps the newest items.
pub fn keeps_newest(limit: Arg) -> Arg {
    limit.help("Show only the newest N")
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
    /// The error for a name that has matched nothing, with the nearest session's name.
    pub fn unknown(client: &Client, name: &SessionName) -> Error {
        let sessions = client.call(ListSessions).unwrap_or_default();
        let names = sessions.into_iter().map(|session| session.name);
        find::unknown(name).or_meant(nearest(name.as_str(), names))
    }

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
    /// Post only once under this key: a retry prints the first post's id. With another text or
    /// other attachments, it posts nothing and exits 5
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
    /// Print all that is unread. When an agent runs this command, it otherwise prints one page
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
