//! One task, and what each step does to it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::event::{BlockCause, TaskEvent, TaskStep};
use crate::protocol::team::Oid;
use crate::protocol::team::task::{Duty, ProjectPath, TaskId, TaskSpec, TaskState};
use crate::protocol::{ChannelName, FileName, Handle, MessageId, Place};

/// The note by which a task has last woken members. It stands until their turns have ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskPrompt {
    pub note: MessageId,
    pub members: Vec<Handle>,
    pub at: Timestamp,
    /// They have had their one reminder.
    pub is_reminder: bool,
    /// How often they have been asked again since.
    pub repeats: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub cause: BlockCause,
    pub text: String,
    pub asked: Vec<Handle>,
    /// A reply counts only if it comes after this note.
    pub note: MessageId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub spec: TaskSpec,
    pub author: Handle,
    pub is_by_agent: bool,
    /// The message with its brief.
    pub thread: MessageId,
    /// The tasks that come after it.
    pub dependents: Vec<TaskId>,
    pub state: TaskState,
    pub since: Timestamp,
    /// Who works on it, has asked its question, or has done it.
    pub holder: Option<Handle>,
    /// The last holder whose attempt failed. Another member is tried first.
    pub failed_by: Option<Handle>,
    pub claim: u32,
    /// It has come back to a holder that cannot be woken, and `take` is to tell that holder so.
    pub is_handed_back: bool,
    pub attempts: u32,
    /// How often agents have put it back to work since a person last did.
    pub returns: u32,
    pub cue: Option<TaskPrompt>,
    pub block: Option<Block>,
    pub summary: Option<String>,
    /// What went wrong last, or how its question was answered.
    pub setback: Option<String>,
    /// The note of the step by which its holder got it.
    pub taken: Option<MessageId>,
    /// Who is to review what its holder has finished, and who has.
    pub reviewer: Option<Handle>,
    pub approval: Option<Handle>,
    pub snapshot: Option<Oid>,
    pub commit: Option<Oid>,
    /// Why desk cannot make its worktree ready, or land it.
    pub hold: Option<String>,
    /// The tasks whose conflicts with it have been told of. `None` is the target.
    pub clashes: Vec<Option<TaskId>>,
    pub warning: Option<String>,
    /// How often it has come back with a conflict, and the files of the last.
    pub conflicts: (u32, Vec<ProjectPath>),
}

impl Task {
    pub(super) fn new(step: &TaskStep, spec: &TaskSpec, at: Timestamp) -> Self {
        Self {
            id: step.task,
            spec: spec.clone(),
            author: step.by.clone(),
            is_by_agent: step.is_by_agent,
            thread: step.note.clone(),
            dependents: Vec::new(),
            state: TaskState::Open,
            since: at,
            holder: None,
            failed_by: None,
            claim: 0,
            is_handed_back: false,
            attempts: 0,
            returns: 0,
            cue: None,
            block: None,
            summary: None,
            setback: None,
            taken: None,
            reviewer: None,
            approval: None,
            snapshot: None,
            commit: None,
            hold: None,
            clashes: Vec::new(),
            warning: None,
            conflicts: Default::default(),
        }
    }

    pub fn file(&self) -> FileName {
        FileName::Thread(self.thread.clone())
    }

    pub fn place_of(&self, cue: &TaskPrompt) -> Place {
        Place::new(&self.file(), &cue.note)
    }

    pub fn is_held_by(&self, member: &Handle) -> bool {
        self.holder.as_ref() == Some(member)
    }

    /// Whether it is at the same point of the same claim.
    pub fn stands_as(&self, then: &Self) -> bool {
        (self.state, &self.taken, &self.snapshot) == (then.state, &then.taken, &then.snapshot)
    }

    /// The ref that has its work. A channel that is made anew reuses ids, but no thread.
    pub fn work_ref(&self, channel: &ChannelName) -> String {
        format!(
            "refs/desk/{channel}/{}-{:06x}",
            self.id,
            self.thread.digest() >> 40
        )
    }

    /// What a worktree must be made ready for, before its holder or its reviewer is woken.
    pub fn purpose(&self) -> Option<String> {
        match self.state {
            TaskState::Working => self.taken.as_ref().map(ToString::to_string),
            TaskState::Review => self.snapshot.as_ref().map(ToString::to_string),
            _ => None,
        }
    }

    pub fn is_blocked_by(&self, cause: BlockCause) -> bool {
        self.block
            .as_ref()
            .is_some_and(|block| block.cause == cause)
    }

    /// Whether a member may be its holder. Nobody reviews their own work.
    pub fn may_go_to(&self, member: &Handle) -> bool {
        let is_reviewer = self.spec.review.as_ref() == Some(member) && !member.is_human();
        !is_reviewer
            && self
                .spec
                .assignee
                .as_ref()
                .is_none_or(|only| only == member)
    }

    /// Tasks that keep conflicting in one file take turns, or each landing would send all the others back.
    fn paths(&self) -> impl Iterator<Item = &ProjectPath> {
        let (count, files) = &self.conflicts;
        self.spec
            .paths
            .iter()
            .chain(files.iter().filter(|_| *count > 1))
    }

    /// A task under way whose paths overlap its own.
    pub fn rival(&self, working: &[Self]) -> Option<TaskId> {
        let overlaps = |other: &&Self| {
            other
                .paths()
                .any(|path| self.paths().any(|own| own.overlaps(path)))
        };
        working
            .iter()
            .filter(|other| other.id != self.id)
            .find(overlaps)
            .map(|other| other.id)
    }

    /// What its cue asks for.
    pub fn duty(&self) -> Duty {
        match self.state {
            TaskState::Review => Duty::Review,
            TaskState::Blocked => Duty::Question,
            _ => Duty::Work,
        }
    }

    /// The agents that have been woken, and that can move it.
    pub fn awaited(&self) -> impl Iterator<Item = &Handle> {
        let can_move = |member: &&Handle| {
            self.block
                .as_ref()
                .is_none_or(|block| block.asked.contains(member))
        };
        self.cue
            .iter()
            .flat_map(|cue| &cue.members)
            .filter(can_move)
    }

    pub(super) fn apply(&mut self, step: &TaskStep, at: Timestamp) {
        let mut is_reminder = false;
        let mut repeats = 0;
        let state = match &step.deed {
            TaskEvent::Added { .. } | TaskEvent::Reported { .. } | TaskEvent::Noted { .. } => {
                return;
            }
            TaskEvent::Held { why } => return self.hold.clone_from(why),
            TaskEvent::Clashed { other, text } => {
                self.clashes.push(*other);
                self.warning = Some(text.clone());
                if let Some(cue) = self.cue.as_mut().filter(|_| !step.wakes.is_empty()) {
                    (cue.note, cue.at) = (step.note.clone(), at);
                }
                return;
            }
            TaskEvent::Pinned { snapshot } => {
                (self.snapshot, self.hold) = (Some(snapshot.clone()), None);
                self.state
            }
            TaskEvent::Referred { reviewer, .. } => {
                self.reviewer = Some(reviewer.clone());
                TaskState::Review
            }
            TaskEvent::Landed { commit, .. } => {
                self.commit = Some(commit.clone());
                TaskState::Done
            }
            TaskEvent::Changed(changes) => {
                let spec = &mut self.spec;
                spec.priority = changes.priority.unwrap_or(spec.priority);
                spec.no_code = changes.no_code.unwrap_or(spec.no_code);
                if let Some(assignee) = &changes.assignee {
                    spec.assignee.clone_from(&assignee.0);
                }
                if let Some(after) = &changes.after {
                    spec.after.clone_from(after);
                }
                return;
            }
            TaskEvent::Taken { holder, claim } => {
                (self.holder, self.claim) = (Some(holder.clone()), *claim);
                (self.taken, self.hold) = (Some(step.note.clone()), None);
                self.is_handed_back = step.by != *holder && step.wakes.is_empty();
                TaskState::Working
            }
            TaskEvent::Prompted {
                is_reminder: is_new,
                ..
            } => {
                is_reminder = *is_new || self.cue.as_ref().is_some_and(|cue| cue.is_reminder);
                repeats = self
                    .cue
                    .as_ref()
                    .map_or(0, |cue| cue.repeats.saturating_add(1));
                self.state
            }
            TaskEvent::Released {
                why,
                costs_attempt,
                conflicts,
            } => {
                if !conflicts.is_empty() {
                    self.conflicts = (self.conflicts.0.saturating_add(1), conflicts.clone());
                }
                let holder = self.holder.take();
                if *costs_attempt {
                    (self.attempts, self.failed_by) = (self.attempts.saturating_add(1), holder);
                } else {
                    self.count_return(step);
                }
                self.setback = Some(why.clone());
                TaskState::Open
            }
            TaskEvent::Blocked { cause, text, asked } => {
                let text = text.clone();
                let asked = asked.clone();
                let note = step.note.clone();
                self.block = Some(Block {
                    cause: *cause,
                    text,
                    asked,
                    note,
                });
                TaskState::Blocked
            }
            TaskEvent::Reopened { answer } => {
                self.count_return(step);
                if self.is_blocked_by(BlockCause::Attempts) || self.state.is_finished() {
                    self.attempts = 0;
                }
                if let (Some(block), Some(answer)) = (&self.block, answer) {
                    let why = &block.text;
                    let by = &step.by;
                    self.setback =
                        Some(format!("It was blocked: {why}\n\n@{by} replied: {answer}"));
                }
                self.holder = None;
                TaskState::Open
            }
            TaskEvent::Escalated { .. } => self.state,
            TaskEvent::Finished {
                summary,
                reviewer,
                lands,
            } => {
                (self.summary, self.reviewer) = (Some(summary.to_string()), reviewer.clone());
                match reviewer {
                    _ if *lands => TaskState::Landing,
                    Some(_) => TaskState::Review,
                    None => TaskState::Done,
                }
            }
            TaskEvent::Approved => {
                self.approval = self.reviewer.clone();
                if self.snapshot.is_some() {
                    TaskState::Landing
                } else {
                    TaskState::Done
                }
            }
            TaskEvent::Cancelled => {
                self.holder = None;
                TaskState::Cancelled
            }
        };
        if std::mem::replace(&mut self.state, state) != state {
            (self.since, self.hold, self.warning) = (at, None, None);
        }
        if matches!(state, TaskState::Open | TaskState::Cancelled) {
            (self.snapshot, self.approval, self.commit) = (None, None, None);
        }
        self.block.take_if(|_| state != TaskState::Blocked);
        self.setback.take_if(|_| state.is_finished());
        let cue = TaskPrompt {
            note: step.note.clone(),
            members: step.wakes.clone(),
            at,
            is_reminder,
            repeats,
        };
        self.cue = Some(cue).filter(|cue| !cue.members.is_empty());
    }

    fn count_return(&mut self, step: &TaskStep) {
        if step.is_by_agent {
            self.returns = self.returns.saturating_add(1);
        } else if step.by != Handle::desk() {
            self.returns = 0;
        }
    }
}
