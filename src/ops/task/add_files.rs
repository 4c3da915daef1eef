//! Adding a task with attachments. If no task is added, none of them stays.

use serde::{Deserialize, Serialize};

use super::duty;
use super::view::BoardView;
use crate::Result;
use crate::fs::ids;
use crate::ops::message::new_files;
use crate::ops::{Caller, Context, NewFile, Operation};
use crate::protocol::team::task::{ChangeTask, TaskCommand, TaskSpec, TaskView};
use crate::protocol::{Body, ChannelName, MessageId};
use crate::store::Attachment;

#[derive(Serialize, Deserialize)]
pub struct AddTaskWithFiles {
    pub channel: ChannelName,
    #[serde(flatten)]
    pub spec: TaskSpec,
    /// The links to the files follow it.
    pub brief: Option<Body>,
    pub files: Vec<NewFile>,
    /// See [`ChangeTask::request`].
    pub request: Option<MessageId>,
}

impl Operation for AddTaskWithFiles {
    type Reply = TaskView;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(mut self, cx: &Context<'_>) -> Result<TaskView> {
        let mut stored = Vec::new();
        let added = self.add(cx, &mut stored);
        let is_unused = match &added {
            // The task may be an earlier one, with files of its own.
            Ok(task) => self
                .text_of(cx, task)
                .is_ok_and(|text| !stored.iter().any(|file| text.contains(&file.link()))),
            Err(error) => !new_files::may_be_linked(error, &self.files),
        };
        if is_unused {
            new_files::discard(cx, &self.channel, &stored);
        }
        // A repeat of the request needs the staged files again, so they are left to expire.
        added
    }

    fn make_repeatable(&mut self, server: &impl Caller) -> Result<()> {
        self.request = Some(ids::message_id()?);
        new_files::stage(&mut self.files, server)
    }
}

impl AddTaskWithFiles {
    fn add(&mut self, cx: &Context<'_>, stored: &mut Vec<Attachment>) -> Result<TaskView> {
        cx.author(&cx.store.channel(&self.channel)?)?;
        let may_reuse = false;
        new_files::store(cx, &self.channel, &mut self.files, may_reuse, stored)?;
        let command = TaskCommand::Add {
            spec: self.spec.clone(),
            brief: Some(new_files::linked_from(self.brief.as_ref(), stored)?),
        };
        cx.call(ChangeTask {
            channel: self.channel.clone(),
            command,
            request: self.request.clone(),
        })
    }

    fn text_of(&self, cx: &Context<'_>, task: &TaskView) -> Result<String> {
        let board = BoardView::or_empty(cx.store, &self.channel)?.board;
        duty::original_message(cx.store, &self.channel, &board.task(task.id)?)
    }
}
