//! Ta itself, the agent that fills channels, and the agents that it creates.

use std::path::PathBuf;

use super::choices::{self, Choices};
use super::create::{self, Naming};
use super::{change, providers};
use crate::error::Kind;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::find;
use crate::protocol::agent::{Policy, ProviderName};
use crate::protocol::{NamedAgent, Session, SessionName};
use crate::{Error, Result};

const ASSISTANT_ROLE: &str = "You are Ta. Besides your usual tools you have the tools of `ta mcp` of the ta server: \
    create_agent, create_channel, add_to_channel, post_to_channel, list_channels, add_task, list_tasks and \
    wait_for_tasks. When the user asks for several agents, create one agent for each role that the goal needs, put them in a \
    channel with the lead first, post the goal, and report what they answered. For work in several parts, plan the \
    goal into tasks instead, wait for them, and report their summaries. Split only what is independent, or order it \
    with after. Reuse agents and channels that fit.";

/// Returns Ta itself, and creates it if it is missing.
pub struct OpenAssistant {
    pub provider: Option<ProviderName>,
    /// Continue the last conversation. Otherwise a new one starts in the current folder.
    pub goes_on: bool,
}

impl Operation for OpenAssistant {
    type Reply = NamedAgent;

    fn needs_operator(&self, cx: &Context<'_>) -> Result<Option<&'static str>> {
        let session = cx.home.session(&SessionName::assistant())?;
        let Some(ta) = session.and_then(Session::into_agent) else {
            return Ok(None);
        };

        let changes_folder = !self.goes_on && find::folder(".".as_ref())? != ta.dir;
        let moves_privileges = changes_folder && choices::is_privileged(cx.home, &ta.agent)?;
        if moves_privileges || choices::widens_policy(cx.home, &ta.agent, self.provider.as_ref()) {
            return Ok(Some(
                "Ta cannot be given wider permissions, or take its own to another folder,",
            ));
        }
        Ok(None)
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let name = SessionName::assistant();
        let choices = Choices {
            provider: self.provider,
            role: Some(ASSISTANT_ROLE.parse()?),
            ..Choices::default()
        };
        if cx.home.session(&name)?.is_none() {
            return create::create(cx.home, Naming::Assistant, ".".into(), &choices);
        }
        change::change(cx.home, &name, |named| {
            if !self.goes_on {
                cx.home.restart_conversation(&mut named.agent)?;
                named.dir = find::folder(".".as_ref())?;
            }
            choices.apply(cx.home, &mut named.agent)
        })
    }
}

/// The limits on agents that a model creates: the folder that they stay in, and their widest
/// policy.
#[derive(Clone, Debug)]
pub struct AgentLimits {
    pub dir: PathBuf,
    pub permissions: Policy,
}

/// Creates an agent on behalf of a model. The new agent stays within `bounds`, so that the model
/// cannot use it to reach another folder or get a wider policy.
pub struct Recruit {
    pub bounds: AgentLimits,
    pub name: Option<SessionName>,
    /// The folder, relative to `bounds.dir`.
    pub dir: Option<PathBuf>,
    pub choices: Choices,
}

impl Operation for Recruit {
    type Reply = NamedAgent;

    fn needs_operator(&self, _: &Context<'_>) -> Result<Option<&'static str>> {
        Ok(self.choices.needs_operator())
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let inside = find::folder(&self.bounds.dir)?;
        let dir = find::folder(&inside.join(self.dir.unwrap_or_default()))?;
        if !dir.starts_with(&inside) {
            let message = format!("an agent's folder must be inside {}", inside.display());
            return Err(Error::new(Kind::Forbidden, message)
                .hint("the operator can choose any: ta agent create --dir DIR"));
        }

        let provider = providers::chosen_or_default(cx.home, self.choices.provider.as_ref())?;
        let providers_policy = providers::require(cx.home, &provider)?.permissions;
        // Policies are ordered from the widest to the strictest, so this picks the stricter one.
        let permissions = providers_policy.max(self.bounds.permissions);
        let choices = Choices {
            provider: Some(provider),
            permissions: Some(permissions),
            ..self.choices
        };
        create::create(cx.home, Naming::Chosen(self.name), dir, &choices)
    }
}
