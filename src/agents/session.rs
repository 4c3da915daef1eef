//! Opens or reopens a conversation's ACP session in an agent process.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::failures::AgentError;
use super::inbox::Incoming;
use super::interruption::Interruption;
use super::mcp_server::AgentMcpServer;
use super::options::SessionOptions;
use super::plan::{AgentPlan, Launch};
use super::process::{AgentProcess, Capabilities, RpcFailure, RpcReply};
use crate::error::Result;
use crate::programs::route::SandboxRoute;
use crate::protocol::Line;
use crate::protocol::agent::Role;
use crate::protocol::agent::turn::{Ending, Note};
use crate::protocol::text::excerpt;
use crate::store::{Home, RemoteSession, Summary};

/// An agent may go on replaying a loaded session for a moment after it has said that it is done.
const REPLAY_QUIET: Duration = Duration::from_millis(150);

/// A session that is open in a running process.
pub struct LiveSession {
    pub process: Arc<AgentProcess>,
    pub capabilities: Capabilities,
    pub launch: Launch,
    mcp_server: AgentMcpServer,
    /// The number of the agent's conversation that this session holds.
    pub conversation: u32,
    /// How many turns the conversation had when this session last ran.
    pub turns_seen: u64,
    /// What is saved of the session, so that another process can reopen it.
    pub remote: RemoteSession,
    pub inbox: UnboundedReceiver<Incoming>,
    pub options: SessionOptions,
    /// The settings from which the options were last set.
    pub applied_settings: Option<Value>,
    /// The outstanding reply to a prompt whose turn is already over.
    pub late_reply: Option<RpcReply>,
    /// The ids of CodeBuddy's requests in earlier turns. A late "idle" for one of these must not
    /// end the present turn.
    pub earlier_requests: HashSet<String>,
    /// In a team, the way by which the agent's commands enter the sandbox.
    pub route: Option<SandboxRoute>,
    /// This process has reported a total cost.
    has_reported_cost: bool,
}

/// What opening a session yields, whether it is new or reopened.
struct OpenedSession {
    remote: RemoteSession,
    inbox: UnboundedReceiver<Incoming>,
    options: SessionOptions,
}

impl LiveSession {
    /// Reopens the session in `summary`, or else opens a new one. If the agent refuses to reopen
    /// it, a note says so.
    pub async fn open(
        home: &Home,
        process: Arc<AgentProcess>,
        plan: &AgentPlan,
        summary: &Summary,
        notes: &mut Vec<Note>,
    ) -> Result<Self, Interruption> {
        let interrupted = |failure| Interruption::from_failure(failure, &plan.provider);
        let capabilities = process.capabilities().await.map_err(interrupted)?;
        let params = session_params(plan, capabilities);

        let mut reopened = None;
        if let Some(earlier) = &summary.session {
            match reopen(&process, capabilities, earlier, params.clone()).await {
                Ok(opened) => reopened = Some(opened),
                Err(RpcFailure::Refused(error)) if !error.is_signed_out() => {
                    let cause = excerpt(&error.message, 1000);
                    notes.push(Note::Reopened { cause });
                }
                Err(failure) => return Err(interrupted(failure)),
            }
        }
        let mut opened = match reopened {
            Some(opened) => opened,
            None => open_new(&process, capabilities, plan, params).await?,
        };

        let version = process.version.get().map_or("?", String::as_str);
        opened.remote.version = Some(excerpt(version, 40));
        let route = plan.wrappers.clone().map(|wrappers| {
            SandboxRoute::of_headless(home, wrappers, &plan.provider.facts, version)
        });
        Ok(Self {
            has_reported_cost: false,
            process,
            capabilities,
            launch: plan.launch.clone(),
            mcp_server: plan.mcp_server.clone(),
            conversation: plan.named.agent.conversation,
            turns_seen: summary.turns,
            remote: opened.remote,
            inbox: opened.inbox,
            options: opened.options,
            applied_settings: None,
            late_reply: None,
            earlier_requests: HashSet::new(),
            route,
        })
    }

    /// Whether this session has seen every turn of the agent's present conversation.
    pub fn is_caught_up(&self, plan: &AgentPlan, summary: &Summary) -> bool {
        self.conversation == plan.named.agent.conversation && self.turns_seen == summary.turns
    }

    /// Whether the next turn can run in this session.
    pub fn is_reusable(&self, plan: &AgentPlan, summary: &Summary) -> bool {
        self.process.is_alive()
            && self.mcp_server == plan.mcp_server
            && self.launch == plan.launch
            && self.is_caught_up(plan, summary)
    }

    /// Whether commands that enter the team's sandbox need no approval now.
    pub fn has_blanket_approval(&self, plan: &AgentPlan) -> bool {
        plan.wants_blanket_approval && self.route.as_ref().is_some_and(SandboxRoute::is_proven)
    }

    /// Applies what an update says of the whole conversation: its title, its options and its total
    /// cost. Returns the increase in that cost.
    pub fn apply_update(&mut self, update: &Value, summary: &mut Summary) -> Option<f64> {
        if summary.title.is_none() {
            summary.title = title_in(update);
        }
        self.options.update_from(update);

        let total = update["cost"]["amount"].as_f64()?;
        summary.currency = update["cost"]["currency"].as_str().map(Line::lossy);
        let before = std::mem::replace(&mut self.remote.cost, total);
        // A new process may count from zero again, or from an older total that it had saved. A
        // first total that has not grown is then taken as all new, so that no turn is free.
        let is_first = !std::mem::replace(&mut self.has_reported_cost, true);
        if total < before || (is_first && total <= before) {
            Some(total)
        } else {
            Some(total - before)
        }
    }
}

/// The title that an update gives the conversation.
pub fn title_in(update: &Value) -> Option<Line> {
    if update["sessionUpdate"] != "session_info_update" {
        return None;
    }
    let title = Line::lossy(&excerpt(update["title"].as_str()?, 100));
    if title.is_empty() { None } else { Some(title) }
}

fn session_params(plan: &AgentPlan, capabilities: Capabilities) -> Value {
    let mut params = json!({
        "cwd": plan.named.dir.to_string_lossy(),
        "mcpServers": plan.mcp_server.acp_list(),
    });
    for (key, value) in &plan.launch.session_params {
        params[key] = value.clone();
    }

    let role = &plan.named.agent.role;
    if capabilities.system_prompt && !plan.is_role_in_system_prompt && !role.is_empty() {
        params["systemPrompt"] =
            json!({"mode": "append", "content": [{"type": "text", "text": role}]});
    }
    params
}

async fn open_new(
    process: &AgentProcess,
    capabilities: Capabilities,
    plan: &AgentPlan,
    params: Value,
) -> Result<OpenedSession, Interruption> {
    let reply = process.request("session/new", params).await;
    let reply = reply.map_err(|failure| Interruption::from_failure(failure, &plan.provider))?;
    let Some(id) = reply["sessionId"].as_str() else {
        return Err(Ending::failed("it opened a session with no id").into());
    };
    let options = SessionOptions::listed_in(&reply);

    // A role that is not in the system prompt goes with the first prompt.
    let known_role = if capabilities.system_prompt || plan.is_role_in_system_prompt {
        plan.named.agent.role.clone()
    } else {
        Role::default()
    };
    let remote = RemoteSession {
        provider: plan.provider.id.clone(),
        id: id.to_owned(),
        role: known_role,
        caught_up: false,
        heard_to: 0,
        defaults: options.current_values(),
        cost: 0.0,
        version: None,
    };
    Ok(OpenedSession {
        remote,
        inbox: process.subscribe(id),
        options,
    })
}

/// Resuming is tried before loading, because it skips the replay of the session's history.
async fn reopen(
    process: &AgentProcess,
    capabilities: Capabilities,
    earlier: &RemoteSession,
    mut params: Value,
) -> Result<OpenedSession, RpcFailure> {
    params["sessionId"] = earlier.id.as_str().into();
    let mut inbox = process.subscribe(&earlier.id);

    let unsupported = AgentError::saying("the agent cannot load sessions");
    let mut outcome = Err(RpcFailure::Refused(unsupported));
    if capabilities.resume {
        let reply = process.request("session/resume", &params);
        outcome = discard_replay(reply, &mut inbox, Duration::ZERO).await;
    }
    let may_try_again =
        matches!(&outcome, Err(RpcFailure::Refused(error)) if !error.is_signed_out());
    if capabilities.load && may_try_again {
        let reply = process.request("session/load", &params);
        outcome = discard_replay(reply, &mut inbox, REPLAY_QUIET).await;
    }

    let reply = outcome?;
    Ok(OpenedSession {
        remote: earlier.clone(),
        inbox,
        options: SessionOptions::listed_in(&reply),
    })
}

/// Waits for `reply`, and then until the inbox has been empty for `quiet`. All that arrives
/// meanwhile is history and never an answer, so it is dropped.
async fn discard_replay(
    mut reply: RpcReply,
    inbox: &mut UnboundedReceiver<Incoming>,
    quiet: Duration,
) -> Result<Value, RpcFailure> {
    let outcome = loop {
        tokio::select! {
            outcome = &mut reply => break outcome,
            Some(_) = inbox.recv() => {}
        }
    };
    while let Ok(Some(_)) = timeout(quiet, inbox.recv()).await {}
    outcome
}
