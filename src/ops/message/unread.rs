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
use crate::store::Clues;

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
        let mut firsts = BTreeMap::new();
        if let since @ Some(_) = first.message.at {
            // Within one second, files are read in the order of their names.
            let order = |entry: &Entry| (entry.message.at, entry.conversation.file.clone());
            let is_later =
                |entry: &Entry| order(entry) > order(&first) && !entry.message.author.is_desk();
            let channels = [channel.name.clone()];
            let clues = Clues {
                since,
                ..Clues::default()
            };
            cx.store
                .newest_first(&channels, clues, &is_later, &mut |entry| {
                    firsts.insert(entry.conversation.file, entry.message.id);
                    Ok(ControlFlow::Continue(()))
                })?;
        }
        firsts.insert(first.conversation.file.clone(), first.message.id.clone());
        let firsts = Vec::from_iter(firsts.into_iter().map(|(file, id)| Place { file, id }));
        cx.store
            .mark_unread(&channel.name, member, &firsts)
            .map(|()| first)
    }
}
