//! Explains what moves each unfinished task next. For an open task, that is the rules of
//! `eligibility.rs` put into words.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::eligibility::{AvailabilityProbe, Eligibility, MAX_LANDING_EACH, WhyNot};
use super::event::BlockCause;
use super::fold::Board;
use super::next_step::NextStep;
use super::task::{Block, Task};
use crate::Result;
use crate::member_status::Availability;
use crate::protocol::channel::limits::Limit;
use crate::protocol::hold::{Hold, HoldSubject};
use crate::protocol::hold_view::HoldView;
use crate::protocol::team::task::{TaskId, TaskState, TaskView};
use crate::protocol::{Channel, Handle, Member, text, time};

/// A task goes to the inbox after this long with a member that desk cannot watch.
const UNWATCHED_TIMEOUT: SignedDuration = SignedDuration::from_hours(1);

const MAX_QUOTED_CHARS: usize = 200;
const MAX_HOLD_CHARS: usize = 400;

/// What is known of a channel's members, beyond their manifests.
#[derive(Clone, Debug, Default)]
pub struct MemberStates {
    /// A server is running.
    pub is_served: bool,
    /// A member that is not listed is taken to be idle.
    pub members: BTreeMap<Handle, Availability>,
    /// The members whose turns desk cannot see the end of.
    pub unwatched: BTreeSet<Handle>,
    /// The first task of each request that a limit holds.
    pub held_requests: Vec<TaskId>,
}

impl AvailabilityProbe for MemberStates {
    fn availability(&self, member: &Member) -> Availability {
        let known = self.members.get(&member.handle);
        known.cloned().unwrap_or(Availability::Idle)
    }
}

/// A board and its members at one moment, from which each task's [`NextStep`] is worked out.
pub struct Outlook<'a> {
    pub(super) board: &'a Board,
    pub(super) channel: &'a Channel,
    states: MemberStates,
    now: Timestamp,
    rules: Eligibility<'a>,
    /// Caches the next step that all ready tasks with no assignee and no reviewer share.
    next_for_unrestricted: OnceCell<NextStep>,
    /// Caches [`Self::last_move`], which reads every task.
    last_move: OnceCell<Timestamp>,
}

impl<'a> Outlook<'a> {
    pub fn new(
        board: &'a Board,
        channel: &'a Channel,
        states: MemberStates,
        now: Timestamp,
    ) -> Result<Self> {
        Ok(Self {
            board,
            channel,
            states,
            now,
            rules: Eligibility::new(board, channel)?,
            next_for_unrestricted: OnceCell::new(),
            last_move: OnceCell::new(),
        })
    }

    /// `None` for a finished task.
    pub fn next(&self, task: &Task) -> Option<NextStep> {
        if task.state.is_finished() {
            return None;
        }
        if let Some(hold) = &task.hold {
            let hold = Hold::from(hold);
            let why = text::excerpt(&hold.text(), MAX_HOLD_CHARS);
            let command = hold.remedy(self.subject(task));
            return Some(NextStep::by_person(
                format!("@human is needed: {why}"),
                command,
            ));
        }
        if task.state != TaskState::Working
            && task.awaited().next().is_some()
            && self.is_request_held(task)
        {
            return Some(self.once_continued());
        }
        if let Some(block) = &task.block {
            return Some(self.next_for_blocked(task, block));
        }

        let holder = task.holder.as_ref();
        let holder = holder.and_then(|handle| self.channel.member(handle));
        Some(match (task.state, holder) {
            (TaskState::Landing, _) => self.next_for_landing(),
            (TaskState::Review, _) => self.next_for_review(task),
            (TaskState::Working, Some(holder)) => self.next_for_working(task, holder),
            _ => self.next_for_open(task),
        })
    }

    fn next_for_open(&self, task: &Task) -> NextStep {
        match self.rules.is_ready(task) {
            Err(WhyNot::ComesAfter(earlier)) => {
                NextStep::automatic(format!("it waits for {}", TaskId::list(&earlier)))
            }
            Err(WhyNot::Overlaps(other)) => {
                NextStep::automatic(format!("it waits for {other}, whose paths overlap its own"))
            }
            _ if self.is_request_held(task) => self.once_continued(),
            _ => self.next_for_ready(task),
        }
    }

    /// Says who gets a task for which no other task is in the way.
    pub(super) fn next_for_ready(&self, task: &Task) -> NextStep {
        if let Some(handle) = &task.spec.assignee
            && let Some(assignee) = self.channel.member(handle)
        {
            return self.next_for_reserved(task, assignee);
        }
        if task.spec.assignee.is_some() || task.spec.review.is_some() {
            return self.next_by_any_worker(task);
        }
        let next = self
            .next_for_unrestricted
            .get_or_init(|| self.next_by_any_worker(task));
        next.clone()
    }

    fn next_for_reserved(&self, task: &Task, assignee: &Member) -> NextStep {
        let id = task.id;
        let handle = &assignee.handle;
        match self.rules.is_candidate(task, assignee) {
            Ok(()) => self.next_by_hand_out(task, &[assignee], &format!("@{handle}")),
            Err(WhyNot::Muted) => NextStep::by_person(
                format!("@human gives it to another, since @{handle} is muted"),
                self.command("set", &format!("{id} --for anyone")),
            ),
            // A script takes whatever is next, so all of its tasks make one item of the inbox.
            Err(_) if assignee.is_agent() => NextStep::by_person_or_other(
                format!("@{handle} takes it"),
                self.command("take", &format!("--as {handle}")),
            ),
            Err(_) => NextStep::by_person(
                format!("@{handle} takes it"),
                self.command("take", &format!("{id} --as {handle}")),
            ),
        }
    }

    fn next_by_any_worker(&self, task: &Task) -> NextStep {
        let mut candidates = Vec::new();
        for member in &self.channel.members {
            if self.rules.is_candidate(task, member).is_ok() {
                candidates.push(member);
            }
        }
        if !candidates.is_empty() {
            return self.next_by_hand_out(task, &candidates, "an idle member");
        }

        let text = "a person or a script takes it".to_owned();
        let command = self.command("take", "");
        if self.channel.members.iter().any(is_script) {
            NextStep::by_person_or_other(text, command)
        } else {
            NextStep::by_person(text, command)
        }
    }

    /// The server hands the task to one of `candidates`, who are called `whom` in the text.
    fn next_by_hand_out(&self, task: &Task, candidates: &[&Member], whom: &str) -> NextStep {
        let mut next =
            self.next_by_agents(task, candidates, format!("the server hands it to {whom}"));
        // A person is needed first, so the members' own delays do not matter yet.
        if next.command.is_some() {
            return next;
        }

        let mut delays = Vec::new();
        for member in candidates {
            let handle = &member.handle;
            match self.rules.is_free(member, &self.states) {
                Ok(()) => return next,
                Err(WhyNot::AheadOfQueue) => delays.push(format!(
                    "@{handle} has {MAX_LANDING_EACH} tasks waiting to land"
                )),
                Err(WhyNot::Unavailable(Availability::BackingOff(why))) => {
                    delays.push(format!("@{handle}: {why}"));
                }
                Err(WhyNot::MaxWorking) => {
                    next.text += " (max_working is reached)";
                    return next;
                }
                // That members are at work needs no explaining.
                Err(_) => {}
            }
        }
        if !delays.is_empty() {
            let delays = text::excerpt(&delays.join("; "), MAX_QUOTED_CHARS);
            next.text = format!("{} ({delays})", next.text);
        }
        next
    }

    fn next_for_working(&self, task: &Task, holder: &Member) -> NextStep {
        let id = task.id;
        let handle = &holder.handle;
        let text = format!("@{handle} finishes it");
        if !holder.is_agent() {
            let command = self.command("done", &format!("{id} --as {handle} SUMMARY"));
            return NextStep::by_person(text, command);
        }

        let is_watched = task.prompt.is_some()
            && holder.away.is_none()
            && !self.states.unwatched.contains(handle);
        let age = self.now.duration_since(task.since);
        if !is_watched && age > UNWATCHED_TIMEOUT {
            let age = time::rough(age.unsigned_abs());
            return NextStep::by_person_or_other(
                format!(
                    "{text}, but has had it for {age}, and desk cannot see whether it is at work"
                ),
                self.command("set", &format!("{id} --release")),
            );
        }

        if matches!(self.states.availability(holder), Availability::Gone(_)) {
            return NextStep::automatic(format!("the server frees it, since @{handle} is gone"));
        }
        // The holder has taken the task itself, so it needs no server or queue to wake it.
        if task.prompt.is_none() {
            return NextStep::automatic(text);
        }
        self.person_needed_first(&[holder], &text)
            .unwrap_or(NextStep::automatic(text))
    }

    fn next_for_landing(&self) -> NextStep {
        let text = "the server checks and lands it";
        if self.board.is_team_down() {
            return once_team_is_up(text);
        }
        if !self.states.is_served {
            return self.once_served(text);
        }
        NextStep::automatic(text.into())
    }

    fn next_for_review(&self, task: &Task) -> NextStep {
        let id = task.id;
        // A change is looked at before it is approved.
        let command = match task.snapshot {
            Some(_) => self.command("show", &format!("{id} --diff")),
            None => self.command("review", &format!("{id} --approve")),
        };
        self.next_by_asked(task, task.reviewer.as_slice(), "reviews it", command)
    }

    fn next_for_blocked(&self, task: &Task, block: &Block) -> NextStep {
        let id = task.id;
        let channel = &self.channel.name;
        let (action, command) = match block.cause {
            BlockCause::Question => (
                "replies",
                format!("desk channels post {channel} --thread {} TEXT", task.thread),
            ),
            BlockCause::Attempts => (
                "reopens or cancels it",
                self.command("set", &format!("{id} --reopen")),
            ),
            BlockCause::Dependency => (
                "changes or cancels it",
                self.command("set", &format!("{id} --after none")),
            ),
        };
        let why = match block.cause {
            BlockCause::Attempts => text::without_output(&block.text),
            BlockCause::Question | BlockCause::Dependency => &block.text,
        };
        let why = text::excerpt(why, MAX_QUOTED_CHARS);
        self.next_by_asked(task, &block.asked, &format!("{action}: {why}"), command)
    }

    /// One of `asked` is to do `action`. `command` is how a person does it.
    fn next_by_asked(
        &self,
        task: &Task,
        asked: &[Handle],
        action: &str,
        command: String,
    ) -> NextStep {
        let woken = self.unmuted(task.awaited());
        let mut without_session = self.unmuted(asked.iter());
        without_session.retain(|member| !member.is_session());

        if without_session.is_empty() {
            if woken.is_empty() {
                return NextStep::by_person(format!("@human {action}"), command);
            }
            return self.next_by_agents(task, &woken, format!("{} {action}", names(&woken)));
        }

        let text = format!("{} {action}", names(&without_session));
        let has_script = without_session.iter().any(|member| member.is_agent());
        if has_script || !woken.is_empty() {
            NextStep::by_person_or_other(text, command)
        } else {
            NextStep::by_person(text, command)
        }
    }

    /// One of `members`, who all have sessions, is to move the task as `text` says.
    fn next_by_agents(&self, task: &Task, members: &[&Member], text: String) -> NextStep {
        if let Some(next) = self.person_needed_first(members, &text) {
            return next;
        }
        if let Some(silence) = self.silence_of_other_hosts(task, members) {
            let silence = time::rough(silence.unsigned_abs());
            return NextStep::by_person_or_other(
                format!(
                    "{text}, but that is for another host, and no task has moved for {silence}"
                ),
                self.command("show", &task.id.to_string()),
            );
        }
        NextStep::automatic(text)
    }

    /// What a person must do before any of `members` can do what `text` says. Returns `None` if at
    /// least one of them can go on with no help.
    fn person_needed_first(&self, members: &[&Member], text: &str) -> Option<NextStep> {
        if self.board.is_team_down() {
            return Some(once_team_is_up(text));
        }
        if !self.states.is_served && members.iter().all(|member| member.away.is_none()) {
            return Some(self.once_served(text));
        }

        let mut reasons = Vec::new();
        let mut command = format!("desk status {}", self.channel.name);
        for member in members {
            let why = match self.states.availability(member) {
                Availability::Idle | Availability::Busy | Availability::BackingOff(_) => {
                    return None;
                }
                Availability::Gone(why) => why,
                Availability::NeedsPerson(hold @ Hold::Paused { .. }) => {
                    if members.len() == 1
                        && let Some(name) = &member.session
                    {
                        command = hold.remedy(HoldSubject::session(name, None));
                    }
                    "it is paused".into()
                }
                Availability::NeedsPerson(hold) => hold.text(),
            };
            reasons.push(format!("@{}: {why}", member.handle));
        }
        let why = text::excerpt(&reasons.join("; "), MAX_QUOTED_CHARS);
        let text = format!("@human is needed before {text} ({why})");
        Some(NextStep::by_person(text, command))
    }

    /// How long the board has stood still, if that is too long and all of `members` are on other
    /// hosts with no other task. Such a host may be gone for good, and nothing else here would show
    /// that.
    fn silence_of_other_hosts(&self, task: &Task, members: &[&Member]) -> Option<SignedDuration> {
        for member in members {
            let has_task = self
                .rules
                .under_way()
                .any(|other| other.id != task.id && other.is_held_by(&member.handle));
            if member.away.is_none() || has_task {
                return None;
            }
        }
        let silence = self.now.duration_since(self.last_move());
        (silence > UNWATCHED_TIMEOUT).then_some(silence)
    }

    /// When any task has last come into its state.
    fn last_move(&self) -> Timestamp {
        *self.last_move.get_or_init(|| {
            let tasks = self.board.ids(|_| true).flat_map(|id| self.board.task(id));
            tasks.map(|task| task.since).max().unwrap_or(self.now)
        })
    }

    fn is_request_held(&self, task: &Task) -> bool {
        self.states.held_requests.contains(&task.request.first)
    }

    /// The hold has its own item in the inbox, so the task gets none.
    fn once_continued(&self) -> NextStep {
        let channel = self.channel.name.clone();
        let limit = Limit::NoProgress(self.channel.limits.loop_limit);
        NextStep {
            text: format!("@human is needed: {}", limit.event()),
            command: None,
            is_stuck: true,
            hold: Some(Hold::Limit { limit, channel }),
        }
    }

    fn once_served(&self, text: &str) -> NextStep {
        let command = if self.board.has_repository() {
            "desk up"
        } else {
            "desk serve --detach"
        };
        let text = format!("{text}, once a server runs");
        NextStep::by_person_or_other(text, command.into()).with_hold(Hold::NoServer)
    }

    fn unmuted<'h>(&self, handles: impl Iterator<Item = &'h Handle>) -> Vec<&'a Member> {
        handles
            .filter_map(|handle| self.channel.member(handle))
            .filter(|member| !member.muted)
            .collect()
    }

    pub(super) fn command(&self, verb: &str, arguments: &str) -> String {
        let command = format!("desk tasks {verb} {} {arguments}", self.channel.name);
        command.trim_end().to_owned()
    }

    fn subject(&self, task: &Task) -> HoldSubject<'_> {
        HoldSubject::Task {
            channel: &self.channel.name,
            id: task.id,
        }
    }

    /// Everything that holds the task: its own hold, and the one that its next step waits for.
    fn holds(&self, task: &Task, next: Option<&NextStep>) -> Vec<HoldView> {
        let mut holds = Vec::new();
        if let Some(own) = &task.hold {
            holds.push(Hold::from(own));
            if self.board.is_team_down() {
                holds.push(Hold::TeamDown);
            }
        }
        holds.extend(next.and_then(|next| next.hold.clone()));
        let subject = self.subject(task);
        holds.iter().map(|hold| hold.view(subject)).collect()
    }

    pub fn view(&self, task: Task) -> TaskView {
        let next = self.next(&task);
        TaskView {
            channel: self.channel.name.clone(),
            id: task.id,
            holds: self.holds(&task, next.as_ref()),
            title: task.spec.title.to_string(),
            state: task.state,
            holder: task.holder,
            after: task.spec.after,
            next: next.map(|next| next.text),
            attempts: task.attempts,
            thread: task.thread,
            commit: task.commit,
            worktree: None,
            ready: self.board.is_ready(task.id),
            claim: task.claim,
            author: task.author,
            assignee: task.spec.assignee,
            priority: task.spec.priority,
            review: task.reviewer.or(task.spec.review),
            paths: task.spec.paths,
            no_code: task.spec.no_code,
            summary: task.summary,
            since: task.since,
        }
    }

    /// Whether one of these tasks, or a task that one of them waits for, can move without a person.
    /// A task that waits for `waiter` cannot move while that member waits.
    pub fn is_moving(&self, ids: &[TaskId], waiter: &Handle) -> Result<bool> {
        let mut pending = ids.to_vec();
        let mut seen: BTreeSet<TaskId> = ids.iter().copied().collect();
        while let Some(id) = pending.pop() {
            let task = self.board.task(id)?;
            let in_the_way = self.tasks_in_the_way(&task);
            let needs_waiter = task.state != TaskState::Working && task.awaited().eq([waiter]);
            if in_the_way.is_empty()
                && !needs_waiter
                && self.next(&task).is_some_and(|next| !next.is_stuck)
            {
                return Ok(true);
            }
            for other in in_the_way {
                if seen.insert(other) {
                    pending.push(other);
                }
            }
        }
        Ok(false)
    }

    fn tasks_in_the_way(&self, task: &Task) -> Vec<TaskId> {
        if task.state != TaskState::Open {
            return Vec::new();
        }
        let mut tasks = self.board.unmet(task);
        tasks.extend(self.rules.overlapping(task));
        tasks
    }
}

fn once_team_is_up(text: &str) -> NextStep {
    let text = format!("{text}, once the team is up");
    NextStep::by_person(text, "desk up".into()).with_hold(Hold::TeamDown)
}

/// An agent with no session, which takes its tasks itself.
fn is_script(member: &Member) -> bool {
    member.is_agent() && !member.has_session() && !member.muted && member.handle != Handle::ta()
}

fn names(members: &[&Member]) -> String {
    let handles: Vec<Handle> = members.iter().map(|member| member.handle.clone()).collect();
    Handle::list(&handles)
}
