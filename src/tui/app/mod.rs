//! The state of the chat. Each submodule adds one group of methods to [`App`].

mod bindings;
mod commands;
mod input;
mod mouse;
mod navigation;
mod open;
mod refresh;
mod selection;
mod target;
mod updates;

use std::collections::VecDeque;
use std::time::Instant;

use ratatui::style::Style;

use super::away::AwayTracker;
use super::canvas::Region;
use super::command::TerminalRequest;
use super::composer::{Composer, UnsentText};
use super::destination::Destination;
use super::dialog::{ChatJob, Dialog};
use super::feed::Feed;
use super::focus::Focus;
use super::panes::sidebar::Sidebar;
use super::panes::{MainPane, SidePane};
use super::snapshot::{ChatSnapshot, Refresh};
use super::style::BAD;
use super::workers::{BackgroundQuery, Workers};
use crate::client::Client;
use crate::error::Kind;
use crate::protocol::{ChannelName, Member, SessionName};
use crate::{Error, Result};

/// What to bring back if a job fails. A dialog closes and a composer empties as soon as the job is
/// queued, so without this a failure would lose what the user has typed.
enum Undo {
    Nothing,
    Dialog(Dialog),
    Draft(UnsentText),
}

/// A message that replaces the key hints until the next key.
pub struct Flash {
    pub text: String,
    pub style: Style,
    /// Set if the flash says that this channel's files are away. The flash then also ends when the
    /// channel is back.
    missing_channel: Option<ChannelName>,
}

pub struct App {
    pub snapshot: ChatSnapshot,
    pub sidebar: Sidebar,
    pub main: MainPane,
    pub side: Option<SidePane>,
    pub focus: Focus,
    pub dialog: Option<Dialog>,
    pub flash: Option<Flash>,
    /// What the last frame drew where, for the mouse.
    pub regions: Vec<Region>,
    pub terminal_requests: Vec<TerminalRequest>,
    pub away: AwayTracker,
    pub has_colour: bool,
    pub should_quit: bool,
    /// Messages keep coming while the user only watches, so refreshes may be put off and merged.
    pub is_streaming: bool,
    client: Client,
    workers: Workers,
    /// This is false while the terminal reports that the user is in another window.
    is_terminal_focused: bool,
    /// The number of open turns that this chat started. They end if we exit.
    open_turns: usize,
    /// One entry for each queued job, oldest first. Jobs end in order, so the first entry belongs
    /// to the next job that ends.
    undo_queue: VecDeque<Undo>,
    /// The refresh to request at the end of this batch of updates.
    pending_refresh: Option<Refresh>,
    started: Instant,
}

impl App {
    pub fn new(
        client: Client,
        workers: Workers,
        first: Option<Destination>,
        has_colour: bool,
    ) -> Self {
        let mut app = Self {
            snapshot: ChatSnapshot::new(&client),
            sidebar: Sidebar::new(),
            main: MainPane::Welcome,
            side: None,
            focus: Focus::Main,
            dialog: None,
            flash: None,
            regions: Vec::new(),
            terminal_requests: Vec::new(),
            away: AwayTracker::new(),
            has_colour,
            should_quit: false,
            is_streaming: false,
            client,
            workers,
            is_terminal_focused: true,
            open_turns: 0,
            undo_queue: VecDeque::new(),
            pending_refresh: None,
            started: Instant::now(),
        };

        // The first snapshot is taken while the first pane loads.
        let _ = app.workers.refreshes.send(Refresh {
            all_channels: true,
            ..Refresh::default()
        });
        if let Some(destination) = first {
            app.enter(destination);
        }
        app.finish_batch();
        app
    }

    fn show_flash(&mut self, text: impl Into<String>, style: Style) {
        self.flash = Some(Flash {
            text: text.into(),
            style,
            missing_channel: None,
        });
    }

    fn show_error(&mut self, error: &Error) {
        // A job that was under way as the channel's files went has nothing to add to that news.
        let flash = self.flash.as_ref();
        let are_files_away = flash.is_some_and(|flash| flash.missing_channel.is_some());
        if are_files_away && error.kind == Kind::NotFound {
            return;
        }
        self.show_flash(error.one_line(), BAD);
    }

    pub fn or_show_error<T>(&mut self, result: Result<T>) -> Option<T> {
        result.inspect_err(|error| self.show_error(error)).ok()
    }

    fn queue_job(&mut self, job: ChatJob, undo: Undo) {
        if self.workers.jobs.send(job).is_ok() {
            self.undo_queue.push_back(undo);
        }
    }

    fn queue_query(&self, query: BackgroundQuery) {
        let _ = self.workers.queries.send(query);
    }

    /// Loads the page of the open task again, if there is one.
    fn reload_task_page(&self) {
        if let MainPane::Board(board) = &self.main
            && let Some(show) = board.page_query()
        {
            self.queue_query(BackgroundQuery::Task(show));
        }
    }

    pub fn is_typing(&self) -> bool {
        self.focus.is_text_field()
    }

    /// The terminal session whose screen the main pane shows.
    fn visible_terminal(&self) -> Option<&SessionName> {
        let MainPane::Member(Destination::Session(name)) = &self.main else {
            return None;
        };
        let session = self.snapshot.session(name)?;
        session.via.pane().is_some().then_some(name)
    }

    /// Whether the main pane has lines that were made for a terminal's whole width: another
    /// terminal's screen, or a task's page with its diff.
    pub fn shows_full_width_text(&self) -> bool {
        self.visible_terminal().is_some() || self.main.shows_task()
    }

    /// The members of the open channel.
    pub fn members(&self) -> &[Member] {
        match self.main.channel() {
            Some(channel) => self.snapshot.members(channel),
            None => &[],
        }
    }

    /// The feeds of the main pane and the side pane, in that order.
    fn feeds(&mut self) -> impl Iterator<Item = &mut Feed> {
        let main = self.main.feed_mut();
        let side = self.side.as_mut().and_then(SidePane::feed_mut);
        main.into_iter().chain(side)
    }

    /// The side pane's feed if `part` is in the side pane, and otherwise the main pane's.
    fn feed_at(&mut self, part: Focus) -> Option<&mut Feed> {
        if part.is_in_side_pane() {
            self.side.as_mut()?.feed_mut()
        } else {
            self.main.feed_mut()
        }
    }

    fn focused_feed(&mut self) -> Option<&mut Feed> {
        self.feed_at(self.focus)
    }

    /// The thread's composer while the thread has the focus, and otherwise the main pane's.
    fn composer(&mut self) -> Option<&mut Composer> {
        if self.focus.is_in_side_pane()
            && let Some(SidePane::Thread(feed)) = &mut self.side
        {
            return Some(&mut feed.composer);
        }
        match &mut self.main {
            MainPane::Channel(feed) => Some(&mut feed.composer),
            MainPane::Agent(pane) => Some(&mut pane.composer),
            _ => None,
        }
    }
}
