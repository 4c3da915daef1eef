//! What the screen does with each thing that its threads report.

use std::sync::mpsc::Receiver;

use super::app::{App, Undo};
use super::command::TerminalRequest;
use super::composer::Composer;
use super::destination::Destination;
use super::dialog::{Dialog, Done};
use super::panes::Main;
use super::snapshot::ChatSnapshot;
use super::style::{GOOD, WARN};
use super::workers::{BackgroundQuery, Update};
use crate::Result;
use crate::error::Kind;
use crate::ops::{DraftTarget, FindAgent, MayReturn, NoteVisit};
use crate::protocol::{ChannelName, Conversation};

fn absence(channel: &ChannelName) -> String {
    format!("The files of #{channel} are away.")
}

impl App {
    pub fn take(&mut self, event: Update) {
        match event {
            Update::Input(input) => self.input(input),
            Update::Changed(change) => match change.channel() {
                Some(channel) => _ = self.refresh().channels.insert(channel.clone()),
                None => self.refresh().everything = true,
            },
            Update::StateChanged => _ = self.refresh(),
            Update::Surveyed(snapshot) => self.adopt(*snapshot),
            Update::Needs(needs) => {
                if let Main::Inbox(inbox) = &mut self.main {
                    inbox.needs = Some(needs);
                    inbox.fill(&self.snapshot);
                }
            }
            Update::Hits(query, hits) => {
                if let Main::Search(search) = &mut self.main
                    && search.query.text() == query
                {
                    search.adopt(hits, &self.client.speaker());
                }
            }
            Update::Task(dossier) => {
                let task = &dossier.details.task;
                let is_its_board = self.main.channel() == Some(&task.channel);
                if let Some(page) = self
                    .main
                    .page()
                    .filter(|it| is_its_board && it.id == task.id)
                {
                    page.adopt(*dossier);
                }
            }
            Update::Recap(recap) => match &mut self.main {
                Main::Recap(pane) if !recap.is_only_news => {
                    self.away.note_reading();
                    pane.adopt(*recap);
                }
                Main::Recap(_) => {}
                _ => self.away.learn(*recap),
            },
            // A box that comes late must not take the keys that are meant for something else.
            Update::Fetched(Ok(Done::Show(_)))
                if self.is_typing() || !matches!(self.main, Main::Agent(_)) =>
            {
                self.flash = None;
            }
            Update::Fetched(done) => {
                self.flash = None;
                self.conclude(done, None);
            }
            Update::Done(done) => {
                let undo = self.open_jobs.pop_front();
                self.conclude(done, undo);
            }
            Update::TurnEnded(unsent) => {
                self.open_turns = self.open_turns.saturating_sub(1);
                unsent
                    .into_iter()
                    .for_each(|(to, text)| self.restore(&to, &text));
            }
            Update::Suspend => self.requests.push(TerminalRequest::Suspend),
            Update::Resumed => self.requests.push(TerminalRequest::Redraw),
            Update::Problem(problem) => _ = self.attempt::<()>(Err(problem)),
            Update::Stop => self.is_over = true,
        }
    }

    fn adopt(&mut self, snapshot: ChatSnapshot) {
        let has_reactions_changed = self.snapshot.reactions_version != snapshot.reactions_version;
        self.snapshot = snapshot;
        let mut channels = self.snapshot.channels.keys();
        self.flash
            .take_if(|(text, _)| channels.any(|name| *text == absence(name)));
        if has_reactions_changed {
            // A channel that is gone is dealt with when its own change comes.
            self.feeds().for_each(|feed| _ = feed.reload());
        }
        let board = self
            .snapshot
            .board
            .take()
            .filter(|it| self.main.channel() == Some(&it.channel));
        if let (Main::Board(pane), Some(board)) = (&mut self.main, board)
            && pane.adopt(board)
        {
            self.look_up_task();
        }
        let has_news = self.away.notice(
            &self.snapshot,
            self.is_watched,
            matches!(self.main, Main::Recap(_)),
        );
        match self.main {
            Main::Recap(_) => self.look_up(BackgroundQuery::Recap(self.away.lookup(false))),
            _ if has_news => self.look_up(BackgroundQuery::Recap(self.away.lookup(true))),
            _ => {}
        }
        if let Main::Search(search) = &mut self.main {
            search
                .view
                .take_if(|name| self.snapshot.views.iter().all(|it| it.name != *name));
        }
        let lost = match self.main.place() {
            Some(Destination::Agent(name)) => self
                .client
                .call(FindAgent(name))
                .err()
                .map(|_| "That agent"),
            Some(Destination::Board(name)) if !self.snapshot.channels.contains_key(&name) => {
                self.miss_channel();
                None
            }
            Some(place @ (Destination::Session(_) | Destination::Script(_)))
                if self.snapshot.row(&place).is_none() =>
            {
                Some("That member")
            }
            _ => None,
        };
        if let Some(what) = lost {
            self.main = Main::Welcome;
            self.lose(what);
        }
        self.fill();
    }

    pub fn may_return(&self, conversation: Conversation) -> bool {
        self.client.call(MayReturn(conversation)) == Ok(true)
    }

    /// The open channel cannot be found. Its pane stays if it may only be away, as in `git stash`.
    pub fn miss_channel(&mut self) {
        if let Some(name) = self
            .main
            .channel()
            .filter(|name| self.may_return(Conversation::root(name)))
        {
            self.flash = Some((absence(name), WARN))
        } else {
            self.main = Main::Welcome;
            self.lose("That channel");
        }
    }

    /// Handles the loss of what is open. A user who is typing gets a dialog, so that their next
    /// keys are not taken for commands.
    pub fn lose(&mut self, what: &str) {
        let text = format!("{what} has been deleted or renamed.");
        if self.is_typing() && self.dialog.is_none() {
            self.dialog = Some(Dialog::text("Gone", text))
        } else {
            self.flash = self.flash.take().or(Some((text, WARN)))
        }
        self.side = None;
        self.fill();
    }

    fn conclude(&mut self, done: Result<Done>, undo: Option<Undo>) {
        self.refresh();
        match (done, undo) {
            (Ok(Done::Quietly), _) => {}
            (Ok(Done::Say(news)), _) => self.flash = Some((news, GOOD)),
            (Ok(Done::Warn(news)), _) => self.flash = Some((news, WARN)),
            (Ok(Done::Show(dialog)), _) => self.dialog = self.dialog.take().or(Some(dialog)),
            (Ok(Done::GoTo(place)), _) => self.enter(place),
            (Ok(Done::Added(task)), _) => {
                self.flash = Some((format!("Added {}", task.id), GOOD));
                if let Main::Board(board) = &mut self.main {
                    board.awaited = (board.overview.channel == task.channel).then_some(task.id);
                }
            }
            (Ok(Done::OpenTask(id)), _) => {
                if let Main::Board(board) = &mut self.main {
                    board.open(id);
                    self.look_up_task();
                }
            }
            (Ok(Done::Terminal(request)), _) => self.requests.push(request),
            (Err(error), Some(Undo::Dialog(mut dialog)))
                if self.dialog.is_none() && dialog.takes_text() =>
            {
                dialog.problem = Some(error.one_line());
                self.dialog = Some(dialog);
            }
            (Err(error), undo) => {
                if let Some(Undo::Draft(to, text)) = undo.filter(|_| error.kind != Kind::Unsynced) {
                    self.restore(&to, &text);
                }
                self.attempt::<()>(Err(error));
            }
        }
    }

    /// Puts back what could not be sent, before whatever has been typed since.
    fn restore(&mut self, to: &DraftTarget, text: &str) {
        let client = self.client.clone();
        let put_back = |composer: &mut Composer| composer.field.put_before(text);
        let open = match &mut self.main {
            Main::Agent(talk) => Some(&mut talk.composer).filter(|composer| composer.to == *to),
            _ => self
                .feeds()
                .map(|feed| &mut feed.composer)
                .find(|composer| composer.to == *to),
        };
        match open {
            Some(composer) => put_back(composer),
            None => put_back(&mut Composer::new(&client, to.clone(), "")),
        }
    }

    /// Fails if something that was sent just before could not be done.
    pub fn close(mut self, events: &Receiver<Update>) -> Result<()> {
        (self.main, self.side) = (Main::Welcome, None);
        self.workers.close();
        if let Some(at) = self.away.last_input.filter(|_| self.client.is_operator()) {
            // In a home that we cannot write, the next recap just starts earlier.
            let _ = self.client.call(NoteVisit(at));
        }
        let mut outcome = Ok(());
        for event in events.try_iter() {
            match event {
                Update::Done(Ok(_)) => _ = self.open_jobs.pop_front(),
                Update::Done(Err(ref error)) => {
                    outcome = Err(error.clone());
                    self.take(event);
                }
                Update::TurnEnded(_) => self.take(event),
                _ => {}
            }
        }
        outcome
    }
}
