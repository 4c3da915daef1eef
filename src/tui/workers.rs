//! The threads behind the screen. They all speak to it through one queue of events.

use std::mem::discriminant;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ratatui::crossterm::event::Event as Input;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::dialog::{Done, Work};
use super::panes::task::TaskPage;
use super::snapshot::{ChatSnapshot, Refresh};
use super::{query, screen};
use crate::agents::Hosting;
use crate::client::{Asker, Client};
use crate::ops::{Change, DraftTarget, ListInbox, Recap, Search, ShowRecap, ShowTask, Watch};
use crate::platform::signals;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ask, TurnStep};
use crate::protocol::inbox::InboxItem;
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
    Surveyed(Box<ChatSnapshot>),
    Needs(Vec<InboxItem>),
    Hits(String, Result<Vec<Entry>>),
    Task(Box<TaskPage>),
    Recap(Box<Recap>),
    /// The result of work that had a thread of its own.
    Fetched(Result<Done>),
    /// The result of the oldest open job.
    Done(Result<Done>),
    /// A turn has ended. The text is included if the agent never received it.
    TurnEnded(Option<(DraftTarget, String)>),
    Suspend,
    Resumed,
    Problem(Error),
    Stop,
}

type AgentQuestion = (NamedAgent, Ask);

pub enum BackgroundQuery {
    Inbox,
    Search(String),
    Task(ShowTask),
    Recap(ShowRecap),
}

pub struct Workers {
    /// The queue of jobs, which run in order.
    pub jobs: Sender<Work>,
    pub surveys: Sender<Refresh>,
    /// The queue of lookups. Of each kind, only the newest one that is waiting runs.
    pub lookups: Sender<BackgroundQuery>,
    pub asks: UnboundedSender<AgentQuestion>,
    events: Sender<Update>,
    /// The threads that must end before we exit.
    threads: Vec<JoinHandle<()>>,
    _watches: (Watch, Option<Watch>),
}

/// Starts a thread that takes orders, and tells the screen what has come of them.
fn worker<T: Send + 'static>(
    client: &Client,
    events: &Sender<Update>,
    work: fn(&Client, &Receiver<T>, &dyn Fn(Update)),
) -> Result<(Sender<T>, JoinHandle<()>)> {
    let ((orders, queue), client, events) = (mpsc::channel(), client.clone(), events.clone());
    let thread = runtime::spawn_thread("worker", move || {
        work(&client, &queue, &|update| drop(events.send(update)));
    })?;
    Ok((orders, thread))
}

fn search(client: &Client, query: &str) -> Result<Vec<Entry>> {
    let search = query::parse(query, &client.speaker())?;
    let mut hits = Vec::new();
    client
        .stream(
            Search {
                last: Some(MAX_HITS),
                ..search
            },
            &mut hits,
        )
        .map(|()| hits)
}

fn look_up(client: &Client, lookup: BackgroundQuery) -> Result<Update> {
    Ok(match lookup {
        BackgroundQuery::Inbox => Update::Needs(client.call(ListInbox)?),
        BackgroundQuery::Search(query) => {
            let hits = search(client, &query);
            Update::Hits(query, hits)
        }
        BackgroundQuery::Task(show) => Update::Task(TaskPage::fetch(client, show)?.into()),
        BackgroundQuery::Recap(show) => Update::Recap(client.call(show)?.into()),
    })
}

fn run_lookups(client: &Client, queue: &Receiver<BackgroundQuery>, tell: &dyn Fn(Update)) {
    while let Ok(first) = queue.recv() {
        let mut newest = vec![first];
        for next in queue.try_iter() {
            newest.retain(|it| discriminant(it) != discriminant(&next));
            newest.push(next);
        }
        newest
            .into_iter()
            .for_each(|it| tell(look_up(client, it).unwrap_or_else(Update::Problem)));
        thread::sleep(REST);
    }
}

fn run_surveys(client: &Client, queue: &Receiver<Refresh>, tell: &dyn Fn(Update)) {
    let mut snapshot = ChatSnapshot::new(client);
    loop {
        match queue.recv_timeout(snapshot.time_to_next_look()) {
            Ok(first) => snapshot.update(client, gather(first, queue)),
            Err(RecvTimeoutError::Timeout) if screen::is_lent() => continue,
            Err(RecvTimeoutError::Timeout) if snapshot.look_at_members(client) == Ok(true) => {}
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        }
        tell(Update::Surveyed(Box::new(snapshot.clone())));
        thread::sleep(REST);
    }
}

fn gather(mut all: Refresh, more: &Receiver<Refresh>) -> Refresh {
    let started = Instant::now();
    while all.can_wait
        && let Some(left) = PATIENCE.checked_sub(started.elapsed())
        && let Ok(next) = more.recv_timeout(left)
    {
        all = all.and(next);
    }
    more.try_iter().fold(all, Refresh::and)
}

impl Workers {
    pub fn start(client: &Client, events: &Sender<Update>) -> Result<Self> {
        let [for_channels, for_state] = [events.clone(), events.clone()];
        // The state watcher starts first, since it creates the folder that the channel watcher
        // needs.
        let state = client
            .or_report(client.watch_state(move || drop(for_state.send(Update::StateChanged))));
        let channels = client.watch(None, move |change| {
            drop(for_channels.send(Update::Changed(change)));
        });
        let (jobs, job_thread) = worker(client, events, |client, queue: &Receiver<Work>, tell| {
            queue.iter().for_each(|job| tell(Update::Done(job(client))));
        })?;
        let (asks, agent_thread) = start_asking(client.clone(), events.clone())?;
        Ok(Self {
            jobs,
            surveys: worker(client, events, run_surveys)?.0,
            lookups: worker(client, events, run_lookups)?.0,
            events: events.clone(),
            asks,
            threads: vec![job_thread, agent_thread],
            _watches: (channels, state),
        })
    }

    /// Runs work that may take minutes, and so must hold up no other.
    pub fn fetch(&self, client: &Client, work: Work) -> Result<()> {
        let client = client.clone();
        let events = self.events.clone();
        runtime::spawn_thread("fetch", move || {
            drop(events.send(Update::Fetched(work(&client))));
        })
        .map(drop)
    }

    /// Finishes the jobs, and ends the turns that were asked from here.
    pub fn close(&mut self) {
        (self.jobs, self.asks) = (mpsc::channel().0, unbounded_channel().0);
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
    }
}

/// The thread that has a runtime also listens for signals.
fn start_asking(
    client: Client,
    events: Sender<Update>,
) -> Result<(UnboundedSender<AgentQuestion>, JoinHandle<()>)> {
    let (runtime, (asks, mut queue)) = (runtime::new()?, unbounded_channel::<AgentQuestion>());
    let _entered = runtime.enter();
    let [on_stop, on_suspend, on_resume] = [(); 3].map(|()| events.clone());
    signals::on_suspend(move || screen::suspend(&on_suspend))?;
    signals::on_stop(move |is_from_key| screen::stop(&on_stop, is_from_key))?;
    signals::on_resume(move || drop(on_resume.send(Update::Resumed)))?;
    let serve = async move {
        let asker = Asker::new(client, Hosting::Chat);
        while let Some((named, ask)) = queue.recv().await {
            let unsent = Some((DraftTarget::Agent(named.agent.id.clone()), ask.text.clone()));
            let mut turn = OpenTurn {
                events: events.clone(),
                unsent,
            };
            let steps = asker.ask(ask).await;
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
    unsent: Option<(DraftTarget, String)>,
}

impl OpenTurn {
    /// The screen reads the turn from its transcript, as it does anyone's.
    async fn see_through(
        &mut self,
        named: &NamedAgent,
        steps: Result<UnboundedReceiver<TurnStep>>,
    ) -> Result<()> {
        let mut steps = steps?;
        while let Some(step) = steps.recv().await {
            match step {
                TurnStep::Prompt { .. } => self.unsent = None,
                TurnStep::Result(result) => {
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
