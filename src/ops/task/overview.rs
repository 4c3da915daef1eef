//! A board as one screen shows it, however many tasks it has.

use std::cmp::Reverse;

use super::availability;
use super::view::BoardView;
use crate::Result;
use crate::board::{Board, Task};
use crate::ops::{Context, Operation};
use crate::protocol::ChannelName;
use crate::protocol::team::Branch;
use crate::protocol::team::task::{TaskId, TaskState, TaskView};
use crate::store::tasks::{Boards, MAX_NEWEST_FINISHED};
use crate::work::team_tasks;

/// How many cards are shown for each state of unfinished tasks.
const MAX_UNFINISHED: usize = 200;

/// The most pressing state is first.
const STATES: [TaskState; 7] = [
    TaskState::Review,
    TaskState::Blocked,
    TaskState::Landing,
    TaskState::Working,
    TaskState::Open,
    TaskState::Done,
    TaskState::Cancelled,
];

/// How many tasks a board has in each state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskCounts {
    /// The states that have any, with the most pressing first.
    pub counts: Vec<(TaskState, usize)>,
    /// How many commits the board has. A screen can tell from this that the board has changed.
    pub events: u64,
}

impl TaskCounts {
    pub fn of(board: &Board) -> Self {
        let mut counts = Vec::new();
        for state in STATES {
            let count = ids_in(board, state).count();
            if count > 0 {
                counts.push((state, count));
            }
        }
        Self {
            counts,
            events: board.events(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskCard {
    pub task: TaskView,
    /// It is in the operator's inbox.
    pub needs_person: bool,
    /// Its place in the landing queue, from 1.
    pub place: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoardOverview {
    pub channel: ChannelName,
    /// The branch that its work lands on, if it is a team's.
    pub target: Option<Branch>,
    pub tally: TaskCounts,
    /// The cards are grouped by state, in the order of the tally. A state with many tasks has only
    /// its first ones.
    pub cards: Vec<TaskCard>,
}

pub struct SurveyBoard(pub ChannelName);

impl Operation for SurveyBoard {
    type Reply = BoardOverview;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let view = BoardView::or_empty(cx.store, &self.0)?;
        if let Some(damage) = &view.damage {
            cx.home.report(damage);
        }
        let outlook = view.outlook(availability::ask_server(cx, &view.channel))?;
        let tally = TaskCounts::of(&view.board);
        let queue = team_tasks::in_queue(&view.board)?;

        let mut cards = Vec::new();
        for (state, _) in &tally.counts {
            for task in shown_tasks(cx, &view, *state)? {
                let index = queue.iter().position(|queued| queued.id == task.id);
                let next = outlook.next(&task);
                cards.push(TaskCard {
                    place: index.map(|index| index + 1),
                    needs_person: next.is_some_and(|next| next.command.is_some()),
                    task: view.view(&outlook, task),
                });
            }
        }

        let target = cx.home.team(&self.0)?.map(|team| team.file.target);
        Ok(BoardOverview {
            channel: self.0,
            target,
            tally,
            cards,
        })
    }
}

fn ids_in(board: &Board, state: TaskState) -> impl Iterator<Item = TaskId> {
    board.ids(move |other| other == state)
}

fn shown_tasks(cx: &Context<'_>, view: &BoardView, state: TaskState) -> Result<Vec<Task>> {
    if state == TaskState::Open {
        next_open(&view.board)
    } else if state.is_finished() {
        newest_finished(cx, view, state)
    } else {
        oldest_active(&view.board, state)
    }
}

/// Open tasks in the order in which they are taken.
fn next_open(board: &Board) -> Result<Vec<Task>> {
    let not_ready = ids_in(board, TaskState::Open).filter(|id| !board.is_ready(*id));
    let ids = board.ready().into_iter().chain(not_ready);
    ids.take(MAX_UNFINISHED).map(|id| board.task(id)).collect()
}

fn oldest_active(board: &Board, state: TaskState) -> Result<Vec<Task>> {
    let mut tasks = board.tasks(|other| other == state)?;
    tasks.sort_by_key(|task| (task.since, task.id));
    tasks.truncate(MAX_UNFINISHED);
    Ok(tasks)
}

/// Finished tasks pile up for ever, so only those that are shown are read.
fn newest_finished(cx: &Context<'_>, view: &BoardView, state: TaskState) -> Result<Vec<Task>> {
    let board = &view.board;
    if ids_in(board, state).count() <= MAX_NEWEST_FINISHED {
        let mut tasks = board.tasks(|other| other == state)?;
        tasks.sort_by_key(|task| Reverse((task.since, task.id)));
        return Ok(tasks);
    }

    let mut ids = Boards::of(cx.store)?.newest_finished(&view.channel.name, state)?;
    // Another process may have finished a task since `board` was loaded.
    ids.retain(|id| board.state(*id) == Some(state));
    ids.into_iter().map(|id| board.task(id)).collect()
}
