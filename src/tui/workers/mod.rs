//! The threads that do the chat's slow work. They all report to the main thread with [`Update`]s.

mod queries;
mod snapshots;
mod turns;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

pub use self::queries::BackgroundQuery;
pub use self::turns::AgentQuestion;
use super::dialog::Work;
use super::snapshot::Refresh;
use super::update::Update;
use crate::client::Client;
use crate::ops::Watch;
use crate::{Result, runtime};

pub struct Workers {
    /// Jobs run one at a time, in order.
    pub jobs: Sender<Work>,
    pub refreshes: Sender<Refresh>,
    /// Of the waiting queries of each kind, only the newest runs.
    pub queries: Sender<BackgroundQuery>,
    pub questions: UnboundedSender<AgentQuestion>,
    updates: Sender<Update>,
    /// The threads that must end before we exit.
    threads: Vec<JoinHandle<()>>,
    _channel_watch: Watch,
    _state_watch: Option<Watch>,
}

impl Workers {
    pub fn start(client: &Client, updates: &Sender<Update>) -> Result<Self> {
        // The state watcher starts first, since it creates the folder that the channel watcher
        // needs.
        let state_watch = watch_state(client, updates.clone());
        let channel_watch = watch_channels(client, updates.clone());

        let (jobs, job_thread) = spawn_worker(client, updates, run_jobs)?;
        let (questions, turn_thread) = turns::spawn(client.clone(), updates.clone())?;
        let (refreshes, _) = spawn_worker(client, updates, snapshots::run)?;
        let (queries, _) = spawn_worker(client, updates, queries::run)?;
        Ok(Self {
            jobs,
            refreshes,
            queries,
            questions,
            updates: updates.clone(),
            threads: vec![job_thread, turn_thread],
            _channel_watch: channel_watch,
            _state_watch: state_watch,
        })
    }

    /// Runs work on a thread of its own, because it may take minutes and would hold up the jobs.
    pub fn fetch(&self, client: &Client, work: Work) -> Result<()> {
        let client = client.clone();
        let updates = self.updates.clone();
        runtime::spawn_thread("fetch", move || {
            let _ = updates.send(Update::FetchEnded(work(&client)));
        })?;
        Ok(())
    }

    /// Finishes the queued jobs, and ends the turns that this chat started.
    pub fn close(&mut self) {
        // Replacing a sender closes its queue, which lets the thread end.
        self.jobs = mpsc::channel().0;
        self.questions = unbounded_channel().0;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

fn watch_state(client: &Client, updates: Sender<Update>) -> Option<Watch> {
    let watch = client.watch_state(move || {
        let _ = updates.send(Update::StateChanged);
    });
    client.or_report(watch)
}

fn watch_channels(client: &Client, updates: Sender<Update>) -> Watch {
    client.watch(None, move |change| {
        let _ = updates.send(Update::ChannelChanged(change));
    })
}

/// Starts a thread that serves a queue of requests. Returns the queue's sender and the thread.
fn spawn_worker<T: Send + 'static>(
    client: &Client,
    updates: &Sender<Update>,
    serve: fn(&Client, &Receiver<T>, &Sender<Update>),
) -> Result<(Sender<T>, JoinHandle<()>)> {
    let (requests, queue) = mpsc::channel();
    let client = client.clone();
    let updates = updates.clone();
    let thread = runtime::spawn_thread("worker", move || serve(&client, &queue, &updates))?;
    Ok((requests, thread))
}

fn run_jobs(client: &Client, queue: &Receiver<Work>, updates: &Sender<Update>) {
    for job in queue {
        let _ = updates.send(Update::JobEnded(job(client)));
    }
}
