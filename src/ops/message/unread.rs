//! Moving a read mark back.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::lookup;
use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::api::wire::MessageRef;
use crate::protocol::{ChannelName, Entry, Place};
use crate::store::SearchHints;

/// Makes a message unread again for the caller, with all that `read --unread` shows after it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MarkUnread(pub MessageRef);

impl Operation for MarkUnread {
    type Reply = Entry;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let channel = cx.store.channel(&self.0.channel)?;
        let member = cx.member(&channel)?;
        let first = lookup::message(cx.store, &self.0.conversation(), &self.0.id)?;
        let starts = unread_starts(cx, &first)?;
        cx.store.mark_unread(&channel.name, member, &starts)?;
        Ok(first)
    }
}

/// Finds where the unread part of each file is to start: at `first` in its own file, and in any
/// other at the oldest message that is read after `first`.
fn unread_starts(cx: &Context<'_>, first: &Entry) -> Result<Vec<Place>> {
    let mut starts = BTreeMap::new();
    if first.message.at.is_some() {
        // Within one second, files are read in the order of their names.
        let order = |entry: &Entry| (entry.message.at, entry.conversation.file.clone());
        let is_later =
            |entry: &Entry| order(entry) > order(first) && !entry.message.author.is_desk();
        let channels = [first.conversation.channel.clone()];
        let hints = SearchHints {
            since: first.message.at,
            ..SearchHints::default()
        };
        // A file's oldest message comes last, and so replaces the others.
        let mut visit = |entry: Entry| {
            starts.insert(entry.conversation.file, entry.message.id);
            Ok(ControlFlow::Continue(()))
        };
        cx.store
            .newest_first(&channels, hints, &is_later, &mut visit)?;
    }
    starts.insert(first.conversation.file.clone(), first.message.id.clone());
    Ok(starts
        .into_iter()
        .map(|(file, id)| Place { file, id })
        .collect())
}
