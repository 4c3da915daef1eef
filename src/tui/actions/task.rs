//! The actions on a board and its tasks.

use super::steps::{parse_optional, run_and_report};
use crate::Result;
use crate::ops::ShowTask;
use crate::protocol::team::task::{
    Assignee, ChangeTask, Move, TaskChanges, TaskCommand, TaskId, TaskSpec, TaskUpdate, TaskView,
};
use crate::protocol::{Channel, ChannelName, Handle, text};
use crate::tui::command::TaskAction;
use crate::tui::dialog::{ChatEffect, ChatJobOutcome, Dialog, FormField, MenuItem};
use crate::tui::lines::span;
use crate::tui::style::PLAIN;

const MAX_TITLE_CHARS: usize = 40;

impl TaskAction {
    /// Returns `None` if the action needs a task, and none is selected.
    ///
    /// `task` is the task as it is on the screen. An approval or a rejection carries its `since`,
    /// so that the verdict cannot apply to newer work that the user has not seen.
    pub(super) fn begin(self, channel: &Channel, task: Option<TaskView>) -> Option<ChatEffect> {
        let name = channel.name.clone();
        let dialog = match self {
            Self::Add => add_form(name),
            Self::Find => find_form(name),
            Self::Reassign => reassign_menu(channel, &task?),
            Self::Reject => reject_form(name, &task?),
            Self::Cancel => {
                let task = task?;
                let change = ChangeTask::new(name, move_command(task.id, Move::Cancel));
                confirm_change("Cancel", &task, change, "Cancelled")
            }
            Self::Reopen => {
                let task = task?;
                let change = ChangeTask::new(name, move_command(task.id, Move::Reopen));
                confirm_change("Reopen", &task, change, "Reopened")
            }
            Self::Approve => {
                let task = task?;
                let command = TaskCommand::Approve {
                    id: task.id,
                    since: Some(task.since),
                };
                confirm_change("Approve", &task, ChangeTask::new(name, command), "Approved")
            }
        };
        Some(ChatEffect::Show(dialog))
    }
}

fn move_command(id: TaskId, movement: Move) -> TaskCommand {
    TaskCommand::Set {
        id,
        update: movement.into(),
    }
}

fn confirm_change(
    verb: &str,
    task: &TaskView,
    change: ChangeTask,
    past_tense: &'static str,
) -> Dialog {
    let question = format!("{verb} {}, \"{}\"?", task.id, task.title);
    Dialog::confirm(verb, question, move || {
        run_change(change.clone(), past_tense)
    })
}

/// Changes a task, and then reports what was done and what happens next.
fn run_change(change: ChangeTask, past_tense: &'static str) -> ChatEffect {
    run_and_report(move |client| {
        let task = client.call(change)?;
        Ok(match task.next {
            Some(next) => format!("{past_tense} {}: {next}", task.id),
            None => format!("{past_tense} {}", task.id),
        })
    })
}

fn add_form(channel: ChannelName) -> Dialog {
    let heading = format!("New task in #{channel}");
    let fields = [
        FormField::new("Title").placeholder("what is to be done"),
        FormField::new("Brief").placeholder("all that its holder needs to know"),
        FormField::new("For").placeholder("anyone"),
        FormField::new("After").placeholder("tasks that come first, such as t1 t2"),
        FormField::new("Reviewer").placeholder("a member, or human"),
    ];
    Dialog::form(
        heading,
        fields,
        move |[title, brief, assignee, after, reviewer]| {
            let spec = TaskSpec {
                title: title.parse()?,
                assignee: assignee.trim().parse::<Assignee>()?.0,
                after: parse_task_ids(&after)?,
                review: parse_optional(&reviewer)?,
                ..TaskSpec::default()
            };
            let brief = parse_optional(&brief)?;
            let change = ChangeTask::new(channel.clone(), TaskCommand::Add { spec, brief });
            Ok(ChatEffect::run(|client| {
                let task = client.call(change)?;
                Ok(ChatJobOutcome::TaskAdded(Box::new(task)))
            }))
        },
    )
}

fn parse_task_ids(typed: &str) -> Result<Vec<TaskId>> {
    let words = typed.split([' ', ',']).filter(|word| !word.is_empty());
    words.map(str::parse).collect()
}

/// Opens a task by its id, because the board lists only so many tasks of each state.
fn find_form(channel: ChannelName) -> Dialog {
    let field = FormField::new("Id").placeholder("such as t12");
    Dialog::form("Open a task", [field], move |[id]| {
        let show = ShowTask {
            channel: channel.clone(),
            id: id.trim().parse()?,
            diff: false,
        };
        Ok(ChatEffect::run(|client| {
            let details = client.call(show)?;
            Ok(ChatJobOutcome::OpenTask(details.task.id))
        }))
    })
}

fn reassign_menu(channel: &Channel, task: &TaskView) -> Dialog {
    let mut assignees = vec![Assignee(None)];
    for member in &channel.members {
        if member.handle != Handle::ta() {
            assignees.push(Assignee(Some(member.handle.clone())));
        }
    }
    let selected = assignees
        .iter()
        .position(|assignee| assignee.0 == task.assignee);
    let items = assignees.into_iter().map(|assignee| MenuItem {
        label: vec![span(String::from(assignee.clone()), PLAIN)],
        value: assignee,
    });

    let id = task.id;
    let name = channel.name.clone();
    let title = format!(
        "Give {id}, \"{}\", to",
        text::excerpt(&task.title, MAX_TITLE_CHARS)
    );
    let menu = Dialog::pick_one(title, items.collect(), move |assignee| {
        let changes = TaskChanges {
            assignee: Some(assignee),
            ..TaskChanges::default()
        };
        let command = TaskCommand::Set {
            id,
            update: TaskUpdate {
                changes,
                ..TaskUpdate::default()
            },
        };
        Ok(run_change(
            ChangeTask::new(name.clone(), command),
            "Reassigned",
        ))
    });
    menu.with_selected(selected)
}

fn reject_form(channel: ChannelName, task: &TaskView) -> Dialog {
    let id = task.id;
    let since = Some(task.since);
    let field = FormField::new("Why").placeholder("what its next holder is to mend");
    Dialog::form(format!("Reject {id}"), [field], move |[why]| {
        let why = why.parse()?;
        let change = ChangeTask::new(channel.clone(), TaskCommand::Reject { id, why, since });
        Ok(run_change(change, "Rejected"))
    })
}
