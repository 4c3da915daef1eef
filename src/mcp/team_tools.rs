//! `ta mcp`: assemble a team, and put it to work. Posts are by the member `ta`.

use std::time::Duration;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ProgressNotificationParam, ServerConfig};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, schemars, tool, tool_handler, tool_router};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::common_tasks::{self, AwaitedTasks, NewTask, TaskFilter, all_parsed};
use super::{describe, parsed, run};
use crate::client::{Audience, Client, Patience};
use crate::error::Kind;
use crate::ops::{
    AddToTeam, AgentLimits, AgentOverview, Choices, CreateTeam, Join, ListAgents, ListTeams,
    Recruit,
};
use crate::protocol::agent::turn::Permit;
use crate::protocol::api::wire::Post;
use crate::protocol::{Entry, Handle, MessageId};
use crate::{Error, Result};

/// Clients that hear of progress wait longer for a result.
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct TeamTools {
    pub client: Client,
    pub bounds: AgentLimits,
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
struct TeamPost {
    channel: String,
    /// Goes to the members that it mentions as @name, or else to the lead
    #[serde(alias = "text", alias = "message")]
    body: String,
    /// Stop waiting after this long; the agents go on
    timeout_seconds: Option<u64>,
}

#[derive(Serialize)]
struct AnswersArguments {
    id: MessageId,
    answers: Vec<Entry>,
    /// Limits that were reached, and why answers are missing.
    notes: Vec<String>,
}

struct Collector<F> {
    answers: AnswersArguments,
    is_cancelled: F,
}

impl<F: Fn() -> bool> Audience for Collector<F> {
    fn post(&mut self, entry: &Entry) -> Result<()> {
        if entry.message.author.is_desk() {
            self.answers.notes.push(entry.message.body.clone())
        } else {
            self.answers.answers.push(entry.clone())
        }
        Ok(())
    }

    fn waiting(&mut self, _: &[Handle], _: &[Handle], _: &[Permit]) -> Result<()> {
        if (self.is_cancelled)() {
            Err(Error::refused("stopped waiting"))
        } else {
            Ok(())
        }
    }
}

impl TeamTools {
    fn post_and_wait(
        &self,
        new: TeamPost,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<AnswersArguments> {
        if !self.client.is_served() {
            return Err(Error::new(
                Kind::NoServer,
                "ta serve is required, and nothing was posted",
            )
            .hint("ask the operator to run: ta serve --detach"));
        }
        let client = self.client.as_ta();
        let post = Post {
            join: true,
            ..Post::new(new.channel.parse()?, new.body.parse()?)
        };
        let posted = client.call(post.clone())?;
        let answers = AnswersArguments {
            id: posted.id.clone(),
            answers: Vec::new(),
            notes: posted.warnings.clone(),
        };
        let mut collector = Collector {
            answers,
            is_cancelled,
        };
        let patience = Patience {
            loan: None,
            timeout: new.timeout_seconds.map(Duration::from_secs),
            starts_server: false,
        };
        // The post stands, so the answers that did come are the result.
        let failure = client
            .await_round(&post.channel, &posted, patience, &mut collector)
            .err();
        collector
            .answers
            .notes
            .extend(failure.map(|error| error.one_line()));
        Ok(collector.answers)
    }
}

#[tool_router]
impl TeamTools {
    #[tool(
        description = "Create a coding agent with a name and a role",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn create_agent(&self, Parameters(new): Parameters<NewAgent>) -> CallToolResult {
        let Self { client, bounds } = self.clone();
        run(move || {
            let (provider, role) = (parsed(new.provider)?, parsed(new.role)?);
            let model = parsed(new.model.filter(|model| model != "default"))?.map(Some);
            let choices = Choices {
                provider,
                role,
                model,
                ..Choices::default()
            };
            client.call(Recruit {
                bounds,
                name: parsed(new.name)?,
                dir: new.dir.map(Into::into),
                choices,
            })
        })
        .await
    }

    #[tool(
        description = "Create a channel for a team of agents",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn create_channel(&self, Parameters(new): Parameters<NewChannel>) -> CallToolResult {
        let client = self.client.clone();
        run(move || {
            let goal = parsed(new.goal)?.unwrap_or_default();
            let team = client.call(CreateTeam {
                channel: new.name.parse()?,
                goal,
                agents: all_parsed(&new.agents)?,
            })?;
            client
                .as_ta()
                .call(Join(team.channel.clone()))
                .map(|()| team)
        })
        .await
    }

    #[tool(
        description = "Add agents to a channel; its lead stays",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn add_to_channel(&self, Parameters(new): Parameters<NewMembers>) -> CallToolResult {
        let client = self.client.clone();
        let added = move || {
            client.call(AddToTeam {
                channel: new.channel.parse()?,
                agents: all_parsed(&new.agents)?,
            })
        };
        run(move || {
            Ok(added()?
                .into_iter()
                .map(|added| added.member)
                .collect::<Vec<_>>())
        })
        .await
    }

    #[tool(
        description = "Post to a channel, wait until its agents have finished, and return their answers and any notes",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn post_to_channel(
        &self,
        Parameters(new): Parameters<TeamPost>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let (tools, cancellation) = (self.clone(), context.ct.clone());
        let mut result = std::pin::pin!(run(
            move || tools.post_and_wait(new, || cancellation.is_cancelled())
        ));
        let mut waited = 0.0;
        loop {
            if let Ok(result) = tokio::time::timeout(PROGRESS_EVERY, &mut result).await {
                return result;
            }
            waited += PROGRESS_EVERY.as_secs_f64();
            if let Some(token) = context.meta.get_progress_token() {
                let _ = context
                    .peer
                    .notify_progress(ProgressNotificationParam::new(token, waited))
                    .await;
            }
        }
    }

    #[tool(
        description = "Add a task to a channel's board. It is handed to an idle agent once the tasks before it are done",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn add_task(&self, Parameters(new): Parameters<NewTask>) -> CallToolResult {
        let client = self.client.as_ta();
        run(move || {
            let add = new.operation()?;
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
        run(move || {
            let brief = |agent: AgentOverview| json!({"name": agent.named.name, "role": agent.named.agent.role, "state": agent.state});
            let agents: Vec<_> = client.call(ListAgents)?.into_iter().map(brief).collect();
            Ok(json!({"channels": client.call(ListTeams {})?, "agents": agents}))
        })
        .await
    }
}

#[tool_handler]
impl ServerHandler for TeamTools {
    fn get_info(&self) -> ServerConfig {
        describe(
            "ta",
            "Create coding agents, put them in a channel as a team, and post work to it.",
        )
    }
}
