//! Random task graphs on the real board and its scheduler, with agents that are slow, fail, are killed
//! and leave. The server remembers nothing between two steps, as if it were killed after each.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use desk::board::turns::{PromptProgress, TurnProbe};
use desk::board::{
    AvailabilityProbe, Board, BoardCommit, BoardTransaction, MAX_ATTEMPTS, MemberStates, Outlook,
    Task, TaskEvent, commands, reconcile, scheduler,
};
use desk::member_status::Availability;
use desk::protocol::team::task::{
    ClaimRef, Move, TaskChanges, TaskCommand, TaskId, TaskSpec, TaskState, TaskUpdate,
};
use desk::protocol::{Channel, Handle, Member, MemberType, Message, MessageId, Routing};
use jiff::Timestamp;

const AGENTS: [&str; 5] = ["lead", "a", "b", "c", "checker"];
const STORMY_STEPS: usize = 150;
const MAX_STEPS: usize = 5000;

/// A prompt that an agent has been given.
struct Prompt {
    member: Handle,
    note: MessageId,
    task: TaskId,
    /// How many steps its turn still takes.
    left: usize,
}

#[derive(Default)]
struct Agents {
    prompts: Vec<Prompt>,
    ended: BTreeMap<(MessageId, Handle), PromptProgress>,
    away: BTreeMap<Handle, Availability>,
    replies: BTreeMap<MessageId, Message>,
}

impl AvailabilityProbe for Agents {
    fn availability(&self, member: &Member) -> Availability {
        let is_busy = self
            .prompts
            .iter()
            .any(|prompt| prompt.member == member.handle);
        self.away
            .get(&member.handle)
            .cloned()
            .unwrap_or(if is_busy {
                Availability::Busy
            } else {
                Availability::Idle
            })
    }
}

impl TurnProbe for Agents {
    fn progress(&self, task: &Task, member: &Member) -> desk::Result<PromptProgress> {
        let note = task.prompt.as_ref().map(|prompt| prompt.note.clone());
        let ended = note.and_then(|note| self.ended.get(&(note, member.handle.clone())));
        Ok(ended.cloned().unwrap_or(PromptProgress::Pending))
    }
}

struct World {
    random: RefCell<u64>,
    channel: Channel,
    agents: Agents,
    /// The log's lines.
    log: Vec<String>,
    board: Board,
    /// Who holds each task, by a count that knows only the log's steps.
    holders: BTreeMap<TaskId, Handle>,
    /// Turns so far.
    cost: usize,
}

fn agent(name: &str) -> Member {
    Member::new(
        name.parse().unwrap(),
        MemberType::bash(),
        Some(name.parse().unwrap()),
    )
}

fn fold(log: &[String]) -> Board {
    let mut board = Board::default();
    log.iter()
        .for_each(|line| board.apply(&serde_json::from_str(line).unwrap()).unwrap());
    board
}

impl World {
    fn below(&self, count: usize) -> usize {
        let mut random = self.random.borrow_mut();
        *random = random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (*random >> 33) as usize % count
    }

    fn any_agent(&self) -> Handle {
        AGENTS[self.below(AGENTS.len())].parse().unwrap()
    }

    fn any_task(&self) -> TaskId {
        TaskId::at(self.below(self.board.next_id().index() + 1))
    }

    /// Checks an event against a plain count of holders, and delivers its prompts.
    fn record(&mut self, event: &BoardCommit) {
        for step in &event.steps {
            match &step.event {
                TaskEvent::Taken { holder, .. } => {
                    assert!(
                        !self.holders.values().any(|other| other == holder),
                        "{holder} holds two"
                    );
                    assert_eq!(
                        self.holders.insert(step.task, holder.clone()),
                        None,
                        "held twice"
                    );
                }
                TaskEvent::Finished { .. }
                | TaskEvent::Released { .. }
                | TaskEvent::Blocked { .. }
                | TaskEvent::Cancelled => {
                    self.holders.remove(&step.task);
                }
                _ => {}
            }
            for member in &step.wakes {
                let left = [0, 0, 1, 3, 20][self.below(5)];
                self.agents.prompts.push(Prompt {
                    member: member.clone(),
                    note: step.note.clone(),
                    task: step.task,
                    left,
                });
            }
        }
        self.log.push(serde_json::to_string(event).unwrap());
    }

    /// Makes one event, as a command or the server would. Returns whether anything has happened.
    fn write(
        &mut self,
        decide: impl FnOnce(&mut BoardTransaction<'_>, &Agents) -> desk::Result<()>,
    ) -> bool {
        let mut draft =
            BoardTransaction::new(&mut self.board, &self.channel, Timestamp::UNIX_EPOCH);
        let replies = &self.agents.replies;
        let reply = |task: &Task, test: &dyn Fn(&Message) -> bool| {
            Ok(task
                .block
                .as_ref()
                .and_then(|block| replies.get(&block.note))
                .filter(|it| test(it))
                .cloned())
        };
        reconcile::run(&mut draft, &reply, Default::default()).unwrap();
        let outcome = decide(&mut draft, &self.agents);
        match (
            draft.finish(format!("msg-{}", self.log.len()).parse().unwrap()),
            outcome,
        ) {
            (None, _) => return false,
            (Some(_), Err(_)) => self.board = fold(&self.log),
            (Some(event), Ok(())) => self.record(&event),
        }
        true
    }

    fn order(&mut self, handle: &Handle, order: TaskCommand) {
        let Some(me) = self.channel.member(handle).cloned() else {
            return;
        };
        self.write(|draft, _| commands::carry_out(draft, &me, order, &|_, _| Ok(false)).map(drop));
    }

    fn add(&mut self, author: &Handle) {
        let spec = TaskSpec {
            title: "a part".parse().unwrap(),
            after: (0..self.below(3)).map(|_| self.any_task()).collect(),
            assignee: (self.below(5) == 0).then(|| self.any_agent()),
            review: (self.below(4) == 0).then(|| "checker".parse().unwrap()),
            paths: Vec::from_iter(
                (self.below(4) == 0).then(|| ["src", "src/api"][self.below(2)].parse().unwrap()),
            ),
            priority: self.below(3) as i32,
            ..TaskSpec::default()
        };
        self.order(author, TaskCommand::Add { spec, brief: None });
    }

    fn set(&mut self, by: &Handle, id: TaskId) {
        let movement = [
            None,
            Some(Move::Release),
            Some(Move::Reopen),
            Some(Move::Cancel),
        ][self.below(4)];
        let after = movement
            .is_none()
            .then(|| (0..self.below(3)).map(|_| self.any_task()).collect());
        self.order(
            by,
            TaskCommand::Set {
                id,
                update: TaskUpdate {
                    movement,
                    changes: TaskChanges {
                        after,
                        ..TaskChanges::default()
                    },
                    ..TaskUpdate::default()
                },
            },
        );
    }

    /// An agent does what it likes with its prompt, even if its claim has ended meanwhile.
    fn take_turn(
        &mut self,
        Prompt {
            member,
            note,
            task: id,
            ..
        }: Prompt,
        is_stormy: bool,
    ) {
        let (held, text) = (
            ClaimRef {
                id: Some(id),
                claim: None,
            },
            "words".parse().unwrap(),
        );
        let (was_holder, mut turn) = (
            self.holders.get(&id) == Some(&member),
            PromptProgress::Ended(String::new()),
        );
        let before = self.board.task(id).unwrap();
        match (self.below(10), before.state) {
            (0, _) => {}
            (1, _) if is_stormy => {
                turn = [PromptProgress::Excused, PromptProgress::Lost][self.below(2)](
                    "bad luck".into(),
                )
            }
            (2, _) => self.add(&member),
            (3, _) => self.set(&member, id),
            (4 | 5, TaskState::Review) => self.order(
                &member,
                TaskCommand::Reject {
                    id,
                    why: text,
                    since: None,
                },
            ),
            (_, TaskState::Review) => self.order(&member, TaskCommand::Approve { id, since: None }),
            (_, TaskState::Blocked) => {
                let reply = Message::new(note.clone(), &member, Default::default(), &text);
                self.agents
                    .replies
                    .insert(before.block.unwrap().note, reply);
            }
            (4, _) => self.order(
                &member,
                TaskCommand::Block {
                    held,
                    question: format!("@{} how?", self.any_agent()).parse().unwrap(),
                },
            ),
            (_, state) => {
                self.order(
                    &member,
                    TaskCommand::Done {
                        held,
                        summary: Some(text),
                    },
                );
                let has_finished = state == TaskState::Working
                    && self.board.task(id).unwrap().summary != before.summary;
                assert!(
                    was_holder || !has_finished,
                    "a former holder has finished {id}"
                );
            }
        }
        self.cost += 1;
        self.agents.ended.insert((note, member), turn);
    }

    fn disturb(&mut self) {
        let (handle, human) = (self.any_agent(), Handle::human());
        match self.below(24) {
            0..=3 => self.add(&human),
            4..=6 => self.add(&"lead".parse().unwrap()),
            7 => self.set(&human, self.any_task()),
            8 => self
                .channel
                .members
                .retain(|member| member.handle != handle),
            9 => self
                .channel
                .members
                .iter_mut()
                .filter(|it| it.handle == handle)
                .for_each(|it| it.muted = true),
            10 => drop(
                self.agents
                    .away
                    .insert(handle, Availability::Gone("killed".into())),
            ),
            11 => drop(
                self.agents
                    .away
                    .insert(handle, Availability::BackingOff("at its limit".into())),
            ),
            12..=16 => {
                self.channel
                    .members
                    .retain(|member| member.handle != handle);
                self.channel.members.push(agent(handle.as_str()));
                self.agents.away.remove(&handle);
            }
            _ => {}
        }
    }

    /// Returns whether anything is still going on.
    fn step(&mut self, is_stormy: bool) -> bool {
        let mut busy = BTreeSet::new();
        let away = self.agents.away.clone();
        let is_alive =
            |it: &&mut Prompt| !matches!(away.get(&it.member), Some(Availability::Gone(_)));
        for prompt in self
            .agents
            .prompts
            .iter_mut()
            .filter(is_alive)
            .filter(|it| busy.insert(it.member.clone()))
        {
            prompt.left = prompt.left.wrapping_sub(1);
        }
        for prompt in Vec::from_iter(
            self.agents
                .prompts
                .extract_if(.., |it| it.left == usize::MAX),
        ) {
            self.take_turn(prompt, is_stormy);
        }
        self.write(|draft, agents| scheduler::run(draft, agents)) || !busy.is_empty()
    }

    fn check_rest(&self) {
        let members = self
            .channel
            .members
            .iter()
            .map(|it| (it.handle.clone(), self.agents.availability(it)));
        let sight = MemberStates {
            is_served: true,
            members: members.collect(),
            ..MemberStates::default()
        };
        let outlook =
            Outlook::new(&self.board, &self.channel, sight, Timestamp::UNIX_EPOCH).unwrap();
        let inbox = BTreeSet::from_iter(
            outlook
                .inbox()
                .unwrap()
                .into_iter()
                .flat_map(|item| item.tasks),
        );
        for task in self.board.tasks(|state| !state.is_finished()).unwrap() {
            // There is no cycle, so one that waits for others waits in the end for one in the inbox.
            let unmet = self.board.unmet(&task);
            let waits = task.state == TaskState::Open && !unmet.is_empty();
            assert!(
                !waits
                    || unmet
                        .iter()
                        .all(|id| !self.board.state(*id).unwrap().is_finished()),
                "{task:?}"
            );
            assert!(
                waits || inbox.contains(&task.id),
                "{task:#?}\n{:?}",
                outlook.next(&task)
            );
            assert!(
                task.attempts <= MAX_ATTEMPTS
                    && !outlook.is_moving(&[task.id], &Handle::human()).unwrap(),
                "{task:?}"
            );
        }
        let folded = fold(&self.log);
        assert_eq!(folded.outline(), self.board.outline());
        assert_eq!(folded.tasks(|_| true), self.board.tasks(|_| true));
    }
}

#[test]
fn every_task_ends_finished_or_in_the_inbox_and_none_is_held_twice() {
    let (mut done, mut cost) = (0, 0);
    for seed in 0..300 {
        println!("seed {seed}");
        let mut members = Vec::from(AGENTS.map(agent));
        members.push(Member::new(Handle::human(), MemberType::human(), None));
        let (name, goal, limits) = (
            "ops".parse().unwrap(),
            Default::default(),
            Default::default(),
        );
        let channel = Channel {
            name,
            title: Default::default(),
            goal,
            routing: Routing::Lead,
            limits,
            members,
        };
        let (agents, log, board, holders) = Default::default();
        let mut world = World {
            random: seed.into(),
            channel,
            agents,
            log,
            board,
            holders,
            cost: 0,
        };
        for _ in 0..STORMY_STEPS {
            world.disturb();
            world.step(true);
        }
        world
            .agents
            .away
            .retain(|_, away| matches!(away, Availability::Gone(_)));
        assert!(
            (0..MAX_STEPS).any(|_| !world.step(false)),
            "the agents never stop"
        );
        world.check_rest();
        done += world.board.ids(|state| state == TaskState::Done).count();
        cost += world.cost;
    }
    assert!(
        done > 3000 && cost > done,
        "only {done} tasks were done, in {cost} turns"
    );
}
