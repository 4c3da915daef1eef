//! Sets a session's model, thinking level, mode and other options from the user's settings.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::interruption::Interruption;
use super::options::{MODE, MODEL, THINKING};
use super::plan::AgentPlan;
use super::process::RpcFailure;
use super::session::LiveSession;
use crate::protocol::agent::Policy;
use crate::protocol::agent::turn::{Ending, Note};
use crate::protocol::text::excerpt;

impl LiveSession {
    /// Sets the options if the settings have changed. The mode is set before every turn, because
    /// the agent can change it.
    pub async fn configure(
        &mut self,
        plan: &AgentPlan,
        notes: &mut Vec<Note>,
    ) -> Result<(), Interruption> {
        let agent = &plan.named.agent;
        let provider_options = plan.provider.options();
        let settings = json!([agent.model, agent.thinking, plan.policy, provider_options]);
        let has_changed = self.applied_settings.as_ref() != Some(&settings);

        let mut other_options: BTreeMap<&str, &Value> = provider_options
            .iter()
            .map(|(key, value)| (key.as_str(), value))
            .collect();
        // The model goes first, because it decides which thinking levels there are.
        let keys: &[&str] = if has_changed {
            &[MODEL, THINKING, MODE]
        } else {
            &[MODE]
        };
        for key in keys {
            let of_provider = self.take_provider_option(key, &mut other_options);
            if let Some(value) = self.value_to_set(key, of_provider, plan, notes)? {
                self.set_option(key, &value, plan, notes).await?;
            }
        }
        if has_changed {
            for (key, value) in other_options {
                self.set_option(key, value, plan, notes).await?;
            }
        }

        self.applied_settings = Some(settings);
        Ok(())
    }

    /// Removes an option from the provider's settings, which may name it by category or by id.
    fn take_provider_option(
        &self,
        key: &str,
        provider_options: &mut BTreeMap<&str, &Value>,
    ) -> Option<Value> {
        let id = self.options.find(key).map_or("", |setting| &setting.id);
        let by_category = provider_options.remove(key);
        let by_id = provider_options.remove(id);
        by_category.or(by_id).cloned()
    }

    /// The provider's settings win for the mode, and the agent's own win for the other options.
    fn value_to_set(
        &self,
        key: &str,
        of_provider: Option<Value>,
        plan: &AgentPlan,
        notes: &mut Vec<Note>,
    ) -> Result<Option<Value>, Ending> {
        let of_agent = match key {
            MODEL => self.requested_model(plan)?,
            THINKING => self.requested_thinking(plan, notes),
            _ => self.mode_for_policy(plan),
        };
        let of_agent = of_agent.map(Value::from);
        let requested = if key == MODE {
            of_provider.or(of_agent)
        } else {
            of_agent.or(of_provider)
        };
        Ok(requested.or_else(|| self.default_to_restore(key).map(Value::from)))
    }

    fn requested_model(&self, plan: &AgentPlan) -> Result<Option<&str>, Ending> {
        let Some(model) = &plan.named.agent.model else {
            return Ok(None);
        };
        let setting = self.options.find(MODEL);
        match setting.and_then(|setting| setting.find_choice(model.as_str())) {
            Some(id) => Ok(Some(id)),
            None => Err(Ending::UnknownModel {
                model: model.as_str().into(),
                provider: plan.provider.id.clone(),
            }),
        }
    }

    fn requested_thinking(&self, plan: &AgentPlan, notes: &mut Vec<Note>) -> Option<&str> {
        let level = plan.named.agent.thinking?;
        let setting = self.options.find(THINKING);
        let nearest = setting.and_then(|setting| setting.nearest_level(level));
        if nearest.is_none() {
            notes.push(ignored("thinking", "this model has no thinking levels"));
        }
        nearest
    }

    fn mode_for_policy(&self, plan: &AgentPlan) -> Option<&str> {
        // `edits` is the default policy, and must not loosen a plan or read-only mode that the user
        // has chosen in the provider's own settings.
        if plan.policy == Policy::Edits
            && let Some(initial) = self.remote.defaults.get(MODE)
            && is_restricted_by_user(initial)
        {
            return Some(initial);
        }

        let candidates = match plan.policy {
            _ if self.has_blanket_approval(plan) => plan.modes.sandboxed,
            Policy::Allow => plan.modes.open,
            Policy::Edits => plan.modes.editing,
            Policy::Ask | Policy::Deny => &[plan.modes.asking],
        };
        let setting = self.options.find(MODE)?;
        candidates.iter().find_map(|mode| setting.find_choice(mode))
    }

    /// The value that an option had when the session was opened, if the option has changed since.
    /// If the user removes a setting, such as a model, the session must go back to this value.
    fn default_to_restore(&self, key: &str) -> Option<&str> {
        let initial = self.remote.defaults.get(key)?;
        let setting = self.options.find(key)?;
        let can_restore = setting.current != *initial && setting.find_choice(initial).is_some();
        can_restore.then_some(initial)
    }

    async fn set_option(
        &mut self,
        key: &str,
        value: &Value,
        plan: &AgentPlan,
        notes: &mut Vec<Note>,
    ) -> Result<(), Interruption> {
        let Some(setting) = self.options.find(key).cloned() else {
            notes.push(ignored(key, "the agent has no such option"));
            return Ok(());
        };
        // Going on with another model, or in a looser mode, would give a wrong result.
        let is_optional = key != MODEL && key != MODE;

        let (method, params) = setting.request_to_set(&self.remote.id, value);
        match self.process.request(method, params).await {
            Ok(reply) => {
                let current = value.as_str().unwrap_or_default();
                self.options.set_current(&setting.id, current);
                self.options.update_from(&reply);
            }
            Err(RpcFailure::Refused(error)) if !error.is_signed_out() && is_optional => {
                notes.push(ignored(key, &excerpt(&error.message, 1000)));
            }
            Err(failure) => return Err(Interruption::from_failure(failure, &plan.provider)),
        }
        Ok(())
    }

    /// Whether desk itself is to approve harmless file access under the `edits` policy, by checking
    /// each path. That is needed if the provider has no mode that accepts edits, and so asks about
    /// every one.
    pub fn needs_path_check(&self, plan: &AgentPlan) -> bool {
        let modes = &plan.modes;
        if !modes.checks_paths {
            return false;
        }
        let Some(setting) = self.options.find(MODE) else {
            return true;
        };
        // A mode that is also the asking mode accepts nothing.
        let can_accept_edits = modes
            .editing
            .iter()
            .any(|mode| *mode != modes.asking && setting.find_choice(mode).is_some());
        !can_accept_edits && !is_restricted_by_user(&setting.current)
    }
}

/// Whether a session starts in this mode only because the user has restricted the provider.
fn is_restricted_by_user(mode: &str) -> bool {
    matches!(mode, "plan" | "read-only" | "dontAsk") || mode.starts_with("permission-profile:")
}

fn ignored(option: &str, cause: &str) -> Note {
    Note::OptionIgnored {
        option: option.into(),
        cause: cause.into(),
    }
}
