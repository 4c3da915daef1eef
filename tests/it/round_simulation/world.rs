//! A team, and a server's loop around the real ledger and engine.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use desk::engine::{Effect, Engine, Input, Now};
use desk::error::Kind;
use desk::protocol::agent::spending::Expense;
use desk::protocol::channel::limits::{Budget, Usd};
use desk::protocol::session::queue::{Item, Outcome, Record};
use desk::protocol::{
    Channel, Conversation, FileName, Handle, Limits, Member, MemberType, Message, MessageId, Place,
    Routing, SessionName,
};
use desk::routing::{Mentions, Position, Router};
use desk::store::ledger::{
    Arrival, AuthorTriggers, Day, HandedMessages, JobReport, Recipient, Release,
};
use desk::store::{Ledger, Taken};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::truth::{Cause, Fate, HandOff, Truth};

const DAY: i64 = 86_400;
const MAX_IDLE: Duration = Duration::from_secs(180);

/// A fault put into the server's loop, which the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plant {
    ForgetsWakeUps,
    RenewsByTheClock,
    LetsScriptsRenew,
    QueuesWhatIsHeld,
    IgnoresTyping,
    PaysAfterTheNextJob,
    IgnoresTheHomesBudget,
    DropsWhatIsHeld,
    HidesFailures,
    LosesWhatIsContinued,
    ChecksInOnWork,
    NeverChecksIn,
}

#[derive(Clone, Copy, PartialEq)]
enum Nature {
    Headless,
    Terminal,
    Command,
    Script,
}

/// It is the member `aN` of both channels.
struct Actor {
    nature: Nature,
    cause: Option<Cause>,
    prompts: AuthorTriggers,
    woken_at: Timestamp,
    /// When its turn ends, and the records that it is for.
    turn: Option<(Timestamp, Vec<Record>)>,
    /// For each channel, since when it owes a word, and whether a supervisor has been told.
    silences: [Option<(Timestamp, bool)>; 2],
    /// The notices on disk.
    notices: BTreeMap<u64, Record>,
}

struct Post {
    channel: usize,
    message: Message,
    cause: Option<Cause>,
    /// Set if the author's later posts belong to the round that this one starts.
    opener: Option<usize>,
}

pub struct World {
    pub truth: Truth,
    state: u64,
    plant: Option<Plant>,
    now: Timestamp,
    channels: [Channel; 2],
    home_budget: Budget,
    actors: Vec<Actor>,
    ledger: Ledger,
    engine: Engine,
    unseen: VecDeque<Post>,
    posts: u32,
    unpaid: Vec<(usize, usize, Expense)>,
}

fn session(actor: usize) -> SessionName {
    format!("a{actor}").parse().unwrap()
}

fn number(name: &str) -> usize {
    name[1..].parse().unwrap()
}

fn place(id: &MessageId) -> Place {
    Place::new(&FileName::Root, id)
}

impl World {
    pub fn new(seed: u64, plant: Option<Plant>) -> Self {
        let empty = |name: &str| Channel {
            title: Default::default(),
            name: name.parse().unwrap(),
            goal: Default::default(),
            routing: Routing::Everyone,
            limits: Limits::default(),
            members: vec![Member::new(Handle::human(), MemberType::human(), None)],
        };
        let mut world = Self {
            truth: Truth::default(),
            state: seed.wrapping_mul(0x9e37_79b9_7f4a_7c15),
            plant,
            now: Timestamp::from_second(1_800_000_000).unwrap(),
            channels: [empty("c0"), empty("c1")],
            home_budget: Budget::default(),
            actors: Vec::new(),
            ledger: Ledger::in_memory().unwrap(),
            engine: Engine::default(),
            unseen: VecDeque::new(),
            posts: 0,
            unpaid: Vec::new(),
        };
        world.cast();
        world
    }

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

    fn budget(&mut self) -> Budget {
        match self.below(6) {
            0 => Budget {
                tokens: 50 + self.below(600),
                usd: Usd(0),
            },
            1 => Budget {
                tokens: 0,
                usd: Usd(50 + self.below(600)),
            },
            _ => Budget::default(),
        }
    }

    fn cast(&mut self) {
        let [max_hops, max_answers, max_per_agent] = [5, 9, 4].map(|top| self.below(top) as u32);
        let (loop_limit, budget) = (2 + self.below(8) as u32, self.budget());
        self.truth.limits = Limits {
            max_hops,
            max_answers,
            max_per_agent,
            loop_limit,
            budget,
        };
        self.truth.is_team = self.below(2) == 0;
        self.home_budget = self.budget();
        let mut members = vec![Member::new(
            "cron".parse().unwrap(),
            MemberType::bash(),
            None,
        )];
        for at in 0..2 + self.below(4) as usize {
            let natures = [
                Nature::Headless,
                Nature::Headless,
                Nature::Terminal,
                Nature::Command,
                Nature::Script,
            ];
            let nature = natures[self.below(5) as usize];
            let own = (nature != Nature::Script).then(|| session(at));
            let supervisor = at == 0 && own.is_some() && self.below(3) == 0;
            if supervisor {
                self.truth.supervisor = Some(at);
            }
            let member = Member::new(
                session(at).as_str().parse().unwrap(),
                MemberType::bash(),
                own,
            );
            members.push(Member {
                supervisor,
                ..member
            });
            let is_agent = matches!(nature, Nature::Headless | Nature::Terminal);
            self.actors.push(Actor {
                nature,
                cause: None,
                prompts: AuthorTriggers {
                    is_agent,
                    ..AuthorTriggers::default()
                },
                woken_at: self.now,
                turn: None,
                silences: [None; 2],
                notices: BTreeMap::new(),
            });
        }
        for channel in &mut self.channels {
            channel.members.extend(members.clone());
            channel.limits = self.truth.limits;
            channel.routing = if self.truth.is_team {
                Routing::Lead
            } else {
                Routing::Everyone
            };
        }
    }

    fn id(&mut self) -> MessageId {
        self.posts += 1;
        format!("msg-20270115-000000-{:08x}", self.posts)
            .parse()
            .unwrap()
    }

    fn day(&self) -> i64 {
        self.now.as_second() / DAY
    }

    fn tick(&mut self) {
        self.now += Duration::from_millis(1);
    }

    fn engine_now(&self) -> Now {
        Now {
            wall: self.now,
            steady: Duration::from_millis(self.now.as_millisecond() as u64),
        }
    }

    fn post(
        &mut self,
        channel: usize,
        id: MessageId,
        author: &str,
        body: String,
        cause: Option<Cause>,
    ) {
        self.tick();
        let message = Message {
            id,
            author: author.to_owned().into(),
            timestamp: String::new(),
            at: None,
            body,
        };
        self.unseen.push_back(Post {
            channel,
            message,
            cause,
            opener: None,
        });
    }

    fn words(&mut self) -> String {
        let count = self.actors.len() as u64;
        match self.below(8) {
            0 => "@channel".into(),
            1 if self.has_supervisor() => "@human".into(),
            1 | 2 => format!("@a{} @a{}", self.below(count), self.below(count)),
            _ => format!("@a{}", self.below(count)),
        }
    }

    fn has_supervisor(&self) -> bool {
        self.channels[0]
            .members
            .iter()
            .any(|member| member.supervisor)
    }

    /// An actor posts by itself, which is no job's answer.
    fn speak(&mut self, at: usize, channel: usize) {
        let (id, body, cause) = (self.id(), self.words(), self.actors[at].cause);
        self.post(channel, id, session(at).as_str(), body, cause);
        self.unseen.back_mut().unwrap().opener =
            Some(at).filter(|_| self.actors[at].prompts.is_agent);
        self.take_in();
    }

    fn take_in(&mut self) {
        while let Some(post) = self.unseen.pop_front() {
            self.enter(&post, true);
            // A crash before intake has moved on offers the message again.
            if self.below(10) == 0 {
                self.enter(&post, false);
            }
        }
    }

    fn prompts_of(&self, at: usize) -> AuthorTriggers {
        let Actor {
            prompts, woken_at, ..
        } = &self.actors[at];
        let mut prompts = prompts.clone();
        if self.has(Plant::RenewsByTheClock) && self.now.duration_since(*woken_at).as_mins() >= 10 {
            prompts.typed_at = Some(self.now);
        }
        prompts.typed_at.take_if(|_| self.has(Plant::IgnoresTyping));
        prompts
            .waited
            .take_if(|_| self.has(Plant::LetsScriptsRenew));
        prompts
    }

    fn enter(
        &mut self,
        Post {
            channel: at,
            message,
            cause,
            opener,
        }: &Post,
        is_first: bool,
    ) {
        let channel = self.channels[*at].clone();
        let author = message
            .author
            .as_str()
            .starts_with('a')
            .then(|| number(message.author.as_str()));
        let mut recipients = Vec::new();
        for member in Mentions.route(&channel, Position::Root, message) {
            if member.handle.as_str().starts_with('a') {
                let is_job = self.actors[number(member.handle.as_str())].nature == Nature::Headless;
                recipients.push(Recipient {
                    member,
                    answer: is_job.then(|| self.id()),
                    held_by: None,
                });
            }
        }
        let prompts = author.map(|at| self.prompts_of(at)).unwrap_or_default();
        let (count, place) = (recipients.len(), place(&message.id));
        let arrival = Arrival {
            channel: &channel,
            place,
            message,
            recipients,
            prompts: &prompts,
            relay: None,
            now: self.now,
        };
        let wakes = self.ledger.enter(&arrival).unwrap();
        if let Some(author) = author {
            self.actors[author].silences[*at] = None;
        }
        if wakes.is_empty() {
            return self.truth.complain(count > 0, "a hand-off was lost");
        }
        let cause = cause.or_else(|| is_first.then(|| self.truth.open_round(count)));
        if let Some(opener) = opener.filter(|_| is_first) {
            self.actors[opener].cause = cause;
        }
        for wake in wakes {
            let member = number(wake.member.as_str());
            if let Some(cause) = cause.filter(|_| is_first) {
                match wake.hold() {
                    Some(limit) => self.truth.held(*at, member, cause, limit),
                    None => self.truth.made(*at, member, cause),
                }
                let fate = if wake.hold().is_some() {
                    Fate::Held
                } else {
                    Fate::Due
                };
                self.truth.hand_offs.insert(
                    (message.id.clone(), member),
                    HandOff {
                        channel: *at,
                        cause,
                        fate,
                    },
                );
            }
            if let Some((session, item)) = wake.item()
                && (wake.hold().is_none() || self.has(Plant::QueuesWhatIsHeld))
            {
                self.input(&session, Input::Arrived(vec![item]));
            }
        }
    }

    fn input(&mut self, session: &SessionName, input: Input) {
        let effects = self.engine.handle(session, input, self.engine_now());
        self.apply(effects);
    }

    fn apply(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Save(name, record) if record.is_job() => {
                    self.ledger.save_jobs(&name, &[&record]).unwrap()
                }
                Effect::Save(name, record) => {
                    _ = self.actors[number(name.as_str())]
                        .notices
                        .insert(record.seq, record)
                }
                Effect::Remove(name, seq) => {
                    self.ledger.remove_job(&name, seq).unwrap();
                    self.actors[number(name.as_str())].notices.remove(&seq);
                }
                Effect::Close(job) => self.ledger.close(&job, None).unwrap(),
                Effect::Send(name, records) => self.begin_turn(number(name.as_str()), records),
                Effect::Log(_) => {}
            }
        }
    }

    /// Marks a hand-off as begun, and returns the cause of what its recipient then posts.
    fn begin(&mut self, at: usize, id: &MessageId) -> Cause {
        let hand_off = self.truth.hand_offs.get_mut(&(id.clone(), at)).unwrap();
        let (was, (round, hop)) = (
            std::mem::replace(&mut hand_off.fate, Fate::Begun),
            hand_off.cause,
        );
        self.truth
            .complain(was == Fate::Held, "a held hand-off was made");
        (round, hop + 1)
    }

    fn begin_turn(&mut self, at: usize, records: Vec<Record>) {
        self.tick();
        let (mut messages, mut causes) = (Vec::new(), Vec::new());
        for Record { item, .. } in &records {
            let (name, id) = (item.channel().unwrap(), item.message_id().unwrap());
            let (channel, day) = (number(name.as_str()), self.day());
            let is_over = self
                .truth
                .is_spent(self.truth.limits.budget, day, Some(channel))
                || self.truth.is_spent(self.home_budget, day, None);
            self.truth.complain(
                is_over && matches!(item, Item::Job(_)),
                "a job started over budget",
            );
            messages.push((Conversation::root(name), id.clone()));
            causes.push(self.begin(at, id));
            self.actors[at].silences[channel].get_or_insert((self.now, false));
        }
        if !self.has(Plant::ForgetsWakeUps) {
            self.ledger
                .record_wake_up(&HandedMessages {
                    session: session(at),
                    messages,
                    at: self.now,
                })
                .unwrap();
        }
        let longest = [1, 1_000, 60_000, 1_200_000, 20_000_000][self.below(5) as usize];
        let end = self.now + Duration::from_millis(1 + self.below(longest));
        let actor = &mut self.actors[at];
        (actor.cause, actor.woken_at, actor.turn) =
            (causes.into_iter().max(), self.now, Some((end, records)));
    }

    fn end_turn(&mut self, at: usize) {
        let (_, records) = self.actors[at].turn.clone().unwrap();
        let channel = number(records[0].item.channel().unwrap().as_str());
        for _ in 0..[0, 0, 1, 2][self.below(4) as usize] {
            let elsewhere = usize::from(self.below(4) == 0);
            self.speak(at, channel ^ elsewhere);
        }
        let mut fate = Fate::Over;
        if let Item::Job(job) = &records[0].item {
            let (tokens, cost) = (Some(100), Some(Usd(100)));
            self.unpaid.push((
                at,
                channel,
                Expense {
                    id: None,
                    at: self.now,
                    tokens,
                    cost,
                },
            ));
            self.truth.turns.push((self.day(), channel, 100, 100));
            let (mut report, cause) = (JobReport::answered(job.clone()), self.actors[at].cause);
            match self.below(8) {
                0 => {
                    (fate, report.failure) = (Fate::Failed, Some(Kind::NoAnswer));
                    self.truth.seen.insert("failure".into());
                    if !self.has(Plant::HidesFailures) {
                        self.post(
                            channel,
                            job.answer_id.clone(),
                            "desk",
                            "No answer".into(),
                            cause,
                        );
                    }
                }
                1 => self.actors[at].silences[channel] = None,
                _ => {
                    let body = self.words();
                    self.post(
                        channel,
                        job.answer_id.clone(),
                        session(at).as_str(),
                        body,
                        cause,
                    );
                }
            }
            self.take_in();
            self.ledger.report(&report).unwrap();
        }
        for Record { item, .. } in &records {
            self.truth
                .hand_offs
                .get_mut(&(item.message_id().unwrap().clone(), at))
                .unwrap()
                .fate = fate;
        }
        self.actors[at].turn = None;
        self.input(&session(at), Input::Finished(Outcome::Delivered));
    }

    /// Each script takes the oldest message that is due to it, and answers that.
    fn run_scripts(&mut self) -> bool {
        let is_due = |((_, at), it): &(&(MessageId, usize), &HandOff)| {
            it.fate == Fate::Due && self.actors[*at].nature == Nature::Script
        };
        let found = self
            .truth
            .hand_offs
            .iter()
            .find(is_due)
            .map(|(key, it)| (key.clone(), it.channel));
        let Some(((id, at), channel)) = found else {
            return false;
        };
        self.tick();
        self.truth.seen.insert("wait".into());
        self.actors[at].cause = Some(self.begin(at, &id));
        self.actors[at].prompts.waited = Some(Taken {
            channel: self.channels[channel].name.clone(),
            place: place(&id),
            at: self.now,
        });
        self.truth.hand_offs.get_mut(&(id, at)).unwrap().fate = Fate::Over;
        self.speak(at, channel);
        true
    }

    fn pay(&mut self) {
        for (at, channel, expense) in std::mem::take(&mut self.unpaid) {
            let channel = Some(&self.channels[channel].name);
            self.ledger
                .spend(&session(at), channel, &expense, expense.tokens)
                .unwrap();
        }
    }

    fn check_in(&mut self) {
        let actors = &self.actors;
        let is_excused = |name: &SessionName| {
            actors[number(name.as_str())].turn.is_some()
                && self.plant != Some(Plant::ChecksInOnWork)
        };
        let is_headless =
            |it: &Member| actors[number(it.handle.as_str())].nature == Nature::Headless;
        for channel in self
            .channels
            .iter()
            .filter(|_| self.plant != Some(Plant::NeverChecksIn))
        {
            self.ledger
                .check_in(channel, self.now, is_excused, is_headless)
                .unwrap();
        }
        for note in self.ledger.due_notes().unwrap() {
            let channel = number(note.channel.as_str());
            let mut cause = None;
            if let Some(named) = note.text.strip_prefix("Check-in: @") {
                self.truth.seen.insert("check-in".into());
                let at = number(named.split(' ').next().unwrap());
                let Actor { turn, silences, .. } = &mut self.actors[at];
                let is_due = turn.is_none()
                    && silences[channel].is_some_and(|(since, _)| since + MAX_IDLE <= self.now);
                silences[channel]
                    .iter_mut()
                    .for_each(|(_, is_told)| *is_told = true);
                self.truth.complain(!is_due, "a needless check-in");
                let (round, hop) = self.truth.hand_offs[&(note.after.clone().unwrap(), at)].cause;
                cause = Some((round, hop + 1));
            }
            self.ledger.mark_note_posted(&note).unwrap();
            self.post(channel, note.place.id, "desk", note.text, cause);
            self.take_in();
        }
    }

    /// One turn of the server's loop, in its order.
    fn serve(&mut self) {
        self.take_in();
        for wake in self.ledger.released().unwrap() {
            let (session, item) = wake.item().unwrap();
            if !self.has(Plant::LosesWhatIsContinued) {
                self.input(&session, Input::Arrived(vec![item]));
            }
            self.ledger.mark_queued(&wake).unwrap();
        }
        self.ledger.note_holds().unwrap();
        self.check_in();
        if !self.has(Plant::PaysAfterTheNextJob) {
            self.pay();
        }
        let start = Timestamp::from_second(self.day() * DAY).unwrap();
        let day = Day {
            date: TimeZone::UTC.to_datetime(start).date(),
            start,
        };
        let of_home = if self.has(Plant::IgnoresTheHomesBudget) {
            Budget::default()
        } else {
            self.home_budget
        };
        for (session, job) in self.engine.next_jobs() {
            let channel = &self.channels[number(job.conversation.channel.as_str())];
            let hold = self
                .ledger
                .budget_hold(&session, channel, of_home, day)
                .unwrap();
            self.truth.seen.extend(hold.iter().map(|_| "budget".into()));
            self.input(&session, Input::Budget(job.conversation.channel, hold));
        }
        let sends = self.engine.pump(self.engine_now());
        self.apply(sends);
        self.pay();
        for channel in self
            .channels
            .iter()
            .filter(|_| self.plant == Some(Plant::DropsWhatIsHeld))
        {
            self.ledger
                .release(&channel.name, Release::Drop, self.now)
                .unwrap();
        }
    }

    /// The turns under way are cut off, and are asked again.
    fn restart(&mut self) {
        self.truth.seen.insert("restart".into());
        self.engine = Engine::default();
        let jobs = self.ledger.stored_jobs().unwrap();
        for at in 0..self.actors.len() {
            self.actors[at].turn = None;
            let own = jobs
                .iter()
                .filter(|(name, _)| *name == session(at))
                .map(|(_, job)| job);
            let records: Vec<Record> = own
                .chain(self.actors[at].notices.values())
                .cloned()
                .collect();
            let next_seq = records
                .iter()
                .map(|record| record.seq + 1)
                .max()
                .unwrap_or(1);
            self.input(&session(at), Input::Restored { records, next_seq });
        }
    }

    fn release(&mut self, channel: usize, verdict: Release) {
        self.tick();
        let released = self
            .ledger
            .release(&self.channels[channel].name, verdict, self.now)
            .unwrap();
        let mut counts = BTreeMap::new();
        let mut made = Vec::new();
        for ((_, member), hand_off) in &mut self.truth.hand_offs {
            if (hand_off.channel, hand_off.fate) == (channel, Fate::Held) {
                hand_off.fate = if verdict == Release::Drop {
                    Fate::Over
                } else {
                    Fate::Due
                };
                *counts.entry(hand_off.cause.0).or_insert(0) += 1;
                made.push((*member, hand_off.cause));
            }
        }
        self.truth
            .complain(released.len() != made.len(), "a hold is not in the inbox");
        self.truth
            .seen
            .extend(made.first().map(|_| format!("{verdict:?}").to_lowercase()));
        if verdict == Release::Continue {
            counts
                .into_iter()
                .for_each(|(round, count)| self.truth.renew(round, count));
            made.into_iter()
                .for_each(|(member, cause)| self.truth.made(channel, member, cause));
        }
    }

    fn retry(&mut self, channel: usize) {
        for job in self
            .ledger
            .failed_jobs(&self.channels[channel].name)
            .unwrap()
        {
            self.truth.seen.insert("retry".into());
            assert!(
                self.ledger
                    .retry(&job, &self.channels[channel], false, self.now)
                    .unwrap()
            );
            let member = number(job.member.as_str());
            let hand_off = self
                .truth
                .hand_offs
                .get_mut(&(job.question.id, member))
                .unwrap();
            hand_off.fate = Fate::Due;
            let cause = hand_off.cause;
            self.truth.renew(cause.0, 1);
            self.truth.made(channel, member, cause);
        }
    }

    /// Moves the clock to the end of the next turn. Returns false if nobody is working.
    fn advance(&mut self) -> bool {
        let turns = self
            .actors
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((it.turn.as_ref()?.0, at)));
        let Some((end, at)) = turns.min() else {
            return false;
        };
        self.now = self.now.max(end);
        // The server looks every second, so it has looked just before.
        self.serve();
        self.end_turn(at);
        true
    }

    pub fn step(&mut self) {
        let (channel, at) = (
            self.below(2) as usize,
            self.below(self.actors.len() as u64) as usize,
        );
        match self.below(20) {
            0..3 => {
                // A post that names an agent would take its failures out of the inbox.
                let (id, author) = (self.id(), ["human", "cron"][self.below(2) as usize]);
                let body = if author == "human" {
                    "go".into()
                } else {
                    self.words()
                };
                self.post(channel, id, author, body, None);
            }
            3 if self.actors[at].nature == Nature::Terminal && self.actors[at].turn.is_none() => {
                self.tick();
                let actor = &mut self.actors[at];
                (actor.prompts.typed_at, actor.cause) = (Some(self.now), None);
                (0..=self.below(3)).for_each(|_| self.speak(at, channel));
            }
            4 => self.release(channel, Release::Continue),
            5 if self.below(3) == 0 => self.release(channel, Release::Drop),
            6 => self.retry(channel),
            7 if self.below(2) == 0 => self.restart(),
            8..11 => _ = self.run_scripts(),
            _ => _ = self.advance(),
        }
        self.serve();
    }

    /// With no person, all must come to rest, and then be done or be in the inbox.
    pub fn settle(&mut self) {
        let mut quiet_looks = 0;
        for _ in 0..5_000 {
            if self.run_scripts() || self.advance() {
                quiet_looks = 0;
            } else if quiet_looks == 2 || self.truth.violation.is_some() {
                return self.audit();
            } else {
                quiet_looks += 1;
                self.now += MAX_IDLE;
            }
            self.serve();
            if self.truth.violation.is_some() {
                return;
            }
        }
        self.truth.complain(true, "the team never came to rest");
    }

    fn audit(&mut self) {
        let (holds, alerts) = (
            self.ledger.hold_items().unwrap(),
            self.ledger.alert_items().unwrap(),
        );
        let mut failures = 0;
        for ((_, at), HandOff { channel, fate, .. }) in self.truth.hand_offs.clone() {
            let name = &self.channels[channel].name;
            let is_listed = holds.iter().any(|it| {
                it.channel.as_ref() == Some(name) && it.text.contains(&format!("@a{at}"))
            });
            let is_over_budget = self
                .engine
                .summary(&session(at))
                .budgets
                .iter()
                .any(|it| it.channel == *name);
            self.truth.complain(
                fate == Fate::Held && !is_listed,
                "a hold is not in the inbox",
            );
            self.truth.complain(
                matches!(fate, Fate::Due | Fate::Begun) && !is_over_budget,
                "a hand-off was lost",
            );
            failures += usize::from(fate == Fate::Failed);
        }
        self.truth
            .complain(alerts.len() != failures, "a failure is not in the inbox");
        let is_untold =
            |actor: &Actor| actor.silences.iter().flatten().any(|(_, is_told)| !is_told);
        let is_missing = self.has_supervisor() && self.actors[1..].iter().any(is_untold);
        self.truth.complain(is_missing, "a missing check-in");
    }
}
