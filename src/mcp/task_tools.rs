//! The task tools of `desk mcp`.

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::CallToolResult;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, schemars, tool, tool_router};
use serde::Deserialize;

use super::arguments::{parse_optional, task_id, task_ids};
use super::channel_tools::ChannelTools;
use super::common_tasks::{AwaitedTasks, NewTask, TaskFilter, list_tasks, wait_for_tasks};
use super::reply::run_tool;
use crate::ops::{ChangeTask, ShowTask};
use crate::protocol::ChannelName;
use crate::protocol::team::task::{
    ClaimRef, Move, Rewording, TaskChanges, TaskCommand, TaskUpdate,
};
use crate::{Error, Result};

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct OneTask {
    channel: String,
    /// Such as t1
    id: String,
    /// With the change that it makes to the repository
    #[serde(default)]
    diff: bool,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct TakeArguments {
    channel: String,
    /// By default, the first that is ready
    id: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct DoneArguments {
    channel: String,
    /// Such as t1
    id: Option<String>,
    /// A short subject line, then what you did and what later tasks need to know. A task that has come back keeps its earlier summary if you give none
    summary: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct BlockArguments {
    channel: String,
    /// Such as t1
    id: Option<String>,
    /// Goes to the members that it mentions, or else to the task's author
    question: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReviewArguments {
    channel: String,
    id: String,
    #[serde(default)]
    approve: bool,
    /// Why it goes back to its holder
    reject: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct SetTaskArguments {
    channel: String,
    id: String,
    /// End its claim
    #[serde(default)]
    release: bool,
    #[serde(default)]
    cancel: bool,
    #[serde(default)]
    reopen: bool,
    /// Why it is reopened
    why: Option<String>,
    title: Option<String>,
    /// Its whole new brief
    brief: Option<String>,
    /// A member who must approve it
    review: Option<String>,
    /// A member, or anyone
    #[serde(rename = "for")]
    assignee: Option<String>,
    priority: Option<i32>,
    /// All the tasks that it now comes after
    after: Option<Vec<String>>,
    /// It needs no change to any file
    no_code: Option<bool>,
}

/// The task that the caller holds: the one with this id, or else its current one.
fn held_task(id: Option<&str>, channel: &ChannelName) -> Result<ClaimRef> {
    Ok(ClaimRef {
        id: id.map(|id| task_id(id, channel)).transpose()?,
        claim: None,
    })
}

impl ChannelTools {
    /// Builds a command, and runs it on the channel's board.
    async fn change_task(
        &self,
        channel: String,
        command: impl FnOnce(&ChannelName) -> Result<TaskCommand> + Send + 'static,
    ) -> CallToolResult {
        let client = self.client.clone();
        run_tool(move || {
            let channel = channel.parse()?;
            let command = command(&channel)?;
            client.call(ChangeTask::new(channel, command))
        })
        .await
    }
}

#[tool_router(router = task_router, vis = "pub(super)")]
impl ChannelTools {
    #[tool(
        description = "Add a task. desk hands it to an idle member, and wakes you when all of yours are finished",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn task_add(&self, Parameters(new): Parameters<NewTask>) -> CallToolResult {
        let client = self.client.clone();
        run_tool(move || client.call(new.into_operation()?)).await
    }

    #[tool(
        description = "List unfinished tasks, each with what moves it next",
        annotations(read_only_hint = true)
    )]
    async fn task_list(&self, Parameters(filter): Parameters<TaskFilter>) -> CallToolResult {
        list_tasks(self.client.clone(), filter).await
    }

    #[tool(
        description = "Show a task's brief and history",
        annotations(read_only_hint = true)
    )]
    async fn task_show(&self, Parameters(task): Parameters<OneTask>) -> CallToolResult {
        let client = self.client.clone();
        run_tool(move || {
            let channel = task.channel.parse()?;
            client.call(ShowTask {
                id: task_id(&task.id, &channel)?,
                channel,
                diff: task.diff,
            })
        })
        .await
    }

    #[tool(
        description = "Claim a task. One that desk has handed to you is yours already",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn task_take(&self, Parameters(take): Parameters<TakeArguments>) -> CallToolResult {
        let command = move |channel: &ChannelName| {
            let id = held_task(take.id.as_deref(), channel)?.id;
            Ok(TaskCommand::Take { id })
        };
        self.change_task(take.channel, command).await
    }

    #[tool(
        description = "Finish the task that you hold",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn task_done(&self, Parameters(done): Parameters<DoneArguments>) -> CallToolResult {
        let command = move |channel: &ChannelName| {
            Ok(TaskCommand::Done {
                held: held_task(done.id.as_deref(), channel)?,
                summary: parse_optional(done.summary)?,
            })
        };
        self.change_task(done.channel, command).await
    }

    #[tool(
        description = "Put the task that you hold aside with a question. You are woken with the answer",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn task_block(&self, Parameters(block): Parameters<BlockArguments>) -> CallToolResult {
        let command = move |channel: &ChannelName| {
            Ok(TaskCommand::Block {
                held: held_task(block.id.as_deref(), channel)?,
                question: block.question.parse()?,
            })
        };
        self.change_task(block.channel, command).await
    }

    #[tool(
        description = "Approve a task that you are to review, or reject it with the reason",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn task_review(&self, Parameters(review): Parameters<ReviewArguments>) -> CallToolResult {
        let command = move |channel: &ChannelName| match parse_optional(review.reject)? {
            None if review.approve => Ok(TaskCommand::Approve {
                id: task_id(&review.id, channel)?,
                since: None,
            }),
            Some(why) if !review.approve => Ok(TaskCommand::Reject {
                id: task_id(&review.id, channel)?,
                why,
                since: None,
            }),
            _ => Err(Error::usage("give either approve or reject")),
        };
        self.change_task(review.channel, command).await
    }

    #[tool(
        description = "Release, cancel, reopen or change a task that you have added",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn task_set(&self, Parameters(set): Parameters<SetTaskArguments>) -> CallToolResult {
        let command = move |channel: &ChannelName| {
            let after = set.after.map(|ids| task_ids(&ids, channel)).transpose()?;
            let update = TaskUpdate {
                movement: Move::from_flags([
                    (Move::Release, set.release),
                    (Move::Cancel, set.cancel),
                    (Move::Reopen, set.reopen),
                ])?,
                why: parse_optional(set.why)?,
                changes: TaskChanges {
                    assignee: parse_optional(set.assignee)?,
                    priority: set.priority,
                    after,
                    no_code: set.no_code,
                    review: parse_optional(set.review)?,
                },
                rewording: Rewording {
                    title: parse_optional(set.title)?,
                    brief: parse_optional(set.brief)?,
                },
            };
            let id = task_id(&set.id, channel)?;
            Ok(TaskCommand::Set { id, update })
        };
        self.change_task(set.channel, command).await
    }

    #[tool(
        description = "Wait until tasks are finished, or only a person can move them. Not needed for tasks that you added",
        annotations(read_only_hint = true)
    )]
    async fn task_wait(
        &self,
        Parameters(awaited): Parameters<AwaitedTasks>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        wait_for_tasks(self.client.clone(), awaited, context).await
    }
}
