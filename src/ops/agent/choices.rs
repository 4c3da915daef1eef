//! The settings that can be chosen for an agent, and which of them only the operator may choose.

use std::path::PathBuf;

use super::providers;
use crate::fs::home::Home;
use crate::protocol::Line;
use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::variables::Variable;
use crate::protocol::agent::{Agent, Face, Policy, ProviderName, Role, Thinking};
use crate::protocol::nearest;
use crate::protocol::text::shell_word;
use crate::store::read_env_file;
use crate::{Error, Result};

/// Changes to an agent's settings. `None` leaves a setting alone, and `Some(None)` restores the
/// provider's default.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub provider: Option<ProviderName>,
    pub model: Option<Option<Line>>,
    pub thinking: Option<Option<Thinking>>,
    pub permissions: Option<Policy>,
    pub role: Option<Role>,
    pub face: Option<Face>,
    pub title: Option<Line>,
    pub trusted: Option<bool>,
    pub allow: Vec<Rule>,
    pub disallow: Vec<Rule>,
    pub env: Vec<Variable>,
    pub unset_env: Vec<String>,
    pub env_file: Option<Option<PathBuf>>,
}

impl Choices {
    /// Changes `agent`, which the caller must then save. Its variables are kept in a file of their
    /// own, and this saves that file at once.
    pub(crate) fn apply(&self, home: &Home, agent: &mut Agent) -> Result<()> {
        if let Some(provider) = &self.provider {
            providers::require(home, provider)?;
            // One provider's model means nothing to another.
            if agent.provider != *provider {
                agent.model = None;
            }
            agent.provider = provider.clone();
        }
        if let Some(model) = &self.model {
            agent.model = model.clone();
        }
        if let Some(role) = &self.role {
            agent.role = role.clone();
        }
        if let Some(title) = &self.title {
            agent.title = title.clone();
        }
        agent.thinking = self.thinking.unwrap_or(agent.thinking);
        agent.permissions = self.permissions.or(agent.permissions);
        agent.face = self.face.unwrap_or(agent.face);
        agent.trusted = self.trusted.unwrap_or(agent.trusted);

        self.apply_rules(&mut agent.allow)?;
        self.apply_variables(home, agent)
    }

    /// Returns the refusal for a session, if these choices could give the agent more permissions or
    /// change what it runs.
    pub(crate) fn needs_operator(&self) -> Option<&'static str> {
        let widens = self.permissions.is_some()
            || self.trusted == Some(true)
            || self.env_file.is_some()
            || !self.allow.is_empty()
            || !self.env.is_empty()
            || !self.unset_env.is_empty();
        widens.then_some("trust, variables and permissions cannot be chosen")
    }

    fn apply_rules(&self, rules: &mut Vec<Rule>) -> Result<()> {
        if let Some(unknown) = self.disallow.iter().find(|rule| !rules.contains(rule)) {
            return Err(Error::not_found(format!(
                "it has no rule {}",
                shell_word(unknown.as_str())
            ))
            .hint("see those that it has: ta agent show")
            .or_meant(nearest(unknown.as_str(), rules.iter())));
        }
        rules.retain(|rule| !self.disallow.contains(rule));
        for rule in &self.allow {
            if !rules.contains(rule) {
                rules.push(rule.clone());
            }
        }
        Ok(())
    }

    fn apply_variables(&self, home: &Home, agent: &mut Agent) -> Result<()> {
        match &self.env_file {
            Some(Some(file)) => {
                // A file that cannot be read should fail now, and not in the agent's next turn.
                read_env_file(file)?;
                let absolute =
                    std::path::absolute(file).map_err(|cause| Error::io("find", file, cause))?;
                agent.env_file = Some(absolute);
            }
            Some(None) => agent.env_file = None,
            None => {}
        }

        if self.env.is_empty() && self.unset_env.is_empty() {
            return Ok(());
        }
        let mut variables = home.variables(&agent.id)?;
        variables.retain(|name, _| !self.unset_env.contains(name));
        for variable in &self.env {
            variables.insert(variable.name.clone(), variable.value.clone());
        }
        home.save_variables(&agent.id, variables)
    }
}

/// The agent's own policy, or else its provider's.
pub(crate) fn policy(home: &Home, agent: &Agent) -> Policy {
    policy_with(home, agent, &agent.provider)
}

/// The policy that an agent would have with this provider.
fn policy_with(home: &Home, agent: &Agent, provider: &ProviderName) -> Policy {
    if let Some(own) = agent.permissions {
        return own;
    }
    match providers::require(home, provider) {
        Ok(provider) => provider.permissions,
        Err(_) => Policy::default(),
    }
}

/// Whether the operator has given the agent something that a session must not copy, or move to
/// another folder.
pub(crate) fn is_privileged(home: &Home, agent: &Agent) -> Result<bool> {
    Ok(policy(home, agent) == Policy::Allow
        || !agent.allow.is_empty()
        || agent.env_file.is_some()
        || !home.variables(&agent.id)?.is_empty())
}

/// Whether another provider would bring the agent a wider policy from the settings.
pub(crate) fn widens_policy(home: &Home, agent: &Agent, provider: Option<&ProviderName>) -> bool {
    // Policies are ordered from the widest to the strictest, so `<` means wider.
    provider.is_some_and(|provider| policy_with(home, agent, provider) < policy(home, agent))
}
