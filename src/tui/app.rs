//! What is on the screen, and how it keeps up with the home.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::command::TerminalRequest;
use super::composer::Composer;
use super::dialog::{Dialog, Done, Next, Work};
use super::feed::Feed;
use super::panes::agent::AgentPane;
use super::panes::inbox::Inbox;
use super::panes::search::SearchPane;
use super::panes::sidebar::Sidebar;
use super::panes::{Destination, Focus, Main, Side, engine};
use super::scroll::Picker;
use super::snapshot::{Snapshot, Survey};
use super::style::{BAD, GOOD, WARN};
use super::workers::{Lookup, Update, Workers};
use crate::client::Client;
use crate::error::Kind;
use crate::ops::{AgentState, FindAgent, MarkRead, Pattern, Recipient, SurveyChannel};
use crate::protocol::{ChannelName, Conversation, SessionName};
use crate::{Error, Result};

/// What to bring back if a job fails.
pub enum Undo {
    Nothing,
    Dialog(Dialog),
    Draft(Recipient, String),
}

/// A part of the screen, for the mouse. Later ones lie on top.
pub struct Region {
    pub area: Rect,
    pub focus: Focus,
    pub item: Option<usize>,
}

pub struct App {
    pub client: Client,

    pub workers: Workers,
    pub snapshot: Snapshot,
    pub sidebar: Sidebar,
    pub main: Main,
    pub side: Option<Side>,
    pub focus: Focus,
    pub dialog: Option<Dialog>,
    /// A status message, which stays until the next key.
    pub flash: Option<(String, Style)>,
    pub regions: Vec<Region>,
    pub request: Option<TerminalRequest>,
    pub has_colour: bool,
    /// False while the terminal says that the user is elsewhere.
    pub is_watched: bool,
    /// The number of open turns that this screen started. They end if we exit.
    pub open_turns: usize,
    pub is_over: bool,
    /// Messages keep coming while the user only watches.
    pub is_streaming: bool,
    open_jobs: VecDeque<Undo>,
    stale: Option<Survey>,
}

impl App {
    pub fn new(
        client: Client,

        workers: Workers,
        first: Option<ChannelName>,
        has_colour: bool,
    ) -> Self {
        let mut app = Self {
            client,
            workers,
            snapshot: Snapshot::default(),
            sidebar: Sidebar::new(),
            main: Main::Welcome,
            side: None,
            focus: Focus::Main,
            dialog: None,
            flash: None,
            regions: Vec::new(),
            request: None,
            has_colour,
            is_watched: true,
            open_turns: 0,
            is_over: false,
            is_streaming: false,
            open_jobs: VecDeque::new(),
            stale: Some(Survey { everything: true, ..Survey::default() }),
        };
        first.into_iter().for_each(|name| app.enter(Destination::Channel(name)));
        app.settle();
        app
    }

    pub fn attempt<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.flash = Some((error.one_line(), BAD))).ok()
    }

    /// Requests a refresh of the snapshot.
    pub fn refresh(&mut self) -> &mut Survey {
        self.stale.get_or_insert_default()
    }

    fn pane_for(&mut self, place: Destination) -> Result<Main> {
        let client = &self.client;
        Ok(match place {
            Destination::Inbox => Main::Inbox(Inbox::default()),
            Destination::Search => Main::Search(SearchPane::new().into()),
            Destination::Engine => Main::Engine(Picker::default()),
            Destination::Agent(name) => {
                Main::Agent(AgentPane::open(client, client.call(FindAgent(name))?).into())
            }
            Destination::Channel(name) => {
                if !self.snapshot.channels.contains_key(&name) {
                    self.snapshot
                        .channels
                        .insert(name.clone(), client.call(SurveyChannel(name.clone()))?);
                }
                Main::Channel(Feed::open(client, Conversation::root(&name))?.into())
            }
        })
    }

    /// Shows a place, and leaves the focus alone.
    pub fn visit(&mut self, place: Destination) {
        if self.main.place().as_ref() == Some(&place) {
            return;
        }
        let pane = self.pane_for(place);
        if let Some(pane) = self.attempt(pane) {
            self.main = pane;
            self.side
                .take_if(|side| matches!(side, Side::Thread(_)) || self.main.channel().is_none());
            self.refresh();
            self.fill();
        }
    }

    pub fn enter(&mut self, place: Destination) {
        self.sidebar.filter.clear();
        self.focus = Focus::MainInput;
        self.visit(place);
        self.fill();
    }

    /// Returns the parts that can take the focus, in the order of the Tab key.
    pub fn foci(&self) -> Vec<Focus> {
        let main: &[Focus] = match self.main {
            Main::Channel(_) | Main::Agent(_) => &[Focus::Main, Focus::MainInput],
            Main::Search(_) => &[Focus::MainInput],
            _ => &[Focus::Main],
        };
        let side: &[Focus] = match self.side {
            Some(Side::Thread(_)) => &[Focus::Side, Focus::SideInput],
            Some(Side::Members(_)) => &[Focus::Side],
            None => &[],
        };
        [&[Focus::Sidebar], main, side].concat()
    }

    /// Brings the lists in step with the snapshot.
    pub fn fill(&mut self) {
        let (snapshot, client) = (&self.snapshot, &self.client);
        self.sidebar.fill(snapshot);
        if let Some(place) = self.main.place().filter(|_| self.focus != Focus::Filter) {
            self.sidebar.point_at(&place);
        }
        match (&mut self.main, &mut self.side) {
            (Main::Inbox(inbox), _) => inbox.fill(snapshot),
            (Main::Engine(list), _) => list.fill(engine::rows(snapshot)),
            (Main::Agent(talk), _) => {
                if let Some(agent) = snapshot.agent(&talk.named.name) {
                    client.or_report(talk.reload(
                        client,
                        agent.named.clone(),
                        agent.state == AgentState::Answering,
                    ));
                }
            }
            (Main::Channel(feed), Some(Side::Members(list))) => {
                let mut members: Vec<_> =
                    snapshot.members(&feed.conversation.channel).iter().collect();
                members.sort_by_key(|member| !member.has_session());
                list.fill(members.into_iter().map(|member| member.handle.clone()).collect());
            }
            _ => {}
        }
        let foci = self.foci();
        if self.focus != Focus::Filter && !foci.contains(&self.focus) {
            self.focus =
                if foci.contains(&Focus::MainInput) { Focus::MainInput } else { Focus::Main };
        }
    }

    pub fn feeds(&mut self) -> impl Iterator<Item = &mut Feed> {
        let main = if let Main::Channel(feed) = &mut self.main { Some(&mut **feed) } else { None };
        main.into_iter().chain(if let Some(Side::Thread(feed)) = &mut self.side {
            Some(&mut **feed)
        } else {
            None
        })
    }

    /// Returns the feed of the focused pane, or else of the main pane.
    pub fn feed(&mut self) -> Option<&mut Feed> {
        let is_beside = matches!(self.focus, Focus::Side | Focus::SideInput);
        self.feeds().nth(is_beside.into())
    }

    pub fn composer(&mut self) -> Option<&mut Composer> {
        match (&mut self.main, &mut self.side, self.focus) {
            (_, Some(Side::Thread(feed)), Focus::Side | Focus::SideInput)
            | (Main::Channel(feed), ..) => Some(&mut feed.composer),
            (Main::Agent(talk), ..) => Some(&mut talk.composer),
            _ => None,
        }
    }

    pub fn start(&mut self, job: Work, undo: Undo) {
        if self.workers.jobs.send(job).is_ok() {
            self.open_jobs.push_back(undo);
        }
    }

    /// `from` is the dialog that led to it.
    pub fn go_on(&mut self, next: Next, from: Option<Dialog>) {
        match next {
            Next::Nothing => {}
            Next::Show(dialog) => self.dialog = Some(dialog),
            Next::Run(job) => self.start(job, from.map_or(Undo::Nothing, Undo::Dialog)),
            Next::Press(command) => self.obey(command),
            Next::Terminal(request) => {
                self.flash = Some(("Sent to the terminal's clipboard".into(), GOOD));
                self.request = Some(request);
            }
        }
    }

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
            Update::Hits(query, keys) => {
                if let Main::Search(search) = &mut self.main
                    && search.query.text() == query
                {
                    search.pattern = Pattern::literal(&query).ok().map(|pattern| pattern.regex);
                    (search.hits, search.is_stale) = (Picker { keys, ..Picker::default() }, false);
                }
            }
            Update::Done(done) => self.conclude(done),
            Update::TurnEnded(unsent) => {
                self.open_turns = self.open_turns.saturating_sub(1);
                unsent.into_iter().for_each(|(to, text)| self.restore(&to, &text));
            }
            Update::Resumed => self.request = Some(TerminalRequest::Redraw),
            Update::Problem(problem) => _ = self.attempt::<()>(Err(problem)),
            Update::Stop => self.is_over = true,
        }
    }

    fn adopt(&mut self, snapshot: Snapshot) {
        let has_reactions_changed = self.snapshot.reactions_version != snapshot.reactions_version;
        self.snapshot = snapshot;
        if has_reactions_changed {
            // A channel that is gone is dealt with when its own change comes.
            self.feeds().for_each(|feed| _ = feed.reload());
        }
        let is_gone = |name: &SessionName| self.client.call(FindAgent(name.clone())).is_err();
        if matches!(&self.main, Main::Agent(talk) if is_gone(&talk.named.name)) {
            self.main = Main::Welcome;
            self.lose("That agent");
        }
        self.fill();
    }

    /// Handles the loss of what is open. A user who is typing gets a dialog, so that their next
    /// keys are not taken for commands.
    fn lose(&mut self, what: &str) {
        if self.is_typing() && self.dialog.is_none() {
            self.dialog =
                Some(Dialog::text("Gone", format!("{what} has been deleted or renamed.")));
        }
        self.side = None;
        self.fill();
    }

    fn conclude(&mut self, done: Result<Done>) {
        self.refresh();
        match (done, self.open_jobs.pop_front()) {
            (Ok(Done::Quietly), _) => {}
            (Ok(Done::Say(news)), _) => self.flash = Some((news, GOOD)),
            (Ok(Done::Warn(news)), _) => self.flash = Some((news, WARN)),
            (Ok(Done::Show(dialog)), _) => self.dialog = self.dialog.take().or(Some(dialog)),
            (Ok(Done::GoTo(place)), _) => self.enter(place),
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
    fn restore(&mut self, to: &Recipient, text: &str) {
        let client = self.client.clone();
        let put_back = |composer: &mut Composer| composer.field.put_before(text);
        let open = match &mut self.main {
            Main::Agent(talk) => Some(&mut talk.composer).filter(|composer| composer.to == *to),
            _ => self.feeds().map(|feed| &mut feed.composer).find(|composer| composer.to == *to),
        };
        match open {
            Some(composer) => put_back(composer),
            None => put_back(&mut Composer::new(&client, to.clone(), "")),
        }
    }

    /// Runs once after each batch of events.
    pub fn settle(&mut self) {
        let stale = self.stale.take();
        let is_watched = self.is_watched;
        let has_changed = |feed: &Feed| {
            stale
                .as_ref()
                .is_some_and(|it| it.everything || it.channels.contains(&feed.conversation.channel))
        };
        let reload = |feed: &mut Feed| {
            feed.reload().map(|()| {
                if !is_watched {
                    feed.mark_news()
                }
            })
        };
        let reloaded = self
            .feeds()
            .filter(|feed| has_changed(feed) || feed.is_near_an_edge())
            .try_for_each(reload);
        if let Err(Error { kind: Kind::NotFound, .. }) = reloaded {
            self.main = Main::Welcome;
            self.lose("That channel");
        } else if self.feeds().nth(1).is_some_and(|thread| thread.is_empty()) {
            self.lose("That thread");
        } else {
            self.attempt(reloaded);
        }
        let Some(survey) = stale else { return };
        let engine =
            matches!(self.main, Main::Engine(_)) || matches!(self.side, Some(Side::Members(_)));
        let _ = self.workers.surveys.send(Survey { engine, can_wait: self.is_streaming, ..survey });
        if let Main::Inbox(_) = self.main {
            let _ = self.workers.lookups.send(Lookup::Inbox);
        }
    }

    /// Marks visible messages as read. Passing through the sidebar marks nothing.
    pub fn note_what_is_seen(&mut self) {
        if !self.is_watched
            || self.dialog.is_some()
            || matches!(self.focus, Focus::Sidebar | Focus::Filter)
        {
            return;
        }
        let drawn = [Focus::Main, Focus::Side]
            .map(|pane| self.regions.iter().any(|it| it.focus == pane && it.item.is_some()));
        let seen = |(feed, _): (&mut Feed, _)| {
            feed.me.as_ref()?;
            Some((feed.newly_seen()?, feed.conversation.clone()))
        };
        for (id, conversation) in self
            .feeds()
            .zip(drawn)
            .filter(|(_, is_drawn)| *is_drawn)
            .filter_map(seen)
            .collect::<Vec<_>>()
        {
            let (surveys, can_wait) = (self.workers.surveys.clone(), self.is_streaming);
            let mark: Work = Box::new(move |client| {
                // In a home that we cannot write, it just stays unread.
                let _ = client.call(MarkRead { conversation: conversation.clone(), id });
                let channels = [conversation.channel].into();
                let _ = surveys.send(Survey { channels, can_wait, ..Survey::default() });
                Ok(Done::Quietly)
            });
            self.start(mark, Undo::Nothing);
        }
    }

    /// Fails if something that was sent just before could not be done.
    pub fn close(mut self, events: &Receiver<Update>) -> Result<()> {
        (self.main, self.side) = (Main::Welcome, None);
        self.workers.close();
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
