//! Opens the selected item, on Enter or a second click.

use super::App;
use crate::ops::Spot;
use crate::protocol::agent::turn::Permit;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::team::task::TaskId;
use crate::protocol::{ChannelName, Entry, SessionName};
use crate::tui::actions;
use crate::tui::destination::Destination;
use crate::tui::focus::Focus;
use crate::tui::panes::MainPane;
use crate::tui::panes::inbox::InboxRow;
use crate::tui::panes::recap::RecapRow;

impl App {
    pub(super) fn open_selected(&mut self) {
        if self.focus.is_in_sidebar() {
            if let Some(destination) = self.sidebar.list.selected() {
                self.enter(destination.clone());
            }
        } else if self.focus == Focus::Side {
            self.open_in_side_pane();
        } else {
            self.open_in_main_pane();
        }
    }

    /// Opens a member's own pane or, in a thread, moves to the composer.
    fn open_in_side_pane(&mut self) {
        if let Some(name) = self.action_target().session {
            self.open_session(&name);
        } else {
            // The last part is a thread's composer, or else the list of members itself.
            let last = self.focus_order().pop().unwrap_or(Focus::Side);
            self.move_focus(last);
        }
    }

    fn open_in_main_pane(&mut self) {
        let target = self.action_target();
        if let Some(task) = target.task {
            if !self.main.shows_task() {
                self.open_task(task.channel, task.id);
            }
        } else if let Some(item) = target.inbox_item {
            self.open_inbox_item(item, target.entry);
        } else if let Some(entry) = target.entry {
            if matches!(self.main, MainPane::Channel(_)) {
                self.open_thread(&entry.message.id);
            } else {
                self.open_message(entry);
            }
        } else if let MainPane::Inbox(inbox) = &self.main
            && let Some(InboxRow::Permit(permit)) = inbox.list.selected()
        {
            self.dialog = Some(actions::permit_dialog(permit));
        } else {
            self.open_recap_row();
        }
    }

    fn open_recap_row(&mut self) {
        let MainPane::Recap(pane) = &mut self.main else {
            return;
        };
        match pane.list.selected().cloned() {
            Some(RecapRow::Done(task)) => self.open_task(task.channel, task.id),
            Some(RecapRow::Failed(attempt)) => {
                self.open_task(attempt.task.channel, attempt.task.id);
            }
            Some(RecapRow::Cost(name, _)) => self.open_session(&name),
            Some(RecapRow::More(section, _)) => pane.unfold(section),
            Some(RecapRow::Waiting(_)) | None => {}
        }
    }

    /// Goes to where the user can deal with an item. `entry` is the message that it is about.
    fn open_inbox_item(&mut self, item: InboxItem, entry: Option<Entry>) {
        if let Some(permit) = self.permit_of(&item) {
            self.dialog = Some(actions::permit_dialog(permit));
        } else if let Some(channel) = &item.channel
            && !item.tasks.is_empty()
        {
            match item.tasks[..] {
                [only] => self.open_task(channel.clone(), only),
                _ => self.enter(Destination::Board(channel.clone())),
            }
        } else if let Some(entry) = entry {
            self.open_message(entry);
        } else if let Some(channel) = item.channel {
            self.enter(Destination::Channel(channel));
        } else {
            // The item is in no channel, so its session's pane or the engine is where to look.
            let member = item
                .session_id
                .and_then(|name| self.snapshot.destination_of(&name));
            self.enter(member.cloned().unwrap_or(Destination::Engine));
        }
    }

    fn permit_of(&self, item: &InboxItem) -> Option<&Permit> {
        if item.kind != InboxKind::Permission {
            return None;
        }
        self.snapshot
            .permits
            .iter()
            .find(|permit| permit.id.as_str() == item.cause)
    }

    /// Shows a message in its own conversation.
    fn open_message(&mut self, entry: Entry) {
        self.enter(Destination::Channel(entry.conversation.channel));
        if let Some(parent) = &entry.thread {
            self.open_thread(parent);
            self.focus = Focus::Side;
        } else {
            self.focus = Focus::Main;
        }
        self.jump_in_feed(&Spot::At(entry.message.id));
        self.sync_panes();
    }

    fn open_task(&mut self, channel: ChannelName, id: TaskId) {
        self.enter(Destination::Board(channel));
        self.open_task_on_board(id);
    }

    /// Does nothing unless the main pane is a board.
    pub(super) fn open_task_on_board(&mut self, id: TaskId) {
        if let MainPane::Board(board) = &mut self.main {
            board.open(id);
            self.reload_task_page();
        }
    }

    fn open_session(&mut self, name: &SessionName) {
        if let Some(destination) = self.snapshot.destination_of(name) {
            self.enter(destination.clone());
        }
    }
}
