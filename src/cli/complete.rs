//! Names for shell completion, read from the home as the user types.

use std::collections::BTreeSet;
use std::sync::Arc;

use clap_complete::CompletionCandidate;

use super::variables::find_home;
use crate::client::{Client, Endpoint};
use crate::ops::ListTasks;
use crate::ops::{Callable, ChannelNames, ListPermits, ListProviders, ListSessions, ShowChannel};
use crate::protocol::ChannelName;
use crate::protocol::Session;

/// Set by the completion scripts when they call us.
pub const VARIABLE: &str = "DESK_COMPLETE";

/// The command line so far. clap does not pass it to us.
fn words() -> Vec<String> {
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    // bash breaks --home=DIR into three words.
    words.skip(3).filter(|word| word != "=").collect()
}

fn candidates(names: impl IntoIterator<Item = impl ToString>) -> Vec<CompletionCandidate> {
    let names: BTreeSet<String> = names.into_iter().map(|name| name.to_string()).collect();
    names.into_iter().map(CompletionCandidate::new).collect()
}

fn client() -> Option<Client> {
    let words = words();
    let joined = words.iter().find_map(|word| word.strip_prefix("--home="));
    let apart = words
        .iter()
        .skip_while(|word| *word != "--home")
        .nth(1)
        .map(String::as_str);
    let home = find_home(joined.or(apart).map(Into::into)).ok()?;
    Client::open(&home, Endpoint::default(), Arc::new(|_| {}), None).ok()
}

/// Completion must never print an error, so a failure offers nothing.
fn ask<O: Callable>(operation: O) -> Option<O::Reply> {
    client()?.call(operation).ok()
}

pub fn channels() -> Vec<CompletionCandidate> {
    candidates(ask(ChannelNames).unwrap_or_default())
}

/// The channel on the command line, or all channels if it names none.
fn named_channels() -> Vec<ChannelName> {
    let all = ask(ChannelNames).unwrap_or_default();
    let named = words()
        .iter()
        .skip(2)
        .filter_map(|word| word.parse().ok())
        .find(|name| all.contains(name));
    named.map_or(all, |name| vec![name])
}

/// Offers unfinished tasks with their titles, and finished ones too to the verbs that take those.
pub fn tasks() -> Vec<CompletionCandidate> {
    let all = words()
        .iter()
        .any(|word| word == "show" || word == "--reopen");
    let of_channel = |name| {
        ask(ListTasks {
            channel: Some(name),
            all,
            ..ListTasks::default()
        })
    };
    let tasks = named_channels()
        .into_iter()
        .filter_map(of_channel)
        .flatten();
    tasks
        .map(|task| CompletionCandidate::new(task.id.to_string()).help(Some(task.title.into())))
        .collect()
}

pub fn members() -> Vec<CompletionCandidate> {
    let channels = named_channels()
        .into_iter()
        .filter_map(|channel| ask(ShowChannel { channel }));
    candidates(
        channels
            .flat_map(|channel| channel.members)
            .map(|member| member.handle),
    )
}

pub fn sessions() -> Vec<CompletionCandidate> {
    candidates(
        ask(ListSessions)
            .into_iter()
            .flatten()
            .map(|session| session.name),
    )
}

pub fn agents() -> Vec<CompletionCandidate> {
    let sessions = ask(ListSessions).into_iter().flatten();
    candidates(
        sessions
            .filter_map(Session::into_agent)
            .map(|named| named.name),
    )
}

pub fn providers() -> Vec<CompletionCandidate> {
    candidates(
        ask(ListProviders)
            .into_iter()
            .flat_map(|all| all.offers)
            .map(|offer| offer.id),
    )
}

pub fn permits() -> Vec<CompletionCandidate> {
    candidates(
        ask(ListPermits)
            .into_iter()
            .flatten()
            .map(|permit| permit.id),
    )
}
