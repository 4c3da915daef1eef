//! What is on the screen, and how it keeps up with the home.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use ratatui::style::Style;

use super::away::AwayTracker;
use super::canvas::Region;
use super::command::TerminalRequest;
use super::composer::Composer;
use super::destination::Destination;
use super::dialog::{Dialog, DialogStep, Done, Work};
use super::feed::Feed;
use super::panes::agent::AgentPane;
use super::panes::board::BoardPane;
use super::panes::inbox::Inbox;
use super::panes::search::SearchPane;
use super::panes::sidebar::Sidebar;
use super::panes::{Focus, Main, Side, engine};
use super::scroll::Picker;
use super::snapshot::{self, ChatSnapshot, Refresh, Shown};
use super::style::{BAD, DIM, GOOD};
use super::workers::{BackgroundQuery, Workers};
use crate::client::Client;
use crate::error::Kind;
use crate::ops::{AgentState, DraftTarget, FindAgent, MarkRead, SurveyBoard, SurveyChannel};
use crate::protocol::{ChannelName, Conversation, SessionName};
use crate::{Error, Result};

/// A face that sways changes sides this often.
const BEAT_MILLIS: u64 = 450;

/// How often the ages of tasks are brought up to date.
const AGE_PACE: Duration = Duration::from_secs(60);

/// What to bring back if a job fails.
pub enum Undo {
    Nothing,
    Dialog(Dialog),
    Draft(DraftTarget, String),
}

pub struct App {
    pub client: Client,
    pub workers: Workers,
    pub snapshot: ChatSnapshot,
    pub sidebar: Sidebar,
    pub main: Main,
    pub side: Option<Side>,
    pub focus: Focus,
    pub dialog: Option<Dialog>,
    /// A status message, which stays until the next key.
    pub flash: Option<(String, Style)>,
    pub regions: Vec<Region>,
    pub requests: Vec<TerminalRequest>,
    pub away: AwayTracker,
    pub has_colour: bool,
    /// False while the terminal says that the user is elsewhere.
    pub is_watched: bool,
    /// The number of open turns that this screen started. They end if we exit.
    pub open_turns: usize,
    pub is_over: bool,
    /// Messages keep coming while the user only watches.
    pub is_streaming: bool,
    pub open_jobs: VecDeque<Undo>,
    stale: Option<Refresh>,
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
            client,
            workers,
            sidebar: Sidebar::new(),
            main: Main::Welcome,
            side: None,
            focus: Focus::Main,
            dialog: None,
            flash: None,
            regions: Vec::new(),
            requests: Vec::new(),
            away: AwayTracker::new(),
            started: Instant::now(),
            has_colour,
            is_watched: true,
            open_turns: 0,
            is_over: false,
            is_streaming: false,
            open_jobs: VecDeque::new(),
            stale: None,
        };
        // The survey runs while the first pane is loaded.
        let _ = app.workers.surveys.send(Refresh {
            everything: true,
            ..Refresh::default()
        });
        if let Some(place) = first {
            app.enter(place);
        }
        app.settle();
        app
    }

    pub fn attempt<T>(&mut self, result: Result<T>) -> Option<T> {
        result
            .map_err(|error| self.flash = Some((error.one_line(), BAD)))
            .ok()
    }

    /// Requests a refresh of the snapshot.
    pub fn refresh(&mut self) -> &mut Refresh {
        self.stale.get_or_insert_default()
    }

    /// Makes sure that a channel is in the snapshot, before any survey has come.
    fn know(&mut self, name: &ChannelName) -> Result<()> {
        if !self.snapshot.channels.contains_key(name) {
            let overview = self.client.call(SurveyChannel(name.clone()))?;
            self.snapshot.channels.insert(name.clone(), overview);
        }
        Ok(())
    }

    fn pane_for(&mut self, place: Destination) -> Result<Main> {
        Ok(match place {
            Destination::Recap => Main::Recap(Box::default()),
            Destination::Inbox => Main::Inbox(Inbox::default()),
            Destination::Search => Main::Search(SearchPane::new(None).into()),
            Destination::View(name) => {
                let pane = SearchPane::new(self.snapshot.views.iter().find(|it| it.name == name));
                self.look_up(BackgroundQuery::Search(pane.query.text()));
                Main::Search(pane.into())
            }
            Destination::Stars => Main::Stars(Picker::default()),
            Destination::Engine => Main::Engine(Picker::default()),
            Destination::Agent(name) => Main::Agent(
                AgentPane::open(&self.client, self.client.call(FindAgent(name))?).into(),
            ),
            Destination::Session(_) | Destination::Script(_) => Main::Member(place),
            Destination::Channel(name) => {
                self.know(&name)?;
                Main::Channel(Feed::open(&self.client, Conversation::root(&name))?.into())
            }
            Destination::Board(name) => {
                self.know(&name)?;
                Main::Board(BoardPane::new(self.client.call(SurveyBoard(name))?).into())
            }
        })
    }

    pub fn look_up(&self, lookup: BackgroundQuery) {
        let _ = self.workers.lookups.send(lookup);
    }

    pub fn look_up_task(&self) {
        if let Main::Board(board) = &self.main
            && let Some(show) = board.lookup()
        {
            self.look_up(BackgroundQuery::Task(show));
        }
    }

    /// The terminal whose screen is shown.
    pub fn terminal(&self) -> Option<&SessionName> {
        let Main::Member(Destination::Session(name)) = &self.main else {
            return None;
        };
        self.snapshot.session(name)?.via.pane().map(|_| name)
    }

    /// Whether the main pane has lines that were made for a terminal's whole width.
    pub fn shows_code(&self) -> bool {
        self.terminal().is_some()
            || matches!(&self.main, Main::Board(board) if board.page.is_some())
    }

    pub fn is_offbeat(&self) -> bool {
        self.started.elapsed().as_millis() as u64 / BEAT_MILLIS % 2 == 1
    }

    fn is_anyone_answering(&self) -> bool {
        self.snapshot
            .roll
            .iter()
            .any(|(_, row)| snapshot::is_answering(row))
    }

    /// Time alone can make a task need a person.
    pub fn note_time(&mut self) {
        let has_news = self.away.time_to_news(Timestamp::now()) == Some(Duration::ZERO);
        if has_news || !self.is_anyone_answering() {
            self.refresh();
        }
    }

    /// How long the screen stays right if nothing happens.
    pub fn time_to_next_change(&self) -> Duration {
        if self.is_anyone_answering() {
            Duration::from_millis(
                BEAT_MILLIS - self.started.elapsed().as_millis() as u64 % BEAT_MILLIS,
            )
        } else if matches!(self.main, Main::Board(_) | Main::Recap(_)) {
            AGE_PACE
        } else {
            self.away
                .time_to_news(Timestamp::now())
                .map_or(Duration::MAX, |left| left.max(Duration::from_secs(1)))
        }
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
        if let Destination::Recap | Destination::Inbox | Destination::Board(_) = place
            && self.away.news.take().is_some()
        {
            self.away.note_reading();
        }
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
        let snapshot = &self.snapshot;
        let client = &self.client;
        let open = self.main.place();
        self.sidebar.fill(snapshot, open.as_ref());
        if let Some(place) = open.filter(|_| self.focus != Focus::Filter) {
            self.sidebar.point_at(&place);
        }
        match (&mut self.main, &mut self.side) {
            (Main::Inbox(inbox), _) => inbox.fill(snapshot),
            (Main::Stars(list), _) => list.fill(
                snapshot
                    .stars
                    .iter()
                    .rev()
                    .map(|it| it.message.clone())
                    .collect(),
            ),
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
            (main, Some(Side::Members(list))) => {
                let mut members = Vec::from_iter(
                    main.channel()
                        .into_iter()
                        .flat_map(|it| snapshot.members(it)),
                );
                members.sort_by_key(|member| !member.has_session());
                list.fill(
                    members
                        .into_iter()
                        .map(|member| member.handle.clone())
                        .collect(),
                );
            }
            _ => {}
        }
        let foci = self.foci();
        if self.focus != Focus::Filter && !foci.contains(&self.focus) {
            self.focus = if foci.contains(&Focus::MainInput) {
                Focus::MainInput
            } else {
                Focus::Main
            };
        }
    }

    pub fn feeds(&mut self) -> impl Iterator<Item = &mut Feed> {
        let main = if let Main::Channel(feed) = &mut self.main {
            Some(&mut **feed)
        } else {
            None
        };
        main.into_iter()
            .chain(if let Some(Side::Thread(feed)) = &mut self.side {
                Some(&mut **feed)
            } else {
                None
            })
    }

    /// Returns the feed of the focused pane, or else of the main pane.
    pub fn feed(&mut self) -> Option<&mut Feed> {
        match (&mut self.main, &mut self.side, self.focus.is_beside()) {
            (_, Some(Side::Thread(feed)), true) | (Main::Channel(feed), _, false) => Some(feed),
            _ => None,
        }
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
    pub fn go_on(&mut self, next: DialogStep, from: Option<Dialog>) {
        match next {
            DialogStep::Nothing => {}
            DialogStep::Show(dialog) => self.dialog = Some(dialog),
            DialogStep::Run(job) => self.start(job, from.map_or(Undo::Nothing, Undo::Dialog)),
            DialogStep::Press(command) => self.obey(command),
            DialogStep::Fetch(meanwhile, work) => {
                self.flash = Some((meanwhile, DIM));
                let started = self.workers.fetch(&self.client, work);
                self.attempt(started);
            }
            DialogStep::Ask(named, text) => {
                let asked = self.ask(*named, text);
                self.attempt(asked);
            }
            DialogStep::Compose(text) => {
                if let Some(composer) = self.composer() {
                    composer.field.add_paragraph(&text);
                }
                self.move_focus(if self.focus.is_beside() {
                    Focus::SideInput
                } else {
                    Focus::MainInput
                });
            }
            DialogStep::Terminal(request) => {
                if let TerminalRequest::Copy(_) = request {
                    self.flash = Some(("Sent to the terminal's clipboard".into(), GOOD));
                }
                self.requests.push(request);
            }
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
                    feed.mark_news();
                }
            })
        };
        let reloaded = self
            .feeds()
            .filter(|feed| has_changed(feed) || feed.is_near_an_edge())
            .try_for_each(reload);
        let emptied = match &self.side {
            Some(Side::Thread(thread)) if thread.is_empty() => Some(thread.conversation.clone()),
            _ => None,
        };
        if let Err(Error {
            kind: Kind::NotFound,
            ..
        }) = reloaded
        {
            self.miss_channel();
        } else if emptied.is_some_and(|thread| !self.may_return(thread)) {
            self.lose("That thread");
        } else {
            self.attempt(reloaded);
        }
        let Some(survey) = stale else { return };
        let engine =
            matches!(self.main, Main::Engine(_)) || matches!(self.side, Some(Side::Members(_)));
        let board = self
            .main
            .channel()
            .filter(|_| matches!(self.main, Main::Board(_)))
            .cloned();
        let shown = Some(Shown {
            engine,
            board,
            terminal: self.terminal().cloned(),
        });
        let _ = self.workers.surveys.send(Refresh {
            shown,
            can_wait: self.is_streaming,
            ..survey
        });
        match &self.main {
            Main::Inbox(_) => self.look_up(BackgroundQuery::Inbox),
            Main::Recap(pane) if pane.recap.is_none() => {
                self.look_up(BackgroundQuery::Recap(self.away.lookup(false)));
            }
            _ => {}
        }
    }

    /// Marks visible messages as read. Passing through the sidebar marks nothing.
    pub fn note_what_is_seen(&mut self) {
        if !self.is_watched || self.dialog.is_some() || self.focus.is_in_sidebar() {
            return;
        }
        let panes: &[_] = if let Main::Channel(_) = self.main {
            &[Focus::Main, Focus::Side]
        } else {
            &[Focus::Side]
        };
        let drawn = Vec::from_iter(panes.iter().map(|&pane| {
            self.regions
                .iter()
                .any(|it| it.focus == pane && it.item.is_some())
        }));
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
            let surveys = self.workers.surveys.clone();
            let can_wait = self.is_streaming;
            let mark: Work = Box::new(move |client| {
                // In a home that we cannot write, it just stays unread.
                let _ = client.call(MarkRead {
                    conversation: conversation.clone(),
                    id,
                });
                let channels = [conversation.channel].into();
                let _ = surveys.send(Refresh {
                    channels,
                    can_wait,
                    ..Refresh::default()
                });
                Ok(Done::Quietly)
            });
            self.start(mark, Undo::Nothing);
        }
    }
}
