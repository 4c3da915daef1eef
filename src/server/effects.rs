//! The engine, with the means to carry out what it decides.
//!
//! The engine does no I/O. [`Effects`] passes it each input, and turns the effects that come back
//! into writes to the journal and into tasks that send.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use jiff::Timestamp;
use tokio::runtime;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::cancellation::{Cancel, Cancellation};
use super::deliver::attempt::PromptSender;
use super::jobs::Worker;
use super::journal::Journal;
use super::mailbox::Mailbox;
use super::timers::Clock;
use crate::Result;
use crate::engine::{Effect, Engine, Input, Now, TurnLimit};
use crate::fleet::Bridge;
use crate::ops::admin::queues;
use crate::protocol::session::queue::{EngineEvent, EventKind, Item, Job, Outcome, Record};
use crate::protocol::{ChannelName, MessageId, SessionName, text};
use crate::store::teams::TeamRecord;
use crate::store::{EngineFiles, Ledger};

pub struct Effects {
    pub engine: Engine,
    pub journal: Journal,
    pub worker: Worker,
    pub runtime: runtime::Handle,
    pub clock: Clock,
    /// The origin of the engine's steady time.
    started: Instant,
    pub bridge: Bridge,
    /// Jobs that have left their queues, and that the ledger has yet to close.
    pub closed_jobs: Vec<Job>,
    /// The notices that the original Desk's server queued while it served this home. Intake meets
    /// those messages as new, and must not queue them again.
    pub queued_by_others: HashSet<(SessionName, ChannelName, MessageId)>,
    sends: HashMap<SessionName, RunningSend>,
}

struct RunningSend {
    task: JoinHandle<()>,
    cancel: watch::Sender<Option<Cancel>>,
}

impl Effects {
    pub fn new(worker: Worker, bridge: Bridge, clock: Clock) -> Self {
        Self {
            bridge,
            engine: Engine::default(),
            journal: Journal::new(&worker.home),
            worker,
            runtime: runtime::Handle::current(),
            started: clock.now(),
            clock,
            closed_jobs: Vec::new(),
            queued_by_others: HashSet::new(),
            sends: HashMap::new(),
        }
    }

    /// Starts afresh from what is on disk.
    pub fn load(&mut self, ledger: &Ledger) -> Result<()> {
        let Worker { home, parts, .. } = &self.worker;
        let files = EngineFiles::new(home.clone());
        ledger.import(home, |name| parts.store.channel(name).ok())?;
        files.move_jobs(ledger)?;
        home.or_report(files.remove_drafts());
        self.queued_by_others = home.or_report(files.queued_by_others()).unwrap_or_default();
        let (engine, effects) = queues::restore(home, ledger, self.now())?;
        let teams = home.or_report(home.teams()).unwrap_or_default();
        self.engine = engine;
        for team in &teams {
            self.limit_turns(&team.channel, Some(team));
        }
        self.apply(effects);
        Ok(())
    }

    /// Makes the engine go by the `max_working` of a channel's team.
    pub fn limit_turns(&mut self, channel: &ChannelName, team: Option<&TeamRecord>) {
        self.engine.turn_limits.remove(channel);
        if let Some(team) = team
            && let Some(max) = team.file.max_working
        {
            let sessions = team.sessions.values().cloned().collect();
            let limit = TurnLimit { max, sessions };
            self.engine.turn_limits.insert(channel.clone(), limit);
        }
    }

    fn now(&self) -> Now {
        Now {
            wall: Timestamp::now(),
            steady: self.clock.since(self.started),
        }
    }

    /// When [`Self::pump`] next has work.
    pub fn next_send(&self) -> Option<Instant> {
        Some(self.started + self.engine.next_due()?)
    }

    pub fn input(&mut self, session: &SessionName, input: Input) {
        if matches!(input, Input::Finished(_)) {
            self.sends.remove(session);
        }
        let effects = self.engine.handle(session, input, self.now());
        self.apply(effects);
    }

    /// Queues what intake has found for a session.
    pub fn arrive(&mut self, session: &SessionName, mut items: Vec<Item>) {
        if !self.queued_by_others.is_empty() {
            items.retain(|item| !self.was_queued_by_others(session, item));
        }
        self.input(session, Input::Arrived(items));
    }

    fn was_queued_by_others(&self, session: &SessionName, item: &Item) -> bool {
        let Item::Message(notice) = item else {
            return false;
        };
        let channel = notice.conversation.channel.clone();
        self.queued_by_others
            .contains(&(session.clone(), channel, notice.message_id.clone()))
    }

    /// Starts every send that is due.
    pub fn pump(&mut self) {
        let sends = self.engine.pump(self.now());
        self.apply(sends);
    }

    /// Aborts the sends under way. Each of them then ends with an unknown outcome.
    pub fn cut_off_sends(&self) {
        for send in self.sends.values() {
            send.task.abort();
        }
    }

    /// Asks the job or the command that is running for a session to end.
    pub fn cancel(&self, session: &SessionName, why: Cancel) {
        if let Some(send) = self.sends.get(session) {
            send.cancel.send_replace(Some(why));
        }
    }

    fn apply(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Save(session, record) => self.journal.save(session, record),
                Effect::Remove(session, seq) => self.journal.remove(session, seq),
                Effect::Close(job) => self.closed_jobs.push(job),
                Effect::Log(event) => {
                    self.worker
                        .home
                        .or_report(self.bridge.note(&self.worker.home, &event));
                    log(&event);
                    self.journal.log(event);
                }
                Effect::Send(session, records) => self.send(session, records),
            }
        }
    }

    fn send(&mut self, session: SessionName, records: Vec<Record>) {
        let worker = self.worker.clone();
        let mut guard = OutcomeGuard {
            mailbox: worker.dispatcher.clone(),
            session: session.clone(),
            outcome: None,
        };
        let (cancel, cancelled) = watch::channel(None);
        let task = self.runtime.spawn(async move {
            let session = guard.session.clone();
            let outcome = deliver(worker, session, records, Cancellation(cancelled)).await;
            guard.set(outcome);
        });
        self.sends.insert(session, RunningSend { task, cancel });
    }
}

/// Runs a job, or sends one prompt for any other records.
async fn deliver(
    worker: Worker,
    session: SessionName,
    records: Vec<Record>,
    cancellation: Cancellation,
) -> Outcome {
    if let [record] = &records[..]
        && let Item::Job(job) = &record.item
    {
        return worker
            .run(session, job.clone(), record.urgent, cancellation)
            .await;
    }
    let sender = PromptSender {
        home: worker.home,
        parts: worker.parts,
        pending_sends: worker.pending_sends,
        session,
    };
    sender.deliver(records, cancellation).await
}

/// Only setbacks go into the server's log. A busy server makes thousands of deliveries a second, and
/// the event ring has them all.
fn log(event: &EngineEvent) {
    if event.kind != EventKind::Dropped
        && let Some(session) = &event.session_id
        && let Some(reason) = &event.reason
    {
        let reason = text::inert_line(reason);
        tracing::info!(session = session.as_str(), "{}: {reason}", event.kind);
    }
}

/// Tells the engine how a send ended, even if its task was cut off or a transport panicked.
struct OutcomeGuard {
    mailbox: Mailbox,
    session: SessionName,
    outcome: Option<Outcome>,
}

impl OutcomeGuard {
    fn set(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

impl Drop for OutcomeGuard {
    fn drop(&mut self) {
        let outcome = self
            .outcome
            .take()
            .unwrap_or_else(|| Outcome::Unknown("the send was cut off".into()));
        self.mailbox
            .input(self.session.clone(), Input::Finished(outcome));
    }
}
