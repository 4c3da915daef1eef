//! Tasks, as callers name them, ask for them and see them.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Oid;
use crate::protocol::hold_view::HoldView;
use crate::protocol::{Body, ChannelName, Handle, Line, MessageId, text};
use crate::{Error, Result};

/// A task's name in its channel: `t1`, `t2` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(NonZeroU32);

impl TaskId {
    /// The id of the task that has `index` tasks before it.
    pub fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(u32::try_from(index).unwrap_or(u32::MAX)))
    }

    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    /// Formats ids as `t1, t2`, and names only the first few of many.
    pub fn list(ids: &[Self]) -> String {
        const MAX_NAMED: usize = 8;
        let named: Vec<String> = ids.iter().take(MAX_NAMED).map(Self::to_string).collect();
        let named = named.join(", ");
        match ids.len().saturating_sub(MAX_NAMED) {
            0 => named,
            more => format!("{named} and {more} more"),
        }
    }
}

impl FromStr for TaskId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(digits) = text.strip_prefix('t')
            && digits.bytes().all(|byte| byte.is_ascii_digit())
            && let Ok(number) = digits.parse()
        {
            return Ok(Self(number));
        }
        let text = text::excerpt(text, 80);
        Err(Error::usage(format!(
            "\"{text}\" is not a task's id: ids look like t1"
        )))
    }
}

/// A task's id as a caller gives it: `t1`, or with its channel as desk prints it, `shop/t1`.
#[derive(Clone, Debug)]
pub struct TaskRef {
    pub channel: Option<ChannelName>,
    pub id: TaskId,
}

impl TaskRef {
    /// Fails if the task is in another channel.
    pub fn id_in(&self, channel: &ChannelName) -> Result<TaskId> {
        match &self.channel {
            Some(own) if own != channel => Err(Error::usage(format!(
                "{own}/{} is no task of #{channel}",
                self.id
            ))),
            _ => Ok(self.id),
        }
    }

    pub fn ids_in(tasks: &[Self], channel: &ChannelName) -> Result<Vec<TaskId>> {
        tasks.iter().map(|task| task.id_in(channel)).collect()
    }
}

impl FromStr for TaskRef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((channel, id)) = text.split_once('/') else {
            return Ok(Self {
                channel: None,
                id: text.parse()?,
            });
        };
        Ok(Self {
            channel: Some(channel.parse()?),
            id: id.parse()?,
        })
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t{}", self.0)
    }
}

impl Serialize for TaskId {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() {
            out.collect_str(self)
        } else {
            self.0.serialize(out)
        }
    }
}

impl<'de> Deserialize<'de> for TaskId {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        if input.is_human_readable() {
            String::deserialize(input)?
                .parse()
                .map_err(de::Error::custom)
        } else {
            NonZeroU32::deserialize(input).map(Self)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    Open,
    Working,
    Blocked,
    Review,
    Landing,
    Done,
    Cancelled,
}

impl TaskState {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Cancelled)
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A file or a folder in a project, with no `.` or `..` in it. The empty one is the whole project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ProjectPath(String);

crate::protocol::string_type::string_type!(ProjectPath);

impl ProjectPath {
    pub fn overlaps(&self, other: &Self) -> bool {
        let own = std::path::Path::new(&self.0);
        let other = std::path::Path::new(&other.0);
        own.starts_with(other) || other.starts_with(own)
    }
}

impl FromStr for ProjectPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let line: Line = text.parse()?;
        let mut parts: Vec<&str> = line.as_str().split('/').collect();
        parts.retain(|part| !matches!(*part, "" | "."));
        if text.starts_with('/') || parts.contains(&"..") {
            return Err(
                Error::refused(format!("\"{line}\" is not a path inside the project"))
                    .hint("give it from the project's root, as in src/api"),
            );
        }
        if text.contains('*') {
            return Err(
                Error::refused(format!("\"{line}\" is a pattern, and no path"))
                    .hint("name a folder or a file, as in src/api"),
            );
        }
        Ok(Self(parts.join("/")))
    }
}

/// What is said of a task when it is added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskSpec {
    pub title: Line,
    /// The tasks that must be done first.
    pub after: Vec<TaskId>,
    /// The only member who may take it.
    #[serde(rename = "for")]
    pub assignee: Option<Handle>,
    /// A task with a higher number is taken first.
    pub priority: i32,
    /// Tasks whose paths overlap are not worked on together.
    pub paths: Vec<ProjectPath>,
    /// It changes no files.
    pub no_code: bool,
    pub review: Option<Handle>,
    /// A channel accepts one task for each key.
    pub key: Option<Line>,
    /// The task is not added while the last one of this name is unfinished.
    #[serde(rename = "unlessOpen")]
    pub name: Option<Line>,
    /// The name of the plan that it is an item of.
    pub plan: Option<Line>,
}

/// The parts of a task's spec that can be changed. `None` leaves a part as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskChanges {
    #[serde(rename = "for")]
    pub assignee: Option<Assignee>,
    pub priority: Option<i32>,
    pub after: Option<Vec<TaskId>>,
    #[serde(rename = "noCode")]
    pub no_code: Option<bool>,
    pub review: Option<Reviewer>,
}

/// A task's new title, its new brief, or both. These are kept in the message that added the task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rewording {
    pub title: Option<Line>,
    pub brief: Option<Body>,
}

impl Rewording {
    pub fn is_empty(&self) -> bool {
        self.title.is_none() && self.brief.is_none()
    }
}

/// All that `desk tasks set` asks for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskUpdate {
    #[serde(rename = "move")]
    pub movement: Option<Move>,
    /// Why the task is reopened. Its next holder is told.
    #[serde(default)]
    pub why: Option<Body>,
    #[serde(flatten)]
    pub changes: TaskChanges,
    #[serde(flatten)]
    pub rewording: Rewording,
}

impl From<Move> for TaskUpdate {
    fn from(movement: Move) -> Self {
        Self {
            movement: Some(movement),
            ..Self::default()
        }
    }
}

impl TaskChanges {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The member that the task is to be reserved for, if one is named.
    pub fn new_assignee(&self) -> Option<&Handle> {
        self.assignee.as_ref()?.0.as_ref()
    }
}

/// Who may take a task: one member, or with `None` anyone. As text, a handle or `anyone`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Assignee(pub Option<Handle>);

impl FromStr for Assignee {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A member who is called anyone is written with its @.
        if matches!(text, "" | "anyone") {
            Ok(Self(None))
        } else {
            text.parse().map(Some).map(Self)
        }
    }
}

impl TryFrom<String> for Assignee {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Assignee> for String {
    fn from(Assignee(member): Assignee) -> Self {
        member.map_or("anyone".into(), |handle| format!("@{handle}"))
    }
}

/// Who must approve a task: one member, or with `None` nobody. As text, a handle or `none`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Reviewer(pub Option<Handle>);

impl FromStr for Reviewer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "none" {
            return Ok(Self(None));
        }
        Ok(Self(Some(text.parse()?)))
    }
}

impl TryFrom<String> for Reviewer {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Reviewer> for String {
    fn from(Reviewer(member): Reviewer) -> Self {
        member.map_or("none".into(), |handle| format!("@{handle}"))
    }
}

/// A change of state that `desk tasks set` can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Move {
    Release,
    Cancel,
    Reopen,
}

impl Move {
    /// Returns the move whose flag was given, if any, and fails if several were. `flags` pairs each
    /// move with whether its flag was given.
    pub fn from_flags(flags: [(Self, bool); 3]) -> Result<Option<Self>> {
        let mut given = flags.into_iter().filter(|(_, is_given)| *is_given);
        let first = given.next();
        if given.next().is_some() {
            return Err(Error::usage("give only one of release, cancel and reopen"));
        }
        Ok(first.map(|(movement, _)| movement))
    }
}

/// Says which task a member means by `done` or `block`. Both parts are optional guards, since the
/// member may have lost its task, or been handed it again, without knowing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ClaimRef {
    pub id: Option<TaskId>,
    /// The number of the claim. A task's first taking is claim 1, and each later one adds 1.
    pub claim: Option<u32>,
}

/// What a member asks of a board.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum TaskCommand {
    Add {
        #[serde(flatten)]
        spec: TaskSpec,
        brief: Option<Body>,
    },
    /// Takes the task `id`, or with no id the first task that is ready.
    Take { id: Option<TaskId> },
    Done {
        #[serde(flatten)]
        held: ClaimRef,
        /// A task that has come back keeps its earlier summary unless this gives another.
        summary: Option<Body>,
    },
    Block {
        #[serde(flatten)]
        held: ClaimRef,
        question: Body,
    },
    Approve {
        id: TaskId,
        /// When the work that the reviewer saw came into review. If this is given, the verdict
        /// cannot apply to newer work that has replaced it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        since: Option<Timestamp>,
    },
    Reject {
        id: TaskId,
        why: Body,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        since: Option<Timestamp>,
    },
    /// Adds a task that undoes one which has landed, and hands it in at once.
    Revert { id: TaskId, why: Option<Body> },
    Set {
        id: TaskId,
        #[serde(flatten)]
        update: TaskUpdate,
    },
}

/// The operation that carries out a command. Its reply is the task as it is afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeTask {
    pub channel: ChannelName,
    #[serde(flatten)]
    pub command: TaskCommand,
    /// An idempotency key. Asking again with the same id changes nothing more.
    pub request: Option<MessageId>,
}

impl ChangeTask {
    pub fn new(channel: ChannelName, command: TaskCommand) -> Self {
        Self {
            channel,
            command,
            request: None,
        }
    }
}

/// What a prompt from the board asks of its reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Duty {
    Work,
    Review,
    /// A task is blocked.
    Question,
    /// The tasks that it added are finished.
    Results,
}

impl fmt::Display for Duty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A task in its public JSON form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskView {
    pub channel: ChannelName,
    pub id: TaskId,
    pub title: String,
    pub state: TaskState,
    pub holder: Option<Handle>,
    pub after: Vec<TaskId>,
    /// Says what will move the task on. A finished task has none.
    pub next: Option<String>,
    /// What must end before it can move.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<HoldView>,
    /// How many attempts have failed.
    pub attempts: u32,
    /// The message under which the task is discussed.
    pub thread: MessageId,
    /// The commit in which its work has landed, if any has.
    pub commit: Option<Oid>,
    /// Where its holder is to work, once that is ready. Only `take` and `show` give it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<std::path::PathBuf>,
    pub ready: bool,
    /// How many times the task has been taken, which is the number of its latest claim.
    pub claim: u32,
    pub author: Handle,
    #[serde(rename = "for")]
    pub assignee: Option<Handle>,
    pub priority: i32,
    pub review: Option<Handle>,
    pub paths: Vec<ProjectPath>,
    pub no_code: bool,
    pub summary: Option<String>,
    /// When it came into its state.
    pub since: Timestamp,
}
