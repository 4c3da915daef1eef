//! The tasks that a person is to move, as items of the inbox. Tasks with one cause make one item.

use std::collections::BTreeMap;

use super::event::BlockCause;
use super::outlook::Outlook;
use super::task::Task;
use crate::Result;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::team::task::TaskId;

/// What tasks must have in common to share an item.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SharedCause {
    /// One command moves them all.
    Command(String),
    /// desk holds them for this reason.
    Hold(String),
    /// They come after this task, which is cancelled.
    Cancelled(TaskId),
}

/// The text and the command are those of the first task.
struct TaskGroup {
    text: String,
    command: String,
    tasks: Vec<TaskId>,
}

type TaskGroups = BTreeMap<SharedCause, TaskGroup>;

impl Outlook<'_> {
    pub fn inbox(&self) -> Result<Vec<InboxItem>> {
        // An assignee or a reviewer restricts who may take a task, so each such task has a next
        // step of its own.
        let mut restricted = Vec::new();
        let mut for_anyone = Vec::new();
        for id in self.board.ready() {
            if self.board.is_reserved(id) || self.board.names_reviewer(id) {
                restricted.push(id);
            } else {
                for_anyone.push(id);
            }
        }

        let mut groups = TaskGroups::new();
        self.add_tasks_for_anyone(&mut groups, for_anyone)?;
        for task in self.board.active()? {
            self.add(&mut groups, &task);
        }
        for id in restricted {
            self.add(&mut groups, &self.board.task(id)?);
        }

        let mut items = Vec::new();
        for (cause, mut group) in groups {
            // Reopening the cancelled task unblocks the whole group with one command.
            if let SharedCause::Cancelled(cancelled) = cause
                && group.tasks.len() > 1
            {
                group.command = self.command("set", &format!("{cancelled} --reopen"));
            }
            items.push(self.item(group)?);
        }
        items.sort_by(|a, b| a.command.cmp(&b.command));
        Ok(items)
    }

    /// These tasks all have the same next step, so only the first is read.
    fn add_tasks_for_anyone(&self, groups: &mut TaskGroups, tasks: Vec<TaskId>) -> Result<()> {
        let Some(&first) = tasks.first() else {
            return Ok(());
        };
        let next = self.next_for_ready(&self.board.task(first)?);
        if let Some(command) = next.command {
            let cause = SharedCause::Command(command.clone());
            let group = TaskGroup {
                text: next.text,
                command,
                tasks,
            };
            groups.insert(cause, group);
        }
        Ok(())
    }

    /// Puts the task in the group for its cause, unless it needs nothing from a person.
    fn add(&self, groups: &mut TaskGroups, task: &Task) {
        let Some(next) = self.next(task) else {
            return;
        };
        let Some(command) = next.command else {
            return;
        };
        let cause = if task.hold.is_some() {
            SharedCause::Hold(next.text.clone())
        } else if task.is_blocked_by(BlockCause::Dependency)
            && let Some(&cancelled) = self.board.cancelled_before(task).first()
        {
            SharedCause::Cancelled(cancelled)
        } else {
            SharedCause::Command(command.clone())
        };
        let group = groups.entry(cause).or_insert(TaskGroup {
            text: next.text,
            command,
            tasks: Vec::new(),
        });
        group.tasks.push(task.id);
    }

    fn item(&self, group: TaskGroup) -> Result<InboxItem> {
        let first = self.board.task(group.tasks[0])?;
        let others = match &group.tasks[1..] {
            [] => String::new(),
            others => format!(" (likewise {})", TaskId::list(others)),
        };
        let title = &first.spec.title;
        let what = format!("{} \"{title}\"{others}: {}", first.id, group.text);
        let item = InboxItem::new(
            InboxKind::Task,
            &group.command,
            &what,
            group.command.clone(),
        );
        Ok(InboxItem {
            channel: Some(self.channel.name.clone()),
            count: Some(group.tasks.len() as u64),
            id: Some(first.thread),
            tasks: group.tasks,
            ..item
        })
    }
}
