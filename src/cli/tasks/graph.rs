//! Draws one channel's tasks as trees.

use std::collections::{BTreeMap, BTreeSet};

use crate::Result;
use crate::cli::output::{BOLD, DIM, Out};
use crate::protocol::team::task::{TaskId, TaskView};
use crate::protocol::text;

/// Deeper tasks are not indented any further.
const MAX_DEPTH: usize = 16;

/// Each task stands under the last of the listed tasks that it comes after, and names the others.
pub fn draw(out: &mut Out, tasks: &[TaskView]) -> Result<()> {
    let listed = BTreeSet::from_iter(tasks.iter().map(|task| task.id));
    let parent = |task: &TaskView| task.after.iter().rfind(|id| listed.contains(id)).copied();
    let mut children: BTreeMap<Option<TaskId>, Vec<&TaskView>> = BTreeMap::new();
    tasks
        .iter()
        .for_each(|task| children.entry(parent(task)).or_default().push(task));
    let mut levels = vec![
        children
            .remove(&None)
            .unwrap_or_default()
            .into_iter()
            .peekable(),
    ];
    let painter = out.painter;
    tasks.first().map_or(Ok(()), |task| {
        out.line(painter.paint(BOLD, format_args!("#{}", task.channel)))
    })?;
    while let Some(siblings) = levels.last_mut() {
        let Some(task) = siblings.next() else {
            levels.pop();
            continue;
        };
        let branch = if siblings.peek().is_some() {
            "├─ "
        } else {
            "└─ "
        };
        let depth = MAX_DEPTH.min(levels.len() - 1);
        let trunks = levels[..depth]
            .iter_mut()
            .map(|it| if it.peek().is_some() { "│  " } else { "   " });
        let margin = String::from_iter(trunks) + branch;
        let mut others = task.after.clone();
        others.retain(|id| Some(*id) != parent(task) || levels.len() > MAX_DEPTH);
        let facts = [
            Some(task.state.to_string()),
            task.holder.as_ref().map(|holder| format!("@{holder}")),
            (!others.is_empty()).then(|| format!("after {}", TaskId::list(&others))),
        ];
        let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
        let margin = painter.paint(DIM, margin);
        let id = painter.paint(BOLD, task.id);
        out.line(format_args!(
            "{margin}{id} {} {}",
            text::inert_line(&task.title),
            painter.paint(DIM, format_args!("({facts})"))
        ))?;
        levels.push(
            children
                .remove(&Some(task.id))
                .unwrap_or_default()
                .into_iter()
                .peekable(),
        );
    }
    Ok(())
}
