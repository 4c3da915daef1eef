//! Offers names for shell completion, read from the home as the user types.
//!
//! Completion must never print an error, so whatever fails here offers nothing.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use clap_complete::CompletionCandidate;

use super::variables::find_home;
use crate::client::{Client, Endpoint};
use crate::ops::{
    Callable, ChannelNames, ListPermits, ListProviders, ListSessions, ListTasks, ShowChannel,
};
use crate::protocol::{ChannelName, Session};

/// Set by the completion scripts when they call us.
pub const VARIABLE: &str = "DESK_COMPLETE";

pub fn channels() -> Vec<CompletionCandidate> {
    candidates(try_call(ChannelNames).unwrap_or_default())
}

/// Offers unfinished tasks with their titles. Finished tasks are offered too after `show` or
/// `--reopen`, which are the places where they are of use.
pub fn tasks() -> Vec<CompletionCandidate> {
    let takes_finished = typed_words()
        .iter()
        .any(|word| word == "show" || word == "--reopen");
    let mut offers = Vec::new();
    for channel in channels_in_scope() {
        let list = ListTasks {
            channel: Some(channel),
            all: takes_finished,
            ..ListTasks::default()
        };
        for task in try_call(list).unwrap_or_default() {
            offers
                .push(CompletionCandidate::new(task.id.to_string()).help(Some(task.title.into())));
        }
    }
    offers
}

pub fn members() -> Vec<CompletionCandidate> {
    let members = channels_in_scope()
        .into_iter()
        .filter_map(|channel| try_call(ShowChannel { channel }))
        .flat_map(|channel| channel.members);
    candidates(members.map(|member| member.handle))
}

pub fn sessions() -> Vec<CompletionCandidate> {
    let sessions = try_call(ListSessions).unwrap_or_default();
    candidates(sessions.into_iter().map(|session| session.name))
}

pub fn agents() -> Vec<CompletionCandidate> {
    let sessions = try_call(ListSessions).unwrap_or_default();
    let agents = sessions.into_iter().filter_map(Session::into_agent);
    candidates(agents.map(|agent| agent.name))
}

pub fn providers() -> Vec<CompletionCandidate> {
    let Some(providers) = try_call(ListProviders) else {
        return Vec::new();
    };
    candidates(providers.offers.into_iter().map(|offer| offer.id))
}

pub fn permits() -> Vec<CompletionCandidate> {
    let permits = try_call(ListPermits).unwrap_or_default();
    candidates(permits.into_iter().map(|permit| permit.id))
}

/// The names in order, each once.
fn candidates(names: impl IntoIterator<Item = impl ToString>) -> Vec<CompletionCandidate> {
    let names: BTreeSet<String> = names.into_iter().map(|name| name.to_string()).collect();
    names.into_iter().map(CompletionCandidate::new).collect()
}

/// Runs an operation on this machine's home, and discards any error or warning.
fn try_call<O: Callable>(operation: O) -> Option<O::Reply> {
    let home = find_home(typed_home()).ok()?;
    let ignore_problems = Arc::new(|_: &_| {});
    let client = Client::open(&home, Endpoint::default(), ignore_problems, None).ok()?;
    client.call(operation).ok()
}

/// The arguments that have been typed so far. clap does not pass them to us.
fn typed_words() -> Vec<String> {
    std::env::args_os()
        // The script runs `desk -- desk WORDS…`.
        .skip(3)
        .map(|word| word.to_string_lossy().into_owned())
        // bash breaks --home=DIR into three words.
        .filter(|word| word != "=")
        .collect()
}

/// The value of `--home`, if it has been typed.
fn typed_home() -> Option<PathBuf> {
    let words = typed_words();
    if let Some(dir) = words.iter().find_map(|word| word.strip_prefix("--home=")) {
        return Some(dir.into());
    }
    let flag_position = words.iter().position(|word| word == "--home")?;
    words.get(flag_position + 1).map(PathBuf::from)
}

/// The channel that has been typed, or all channels if there is none.
fn channels_in_scope() -> Vec<ChannelName> {
    let all = try_call(ChannelNames).unwrap_or_default();
    // The first word names the verb.
    for word in typed_words().iter().skip(1) {
        if let Ok(name) = word.parse()
            && all.contains(&name)
        {
            return vec![name];
        }
    }
    all
}
