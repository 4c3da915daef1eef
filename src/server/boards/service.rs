//! Does each board's chores, and has the members woken that its cues name.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinHandle;

use super::members::{IdleSince, LiveMembers, worked_on};
use super::warnings;
use super::worktrees::{self, WorktreeScheduler};
use crate::Result;
use crate::board::{Board, BoardCommit, BoardTransaction, scheduler};
use crate::engine::Input;
use crate::error::Kind;
use crate::fleet::{Contact, Links};
use crate::fs::{ids, lock};
use crate::ops::task::view;
use crate::protocol::session::queue::{Item, Notice};
use crate::protocol::team::task::{Duty, TaskId};
use crate::protocol::{Channel, ChannelName, Conversation, FileName, Handle, Place};
use crate::server::cancellation::Cancel;
use crate::server::effects::Effects;
use crate::server::jobs::Worker;
use crate::server::panics;
use crate::server::terminals::TerminalMonitor;
use crate::store::ledger::TaskWake;
use crate::store::tasks::Boards;
use crate::store::{Change, Ledger, Store};
use crate::work::TeamRepo;

/// An older report is not delivered, as it would be again if the ledger were lost.
const REPORT_LIFE: SignedDuration = SignedDuration::from_hours(24);

/// What is remembered of a board that has something left to do.
#[derive(Default)]
struct ActiveBoard {
    lulls: IdleSince,
    is_expecting: bool,
    /// The last event whose missing notes have been posted. A note that has been deleted stays missing.
    completed: u64,
    /// An event that the fleet has yet to agree to.
    proposal: Option<JoinHandle<()>>,
    /// For a team with a repository, while that is up.
    foreman: Option<WorktreeScheduler>,
}

/// A note that is to wake a member, and the task that it is about.
type PendingPrompt = (Handle, Place, Option<(TaskId, Duty)>);

#[derive(Default)]
pub struct BoardService {
    /// Shared boards wait until the links have started.
    pub links: Option<Links>,
    changed: BTreeSet<ChannelName>,
    has_all_changed: bool,
    /// A turn may have ended, or a member may have become idle.
    pub is_due: bool,
    watches: BTreeMap<ChannelName, ActiveBoard>,
}

fn calls(board: &Board) -> Result<Vec<PendingPrompt>> {
    let mut calls = Vec::new();
    for task in board.active()? {
        let Some(cue) = &task.cue else { continue };
        calls.extend(
            cue.members
                .iter()
                .map(|it| (it.clone(), task.place_of(cue), Some((task.id, task.duty())))),
        );
    }
    let reports = board
        .reports()
        .filter(|(_, it)| it.at.duration_until(Timestamp::now()) < REPORT_LIFE);
    calls.extend(
        reports.map(|(author, it)| (author.clone(), Place::new(&FileName::Root, &it.note), None)),
    );
    Ok(calls)
}

#[derive(PartialEq)]
enum PendingPromptState {
    /// Its note cannot be found, as when its writer was killed.
    Unposted,
    Posted,
    Summoned,
}

fn state_of(
    ledger: &Ledger,
    store: &dyn Store,
    channel: &ChannelName,
    (handle, note, _): &PendingPrompt,
) -> Result<PendingPromptState> {
    if ledger.wake_of(channel, note, handle)?.is_some() {
        return Ok(PendingPromptState::Summoned);
    }
    match store.message_at_hand(&Conversation::new(channel, note.file.clone()), &note.id) {
        Ok(Some(_)) => Ok(PendingPromptState::Posted),
        _ => Ok(PendingPromptState::Unposted),
    }
}

fn lacks_note(
    ledger: &Ledger,
    store: &dyn Store,
    channel: &ChannelName,
    calls: &[PendingPrompt],
) -> Result<bool> {
    for call in calls {
        if state_of(ledger, store, channel, call)? == PendingPromptState::Unposted {
            return Ok(true);
        }
    }
    Ok(false)
}

fn summon<'a>(
    ledger: &Ledger,
    effects: &Effects,
    board: &Board,
    channel: &Channel,
    calls: impl Iterator<Item = &'a PendingPrompt>,
) -> Result<()> {
    let worker = &effects.worker;
    for call @ (handle, note, task) in calls {
        let Some(member) = channel.member(handle).filter(|it| it.wakes().is_some()) else {
            continue;
        };
        if state_of(ledger, &*worker.parts.store, &channel.name, call)?
            == PendingPromptState::Posted
        {
            let note = note.clone();
            let is_headless = worker.home.is_headless(member);
            ledger.summon(
                &TaskWake {
                    channel,
                    member,
                    note,
                    is_headless,
                    task: *task,
                },
                Timestamp::now(),
            )?;
            if let Some((id, Duty::Work)) = task {
                warnings::warn_during_turn(effects, ledger, channel, handle, &board.task(*id)?)?;
            }
        }
    }
    Ok(())
}

/// Takes prompts that ask for nothing any more out of the queues, and stops work whose claim has ended.
fn withdraw(
    effects: &mut Effects,
    ledger: &Ledger,
    board: &Board,
    Channel {
        name: channel,
        members,
        ..
    }: &Channel,
    calls: &[PendingPrompt],
) -> Result<()> {
    for session in Vec::from_iter(effects.engine.sessions().cloned()) {
        let is_stale = |item: &Item| match item {
            Item::Task(Notice {
                conversation,
                message_id,
                ..
            }) => {
                conversation.channel == *channel
                    && calls.iter().all(|(_, note, _)| note.id != *message_id)
            }
            _ => false,
        };
        let stale = effects
            .engine
            .task_notices(&session)
            .filter(|it| is_stale(&it.record.item));
        for seq in Vec::from_iter(stale.map(|it| it.record.seq)) {
            effects.input(&session, Input::Withdraw(seq));
        }
        let member = members
            .iter()
            .find(|member| member.session.as_ref() == Some(&session));
        for pending in effects.engine.summary(&session).items {
            if let Some(task) =
                worked_on(ledger, channel, &pending)?.and_then(|id| board.task(id).ok())
                && member.is_none_or(|member| !task.is_held_by(&member.handle))
            {
                effects.cancel(&session, Cancel::Superseded(channel.clone()));
            }
        }
    }
    Ok(())
}

impl BoardService {
    pub fn note_changes(&mut self, changes: &BTreeSet<Change>) {
        self.has_all_changed |= changes.contains(&Change::Everything);
        self.changed
            .extend(changes.iter().filter_map(Change::channel).cloned());
    }

    /// Whether a server that runs until it is idle must stay for some task.
    pub fn is_expecting(&self) -> bool {
        self.watches.values().any(|watch| {
            watch.is_expecting
                || watch.proposal.is_some()
                || watch.foreman.iter().any(WorktreeScheduler::is_busy)
        })
    }

    /// Returns whether any board has been looked at.
    pub fn run(
        &mut self,
        ledger: &Ledger,
        effects: &mut Effects,
        lookout: &TerminalMonitor,
    ) -> bool {
        let Worker { home, parts, .. } = effects.worker.clone();
        let Ok(boards) = Boards::of(&*parts.store) else {
            return false;
        };
        let mut names = std::mem::take(&mut self.changed);
        if std::mem::take(&mut self.has_all_changed) {
            names.extend(home.or_report(parts.store.channels()).unwrap_or_default());
            self.is_due = true;
        }
        if std::mem::take(&mut self.is_due) {
            names.extend(self.watches.keys().cloned());
        }
        let mut has_looked = false;
        for name in names {
            let mut watch = self.watches.remove(&name).unwrap_or_default();
            // A stopped process that holds one channel's lock must not hold up the others for long.
            let tend = || self.tend_one(boards, &name, &mut watch, ledger, effects, lookout);
            let is_lively = match lock::until(Some(Instant::now()), tend) {
                Err(error) if error.kind == Kind::NotFound => false,
                outcome => home.or_report(outcome).unwrap_or(true),
            };
            has_looked |= is_lively;
            self.watches.extend(is_lively.then_some((name, watch)));
        }
        has_looked
    }

    /// Returns whether the board has something left to do.
    fn tend_one(
        &self,
        boards: Boards<'_>,
        name: &ChannelName,
        watch: &mut ActiveBoard,
        ledger: &Ledger,
        effects: &mut Effects,
        lookout: &TerminalMonitor,
    ) -> Result<bool> {
        watch.is_expecting = false;
        let Worker {
            home,
            parts,
            dispatcher,
            ..
        } = &effects.worker;
        let store = parts.store.clone();
        let team = home.team(name)?;
        let mut board = match boards.load(name)? {
            Some(loaded) => loaded.whole()?,
            None if team.is_some() => Board::default(),
            None => return Ok(false),
        };
        let site = team.map(|team| TeamRepo::new(home, &store, team));
        store.require_rules(name)?;
        let channel = store.channel(name)?;
        let mut due = calls(&board)?;
        if watch.completed != board.events() && lacks_note(ledger, &*store, name, &due)? {
            boards.complete_notes(name)?;
            watch.completed = board.events();
        }
        let observer = LiveMembers::new(
            effects,
            ledger,
            lookout,
            &channel,
            std::mem::take(&mut watch.lulls),
        );
        let mut draft = BoardTransaction::new(&mut board, &channel, Timestamp::now());
        view::mend(&*store, &mut draft)?;
        scheduler::run(&mut draft, &observer)?;
        (watch.lulls, watch.is_expecting) = (observer.lulls.take(), observer.is_expecting.get());
        let mut is_current = true;
        watch.proposal.take_if(|proposal| proposal.is_finished());
        match draft.finish(ids::message_id()?) {
            Some(event) if boards.is_shared(name) => self.propose(effects, name, watch, event),
            // If another writer was first, its note brings us back here.
            Some(event) if boards.add(name, std::slice::from_ref(&event), None)? > 0 => {
                due = calls(&board)?;
                watch.is_expecting = true;
                effects
                    .worker
                    .dispatcher
                    .changed(Change::Conversation(Conversation::root(name)));
            }
            event => is_current = event.is_none(),
        }
        match site.as_ref().filter(|site| site.team.up_since.is_some()) {
            Some(site) if is_current => watch
                .foreman
                .get_or_insert_with(|| WorktreeScheduler::new(effects.clock.clone()))
                .run(site, &board, &channel, &observer, dispatcher)?,
            Some(_) => {}
            None => watch.foreman = None,
        }
        let is_admitted = |(member, _, task): &&PendingPrompt| {
            site.as_ref()
                .zip(*task)
                .is_none_or(|(site, (id, duty))| worktrees::is_ready_for(site, &board, member, id, duty))
        };
        summon(
            ledger,
            effects,
            &board,
            &channel,
            due.iter().filter(is_admitted),
        )?;
        withdraw(effects, ledger, &board, &channel, &due)?;
        let is_unfinished = board.ids(|state| !state.is_finished()).next().is_some();
        Ok(is_unfinished
            || watch.foreman.is_some()
            || board.unreported().next().is_some()
            || watch.is_expecting
            || watch.proposal.is_some())
    }

    /// Agreement takes a round trip, which the dispatcher does not wait for.
    fn propose(
        &self,
        effects: &Effects,
        name: &ChannelName,
        watch: &mut ActiveBoard,
        event: BoardCommit,
    ) {
        let is_in_touch = effects
            .bridge
            .port(name)
            .is_some_and(|port| *port.contact.borrow() == Contact::InStep);
        let Some(links) = self
            .links
            .clone()
            .filter(|_| is_in_touch && watch.proposal.is_none())
        else {
            return;
        };
        let (
            Worker {
                home, dispatcher, ..
            },
            name,
        ) = (effects.worker.clone(), name.clone());
        watch.proposal = Some(effects.runtime.spawn_blocking(move || {
            if home.or_report(panics::catch(|| links.propose(&name, event))).is_some() {
                dispatcher.changed(Change::Conversation(Conversation::root(&name)));
            }
        }));
    }
}
