//! The engine, with the means to carry out what it says.

use std::collections::HashMap;
use std::time::Instant;

use jiff::Timestamp;
use tokio::runtime;
use tokio::task::JoinHandle;

use super::deliver::attempt;
use super::jobs::Worker;
use super::journal::Journal;
use super::mailbox::Mailbox;
use super::notifier::Notifier;
use crate::Result;
use crate::engine::{Effect, Engine, Input, Now};
use crate::fleet::Bridge;
use crate::protocol::inbox_item::InboxItem;
use crate::protocol::queue::{Event, EventKind, Item, Outcome, Record};
use crate::protocol::{SessionName, text};
use crate::store::{EngineFiles, StoredQueue};

pub struct Effects {
    pub engine: Engine,
    pub journal: Journal,
    pub notifier: Notifier,
    pub worker: Worker,
    pub runtime: runtime::Handle,
    pub started: Instant,
    pub bridge: Bridge,
    sends: HashMap<SessionName, JoinHandle<()>>,
}

impl Effects {
    pub fn new(worker: Worker, bridge: Bridge) -> Self {
        Self {
            bridge,
            engine: Engine::default(),
            journal: Journal::new(&worker.home),
            notifier: Notifier::new(worker.home.clone()),
            worker,
            runtime: runtime::Handle::current(),
            started: Instant::now(),
            sends: HashMap::new(),
        }
    }

    /// Starts afresh from what is on disk.
    pub fn load(&mut self) -> Result<()> {
        let files = EngineFiles::new(self.worker.home.clone());
        let (queues, pauses) = (files.queues()?, files.pauses()?);
        self.worker.home.or_report(files.remove_drafts());
        self.engine = Engine::default();
        for StoredQueue { session, records, next_seq } in queues {
            self.input(&session, Input::Restored { records, next_seq });
        }
        self.engine.set_pauses(&pauses);
        Ok(())
    }

    fn now(&self) -> Now {
        Now { wall: Timestamp::now(), steady: self.started.elapsed() }
    }

    pub fn input(&mut self, session: &SessionName, input: Input) {
        if matches!(input, Input::Finished(_)) {
            self.sends.remove(session);
        }
        let effects = self.engine.handle(session, input, self.now());
        self.apply(effects);
    }

    pub fn pump(&mut self) {
        let sends = self.engine.pump(self.now());
        self.apply(sends);
    }

    /// Aborts the sends under way. Each of them then ends with an unknown outcome.
    pub fn cut_off_sends(&self) {
        self.sends.values().for_each(JoinHandle::abort);
    }

    fn apply(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Save(session, record) => self.journal.save(session, record),
                Effect::Remove(session, seq) => self.journal.remove(session, seq),
                Effect::Log(event) => {
                    if let (EventKind::SendFailed | EventKind::Stuck, Some(session)) =
                        (event.kind, &event.session_id)
                    {
                        self.notifier.needs.push(InboxItem::delivery(
                            session,
                            event.kind,
                            event.reason.as_deref(),
                        ));
                    }
                    self.worker.home.or_report(self.bridge.note(&self.worker.home, &event));
                    log(&event);
                    self.journal.log(event);
                }
                Effect::Send(session, records) => self.send(session, records),
            }
        }
    }

    fn send(&mut self, session: SessionName, records: Vec<Record>) {
        let worker = self.worker.clone();
        let mut reply = OutcomeGuard {
            handle: worker.dispatcher.clone(),
            session: session.clone(),
            outcome: None,
        };
        let attempt = async move {
            let session = reply.session.clone();
            let outcome = match &records[..] {
                [Record { item: Item::Job(job), .. }] => worker.run(session, job.clone()).await,
                _ => attempt::deliver(worker.home, worker.parts, session, records).await,
            };
            reply.set(outcome);
        };
        self.sends.insert(session, self.runtime.spawn(attempt));
    }
}

/// Only setbacks go into the log. The event ring has every delivery, and a busy server makes thousands a second.
fn log(Event { kind, session_id, reason, .. }: &Event) {
    if let (Some(session), Some(reason)) = (session_id, reason)
        && *kind != EventKind::Dropped
    {
        tracing::info!(session = session.as_str(), "{kind}: {}", text::inert_line(reason));
    }
}

/// Tells the engine how a send ended, even if its task was cut off or a transport panicked.
struct OutcomeGuard {
    handle: Mailbox,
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
        let outcome =
            self.outcome.take().unwrap_or_else(|| Outcome::Unknown("the send was cut off".into()));
        self.handle.input(self.session.clone(), Input::Finished(outcome));
    }
}
