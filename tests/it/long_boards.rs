//! A board with a long history gives the same answers from its snapshot, and is not read whole.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use desk::client::{Client, Endpoint};
use desk::ops::{ShowTask, SurveyBoard};
use desk::protocol::team::task::{TaskId, TaskState};
use desk::server::Parts;
use desk::store::Home;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{Desk, append, block};

const LOG: &str = "ops/_tasks.jsonl";
const SNAPSHOT: &str = "ops/_cache/tasks.v1";

/// Writes a board's log by hand, and remembers what it should fold to. Tasks are numbered from 1.
struct LongBoard {
    desk: Desk,
    client: Client,
    commits: u64,
    /// The second in which each cancelled task was cancelled.
    cancelled: BTreeMap<usize, i64>,
}

impl LongBoard {
    /// Has `count` tasks, which were cancelled in an order other than that of their ids.
    fn with_cancelled(count: usize) -> Self {
        let desk = Desk::with_members(&[]);
        desk.write(desk.file(LOG), "");
        append(&desk.file("ops/root.md"), block("msg-n1", "desk", "Part"));
        let home = Home::new(&desk.home(), Arc::new(|_| ())).unwrap();
        let mut board = Self {
            client: Client::new(home.clone(), Parts::standard(&home), Endpoint::default()),
            desk,
            commits: 0,
            cancelled: BTreeMap::new(),
        };

        let spec = json!({
            "title": "Part", "after": [], "for": null, "priority": 0, "paths": [],
            "noCode": false, "review": null, "key": null,
        });
        for task in 1..=count {
            board.commit(task, 0, json!({"step": "added", "spec": spec}));
        }
        for task in 1..=count {
            board.cancel(task, (task * 37 % 101) as i64);
        }
        board
    }

    fn commit(&mut self, task: usize, second: i64, mut step: Value) {
        self.commits += 1;
        let number = self.commits;
        step["task"] = json!(format!("t{task}"));
        step["by"] = json!("human");
        step["note"] = json!(format!("msg-n{number}"));
        let at = Timestamp::from_second(1_700_000_000 + second).unwrap();
        let id = format!("msg-c{number}");
        let commit = json!({"version": 1, "number": number, "id": id, "at": at, "steps": [step]});
        append(&self.desk.file(LOG), format!("{commit}\n"));
    }

    fn cancel(&mut self, task: usize, second: i64) {
        self.commit(task, second, json!({"step": "cancelled"}));
        self.cancelled.insert(task, second);
    }

    fn reopen(&mut self, task: usize) {
        self.commit(task, 0, json!({"step": "reopened"}));
        self.cancelled.remove(&task);
    }

    fn note(&mut self, task: usize, text: &str) {
        self.commit(task, 0, json!({"step": "noted", "text": text}));
    }

    fn newest_cancelled(&self) -> Vec<usize> {
        let mut tasks: Vec<usize> = self.cancelled.keys().copied().collect();
        tasks.sort_by_key(|task| (self.cancelled[task], *task));
        tasks.into_iter().rev().take(50).collect()
    }

    fn shown_cancelled(&self) -> Vec<usize> {
        let overview = self.client.call(SurveyBoard("ops".parse().unwrap()));
        let cards = overview.unwrap().cards.into_iter();
        cards
            .filter(|card| card.task.state == TaskState::Cancelled)
            .map(|card| card.task.id.index() + 1)
            .collect()
    }

    fn history(&self, task: usize) -> Vec<String> {
        let details = self.client.call(ShowTask {
            channel: "ops".parse().unwrap(),
            id: TaskId::at(task - 1),
            diff: false,
        });
        let entries = details.unwrap().history.into_iter();
        entries.map(|entry| entry.text).collect()
    }
}

#[test]
fn the_newest_finished_tasks_are_shown_through_reopenings_and_wrong_clocks() {
    let mut board = LongBoard::with_cancelled(300);
    assert_eq!(board.shown_cancelled(), board.newest_cancelled());

    // This uses up the snapshot's spares, and makes several new snapshots.
    for round in 0..30 {
        let newest = board.newest_cancelled();
        for task in &newest[..9] {
            board.reopen(*task);
        }
        board.cancel(newest[0], -round);
        if round % 3 == 0 {
            board.cancel(newest[1], 200 + round);
        }
        board.note(newest[20], "still finished");
        assert_eq!(board.shown_cancelled(), board.newest_cancelled(), "{round}");
    }
}

#[test]
fn a_history_is_the_same_with_a_sound_snapshot_a_damaged_one_or_none() {
    let mut board = LongBoard::with_cancelled(60);
    for round in 0..4 {
        board.note(1, &format!("remark {round}"));
        for other in 2..30 {
            board.note(other, "about t1");
        }
        assert_eq!(board.history(1).len(), round + 2);
    }

    // A command adds a line after one that an editor has left with no line ending.
    let log = fs::read(board.desk.file(LOG)).unwrap();
    fs::write(board.desk.file(LOG), log.trim_ascii_end()).unwrap();
    let snapshot = board.desk.file(SNAPSHOT);
    fs::remove_file(&snapshot).unwrap();
    board.desk.tasks("set", &["t60", "--reopen"]).ok();
    let histories = || [1, 60].map(|task| board.history(task));
    let expected = histories();
    assert_eq!([expected[0].len(), expected[1].len()], [5, 2]);

    // The last byte belongs to the record of t60.
    let mut damaged = fs::read(&snapshot).unwrap();
    *damaged.last_mut().unwrap() ^= 1;
    fs::write(&snapshot, damaged).unwrap();
    assert_eq!(histories(), expected);
    fs::remove_file(&snapshot).ok();
    assert_eq!(histories(), expected);
}

/// How many bytes this thread reads during `work`.
#[cfg(target_os = "linux")]
fn bytes_read_by<T>(work: impl FnOnce() -> T) -> u64 {
    let total = || -> u64 {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let before = total();
    work();
    total() - before
}

#[test]
#[cfg(target_os = "linux")]
fn showing_a_task_or_the_board_reads_only_a_few_bytes_for_each_other_task() {
    const FEW_BYTES: u64 = 40;
    let costs = |count| {
        let board = LongBoard::with_cancelled(count);
        // The first reader makes the snapshot.
        board.history(1);
        [
            bytes_read_by(|| board.history(1)),
            bytes_read_by(|| board.shown_cancelled()),
        ]
    };
    for (short, long) in costs(3000).into_iter().zip(costs(6000)) {
        assert!(long < short + 3000 * FEW_BYTES, "{short} grew to {long}");
    }
}
