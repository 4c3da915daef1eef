//! The task tools that both servers have.

use rmcp::model::CallToolResult;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, schemars};
use serde::Deserialize;

use super::{parsed, patience, run, run_with_remark};
use crate::client::Client;
use crate::ops::{AwaitTasks, ChangeTask, ListTasks};
use crate::protocol::team::task::{TaskCommand, TaskSpec};
use crate::{Error, Result};

const MAX_LISTED: usize = 100;

pub fn all_parsed<T: std::str::FromStr<Err = Error>>(texts: &[String]) -> Result<Vec<T>> {
    texts.iter().map(|text| text.parse()).collect()
}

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
    /// The folders that it changes. Tasks whose paths overlap do not run together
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
    pub fn operation(self) -> Result<ChangeTask> {
        let spec = TaskSpec {
            title: self.title.parse()?,
            after: all_parsed(&self.after)?,
            assignee: parsed(self.assignee)?,
            priority: self.priority.unwrap_or_default(),
            paths: all_parsed(&self.paths)?,
            no_code: self.no_code,
            review: parsed(self.review)?,
            key: parsed(self.key)?,
        };
        Ok(ChangeTask::new(
            self.channel.parse()?,
            TaskCommand::Add {
                spec,
                brief: parsed(self.brief)?,
            },
        ))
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

pub async fn list_tasks(
    client: Client,
    TaskFilter {
        channel,
        ready,
        mine,
        all,
    }: TaskFilter,
) -> CallToolResult {
    run_with_remark(move || {
        let mut tasks = client.call(ListTasks {
            channel: parsed(channel)?,
            ready,
            mine,
            all,
        })?;
        let more = tasks.len().saturating_sub(MAX_LISTED);
        // Of ready tasks the first matter most, and of others the newest.
        if ready {
            tasks.truncate(MAX_LISTED);
        } else {
            drop(tasks.drain(..more));
        }
        Ok((
            tasks,
            (more > 0).then(|| format!("{more} more are not shown.")),
        ))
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
    run(move || {
        let (channel, ids) = (awaited.channel.parse()?, all_parsed(&awaited.ids)?);
        let wait = AwaitTasks {
            channel,
            ids,
            review: false,
            patience: None,
        };
        client.await_tasks(&wait, Some(patience(awaited.timeout)), || {
            !context.ct.is_cancelled()
        })
    })
    .await
}
