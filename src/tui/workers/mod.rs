//! The threads that keep slow calls off the main thread, so that the chat always answers keys. They
//! all report to the main thread with [`Update`]s.
//!
//! There is one thread for each kind of request:
//!
//! - A *job* carries out something that the user has done, such as a post. See [`ChatJob`].
//! - A *refresh* reloads the snapshot of the home.
//! - A *query* looks up what one pane shows, such as the hits of a search.
//! - A *prompt* starts a turn of a headless agent.

mod queries;
mod snapshots;
mod turns;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

pub use self::queries::BackgroundQuery;
pub use self::turns::AgentPrompt;
use super::dialog::ChatJob;
use super::snapshot::Refresh;
use super::update::Update;
use crate::client::Client;
use crate::ops::Watch;
use crate::{Result, runtime};

pub struct Workers {
    /// Jobs run one at a time, in order.
    pub jobs: Sender<ChatJob>,
    pub refreshes: Sender<Refresh>,
    /// Of the waiting queries of each kind, only the newest runs.
    pub queries: Sender<BackgroundQuery>,
    pub prompts: UnboundedSender<AgentPrompt>,
    updates: Sender<Update>,
    /// The threads that must end before we exit, so that no post is lost and no turn is left
    /// running. Refreshes and queries only read, so their threads are not waited for.
    threads: Vec<JoinHandle<()>>,
    /// The file watchers send updates for as long as they are kept.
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
        let (prompts, turn_thread) = turns::spawn(client.clone(), updates.clone())?;
        let (refreshes, _) = spawn_worker(client, updates, snapshots::run)?;
        let (queries, _) = spawn_worker(client, updates, queries::run)?;
        Ok(Self {
            jobs,
            refreshes,
            queries,
            prompts,
            updates: updates.clone(),
            threads: vec![job_thread, turn_thread],
            _channel_watch: channel_watch,
            _state_watch: state_watch,
        })
    }

    /// Runs a job on a thread of its own. The job may take minutes, and in the queue it would hold
    /// up every job after it.
    pub fn spawn_slow_job(&self, client: &Client, job: ChatJob) -> Result<()> {
        let client = client.clone();
        let updates = self.updates.clone();
        runtime::spawn_thread("slow-job", move || {
            let _ = updates.send(Update::SlowJobEnded(job(&client)));
        })?;
        Ok(())
    }

    /// Finishes the queued jobs, and ends the turns that this chat started.
    pub fn close(&mut self) {
        // Replacing a sender closes its queue, which lets the thread end.
        self.jobs = mpsc::channel().0;
        self.prompts = unbounded_channel().0;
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

fn run_jobs(client: &Client, queue: &Receiver<ChatJob>, updates: &Sender<Update>) {
    for job in queue {
        let _ = updates.send(Update::JobEnded(job(client)));
    }
}
