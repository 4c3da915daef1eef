//! Keeps the panes up to date with the home and with the clock.

use std::time::Duration;

use jiff::Timestamp;

use super::{App, Flash, Undo};
use crate::Result;
use crate::client::Client;
use crate::error::Kind;
use crate::ops::{AgentState, MarkRead, MayReturn};
use crate::protocol::Conversation;
use crate::tui::dialog::{ChatJobOutcome, Dialog};
use crate::tui::feed::Feed;
use crate::tui::focus::Focus;
use crate::tui::panes::{MainPane, SidePane, engine, members, stars};
use crate::tui::snapshot::{self, Refresh, VisibleParts};
use crate::tui::style::WARN;
use crate::tui::workers::BackgroundQuery;

/// The avatar of a working member moves this often.
const ANIMATION_STEP_MILLIS: u64 = 450;

/// How often the ages of tasks are brought up to date.
const AGE_REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// The least time between ticks while news is due. News stays due until the next snapshot comes, so
/// with no delay the main loop would spin meanwhile.
const MIN_NEWS_DELAY: Duration = Duration::from_secs(1);

impl App {
    /// Asks for a new snapshot at the end of this batch. The caller may add channels to the
    /// request.
    pub(super) fn request_refresh(&mut self) -> &mut Refresh {
        self.pending_refresh.get_or_insert_default()
    }

    fn uptime_millis(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    pub fn is_animation_shifted(&self) -> bool {
        self.uptime_millis() / ANIMATION_STEP_MILLIS % 2 == 1
    }

    fn is_anyone_answering(&self) -> bool {
        self.snapshot.status_rows().any(snapshot::is_answering)
    }

    /// How long the screen stays correct if no update comes.
    pub fn time_to_next_tick(&self) -> Duration {
        if self.is_anyone_answering() {
            let into_step = self.uptime_millis() % ANIMATION_STEP_MILLIS;
            return Duration::from_millis(ANIMATION_STEP_MILLIS - into_step);
        }
        if matches!(self.main, MainPane::Board(_) | MainPane::Recap(_)) {
            return AGE_REFRESH_INTERVAL;
        }
        match self.away.time_to_news(Timestamp::now()) {
            Some(remaining) => remaining.max(MIN_NEWS_DELAY),
            None => Duration::MAX,
        }
    }

    /// Refreshes after a quiet time, because time alone can make a task need a person. A tick that
    /// only moves the animation refreshes nothing.
    pub fn tick(&mut self) {
        if self.away.is_news_due(Timestamp::now()) || !self.is_anyone_answering() {
            self.request_refresh();
        }
    }

    /// Brings the sidebar, the panes and the focus in step with the snapshot.
    pub(super) fn sync_panes(&mut self) {
        let snapshot = &self.snapshot;
        let open = self.main.destination();
        self.sidebar.sync(snapshot, open.as_ref());
        // While the user types a filter, the selection is among the matches. At other times it
        // marks what is open.
        if self.focus != Focus::Filter
            && let Some(open) = &open
        {
            self.sidebar.select(open);
        }

        match &mut self.main {
            MainPane::Inbox(inbox) => inbox.sync(snapshot),
            MainPane::Stars(list) => list.set_items(stars::rows(snapshot)),
            MainPane::Engine(list) => list.set_items(engine::rows(snapshot)),
            MainPane::Agent(pane) => {
                if let Some(agent) = snapshot.agent(&pane.named.name) {
                    let is_answering = agent.state == AgentState::Answering;
                    let reloaded = pane.reload(&self.client, agent.named.clone(), is_answering);
                    self.client.or_report(reloaded);
                }
            }
            _ => {}
        }

        let handles = members::rows(self.members());
        if let Some(SidePane::Members(list)) = &mut self.side {
            list.set_items(handles);
        }
        self.ensure_valid_focus();
    }

    /// Does the work that the last batch of updates has asked for, once for all of them.
    pub fn finish_batch(&mut self) {
        let refresh = self.pending_refresh.take();
        match self.reload_feeds(refresh.as_ref()) {
            Err(error) if error.kind == Kind::NotFound => self.handle_missing_channel(),
            _ if self.is_thread_gone() => self.report_gone("That thread"),
            Err(error) => self.show_error(&error),
            Ok(()) => {}
        }

        if let Some(refresh) = refresh {
            self.send_refresh(refresh);
        }
    }

    /// Reloads each feed whose channel has changed, or whose view nears the end of what is loaded.
    fn reload_feeds(&mut self, refresh: Option<&Refresh>) -> Result<()> {
        let is_user_elsewhere = !self.is_terminal_focused;
        for feed in self.feeds() {
            let has_changed =
                refresh.is_some_and(|refresh| refresh.covers(&feed.conversation.channel));
            if has_changed || feed.should_load_more() {
                feed.reload()?;
                // Messages that come while the user is in another window are marked as NEW.
                if is_user_elsewhere {
                    feed.place_unread_divider();
                }
            }
        }
        Ok(())
    }

    /// Requests a snapshot. The inbox and the recap are not in the snapshot, so they get a query of
    /// their own while they are open.
    fn send_refresh(&self, mut refresh: Refresh) {
        refresh.visible = Some(self.visible_parts());
        refresh.can_wait = self.is_streaming;
        let _ = self.workers.refreshes.send(refresh);

        match &self.main {
            MainPane::Inbox(_) => self.queue_query(BackgroundQuery::Inbox),
            MainPane::Recap(pane) if !pane.is_loaded() => {
                self.queue_query(BackgroundQuery::Recap(self.away.recap_query()));
            }
            _ => {}
        }
    }

    fn visible_parts(&self) -> VisibleParts {
        let shows_engine = matches!(self.main, MainPane::Engine(_));
        let shows_members = matches!(self.side, Some(SidePane::Members(_)));
        let board = match &self.main {
            MainPane::Board(board) => Some(board.overview.channel.clone()),
            _ => None,
        };
        VisibleParts {
            queues: shows_engine || shows_members,
            board,
            terminal: self.visible_terminal().cloned(),
        }
    }

    fn is_thread_gone(&self) -> bool {
        let Some(SidePane::Thread(thread)) = &self.side else {
            return false;
        };
        thread.is_empty() && !self.may_return(thread.conversation.clone())
    }

    /// Whether missing files may only be away for a while, as during `git stash`.
    fn may_return(&self, conversation: Conversation) -> bool {
        self.client.call(MayReturn(conversation)) == Ok(true)
    }

    /// Closes the open channel, which cannot be found, unless it may return.
    pub(super) fn handle_missing_channel(&mut self) {
        if let Some(name) = self.main.channel()
            && self.may_return(Conversation::root(name))
        {
            self.flash = Some(Flash {
                text: format!("The files of #{name} are away."),
                style: WARN,
                missing_channel: Some(name.clone()),
            });
        } else {
            self.close_gone_pane("That channel");
        }
    }

    /// Closes the main pane, because `what` it shows no longer exists.
    pub(super) fn close_gone_pane(&mut self, what: &str) {
        self.main = MainPane::Welcome;
        self.report_gone(what);
    }

    /// Says that `what` no longer exists, and closes the side pane. A user who is typing gets a
    /// dialog, so that their next keys are not taken for commands.
    fn report_gone(&mut self, what: &str) {
        let text = format!("{what} has been deleted or renamed.");
        if self.is_typing() && self.dialog.is_none() {
            self.dialog = Some(Dialog::notice("Gone", text));
        } else if self.flash.is_none() {
            self.show_flash(text, WARN);
        }
        self.side = None;
        self.sync_panes();
    }

    /// Marks a conversation as read if the last frame showed its end, so call this after each
    /// frame. Nothing is marked while the user is in another window, in a dialog, or only passing
    /// channels in the sidebar.
    pub fn mark_visible_messages_read(&mut self) {
        if !self.is_terminal_focused || self.dialog.is_some() || self.focus.is_in_sidebar() {
            return;
        }
        for pane in [Focus::Main, Focus::Side] {
            let shows_items = self
                .regions
                .iter()
                .any(|region| region.focus == pane && region.item.is_some());
            if shows_items && let Some(mark) = self.feed_at(pane).and_then(Feed::take_read_mark) {
                self.queue_read_mark(mark);
            }
        }
    }

    /// Saves a read mark, and then refreshes its channel so that the sidebar drops its unread mark.
    fn queue_read_mark(&mut self, mark: MarkRead) {
        let refreshes = self.workers.refreshes.clone();
        let refresh = Refresh {
            channels: [mark.conversation.channel.clone()].into(),
            can_wait: self.is_streaming,
            ..Refresh::default()
        };
        let job = move |client: &Client| {
            // In a home that we cannot write, the message just stays unread.
            let _ = client.call(mark);
            let _ = refreshes.send(refresh);
            Ok(ChatJobOutcome::Nothing)
        };
        self.queue_job(Box::new(job), Undo::Nothing);
    }
}
