//! Runs each board's scheduler, and wakes the members that its tasks are waiting for.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Instant;

use jiff::Timestamp;
use tokio::task::JoinHandle;

use super::members::{IdleSince, LiveMembers};
use super::prompts::{self, PendingPrompt};
use super::steering::NewsWatch;
use super::worktrees::{self, WorktreeScheduler};
use crate::Result;
use crate::board::{Board, BoardCommit, BoardTransaction, scheduler};
use crate::error::Kind;
use crate::fleet::{Contact, Links};
use crate::fs::{ids, lock};
use crate::ops::task::view;
use crate::protocol::{Channel, ChannelName, Conversation, FileName};
use crate::server::effects::Effects;
use crate::server::panics;
use crate::server::terminals::TerminalMonitor;
use crate::store::tasks::Boards;
use crate::store::{Change, Ledger};
use crate::work::TeamRepo;

/// What is remembered of a board that has something left to do.
#[derive(Default)]
struct ActiveBoard {
    idle_since: IdleSince,
    news: NewsWatch,
    /// The board or one of this host's sessions is going to move on by itself.
    expects_progress: bool,
    /// The board's event count when its missing notes were last posted. That is tried once for each
    /// event, since a deleted note stays missing however often it is tried.
    notes_posted_until: u64,
    /// An event that the fleet has yet to agree to.
    proposal: Option<JoinHandle<()>>,
    /// Only a team with a repository has one, and only while the team is up.
    worktrees: Option<WorktreeScheduler>,
}

impl ActiveBoard {
    fn has_work_left(&self, board: &Board) -> bool {
        board.ids(|state| !state.is_finished()).next().is_some()
            || board.unreported().next().is_some()
            || self.worktrees.is_some()
            || self.expects_progress
            || self.proposal.is_some()
    }
}

#[derive(Default)]
pub struct BoardService {
    /// Shared boards wait until the links have started.
    pub links: Option<Links>,
    changed: BTreeSet<ChannelName>,
    has_all_changed: bool,
    /// Every active board is to be run, since a turn may have ended or a member become idle.
    pub is_due: bool,
    active: BTreeMap<ChannelName, ActiveBoard>,
}

impl BoardService {
    pub fn note_changes(&mut self, changes: &BTreeSet<Change>) {
        self.has_all_changed |= changes.contains(&Change::Everything);
        self.changed
            .extend(changes.iter().filter_map(Change::channel).cloned());
        for change in changes {
            let file = match change {
                Change::Conversation(conversation) => &conversation.file,
                _ => &FileName::Root,
            };
            for (name, active) in &mut self.active {
                if change.channel().is_none_or(|channel| channel == name) {
                    active.news.changed.insert(file.clone());
                }
            }
        }
    }

    /// Whether a server that runs until it is idle must stay for some task.
    pub fn expects_progress(&self) -> bool {
        self.active.values().any(|active| {
            active.expects_progress
                || active.proposal.is_some()
                || active
                    .worktrees
                    .as_ref()
                    .is_some_and(WorktreeScheduler::is_busy)
        })
    }

    /// Runs the boards that have changed or are due. Returns whether any of them is still active.
    pub fn run(
        &mut self,
        ledger: &Ledger,
        effects: &mut Effects,
        terminals: &TerminalMonitor,
    ) -> bool {
        let home = effects.worker.home.clone();
        let store = effects.worker.parts.store.clone();
        let Ok(boards) = Boards::of(&*store) else {
            return false;
        };
        let mut names = mem::take(&mut self.changed);
        if mem::take(&mut self.has_all_changed) {
            names.extend(home.or_report(store.channels()).unwrap_or_default());
            self.is_due = true;
        }
        if mem::take(&mut self.is_due) {
            names.extend(self.active.keys().cloned());
        }

        let mut any_active = false;
        for name in names {
            let mut active = self.active.remove(&name).unwrap_or_default();
            // A stopped process that holds one channel's lock must not hold up the others for long.
            let outcome = lock::until(Some(Instant::now()), || {
                self.run_board(boards, &name, &mut active, ledger, effects, terminals)
            });
            let is_active = match outcome {
                Ok(has_work_left) => has_work_left,
                Err(error) if error.kind == Kind::NotFound => false,
                Err(error) => {
                    home.report(&error);
                    true
                }
            };
            if is_active {
                self.active.insert(name, active);
                any_active = true;
            }
        }
        any_active
    }

    /// Runs one board's scheduler and saves what it decides. Then starts the worktree jobs that are
    /// due, and updates the members' queues. Returns whether the board has something left to do.
    fn run_board(
        &self,
        boards: Boards<'_>,
        name: &ChannelName,
        active: &mut ActiveBoard,
        ledger: &Ledger,
        effects: &mut Effects,
        terminals: &TerminalMonitor,
    ) -> Result<bool> {
        active.expects_progress = false;
        let team = effects.worker.home.team(name)?;
        effects.limit_turns(name, team.as_ref());
        let home = &effects.worker.home;
        let mailbox = &effects.worker.dispatcher;
        let store = &effects.worker.parts.store;
        let mut board = match boards.load(name)? {
            Some(loaded) => loaded.whole()?,
            None if team.is_some() => Board::default(),
            None => return Ok(false),
        };
        let repo = team.map(|team| TeamRepo::new(home, store, team));
        store.require_valid_rules(name)?;
        let channel = store.channel(name)?;

        let mut pending = prompts::pending(&board)?;
        if active.notes_posted_until != board.events()
            && prompts::any_note_is_missing(ledger, &**store, name, &pending)?
        {
            boards.complete_notes(name)?;
            active.notes_posted_until = board.events();
        }

        let idle_since = mem::take(&mut active.idle_since);
        let mut members = LiveMembers::new(effects, ledger, terminals, &channel, idle_since);
        if let Some(worktrees) = &active.worktrees {
            members.broken_worktrees = worktrees.broken();
        }
        let mut transaction = BoardTransaction::new(&mut board, &channel, Timestamp::now());
        view::reconcile(&**store, ledger, &mut transaction)?;
        active
            .news
            .prompt_holders(home, &**store, &mut transaction)?;
        scheduler::run(&mut transaction, &members)?;
        active.idle_since = members.idle_since.take();
        active.expects_progress = members.expects_progress.get();

        active.proposal.take_if(|proposal| proposal.is_finished());
        let mut has_unsaved_event = false;
        if let Some(event) = transaction.finish(ids::message_id()?) {
            if boards.is_shared(name) {
                self.propose(effects, name, active, event);
            } else if boards.add(name, std::slice::from_ref(&event), None)? > 0 {
                pending = prompts::pending(&board)?;
                active.expects_progress = true;
                mailbox.changed(Change::Conversation(Conversation::root(name)));
            } else {
                // Another writer was first, so `board` now shows an event that never happened, and
                // no worktree job may act on it. That writer's note has this board run again.
                has_unsaved_event = true;
            }
        }

        match &repo {
            Some(repo) if repo.team.up_since.is_some() => {
                if !has_unsaved_event {
                    let new = || WorktreeScheduler::new(effects.clock.clone());
                    let worktrees = active.worktrees.get_or_insert_with(new);
                    worktrees.run(repo, &board, &channel, &members, mailbox)?;
                }
            }
            _ => active.worktrees = None,
        }
        let is_ready = |prompt: &PendingPrompt| match (&repo, prompt.task) {
            (None, _) => true,
            (Some(repo), Some((id, duty))) => {
                worktrees::is_ready_for(repo, &board, &prompt.member, id, duty)
            }
            // The reader of a report finds the results in its worktree.
            (Some(_), None) => {
                let worktrees = active.worktrees.as_ref();
                !worktrees.is_some_and(|worktrees| worktrees.is_changing(&prompt.member))
            }
        };
        for prompt in pending.iter().filter(|prompt| is_ready(prompt)) {
            prompts::record_wake(ledger, effects, &board, &channel, prompt)?;
        }
        withdraw_unwanted(ledger, effects, &board, &channel, &pending)?;
        Ok(active.has_work_left(&board))
    }

    /// Offers an event of a shared board to the fleet, in the background, since agreement takes a
    /// round trip. If it cannot be offered now, the event is dropped, and a later run decides
    /// again.
    fn propose(
        &self,
        effects: &Effects,
        name: &ChannelName,
        active: &mut ActiveBoard,
        event: BoardCommit,
    ) {
        let is_in_step = effects
            .bridge
            .port(name)
            .is_some_and(|port| *port.contact.borrow() == Contact::InStep);
        if !is_in_step || active.proposal.is_some() {
            return;
        }
        let Some(links) = self.links.clone() else {
            return;
        };

        let home = effects.worker.home.clone();
        let mailbox = effects.worker.dispatcher.clone();
        let name = name.clone();
        active.proposal = Some(effects.runtime.spawn_blocking(move || {
            match panics::catch(|| links.propose(&name, event)) {
                Ok(()) => mailbox.changed(Change::Conversation(Conversation::root(&name))),
                Err(error) => home.report(&error),
            }
        }));
    }
}

/// Takes back the prompts and the turns that the board no longer wants.
fn withdraw_unwanted(
    ledger: &Ledger,
    effects: &mut Effects,
    board: &Board,
    channel: &Channel,
    pending: &[PendingPrompt],
) -> Result<()> {
    let sessions: Vec<_> = effects.engine.sessions().cloned().collect();
    for session in &sessions {
        prompts::withdraw_stale(effects, session, &channel.name, pending);
        prompts::cancel_unclaimed_work(effects, ledger, session, board, channel)?;
    }
    Ok(())
}
