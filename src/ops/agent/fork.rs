//! Copying an agent with its conversation.

use super::choices::{self, Choices};
use super::{create, show};
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::agent::turn::TurnStep;
use crate::protocol::agent::variables::Variable;
use crate::protocol::{NamedAgent, SessionName};
use crate::store::{Home, Summary, Transcript};
use crate::{Error, Result};

/// Makes a new agent that knows what `name` knew after `turn`, or knows now.
pub struct ForkAgent {
    pub name: SessionName,
    pub new: Option<SessionName>,
    pub turn: Option<u64>,
    pub choices: Choices,
}

impl Operation for ForkAgent {
    type Reply = NamedAgent;

    fn needs_operator(&self, cx: &Context<'_>) -> Result<Option<&'static str>> {
        let mut agent = show::living_or_deleted(cx.home, &self.name)?.agent;
        agent.provider = self.choices.provider.clone().unwrap_or(agent.provider);
        let copies_privileges = choices::is_privileged(cx.home, &agent)?;
        let what = "an agent with permissions or variables of its own cannot be forked";
        Ok(self
            .choices
            .needs_operator()
            .or(copies_privileges.then_some(what)))
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        fork(cx.home, self)
    }
}

fn fork(
    home: &Home,
    ForkAgent {
        name,
        new,
        turn,
        choices,
    }: ForkAgent,
) -> Result<NamedAgent> {
    let NamedAgent { dir, agent, .. } = show::living_or_deleted(home, &name)?;
    let source = Transcript::find(home, &agent.id, agent.conversation)?;
    let summary = source
        .as_ref()
        .map(Transcript::summary)
        .transpose()?
        .unwrap_or_default();
    // A turn that was killed has no result, and is in no summary.
    let mut total = 0;
    if let Some(source) = &source {
        source.read(0, |recorded| {
            total += u64::from(matches!(recorded.step, TurnStep::Prompt { .. }));
            Ok(())
        })?;
    }
    let turns = turn.unwrap_or(total);
    if turns > total {
        return Err(
            Error::not_found(format!("{name} has had {total} turns, and no turn {turns}"))
                .hint(format!("see them: ta agent export {name}")),
        );
    }
    let keeps_provider = choices
        .provider
        .as_ref()
        .is_none_or(|provider| *provider == agent.provider);
    let kept_rules = agent
        .allow
        .into_iter()
        .filter(|rule| !choices.disallow.contains(rule))
        .collect();
    let kept_variables = home.variables(&agent.id)?.into_iter();
    let kept_variables = kept_variables
        .filter(|(name, _)| !choices.unset_env.contains(name))
        .map(|(name, value)| Variable { name, value });
    let choices = Choices {
        provider: choices.provider.or(Some(agent.provider)),
        model: choices
            .model
            .or(Some(agent.model.filter(|_| keeps_provider))),
        thinking: choices.thinking.or(Some(agent.thinking)),
        permissions: choices.permissions.or(agent.permissions),
        role: choices.role.or(Some(agent.role)),
        face: choices.face,
        title: choices.title,
        trusted: choices.trusted.or(Some(agent.trusted)),
        allow: [kept_rules, choices.allow].concat(),
        disallow: Vec::new(),
        env: kept_variables.chain(choices.env).collect(),
        unset_env: Vec::new(),
        env_file: choices.env_file.or(Some(agent.env_file)),
    };
    create::create_with(home, create::Naming::Chosen(new), dir, &choices, |fork| {
        let Some(source) = source else { return Ok(()) };
        let copy = Transcript::open(home, &fork.agent.id, 1)?;
        let mut begun = 0;
        source.read(0, |recorded| {
            begun += u64::from(matches!(recorded.step, TurnStep::Prompt { .. }));
            if begun <= turns {
                copy.append(&recorded)
            } else {
                Ok(())
            }
        })?;
        copy.save_summary(&Summary {
            title: summary.title,
            turns,
            ..Summary::default()
        })
    })
}
