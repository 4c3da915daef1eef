//! Changes what the panes show, and which part has the focus.

use super::App;
use crate::Result;
use crate::ops::{FindAgent, SurveyBoard, SurveyChannel};
use crate::protocol::{ChannelName, Conversation, FileName, MessageId};
use crate::tui::command::Direction;
use crate::tui::destination::Destination;
use crate::tui::feed::Feed;
use crate::tui::focus::Focus;
use crate::tui::panes::agent::AgentPane;
use crate::tui::panes::board::BoardPane;
use crate::tui::panes::inbox::InboxPane;
use crate::tui::panes::search::SearchPane;
use crate::tui::panes::{MainPane, SidePane};
use crate::tui::picker::Picker;
use crate::tui::style::DIM;
use crate::tui::workers::BackgroundQuery;

impl App {
    /// Shows a destination, and moves the focus to it.
    pub(super) fn enter(&mut self, destination: Destination) {
        // The banner has done its job once the user opens a pane that shows what it sums up.
        let shows_news = matches!(
            destination,
            Destination::Recap | Destination::Inbox | Destination::Board(_)
        );
        if shows_news && self.away.news.is_some() {
            self.away.news = None;
            self.away.mark_read();
        }

        self.sidebar.filter.clear();
        // If the new pane has no text field, `sync_panes` moves the focus to the pane itself.
        self.focus = Focus::MainInput;
        self.preview(destination);
        self.sync_panes();
    }

    /// Shows a destination, and leaves the focus where it is.
    pub(super) fn preview(&mut self, destination: Destination) {
        if self.main.destination().as_ref() == Some(&destination) {
            return;
        }
        match self.load_pane(destination) {
            Ok(pane) => self.main = pane,
            Err(error) => return self.show_error(&error),
        }

        // A thread belongs to the channel that the user has left, so it closes. A list of members
        // stays open from one channel to the next.
        if matches!(self.side, Some(SidePane::Thread(_))) || self.main.channel().is_none() {
            self.side = None;
        }
        self.request_refresh();
        self.sync_panes();
    }

    fn load_pane(&mut self, destination: Destination) -> Result<MainPane> {
        Ok(match destination {
            Destination::Recap => MainPane::Recap(Box::default()),
            Destination::Inbox => MainPane::Inbox(InboxPane::default()),
            Destination::Search => MainPane::Search(Box::new(SearchPane::new(None))),
            Destination::View(name) => {
                let pane = SearchPane::new(self.snapshot.view(&name));
                self.queue_query(BackgroundQuery::Search(pane.query.text()));
                MainPane::Search(Box::new(pane))
            }
            Destination::Stars => MainPane::Stars(Picker::default()),
            Destination::Engine => MainPane::Engine(Picker::default()),
            Destination::Agent(name) => {
                let named = self.client.call(FindAgent(name))?;
                MainPane::Agent(Box::new(AgentPane::open(&self.client, named)))
            }
            Destination::Session(_) | Destination::Script(_) => MainPane::Member(destination),
            Destination::Channel(name) => {
                self.ensure_in_snapshot(&name)?;
                let feed = Feed::open(&self.client, Conversation::root(&name))?;
                MainPane::Channel(Box::new(feed))
            }
            Destination::Board(name) => {
                self.ensure_in_snapshot(&name)?;
                let overview = self.client.call(SurveyBoard(name))?;
                MainPane::Board(Box::new(BoardPane::new(overview)))
            }
        })
    }

    /// Adds a channel to the snapshot if it is missing. A channel can be opened before any refresh
    /// has seen it, as at start-up, and its pane takes its title and members from the snapshot.
    fn ensure_in_snapshot(&mut self, name: &ChannelName) -> Result<()> {
        if !self.snapshot.channels.contains_key(name) {
            let overview = self.client.call(SurveyChannel(name.clone()))?;
            self.snapshot.channels.insert(name.clone(), overview);
        }
        Ok(())
    }

    /// Enters the next or the previous channel or agent. Other destinations are skipped: they have
    /// no composer, so the user's next letter would be taken for a command there.
    pub(super) fn switch_conversation(&mut self, direction: Direction) {
        let list = &self.sidebar.list;
        let all = list.items.iter();
        let next = match direction {
            Direction::Next => all
                .skip(list.index + 1)
                .find(|destination| destination.has_composer()),
            Direction::Previous => all
                .take(list.index)
                .rfind(|destination| destination.has_composer()),
        };
        if let Some(destination) = next {
            self.enter(destination.clone());
        }
    }

    /// Goes from a channel to its board, or back. With no channel open, this goes to the board that
    /// has had the most events.
    pub(super) fn toggle_board(&mut self) {
        let Some(name) = self
            .main
            .channel()
            .or_else(|| self.busiest_board())
            .cloned()
        else {
            return;
        };
        if matches!(self.main, MainPane::Board(_)) {
            self.enter(Destination::Channel(name));
        } else {
            self.enter(Destination::Board(name));
        }
    }

    fn busiest_board(&self) -> Option<&ChannelName> {
        // `max_by_key` returns the last of equals, and we want the first.
        let channels = self.snapshot.channels.iter().rev();
        let (name, _) = channels.max_by_key(|(_, overview)| overview.tasks.events)?;
        Some(name)
    }

    pub(super) fn toggle_members(&mut self) {
        let was_open = matches!(self.side, Some(SidePane::Members(_)));
        self.side = None;
        if !was_open && self.main.channel().is_some() {
            self.side = Some(SidePane::Members(Picker::default()));
        }
        self.request_refresh();
        self.move_focus(Focus::Side);
    }

    pub(super) fn open_thread(&mut self, parent: &MessageId) {
        let Some(channel) = self.main.channel() else {
            return;
        };
        let thread = Conversation::new(channel, Some(parent.clone()));

        // The side pane is dropped first, which saves its draft.
        self.side = None;
        match Feed::open(&self.client, thread) {
            Ok(feed) => self.side = Some(SidePane::Thread(Box::new(feed))),
            Err(error) => self.show_error(&error),
        }
        self.move_focus(Focus::SideInput);
    }

    /// Goes to the unread messages above the view, or else to an unread thread.
    pub(super) fn go_to_unread(&mut self) {
        if let Some(feed) = self.focused_feed()
            && let Some(spot) = feed.unread_above.clone()
        {
            self.jump_in_feed(&spot);
        } else if let Some(parent) = self.first_unread_thread() {
            self.open_thread(&parent);
        } else {
            self.show_flash("Nothing else here is unread", DIM);
        }
    }

    fn first_unread_thread(&self) -> Option<MessageId> {
        let overview = self.snapshot.channels.get(self.main.channel()?)?;
        overview.unread.iter().find_map(FileName::parent).cloned()
    }

    /// Returns the parts that can take the focus, in the order of the Tab key.
    pub(super) fn focus_order(&self) -> Vec<Focus> {
        let mut order = vec![Focus::Sidebar];
        match self.main {
            MainPane::Channel(_) | MainPane::Agent(_) => {
                order.extend([Focus::Main, Focus::MainInput]);
            }
            MainPane::Search(_) => order.push(Focus::MainInput),
            _ => order.push(Focus::Main),
        }
        match self.side {
            Some(SidePane::Thread(_)) => order.extend([Focus::Side, Focus::SideInput]),
            Some(SidePane::Members(_)) => order.push(Focus::Side),
            None => {}
        }
        order
    }

    /// Moves the focus to the main pane if it is on a part that does not exist.
    pub(super) fn ensure_valid_focus(&mut self) {
        let order = self.focus_order();
        if self.focus == Focus::Filter || order.contains(&self.focus) {
            return;
        }
        self.focus = if order.contains(&Focus::MainInput) {
            Focus::MainInput
        } else {
            Focus::Main
        };
    }

    pub(super) fn cycle_focus(&mut self, direction: Direction) {
        let order = self.focus_order();
        let current = order
            .iter()
            .position(|part| *part == self.focus)
            .unwrap_or(0);
        let next = match direction {
            Direction::Next => (current + 1) % order.len(),
            Direction::Previous => (current + order.len() - 1) % order.len(),
        };
        self.move_focus(order[next]);
    }

    /// Moves the focus, and tidies up the part that loses it: a selected message is deselected, the
    /// draft is saved, and the sidebar's filter is cleared.
    pub(super) fn move_focus(&mut self, focus: Focus) {
        for feed in self.feeds() {
            feed.selected = None;
        }
        if let Some(composer) = self.composer() {
            composer.save_draft();
        }
        self.sidebar.filter.clear();

        self.focus = focus;
        self.sync_panes();
        if matches!(self.focus, Focus::Main | Focus::Side)
            && let Some(feed) = self.focused_feed()
        {
            // No message is selected now, so a step of zero selects the last message in view.
            feed.step(0);
        }
    }

    /// Handles Esc, which closes the open task or the side pane, or leaves the sidebar. In a
    /// conversation it switches between the composer and the messages, and from any other pane it
    /// goes to the sidebar.
    pub(super) fn go_back(&mut self) {
        if self.focus == Focus::Main
            && let MainPane::Board(board) = &mut self.main
            && board.open_task.is_some()
        {
            board.open_task = None;
            return;
        }

        let has_composer = matches!(self.main, MainPane::Channel(_) | MainPane::Agent(_));
        let focus = match self.focus {
            Focus::Side | Focus::SideInput => {
                self.side = None;
                Focus::MainInput
            }
            Focus::Sidebar | Focus::Filter => Focus::MainInput,
            Focus::MainInput if has_composer => Focus::Main,
            Focus::Main if has_composer => Focus::MainInput,
            Focus::Main | Focus::MainInput => Focus::Sidebar,
        };
        self.move_focus(focus);
    }
}
