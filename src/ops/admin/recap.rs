//! What has landed, failed and been spent while the operator was away, and what waits now.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::inbox::ListInbox;
use crate::Result;
use crate::board::{Outlook, TaskEvent};
use crate::ops::task::availability;
use crate::ops::task::view::BoardView;
use crate::ops::{AgentOverview, Context, ListAgents, Operation};
use crate::protocol::agent::spending::Spent;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::team::task::{TaskState, TaskView};
use crate::protocol::{ChannelName, SessionName};
use crate::store::tasks::Boards;

/// With no visit on record, a recap reaches back this far.
const FIRST_SPAN: SignedDuration = SignedDuration::from_hours(24);

/// How many tasks of each kind are listed for a channel. All of them are counted.
const MAX_LISTED: usize = 100;

/// Only the lines of a board's log that have this JSON are parsed for failed attempts.
const COSTLY_STEP: &str = "\"costsAttempt\":true";

/// A task with an attempt that has failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FailedAttempt {
    #[serde(flatten)]
    pub task: TaskView,
    pub at: Timestamp,
    pub why: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recap {
    pub since: Timestamp,
    /// The newest is first.
    pub done: Vec<TaskView>,
    pub landed_count: usize,
    /// How many are done with no commit.
    pub done_count: usize,
    /// Only tasks that have not been finished since. The newest is first.
    pub failures: Vec<FailedAttempt>,
    pub failure_count: usize,
    /// The inbox, however old its items are, without what is merely unread.
    pub waiting: Vec<InboxItem>,
    /// The costliest is first.
    pub spent: Vec<(SessionName, Spent)>,
    /// Whether a task has moved, or an agent has had a turn or spent anything.
    pub has_news: bool,
    /// It answers a request with [`ShowRecap::only_news`].
    pub is_only_news: bool,
}

pub struct ShowRecap {
    /// With none, since the last [`RecordVisit`].
    pub since: Option<Timestamp>,
    /// If there is no news, what waits is not looked up either.
    pub only_news: bool,
}

impl Operation for ShowRecap {
    type Reply = Recap;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let mut recap = Recap {
            since: self.start(cx)?,
            is_only_news: self.only_news,
            ..Recap::default()
        };
        for name in cx.channels()? {
            cx.home.or_report(recap.add_board(cx, &name));
        }
        recap.done.sort_by_key(|task| Reverse(task.since));
        recap.failures.sort_by_key(|failure| Reverse(failure.at));
        recap.spent = spending(cx, recap.since)?;

        // A turn that fails at once spends nothing, so the agents are asked too.
        let has_had_turn = |agent: &AgentOverview| {
            agent
                .summary
                .last_turn_at
                .is_some_and(|at| at > recap.since)
        };
        recap.has_news |= recap.failure_count > 0
            || !recap.spent.is_empty()
            || cx.call(ListAgents)?.iter().any(has_had_turn);
        if recap.has_news || !self.only_news {
            recap.waiting = waiting(cx)?;
        }
        Ok(recap)
    }
}

impl ShowRecap {
    fn start(&self, cx: &Context<'_>) -> Result<Timestamp> {
        if let Some(since) = self.since {
            return Ok(since);
        }
        if let Some(visit) = cx.home.last_visit()? {
            return Ok(visit);
        }
        Ok(Timestamp::now().checked_sub(FIRST_SPAN).unwrap_or_default())
    }
}

impl Recap {
    fn add_board(&mut self, cx: &Context<'_>, name: &ChannelName) -> Result<()> {
        let Some(view) = BoardView::of(cx.store, name)? else {
            return Ok(());
        };
        let outlook = view.outlook(availability::without_server(cx.home))?;
        self.add_done(&view, &outlook)?;
        self.add_failures(cx, &view, &outlook)
    }

    /// Counts the tasks that were done since the recap's start, and lists the newest. Any task that
    /// has moved since then is news, unless it is now open or cancelled.
    fn add_done(&mut self, view: &BoardView, outlook: &Outlook<'_>) -> Result<()> {
        let board = &view.board;
        let mut done = Vec::new();
        for id in board.ids(|state| !matches!(state, TaskState::Open | TaskState::Cancelled)) {
            let task = board.task(id)?;
            if task.since <= self.since {
                continue;
            }
            self.has_news = true;
            if task.state != TaskState::Done {
                continue;
            }
            match task.commit {
                Some(_) => self.landed_count += 1,
                None => self.done_count += 1,
            }
            done.push((task.since, id));
        }

        done.sort();
        for (_, id) in done.into_iter().rev().take(MAX_LISTED) {
            self.done.push(view.view(outlook, board.task(id)?));
        }
        Ok(())
    }

    /// Adds the last failed attempt of each task that is still unfinished.
    fn add_failures(
        &mut self,
        cx: &Context<'_>,
        view: &BoardView,
        outlook: &Outlook<'_>,
    ) -> Result<()> {
        let board = &view.board;
        let mut failed = BTreeMap::new();
        Boards::of(cx.store)?.each_commit(&view.channel.name, COSTLY_STEP, |commit| {
            if commit.at <= self.since {
                return;
            }
            for step in commit.steps {
                let is_unfinished = board
                    .state(step.task)
                    .is_some_and(|state| !state.is_finished());
                if let TaskEvent::Released {
                    why,
                    costs_attempt: true,
                    ..
                } = step.event
                    && is_unfinished
                {
                    failed.insert(step.task, (commit.at, why));
                }
            }
        })?;

        self.failure_count += failed.len();
        for (id, (at, why)) in failed.into_iter().rev().take(MAX_LISTED) {
            let task = view.view(outlook, board.task(id)?);
            self.failures.push(FailedAttempt { task, at, why });
        }
        Ok(())
    }
}

/// The sessions that have spent anything, the costliest first.
fn spending(cx: &Context<'_>, since: Timestamp) -> Result<Vec<(SessionName, Spent)>> {
    let mut sessions = Vec::new();
    for (name, spent) in cx.ledger_or_empty().spent_by_session(since)? {
        if spent.tokens.is_some_and(|tokens| tokens > 0) || spent.cost.is_some_and(|usd| usd.0 > 0)
        {
            sessions.push((name, spent));
        }
    }
    sessions.sort_by_key(|(_, spent)| Reverse((spent.cost, spent.tokens)));
    Ok(sessions)
}

/// The inbox without its counts of unread messages, and with each text only once.
fn waiting(cx: &Context<'_>) -> Result<Vec<InboxItem>> {
    let mut items = cx.call(ListInbox)?;
    let mut seen = HashSet::new();
    items.retain(|item| item.kind != InboxKind::Unread);
    items.retain(|item| seen.insert((item.channel.clone(), item.text.clone())));
    Ok(items)
}

/// Notes when the operator was last there.
pub struct RecordVisit(pub Timestamp);

impl Operation for RecordVisit {
    type Reply = ();

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.home.save_visit(self.0)
    }
}
