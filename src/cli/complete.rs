//! Names for shell completion, read from the home as the user types.

use std::collections::BTreeSet;
use std::sync::Arc;

use clap_complete::CompletionCandidate;

use super::variables::find_home;
use crate::store::{Disk, Store};

/// Set by the completion scripts when they call us.
pub const VARIABLE: &str = "DESK_COMPLETE";

/// The command line so far. clap does not pass it to us.
fn words() -> Vec<String> {
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    // bash breaks --home=DIR into three words.
    words.skip(3).filter(|word| word != "=").collect()
}

fn disk() -> Option<Disk> {
    let words = words();
    let joined = words.iter().find_map(|word| word.strip_prefix("--home="));
    let apart = words.iter().skip_while(|word| *word != "--home").nth(1).map(String::as_str);
    find_home(joined.or(apart).map(Into::into), Arc::new(|_| {})).ok().map(Disk::new)
}

fn candidates(names: impl IntoIterator<Item = impl ToString>) -> Vec<CompletionCandidate> {
    let names: BTreeSet<String> = names.into_iter().map(|name| name.to_string()).collect();
    names.into_iter().map(CompletionCandidate::new).collect()
}

pub fn channels() -> Vec<CompletionCandidate> {
    candidates(disk().and_then(|disk| disk.channels().ok()).unwrap_or_default())
}

/// Of the channel on the command line, or of all channels if it names none yet.
pub fn members() -> Vec<CompletionCandidate> {
    let Some(disk) = disk() else { return Vec::new() };
    let all = disk.channels().unwrap_or_default();
    let named =
        words().iter().skip(2).filter_map(|word| word.parse().ok()).find(|name| all.contains(name));
    let channels = named.map_or(all, |name| vec![name]);
    let members =
        channels.iter().filter_map(|name| disk.channel(name).ok()).flat_map(|c| c.members);
    candidates(members.map(|member| member.handle))
}

pub fn sessions() -> Vec<CompletionCandidate> {
    candidates(disk().and_then(|disk| disk.home().session_names().ok()).unwrap_or_default())
}

pub fn agents() -> Vec<CompletionCandidate> {
    candidates(
        disk()
            .and_then(|disk| disk.home().agents().ok())
            .into_iter()
            .flatten()
            .map(|named| named.name),
    )
}

pub fn providers() -> Vec<CompletionCandidate> {
    let listed = disk().and_then(|disk| crate::ops::agent::providers::list(disk.home()).ok());
    candidates(listed.into_iter().flat_map(|(offers, _)| offers).map(|offer| offer.id))
}

pub fn permits() -> Vec<CompletionCandidate> {
    candidates(
        disk()
            .and_then(|disk| disk.home().permits().ok())
            .into_iter()
            .flatten()
            .map(|permit| permit.id),
    )
}
