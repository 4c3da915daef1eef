//! A channel as a list of channels shows it to one member.

use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::task::overview::TaskCounts;
use crate::protocol::{Channel, ChannelName, Conversation, FileName, Handle, Message};
use crate::store::Spot;
use crate::store::tasks::Boards;

/// How many of each file's newest messages are looked at.
const RECENT: usize = 20;

#[derive(Clone, Debug)]
pub struct ChannelOverview {
    pub channel: Channel,
    pub last: Option<Message>,
    pub unread: Vec<FileName>,
    /// A recent unread message mentions the member.
    pub calls: bool,
    /// Ta has made it or joined it, and the member has never looked.
    pub is_from_ta: bool,
    pub tasks: TaskCounts,
}

pub struct SurveyChannel(pub ChannelName);

impl Operation for SurveyChannel {
    type Reply = ChannelOverview;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let name = &self.0;
        let channel = cx.store.channel(name)?;
        let recent = cx
            .store
            .excerpt(&Conversation::root(name), &Spot::End, 1)?
            .unwrap_or_default();
        let mut unread = Vec::new();
        let mut calls = false;
        let mut is_from_ta = false;
        if let Ok(me) = cx.member(&channel) {
            is_from_ta = channel.member(&Handle::ta()).is_some()
                && cx
                    .store
                    .cursor(name, me)?
                    .last_read(&FileName::Root)
                    .is_none();
            cx.store
                .recent_unread(name, me, RECENT, &mut |file, message| {
                    // Every task has a thread of notes, which the board shows, and which nobody would ever read.
                    let is_routine = message.author.is_desk()
                        && *file != FileName::Root
                        && !message.is_for(&me.handle);
                    if is_routine || message.author.is(&me.handle) {
                        return;
                    }
                    calls = calls || message.is_for(&me.handle);
                    if unread.last() != Some(file) {
                        unread.push(file.clone());
                    }
                })?;
        }
        let last = recent
            .entries
            .into_iter()
            .next_back()
            .map(|entry| entry.message);
        // A board that cannot be read is in the inbox, and must not hide its channel.
        let board = Boards::of(cx.store)
            .and_then(|boards| boards.load(name))
            .ok()
            .flatten();
        let tasks = board
            .map(|it| TaskCounts::of(&it.board))
            .unwrap_or_default();
        Ok(ChannelOverview {
            channel,
            last,
            unread,
            calls,
            is_from_ta,
            tasks,
        })
    }
}
