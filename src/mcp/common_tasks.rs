//! The task tools that both `desk mcp` and `ta mcp` have.

use rmcp::model::CallToolResult;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, schemars};
use serde::Deserialize;

use super::arguments::{parse_all, parse_optional, task_ids, wait_timeout};
use super::reply::{ToolReply, run_tool, run_tool_with_remark};
use crate::Result;
use crate::client::Client;
use crate::ops::{AwaitTasks, ChangeTask, ListTasks};
use crate::protocol::team::task::{TaskCommand, TaskSpec};

const MAX_LISTED: usize = 100;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    channel: String,
    /// One short line
    title: String,
    /// All that its holder needs to know, in markdown
    brief: Option<String>,
    /// The ids of the tasks that must be done first, such as t1
    #[serde(default)]
    after: Vec<String>,
    /// The only member who may take it; leave it out for any idle member
    #[serde(rename = "for")]
    assignee: Option<String>,
    /// A higher number goes first; 0 by default
    priority: Option<i32>,
    /// The folders or files that it changes. Tasks whose paths overlap do not run together
    #[serde(default)]
    paths: Vec<String>,
    /// It is to change no files
    #[serde(default)]
    no_code: bool,
    /// A member who must approve it
    review: Option<String>,
    /// A task is added only once under one key
    key: Option<String>,
}

impl NewTask {
    pub fn into_operation(self) -> Result<ChangeTask> {
        let channel = self.channel.parse()?;
        let spec = TaskSpec {
            title: self.title.parse()?,
            after: task_ids(&self.after, &channel)?,
            assignee: parse_optional(self.assignee)?,
            priority: self.priority.unwrap_or_default(),
            paths: parse_all(&self.paths)?,
            no_code: self.no_code,
            review: parse_optional(self.review)?,
            key: parse_optional(self.key)?,
            ..TaskSpec::default()
        };
        let brief = parse_optional(self.brief)?;
        Ok(ChangeTask::new(channel, TaskCommand::Add { spec, brief }))
    }
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskFilter {
    channel: Option<String>,
    /// Only those that can be taken now
    #[serde(default)]
    ready: bool,
    /// Only those that you hold, that are for you, or that wait for you
    #[serde(default)]
    mine: bool,
    /// Finished ones too, with their summaries
    #[serde(default)]
    all: bool,
}

pub async fn list_tasks(client: Client, filter: TaskFilter) -> CallToolResult {
    run_tool_with_remark(move || {
        let mut tasks = client.call(ListTasks {
            channel: parse_optional(filter.channel)?,
            ready: filter.ready,
            mine: filter.mine,
            all: filter.all,
        })?;

        // Ready tasks are listed in the order in which they would be taken, so keep the first ones.
        // In any other list the newest tasks come last, so keep the end.
        let omitted = tasks.len().saturating_sub(MAX_LISTED);
        if filter.ready {
            tasks.truncate(MAX_LISTED);
        } else {
            tasks.drain(..omitted);
        }
        Ok(ToolReply {
            value: tasks,
            remark: (omitted > 0).then(|| format!("{omitted} more are not shown.")),
        })
    })
    .await
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwaitedTasks {
    channel: String,
    /// By default, all of the channel's
    #[serde(default)]
    ids: Vec<String>,
    /// In seconds: 50 by default, 280 at most
    timeout: Option<u64>,
}

pub async fn wait_for_tasks(
    client: Client,
    awaited: AwaitedTasks,
    context: RequestContext<RoleServer>,
) -> CallToolResult {
    run_tool(move || {
        let channel = awaited.channel.parse()?;
        let wait = AwaitTasks {
            ids: task_ids(&awaited.ids, &channel)?,
            channel,
            review: false,
            timeout: None,
        };
        let timeout = wait_timeout(awaited.timeout);
        client.await_tasks_or_cancel(&wait, Some(timeout), || context.ct.is_cancelled())
    })
    .await
}
