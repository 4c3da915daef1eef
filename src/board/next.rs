//! What moves each unfinished task next, and whether that is a person.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::event::BlockCause;
use super::fold::Board;
use super::scheduler::{self, Availability};
use super::task::Task;
use crate::Result;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::team::task::{TaskId, TaskState, TaskView};
use crate::protocol::{Channel, Handle, Member, text, time};

/// A task whose holder cannot be watched goes to the inbox after this long.
const PATIENCE: SignedDuration = SignedDuration::from_hours(1);

/// Why a member that the operator has stopped is hindered.
pub const PAUSED: &str = "it is paused";

const MAX_QUOTED_CHARS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Next {
    pub text: String,
    /// The command by which a person moves it. With one, the task is in the inbox.
    pub command: Option<String>,
    /// Nothing but a person can move it.
    pub is_stuck: bool,
}

impl Next {
    fn by_itself(text: String) -> Self {
        Self {
            text,
            command: None,
            is_stuck: false,
        }
    }

    fn by_person(text: String, command: String) -> Self {
        Self {
            text,
            command: Some(command),
            is_stuck: true,
        }
    }

    fn unless_a_script(self, is_for_script: bool) -> Self {
        Self {
            is_stuck: self.is_stuck && !is_for_script,
            ..self
        }
    }
}

/// A reason without a check's output, of which a line would show only the least telling part.
pub fn without_output(why: &str) -> &str {
    why.split(" Its output ends").next().unwrap_or_default()
}

fn gist(why: &str, chars: usize) -> String {
    text::excerpt(without_output(why), chars)
}

/// What is known of a channel's members, beyond their manifests.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    pub is_served: bool,
    /// A member that is not listed is taken to be well.
    pub members: BTreeMap<Handle, Availability>,
    /// The members whose turns desk cannot see the end of.
    pub unwatched: BTreeSet<Handle>,
}

pub struct Outlook<'a> {
    board: &'a Board,
    channel: &'a Channel,
    sight: Sight,
    now: Timestamp,
    working: Vec<Task>,
    /// What moves a task that is ready, and is for nobody in particular.
    of_ready: Next,
    last_move: OnceCell<Timestamp>,
}

impl<'a> Outlook<'a> {
    pub fn new(
        board: &'a Board,
        channel: &'a Channel,
        sight: Sight,
        now: Timestamp,
    ) -> Result<Self> {
        let working = board.under_way()?;
        let of_ready = Next::by_itself(String::new());
        let mut outlook = Self {
            board,
            channel,
            sight,
            now,
            working,
            of_ready,
            last_move: OnceCell::new(),
        };
        outlook.of_ready = outlook.of_workers()?;
        Ok(outlook)
    }

    fn command(&self, verb: &str, rest: impl std::fmt::Display) -> String {
        format!("desk tasks {verb} {} {rest}", self.channel.name)
            .trim_end()
            .into()
    }

    fn while_down(&self, text: &str) -> Option<Next> {
        let is_down = self.board.terms.iter().any(|terms| !terms.is_up);
        is_down.then(|| Next::by_person(format!("{text}, once the team is up"), "desk up".into()))
    }

    fn once_served(&self, text: &str) -> Next {
        let command = if self.board.terms.is_some() {
            "desk up"
        } else {
            "desk serve --detach"
        };
        Next {
            text: format!("{text}, once a server runs"),
            command: Some(command.into()),
            is_stuck: false,
        }
    }

    fn of_landing(&self) -> Next {
        let text = "the server checks and lands it";
        let unserved = || (!self.sight.is_served).then(|| self.once_served(text));
        self.while_down(text)
            .or_else(unserved)
            .unwrap_or(Next::by_itself(text.into()))
    }

    /// What moves a task that one of these members with sessions is to move.
    fn by_agents(&self, members: &[&Member], text: String) -> Next {
        let hindrance = |member: &&Member| match self.sight.members.get(&member.handle)? {
            Availability::Hindered(why) | Availability::Gone(why) => {
                Some(format!("@{}: {why}", member.handle))
            }
            _ => None,
        };
        if let Some(next) = self.while_down(&text) {
            return next;
        } else if !self.sight.is_served && members.iter().all(|member| member.away.is_none()) {
            return self.once_served(&text);
        }
        match Option::<Vec<_>>::from_iter(members.iter().map(hindrance)) {
            Some(reasons) => {
                let why = text::excerpt(&reasons.join("; "), MAX_QUOTED_CHARS);
                Next::by_person(
                    format!("@human is needed before {text} ({why})"),
                    match members {
                        [
                            Member {
                                session: Some(name),
                                ..
                            },
                        ] if why.ends_with(PAUSED) => {
                            format!("desk resume {}", text::shell_word(name.as_str()))
                        }
                        _ => format!("desk status {}", self.channel.name),
                    },
                )
            }
            None => Next::by_itself(text),
        }
    }

    /// When any task has last come into its state.
    fn last_move(&self) -> Timestamp {
        *self.last_move.get_or_init(|| {
            let times = self
                .board
                .ids(|_| true)
                .filter_map(|id| Some(self.board.task(id).ok()?.since));
            times.max().unwrap_or(self.now)
        })
    }

    /// Another host may be gone for good, and nothing here would show that.
    fn unless_overdue(&self, members: &[&Member], task: &Task, next: Next) -> Next {
        let is_silent = |member: &&Member| {
            let is_its_work = |it: &Task| it.id != task.id && it.is_held_by(&member.handle);
            member.away.is_some() && !self.working.iter().any(is_its_work)
        };
        if next.command.is_some() || !members.iter().all(is_silent) {
            return next;
        }
        let age = self.now.duration_since(self.last_move());
        if age <= PATIENCE {
            return next;
        }
        let age = time::rough(age.unsigned_abs());
        let text = format!(
            "{}, but that is for another host, and no task has moved for {age}",
            next.text
        );
        Next::by_person(text, self.command("show", task.id)).unless_a_script(true)
    }

    fn of_workers(&self) -> Result<Next> {
        let workers = scheduler::workers(self.board, self.channel);
        if workers.is_empty() {
            return Ok(self.by_takers());
        }
        let next = self.by_agents(&workers, "the server hands it to an idle member".into());
        if workers.iter().all(|it| it.away.is_some())
            && let Some(first) = self
                .board
                .ready()
                .into_iter()
                .find(|id| !self.board.is_reserved(*id))
        {
            return Ok(self.unless_overdue(&workers, &self.board.task(first)?, next));
        }
        Ok(next)
    }

    fn by_takers(&self) -> Next {
        let is_script = |it: &Member| {
            it.is_agent() && !it.has_session() && !it.muted && it.handle != Handle::ta()
        };
        let text = "a person or a script takes it";
        Next::by_person(text.into(), self.command("take", ""))
            .unless_a_script(self.channel.members.iter().any(is_script))
    }

    fn of_open(&self, task: &Task) -> Next {
        let id = task.id;
        let unmet = self.board.unmet(task);
        if !unmet.is_empty() {
            return Next::by_itself(format!("it waits for {}", TaskId::list(&unmet)));
        } else if let Some(rival) = task.rival(&self.working) {
            return Next::by_itself(format!("it waits for {rival}, whose paths overlap its own"));
        }
        let Some(member) = task
            .spec
            .assignee
            .as_ref()
            .and_then(|it| self.channel.member(it))
        else {
            let workers = || scheduler::workers(self.board, self.channel);
            return if task.spec.review.is_some()
                && !workers().iter().any(|it| task.may_go_to(&it.handle))
            {
                self.by_takers()
            } else {
                self.of_ready.clone()
            };
        };
        let handle = &member.handle;
        if member.is_wakeable() {
            let next = self.by_agents(&[member], format!("the server hands it to @{handle}"));
            self.unless_overdue(&[member], task, next)
        } else if member.muted {
            let text = format!("@human gives it to another, since @{handle} is muted");
            Next::by_person(text, self.command("set", format_args!("{id} --for anyone")))
        } else {
            // A script takes whatever is next, so all of its tasks make one item of the inbox.
            let own = if member.is_agent() {
                String::new()
            } else {
                format!("{id} ")
            };
            let command = self.command("take", format_args!("{own}--as {handle}"));
            Next::by_person(format!("@{handle} takes it"), command)
                .unless_a_script(member.is_agent())
        }
    }

    fn of_working(&self, task: &Task, holder: &Member) -> Next {
        let id = task.id;
        let handle = &holder.handle;
        let text = format!("@{handle} finishes it");
        let age = self.now.duration_since(task.since);
        let is_watched =
            task.cue.is_some() && holder.away.is_none() && !self.sight.unwatched.contains(handle);
        if !holder.is_agent() {
            Next::by_person(
                text,
                self.command("done", format_args!("{id} --as {handle} SUMMARY")),
            )
        } else if !is_watched && age > PATIENCE {
            let age = time::rough(age.unsigned_abs());
            let text = format!(
                "{text}, but has had it for {age}, and desk cannot see whether it is at work"
            );
            Next::by_person(text, self.command("set", format_args!("{id} --release")))
                .unless_a_script(true)
        } else if matches!(self.sight.members.get(handle), Some(Availability::Gone(_))) {
            Next::by_itself(format!("the server frees it, since @{handle} is gone"))
        } else if task.cue.is_some() {
            self.by_agents(&[holder], text)
        } else {
            Next::by_itself(text)
        }
    }

    /// For a task in review, or a blocked one. `asked` are those who are to move it.
    fn of_waiting(&self, task: &Task, asked: &[Handle], action: &str, command: String) -> Next {
        let members = |it: &Handle| self.channel.member(it).filter(|member| !member.muted);
        let awaited = Vec::from_iter(task.awaited().filter_map(members));
        let others = asked
            .iter()
            .filter_map(members)
            .filter(|member| !member.is_session());
        let others = Vec::from_iter(others);
        let names = |members: &[&Member]| {
            Handle::list(&Vec::from_iter(members.iter().map(|it| it.handle.clone())))
        };
        if others.is_empty() && !awaited.is_empty() {
            let next = self.by_agents(&awaited, format!("{} {action}", names(&awaited)));
            return self.unless_overdue(&awaited, task, next);
        }
        let who = if others.is_empty() {
            "@human".into()
        } else {
            names(&others)
        };
        let has_help = !awaited.is_empty() || others.iter().any(|member| member.is_agent());
        Next::by_person(format!("{who} {action}"), command).unless_a_script(has_help)
    }

    /// `None` for a finished task.
    pub fn next(&self, task: &Task) -> Option<Next> {
        let id = task.id;
        let name = &self.channel.name;
        let holder = task
            .holder
            .as_ref()
            .and_then(|holder| self.channel.member(holder));
        Some(match (task.state, &task.block, holder) {
            (TaskState::Done | TaskState::Cancelled, ..) => return None,
            _ if task.hold.is_some() => {
                let why = gist(
                    task.hold.as_deref().unwrap_or_default(),
                    2 * MAX_QUOTED_CHARS,
                );
                Next::by_person(format!("@human is needed: {why}"), self.command("show", id))
            }
            (TaskState::Landing, ..) => self.of_landing(),
            (TaskState::Review, ..) => {
                // A change is looked at before it is approved.
                let command = match task.snapshot {
                    Some(_) => self.command("show", format_args!("{id} --diff")),
                    None => self.command("review", format_args!("{id} --approve")),
                };
                self.of_waiting(task, task.reviewer.as_slice(), "reviews it", command)
            }
            (_, Some(block), _) => {
                let reply = format!("desk channels post {name} --thread {} TEXT", task.thread);
                let (action, command) = match block.cause {
                    BlockCause::Question => ("replies", reply),
                    BlockCause::Attempts => (
                        "reopens or cancels it",
                        self.command("set", format_args!("{id} --reopen")),
                    ),
                    BlockCause::Dependency => (
                        "changes or cancels it",
                        self.command("set", format_args!("{id} --after none")),
                    ),
                };
                let action = format!("{action}: {}", gist(&block.text, MAX_QUOTED_CHARS));
                self.of_waiting(task, &block.asked, &action, command)
            }
            (TaskState::Working, _, Some(holder)) => self.of_working(task, holder),
            _ => self.of_open(task),
        })
    }

    pub fn view(&self, task: Task) -> TaskView {
        let next = self.next(&task).map(|next| next.text);
        let Task {
            id,
            spec,
            state,
            holder,
            attempts,
            thread,
            claim,
            author,
            summary,
            since,
            commit,
            reviewer,
            ..
        } = task;
        TaskView {
            channel: self.channel.name.clone(),
            id,
            title: spec.title.to_string(),
            state,
            holder,
            after: spec.after,
            next,
            attempts,
            thread,
            commit,
            worktree: None,
            ready: self.board.is_ready(id),
            claim,
            author,
            assignee: spec.assignee,
            priority: spec.priority,
            review: reviewer.or(spec.review),
            paths: spec.paths,
            no_code: spec.no_code,
            summary,
            since,
        }
    }

    /// Whether one of these tasks, or a task that one of them waits for, can move without a person.
    /// What waits for `waiter` cannot move while that member waits.
    pub fn is_moving(&self, mut pending: Vec<TaskId>, waiter: &Handle) -> Result<bool> {
        let mut known = BTreeSet::from_iter(pending.iter().copied());
        while let Some(id) = pending.pop() {
            let task = self.board.task(id)?;
            let mut earlier = Vec::new();
            if task.state == TaskState::Open {
                earlier = self.board.unmet(&task);
                earlier.extend(task.rival(&self.working));
            }
            let is_own = task.state != TaskState::Working && task.awaited().eq([waiter]);
            if earlier.is_empty() && !is_own && self.next(&task).is_some_and(|next| !next.is_stuck)
            {
                return Ok(true);
            }
            pending.extend(earlier.into_iter().filter(|id| known.insert(*id)));
        }
        Ok(false)
    }

    /// The tasks that a person is to move. Those that wait for the same command, or are held for
    /// the same reason, make one item.
    pub fn inbox(&self) -> Result<Vec<InboxItem>> {
        let (reserved, common): (Vec<_>, Vec<_>) = self
            .board
            .ready()
            .into_iter()
            .partition(|id| self.board.is_reserved(*id) || self.board.is_reviewed(*id));
        let mut groups: BTreeMap<String, (String, Vec<TaskId>)> = BTreeMap::new();
        if let (Some(command), false) = (&self.of_ready.command, common.is_empty()) {
            groups.insert(command.clone(), (self.of_ready.text.clone(), common));
        }
        let reserved = reserved.into_iter().map(|id| self.board.task(id));
        for task in self.board.active()?.into_iter().map(Ok).chain(reserved) {
            let task = task?;
            if let Some(Next {
                text,
                command: Some(command),
                ..
            }) = self.next(&task)
            {
                let twin = groups
                    .iter()
                    .find(|(_, (other, _))| task.hold.is_some() && *other == text);
                let command = twin.map_or(command, |(command, _)| command.clone());
                groups
                    .entry(command)
                    .or_insert((text, Vec::new()))
                    .1
                    .push(task.id);
            }
        }
        let item = |(command, (next, ids)): (String, (String, Vec<TaskId>))| {
            let first = self.board.task(ids[0])?;
            let others = match &ids[1..] {
                [] => String::new(),
                others => format!(" (likewise {})", TaskId::list(others)),
            };
            let what = format!("{} \"{}\"{others}: {next}", first.id, first.spec.title);
            let item = InboxItem::new(InboxKind::Task, &command, &what, command.clone());
            let channel = Some(self.channel.name.clone());
            let count = Some(ids.len() as u64);
            Ok(InboxItem {
                channel,
                count,
                id: Some(first.thread),
                tasks: ids,
                ..item
            })
        };
        groups.into_iter().map(item).collect()
    }
}
