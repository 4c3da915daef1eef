//! Draws one channel's tasks as trees.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::Result;
use crate::cli::output::{BOLD, DIM, Out};
use crate::protocol::team::task::{TaskId, TaskView};
use crate::protocol::text;

/// Deeper tasks are not indented any further.
const MAX_DEPTH: usize = 16;

/// Draws each task under its parent. A task may come after several others, but a tree allows it one
/// parent: the last of them that is in `tasks`. The rest are named in an "after" note.
pub fn draw(out: &mut Out, tasks: &[TaskView]) -> Result<()> {
    if let Some(task) = tasks.first() {
        out.line(out.painter.paint(BOLD, format_args!("#{}", task.channel)))?;
    }

    let mut children = group_by_parent(tasks);
    // Each level holds the siblings that are still to be drawn. A long chain of tasks would overflow
    // the stack if this were recursive.
    let mut levels = vec![children.remove(&None).unwrap_or_default()];
    while let Some(siblings) = levels.last_mut() {
        let Some(node) = siblings.pop_front() else {
            levels.pop();
            continue;
        };

        let task = node.task;
        let mut unshown_after = task.after.clone();
        // Past `MAX_DEPTH` the indentation no longer shows the parent, so the note names it too.
        let is_indented_under_parent = levels.len() <= MAX_DEPTH;
        if is_indented_under_parent {
            unshown_after.retain(|id| Some(*id) != node.parent);
        }
        print_task(out, &margin(&levels), task, &unshown_after)?;

        levels.push(children.remove(&Some(task.id)).unwrap_or_default());
    }
    Ok(())
}

struct TaskNode<'a> {
    task: &'a TaskView,
    parent: Option<TaskId>,
}

type Siblings<'a> = VecDeque<TaskNode<'a>>;

/// Maps each task's id to its children. The tasks that have no parent are under the key `None`.
fn group_by_parent(tasks: &[TaskView]) -> BTreeMap<Option<TaskId>, Siblings<'_>> {
    let listed: BTreeSet<TaskId> = tasks.iter().map(|task| task.id).collect();
    let mut children: BTreeMap<_, Siblings<'_>> = BTreeMap::new();
    for task in tasks {
        let parent = task.after.iter().rfind(|id| listed.contains(id)).copied();
        children
            .entry(parent)
            .or_default()
            .push_back(TaskNode { task, parent });
    }
    children
}

/// The tree's lines to the left of the task that was just taken from the last level.
fn margin(levels: &[Siblings<'_>]) -> String {
    let mut margin = String::new();
    let Some((siblings, ancestors)) = levels.split_last() else {
        return margin;
    };
    for level in ancestors.iter().take(MAX_DEPTH) {
        margin.push_str(if level.is_empty() { "   " } else { "│  " });
    }
    margin.push_str(if siblings.is_empty() {
        "└─ "
    } else {
        "├─ "
    });
    margin
}

fn print_task(out: &mut Out, margin: &str, task: &TaskView, after: &[TaskId]) -> Result<()> {
    let mut facts = vec![task.state.to_string()];
    if let Some(holder) = &task.holder {
        facts.push(format!("@{holder}"));
    }
    if !after.is_empty() {
        facts.push(format!("after {}", TaskId::list(after)));
    }

    let margin = out.painter.paint(DIM, margin);
    let id = out.painter.paint(BOLD, task.id);
    let title = text::inert_line(&task.title);
    let facts = out.painter.paint(DIM, format!("({})", facts.join(", ")));
    out.line(format_args!("{margin}{id} {title} {facts}"))
}
