//! A board as one screen shows it, however many tasks it has.

use std::cmp::Reverse;

use super::availability;
use super::view::BoardView;
use crate::Result;

use crate::board::{Board, Task};
use crate::ops::{Context, Operation};
use crate::protocol::ChannelName;
use crate::protocol::team::Branch;
use crate::protocol::team::task::{TaskState, TaskView};
use crate::work::queue;

const MAX_UNFINISHED: usize = 200;
const MAX_FINISHED: usize = 50;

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
    /// It grows with each change to the board.
    pub events: u64,
}

impl TaskCounts {
    pub fn of(board: &Board) -> Self {
        let counts = STATES
            .into_iter()
            .map(|state| (state, board.ids(|it| it == state).count()));
        Self {
            counts: counts.filter(|(_, count)| *count > 0).collect(),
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
    /// By state, in the order of the tally. A state with many tasks has only its first ones.
    pub cards: Vec<TaskCard>,
}

pub struct SurveyBoard(pub ChannelName);

/// Open tasks in the order in which they are taken, finished ones newest first, and others oldest first.
fn first_of(board: &Board, state: TaskState) -> Result<Vec<Task>> {
    if state == TaskState::Open {
        let waiting = board
            .ids(|it| it == state)
            .filter(|id| !board.is_ready(*id));
        let ids = board
            .ready()
            .into_iter()
            .chain(waiting)
            .take(MAX_UNFINISHED);
        return ids.map(|id| board.task(id)).collect();
    }
    let times = board
        .ids(|it| it == state)
        .map(|id| Ok((board.task(id)?.since, id)));
    let mut times = times.collect::<Result<Vec<_>>>()?;
    if state.is_finished() {
        times.sort_by_key(|it| Reverse(*it))
    } else {
        times.sort()
    }
    times.truncate(if state.is_finished() {
        MAX_FINISHED
    } else {
        MAX_UNFINISHED
    });
    times.into_iter().map(|(_, id)| board.task(id)).collect()
}

impl Operation for SurveyBoard {
    type Reply = BoardOverview;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let reading = BoardView::or_empty(cx.store, &self.0)?;
        reading
            .damage
            .iter()
            .for_each(|damage| cx.home.report(damage));
        let board = &reading.board;
        let outlook = reading.outlook(availability::ask_server(cx, &reading.channel))?;
        let tally = TaskCounts::of(board);
        let queue = queue::waiting(board)?;
        let mut cards = Vec::new();
        for (state, _) in &tally.counts {
            for task in first_of(board, *state)? {
                let place = queue
                    .iter()
                    .position(|it| it.id == task.id)
                    .map(|at| at + 1);
                let needs_person = outlook
                    .next(&task)
                    .is_some_and(|next| next.command.is_some());
                cards.push(TaskCard {
                    place,
                    needs_person,
                    task: reading.view(&outlook, task),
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
