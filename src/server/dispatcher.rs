//! The thread that owns the engine: feeds it, and carries out its effects.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::boards::BoardService;
use super::cancellation::Cancel;
use super::effects::Effects;
use super::forwarded_envs::ForwardedEnvs;
use super::intake::Intake;
use super::jobs::Worker;
use super::mailbox::{Mail, Mailbox, Urgent};
use super::notifier::Notifier;
use super::options::Options;
use super::outbox::Outbox;
use super::pending_sends::PendingSends;
use super::rounds::{self, RoundService};
use super::terminals::TerminalMonitor;
use crate::agents::AgentHost;
use crate::engine::Input;
use crate::error::Kind;
use crate::fleet::Bridge;
use crate::ops::admin::queues::{self, Detail};
use crate::ports::Parts;
use crate::protocol::session::queue::{EngineEvent, EventKind, QueueStatus};
use crate::protocol::{Place, SessionName};
use crate::store::ledger::Wake;
use crate::store::{Change, EngineFiles, Home, Ledger};
use crate::{Error, Result};

/// How long a stop waits for sends under way. One that is cut off stays queued.
pub const STOP_GRACE: Duration = Duration::from_secs(5);

/// How soon intake tries again after the disk has refused.
const INTAKE_RETRY: Duration = Duration::from_secs(2);

/// How often a server that runs until it is idle looks whether its agents are.
const IDLE_CHECK: Duration = Duration::from_millis(100);

/// Commands taken before the next round of work, so that a flood of hints cannot starve it.
const COMMANDS_PER_TURN: usize = 4096;

/// With more commands than this in one turn, the dispatcher rests so that batches grow.
const FLOOD: usize = 12;
const LONGEST_REST: Duration = Duration::from_millis(25);

/// How often the dispatcher looks for check-ins, a new day's budget, and what needs the operator.
const LOOK: Duration = Duration::from_secs(1);

type ActionCaller = (Detail, oneshot::Sender<Result<Vec<QueueStatus>>>);

/// The dispatcher's thread, seen from the server.
pub struct DispatcherThread {
    handle: Mailbox,
    ready: oneshot::Receiver<()>,
    done: oneshot::Receiver<Result<()>>,
    result: Option<Result<()>>,
}

impl DispatcherThread {
    /// Completes once everything that was waiting on disk is queued.
    pub async fn ready(&mut self) -> Result<()> {
        if (&mut self.ready).await.is_ok() {
            return Ok(());
        }
        self.ended().await;
        self.result()
    }

    pub fn stop(&self, grace: Duration) {
        self.handle.send(Mail::Stop(grace));
    }

    pub async fn ended(&mut self) {
        if self.result.is_none() {
            let crashed = |_| {
                Err(Error::failed(
                    "internal error: the delivery engine has crashed",
                ))
            };
            self.result = Some((&mut self.done).await.unwrap_or_else(crashed));
        }
    }

    pub fn result(&self) -> Result<()> {
        self.result.clone().unwrap_or(Ok(()))
    }
}

impl Drop for DispatcherThread {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
    }
}

pub struct Dispatcher {
    home: Home,
    options: Options,
    effects: Effects,
    ledger: Ledger,
    intake: Intake,
    notifier: Notifier,
    lookout: TerminalMonitor,
    /// Announced messages that the next intake will have read.
    urgent: Vec<Urgent>,
    rounds: RoundService,
    boards: BoardService,
    inputs: Vec<(SessionName, Input)>,
    commands: Receiver<Mail>,
    changes: BTreeSet<Change>,
    /// Hints that failed, and when to try them again.
    retry: Option<(Instant, BTreeSet<Change>)>,
    next_sweep: Instant,
    next_look: Instant,
    tidying: Option<JoinHandle<()>>,
    askers: Vec<ActionCaller>,
    stop_at: Option<Instant>,
    /// The engine is to be made anew, once its sends have ended.
    rebuilds: bool,
}

impl Dispatcher {
    pub fn spawn(
        home: Home,
        parts: Parts,
        host: AgentHost,
        loans: ForwardedEnvs,
        bridge: Bridge,
        lookout: TerminalMonitor,
        options: Options,
    ) -> Result<(DispatcherThread, Mailbox)> {
        let (sender, commands) = mpsc::channel();
        let handle = Mailbox::new(sender);
        let worker = Worker {
            home: home.clone(),
            parts: parts.clone(),
            host,
            dispatcher: handle.clone(),
            loans,
            wakings: PendingSends::default(),
            outbox: Outbox::default(),
        };
        let wakings = worker.wakings.clone();
        let effects = Effects::new(worker, bridge.clone());
        let dispatcher = Self {
            intake: Intake::new(home.clone(), parts.clone(), bridge, wakings),
            ledger: Ledger::create(&home)?,
            notifier: Notifier::new(home.clone()),
            lookout,
            urgent: Vec::new(),
            rounds: RoundService::new(home.clone(), parts),
            boards: BoardService::default(),
            inputs: Vec::new(),
            home,
            options,
            effects,
            commands,
            changes: BTreeSet::new(),
            retry: None,
            next_sweep: Instant::now(),
            next_look: Instant::now() + LOOK,
            tidying: None,
            askers: Vec::new(),
            stop_at: None,
            rebuilds: false,
        };
        let ((is_ready, ready), (is_done, done)) = (oneshot::channel(), oneshot::channel());
        thread::Builder::new()
            .name("dispatch".into())
            .spawn(move || is_done.send(dispatcher.run(is_ready)).is_ok())
            .map_err(|cause| Error::failed(format!("cannot start the delivery engine: {cause}")))?;
        Ok((
            DispatcherThread {
                handle: handle.clone(),
                ready,
                done,
                result: None,
            },
            handle,
        ))
    }

    fn run(mut self, ready: oneshot::Sender<()>) -> Result<()> {
        // Intake asks transports, which need the runtime.
        let runtime = self.effects.runtime.clone();
        let _entered = runtime.enter();
        // Watch first and look second, so that nothing falls in between.
        let hints = self.effects.worker.dispatcher.clone();
        let store = self.effects.worker.parts.store.clone();
        let on_change = Box::new(move |it| hints.changed(it));
        let _watch = match store.disk().filter(|_| !self.options.until_idle) {
            Some(disk) => disk.watch_and_index(on_change),
            None => store.watch(None, on_change),
        };
        self.effects.load(&self.ledger)?;
        // A check-in's job must find its note, which a crash may have left unposted.
        self.home.or_report(self.rounds.post_notes(&self.ledger));
        self.sweep_if_due();
        self.take_in();
        super::rounds::recover(&self.ledger, &mut self.effects)?;
        self.turn();
        let _ = ready.send(());
        while self.stop_at.is_none() && !(self.options.until_idle && self.is_idle()) {
            let count = self.receive(self.next_wake());
            let started = Instant::now();
            self.turn();
            // In a flood, larger batches need fewer syncs, and leave the disk to the writers.
            if count > FLOOD {
                thread::sleep(started.elapsed().min(LONGEST_REST));
            }
        }
        let was_stopped = self.stop_at.is_some();
        self.wind_down();
        self.look_for_needs(!was_stopped);
        self.notifier.start();
        self.ledger.tidy();
        Ok(())
    }

    fn next_wake(&self) -> Instant {
        let send = self
            .effects
            .engine
            .next_due()
            .map(|due| self.effects.started + due);
        let retry = self.retry.as_ref().map(|(at, _)| *at);
        let polls = self.options.until_idle || self.notifier.is_busy();
        [send, retry, polls.then(|| Instant::now() + IDLE_CHECK)]
            .into_iter()
            .flatten()
            .fold(self.next_sweep.min(self.next_look), Instant::min)
    }

    /// Returns how many commands there were.
    fn receive(&mut self, until: Instant) -> usize {
        let first = self
            .commands
            .recv_timeout(until.saturating_duration_since(Instant::now()));
        let commands: Vec<_> = first
            .into_iter()
            .chain(self.commands.try_iter().take(COMMANDS_PER_TURN))
            .collect();
        let count = commands.len();
        for command in commands {
            match command {
                Mail::Changed(change) => drop(self.changes.insert(change)),
                Mail::Input(session, input) => self.inputs.push((session, input)),
                Mail::Report(report) => self.rounds.reports.push(report),
                Mail::Closed(closing) => self.rounds.closings.push(closing),
                Mail::Cancel(session) => self.effects.cancel(&session, Cancel::Stopped),
                Mail::Hastened(urgent) => self.urgent.push(urgent),
                Mail::DropChannel(channel) => {
                    let drop = |session: &SessionName| {
                        (session.clone(), Input::DropChannel(channel.clone()))
                    };
                    self.inputs.extend(self.effects.engine.sessions().map(drop));
                }
                Mail::Linked(links) => {
                    (self.boards.links, self.boards.is_due) = (Some(links), true);
                }
                Mail::NudgeAll => {
                    self.changes.insert(Change::Everything);
                    let sessions: Vec<_> = self.effects.engine.sessions().cloned().collect();
                    sessions
                        .iter()
                        .for_each(|session| self.effects.input(session, Input::Nudge));
                }
                Mail::Rebuild => {
                    self.rebuilds = true;
                    self.effects.cut_off_sends();
                }
                Mail::Status(detail, reply) => self.askers.push((detail, reply)),
                Mail::Stop(grace) => self.stop_at = Some(Instant::now() + grace),
            }
        }
        count
    }

    /// Intake comes before sending: a backlog then goes out as one digest, and what a crash left
    /// half recorded is recognised while it is still queued.
    fn turn(&mut self) {
        if self.stop_at.is_none() {
            self.sweep_if_due();
        }
        self.rounds.note_changes(&self.changes);
        self.take_in();
        self.boards.is_due |= !self.inputs.is_empty() || self.next_look <= Instant::now();
        // After intake, so that what an agent posted in a job still finds that job open.
        for (session, input) in std::mem::take(&mut self.inputs) {
            self.effects.input(&session, input);
        }
        self.hasten();
        if self.rebuilds {
            if self.effects.engine.is_sending() {
                return;
            }
            self.rebuild();
        }
        self.home
            .or_report(self.rounds.review(&self.ledger, &mut self.effects));
        if self.stop_at.is_none() {
            // The file is the truth: a pause may have been written while we were starting.
            let stored =
                EngineFiles::new(self.home.clone()).pauses_or(&self.effects.engine.pauses());
            match stored.inspect_err(|error| self.home.report(error)) {
                Ok(pauses) => self.effects.engine.set_pauses(&pauses),
                Err(error) => self
                    .effects
                    .engine
                    .pause_all(&error, jiff::Timestamp::now()),
            }
            self.pump();
            // No message waits for the boards, and what they decide goes out in this same turn.
            if self
                .boards
                .tend(&self.ledger, &mut self.effects, &self.lookout)
            {
                self.home
                    .or_report(rounds::queue_released(&self.ledger, &mut self.effects));
                self.pump();
            }
        }
        let is_time_to_look = self.next_look <= Instant::now() && self.stop_at.is_none();
        if is_time_to_look {
            self.next_look = Instant::now() + LOOK;
            let terminals = self.lookout.sightings();
            self.home.or_report(
                self.rounds
                    .check_in(&self.ledger, &self.effects, &terminals),
            );
        }
        // A check-in is a note that wakes someone, and a store need not report its own changes.
        for change in self
            .home
            .or_report(self.rounds.post_notes(&self.ledger))
            .unwrap_or_default()
        {
            self.effects.worker.dispatcher.changed(change);
        }
        self.home
            .or_report(self.effects.journal.flush(&self.ledger));
        if is_time_to_look {
            self.look_for_needs(false);
        }
        self.notifier.needs.append(&mut self.intake.calls);
        self.notifier.turn();
        for (detail, asker) in std::mem::take(&mut self.askers) {
            let _ = asker.send(queues::statuses(
                &self.home,
                &self.ledger,
                &self.effects.engine,
                detail,
            ));
        }
    }

    fn pump(&mut self) {
        self.rounds.apply_budgets(&self.ledger, &mut self.effects);
        self.effects.pump();
    }

    fn hasten(&mut self) {
        let announced = self.effects.worker.dispatcher.announced();
        self.effects
            .worker
            .dispatcher
            .forget(&std::mem::take(&mut self.urgent));
        for (conversation, id) in announced {
            let wakes = self
                .ledger
                .wakes_of(&conversation.channel, &Place::new(&conversation.file, &id));
            let wakes = self.home.or_report(wakes).unwrap_or_default();
            for (session, _) in wakes.iter().filter_map(Wake::item) {
                self.effects
                    .input(&session, Input::Hasten(conversation.clone(), id.clone()));
                if self.effects.engine.is_in_the_way(&session) {
                    self.effects
                        .cancel(&session, Cancel::Superseded(conversation.channel.clone()));
                }
            }
        }
    }

    fn look_for_needs(&mut self, is_last: bool) {
        // With no command to run, a cause stays new for the day that there is one.
        if !self
            .home
            .settings()
            .is_ok_and(|settings| settings.notify.is_some())
        {
            return;
        }
        let sessions = self.effects.engine.sessions();
        let presence = super::presence::of(&self.effects, sessions, self.lookout.sightings());
        let store = &*self.effects.worker.parts.store;
        self.home
            .or_report(self.notifier.look(store, &self.ledger, presence, is_last));
    }

    /// The old engine stays if the disk does not have all that it knows.
    fn rebuild(&mut self) {
        self.rebuilds = false;
        let flushed = self.effects.journal.flush(&self.ledger);
        if self
            .home
            .or_report(flushed.and_then(|()| self.effects.load(&self.ledger)))
            .is_some()
        {
            self.effects.journal.log(EngineEvent::new(
                jiff::Timestamp::now(),
                EventKind::Rebuilt,
                None,
            ));
            self.changes.insert(Change::Everything);
            self.take_in();
        }
    }

    fn sweep_if_due(&mut self) {
        if let Some((_, failed)) = self.retry.take_if(|(at, _)| *at <= Instant::now()) {
            self.changes.extend(failed);
        }
        if self.next_sweep <= Instant::now() {
            self.next_sweep = Instant::now() + self.options.sweep;
            self.changes.insert(Change::Everything);
            self.home.or_report(self.rounds.settle_away(&self.ledger));
            if self.tidying.as_ref().is_none_or(JoinHandle::is_finished) {
                let home = self.home.clone();
                let store = self.effects.worker.parts.store.clone();
                self.tidying = Some(self.effects.runtime.spawn_blocking(move || {
                    home.or_report(home.forget_old_uploads());
                    let Some(disk) = store.disk() else { return };
                    for channel in store.channels().unwrap_or_default() {
                        let failure = disk.tidy(&channel).err();
                        failure
                            .filter(|e| e.kind != Kind::NotFound)
                            .inspect(|e| home.report(e));
                    }
                }));
            }
        }
    }

    fn take_in(&mut self) {
        self.boards.note_changes(&self.changes);
        let effects = &mut self.effects;
        let ledger = &self.ledger;
        let failed = self
            .intake
            .run(ledger, std::mem::take(&mut self.changes), &mut |arrivals| {
                for (session, items) in arrivals.items {
                    effects.arrive(&session, items);
                }
                effects.journal.needs_sync |= arrivals.needs_sync;
                effects.journal.flush(ledger)
            });
        if !failed.is_empty() {
            let later = || (Instant::now() + INTAKE_RETRY, BTreeSet::new());
            self.retry.get_or_insert_with(later).1.extend(failed);
        }
    }

    /// Looks everywhere first: the last send may have posted something whose hint is on its way.
    fn is_idle(&mut self) -> bool {
        let is_quiet = |effects: &Effects| {
            !effects.engine.is_sending()
                && !effects.worker.host.is_busy()
                && effects.bridge.is_quiet()
        };
        if is_quiet(&self.effects) {
            self.changes.insert(Change::Everything);
            self.turn();
        }
        is_quiet(&self.effects) && !self.boards.is_expecting()
    }

    fn wind_down(&mut self) {
        while let Some(deadline) = self
            .stop_at
            .filter(|&at| Instant::now() < at && self.effects.engine.is_sending())
        {
            self.receive(deadline);
            self.turn();
        }
        self.effects.cut_off_sends();
        self.stop_at = Some(Instant::now());
        let deadline = Instant::now() + STOP_GRACE;
        while self.effects.engine.is_sending() && Instant::now() < deadline {
            self.receive(deadline);
            self.turn();
        }
    }
}
