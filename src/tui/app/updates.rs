//! Applies the updates that other threads send.

use std::sync::mpsc::Receiver;

use super::{App, Undo};
use crate::error::Kind;
use crate::ops::{DraftTarget, FindAgent, Recap, RecordVisit};
use crate::protocol::SessionName;
use crate::tui::away::UserFocus;
use crate::tui::command::TerminalRequest;
use crate::tui::composer::{Composer, UnsentText};
use crate::tui::destination::Destination;
use crate::tui::dialog::ChatJobOutcome;
use crate::tui::panes::MainPane;
use crate::tui::panes::task_page::TaskPage;
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{GOOD, WARN};
use crate::tui::update::Update;
use crate::tui::workers::BackgroundQuery;
use crate::{Error, Result};

impl App {
    pub fn handle_update(&mut self, update: Update) {
        match update {
            Update::Input(event) => self.handle_input(event),
            Update::ChannelChanged(change) => {
                let refresh = self.request_refresh();
                if let Some(channel) = change.channel() {
                    refresh.channels.insert(channel.clone());
                } else {
                    refresh.all_channels = true;
                }
            }
            Update::StateChanged => {
                self.request_refresh();
            }
            Update::Snapshot(snapshot) => self.set_snapshot(*snapshot),
            Update::Inbox(items) => {
                if let MainPane::Inbox(inbox) = &mut self.main {
                    inbox.items = Some(items);
                    inbox.sync(&self.snapshot);
                }
            }
            Update::SearchResults { query, hits } => {
                if let MainPane::Search(search) = &mut self.main
                    && search.query.text() == query
                {
                    search.set_results(hits, &self.client.speaker());
                }
            }
            Update::Task(page) => self.set_task_page(*page),
            Update::Recap(recap) => self.set_recap(*recap),
            Update::SlowJobEnded(result) => self.end_slow_job(result),
            Update::JobEnded(result) => {
                let undo = self.undo_queue.pop_front().unwrap_or(Undo::Nothing);
                self.end_job(result, undo);
            }
            Update::TurnEnded(unsent) => {
                self.open_turns = self.open_turns.saturating_sub(1);
                if let Some(unsent) = unsent {
                    self.restore_unsent(unsent);
                }
            }
            Update::Suspend => self.terminal_requests.push(TerminalRequest::Suspend),
            Update::Resumed => self.terminal_requests.push(TerminalRequest::Redraw),
            Update::Problem(error) => self.show_error(&error),
            Update::Stop => self.should_quit = true,
        }
    }

    fn set_snapshot(&mut self, snapshot: ChatSnapshot) {
        let have_reactions_changed = self.snapshot.reactions_version != snapshot.reactions_version;
        let had_terminal = self.visible_terminal().is_some();
        self.snapshot = snapshot;

        // A terminal's screen is loaded only on request. If its pane was opened before its session
        // was known, the last refresh could not name the terminal, so ask again.
        if !had_terminal && self.visible_terminal().is_some() {
            self.request_refresh();
        }

        if let Some(flash) = &self.flash
            && let Some(channel) = &flash.missing_channel
            && self.snapshot.channels.contains_key(channel)
            // The snapshot may have been taken before the files went.
            && self.feeds().all(|feed| feed.reload().is_ok())
        {
            self.flash = None;
        }
        // Reactions are kept outside the channel's files, so no change of a channel announces them.
        if have_reactions_changed {
            for feed in self.feeds() {
                // A channel that is gone is dealt with when its own change comes.
                let _ = feed.reload();
            }
        }

        self.update_board();
        self.check_for_news();
        self.close_what_is_gone();
        self.sync_panes();
    }

    fn update_board(&mut self) {
        if let Some(overview) = self.snapshot.board.take()
            && let MainPane::Board(board) = &mut self.main
            && board.overview.channel == overview.channel
        {
            let has_open_task_changed = board.set_overview(overview);
            if has_open_task_changed {
                self.reload_task_page();
            }
        }
    }

    /// Reloads the recap if it is open. Otherwise, if the user may have missed something, asks for
    /// the summary that the banner shows.
    fn check_for_news(&mut self) {
        let focus = if matches!(self.main, MainPane::Recap(_)) {
            UserFocus::OnRecap
        } else if self.is_terminal_focused {
            UserFocus::OnOtherPane
        } else {
            UserFocus::OutsideTerminal
        };
        let may_have_news = self.away.observe(&self.snapshot, focus);

        if focus == UserFocus::OnRecap {
            self.queue_query(BackgroundQuery::Recap(self.away.recap_query()));
        } else if may_have_news {
            self.queue_query(BackgroundQuery::Recap(self.away.news_query()));
        }
    }

    fn close_what_is_gone(&mut self) {
        let Some(open) = self.main.destination() else {
            return;
        };
        match &open {
            Destination::View(name) if self.snapshot.view(name).is_none() => {
                // The pane stays open as a plain search.
                if let MainPane::Search(search) = &mut self.main {
                    search.view = None;
                }
            }
            Destination::Agent(name) if self.is_agent_gone(name) => {
                self.close_gone_pane("That agent");
            }
            Destination::Board(name) if !self.snapshot.channels.contains_key(name) => {
                self.handle_missing_channel();
            }
            Destination::Session(_) | Destination::Script(_)
                if self.snapshot.status(&open).is_none() =>
            {
                self.close_gone_pane("That member");
            }
            _ => {}
        }
    }

    fn is_agent_gone(&self, name: &SessionName) -> bool {
        let found = self.client.call(FindAgent(name.clone()));
        found.is_err_and(|error| error.kind == Kind::NotFound)
    }

    fn set_task_page(&mut self, page: TaskPage) {
        let task = &page.details.task;
        if self.main.channel() == Some(&task.channel)
            && let Some(pane) = self.main.task_mut()
            && pane.id == task.id
        {
            pane.set_page(page);
        }
    }

    /// Gives a recap to its pane if that is open, and otherwise to the banner. The pane ignores an
    /// answer that was meant for the banner, since that may be incomplete.
    fn set_recap(&mut self, recap: Recap) {
        let MainPane::Recap(pane) = &mut self.main else {
            return self.away.set_news(recap);
        };
        if !recap.is_only_news {
            self.away.mark_read();
            pane.set_recap(recap);
        }
    }

    fn end_slow_job(&mut self, result: Result<ChatJobOutcome>) {
        self.flash = None;

        // The only slow job lists an agent's models, and ends in a menu. If the user has left the
        // agent or begun to type, the menu is dropped, or it would take keys meant for elsewhere.
        let has_user_moved_on = self.is_typing() || !matches!(self.main, MainPane::Agent(_));
        if has_user_moved_on && matches!(result, Ok(ChatJobOutcome::Show(_))) {
            return;
        }
        self.end_job(result, Undo::Nothing);
    }

    fn end_job(&mut self, result: Result<ChatJobOutcome>, undo: Undo) {
        self.request_refresh();
        match result {
            Ok(outcome) => self.apply_outcome(outcome),
            Err(error) => self.handle_failure(&error, undo),
        }
    }

    fn apply_outcome(&mut self, outcome: ChatJobOutcome) {
        match outcome {
            ChatJobOutcome::Nothing => {}
            ChatJobOutcome::Report(text) => self.show_flash(text, GOOD),
            ChatJobOutcome::Warn(text) => self.show_flash(text, WARN),
            ChatJobOutcome::Show(dialog) => {
                if self.dialog.is_none() {
                    self.dialog = Some(dialog);
                }
            }
            ChatJobOutcome::GoTo(destination) => self.enter(destination),
            ChatJobOutcome::TaskAdded(task) => {
                self.show_flash(format!("Added {}", task.id), GOOD);
                if let MainPane::Board(board) = &mut self.main {
                    let is_on_this_board = board.overview.channel == task.channel;
                    board.select_when_listed = is_on_this_board.then_some(task.id);
                }
            }
            ChatJobOutcome::OpenTask(id) => self.open_task_on_board(id),
            ChatJobOutcome::Terminal(request) => self.terminal_requests.push(request),
        }
    }

    fn handle_failure(&mut self, error: &Error, undo: Undo) {
        match undo {
            // The dialog comes back with what was typed into it, so that the user can correct that.
            Undo::Dialog(mut dialog) if self.dialog.is_none() && dialog.has_text_field() => {
                dialog.error = Some(error.one_line());
                self.dialog = Some(dialog);
            }
            // An unsynced post has been written, so its text must not be offered again.
            Undo::Draft(unsent) if error.kind != Kind::Unsynced => {
                self.restore_unsent(unsent);
                self.show_error(error);
            }
            _ => self.show_error(error),
        }
    }

    /// Puts back text that could not be sent, before whatever has been typed since.
    fn restore_unsent(&mut self, unsent: UnsentText) {
        if let Some(composer) = self.open_composer_for(&unsent.to) {
            composer.field.prepend(&unsent.text);
        } else {
            // This composer saves the draft when it is dropped.
            let mut composer = Composer::new(&self.client, unsent.to, "");
            composer.field.prepend(&unsent.text);
        }
    }

    fn open_composer_for(&mut self, to: &DraftTarget) -> Option<&mut Composer> {
        if matches!(self.main, MainPane::Agent(_)) {
            return self.composer().filter(|composer| composer.to == *to);
        }
        let mut composers = self.feeds().map(|feed| &mut feed.composer);
        composers.find(|composer| composer.to == *to)
    }

    /// Saves the drafts, and waits for the queued jobs. Fails if one of those jobs has failed.
    pub fn close(mut self, updates: &Receiver<Update>) -> Result<()> {
        // Dropping the panes drops their composers, which save their drafts.
        self.main = MainPane::Welcome;
        self.side = None;
        self.workers.close();

        if let Some(at) = self.away.last_input
            && self.client.is_operator()
        {
            // In a home that we cannot write, the next recap just starts earlier.
            let _ = self.client.call(RecordVisit(at));
        }

        // The screen is gone, but a post or a prompt that has failed meanwhile must still be saved
        // as a draft. Handling its update does that.
        let mut outcome = Ok(());
        for update in updates.try_iter() {
            match &update {
                Update::JobEnded(Ok(_)) => {
                    self.undo_queue.pop_front();
                }
                Update::JobEnded(Err(error)) => {
                    outcome = Err(error.clone());
                    self.handle_update(update);
                }
                Update::TurnEnded(_) => self.handle_update(update),
                _ => {}
            }
        }
        outcome
    }
}
