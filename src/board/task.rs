//! One task, and what each step does to it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::event::{BlockCause, HoldCause, Request, TaskEvent, TaskStep};
use crate::protocol::hold::Hold;
use crate::protocol::team::Oid;
use crate::protocol::team::task::{Duty, ProjectPath, TaskChanges, TaskId, TaskSpec, TaskState};
use crate::protocol::{ChannelName, FileName, Handle, MessageId, Place, text};

/// The note by which a task has last woken members. It stays until the task moves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskPrompt {
    pub note: MessageId,
    pub members: Vec<Handle>,
    pub at: Timestamp,
    /// The members have had their one reminder.
    pub is_reminder: bool,
    /// How often the members have been prompted again since the task last moved.
    pub repeats: u32,
}

/// Why a task is blocked, and who can unblock it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub cause: BlockCause,
    pub text: String,
    pub asked: Vec<Handle>,
    /// A reply counts only if it comes after this note.
    pub note: MessageId,
}

/// Why desk cannot prepare a task's worktree, or cannot land its work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskHold {
    pub cause: HoldCause,
    pub why: String,
}

impl TaskHold {
    pub fn workspace(why: String) -> Self {
        let cause = HoldCause::Workspace;
        Self { cause, why }
    }
}

impl From<&TaskHold> for Hold {
    fn from(hold: &TaskHold) -> Self {
        let reason = text::without_output(&hold.why).to_owned();
        match hold.cause {
            HoldCause::Workspace => Self::Workspace { reason },
            HoldCause::RedTarget => Self::RedTarget { reason },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub spec: TaskSpec,
    pub author: Handle,
    /// The task's author has a session, so the limits on agents count this task.
    pub is_by_agent: bool,
    pub request: Request,
    /// In a request's first task: how often one of the request's tasks has been done, or a person
    /// has acted on one.
    pub request_progress: u32,
    /// A person has chosen the reviewer in `spec`.
    pub is_review_by_person: bool,
    /// The message that has the task's brief, and whose thread has its notes.
    pub thread: MessageId,
    /// The tasks that come after this one.
    pub dependents: Vec<TaskId>,
    pub state: TaskState,
    pub added_at: Timestamp,
    /// When the task came into its state.
    pub since: Timestamp,
    /// The member that works on the task, has blocked it, or has finished it.
    pub holder: Option<Handle>,
    /// The last holder whose attempt failed. Another member is tried first.
    pub failed_by: Option<Handle>,
    /// How often the task has been taken. A command that names an older claim is refused.
    pub claim: u32,
    /// The task has come back to a holder that cannot be woken. That holder's next `take` gets it.
    pub is_handed_back: bool,
    /// How many attempts have failed.
    pub attempts: u32,
    /// How often agents have put the task back to work since a person last did.
    pub returns: u32,
    pub prompt: Option<TaskPrompt>,
    pub block: Option<Block>,
    /// What the holder said of its work when it finished.
    pub summary: Option<String>,
    /// What the next holder is told: what went wrong last, or how a question was answered.
    pub feedback: Option<String>,
    /// The note of the step by which the holder got the task.
    pub taken: Option<MessageId>,
    /// Who is to review the finished work.
    pub reviewer: Option<Handle>,
    /// Who has approved the finished work.
    pub approval: Option<Handle>,
    /// The finished work, as it is checked, reviewed and landed.
    pub snapshot: Option<Oid>,
    /// The commit with which the work has landed on the target.
    pub commit: Option<Oid>,
    pub hold: Option<TaskHold>,
    /// The tasks whose conflicts with this one have been announced. `None` stands for the target.
    pub clashes: Vec<Option<TaskId>>,
    /// The text of the last such announcement, until the task's state changes.
    pub warning: Option<String>,
    /// How often the task has come back with a conflict.
    pub conflict_count: u32,
    /// The files of the last such conflict.
    pub conflict_files: Vec<ProjectPath>,
}

impl Task {
    pub(super) fn new(
        step: &TaskStep,
        spec: &TaskSpec,
        part_of: Option<&Request>,
        at: Timestamp,
    ) -> Self {
        let request = part_of.cloned().unwrap_or_else(|| Request {
            first: step.task,
            reports_to: step.is_by_agent.then(|| step.by.clone()),
        });
        Self {
            request,
            request_progress: 0,
            is_review_by_person: step.by.is_human(),
            id: step.task,
            spec: spec.clone(),
            author: step.by.clone(),
            is_by_agent: step.is_by_agent,
            thread: step.note.clone(),
            dependents: Vec::new(),
            state: TaskState::Open,
            added_at: at,
            since: at,
            holder: None,
            failed_by: None,
            claim: 0,
            is_handed_back: false,
            attempts: 0,
            returns: 0,
            prompt: None,
            block: None,
            summary: None,
            feedback: None,
            taken: None,
            reviewer: None,
            approval: None,
            snapshot: None,
            commit: None,
            hold: None,
            clashes: Vec::new(),
            warning: None,
            conflict_count: 0,
            conflict_files: Vec::new(),
        }
    }

    /// The file of the task's thread.
    pub fn file(&self) -> FileName {
        FileName::Thread(self.thread.clone())
    }

    /// Where the note of `prompt` is: in the task's thread.
    pub fn place_of(&self, prompt: &TaskPrompt) -> Place {
        Place::new(&self.file(), &prompt.note)
    }

    pub fn is_held_by(&self, member: &Handle) -> bool {
        self.holder.as_ref() == Some(member)
    }

    pub(super) fn was_ever_taken(&self) -> bool {
        self.claim > 0
    }

    pub fn is_worked_on_by(&self, member: &Handle) -> bool {
        self.state == TaskState::Working && self.is_held_by(member)
    }

    /// Whether the task has the same state, claim and snapshot as an earlier copy of it.
    pub fn is_unchanged_from(&self, earlier: &Self) -> bool {
        self.state == earlier.state
            && self.taken == earlier.taken
            && self.snapshot == earlier.snapshot
    }

    /// The git ref that has the task's work. A channel that is made anew uses the same task ids
    /// again, so the ref also has a hash of the task's thread.
    pub fn work_ref(&self, channel: &ChannelName) -> String {
        // The top 24 bits make six hex digits.
        let thread = self.thread.digest() >> 40;
        format!("refs/desk/{channel}/{}-{thread:06x}", self.id)
    }

    /// Names the claim or the review that a worktree must be prepared for, before its member is
    /// woken.
    pub fn purpose(&self) -> Option<String> {
        match self.state {
            TaskState::Working => self.taken.as_ref().map(ToString::to_string),
            TaskState::Review => self.snapshot.as_ref().map(ToString::to_string),
            _ => None,
        }
    }

    /// A task is warned once of the target, and once of other tasks, however many there are.
    pub fn is_warned_of(&self, other: Option<TaskId>) -> bool {
        let mut clashes = self.clashes.iter();
        clashes.any(|clash| clash.is_some() == other.is_some())
    }

    pub fn is_blocked_by(&self, cause: BlockCause) -> bool {
        self.block
            .as_ref()
            .is_some_and(|block| block.cause == cause)
    }

    /// The reviewer that the task was added with, unless that is `holder` itself.
    pub(super) fn reviewer_other_than(&self, holder: &Handle) -> Option<Handle> {
        let reviewer = self.spec.review.clone();
        reviewer.filter(|reviewer| reviewer != holder)
    }

    /// Whether the two tasks must not be under way together.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.claimed_paths()
            .any(|own| other.claimed_paths().any(|theirs| own.overlaps(theirs)))
    }

    /// The paths that the task was added with. From its second conflict on, the files of the last
    /// conflict count too. Tasks that keep conflicting in a file thus take turns, where each
    /// landing would otherwise send all the others back.
    fn claimed_paths(&self) -> impl Iterator<Item = &ProjectPath> {
        let contested: &[ProjectPath] = if self.conflict_count > 1 {
            &self.conflict_files
        } else {
            &[]
        };
        self.spec.paths.iter().chain(contested)
    }

    /// What the task's prompt asks for.
    pub fn duty(&self) -> Duty {
        match self.state {
            TaskState::Review => Duty::Review,
            TaskState::Blocked => Duty::Question,
            _ => Duty::Work,
        }
    }

    /// When the holder was last prompted, or else when it took the task.
    pub fn prompted_at(&self) -> Timestamp {
        self.prompt.as_ref().map_or(self.since, |prompt| prompt.at)
    }

    pub fn was_reminded(&self) -> bool {
        self.prompt
            .as_ref()
            .is_some_and(|prompt| prompt.is_reminder)
    }

    /// The agents that the task's prompt has woken.
    pub fn prompted_members(&self) -> &[Handle] {
        match &self.prompt {
            Some(prompt) => &prompt.members,
            None => &[],
        }
    }

    /// The agents that have been woken and can move the task. A blocked task's author is woken even
    /// if it is not asked.
    pub fn awaited(&self) -> impl Iterator<Item = &Handle> {
        self.prompted_members()
            .iter()
            .filter(|member| match &self.block {
                Some(block) => block.asked.contains(member),
                None => true,
            })
    }

    pub fn awaits(&self, member: &Handle) -> bool {
        self.awaited().any(|awaited| awaited == member)
    }

    pub(super) fn apply(&mut self, step: &TaskStep, at: Timestamp) {
        let Some(state) = self.apply_event(step, at) else {
            return;
        };
        self.enter(state, at);
        self.prompt = self.next_prompt(step, at);
    }

    /// Returns the task's state after a step that moves it or prompts again. Any other step leaves
    /// the state and the prompt as they are, and returns `None`.
    fn apply_event(&mut self, step: &TaskStep, at: Timestamp) -> Option<TaskState> {
        match &step.event {
            TaskEvent::Added { .. }
            | TaskEvent::Reworded
            | TaskEvent::Reported { .. }
            | TaskEvent::Noted { .. } => None,
            TaskEvent::Changed(changes) => {
                self.change(changes, &step.by);
                None
            }
            TaskEvent::Held { why, cause } => {
                self.hold = why.clone().map(|why| TaskHold { cause: *cause, why });
                None
            }
            TaskEvent::Clashed { other, text } => {
                self.note_clash(*other, text, step, at);
                None
            }
            TaskEvent::Prompted { .. } | TaskEvent::Escalated { .. } => Some(self.state),
            TaskEvent::Taken { holder, claim } => Some(self.take(holder, *claim, step)),
            TaskEvent::Released {
                is_excused: true, ..
            } => {
                self.holder = None;
                Some(TaskState::Open)
            }
            TaskEvent::Released {
                why,
                costs_attempt,
                conflicts,
                ..
            } => Some(self.release(why, *costs_attempt, conflicts, step)),
            TaskEvent::Blocked { cause, text, asked } => {
                self.block = Some(Block {
                    cause: *cause,
                    text: text.clone(),
                    asked: asked.clone(),
                    note: step.note.clone(),
                });
                Some(TaskState::Blocked)
            }
            TaskEvent::Reopened { answer, why } => {
                if let Some(why) = why {
                    self.feedback = Some(format!("@{} has reopened it: {why}", step.by));
                }
                Some(self.reopen(answer.as_deref(), step))
            }
            TaskEvent::Finished {
                summary,
                reviewer,
                lands,
            } => {
                self.summary = Some(summary.to_string());
                self.reviewer.clone_from(reviewer);
                match reviewer {
                    _ if *lands => Some(TaskState::Landing),
                    Some(_) => Some(TaskState::Review),
                    None => Some(TaskState::Done),
                }
            }
            TaskEvent::Pinned { snapshot } => {
                self.snapshot = Some(snapshot.clone());
                self.hold = None;
                Some(self.state)
            }
            TaskEvent::Referred { reviewer, .. } => {
                self.reviewer = Some(reviewer.clone());
                Some(TaskState::Review)
            }
            TaskEvent::Approved => Some(self.approve()),
            TaskEvent::Landed { commit, .. } => {
                self.commit = Some(commit.clone());
                Some(TaskState::Done)
            }
            TaskEvent::Cancelled => {
                self.holder = None;
                Some(TaskState::Cancelled)
            }
        }
    }

    fn change(&mut self, changes: &TaskChanges, by: &Handle) {
        if let Some(reviewer) = &changes.review {
            self.spec.review.clone_from(&reviewer.0);
            self.is_review_by_person = by.is_human();
        }
        if let Some(priority) = changes.priority {
            self.spec.priority = priority;
        }
        if let Some(no_code) = changes.no_code {
            self.spec.no_code = no_code;
        }
        if let Some(assignee) = &changes.assignee {
            self.spec.assignee.clone_from(&assignee.0);
        }
        if let Some(after) = &changes.after {
            self.spec.after.clone_from(after);
        }
    }

    fn note_clash(&mut self, other: Option<TaskId>, text: &str, step: &TaskStep, at: Timestamp) {
        self.clashes.push(other);
        self.warning = Some(text.to_owned());
        // The warning wakes the holder, so its turn is the one that is watched from now on.
        if !step.wakes.is_empty()
            && let Some(prompt) = &mut self.prompt
        {
            prompt.note = step.note.clone();
            prompt.at = at;
        }
    }

    fn take(&mut self, holder: &Handle, claim: u32, step: &TaskStep) -> TaskState {
        self.holder = Some(holder.clone());
        self.claim = claim;
        self.taken = Some(step.note.clone());
        self.hold = None;
        // desk has given the task to a member that it could not wake, such as a script.
        self.is_handed_back = step.by != *holder && step.wakes.is_empty();
        TaskState::Working
    }

    fn approve(&mut self) -> TaskState {
        self.approval = self.reviewer.clone();
        // Only work with a snapshot has anything to land.
        match self.snapshot {
            Some(_) => TaskState::Landing,
            None => TaskState::Done,
        }
    }

    fn release(
        &mut self,
        why: &str,
        costs_attempt: bool,
        conflicts: &[ProjectPath],
        step: &TaskStep,
    ) -> TaskState {
        if !conflicts.is_empty() {
            self.conflict_count = self.conflict_count.saturating_add(1);
            self.conflict_files = conflicts.to_vec();
        }
        let holder = self.holder.take();
        if costs_attempt {
            self.attempts = self.attempts.saturating_add(1);
            self.failed_by = holder;
        } else {
            self.update_returns(step);
        }
        self.feedback = Some(why.to_owned());
        TaskState::Open
    }

    fn reopen(&mut self, answer: Option<&str>, step: &TaskStep) -> TaskState {
        self.update_returns(step);
        // A task that has run out of attempts, or was finished, starts again with all of them.
        if self.is_blocked_by(BlockCause::Attempts) || self.state.is_finished() {
            self.attempts = 0;
        }
        if let Some(block) = &self.block
            && let Some(answer) = answer
        {
            let why = &block.text;
            let by = &step.by;
            self.feedback = Some(format!("It was blocked: {why}\n\n@{by} replied: {answer}"));
        }
        self.holder = None;
        TaskState::Open
    }

    /// Counts a step that puts the task back to work. An agent's step adds one, and the step of a
    /// person or a script resets the count. desk's own steps leave it alone.
    fn update_returns(&mut self, step: &TaskStep) {
        if step.is_by_agent {
            self.returns = self.returns.saturating_add(1);
        } else if step.by != Handle::desk() {
            self.returns = 0;
        }
    }

    /// Sets the state, and clears whatever has no meaning in it.
    fn enter(&mut self, state: TaskState, at: Timestamp) {
        if self.state != state {
            self.state = state;
            self.since = at;
            self.hold = None;
            self.warning = None;
        }
        if matches!(state, TaskState::Open | TaskState::Cancelled) {
            self.snapshot = None;
            self.approval = None;
            self.commit = None;
        }
        if state != TaskState::Blocked {
            self.block = None;
        }
        if state.is_finished() {
            self.feedback = None;
        }
    }

    /// The task's prompt after `step`, or `None` if the step wakes nobody. A repeated prompt keeps
    /// the count of repeats, and remembers that the reminder has been used.
    fn next_prompt(&self, step: &TaskStep, at: Timestamp) -> Option<TaskPrompt> {
        if step.wakes.is_empty() {
            return None;
        }
        let mut prompt = TaskPrompt {
            note: step.note.clone(),
            members: step.wakes.clone(),
            at,
            is_reminder: false,
            repeats: 0,
        };
        if let TaskEvent::Prompted { is_reminder, .. } = step.event {
            prompt.is_reminder = is_reminder || self.was_reminded();
            if let Some(last) = &self.prompt {
                prompt.repeats = last.repeats.saturating_add(1);
            }
        }
        Some(prompt)
    }
}
