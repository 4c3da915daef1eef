//! Copying an agent with its conversation.

use super::choices::{self, Choices};
use super::create::{self, Naming};
use super::show;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::agent::Agent;
use crate::protocol::agent::turn::TurnStep;
use crate::protocol::agent::variables::Variable;
use crate::protocol::{NamedAgent, SessionName};
use crate::store::{Home, Summary, Transcript};
use crate::{Error, Result};

const FIRST_CONVERSATION: u32 = 1;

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
        let mut agent = show::require_even_if_deleted(cx.home, &self.name)?.agent;
        if let Some(provider) = &self.choices.provider {
            agent.provider = provider.clone();
        }
        let copies_privileges = choices::is_privileged(cx.home, &agent)?;

        if let Some(refusal) = self.choices.needs_operator() {
            return Ok(Some(refusal));
        }
        Ok(copies_privileges
            .then_some("an agent with permissions or variables of its own cannot be forked"))
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let home = cx.home;
        let name = &self.name;
        let NamedAgent { dir, agent, .. } = show::require_even_if_deleted(home, name)?;
        let source = Transcript::find(home, &agent.id, agent.conversation)?;
        let mut title = None;
        let mut total = 0;
        if let Some(source) = &source {
            title = source.summary()?.title;
            total = count_turns(source)?;
        }

        let turns = self.turn.unwrap_or(total);
        if turns > total {
            return Err(Error::not_found(format!(
                "{name} has had {total} turns, and no turn {turns}"
            ))
            .hint(format!("see them: ta agent export {name}")));
        }

        let choices = inherit_settings(home, agent, self.choices)?;
        create::create_with(home, Naming::Chosen(self.new), dir, &choices, |fork| {
            let Some(source) = source else {
                return Ok(());
            };
            let copy = Transcript::open(home, &fork.agent.id, FIRST_CONVERSATION)?;
            copy_turns(&source, &copy, turns)?;
            copy.save_summary(&Summary {
                title,
                turns,
                ..Summary::default()
            })
        })
    }
}

/// Counts the prompts in a transcript. Its summary leaves out turns that were killed, since those
/// have no result.
fn count_turns(transcript: &Transcript) -> Result<u64> {
    let mut count = 0;
    transcript.read(0, |recorded| {
        if matches!(recorded.step, TurnStep::Prompt { .. }) {
            count += 1;
        }
        Ok(())
    })?;
    Ok(count)
}

fn copy_turns(from: &Transcript, to: &Transcript, count: u64) -> Result<()> {
    let mut turn = 0;
    from.read(0, |recorded| {
        if matches!(recorded.step, TurnStep::Prompt { .. }) {
            turn += 1;
        }
        if turn <= count {
            to.append(&recorded)?;
        }
        Ok(())
    })?;
    Ok(())
}

/// Fills in what `choices` leaves open from the original's settings, except for its face and title.
fn inherit_settings(home: &Home, original: Agent, choices: Choices) -> Result<Choices> {
    let provider = choices.provider.unwrap_or(original.provider.clone());
    // One provider's model means nothing to another.
    let model = if provider == original.provider {
        original.model
    } else {
        None
    };

    let mut allow = original.allow;
    allow.retain(|rule| !choices.disallow.contains(rule));
    allow.extend(choices.allow);

    let mut env = Vec::new();
    for (name, value) in home.variables(&original.id)? {
        if !choices.unset_env.contains(&name) {
            env.push(Variable { name, value });
        }
    }
    env.extend(choices.env);

    Ok(Choices {
        provider: Some(provider),
        model: choices.model.or(Some(model)),
        thinking: choices.thinking.or(Some(original.thinking)),
        permissions: choices.permissions.or(original.permissions),
        role: choices.role.or(Some(original.role)),
        face: choices.face,
        title: choices.title,
        trusted: choices.trusted.or(Some(original.trusted)),
        allow,
        disallow: Vec::new(),
        env,
        unset_env: Vec::new(),
        env_file: choices.env_file.or(Some(original.env_file)),
    })
}
