//! Ta itself, the agent that assembles teams, and the agents that it creates.

use std::path::PathBuf;

use super::choices::{self, Choices};
use super::{change, create, providers};
use crate::error::Kind;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::find;
use crate::protocol::agent::{Policy, ProviderName};
use crate::protocol::{NamedAgent, Session, SessionName};
use crate::{Error, Result};

const ASSISTANT_ROLE: &str = "You are Ta. Besides your usual tools you have the team tools of the ta server: \
    create_agent, create_channel, add_to_channel, post_to_channel, list_channels, add_task, list_tasks and \
    wait_for_tasks. When the user asks for a team, create one agent for each role that the goal needs, put them in a \
    channel with the lead first, post the goal, and report what they answered. For work in several parts, plan the \
    goal into tasks instead, wait for them, and report their summaries. Split only what is independent, or order it \
    with after. Reuse agents and channels that fit.";

/// Ta itself, in a new conversation in the current folder unless it is to go on with the last.
pub struct OpenAssistant {
    pub provider: Option<ProviderName>,
    pub goes_on: bool,
}

impl Operation for OpenAssistant {
    type Reply = NamedAgent;

    fn needs_operator(&self, cx: &Context<'_>) -> Result<Option<&'static str>> {
        let Some(ta) = cx
            .home
            .session(&SessionName::assistant())?
            .and_then(Session::into_agent)
        else {
            return Ok(None);
        };
        let moves = !self.goes_on && find::folder(".".as_ref())? != ta.dir;
        let gains = (moves && choices::is_privileged(cx.home, &ta.agent)?)
            || choices::widens_policy(cx.home, &ta.agent, self.provider.as_ref());
        Ok(gains
            .then_some("Ta cannot be given wider permissions, or take its own to another folder,"))
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let name = SessionName::assistant();
        let choices = Choices {
            provider: self.provider,
            role: Some(ASSISTANT_ROLE.parse()?),
            ..Choices::default()
        };
        if cx.home.session(&name)?.is_none() {
            return create::create_with(
                cx.home,
                create::Naming::Assistant,
                ".".into(),
                &choices,
                |_| Ok(()),
            );
        }
        change::change(cx.home, &name, |named| {
            if !self.goes_on {
                named.agent.conversation = named.agent.conversation.saturating_add(1);
                named.dir = find::folder(".".as_ref())?;
            }
            choices.apply(cx.home, &mut named.agent)
        })
    }
}

/// The most that agents created by a tool may have.
#[derive(Clone, Debug)]
pub struct AgentLimits {
    pub dir: PathBuf,
    pub permissions: Policy,
}

/// Creates an agent on behalf of a model, which must gain nothing by it.
pub struct Recruit {
    pub bounds: AgentLimits,
    pub name: Option<SessionName>,
    /// Relative to the folder of the bounds.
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
        let provider = self
            .choices
            .provider
            .clone()
            .map_or_else(|| providers::default(cx.home), Ok)?;
        let permissions = providers::require(cx.home, &provider)?
            .permissions
            .max(self.bounds.permissions);
        let choices = Choices {
            provider: Some(provider),
            permissions: Some(permissions),
            ..self.choices
        };
        create::create_with(
            cx.home,
            create::Naming::Chosen(self.name),
            dir,
            &choices,
            |_| Ok(()),
        )
    }
}
