//! The threads behind the screen. They all speak to it through one queue of events.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ratatui::crossterm::event::Event as Input;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::dialog::{Done, Work};
use super::snapshot::{Snapshot, Survey};
use crate::agents::Hosting;
use crate::client::{Asker, Client};
use crate::ops::{Change, ListInbox, Recipient, Search, Watch};
use crate::platform::signals;
use crate::protocol::inbox_item::InboxItem;
use crate::protocol::language::Language;
use crate::protocol::turn::{Ask, Step};
use crate::protocol::{Entry, NamedAgent};
use crate::{Error, Result, runtime};

pub const MAX_HITS: usize = 200;

/// The pause between two surveys, so that a busy home does not keep a core busy.
const REST: Duration = Duration::from_millis(40);

/// How long a survey may be put off. It reads every unread thread of a channel that has changed.
const PATIENCE: Duration = Duration::from_secs(2);

pub enum Update {
    Input(Input),
    Changed(Change),
    StateChanged,
    Surveyed(Box<Snapshot>),
    Needs(Vec<InboxItem>),
    Hits(String, Vec<Entry>),
    /// The result of the oldest open job.
    Done(Result<Done>),
    /// A turn has ended. The text is included if the agent never received it.
    TurnEnded(Option<(Recipient, String)>),
    Resumed,
    Problem(Error),
    Stop,
}

type AgentQuestion = (NamedAgent, Ask);

pub enum Lookup {
    Inbox,
    Search(String),
}

pub struct Workers {
    /// The queue of jobs, which run in order.
    pub jobs: Sender<Work>,
    pub surveys: Sender<Survey>,
    /// The queue of lookups. Only the newest one that is waiting runs.
    pub lookups: Sender<Lookup>,
    pub asks: UnboundedSender<AgentQuestion>,
    /// The threads that must end before we exit.
    threads: Vec<JoinHandle<()>>,
    _watches: (Watch, Option<Watch>),
}

fn worker<T: Send + 'static>(
    events: &Sender<Update>,
    mut work: impl FnMut(T, &Receiver<T>) -> Update + Send + 'static,
    rest: Duration,
) -> Result<(Sender<T>, JoinHandle<()>)> {
    let ((orders, queue), events) = (mpsc::channel(), events.clone());
    let thread = runtime::spawn_thread("worker", move || {
        while let Ok(order) = queue.recv() {
            let _ = events.send(work(order, &queue));
            thread::sleep(rest);
        }
    })?;
    Ok((orders, thread))
}

fn look_up(client: &Client, lookup: Lookup) -> Result<Update> {
    match lookup {
        Lookup::Inbox => client.call(ListInbox).map(Update::Needs),
        Lookup::Search(query) => {
            let search = Search { query: query.clone(), last: Some(MAX_HITS), ..Search::default() };
            let mut hits = Vec::new();
            client.stream(search, &mut hits)?;
            Ok(Update::Hits(query, hits))
        }
    }
}

fn gather(mut all: Survey, more: &Receiver<Survey>) -> Survey {
    let started = Instant::now();
    while all.can_wait
        && let Some(left) = PATIENCE.checked_sub(started.elapsed())
        && let Ok(next) = more.recv_timeout(left)
    {
        all = all.and(next);
    }
    more.try_iter().fold(all, Survey::and)
}

impl Workers {
    pub fn start(client: &Client, events: &Sender<Update>) -> Result<Self> {
        let [for_channels, for_state] = [events.clone(), events.clone()];
        // The state watcher starts first, since it creates the folder that the channel watcher
        // needs.
        let state = client
            .or_report(client.watch_state(move || drop(for_state.send(Update::StateChanged))));
        let channels =
            client.watch(None, move |change| drop(for_channels.send(Update::Changed(change))));
        let own = client.clone();
        let (jobs, job_thread) =
            worker(events, move |job: Work, _| Update::Done(job(&own)), Duration::ZERO)?;
        let own = client.clone();
        let newest = move |first, more: &Receiver<_>| {
            look_up(&own, more.try_iter().last().unwrap_or(first)).unwrap_or_else(Update::Problem)
        };
        let own = client.clone();
        let mut snapshot = Snapshot::default();
        let survey = move |first: Survey, more: &Receiver<Survey>| {
            snapshot.update(&own, &gather(first, more));
            Update::Surveyed(Box::new(snapshot.clone()))
        };
        let (asks, agent_thread) = start_asking(client.clone(), events.clone())?;
        Ok(Self {
            jobs,
            surveys: worker(events, survey, REST)?.0,
            lookups: worker(events, newest, REST)?.0,
            asks,
            threads: vec![job_thread, agent_thread],
            _watches: (channels, state),
        })
    }

    /// Finishes the jobs, and ends the turns that were asked from here.
    pub fn close(&mut self) {
        (self.jobs, self.asks) = (mpsc::channel().0, unbounded_channel().0);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// The thread that has a runtime also listens for signals.
fn start_asking(
    client: Client,
    events: Sender<Update>,
) -> Result<(UnboundedSender<AgentQuestion>, JoinHandle<()>)> {
    let (runtime, (asks, mut queue)) = (runtime::new()?, unbounded_channel::<AgentQuestion>());
    let _entered = runtime.enter();
    let [on_stop, on_resume] = [events.clone(), events.clone()];
    signals::on_stop(move || drop(on_stop.send(Update::Stop)))?;
    signals::on_resume(move || drop(on_resume.send(Update::Resumed)))?;
    let serve = async move {
        let asker = Asker::new(client, Hosting::Chat);
        while let Some((named, ask)) = queue.recv().await {
            let unsent = Some((Recipient::Agent(named.agent.id.clone()), ask.text.clone()));
            let (mut turn, steps) =
                (OpenTurn { events: events.clone(), unsent }, asker.ask(ask).await);
            tokio::spawn(async move {
                if let Err(problem) = turn.see_through(&named, steps).await {
                    let _ = turn.events.send(Update::Problem(problem));
                }
            });
        }
        asker.close().await;
    };
    let thread = runtime::spawn_thread("asks", move || {
        runtime.block_on(serve);
        runtime.shutdown_background();
    })?;
    Ok((asks, thread))
}

/// Reports the end of a turn, even if the turn is cut off.
struct OpenTurn {
    events: Sender<Update>,
    unsent: Option<(Recipient, String)>,
}

impl OpenTurn {
    /// The screen reads the turn from its transcript, as it does anyone's.
    async fn see_through(
        &mut self,
        named: &NamedAgent,
        steps: Result<UnboundedReceiver<Step>>,
    ) -> Result<()> {
        let mut steps = steps?;
        while let Some(step) = steps.recv().await {
            match step {
                Step::Prompt { .. } => self.unsent = None,
                Step::Result(result) => {
                    return Language::current()
                        .error(named.name.as_str(), &result.ending)
                        .map_or(Ok(()), Err);
                }
                _ => {}
            }
        }
        Err(Error::failed("the server ended during the turn"))
    }
}

impl Drop for OpenTurn {
    fn drop(&mut self) {
        let _ = self.events.send(Update::TurnEnded(self.unsent.take()));
    }
}
