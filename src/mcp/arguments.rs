//! Turns the plain strings and numbers of a tool call into the protocol's types.

use std::str::FromStr;
use std::time::Duration;

use crate::protocol::ChannelName;
use crate::protocol::team::task::{TaskId, TaskRef};
use crate::{Error, Result};

/// MCP clients commonly give up on a call after a minute, so a wait ends before that.
const DEFAULT_WAIT_SECONDS: u64 = 50;

/// Codex ends a tool call after 300 s, so even the longest wait must return before that.
const MAX_WAIT_SECONDS: u64 = 280;

/// How long a tool waits, given how long it was asked to.
pub fn wait_timeout(seconds: Option<u64>) -> Duration {
    let seconds = seconds.unwrap_or(DEFAULT_WAIT_SECONDS);
    Duration::from_secs(seconds.min(MAX_WAIT_SECONDS))
}

/// An empty string counts as an argument that was left out.
pub fn parse_optional<T: FromStr<Err = Error>>(text: Option<String>) -> Result<Option<T>> {
    match text.as_deref() {
        None | Some("") => Ok(None),
        Some(text) => text.parse().map(Some),
    }
}

pub fn parse_all<T: FromStr<Err = Error>>(texts: &[String]) -> Result<Vec<T>> {
    texts.iter().map(|text| text.parse()).collect()
}

pub fn task_id(text: &str, channel: &ChannelName) -> Result<TaskId> {
    text.parse::<TaskRef>()?.id_in(channel)
}

pub fn task_ids(texts: &[String], channel: &ChannelName) -> Result<Vec<TaskId>> {
    texts.iter().map(|text| task_id(text, channel)).collect()
}
