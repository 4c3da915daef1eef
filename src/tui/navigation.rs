//! Going from one place to another: opening what is selected, and going back.

use super::actions::{self, Subject};
use super::app::App;
use super::destination::Destination;
use super::feed::Feed;
use super::panes::inbox::InboxRow;
use super::panes::recap::RecapRow;
use super::panes::{Focus, Main, Side};
use super::scroll::Picker;
use super::style::DIM;
use crate::ops::{FailedAttempt, Spot};
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::team::task::TaskId;
use crate::protocol::{ChannelName, Conversation, Entry, FileName, MessageId, SessionName};

impl App {
    pub fn move_focus(&mut self, focus: Focus) {
        self.feeds().for_each(|feed| feed.selected = None);
        self.composer()
            .into_iter()
            .for_each(|composer| composer.save());
        self.sidebar.filter.clear();
        self.focus = focus;
        self.fill();
        if matches!(self.focus, Focus::Main | Focus::Side) {
            self.feed().map(|feed| feed.step(0));
        }
    }

    pub fn back(&mut self) {
        if let (Focus::Main, Main::Board(board)) = (self.focus, &mut self.main)
            && board.page.take().is_some()
        {
            return;
        }
        let focus = match (self.focus, &self.main) {
            (Focus::Side | Focus::SideInput, _) => {
                self.side = None;
                Focus::MainInput
            }
            (Focus::MainInput, Main::Channel(_) | Main::Agent(_)) => Focus::Main,
            (Focus::Main, Main::Channel(_) | Main::Agent(_))
            | (Focus::Sidebar | Focus::Filter, _) => Focus::MainInput,
            (Focus::Main | Focus::MainInput, _) => Focus::Sidebar,
        };
        self.move_focus(focus);
    }

    pub fn toggle_members(&mut self) {
        let was_open = matches!(self.side.take(), Some(Side::Members(_)));
        self.side = self
            .main
            .channel()
            .filter(|_| !was_open)
            .map(|_| Side::Members(Picker::default()));
        self.refresh();
        self.move_focus(Focus::Side);
    }

    pub fn open_thread(&mut self, parent: &MessageId) {
        let Some(thread) = self
            .main
            .channel()
            .map(|name| Conversation::new(name, Some(parent.clone())))
        else {
            return;
        };
        // The side pane is dropped first, which saves its draft.
        self.side = None;
        let feed = Feed::open(&self.client, thread);
        self.side = self.attempt(feed).map(|feed| Side::Thread(feed.into()));
        self.move_focus(Focus::SideInput);
    }

    pub fn go_to_unread(&mut self) {
        if let Some(spot) = self.feed().and_then(|feed| feed.news_above.clone()) {
            let jumped = self.feed().map(|feed| feed.jump(&spot));
            self.attempt(jumped.transpose());
            return;
        }
        let overview = self
            .main
            .channel()
            .and_then(|name| self.snapshot.channels.get(name));
        match overview
            .and_then(|overview| overview.unread.iter().find_map(FileName::parent))
            .cloned()
        {
            Some(parent) => self.open_thread(&parent),
            None => self.flash = Some(("Nothing else here is unread".into(), DIM)),
        }
    }

    fn show(
        &mut self,
        Entry {
            conversation,
            message,
            thread,
            ..
        }: Entry,
    ) {
        self.enter(Destination::Channel(conversation.channel));
        thread.iter().for_each(|parent| self.open_thread(parent));
        self.focus = if thread.is_some() {
            Focus::Side
        } else {
            Focus::Main
        };
        let jumped = self.feed().map(|feed| feed.jump(&Spot::At(message.id)));
        self.attempt(jumped.transpose());
        self.fill();
    }

    /// With no channel open, this goes to the board that has had the most happen.
    pub fn toggle_board(&mut self) {
        let busiest = || {
            self.snapshot
                .channels
                .iter()
                .rev()
                .max_by_key(|(_, it)| it.tasks.events)
                .map(|(name, _)| name)
        };
        match (self.main.channel().or_else(busiest).cloned(), &self.main) {
            (Some(name), Main::Board(_)) => self.enter(Destination::Channel(name)),
            (Some(name), _) => self.enter(Destination::Board(name)),
            (None, _) => {}
        }
    }

    fn show_task(&mut self, channel: ChannelName, id: TaskId) {
        self.enter(Destination::Board(channel));
        if let Main::Board(board) = &mut self.main {
            board.open(id);
        }
        self.look_up_task();
    }

    /// Goes to where an item of the inbox is dealt with. `entry` is the message that it is about.
    fn show_item(&mut self, item: InboxItem, entry: Option<Entry>) {
        let session = item.session_id.as_ref();
        let permit = self
            .snapshot
            .permits
            .iter()
            .find(|it| item.kind == InboxKind::Permission && it.id.as_str() == item.cause);
        let member = session
            .and_then(|name| self.snapshot.place_of(name))
            .cloned();
        match (item.channel, &item.tasks[..], entry) {
            _ if permit.is_some() => self.dialog = permit.cloned().map(actions::permit),
            (Some(channel), [id], _) => self.show_task(channel, *id),
            (Some(channel), [_, ..], _) => self.enter(Destination::Board(channel)),
            (.., Some(entry)) => self.show(entry),
            (Some(channel), ..) => self.enter(Destination::Channel(channel)),
            (None, ..) => self.enter(member.unwrap_or(Destination::Engine)),
        }
    }

    fn show_member(&mut self, name: &SessionName) {
        if let Some(place) = self.snapshot.place_of(name) {
            self.enter(place.clone());
        }
    }

    pub fn open(&mut self) {
        match (self.focus, &self.main, self.subject()) {
            (Focus::Sidebar | Focus::Filter, ..) => self
                .sidebar
                .list
                .chosen()
                .cloned()
                .into_iter()
                .for_each(|place| self.enter(place)),
            (
                Focus::Side,
                _,
                Subject {
                    session: Some(name),
                    ..
                },
            ) => self.show_member(&name),
            (Focus::Side, ..) => self.move_focus(*self.foci().last().unwrap_or(&Focus::Side)),
            (
                _,
                Main::Board(board),
                Subject {
                    task: Some(task), ..
                },
            ) if board.page.is_none() => self.show_task(task.channel, task.id),
            (
                _,
                Main::Channel(_),
                Subject {
                    entry: Some(entry), ..
                },
            ) => self.open_thread(&entry.message.id),
            (
                _,
                _,
                Subject {
                    item: Some(item),
                    entry,
                    ..
                },
            ) => self.show_item(item, entry),
            (
                _,
                _,
                Subject {
                    entry: Some(entry), ..
                },
            ) => self.show(entry),
            (_, Main::Inbox(inbox), _) => {
                if let Some(InboxRow::Permit(permit)) = inbox.list.chosen() {
                    self.dialog = Some(actions::permit(permit.clone()));
                }
            }
            (_, Main::Recap(pane), _) => match pane.list.chosen().cloned() {
                Some(RecapRow::Done(task) | RecapRow::Mishap(FailedAttempt { task, .. })) => {
                    self.show_task(task.channel, task.id);
                }
                Some(RecapRow::Spender(name, _)) => self.show_member(&name),
                Some(RecapRow::More(section, _)) => {
                    if let Main::Recap(pane) = &mut self.main {
                        pane.unfold(section);
                    }
                }
                _ => {}
            },
            _ => {}
        }
    }
}
