//! What members may do with tasks. An order that is refused adds no step.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::event::{BlockCause, TaskEvent};
use super::task::Task;
use super::transaction::BoardTransaction;
use super::{MAX_BY_AGENTS, MAX_RETURNS, notes};
use crate::error::Kind;
use crate::protocol::message::mention;
use crate::protocol::team::task::{
    Held, Move, TaskChanges, TaskCommand, TaskId, TaskSpec, TaskState,
};
use crate::protocol::{Body, Handle, Member, MessageId, text};
use crate::{Error, Result};

const MAX_TITLE_CHARS: usize = 200;
const MAX_AFTER: usize = 1000;
const MAX_PATHS: usize = 100;

/// Says whether a person has asked for anything since the task with this brief and time was added.
pub type HasAsked<'a> = &'a dyn Fn(&MessageId, Timestamp) -> Result<bool>;

fn conflict(message: String) -> Error {
    Error::new(Kind::Conflict, message)
}

/// Says what a task's state is, and who has it.
fn standing(task: &Task) -> String {
    let id = task.id;
    match (task.state, &task.holder) {
        (TaskState::Working, Some(holder)) => format!("{id} is held by @{holder}"),
        (TaskState::Review, Some(holder)) => {
            format!("{id} is finished by @{holder}, and in review")
        }
        (TaskState::Landing, Some(holder)) => {
            format!("{id} is finished by @{holder}, and about to land")
        }
        (TaskState::Done, Some(holder)) => format!("{id} is done, by @{holder}"),
        (TaskState::Open, _) => format!("{id} is open, and nobody holds it"),
        (state, _) => {
            let why = task
                .block
                .as_ref()
                .map(|it| format!(": {}", text::excerpt(&it.text, 200)));
            format!("{id} is {state}{}", why.unwrap_or_default())
        }
    }
}

/// Carries out an order, and returns the task that it was about.
pub fn carry_out(
    draft: &mut BoardTransaction<'_>,
    me: &Member,
    order: TaskCommand,
    has_asked: HasAsked<'_>,
) -> Result<TaskId> {
    let first = draft.steps().len();
    let mut clerk = CommandHandler { draft, me };
    let id = match order {
        TaskCommand::Add { spec, brief } => clerk.add(spec, brief, has_asked),
        TaskCommand::Take { id } => clerk.take(id),
        TaskCommand::Done { held, summary } => clerk.done(held, summary),
        TaskCommand::Block { held, question } => clerk.block(held, &question),
        TaskCommand::Approve { id, since } => clerk.review(id, since, None),
        TaskCommand::Reject { id, why, since } => clerk.review(id, since, Some(why)),
        TaskCommand::Set {
            id,
            movement,
            changes,
        } => clerk.set(id, movement, changes),
    }?;
    // The member's words must fit into their note whole.
    let mut own = draft.steps()[first..]
        .iter()
        .filter(|step| step.by == me.handle);
    own.try_for_each(|step| notes::text(step).parse::<Body>().map(drop))
        .map(|()| id)
}

struct CommandHandler<'c, 'a> {
    draft: &'c mut BoardTransaction<'a>,
    me: &'c Member,
}

impl CommandHandler<'_, '_> {
    fn task(&self, id: TaskId) -> Result<Task> {
        self.draft.board.require(&self.draft.channel.name, id)
    }

    fn push(&mut self, id: TaskId, deed: TaskEvent, wakes: &[Handle]) -> Result<TaskId> {
        self.draft.push(id, Some(self.me), deed, wakes).map(|()| id)
    }

    fn check_people(&self, assignee: Option<&Handle>, review: Option<&Handle>) -> Result<()> {
        for handle in assignee.iter().chain(&review) {
            self.draft.channel.require_member(handle)?;
        }
        match assignee.filter(|it| Some(*it) == review && !it.is_human()) {
            Some(member) => Err(Error::refused(format!(
                "@{member} cannot review its own work"
            ))),
            None => Ok(()),
        }
    }

    /// Checks the tasks that `id` is to come after, and sorts them.
    fn check_after(&self, id: TaskId, after: &mut Vec<TaskId>) -> Result<()> {
        after.sort_unstable();
        after.dedup();
        if after.len() > MAX_AFTER {
            return Err(Error::refused(format!(
                "a task can come after {MAX_AFTER} others at most"
            )));
        }
        let mut later = BTreeSet::from([id]);
        let mut pending = Vec::from_iter(self.draft.board.state(id).map(|_| id));
        while let Some(next) = pending.pop() {
            pending.extend(
                self.task(next)?
                    .dependents
                    .into_iter()
                    .filter(|it| later.insert(*it)),
            );
        }
        for earlier in after {
            if self.task(*earlier)?.state == TaskState::Cancelled {
                return Err(Error::refused(format!(
                    "{earlier} is cancelled, so nothing can come after it"
                )));
            } else if later.contains(earlier) {
                return Err(Error::refused(format!(
                    "{id} cannot come after {earlier}: that would close a cycle, in which each waits for the other"
                )));
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        mut spec: TaskSpec,
        brief: Option<Body>,
        has_asked: HasAsked<'_>,
    ) -> Result<TaskId> {
        let board = &self.draft.board;
        let channel = &self.draft.channel.name;
        if spec.title.is_empty() || spec.title.as_str().chars().count() > MAX_TITLE_CHARS {
            return Err(
                Error::refused(format!("a title has 1 to {MAX_TITLE_CHARS} characters"))
                    .hint("say the rest in the brief, with --brief TEXT or --file PATH"),
            );
        } else if spec.paths.len() > MAX_PATHS {
            return Err(Error::refused(format!(
                "a task can have {MAX_PATHS} paths at most"
            )));
        }
        if let Some(key) = &spec.key {
            match board.with_key(key)? {
                _ if key.is_empty() => {
                    return Err(
                        Error::usage("the key is empty").hint("is the variable that holds it set?")
                    );
                }
                Some(old) if old.spec.title == spec.title => return Ok(old.id),
                Some(old) => {
                    return Err(conflict(format!(
                        "the key \"{key}\" belongs to another task, {}",
                        old.id
                    ))
                    .hint("a retry needs the same title; else choose a new key"));
                }
                None => {}
            }
        }
        let id = board.next_id();
        self.check_people(spec.assignee.as_ref(), spec.review.as_ref())?;
        self.check_after(id, &mut spec.after)?;
        if let Some((brief, at)) = board.first_of_allowance().filter(|_| self.me.is_session())
            && !has_asked(brief, *at)?
        {
            return Err(Error::refused(format!(
                "agents have added {MAX_BY_AGENTS} tasks in #{channel} since a person last asked for anything, which is the limit"
            ))
            .hint("tell @human what is left to do; a post of theirs in the channel allows more"));
        }
        self.push(id, TaskEvent::Added { spec, brief }, &[])
    }

    /// Why the member cannot take this task now, if it cannot.
    fn objection(&self, task: &Task, working: &[Task]) -> Option<String> {
        let id = task.id;
        let unmet = self.draft.board.unmet(task);
        if task.state != TaskState::Open {
            Some(standing(task))
        } else if !unmet.is_empty() {
            Some(format!(
                "{id} is not ready: it comes after {}",
                TaskId::list(&unmet)
            ))
        } else if !task.may_go_to(&self.me.handle) {
            Some(
                match task
                    .spec
                    .assignee
                    .as_ref()
                    .filter(|it| **it != self.me.handle)
                {
                    Some(assignee) => format!("{id} is for @{assignee}"),
                    None => format!("you are to review {id}, so another member must do it"),
                },
            )
        } else {
            task.rival(working)
                .map(|rival| format!("{id} waits for {rival}, whose paths overlap its own"))
        }
    }

    fn first_ready(&self, working: &[Task]) -> Result<Task> {
        for id in self.draft.board.ready() {
            let task = self.task(id)?;
            if self.objection(&task, working).is_none() {
                return Ok(task);
            }
        }
        let channel = &self.draft.channel.name;
        let held = working
            .iter()
            .rev()
            .take(3)
            .map(|task| format!("; {}", standing(task)));
        Err(conflict(format!(
            "no task is ready for you in #{channel}{}",
            String::from_iter(held)
        ))
        .hint(format!(
            "see what each waits for: desk tasks list {channel}"
        )))
    }

    fn take(&mut self, id: Option<TaskId>) -> Result<TaskId> {
        let working = self.draft.board.under_way()?;
        let me = &self.me.handle;
        let is_own = |task: &&Task| task.is_held_by(me) && task.state == TaskState::Working;
        let is_back =
            |task: &&Task| is_own(task) && task.is_handed_back && id.is_none_or(|id| id == task.id);
        if let Some(task) = working.iter().find(is_back) {
            return self.push(
                task.id,
                TaskEvent::Taken {
                    holder: me.clone(),
                    claim: task.claim + 1,
                },
                &[],
            );
        }
        let task = id.map_or_else(|| self.first_ready(&working), |id| self.task(id))?;
        if let Some(objection) = self.objection(&task, &working) {
            let own = format!(
                "that is you; see where it stands: desk tasks show {} {}",
                self.draft.channel.name, task.id
            );
            return Err(if is_own(&&task) {
                conflict(objection).hint(own)
            } else {
                conflict(objection)
            });
        } else if let Some(own) = working.iter().find(is_own) {
            return Err(conflict(format!(
                "{}, and a member works on one task at a time",
                standing(own)
            ))
            .hint("finish it with done or block, or give it up with set --release"));
        } else if self.me.muted {
            return Err(Error::refused(format!(
                "@{me} is muted, and so can hold no task"
            )));
        }
        self.push(
            task.id,
            TaskEvent::Taken {
                holder: me.clone(),
                claim: task.claim + 1,
            },
            &[],
        )
    }

    /// The task that the member works on, or one that it has blocked and names.
    fn held(&self, Held { id, claim }: Held) -> Result<Task> {
        let me = &self.me.handle;
        let channel = &self.draft.channel.name;
        let own = || {
            let own = self
                .draft
                .board
                .working()?
                .into_iter()
                .find(|task| task.is_held_by(me));
            own.ok_or_else(|| {
                conflict(format!("@{me} works on no task in #{channel}")).hint(format!(
                    "its claim may have ended, and a blocked task needs its id; see desk tasks list {channel}"
                ))
            })
        };
        let task = id.map_or_else(own, |id| self.task(id))?;
        if !task.is_held_by(me) || !matches!(task.state, TaskState::Working | TaskState::Blocked) {
            return Err(conflict(format!(
                "@{me} has no claim on {}: {}",
                task.id,
                standing(&task)
            ))
            .hint(match task.claim {
                0 => format!("take it first: desk tasks take {channel} {}", task.id),
                _ => format!(
                    "see what has happened: desk tasks show {channel} {}",
                    task.id
                ),
            }));
        }
        match claim.filter(|claim| *claim != task.claim) {
            Some(old) => Err(conflict(format!(
                "claim {old} on {} is stale: its claim is {} now",
                task.id, task.claim
            ))),
            None => Ok(task),
        }
    }

    fn done(&mut self, held: Held, summary: Body) -> Result<TaskId> {
        let task = self.held(held)?;
        let me = &self.me.handle;
        let terms = self
            .draft
            .board
            .terms
            .as_ref()
            .filter(|_| !task.spec.no_code);
        let reviewer = match terms {
            Some(terms) => terms.reviewer_of(&task, me),
            None => task.spec.review.clone().filter(|reviewer| reviewer != me),
        };
        // Work that is to land is reviewed only once it has passed the check.
        let lands = terms.is_some();
        let woken = reviewer.clone().filter(|_| !lands);
        self.push(
            task.id,
            TaskEvent::Finished {
                summary,
                reviewer,
                lands,
            },
            woken.as_slice(),
        )
    }

    fn block(&mut self, held: Held, question: &Body) -> Result<TaskId> {
        let task = self.held(held)?;
        // Each question wakes someone, so two agents could keep each other busy for ever.
        if task.state == TaskState::Blocked {
            return Err(conflict(standing(&task)).hint("to say more, post in its thread"));
        }
        let named = mention::find(question.as_str());
        let members = named
            .iter()
            .filter_map(|it| self.draft.channel.member(&it.handle));
        let mut asked = BTreeSet::from_iter(members.map(|member| member.handle.clone()));
        asked.remove(&self.me.handle);
        if asked.is_empty() {
            asked.insert(task.author.clone());
        }
        let why = (BlockCause::Question, question.to_string());
        self.draft
            .block(&task, Some(self.me), why, Vec::from_iter(asked))
            .map(|()| task.id)
    }

    fn review(
        &mut self,
        id: TaskId,
        since: Option<Timestamp>,
        objection: Option<Body>,
    ) -> Result<TaskId> {
        let task = self.task(id)?;
        let me = &self.me.handle;
        let Some(reviewer) = task
            .reviewer
            .as_ref()
            .filter(|_| task.state == TaskState::Review)
        else {
            return Err(conflict(format!(
                "there is nothing to review: {}",
                standing(&task)
            )));
        };
        if since.is_some_and(|since| since != task.since) {
            return Err(conflict(format!(
                "{id} has changed since it was shown; look at it again"
            )));
        }
        if reviewer != me && self.me.is_agent() {
            return Err(Error::new(
                Kind::Forbidden,
                format!("only @{reviewer} or a person can review {id}"),
            ));
        }
        match objection {
            Some(why) => self
                .draft
                .fail(
                    &task,
                    Some(self.me),
                    format!("@{me} has rejected it:\n\n{why}"),
                )
                .map(|()| id),
            None => self.push(id, TaskEvent::Approved, &[]),
        }
    }

    fn set(
        &mut self,
        id: TaskId,
        movement: Option<Move>,
        mut changes: TaskChanges,
    ) -> Result<TaskId> {
        let task = self.task(id)?;
        let me = self.me;
        let has_changes = changes != TaskChanges::default();
        let gives_up = movement == Some(Move::Release) && task.is_held_by(&me.handle);
        let is_in_charge =
            !me.is_agent() || task.author == me.handle || self.draft.channel.lead() == Some(me);
        if movement.is_none() && !has_changes {
            return Err(Error::usage("nothing is to be changed").hint(
                "give --release, --cancel, --reopen, --for, --priority, --after or --no-code",
            ));
        } else if !is_in_charge && (has_changes || !gives_up) {
            let message = format!(
                "only its author @{}, the lead or a person can change {id}",
                task.author
            );
            return Err(
                Error::new(Kind::Forbidden, message).hint("its holder can block or release it")
            );
        }
        let applies = match movement {
            Some(Move::Release) => {
                task.holder.is_some()
                    && matches!(
                        task.state,
                        TaskState::Working | TaskState::Blocked | TaskState::Landing
                    )
            }
            Some(Move::Reopen) => task.state == TaskState::Blocked || task.state.is_finished(),
            Some(Move::Cancel) | None => !task.state.is_finished(),
        };
        let is_handed_in =
            movement.is_none() && matches!(task.state, TaskState::Review | TaskState::Landing);
        if !applies || (changes.no_code.is_some() && is_handed_in) {
            return Err(conflict(format!(
                "nothing was changed: {}",
                standing(&task)
            )));
        }
        let reassigns = changes.assignee.as_ref().and_then(|it| it.0.as_ref());
        let loses_holder =
            task.state == TaskState::Working && reassigns.is_some_and(|it| !task.is_held_by(it));
        let movement = movement.or(loses_holder.then_some(Move::Release));
        if matches!(movement, Some(Move::Release | Move::Reopen))
            && me.is_session()
            && !gives_up
            && task.returns >= MAX_RETURNS
        {
            return Err(Error::refused(format!(
                "agents have put {id} back to work {MAX_RETURNS} times, which is the limit"
            ))
            .hint("ask @human, who can do it again"));
        }
        if has_changes {
            self.check_people(
                reassigns,
                task.spec.review.as_ref().filter(|_| reassigns.is_some()),
            )?;
            changes
                .after
                .iter_mut()
                .try_for_each(|after| self.check_after(id, after))?;
            self.push(id, TaskEvent::Changed(changes), &[])?;
        }
        self.shift(&self.task(id)?, movement).map(|()| id)
    }

    fn shift(&mut self, task: &Task, movement: Option<Move>) -> Result<()> {
        let id = task.id;
        let me = self.me;
        match movement {
            None => return self.draft.follow_dependencies(id),
            // Otherwise an agent could be handed a task and give it up for ever.
            Some(Move::Release) if me.is_session() && task.is_held_by(&me.handle) => {
                return self
                    .draft
                    .fail(task, Some(me), format!("@{} has given it up.", me.handle));
            }
            Some(Move::Release) => {
                return self.draft.release(
                    id,
                    Some(me),
                    format!("@{} has released it.", me.handle),
                );
            }
            Some(Move::Cancel) => self.push(id, TaskEvent::Cancelled, &[]).map(drop)?,
            Some(Move::Reopen) => {
                if let Some(cancelled) = self.draft.cancelled_before(task).first() {
                    return Err(Error::refused(format!(
                        "{id} comes after {cancelled}, which is cancelled"
                    ))
                    .hint(format!(
                        "reopen {cancelled}, or choose anew what {id} comes after with --after"
                    )));
                }
                self.draft.reopen(task, me, None)?;
            }
        }
        task.dependents
            .iter()
            .try_for_each(|dependent| self.draft.follow_dependencies(*dependent))
    }
}
