//! Opens or reopens a conversation's session in a process, and sets its options.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::v1::schema::NewSessionRequest;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::link::{Capabilities, Fault, Incoming, Link, Reply};
use super::options::{MODE, MODEL, Options, THINKING};
use super::providers::{Launch, Provider};
use super::toolbox::Toolbox;
use crate::protocol::agent::{Policy, Role};
use crate::protocol::turn::{Ending, Note};
use crate::protocol::{Line, NamedAgent};
use crate::store::{Choice, Home, RemoteSession, Summary};

/// An agent may go on replaying a loaded session for a moment after it has said that it is done.
const REPLAY_SETTLE: Duration = Duration::from_millis(150);

/// Time enough for npx to fetch an adapter.
const LISTING_TIMEOUT: Duration = Duration::from_secs(180);

/// Why a turn could not start, or go on.
pub enum Setback {
    Ended(Ending),
    /// We killed the process, for another agent's sake.
    Evicted,
}

impl From<Ending> for Setback {
    fn from(ending: Ending) -> Self {
        Self::Ended(ending)
    }
}

impl From<crate::Error> for Setback {
    fn from(error: crate::Error) -> Self {
        Self::Ended(error.into())
    }
}

impl Setback {
    pub fn of(fault: Fault, provider: &Provider) -> Self {
        match fault {
            Fault::Exited(exit) if exit.killed => Self::Evicted,
            Fault::Exited(exit) => exit.ending.into(),
            Fault::Refused { signed_out: true, .. } => {
                Ending::SignedOut { provider: provider.id.clone(), login: provider.login.clone() }
                    .into()
            }
            Fault::Refused { message, .. } => Ending::Failed { message }.into(),
        }
    }

    pub fn into_ending(self) -> Ending {
        match self {
            Self::Ended(ending) => ending,
            Self::Evicted => Ending::Failed { message: "its process was stopped".into() },
        }
    }
}

/// An agent, with what the settings make of it.
pub struct Plan {
    pub named: NamedAgent,
    pub provider: Provider,
    pub policy: Policy,
    pub launch: Launch,
    pub toolbox: Toolbox,
}

/// A live session.
pub struct Attached {
    pub link: Arc<Link>,
    pub capabilities: Capabilities,
    pub launch: Launch,
    pub toolbox: Toolbox,
    pub conversation: u32,
    /// How many turns the conversation had when this session last ran. Any more are news to it.
    pub turns: u64,
    pub remote: RemoteSession,
    pub inbox: UnboundedReceiver<Incoming>,
    pub options: Options,
    /// The wishes that the options were last set by.
    configured: Option<Value>,
    /// The reply to a prompt whose turn is already over.
    pub straggler: Option<Reply>,
    pub earlier_requests: HashSet<String>,
}

fn session_params(plan: &Plan, capabilities: Capabilities) -> Value {
    let mut params =
        json!({"cwd": plan.named.dir.to_string_lossy(), "mcpServers": plan.toolbox.servers()});
    let role = &plan.named.agent.role;
    if capabilities.system_prompt && !role.is_empty() {
        params["systemPrompt"] =
            json!({"mode": "append", "content": [{"type": "text", "text": role}]});
    }
    params
}

impl Attached {
    /// The earlier session is reopened if it can be; `notes` says so if it cannot.
    pub async fn open(
        link: Arc<Link>,
        plan: &Plan,
        summary: &Summary,
        notes: &mut Vec<Note>,
    ) -> Result<Self, Setback> {
        let setback = |fault| Setback::of(fault, &plan.provider);
        let capabilities = link.capabilities().await.map_err(setback)?;
        let (params, mut options) = (session_params(plan, capabilities), Options::default());
        let mut reopened = None;
        if let Some(earlier) =
            summary.session.clone().filter(|earlier| earlier.provider == plan.provider.id)
        {
            match reopen(&link, capabilities, &earlier.id, params.clone()).await {
                Ok((reply, inbox)) => {
                    options.learn(&reply);
                    reopened = Some((earlier, inbox));
                }
                Err(Fault::Refused { signed_out: false, message }) => {
                    notes.push(Note::Reopened { cause: message })
                }
                Err(fault) => return Err(setback(fault)),
            }
        }
        let (remote, inbox) = match reopened {
            Some(reopened) => reopened,
            None => {
                let reply = link.request("session/new", params).await.map_err(setback)?;
                let id = reply["sessionId"].as_str().map(str::to_owned);
                let id = id.ok_or_else(|| Ending::Failed {
                    message: "it opened a session with no id".into(),
                })?;
                options.learn(&reply);
                let role = if capabilities.system_prompt {
                    plan.named.agent.role.clone()
                } else {
                    Role::default()
                };
                let (inbox, provider, defaults) =
                    (link.subscribe(&id), plan.provider.id.clone(), options.snapshot());
                (RemoteSession { provider, id, role, caught_up: false, defaults, cost: 0.0 }, inbox)
            }
        };
        Ok(Self {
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

    /// Sets the options, unless they were set by the same wishes already.
    pub async fn configure(&mut self, plan: &Plan, notes: &mut Vec<Note>) -> Result<(), Setback> {
        let (agent, own) = (&plan.named.agent, plan.provider.options());
        let wishes = json!([agent.model, agent.thinking, plan.policy, own]);
        if self.configured.as_ref() == Some(&wishes) {
            return Ok(());
        }
        let mut others: BTreeMap<&str, &Value> =
            own.iter().map(|(key, value)| (key.as_str(), value)).collect();
        // The model goes first: it decides which thinking levels there are.
        for key in [MODEL, THINKING, MODE] {
            let id = self.options.find(key).map(|setting| setting.id.clone()).unwrap_or_default();
            let from_settings = others.remove(key).or(others.remove(id.as_str())).cloned();
            let wish = self.wish(key, plan, notes)?.map(Value::from);
            let wanted = if key == MODE { from_settings.or(wish) } else { wish.or(from_settings) };
            // With no wish, undo an earlier one.
            let initial = self.remote.defaults.get(key).filter(|initial| {
                self.options
                    .find(key)
                    .is_some_and(|s| s.current != **initial && s.choice(initial).is_some())
            });
            if let Some(value) = wanted.or(initial.cloned().map(Value::from)) {
                self.set(key, &value, plan, notes).await?;
            }
        }
        for (key, value) in others {
            self.set(key, value, plan, notes).await?;
        }
        self.configured = Some(wishes);
        Ok(())
    }

    /// The value that the agent's own settings ask for.
    fn wish(
        &self,
        key: &str,
        plan: &Plan,
        notes: &mut Vec<Note>,
    ) -> Result<Option<String>, Ending> {
        let (agent, setting) = (&plan.named.agent, self.options.find(key));
        Ok(match (key, agent.model.as_ref().map(Line::as_str), agent.thinking) {
            (MODEL, Some(model), _) => {
                let unknown = || Ending::UnknownModel {
                    model: model.into(),
                    provider: plan.provider.id.clone(),
                };
                Some(setting.and_then(|setting| setting.choice(model)).ok_or_else(unknown)?.into())
            }
            (THINKING, _, Some(level)) => {
                let nearest = setting.and_then(|setting| setting.nearest_level(level));
                let cause = "this model has no thinking levels".into();
                notes.extend(
                    nearest
                        .is_none()
                        .then(|| Note::OptionIgnored { option: "thinking".into(), cause }),
                );
                nearest.map(Into::into)
            }
            (MODE, ..) => {
                let modes = plan.provider.modes(plan.policy);
                modes.iter().find_map(|mode| setting?.choice(mode)).map(Into::into)
            }
            _ => None,
        })
    }

    async fn set(
        &mut self,
        key: &str,
        value: &Value,
        plan: &Plan,
        notes: &mut Vec<Note>,
    ) -> Result<(), Setback> {
        let mut ignored =
            |cause: String| notes.push(Note::OptionIgnored { option: key.into(), cause });
        let Some(setting) = self.options.find(key).cloned() else {
            ignored("the agent has no such option".into());
            return Ok(());
        };
        let (method, params) = setting.request(&self.remote.id, value);
        match self.link.request(method, params).await {
            Ok(reply) => {
                self.options.note_current(&setting.id, value.as_str().unwrap_or_default());
                self.options.learn(&reply);
            }
            // Going on with another model, or in a looser mode, would be a wrong result.
            Err(Fault::Refused { signed_out: false, message }) if key != MODEL && key != MODE => {
                ignored(message)
            }
            Err(fault) => return Err(Setback::of(fault, &plan.provider)),
        }
        Ok(())
    }

    pub fn models(&self) -> Vec<Choice> {
        self.options.find(MODEL).map(|setting| setting.choices.clone()).unwrap_or_default()
    }
}

/// Resuming skips the replay, so it goes first.
async fn reopen(
    link: &Link,
    capabilities: Capabilities,
    id: &str,
    mut params: Value,
) -> Result<(Value, UnboundedReceiver<Incoming>), Fault> {
    params["sessionId"] = id.into();
    let mut inbox = link.subscribe(id);
    let mut outcome =
        Err(Fault::Refused { signed_out: false, message: "the agent cannot load sessions".into() });
    for (method, is_offered) in
        [("session/resume", capabilities.resume), ("session/load", capabilities.load)]
    {
        if is_offered && matches!(outcome, Err(Fault::Refused { signed_out: false, .. })) {
            outcome = link.request(method, &params).await;
            // What it replays is history, and never an answer.
            let settle = if method == "session/load" { REPLAY_SETTLE } else { Duration::ZERO };
            while let Ok(Some(_)) = timeout(settle, inbox.recv()).await {}
        }
    }
    outcome.map(|reply| (reply, inbox))
}

/// Starts a process of its own for `launch`.
pub async fn start(
    home: &Home,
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
    provider.check_command(&launch.dir)?;
    let started = Link::start(home, launch, log).await;
    started.map_err(|cause| Ending::NotRun {
        message: format!("cannot run {}: {cause}", launch.command),
        hint: None,
    })
}

/// Runs a provider just to ask which models it has.
pub async fn list_models(
    home: &Home,
    provider: &Provider,
    dir: &Path,
) -> Result<Vec<Choice>, Ending> {
    let log = tempfile::tempfile()
        .map_err(|cause| crate::Error::io("write in", &std::env::temp_dir(), cause))?;
    let link = start(home, provider, &provider.launch(dir, Policy::default()), log).await?;
    let listing = async {
        link.capabilities().await?;
        link.request("session/new", NewSessionRequest::new(dir)).await
    };
    let reply = timeout(LISTING_TIMEOUT, listing).await;
    let exited = link.exited();
    drop(link);
    exited.await;
    let reply = reply.map_err(|_| Ending::Silent { seconds: LISTING_TIMEOUT.as_secs() })?;
    let mut options = Options::default();
    options.learn(&reply.map_err(|fault| Setback::of(fault, provider).into_ending())?);
    Ok(options.find(MODEL).map(|setting| setting.choices.clone()).unwrap_or_default())
}
