//! The thread that owns the engine: feeds it, and carries out its effects.
//!
//! The dispatcher sleeps until mail arrives or a timer expires, and then makes one *pass* over all
//! that there is to do. See [`Dispatcher::run_pass`] for the order of the steps.

use std::collections::BTreeSet;
use std::mem;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::boards::BoardService;
use super::cancellation::Cancel;
use super::effects::Effects;
use super::intake::Intake;
use super::mailbox::{Mail, Mailbox, Urgent};
use super::notifier::{NeedsScan, Notifier};
use super::options::Options;
use super::panics;
use super::presence;
use super::rounds::{self, RoundService};
use super::terminals::TerminalMonitor;
use super::timers::{INTAKE_RETRY, POLL, STOP_GRACE, TICK, Timer, TimerTable};
use crate::engine::Input;
use crate::error::Kind;
use crate::ops::admin::queues::{self, Detail};
use crate::protocol::session::queue::{EngineEvent, EventKind, QueueStatus};
use crate::protocol::{Place, SessionName};
use crate::store::ledger::Wake;
use crate::store::{Change, EngineFiles, Home, Ledger, Store, Watch};
use crate::{Error, Result};

/// The most mail that is read before a pass, so that a flood of changes cannot starve the work.
const MAX_MAIL_PER_PASS: usize = 4096;

/// With more mail than this in one pass, the dispatcher pauses so that batches grow.
const FLOOD_MAIL_COUNT: usize = 12;
const LONGEST_FLOOD_PAUSE: Duration = Duration::from_millis(25);

type StatusRequest = (Detail, oneshot::Sender<Result<Vec<QueueStatus>>>);

/// The dispatcher's thread, seen from the server.
pub struct DispatcherThread {
    mailbox: Mailbox,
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
        self.mailbox.send(Mail::Stop(grace));
    }

    pub async fn ended(&mut self) {
        if self.result.is_some() {
            return;
        }
        let result = (&mut self.done).await.unwrap_or_else(|_| {
            Err(Error::failed(
                "internal error: the delivery engine has crashed",
            ))
        });
        self.result = Some(result);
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
    terminals: TerminalMonitor,
    rounds: RoundService,
    boards: BoardService,
    timers: TimerTable,
    mail: Receiver<Mail>,
    /// Urgent messages whose posting has ended. The next intake reads them, so after that pass the
    /// mailbox can forget them.
    urgent: Vec<Urgent>,
    inputs: Vec<(SessionName, Input)>,
    changes: BTreeSet<Change>,
    /// Changes that intake failed at, which wait for [`Timer::IntakeRetry`].
    failed_changes: BTreeSet<Change>,
    status_requests: Vec<StatusRequest>,
    tidying: Option<JoinHandle<()>>,
    is_stopping: bool,
    /// The engine is to be rebuilt from disk, once its sends have ended.
    wants_rebuild: bool,
}

impl Dispatcher {
    pub fn new(
        effects: Effects,
        mail: Receiver<Mail>,
        terminals: TerminalMonitor,
        options: Options,
    ) -> Result<Self> {
        let worker = &effects.worker;
        let home = worker.home.clone();
        let mut timers = TimerTable::new(effects.clock.clone());
        timers.start(Timer::Sweep, Duration::ZERO);
        timers.start(Timer::Tick, TICK);
        Ok(Self {
            ledger: Ledger::create(&home)?,
            intake: Intake::new(worker, effects.bridge.clone()),
            notifier: Notifier::new(home.clone(), effects.clock.clone()),
            rounds: RoundService::new(home.clone(), worker.parts.clone()),
            boards: BoardService::default(),
            home,
            options,
            effects,
            terminals,
            timers,
            mail,
            urgent: Vec::new(),
            inputs: Vec::new(),
            changes: BTreeSet::new(),
            failed_changes: BTreeSet::new(),
            status_requests: Vec::new(),
            tidying: None,
            is_stopping: false,
            wants_rebuild: false,
        })
    }

    pub fn spawn(self) -> Result<DispatcherThread> {
        let mailbox = self.effects.worker.dispatcher.clone();
        let (ready_sender, ready) = oneshot::channel();
        let (done_sender, done) = oneshot::channel();
        thread::Builder::new()
            .name("dispatch".into())
            .spawn(move || {
                let _ = done_sender.send(self.run(ready_sender));
            })
            .map_err(|cause| Error::failed(format!("cannot start the delivery engine: {cause}")))?;
        Ok(DispatcherThread {
            mailbox,
            ready,
            done,
            result: None,
        })
    }

    fn run(mut self, ready: oneshot::Sender<()>) -> Result<()> {
        // Intake asks transports, which need the runtime.
        let runtime = self.effects.runtime.clone();
        let _entered = runtime.enter();

        // The watch starts before the first read, so that no change falls in between.
        let _watch = self.watch_store();
        self.catch_up()?;
        let _ = ready.send(());

        while !self.is_stopping {
            if self.options.until_idle && self.is_idle() {
                break;
            }
            let timeout = self.time_to_next_wake();
            let mail_count = self.receive(timeout);
            let started = Instant::now();
            self.run_pass();
            // In a flood, larger batches need fewer syncs, and leave the disk to the writers.
            if mail_count > FLOOD_MAIL_COUNT {
                thread::sleep(started.elapsed().min(LONGEST_FLOOD_PAUSE));
            }
        }
        self.shut_down();
        Ok(())
    }

    fn watch_store(&self) -> Watch {
        let mailbox = self.effects.worker.dispatcher.clone();
        let on_change = Box::new(move |change| mailbox.changed(change));
        let store = &self.effects.worker.parts.store;
        match store.disk() {
            Some(disk) if !self.options.until_idle => disk.watch_and_index(on_change),
            _ => store.watch(None, on_change),
        }
    }

    /// Queues everything that was waiting on disk.
    fn catch_up(&mut self) -> Result<()> {
        self.effects.load(&self.ledger)?;
        // A check-in's job must find its note, which a crash may have left unposted.
        self.home.or_report(self.rounds.post_notes(&self.ledger));
        self.sweep_if_due();
        self.take_in();
        rounds::recover(&self.ledger, &mut self.effects)?;
        self.run_pass();
        Ok(())
    }

    /// Updates the two timers that follow from the present state, and finds the earliest of all.
    fn time_to_next_wake(&mut self) -> Duration {
        match self.effects.next_send() {
            Some(deadline) => self.timers.start_at(Timer::Send, deadline),
            None => self.timers.stop(Timer::Send),
        }
        if self.options.until_idle || self.notifier.is_busy() {
            self.timers.start(Timer::Poll, POLL);
        } else {
            self.timers.stop(Timer::Poll);
        }
        self.timers.time_to_next().unwrap_or(TICK)
    }

    /// Waits for mail, and accepts all that has arrived. Returns how much that was.
    fn receive(&mut self, timeout: Duration) -> usize {
        let Ok(first) = self.mail.recv_timeout(timeout) else {
            return 0;
        };
        let mut batch = vec![first];
        batch.extend(self.mail.try_iter().take(MAX_MAIL_PER_PASS));
        let count = batch.len();
        for mail in batch {
            self.accept(mail);
        }
        count
    }

    /// Most mail is only noted here, and the next pass acts on it.
    fn accept(&mut self, mail: Mail) {
        match mail {
            Mail::Changed(change) => {
                self.changes.insert(change);
            }
            Mail::Input(session, input) => self.inputs.push((session, input)),
            Mail::Report(report) => self.rounds.reports.push(report),
            Mail::Closed(closing) => self.rounds.remote_endings.push(closing),
            Mail::Cancel(session) => self.effects.cancel(&session, Cancel::Stopped),
            Mail::Hastened(urgent) => self.urgent.push(urgent),
            Mail::DropChannel(channel) => {
                for session in self.effects.engine.sessions() {
                    let input = Input::DropChannel(channel.clone());
                    self.inputs.push((session.clone(), input));
                }
            }
            Mail::Linked(links) => {
                self.boards.links = Some(links);
                self.boards.is_due = true;
            }
            Mail::NudgeAll => {
                self.changes.insert(Change::Everything);
                let sessions: Vec<_> = self.effects.engine.sessions().cloned().collect();
                for session in &sessions {
                    self.effects.input(session, Input::Nudge);
                }
            }
            Mail::Rebuild => {
                self.wants_rebuild = true;
                self.effects.cut_off_sends();
            }
            Mail::Status(detail, reply) => self.status_requests.push((detail, reply)),
            Mail::Stop(grace) => {
                self.is_stopping = true;
                self.timers.start(Timer::CutOffSends, grace);
            }
        }
    }

    /// Takes in new messages, applies the inputs from the mail, starts the sends that are due, and
    /// saves the result.
    ///
    /// Intake comes before sending for two reasons. A backlog then goes out as one digest. And a
    /// message that intake repeats after a crash is still in its queue, where the repeat is
    /// recognised.
    fn run_pass(&mut self) {
        if !self.is_stopping {
            self.sweep_if_due();
        }
        self.rounds.note_changes(&self.changes);
        self.take_in();

        // Inputs follow intake, so that what an agent posted in a job still finds that job open.
        self.boards.is_due |= !self.inputs.is_empty() || self.timers.is_expired(Timer::Tick);
        for (session, input) in mem::take(&mut self.inputs) {
            self.effects.input(&session, input);
        }
        self.hasten_urgent_messages();

        if self.wants_rebuild {
            if self.effects.engine.is_sending() {
                return;
            }
            self.rebuild();
        }
        self.home
            .or_report(self.rounds.review(&self.ledger, &mut self.effects));
        if !self.is_stopping {
            self.load_pauses();
            self.start_sends();
            // No message waits for the boards, and what they decide goes out in this same pass.
            self.run_boards();
        }

        let is_tick = self.timers.is_expired(Timer::Tick) && !self.is_stopping;
        if is_tick {
            self.timers.start(Timer::Tick, TICK);
            self.check_in();
        }
        self.post_notes();
        self.home
            .or_report(self.effects.journal.flush(&self.ledger));

        if is_tick {
            self.scan_for_needs(NeedsScan::Routine);
        }
        self.notifier.needs.append(&mut self.intake.operator_calls);
        self.notifier.poll();
        self.answer_status_requests();
    }

    /// Reads the pauses from disk in every pass, since a command may have written one while the
    /// server was starting. If they cannot be read, nothing is sent.
    fn load_pauses(&mut self) {
        let engine = &mut self.effects.engine;
        match EngineFiles::new(self.home.clone()).pauses_or(&engine.pauses()) {
            Ok(pauses) => engine.set_pauses(&pauses),
            Err(error) => {
                self.home.report(&error);
                engine.pause_all(&error, Timestamp::now());
            }
        }
    }

    fn start_sends(&mut self) {
        self.rounds.apply_budgets(&self.ledger, &mut self.effects);
        if !self.effects.engine.turn_limits.is_empty() {
            self.effects.engine.busy_terminals = self.terminals.working();
        }
        self.effects.pump();
    }

    fn run_boards(&mut self) {
        let any_active = self
            .boards
            .run(&self.ledger, &mut self.effects, &self.terminals);
        if any_active {
            self.home
                .or_report(rounds::queue_released(&self.ledger, &mut self.effects));
            self.start_sends();
        }
    }

    fn check_in(&self) {
        let terminals = self.terminals.statuses();
        self.home.or_report(
            self.rounds
                .check_in(&self.ledger, &self.effects, &terminals),
        );
    }

    fn post_notes(&self) {
        let changes = self.home.or_report(self.rounds.post_notes(&self.ledger));
        // A check-in is a note that wakes someone, and a store need not report its own changes.
        for change in changes.unwrap_or_default() {
            self.effects.worker.dispatcher.changed(change);
        }
    }

    fn answer_status_requests(&mut self) {
        for (detail, reply) in mem::take(&mut self.status_requests) {
            let statuses = queues::statuses(&self.home, &self.ledger, &self.effects.engine, detail);
            let _ = reply.send(statuses);
        }
    }

    /// Puts each urgent message first in its recipients' queues, and ends the work in its way.
    fn hasten_urgent_messages(&mut self) {
        let mailbox = &self.effects.worker.dispatcher;
        let urgent_posts = mailbox.urgent_posts();
        mailbox.forget_urgent(&mem::take(&mut self.urgent));

        for (conversation, id) in urgent_posts {
            let channel = &conversation.channel;
            let wakes = self
                .ledger
                .wakes_of(channel, &Place::new(&conversation.file, &id));
            let wakes = self.home.or_report(wakes).unwrap_or_default();
            for (session, _) in wakes.iter().filter_map(Wake::item) {
                self.effects
                    .input(&session, Input::Hasten(conversation.clone(), id.clone()));
                if self.effects.engine.has_urgent_behind_send(&session) {
                    self.effects
                        .cancel(&session, Cancel::Superseded(channel.clone()));
                }
            }
        }
    }

    fn scan_for_needs(&mut self, scan: NeedsScan) {
        // With no `notify` command nothing is marked as told, so it is still news once one is set.
        let has_command = self
            .home
            .settings()
            .is_ok_and(|settings| settings.notify.is_some());
        if !has_command {
            return;
        }
        let sessions = self.effects.engine.sessions();
        let presence = presence::of(&self.effects, sessions, self.terminals.statuses());
        let store = &*self.effects.worker.parts.store;
        self.home
            .or_report(self.notifier.scan(store, &self.ledger, presence, scan));
    }

    /// Replaces the engine with one that is loaded from disk. If the journal cannot be flushed, the
    /// disk lacks some records, and so the old engine stays.
    fn rebuild(&mut self) {
        self.wants_rebuild = false;
        let flushed = self.effects.journal.flush(&self.ledger);
        if let Err(error) = flushed.and_then(|()| self.effects.load(&self.ledger)) {
            self.home.report(&error);
            return;
        }
        let event = EngineEvent::new(Timestamp::now(), EventKind::Rebuilt, None);
        self.effects.journal.log(event);
        self.changes.insert(Change::Everything);
        self.take_in();
    }

    /// Gives the next intake the changes that it is to try again, and every channel at a sweep.
    fn sweep_if_due(&mut self) {
        if self.timers.is_expired(Timer::IntakeRetry) {
            self.timers.stop(Timer::IntakeRetry);
            self.changes.append(&mut self.failed_changes);
        }
        if self.timers.is_expired(Timer::Sweep) {
            self.timers.start(Timer::Sweep, self.options.sweep);
            self.changes.insert(Change::Everything);
            self.home
                .or_report(self.rounds.close_finished_away_jobs(&self.ledger));
            self.start_tidying();
        }
    }

    fn start_tidying(&mut self) {
        if self
            .tidying
            .as_ref()
            .is_some_and(|task| !task.is_finished())
        {
            return;
        }
        let home = self.home.clone();
        let store = self.effects.worker.parts.store.clone();
        let task = self.effects.runtime.spawn_blocking(move || {
            home.or_report(panics::catch(|| {
                tidy(&home, &*store);
                Ok(())
            }));
        });
        self.tidying = Some(task);
    }

    /// Runs intake on the changes so far, and queues what it finds.
    fn take_in(&mut self) {
        self.boards.note_changes(&self.changes);
        let changes = mem::take(&mut self.changes);
        let failed = self.intake.run(&self.ledger, changes, &mut |routed| {
            for (session, items) in routed.items {
                self.effects.arrive(&session, items);
            }
            self.effects.journal.needs_sync |= routed.needs_sync;
            self.effects.journal.flush(&self.ledger)
        });
        self.retry_later(failed);
    }

    fn retry_later(&mut self, failed: BTreeSet<Change>) {
        // Later failures join the first one, and do not put off its retry.
        if self.failed_changes.is_empty() && !failed.is_empty() {
            self.timers.start(Timer::IntakeRetry, INTAKE_RETRY);
        }
        self.failed_changes.extend(failed);
    }

    fn is_quiet(&self) -> bool {
        !self.effects.engine.is_sending()
            && !self.effects.worker.host.is_busy()
            && self.effects.bridge.is_quiet()
    }

    /// Whether a server that runs until it is idle may stop. This makes one more pass over every
    /// channel first, since the last send may have posted something that no mail has told of.
    fn is_idle(&mut self) -> bool {
        if self.is_awaited() {
            return false;
        }
        if self.is_quiet() {
            self.changes.insert(Change::Everything);
            self.run_pass();
        }
        self.is_quiet() && !self.boards.expects_progress()
    }

    /// Whether an `ask` is waiting. A notice of its question may be held for now, and an agent
    /// that it has woken may need the server in order to answer.
    fn is_awaited(&self) -> bool {
        let store = &self.effects.worker.parts.store;
        let Some(disk) = store.disk() else {
            return false;
        };
        let channels = store.channels().unwrap_or_default();
        channels
            .iter()
            .flat_map(|channel| disk.open_questions(channel).unwrap_or_default())
            .any(|waiter| !waiter.awaited.is_empty())
    }

    /// Gives the sends under way their grace period, cuts off the rest, and notifies the operator
    /// one last time.
    fn shut_down(&mut self) {
        // If nobody has asked the server to stop, it is stopping because it is idle.
        let scan = if self.is_stopping {
            NeedsScan::Routine
        } else {
            NeedsScan::Last
        };
        self.is_stopping = true;

        self.wait_for_sends(Timer::CutOffSends);
        self.effects.cut_off_sends();
        self.timers.start(Timer::Exit, STOP_GRACE);
        self.wait_for_sends(Timer::Exit);

        self.scan_for_needs(scan);
        self.notifier.start();
        self.ledger.tidy();
    }

    /// Keeps making passes until no send is under way, for as long as `timer` has time left.
    fn wait_for_sends(&mut self, timer: Timer) {
        while self.effects.engine.is_sending() {
            let time_left = self.timers.time_left(timer).unwrap_or_default();
            if time_left.is_zero() {
                return;
            }
            self.receive(time_left);
            self.run_pass();
        }
    }
}

/// Removes old uploads, and tidies each channel's folder.
fn tidy(home: &Home, store: &dyn Store) {
    home.or_report(home.forget_old_uploads());
    let Some(disk) = store.disk() else { return };
    for channel in store.channels().unwrap_or_default() {
        if let Err(error) = disk.tidy(&channel)
            && error.kind != Kind::NotFound
        {
            home.report(&error);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use super::*;
    use crate::fleet::Bridge;
    use crate::ports::Parts;
    use crate::server::jobs::Worker;
    use crate::server::timers::Clock;
    use crate::store::Disk;

    /// A dispatcher on an empty home, after its first sweep.
    fn dispatcher(folder: &Path, clock: &Clock) -> Dispatcher {
        let home = Home::new(folder, Arc::new(|_| {})).unwrap();
        let (mailbox, mail) = Mailbox::open();
        let worker = Worker::new(home.clone(), Parts::standard(&home), mailbox);
        let bridge = Bridge::open(&Disk::new(home)).unwrap();
        let effects = Effects::new(worker, bridge, clock.clone());
        let terminals = TerminalMonitor::default();
        let mut dispatcher = Dispatcher::new(effects, mail, terminals, Options::default()).unwrap();
        dispatcher.catch_up().unwrap();
        dispatcher
    }

    #[tokio::test]
    async fn an_idle_server_wakes_at_each_tick_and_sweeps_on_time() {
        let folder = tempfile::tempdir().unwrap();
        let clock = Clock::manual();
        let mut dispatcher = dispatcher(folder.path(), &clock);
        let period = dispatcher.options.sweep;

        for ticks in 0..30 {
            assert_eq!(dispatcher.time_to_next_wake(), TICK);
            assert_eq!(
                dispatcher.timers.time_left(Timer::Sweep),
                Some(period - ticks * TICK)
            );
            clock.advance(TICK);
            dispatcher.run_pass();
        }
        assert_eq!(dispatcher.timers.time_left(Timer::Sweep), Some(period));
    }

    #[tokio::test]
    async fn a_second_failure_of_intake_does_not_put_off_the_retry() {
        let folder = tempfile::tempdir().unwrap();
        let clock = Clock::manual();
        let mut dispatcher = dispatcher(folder.path(), &clock);

        dispatcher.retry_later(BTreeSet::from([Change::Everything]));
        clock.advance(INTAKE_RETRY / 2);
        dispatcher.retry_later(BTreeSet::from([Change::Channel("ops".parse().unwrap())]));
        dispatcher.sweep_if_due();
        assert!(dispatcher.changes.is_empty());

        clock.advance(INTAKE_RETRY / 2);
        dispatcher.sweep_if_due();
        assert_eq!(dispatcher.changes.len(), 2);
        assert_eq!(dispatcher.timers.time_left(Timer::IntakeRetry), None);
    }
}
