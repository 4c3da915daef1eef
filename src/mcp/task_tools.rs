//! The task tools of `desk mcp`.

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::CallToolResult;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, schemars, tool, tool_router};
use serde::Deserialize;

use super::channel_tools::ChannelTools;
use super::common_tasks::{
    AwaitedTasks, NewTask, TaskFilter, all_parsed, list_tasks, wait_for_tasks,
};
use super::{parsed, run};
use crate::ops::{ChangeTask, ShowTask};
use crate::protocol::team::task::{ClaimRef, Move, TaskChanges, TaskCommand};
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
    /// What you did, and what later tasks need to know
    summary: String,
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
    /// A member, or anyone
    #[serde(rename = "for")]
    assignee: Option<String>,
    priority: Option<i32>,
    /// All the tasks that it now comes after
    after: Option<Vec<String>>,
    /// It needs no change to any file
    no_code: Option<bool>,
}

impl ChannelTools {
    async fn order(
        &self,
        channel: String,
        order: impl FnOnce() -> Result<TaskCommand> + Send + 'static,
    ) -> CallToolResult {
        let client = self.client.clone();
        run(move || client.call(ChangeTask::new(channel.parse()?, order()?))).await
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
        run(move || client.call(new.operation()?)).await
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
        run(move || {
            client.call(ShowTask {
                channel: task.channel.parse()?,
                id: task.id.parse()?,
                diff: task.diff,
            })
        })
        .await
    }

    #[tool(
        description = "Claim a task. One that desk has handed to you is yours already",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn task_take(
        &self,
        Parameters(TakeArguments { channel, id }): Parameters<TakeArguments>,
    ) -> CallToolResult {
        self.order(channel, || Ok(TaskCommand::Take { id: parsed(id)? }))
            .await
    }

    #[tool(
        description = "Finish the task that you hold",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn task_done(&self, Parameters(finish): Parameters<DoneArguments>) -> CallToolResult {
        let DoneArguments {
            channel,
            id,
            summary,
        } = finish;
        let order = move || {
            Ok(TaskCommand::Done {
                held: ClaimRef {
                    id: parsed(id)?,
                    claim: None,
                },
                summary: summary.parse()?,
            })
        };
        self.order(channel, order).await
    }

    #[tool(
        description = "Put the task that you hold aside with a question. You are woken with the answer",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn task_block(&self, Parameters(asked): Parameters<BlockArguments>) -> CallToolResult {
        let BlockArguments {
            channel,
            id,
            question,
        } = asked;
        let order = move || {
            Ok(TaskCommand::Block {
                held: ClaimRef {
                    id: parsed(id)?,
                    claim: None,
                },
                question: question.parse()?,
            })
        };
        self.order(channel, order).await
    }

    #[tool(
        description = "Approve a task that you are to review, or reject it with the reason",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn task_review(
        &self,
        Parameters(verdict): Parameters<ReviewArguments>,
    ) -> CallToolResult {
        let ReviewArguments {
            channel,
            id,
            approve,
            reject,
        } = verdict;
        let order = move || match (approve, parsed(reject)?) {
            (true, None) => Ok(TaskCommand::Approve {
                id: id.parse()?,
                since: None,
            }),
            (false, Some(why)) => Ok(TaskCommand::Reject {
                id: id.parse()?,
                why,
                since: None,
            }),
            _ => Err(Error::usage("give either approve or reject")),
        };
        self.order(channel, order).await
    }

    #[tool(
        description = "Release, cancel, reopen or change a task that you have added",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn task_set(&self, Parameters(changes): Parameters<SetTaskArguments>) -> CallToolResult {
        let SetTaskArguments {
            channel,
            id,
            release,
            cancel,
            reopen,
            assignee,
            priority,
            after,
            no_code,
        } = changes;
        let order = move || {
            let after = after.as_deref().map(all_parsed).transpose()?;
            let changes = TaskChanges {
                assignee: parsed(assignee)?,
                priority,
                after,
                no_code,
            };
            Ok(TaskCommand::Set {
                id: id.parse()?,
                movement: Move::of_flags([
                    (Move::Release, release),
                    (Move::Cancel, cancel),
                    (Move::Reopen, reopen),
                ])?,
                changes,
            })
        };
        self.order(channel, order).await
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
