//! Opens or reopens a conversation's session in a process, and sets its options.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::failures::AgentError;
use super::link::{Capabilities, Fault, Incoming, Link, RpcReply};
use super::options::{MODE, MODEL, SessionOptions, THINKING};
use super::plan::{AgentPlan, Launch};
use super::providers::Provider;
use super::toolbox::Toolbox;
use crate::error::Result;
use crate::programs::route::SandboxRoute;
use crate::protocol::Line;
use crate::protocol::agent::turn::{Ending, Note};
use crate::protocol::agent::{Policy, Role};
use crate::protocol::text::excerpt;
use crate::store::{Choice, Home, RemoteSession, Summary};

/// An agent may go on replaying a loaded session for a moment after it has said that it is done.
const REPLAY_SETTLE: Duration = Duration::from_millis(150);

/// The timeout for listing models, which leaves npx time to fetch an adapter.
const LISTING_TIMEOUT: Duration = Duration::from_secs(180);

/// Why a turn could not start, or go on.
pub enum Interruption {
    Ended(Ending),
    /// We killed the process, for another agent's sake.
    Evicted,
    /// The process no longer has the session, as when the program behind an adapter has died.
    Lost(Ending),
}

impl From<Ending> for Interruption {
    fn from(ending: Ending) -> Self {
        Self::Ended(ending)
    }
}

impl From<crate::Error> for Interruption {
    fn from(error: crate::Error) -> Self {
        Self::Ended(error.into())
    }
}

impl Interruption {
    pub fn of(fault: Fault, provider: &Provider) -> Self {
        match fault {
            Fault::Exited(exit) if exit.killed => Self::Evicted,
            Fault::Exited(exit) => exit.ending.into(),
            Fault::Refused(refusal) if refusal.is_session_lost() => {
                Self::Lost(refusal.ending(provider))
            }
            Fault::Refused(refusal) => refusal.ending(provider).into(),
        }
    }

    pub fn into_ending(self) -> Ending {
        match self {
            Self::Ended(ending) | Self::Lost(ending) => ending,
            Self::Evicted => Ending::failed("its process was stopped"),
        }
    }
}

/// A live session.
pub struct Attached {
    pub link: Arc<Link>,
    pub capabilities: Capabilities,
    pub launch: Launch,
    pub toolbox: Toolbox,
    pub conversation: u32,
    /// How many turns the conversation had when this session last ran. It has not seen later ones.
    pub turns: u64,
    pub remote: RemoteSession,
    pub inbox: UnboundedReceiver<Incoming>,
    pub options: SessionOptions,
    /// The requested settings that the options were last set from.
    configured: Option<Value>,
    /// The reply to a prompt whose turn is already over.
    pub straggler: Option<RpcReply>,
    pub earlier_requests: HashSet<String>,
    /// In a team, the way by which its commands enter the sandbox.
    pub route: Option<SandboxRoute>,
}

fn session_params(plan: &AgentPlan, capabilities: Capabilities) -> Value {
    let mut params =
        json!({"cwd": plan.named.dir.to_string_lossy(), "mcpServers": plan.toolbox.servers()});
    params
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.extend(plan.launch.session.clone()));
    let role = &plan.named.agent.role;
    if capabilities.system_prompt && !plan.has_role && !role.is_empty() {
        params["systemPrompt"] =
            json!({"mode": "append", "content": [{"type": "text", "text": role}]});
    }
    params
}

/// Whether a session starts in this mode only because the user has restricted the provider.
fn is_users_own(mode: &str) -> bool {
    matches!(mode, "plan" | "read-only" | "dontAsk") || mode.starts_with("permission-profile:")
}

impl Attached {
    /// The earlier session is reopened if it can be; `notes` says so if it cannot.
    pub async fn open(
        home: &Home,
        link: Arc<Link>,
        plan: &AgentPlan,
        summary: &Summary,
        notes: &mut Vec<Note>,
    ) -> Result<Self, Interruption> {
        let setback = |fault| Interruption::of(fault, &plan.provider);
        let capabilities = link.capabilities().await.map_err(setback)?;
        let params = session_params(plan, capabilities);
        let mut options = SessionOptions::default();
        let mut reopened = None;
        if let Some(earlier) = summary.session.clone() {
            match reopen(&link, capabilities, &earlier.id, params.clone()).await {
                Ok((reply, inbox)) => {
                    options.learn(&reply);
                    reopened = Some((earlier, inbox));
                }
                Err(Fault::Refused(refusal)) if !refusal.is_signed_out() => {
                    notes.push(Note::Reopened {
                        cause: excerpt(&refusal.message, 1000),
                    });
                }
                Err(fault) => return Err(setback(fault)),
            }
        }
        let (remote, inbox) = if let Some(reopened) = reopened {
            reopened
        } else {
            let reply = link.request("session/new", params).await.map_err(setback)?;
            let id = reply["sessionId"].as_str().map(str::to_owned);
            let id = id.ok_or_else(|| Ending::failed("it opened a session with no id"))?;
            options.learn(&reply);
            let role = if capabilities.system_prompt || plan.has_role {
                plan.named.agent.role.clone()
            } else {
                Role::default()
            };
            let inbox = link.subscribe(&id);
            let provider = plan.provider.id.clone();
            let defaults = options.snapshot();
            (
                RemoteSession {
                    provider,
                    id,
                    role,
                    caught_up: false,
                    heard_to: 0,
                    defaults,
                    cost: 0.0,
                },
                inbox,
            )
        };
        let version = link.version.get().map_or("?", String::as_str);
        let facts = &plan.provider.facts;
        let route = plan
            .entrance
            .clone()
            .map(|it| SandboxRoute::of_headless(home, it, facts, version));
        Ok(Self {
            route,
            link,
            capabilities,
            launch: plan.launch.clone(),
            toolbox: plan.toolbox.clone(),
            conversation: plan.named.agent.conversation,
            turns: summary.turns,
            remote,
            inbox,
            options,
            configured: None,
            straggler: None,
            earlier_requests: HashSet::new(),
        })
    }

    /// Sets the mode, which the agent can change, and the other options if the settings have
    /// changed.
    pub async fn configure(
        &mut self,
        plan: &AgentPlan,
        notes: &mut Vec<Note>,
    ) -> Result<(), Interruption> {
        let agent = &plan.named.agent;
        let own = plan.provider.options();
        let wishes = json!([agent.model, agent.thinking, plan.policy, own]);
        let is_new = self.configured.as_ref() != Some(&wishes);
        let mut others: BTreeMap<&str, &Value> = own
            .iter()
            .map(|(key, value)| (key.as_str(), value))
            .collect();
        // The model goes first: it decides which thinking levels there are.
        for key in [MODEL, THINKING, MODE]
            .into_iter()
            .filter(|key| is_new || *key == MODE)
        {
            let id = self
                .options
                .find(key)
                .map(|setting| setting.id.clone())
                .unwrap_or_default();
            let from_settings = others.remove(key).or(others.remove(id.as_str())).cloned();
            let wish = self.wish(key, plan, notes)?.map(Value::from);
            let wanted = if key == MODE {
                from_settings.or(wish)
            } else {
                wish.or(from_settings)
            };
            // If no value is requested, undo an earlier request.
            let initial = self.remote.defaults.get(key).filter(|initial| {
                self.options
                    .find(key)
                    .is_some_and(|s| s.current != **initial && s.choice(initial).is_some())
            });
            if let Some(value) = wanted.or(initial.cloned().map(Value::from)) {
                self.set(key, &value, plan, notes).await?;
            }
        }
        for (key, value) in others.into_iter().filter(|_| is_new) {
            self.set(key, value, plan, notes).await?;
        }
        self.configured = Some(wishes);
        Ok(())
    }

    /// The value that the agent's own settings ask for.
    fn wish(
        &self,
        key: &str,
        plan: &AgentPlan,
        notes: &mut Vec<Note>,
    ) -> Result<Option<String>, Ending> {
        let agent = &plan.named.agent;
        let setting = self.options.find(key);
        Ok(
            match (key, agent.model.as_ref().map(Line::as_str), agent.thinking) {
                (MODEL, Some(model), _) => {
                    let unknown = || Ending::UnknownModel {
                        model: model.into(),
                        provider: plan.provider.id.clone(),
                    };
                    Some(
                        setting
                            .and_then(|setting| setting.choice(model))
                            .ok_or_else(unknown)?
                            .into(),
                    )
                }
                (THINKING, _, Some(level)) => {
                    let nearest = setting.and_then(|setting| setting.nearest_level(level));
                    let cause = "this model has no thinking levels".into();
                    notes.extend(nearest.is_none().then(|| Note::OptionIgnored {
                        option: "thinking".into(),
                        cause,
                    }));
                    nearest.map(Into::into)
                }
                (MODE, ..) => {
                    let initial = self
                        .remote
                        .defaults
                        .get(MODE)
                        .filter(|mode| is_users_own(mode));
                    let modes = match (plan.policy, initial) {
                        (Policy::Edits, Some(own)) => return Ok(Some(own.clone())),
                        _ if self.has_blanket(plan) => plan.modes.sandboxed,
                        (Policy::Allow, _) => plan.modes.open,
                        (Policy::Edits, _) => plan.modes.editing,
                        (Policy::Ask | Policy::Deny, _) => &[plan.modes.asking],
                    };
                    modes
                        .iter()
                        .find_map(|mode| setting?.choice(mode))
                        .map(Into::into)
                }
                _ => None,
            },
        )
    }

    async fn set(
        &mut self,
        key: &str,
        value: &Value,
        plan: &AgentPlan,
        notes: &mut Vec<Note>,
    ) -> Result<(), Interruption> {
        let mut ignored = |cause: String| {
            notes.push(Note::OptionIgnored {
                option: key.into(),
                cause,
            });
        };
        let Some(setting) = self.options.find(key).cloned() else {
            ignored("the agent has no such option".into());
            return Ok(());
        };
        let (method, params) = setting.request(&self.remote.id, value);
        match self.link.request(method, params).await {
            Ok(reply) => {
                self.options
                    .note_current(&setting.id, value.as_str().unwrap_or_default());
                self.options.learn(&reply);
            }
            // Going on with another model, or in a looser mode, would be a wrong result.
            Err(Fault::Refused(refusal))
                if !refusal.is_signed_out() && key != MODEL && key != MODE =>
            {
                ignored(excerpt(&refusal.message, 1000));
            }
            Err(fault) => return Err(Interruption::of(fault, &plan.provider)),
        }
        Ok(())
    }

    /// Whether whatever enters its team's sandbox needs no approval now.
    pub fn has_blanket(&self, plan: &AgentPlan) -> bool {
        plan.wants_blanket && self.route.as_ref().is_some_and(SandboxRoute::is_proven)
    }

    /// Whether our own path check is to answer requests, because the provider cannot accept edits.
    pub fn needs_path_check(&self, plan: &AgentPlan) -> bool {
        let Some(mode) = self.options.find(MODE) else {
            return plan.modes.checks_paths;
        };
        let accepts_edits = |name: &&str| *name != plan.modes.asking && mode.choice(name).is_some();
        plan.modes.checks_paths
            && !plan.modes.editing.iter().any(accepts_edits)
            && !is_users_own(&mode.current)
    }

    pub fn models(&self) -> Vec<Choice> {
        self.options
            .find(MODEL)
            .map(|setting| setting.choices.clone())
            .unwrap_or_default()
    }
}

/// Reopens an earlier session. Resuming is tried before loading, because it skips the replay.
async fn reopen(
    link: &Link,
    capabilities: Capabilities,
    id: &str,
    mut params: Value,
) -> Result<(Value, UnboundedReceiver<Incoming>), Fault> {
    params["sessionId"] = id.into();
    let mut inbox = link.subscribe(id);
    let mut outcome = Err(Fault::Refused(AgentError::saying(
        "the agent cannot load sessions",
    )));
    for (method, is_offered) in [
        ("session/resume", capabilities.resume),
        ("session/load", capabilities.load),
    ] {
        if is_offered {
            // What it replays is history, and never an answer.
            let mut reply = link.request(method, &params);
            outcome = loop {
                tokio::select! {
                    reply = &mut reply => break reply,
                    Some(_) = inbox.recv() => {}
                }
            };
            let settle = if method == "session/load" {
                REPLAY_SETTLE
            } else {
                Duration::ZERO
            };
            while let Ok(Some(_)) = timeout(settle, inbox.recv()).await {}
            if !matches!(&outcome, Err(Fault::Refused(why)) if !why.is_signed_out()) {
                break;
            }
        }
    }
    outcome.map(|reply| (reply, inbox))
}

/// Starts a process of its own for `launch`.
pub async fn start(
    provider: &Provider,
    launch: &Launch,
    log: std::fs::File,
) -> Result<Link, Ending> {
    if !launch.dir.is_dir() {
        let message = format!("the folder {} is gone", launch.dir.display());
        return Err(Ending::NotRun {
            message,
            hint: Some("choose another: ta agent move NAME DIR".into()),
        });
    }
    provider.check_command(&launch.env, &launch.dir)?;
    let started = Link::start(launch, log).await;
    started.map_err(|cause| Ending::NotRun {
        message: format!("cannot run {}: {cause}", launch.command),
        hint: None,
    })
}

/// Runs a provider just to ask which models it has. Its folder is empty, so nothing else runs.
pub async fn list_models(home: &Home, provider: &Provider) -> Result<Vec<Choice>, Ending> {
    let no_room = |cause| crate::Error::io("write in", &std::env::temp_dir(), cause);
    let log = tempfile::tempfile().map_err(no_room)?;
    let dir = tempfile::tempdir().map_err(no_room)?;
    let launch = Launch::bare(home, provider, dir.path())?;
    let link = start(provider, &launch, log).await?;
    let mut params = launch.session.clone();
    params.insert("cwd".into(), dir.path().to_string_lossy().into());
    params.insert("mcpServers".into(), json!([]));
    let listing = async {
        link.capabilities().await?;
        link.request("session/new", params).await
    };
    let reply = timeout(LISTING_TIMEOUT, listing).await;
    let exited = link.exited();
    drop(link);
    exited.await;
    let reply = reply.map_err(|_| Ending::Silent {
        seconds: LISTING_TIMEOUT.as_secs(),
    })?;
    let mut options = SessionOptions::default();
    options.learn(&reply.map_err(|fault| Interruption::of(fault, provider).into_ending())?);
    Ok(options
        .find(MODEL)
        .map(|setting| setting.choices.clone())
        .unwrap_or_default())
}
