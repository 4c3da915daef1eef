//! The real engine in a world of crashes, bad transports, pauses and clock jumps, from a seed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use desk::engine::{Effect, Engine, Input, Now, SEND_TIMEOUT};
use desk::protocol::session::queue::{Item, ItemState, Notice, Outcome, Pause, Record, Stall};
use desk::protocol::{Conversation, MessageId, SessionName};
use jiff::{SignedDuration, Timestamp};

/// A fault put between the engine and the world, which the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Plant {
    SavesNothing,
    ForgetsRemovals,
    RemovesBeforeSending,
    RetriesUnknownOutcomes,
    TakesFailureForSuccess,
    RestoresBackwards,
    IgnoresPauses,
    SchedulesByTheWallClock,
}

struct Crash;

type Verdict = Result<(), String>;

/// One session's share of the world. Messages are numbered from 0.
#[derive(Default)]
struct Line {
    posted: u32,
    /// How far intake has durably got.
    taken_in: u32,
    disk: BTreeMap<u64, Record>,
    /// The send under way, when it began, and whether it hangs.
    sending: Option<(Vec<u32>, Duration, bool)>,
    arrived: BTreeSet<u32>,
    /// The newest that has arrived at its first try.
    newest: Option<u32>,
    /// Their outcome is unknown, so they may arrive twice or late.
    doubtful: BTreeSet<u32>,
    /// Not to be sent again before the operator or a restart says so.
    parked: BTreeSet<u32>,
    dropped: BTreeSet<u32>,
}

struct World {
    state: u64,
    plant: Option<Plant>,
    has_faults: bool,
    engine: Engine,
    now: Now,
    names: [SessionName; 2],
    lines: [Line; 2],
    pauses: Vec<Pause>,
    violation: Option<String>,
}

fn id(number: u32) -> MessageId {
    format!("msg-20260101-000000-{number:08x}").parse().unwrap()
}

fn numbers(record: &Record) -> std::ops::RangeInclusive<u32> {
    let number = |id: &MessageId| u32::from_str_radix(&id.as_str()[20..], 16).unwrap();
    match &record.item {
        Item::Folded(folded) => number(&folded.first_id)..=number(&folded.last_id),
        item => item.message_id().map(|id| number(id)..=number(id)).unwrap(),
    }
}

impl World {
    fn below(&mut self, limit: u64) -> u64 {
        self.state = self
            .state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.state >> 33) % limit
    }

    fn has(&self, plant: Plant) -> bool {
        self.plant == Some(plant)
    }

    fn complain(&mut self, if_so: bool, what: &str) {
        if if_so {
            self.violation.get_or_insert(what.into());
        }
    }

    fn engine_now(&self) -> Now {
        let by_wall = Duration::from_secs(self.now.wall.as_second().unsigned_abs());
        Now {
            steady: if self.has(Plant::SchedulesByTheWallClock) {
                by_wall
            } else {
                self.now.steady
            },
            ..self.now
        }
    }

    fn may_crash(&mut self) -> Result<(), Crash> {
        if self.has_faults && self.below(150) == 0 {
            Err(Crash)
        } else {
            Ok(())
        }
    }

    fn apply(&mut self, effects: Vec<Effect>) -> Result<(), Crash> {
        for effect in effects {
            self.may_crash()?;
            let at = |name: &SessionName| usize::from(name.as_str() == "b");
            match effect {
                Effect::Save(..) if self.has(Plant::SavesNothing) => {}
                Effect::Remove(..) if self.has(Plant::ForgetsRemovals) => {}
                Effect::Save(name, record) => {
                    drop(self.lines[at(&name)].disk.insert(record.seq, record))
                }
                Effect::Remove(name, seq) => drop(self.lines[at(&name)].disk.remove(&seq)),
                Effect::Send(name, records) => self.begin_send(at(&name), &records),
                Effect::Close(_) | Effect::Log(_) => {}
            }
        }
        self.may_crash()
    }

    fn begin_send(&mut self, at: usize, records: &[Record]) {
        let line = &self.lines[at];
        // A count's range may span messages that went while it was parked, and that it leaves out.
        let is_due = |n: &u32| !line.arrived.contains(n) || line.doubtful.contains(n);
        let batch: Vec<u32> = records.iter().flat_map(numbers).filter(is_due).collect();
        let is_repeat = records.iter().map(|r| r.item.weight()).sum::<u64>() > batch.len() as u64;
        let (overlaps, is_parked) = (
            line.sending.is_some(),
            batch.iter().any(|n| line.parked.contains(n)),
        );
        self.complain(is_repeat, "repeated");
        self.complain(overlaps, "two sends at once");
        self.complain(is_parked, "retried unasked");
        self.complain(
            self.pauses.iter().any(|p| p.session_id == self.names[at]),
            "sent while paused",
        );
        if self.has(Plant::RemovesBeforeSending) {
            records
                .iter()
                .for_each(|record| drop(self.lines[at].disk.remove(&record.seq)));
        }
        let hangs = self.has_faults && self.below(8) == 0;
        self.lines[at].sending = Some((batch, self.now.steady, hangs));
    }

    fn input(&mut self, at: usize, input: Input) -> Result<(), Crash> {
        let effects = self
            .engine
            .handle(&self.names[at], input, self.engine_now());
        self.apply(effects)
    }

    fn arrive(&mut self, at: usize, batch: &[u32]) {
        for &number in batch {
            let line = &mut self.lines[at];
            let is_sure = !line.doubtful.contains(&number) && !line.dropped.contains(&number);
            let (is_repeat, is_late) = (!line.arrived.insert(number), line.newest > Some(number));
            line.newest = line.newest.max(is_sure.then_some(number));
            self.complain(is_sure && is_repeat, "repeated");
            self.complain(is_sure && is_late, "out of order");
        }
    }

    fn end_send(&mut self, at: usize) -> Result<(), Crash> {
        let steady = self.now.steady;
        let has_ended = |(_, began, hangs): &mut (_, Duration, bool)| {
            !*hangs || steady - *began >= SEND_TIMEOUT
        };
        let Some((batch, _, hung)) = self.lines[at].sending.take_if(has_ended) else {
            return Ok(());
        };
        let outcome = match self.below(if self.has_faults { 9 } else { 1 }) {
            _ if hung => Outcome::Unknown("no answer".into()),
            1 => Outcome::Failed("refused".into()),
            2 => Outcome::Held("a dialog".into()),
            3 => Outcome::Offline("gone".into()),
            4 => Outcome::Booting("starting".into()),
            5 => Outcome::Stuck(Stall::NotSubmitted),
            _ => Outcome::Delivered,
        };
        let is_unknown = matches!(outcome, Outcome::Unknown(_) | Outcome::Stuck(_));
        if outcome == Outcome::Delivered || (is_unknown && self.below(2) == 0) {
            self.arrive(at, &batch);
        }
        let told = match outcome {
            Outcome::Unknown(why) if self.has(Plant::RetriesUnknownOutcomes) => {
                Outcome::Failed(why)
            }
            Outcome::Failed(_) if self.has(Plant::TakesFailureForSuccess) => Outcome::Delivered,
            outcome => outcome,
        };
        let recorded = self.input(at, Input::Finished(told));
        let line = &mut self.lines[at];
        if is_unknown || recorded.is_err() {
            line.doubtful.extend(&batch);
        }
        line.parked.extend(batch.iter().filter(|_| is_unknown));
        recorded
    }

    /// As in the server, intake comes before sending, and moves on only once its records are saved.
    fn turn(&mut self) -> Result<(), Crash> {
        for at in 0..2 {
            let Line {
                taken_in, posted, ..
            } = self.lines[at];
            let conversation = Conversation::root(&"ops".parse().unwrap());
            let notice = |number| {
                let author = String::from("human").into();
                Item::Message(Notice {
                    conversation: conversation.clone(),
                    message_id: id(number),
                    author,
                    prompt: None,
                })
            };
            if taken_in < posted {
                self.input(at, Input::Arrived((taken_in..posted).map(notice).collect()))?;
                self.lines[at].taken_in = posted;
            }
        }
        let pauses = if self.has(Plant::IgnoresPauses) {
            &[][..]
        } else {
            &self.pauses
        };
        self.engine.set_pauses(pauses);
        let sends = self.engine.pump(self.engine_now());
        self.apply(sends)
    }

    fn restart(&mut self) -> Result<(), Crash> {
        self.engine = Engine::default();
        for at in 0..2 {
            if let Some((batch, ..)) = self.lines[at].sending.take() {
                if self.below(2) == 0 {
                    self.arrive(at, &batch);
                }
                self.lines[at].doubtful.extend(batch);
            }
            self.lines[at].parked.clear();
        }
        for at in 0..2 {
            let mut records: Vec<Record> = self.lines[at].disk.values().cloned().collect();
            let next_seq = records.last().map_or(1, |record| record.seq + 1);
            if self.has(Plant::RestoresBackwards) {
                records.reverse();
            }
            self.input(at, Input::Restored { records, next_seq })?;
        }
        self.turn()
    }

    fn pending(&self, at: usize, test: impl Fn(ItemState) -> bool) -> Vec<u32> {
        let items = self.engine.status(&self.names[at]).items;
        items
            .iter()
            .filter(|item| test(item.state))
            .flat_map(|item| numbers(&item.record))
            .collect()
    }

    fn step(&mut self) -> Result<(), Crash> {
        let (at, amount) = (self.below(2) as usize, self.below(96));
        match self.below(40) {
            0..12 => self.lines[at].posted += 1,
            12 if self.below(4) == 0 => self.lines[at].posted += 40,
            13 => {
                let session_id = self.names[at].clone();
                self.pauses = vec![Pause {
                    cause: Default::default(),
                    session_id,
                    paused_at: self.now.wall,
                    reason: None,
                }];
            }
            14 | 15 => self.pauses.clear(),
            16 => self.now.wall += SignedDuration::from_hours(amount as i64 - 48),
            17 => {
                let mut items = self.engine.status(&self.names[at]).items.into_iter();
                let one = items.nth(amount as usize % 3).map(|item| item.record);
                let freed = one.as_ref().map_or(0..=u32::MAX, numbers);
                self.lines[at]
                    .parked
                    .retain(|number| !freed.contains(number));
                self.input(at, Input::Revert(one.map(|record| record.seq)))?;
            }
            18 if self.below(4) == 0 => {
                let waiting = self.pending(at, |_| true);
                self.lines[at].dropped.extend(waiting);
                self.input(at, Input::Drop(None))?;
            }
            19..25 => self.now.steady += Duration::from_secs(amount / 5),
            _ => self.end_send(at)?,
        }
        self.turn()
    }

    /// With no faults and no operator, for longer than any back-off.
    fn settle(&mut self) -> Verdict {
        (self.has_faults, self.pauses) = (false, Vec::new());
        for _ in 0..8 {
            self.now.steady += SEND_TIMEOUT;
            self.now.wall += SEND_TIMEOUT;
            let _ = (self.turn(), self.end_send(0), self.end_send(1));
        }
        for at in 0..2 {
            let is_shown = |state| matches!(state, ItemState::SendFailed | ItemState::Stuck);
            let (shown, line) = (self.pending(at, is_shown), &self.lines[at]);
            let is_lost = |n: &u32| {
                !line.arrived.contains(n) && !line.dropped.contains(n) && !shown.contains(n)
            };
            let lost = (0..line.posted).find(is_lost);
            self.complain(
                !self.pending(at, |state| !is_shown(state)).is_empty(),
                "stalled",
            );
            self.complain(lost.is_some(), "lost");
        }
        self.violation.take().map_or(Ok(()), Err)
    }
}

fn simulate(seed: u64, plant: Option<Plant>) -> Verdict {
    let mut world = World {
        state: seed.wrapping_mul(0x9e37_79b9_7f4a_7c15),
        plant,
        has_faults: true,
        engine: Engine::default(),
        now: Now {
            wall: Timestamp::from_second(1_800_000_000).unwrap(),
            steady: Duration::ZERO,
        },
        names: ["a", "b"].map(|name| name.parse().unwrap()),
        lines: Default::default(),
        pauses: Vec::new(),
        violation: None,
    };
    for _ in 0..120 {
        let mut stepped = world.step();
        while stepped.is_err() {
            stepped = world.restart();
        }
    }
    world.settle()
}

#[test]
fn every_message_arrives_in_order_or_is_accounted_for() {
    for seed in 0..1000 {
        assert_eq!(simulate(seed, None), Ok(()), "seed {seed}");
    }
}

#[test]
fn planted_faults_are_caught() {
    for (plant, symptom) in [
        (Plant::SavesNothing, "lost"),
        (Plant::ForgetsRemovals, "repeated"),
        (Plant::RemovesBeforeSending, "lost"),
        (Plant::RetriesUnknownOutcomes, "retried unasked"),
        (Plant::TakesFailureForSuccess, "lost"),
        (Plant::RestoresBackwards, "out of order"),
        (Plant::IgnoresPauses, "sent while paused"),
        (Plant::SchedulesByTheWallClock, "stalled"),
    ] {
        assert!(
            (0..200).any(|seed| simulate(seed, Some(plant)) == Err(symptom.into())),
            "{plant:?}"
        );
    }
}
