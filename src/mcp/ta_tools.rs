//! The tools of `ta mcp`, which create agents and channels, and put them to work. They post as the member `ta`.

use std::time::Duration;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ProgressNotificationParam, ServerConfig};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, schemars, tool, tool_handler, tool_router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::arguments::{parse_all, parse_optional};
use super::common_tasks::{self, AwaitedTasks, NewTask, TaskFilter};
use super::reply::run_tool;
use super::server::server_config;
use crate::client::{Client, RoundObserver, RoundWaitOptions};
use crate::error::Kind;
use crate::ops::{
    AddAgents, AgentLimits, AgentOverview, Choices, CreateChannelWithLead, Join, ListAgents,
    ListChannelsWithLeads, Recruit,
};
use crate::protocol::agent::turn::Permit;
use crate::protocol::api::wire::Post;
use crate::protocol::{Entry, Handle, MessageId};
use crate::{Error, Result};

/// How often a long call sends a progress notification. An MCP client that receives these waits
/// longer before it gives up on the call.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct TaTools {
    pub client: Client,
    /// The folder and the permission policy that a new agent may not go beyond.
    pub limits: AgentLimits,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewAgent {
    /// One short word; an unused one is picked if there is none
    name: Option<String>,
    /// What it is responsible for; added to its system prompt
    role: Option<String>,
    /// The agent program, such as claude-code or codex; leave it out for the default
    provider: Option<String>,
    model: Option<String>,
    /// Its folder: the current one, or one inside that
    dir: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewChannel {
    /// Lowercase letters, digits and hyphens
    #[serde(alias = "channel")]
    name: String,
    /// 1 to 12 agents' names. The first leads
    #[serde(alias = "members")]
    agents: Vec<String>,
    goal: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewMembers {
    channel: String,
    /// The names of agents that exist
    #[serde(alias = "members")]
    agents: Vec<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct ChannelPost {
    channel: String,
    /// Goes to the members that it mentions as @name, or else to the lead
    #[serde(alias = "text", alias = "message")]
    body: String,
    /// Stop waiting after this long; the agents go on
    timeout_seconds: Option<u64>,
}

/// The reply of `post_to_channel`.
#[derive(Serialize)]
struct RoundAnswers {
    /// The post's id.
    id: MessageId,
    answers: Vec<Entry>,
    /// Limits that were reached, and why answers are missing.
    notes: Vec<String>,
}

/// Builds the reply of `post_to_channel` from the round's posts.
struct AnswerCollector<F> {
    reply: RoundAnswers,
    is_cancelled: F,
}

impl<F: Fn() -> bool> RoundObserver for AnswerCollector<F> {
    fn on_post(&mut self, entry: &Entry) -> Result<()> {
        if entry.message.author.is_desk() {
            self.reply.notes.push(entry.message.body.clone());
        } else {
            self.reply.answers.push(entry.clone());
        }
        Ok(())
    }

    fn on_waiting(
        &mut self,
        _working: &[Handle],
        _queued: &[Handle],
        _permits: &[Permit],
    ) -> Result<()> {
        if (self.is_cancelled)() {
            return Err(Error::refused("stopped waiting"));
        }
        Ok(())
    }
}

/// Posts, and collects the answers until the round ends. A server must be running already.
fn post_and_wait(
    client: &Client,
    new: &ChannelPost,
    is_cancelled: impl Fn() -> bool,
) -> Result<RoundAnswers> {
    if !client.is_served() {
        let error = Error::new(
            Kind::NoServer,
            "ta serve is required, and nothing was posted",
        );
        return Err(error.hint("ask the operator to run: ta serve --detach"));
    }
    let post = Post {
        join: true,
        ..Post::new(new.channel.parse()?, new.body.parse()?)
    };
    let posted = client.call(post.clone())?;

    let reply = RoundAnswers {
        id: posted.id.clone(),
        answers: Vec::new(),
        notes: posted.warnings.clone(),
    };
    let mut collector = AnswerCollector {
        reply,
        is_cancelled,
    };
    let options = RoundWaitOptions {
        timeout: new.timeout_seconds.map(Duration::from_secs),
        starts_server: false,
        forwarded_env: None,
    };
    // The post has landed, so a failure is only a note beside the answers that did come.
    if let Err(error) = client.await_round(&post.channel, &posted, &options, &mut collector) {
        collector.reply.notes.push(error.one_line());
    }
    Ok(collector.reply)
}

/// Awaits `work`, and meanwhile sends progress notifications if the client has asked for them.
async fn with_progress(
    context: &RequestContext<RoleServer>,
    work: impl Future<Output = CallToolResult>,
) -> CallToolResult {
    let mut work = std::pin::pin!(work);
    let mut seconds_waited = 0.0;
    loop {
        if let Ok(result) = tokio::time::timeout(PROGRESS_INTERVAL, &mut work).await {
            return result;
        }
        seconds_waited += PROGRESS_INTERVAL.as_secs_f64();
        if let Some(token) = context.meta.get_progress_token() {
            let progress = ProgressNotificationParam::new(token, seconds_waited);
            let _ = context.peer.notify_progress(progress).await;
        }
    }
}

fn agent_summary(overview: &AgentOverview) -> Value {
    json!({
        "name": overview.named.name,
        "role": overview.named.agent.role,
        "state": overview.state,
    })
}

#[tool_router]
impl TaTools {
    #[tool(
        description = "Create a coding agent with a name and a role",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn create_agent(&self, Parameters(new): Parameters<NewAgent>) -> CallToolResult {
        let Self { client, limits } = self.clone();
        run_tool(move || {
            // The model "default" means the same as leaving the argument out.
            let named_model = new.model.filter(|model| model != "default");
            let choices = Choices {
                provider: parse_optional(new.provider)?,
                role: parse_optional(new.role)?,
                model: parse_optional(named_model)?.map(Some),
                ..Choices::default()
            };
            client.call(Recruit {
                bounds: limits,
                name: parse_optional(new.name)?,
                dir: new.dir.map(Into::into),
                choices,
            })
        })
        .await
    }

    #[tool(
        description = "Create a channel for some agents, of which the first leads",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn create_channel(&self, Parameters(new): Parameters<NewChannel>) -> CallToolResult {
        let client = self.client.clone();
        run_tool(move || {
            let goal = parse_optional(new.goal)?.unwrap_or_default();
            let summary = client.call(CreateChannelWithLead {
                channel: new.name.parse()?,
                goal,
                agents: parse_all(&new.agents)?,
            })?;
            client.as_ta().call(Join(summary.channel.clone()))?;
            Ok(summary)
        })
        .await
    }

    #[tool(
        description = "Add agents to a channel; its lead stays",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn add_to_channel(&self, Parameters(new): Parameters<NewMembers>) -> CallToolResult {
        let client = self.client.clone();
        run_tool(move || {
            let added = client.call(AddAgents {
                channel: new.channel.parse()?,
                agents: parse_all(&new.agents)?,
            })?;
            let members: Vec<_> = added.into_iter().map(|added| added.member).collect();
            Ok(members)
        })
        .await
    }

    #[tool(
        description = "Post to a channel, wait until its agents have finished, and return their answers and any notes",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn post_to_channel(
        &self,
        Parameters(new): Parameters<ChannelPost>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let client = self.client.as_ta();
        let cancellation = context.ct.clone();
        let work = run_tool(move || post_and_wait(&client, &new, || cancellation.is_cancelled()));
        with_progress(&context, work).await
    }

    #[tool(
        description = "Add a task to a channel's board. It is handed to an idle agent once the tasks before it are done",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn add_task(&self, Parameters(new): Parameters<NewTask>) -> CallToolResult {
        let client = self.client.as_ta();
        run_tool(move || {
            let add = new.into_operation()?;
            client.call(Join(add.channel.clone()))?;
            client.call(add)
        })
        .await
    }

    #[tool(
        description = "List tasks, each with what moves it next",
        annotations(read_only_hint = true)
    )]
    async fn list_tasks(&self, Parameters(filter): Parameters<TaskFilter>) -> CallToolResult {
        common_tasks::list_tasks(self.client.as_ta(), filter).await
    }

    #[tool(
        description = "Wait for tasks. Give their ids to get their summaries. While the outcome is pending, call it again",
        annotations(read_only_hint = true)
    )]
    async fn wait_for_tasks(
        &self,
        Parameters(awaited): Parameters<AwaitedTasks>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        common_tasks::wait_for_tasks(self.client.as_ta(), awaited, context).await
    }

    #[tool(
        description = "List the channels, and the agents that exist",
        annotations(read_only_hint = true)
    )]
    async fn list_channels(&self) -> CallToolResult {
        let client = self.client.clone();
        run_tool(move || {
            let agents: Vec<Value> = client.call(ListAgents)?.iter().map(agent_summary).collect();
            let channels = client.call(ListChannelsWithLeads {})?;
            Ok(json!({"channels": channels, "agents": agents}))
        })
        .await
    }
}

#[tool_handler]
impl ServerHandler for TaTools {
    fn get_info(&self) -> ServerConfig {
        server_config(
            "ta",
            "Create coding agents, put them in a channel, and post work to it.",
        )
    }
}
