//! The real landing queue in a made-up world, with red tasks, flaky checks, reviews, cancels, a user who
//! moves the target, and a server that crashes before or after any action.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use desk::landing::{
    BuildResult, Candidate, CheckFailure, CheckResult, EntryId, LandingAction, LandingEvent,
    LandingQueue, PublishResult, Submission, TaskNews,
};
use desk::protocol::Handle;
use desk::protocol::team::Oid;
use desk::protocol::team::task::TaskId;
use jiff::Timestamp;

/// A check takes about this many seconds.
const CHECK: i64 = 100;

#[derive(Clone, Copy)]
struct Setting {
    tasks: usize,
    lanes: usize,
    /// The mean time between two tasks, in seconds.
    gap: f64,
    /// Reviews, cancels, conflicts, errors, and a user who commits.
    is_stormy: bool,
    /// The server crashes at this step. Each action has two, one on either side of its effect.
    crash_at: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Waiting,
    InReview,
    Landed,
    Blamed,
    Left,
}

struct Work {
    submission: Submission,
    is_red: bool,
    arrived: i64,
    fate: Fate,
}

impl Work {
    fn is_open(&self) -> bool {
        matches!(self.fate, Fate::Waiting | Fate::InReview)
    }
}

/// The changes that a commit has. A task's is its index, and the user's are numbered from a million.
type Files = BTreeSet<usize>;

struct Crash;

struct World {
    setting: Setting,
    seed: u64,
    now: i64,
    queue: LandingQueue,
    saved: LandingQueue,
    commits: BTreeMap<Oid, Files>,
    tip: Oid,
    works: Vec<Work>,
    /// When each lane's check ends, its commit, and whether it has been stopped.
    lanes: BTreeMap<usize, (i64, Oid, bool)>,
    /// The user's commit that breaks the check, until they take it out again.
    breakage: Option<usize>,
    passed: BTreeSet<Files>,
    steps: usize,
    runs: usize,
    waits: Vec<i64>,
}

fn oid(number: u64) -> Oid {
    format!("{number:040x}").parse().unwrap()
}

fn index_of(entry: EntryId) -> usize {
    let EntryId::Task(id) = entry else {
        panic!("no merge is submitted");
    };
    id.index()
}

fn tree_of(files: &Files) -> Oid {
    oid(desk::protocol::text::digest(
        format!("{files:?}").as_bytes(),
    ))
}

impl World {
    fn new(setting: Setting, seed: u64) -> Self {
        Self {
            setting,
            seed: (seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15),
            now: 0,
            saved: LandingQueue::default(),
            queue: LandingQueue::default(),
            commits: [(oid(0), Files::new())].into(),
            tip: oid(0),
            works: Vec::new(),
            lanes: BTreeMap::new(),
            breakage: None,
            passed: BTreeSet::new(),
            steps: 0,
            runs: 0,
            waits: Vec::new(),
        }
    }

    fn random(&mut self) -> f64 {
        self.seed ^= self.seed << 13;
        self.seed ^= self.seed >> 7;
        self.seed ^= self.seed << 17;
        (self.seed >> 11) as f64 / (1u64 << 53) as f64
    }

    fn in_storm(&mut self, chance: f64) -> bool {
        self.setting.is_stormy && self.random() < chance
    }

    fn commit(&mut self, files: Files) -> Oid {
        let id = oid(self.commits.len() as u64);
        self.commits.insert(id.clone(), files);
        id
    }

    fn is_red(&self, commit: &Oid) -> bool {
        let is_red = |it: &usize| {
            self.breakage == Some(*it) || self.works.get(*it).is_some_and(|work| work.is_red)
        };
        self.commits[commit].iter().any(is_red)
    }

    fn step(&mut self) -> Result<(), Crash> {
        self.steps += 1;
        if self.setting.crash_at == Some(self.steps) {
            return Err(Crash);
        }
        Ok(())
    }

    /// Returns whether the event has led to any action.
    fn handle(&mut self, event: LandingEvent) -> Result<bool, Crash> {
        let mut has_acted = false;
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for action in self
                .queue
                .handle(event, Timestamp::from_second(self.now).unwrap())
            {
                has_acted = true;
                self.step()?;
                events.extend(self.carry_out(action));
                self.step()?;
            }
        }
        self.saved = self.queue.clone();
        Ok(has_acted)
    }

    fn carry_out(&mut self, action: LandingAction) -> Option<LandingEvent> {
        match action {
            LandingAction::Build { tip, parent, tasks } => {
                return Some(self.build(&tip, parent, tasks));
            }
            LandingAction::Check { lane, commit, .. } => {
                assert!(lane < self.setting.lanes);
                self.runs += 1;
                let ends = self.now + CHECK * 9 / 10 + (self.random() * 20.0) as i64;
                assert!(self.lanes.insert(lane, (ends, commit, false)).is_none());
            }
            LandingAction::Stop { lane } => {
                let run = self.lanes.get_mut(&lane).unwrap();
                (run.0, run.2) = (self.now, true);
            }
            LandingAction::Publish { tip, candidates } => {
                return Some(LandingEvent::Published(self.publish(&tip, &candidates)));
            }
            LandingAction::Recover { candidates, .. } => {
                let has_landed = self.commits[&self.tip].contains(&index_of(candidates[0].task));
                return Some(LandingEvent::Published(match has_landed {
                    true => PublishResult::Landed,
                    false => PublishResult::Abandoned,
                }));
            }
            LandingAction::Tell(task, news) => self.tell(task, news),
            LandingAction::ReportTarget(_) | LandingAction::LookForLanded(_) => {}
        }
        None
    }

    fn build(&mut self, tip: &Oid, mut parent: Oid, tasks: Vec<Submission>) -> LandingEvent {
        let mut results = Vec::new();
        for Submission { task, .. } in tasks {
            let result = if self.in_storm(0.03) {
                BuildResult::Failed("an error".into())
            } else if parent != *tip && self.in_storm(0.1) {
                BuildResult::Crowded
            } else if self.in_storm(0.02) {
                self.works[index_of(task)].fate = Fate::Left;
                BuildResult::TurnedAway
            } else {
                let mut files = self.commits[&parent].clone();
                let is_new = files.insert(index_of(task));
                // Work that has been reviewed may still be below others that are to be.
                assert!(is_new || parent != *tip, "{task:?} would land twice");
                let tree = tree_of(&files);
                parent = self.commit(files);
                let commit = parent.clone();
                BuildResult::Built(Candidate { task, commit, tree })
            };
            results.push((task, result));
        }
        LandingEvent::Built(results)
    }

    fn publish(&mut self, tip: &Oid, candidates: &[Candidate]) -> PublishResult {
        if self.in_storm(0.05) {
            self.user_commits();
        }
        if self.in_storm(0.05) {
            return PublishResult::Failed("the disk is full".into());
        }
        if self.tip != *tip {
            return PublishResult::Abandoned;
        }
        self.saved = self.queue.clone();

        let commit = &candidates.last().unwrap().commit;
        let mut expected = self.commits[tip].clone();
        for candidate in candidates {
            let work = &self.works[index_of(candidate.task)];
            assert_eq!(
                (work.fate, &work.submission.reviewer),
                (Fate::Waiting, &None)
            );
            assert!(expected.insert(index_of(candidate.task)));
        }
        assert_eq!(self.commits[commit], expected);
        assert!(self.passed.contains(&expected), "an unchecked commit lands");
        self.tip = commit.clone();
        PublishResult::Landed
    }

    fn tell(&mut self, task: EntryId, news: TaskNews) {
        let work = &mut self.works[index_of(task)];
        match news {
            TaskNews::Landed(_) => {
                work.fate = Fate::Landed;
                self.waits.push(self.now - work.arrived);
            }
            TaskNews::Passed { .. } => work.fate = Fate::InReview,
            TaskNews::Red(_) | TaskNews::Refused(_) => work.fate = Fate::Blamed,
            TaskNews::TargetIsRed(_) | TaskNews::Held(_) => work.submission.is_held = true,
            TaskNews::HoldEnded => work.submission.is_held = false,
            TaskNews::Flaked(_) => {}
        }
    }

    fn observe(&mut self) -> Result<(), Crash> {
        loop {
            let mut waiting = Vec::new();
            for work in self.works.iter().filter(|work| work.is_open()) {
                let is_in_review = work.fate == Fate::InReview;
                waiting.push(Submission {
                    is_in_review,
                    ..work.submission.clone()
                });
            }
            let tip = self.tip.clone();
            if !self.handle(LandingEvent::Observed { tip, waiting })? {
                return Ok(());
            }
        }
    }

    fn user_commits(&mut self) {
        let mut files = self.commits[&self.tip].clone();
        let change = 1_000_000 + self.commits.len();
        files.insert(change);
        if let Some(breakage) = self.breakage {
            files.remove(&breakage);
        } else if self.in_storm(0.3) {
            self.breakage = Some(change);
        }
        self.tip = self.commit(files);
    }

    fn arrive(&mut self) {
        let index = self.works.len();
        let submission = Submission {
            task: TaskId::at(index).into(),
            claim: "msg-20260101-000000-0000000a".parse().ok(),
            snapshot: oid(index as u64),
            reviewer: self.in_storm(0.3).then(Handle::human),
            is_in_review: false,
            is_held: false,
        };
        let is_red = self.random() < 0.1;
        self.works.push(Work {
            submission,
            is_red,
            arrived: self.now,
            fate: Fate::Waiting,
        });
    }

    fn people_act(&mut self) {
        if self.in_storm(0.08) {
            self.user_commits();
        }
        for index in 0..self.works.len() {
            if self.works[index].fate == Fate::InReview && self.in_storm(0.5) {
                self.works[index].fate = Fate::Waiting;
                self.works[index].submission.reviewer = None;
            } else if self.works[index].fate == Fate::Waiting && self.in_storm(0.005) {
                self.works[index].fate = Fate::Left;
            }
        }
    }

    fn serve(&mut self) -> Result<(), Crash> {
        self.observe()?;
        while let Some((&lane, _)) = self.lanes.iter().find(|(_, run)| run.0 <= self.now) {
            let (_, commit, is_stopped) = self.lanes.remove(&lane).unwrap();
            let result = if is_stopped {
                CheckResult::Stopped
            } else if self.in_storm(0.02) {
                CheckResult::Failed("an error".into())
            } else if self.is_red(&commit) || self.random() < 0.05 {
                CheckResult::Red(CheckFailure {
                    report: "red".into(),
                    refusal: None,
                })
            } else {
                self.passed.insert(self.commits[&commit].clone());
                CheckResult::Green("green".into())
            };
            self.handle(LandingEvent::Checked { lane, result })?;
            self.observe()?;
        }
        Ok(())
    }

    fn restart(&mut self) {
        self.lanes.clear();
        let stored = serde_json::to_string(&self.saved).unwrap();
        self.queue = serde_json::from_str(&stored).unwrap();
        assert!(self.handle(LandingEvent::Restarted).is_ok());
    }

    fn run(mut self) -> Self {
        let lanes = self.setting.lanes;
        assert!(
            self.handle(LandingEvent::BroughtUp {
                settings: 1,
                lanes,
                checked: None
            })
            .is_ok()
        );
        let mut next_arrival = 0;
        while self.works.len() < self.setting.tasks || self.works.iter().any(Work::is_open) {
            assert!(
                self.now < 200 * CHECK * self.setting.tasks as i64,
                "the queue stalls"
            );
            while next_arrival <= self.now && self.works.len() < self.setting.tasks {
                self.arrive();
                next_arrival += (-self.random().ln() * self.setting.gap) as i64;
            }
            self.people_act();
            while self.serve().is_err() {
                self.restart();
            }

            let mut times = Vec::from_iter(self.lanes.values().map(|run| run.0));
            times.extend(self.queue.due_at().map(Timestamp::as_second));
            times.extend([next_arrival, self.now + CHECK]);
            self.now = times
                .into_iter()
                .filter(|time| *time > self.now)
                .min()
                .unwrap();
        }

        for (index, work) in self.works.iter().enumerate() {
            let is_on_target = self.commits[&self.tip].contains(&index);
            assert_eq!(is_on_target, work.fate == Fate::Landed, "t{}", index + 1);
            assert!(!(is_on_target && work.is_red));
        }
        self
    }
}

#[test]
fn a_crash_at_any_action_lands_each_task_once_and_only_what_has_passed() {
    for seed in 0..12 {
        let mut setting = Setting {
            tasks: 10,
            lanes: 1 + seed as usize % 3,
            gap: 60.0,
            is_stormy: true,
            crash_at: None,
        };
        let steps = World::new(setting, seed).run().steps;
        assert!(steps > 40);
        for step in 1..=steps {
            setting.crash_at = Some(step);
            World::new(setting, seed).run();
        }
    }
}

/// Returns the share of good tasks that went back, the runs for each task, and the median wait in checks.
fn measure(lanes: usize) -> (f64, f64, f64) {
    let setting = Setting {
        tasks: 200,
        lanes,
        gap: CHECK as f64,
        is_stormy: false,
        crash_at: None,
    };
    let worlds = Vec::from_iter((0..50).map(|seed| World::new(setting, seed).run()));
    let works = || worlds.iter().flat_map(|world| &world.works);
    let blamed = works()
        .filter(|it| !it.is_red && it.fate == Fate::Blamed)
        .count();
    let good = works().filter(|it| !it.is_red).count();
    let runs: usize = worlds.iter().map(|world| world.runs).sum();
    let mut waits = Vec::from_iter(worlds.iter().flat_map(|world| &world.waits));
    waits.sort();
    let figures = (
        blamed as f64 / good as f64,
        runs as f64 / works().count() as f64,
        *waits[waits.len() / 2] as f64 / CHECK as f64,
    );
    println!("{lanes} lanes: sent back, runs a task, median wait: {figures:.4?}");
    figures
}

#[test]
fn flaky_checks_send_few_good_tasks_back_and_cost_few_runs() {
    let (sent_back, runs, _) = measure(1);
    assert!(sent_back <= 0.005 && runs <= 1.2);
}

#[test]
fn three_lanes_keep_the_median_wait_within_two_checks() {
    let (sent_back, runs, wait) = measure(3);
    assert!(sent_back <= 0.005 && runs <= 1.2 && wait <= 2.0);
}
