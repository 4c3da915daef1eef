//! What has landed, failed and been spent while the operator was away, and what waits now.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::inbox::ListInbox;
use crate::Result;
use crate::board::TaskEvent;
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

/// A task with an attempt that has failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedAttempt {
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
    pub mishaps: Vec<FailedAttempt>,
    pub mishap_count: usize,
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
    /// With none, since the last [`NoteVisit`].
    pub since: Option<Timestamp>,
    /// If there is no news, what waits is not looked up either.
    pub only_news: bool,
}

impl Recap {
    fn add_board(&mut self, cx: &Context<'_>, name: &ChannelName) -> Result<()> {
        let Some(reading) = BoardView::of(cx.store, name)? else {
            return Ok(());
        };
        let board = &reading.board;
        let outlook = reading.outlook(availability::quick(cx.home))?;
        let mut done = Vec::new();
        for id in board.ids(|state| state != TaskState::Open) {
            let task = board.task(id)?;
            self.has_news |= task.since > self.since && task.state != TaskState::Cancelled;
            if task.since > self.since && task.state == TaskState::Done {
                match task.commit {
                    Some(_) => self.landed_count += 1,
                    None => self.done_count += 1,
                }
                done.push(Reverse((task.since, id)));
            }
        }
        done.sort();
        for Reverse((_, id)) in done.into_iter().take(MAX_LISTED) {
            self.done.push(reading.view(&outlook, board.task(id)?));
        }
        let mut failed = BTreeMap::new();
        Boards::of(cx.store)?.each_event(name, "\"costsAttempt\":true", |event| {
            for step in event.steps.into_iter().filter(|_| event.at > self.since) {
                if let TaskEvent::Released {
                    why,
                    costs_attempt: true,
                    ..
                } = step.deed
                    && board
                        .state(step.task)
                        .is_some_and(|state| !state.is_finished())
                {
                    failed.insert(step.task, (event.at, why));
                }
            }
        })?;
        self.mishap_count += failed.len();
        for (id, (at, why)) in failed.into_iter().rev().take(MAX_LISTED) {
            self.mishaps.push(FailedAttempt {
                task: reading.view(&outlook, board.task(id)?),
                at,
                why,
            });
        }
        Ok(())
    }
}

impl Operation for ShowRecap {
    type Reply = Recap;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let since = self
            .since
            .map_or_else(|| cx.home.last_visit(), |since| Ok(Some(since)))?;
        let since = since
            .or_else(|| Timestamp::now().checked_sub(FIRST_SPAN).ok())
            .unwrap_or_default();
        let mut recap = Recap {
            since,
            is_only_news: self.only_news,
            ..Recap::default()
        };
        for name in cx.channels()? {
            cx.home.or_report(recap.add_board(cx, &name));
        }
        recap.done.sort_by_key(|task| Reverse(task.since));
        recap.mishaps.sort_by_key(|mishap| Reverse(mishap.at));
        recap
            .spent
            .extend(cx.ledger_or_empty().spent_by_session(since)?);
        recap
            .spent
            .retain(|(_, spent)| spent.tokens > Some(0) || spent.cost.is_some_and(|usd| usd.0 > 0));
        recap
            .spent
            .sort_by_key(|(_, spent)| Reverse((spent.cost, spent.tokens)));
        // A turn that fails at once spends nothing.
        let has_had_turn = |agent: &AgentOverview| agent.summary.last_turn_at > Some(since);
        recap.has_news |= recap.mishap_count > 0
            || !recap.spent.is_empty()
            || cx.call(ListAgents)?.iter().any(has_had_turn);
        if recap.has_news || !self.only_news {
            let mut known = HashSet::new();
            let is_new = |it: &InboxItem| {
                it.kind != InboxKind::Unread && known.insert((it.channel.clone(), it.text.clone()))
            };
            recap.waiting = cx.call(ListInbox)?.into_iter().filter(is_new).collect();
        }
        Ok(recap)
    }
}

/// Notes when the operator was last there.
pub struct NoteVisit(pub Timestamp);

impl Operation for NoteVisit {
    type Reply = ();

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.home.save_visit(self.0)
    }
}
