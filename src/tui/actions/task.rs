use super::steps::{run, run_if_sure, unless_blank};
use crate::Result;
use crate::client::Client;
use crate::ops::ShowTask;
use crate::protocol::team::task::{
    Assignee, ChangeTask, Move, TaskChanges, TaskCommand, TaskId, TaskSpec, TaskView,
};
use crate::protocol::{Channel, ChannelName, Handle, text};
use crate::tui::command::TaskAction;
use crate::tui::dialog::{Dialog, DialogStep, Done};
use crate::tui::style::{PLAIN, span};

/// `verb` says what has been done to the task.
fn give(
    channel: &ChannelName,
    order: TaskCommand,
    verb: &'static str,
) -> impl Fn(&Client) -> Result<String> + Clone + use<> {
    let change = ChangeTask::new(channel.clone(), order);
    move |client| {
        let TaskView { id, next, .. } = client.call(change.clone())?;
        Ok(format!(
            "{verb} {id}{}",
            next.map(|next| format!(": {next}")).unwrap_or_default()
        ))
    }
}

fn movement(id: TaskId, movement: Move) -> TaskCommand {
    TaskCommand::Set {
        id,
        movement: Some(movement),
        changes: TaskChanges::default(),
    }
}

fn add(channel: ChannelName) -> Dialog {
    let fields = [
        ("Title", "", "what is to be done"),
        ("Brief", "", "all that its holder needs to know"),
        ("For", "", "anyone"),
        ("After", "", "tasks that come first, such as t1 t2"),
        ("Reviewer", "", "a member, or human"),
    ];
    Dialog::form(
        format!("New task in #{channel}"),
        fields,
        move |[title, brief, assignee, after, review]| {
            let after = after
                .split([' ', ','])
                .filter(|it| !it.is_empty())
                .map(str::parse);
            let spec = TaskSpec {
                title: title.parse()?,
                assignee: assignee.trim().parse::<Assignee>()?.0,
                after: after.collect::<Result<_>>()?,
                review: unless_blank(&review)?,
                ..TaskSpec::default()
            };
            let change = ChangeTask::new(
                channel.clone(),
                TaskCommand::Add {
                    spec,
                    brief: unless_blank(&brief)?,
                },
            );
            Ok(DialogStep::Run(Box::new(|client| {
                client.call(change).map(|task| Done::Added(task.into()))
            })))
        },
    )
}

/// The board lists only so many tasks of each state.
fn find(channel: ChannelName) -> Dialog {
    Dialog::form("Open a task", [("Id", "", "such as t12")], move |[id]| {
        let show = ShowTask {
            channel: channel.clone(),
            id: id.trim().parse()?,
            diff: false,
        };
        Ok(DialogStep::Run(Box::new(|client| {
            client.call(show).map(|it| Done::OpenTask(it.task.id))
        })))
    })
}

fn reassign(
    channel: &Channel,
    TaskView {
        id,
        title,
        assignee,
        ..
    }: TaskView,
) -> Dialog {
    let members = channel
        .members
        .iter()
        .map(|it| it.handle.clone())
        .filter(|it| *it != Handle::ta());
    let all = Vec::from_iter([None].into_iter().chain(members.map(Some)));
    let at = all.iter().position(|it| *it == assignee);
    let options = all
        .into_iter()
        .map(Assignee)
        .map(|it| (vec![span(String::from(it.clone()), PLAIN)], it));
    let name = channel.name.clone();
    let dialog = Dialog::one_of(
        format!("Give {id}, \"{}\", to", text::excerpt(&title, 40)),
        options.collect(),
        move |assignee| {
            let changes = TaskChanges {
                assignee: Some(assignee),
                ..TaskChanges::default()
            };
            Ok(run(give(
                &name,
                TaskCommand::Set {
                    id,
                    movement: None,
                    changes,
                },
                "Reassigned",
            )))
        },
    );
    dialog.starting_at(at)
}

impl TaskAction {
    /// `task` is as the user has seen it, so a review is only of that work.
    pub(super) fn begin(self, channel: &Channel, task: Option<TaskView>) -> Option<DialogStep> {
        let name = channel.name.clone();
        Some(match (self, task) {
            (Self::Add, _) => DialogStep::Show(add(name)),
            (Self::Find, _) => DialogStep::Show(find(name)),
            (_, None) => return None,
            (Self::Reassign, Some(task)) => DialogStep::Show(reassign(channel, task)),
            (Self::Cancel, Some(TaskView { id, title, .. })) => run_if_sure(
                "Cancel",
                format!("Cancel {id}, \"{title}\"?"),
                give(&name, movement(id, Move::Cancel), "Cancelled"),
            ),
            (Self::Reopen, Some(TaskView { id, title, .. })) => run_if_sure(
                "Reopen",
                format!("Reopen {id}, \"{title}\"?"),
                give(&name, movement(id, Move::Reopen), "Reopened"),
            ),
            (
                Self::Approve,
                Some(TaskView {
                    id, title, since, ..
                }),
            ) => {
                let order = TaskCommand::Approve {
                    id,
                    since: Some(since),
                };
                run_if_sure(
                    "Approve",
                    format!("Approve {id}, \"{title}\"?"),
                    give(&name, order, "Approved"),
                )
            }
            (Self::Reject, Some(TaskView { id, since, .. })) => DialogStep::Show(Dialog::form(
                format!("Reject {id}"),
                [("Why", "", "what its next holder is to mend")],
                move |[why]| {
                    Ok(run(give(
                        &name,
                        TaskCommand::Reject {
                            id,
                            why: why.parse()?,
                            since: Some(since),
                        },
                        "Rejected",
                    )))
                },
            )),
        })
    }
}
