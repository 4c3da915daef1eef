//! Works out what is selected, so that an action can apply to it.

use super::App;
use crate::ops::FindMessage;
use crate::protocol::api::wire::MessageRef;
use crate::protocol::inbox::InboxItem;
use crate::protocol::{Entry, Handle};
use crate::tui::actions::{ActionTarget, QueueTarget};
use crate::tui::feed::Feed;
use crate::tui::focus::Focus;
use crate::tui::panes::engine::EngineRow;
use crate::tui::panes::inbox::InboxRow;
use crate::tui::panes::recap::RecapRow;
use crate::tui::panes::{MainPane, SidePane};

impl App {
    pub(super) fn action_target(&self) -> ActionTarget {
        let mut target = ActionTarget {
            channel: self.main.channel().cloned(),
            ..ActionTarget::default()
        };
        match &self.side {
            Some(SidePane::Members(list)) if self.focus == Focus::Side => {
                self.fill_from_member(&mut target, list.selected());
            }
            Some(SidePane::Thread(feed)) if self.focus == Focus::Side => {
                fill_from_feed(&mut target, feed);
            }
            _ => self.fill_from_main_pane(&mut target),
        }
        target
    }

    fn fill_from_member(&self, target: &mut ActionTarget, handle: Option<&Handle>) {
        let Some(member) = self
            .members()
            .iter()
            .find(|member| Some(&member.handle) == handle)
        else {
            return;
        };
        target.member = Some(member.clone());
        target.agent = self
            .snapshot
            .agent_of(member)
            .map(|agent| agent.named.clone());
        target.session = member.session.clone();
    }

    fn fill_from_main_pane(&self, target: &mut ActionTarget) {
        match &self.main {
            MainPane::Channel(feed) => fill_from_feed(target, feed),
            MainPane::Board(board) => target.task = board.selected_task().cloned(),
            MainPane::Agent(pane) => {
                target.agent = Some(pane.named.clone());
                target.session = Some(pane.named.name.clone());
            }
            MainPane::Member(member) => target.session = member.session().cloned(),
            MainPane::Search(search) => {
                target.entry = search.selected_hit().cloned();
                target.query = Some(search.query.text());
                target.view = search.view.clone();
            }
            MainPane::Stars(list) => target.entry = list.selected().cloned(),
            MainPane::Engine(list) => {
                target.queue = list.selected().and_then(|row| self.queue_target(row));
            }
            MainPane::Inbox(_) | MainPane::Recap(_) => {
                if let Some(item) = self.selected_inbox_item() {
                    target.channel = item.channel.clone();
                    target.entry = self.message_of(item);
                    target.inbox_item = Some(item.clone());
                }
            }
            MainPane::Welcome => {}
        }
    }

    fn queue_target(&self, row: &EngineRow) -> Option<QueueTarget> {
        let queue = self.snapshot.queue(&row.session)?;
        Some(QueueTarget {
            session: row.session.clone(),
            is_paused: queue.paused,
            seq: row.seq,
        })
    }

    /// The inbox item that is selected in the inbox or in the recap, which lists such items too.
    pub(super) fn selected_inbox_item(&self) -> Option<&InboxItem> {
        match &self.main {
            MainPane::Inbox(inbox) => match inbox.list.selected()? {
                InboxRow::Other(item) => Some(item),
                InboxRow::Permit(_) => None,
            },
            MainPane::Recap(pane) => match pane.list.selected()? {
                RecapRow::Waiting(item) => Some(item),
                _ => None,
            },
            _ => None,
        }
    }

    fn message_of(&self, item: &InboxItem) -> Option<Entry> {
        let message = MessageRef {
            channel: item.channel.clone()?,
            thread: None,
            id: item.id.clone()?,
        };
        self.client.call(FindMessage(message)).ok()
    }
}

fn fill_from_feed(target: &mut ActionTarget, feed: &Feed) {
    target.entry = feed.selected_entry().cloned();
    target.conversation = Some(feed.conversation.clone());
}
