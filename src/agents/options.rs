//! A session's options (model, thinking, mode), however the agent offers them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::protocol::agent::Thinking;
use crate::store::Choice;

pub const MODEL: &str = "model";
pub const THINKING: &str = "thought_level";
pub const MODE: &str = "mode";

#[derive(Clone, Debug)]
pub struct SessionSetting {
    pub id: String,
    category: String,
    pub current: String,
    pub choices: Vec<Choice>,
    /// The older method and its parameter, for an agent that has no config option for this.
    legacy: Option<(&'static str, &'static str)>,
}

#[derive(Clone, Debug, Default)]
pub struct SessionOptions(Vec<SessionSetting>);

/// Choices may come in groups.
fn choices(list: &Value, id_field: &str) -> Vec<Choice> {
    let one = |item: &Value| match item[id_field].as_str() {
        Some(id) => {
            vec![Choice {
                id: id.into(),
                name: item["name"].as_str().unwrap_or(id).into(),
            }]
        }
        None => choices(&item["options"], id_field),
    };
    list.as_array()
        .into_iter()
        .flatten()
        .flat_map(one)
        .collect()
}

impl SessionOptions {
    /// Takes in whatever options a reply or an update lists.
    pub fn learn(&mut self, message: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        if let Some(listed) = message["configOptions"]
            .as_array()
            .filter(|listed| !listed.is_empty())
        {
            self.0.retain(|setting| setting.legacy.is_some());
            let settings = listed.iter().map(|option| SessionSetting {
                id: text(&option["id"]),
                category: text(&option["category"]),
                current: text(&option["currentValue"]),
                choices: choices(&option["options"], "value"),
                legacy: None,
            });
            self.0.splice(..0, settings);
        }
        for (name, group, [current, list, id_field], legacy) in [
            (
                MODEL,
                "models",
                ["currentModelId", "availableModels", "modelId"],
                ("session/set_model", "modelId"),
            ),
            (
                MODE,
                "modes",
                ["currentModeId", "availableModes", "id"],
                ("session/set_mode", "modeId"),
            ),
        ] {
            let group = &message[group];
            if group.is_object() && self.find(name).is_none() {
                let current = text(&group[current]);
                let choices = choices(&group[list], id_field);
                self.0.push(SessionSetting {
                    id: name.into(),
                    category: name.into(),
                    current,
                    choices,
                    legacy: Some(legacy),
                });
            }
        }
    }

    /// Finds an option by id, or else by category.
    pub fn find(&self, key: &str) -> Option<&SessionSetting> {
        let modern = || self.0.iter().filter(|setting| setting.legacy.is_none());
        let found = modern()
            .find(|s| s.id == key)
            .or_else(|| modern().find(|s| s.category == key));
        found.or_else(|| self.0.iter().find(|setting| setting.id == key))
    }

    pub fn note_current(&mut self, id: &str, value: &str) {
        for setting in self.0.iter_mut().filter(|setting| setting.id == id) {
            value.clone_into(&mut setting.current);
        }
    }

    /// The present values of the options that an agent's own settings can change.
    pub fn snapshot(&self) -> BTreeMap<String, String> {
        let present = |key: &str| Some((key.to_owned(), self.find(key)?.current.clone()));
        [MODEL, THINKING, MODE]
            .into_iter()
            .filter_map(present)
            .collect()
    }
}

impl SessionSetting {
    /// Finds a choice by exact id, or else by id or name ignoring case.
    pub fn choice(&self, wanted: &str) -> Option<&str> {
        let alike =
            |c: &&Choice| c.id.eq_ignore_ascii_case(wanted) || c.name.eq_ignore_ascii_case(wanted);
        let found = self
            .choices
            .iter()
            .find(|c| c.id == wanted)
            .or_else(|| self.choices.iter().find(alike));
        found.map(|choice| choice.id.as_str())
    }

    /// The nearest of the agent's own levels; the higher of two that are as near.
    pub fn nearest_level(&self, wanted: Thinking) -> Option<&str> {
        let rank = |choice: &Choice| {
            Thinking::deserialize(&json!(choice.id.to_lowercase()))
                .ok()
                .map(|l| l as i32)
        };
        let ranked = self
            .choices
            .iter()
            .filter_map(|choice| Some((rank(choice)?, choice.id.as_str())));
        ranked
            .min_by_key(|(rank, _)| ((rank - wanted as i32).abs(), -rank))
            .map(|(_, id)| id)
    }

    /// The method and parameters that set this option.
    pub fn request(&self, session: &str, value: &Value) -> (&'static str, Value) {
        if let Some((method, parameter)) = self.legacy {
            (method, json!({"sessionId": session, parameter: value}))
        } else {
            let mut params = json!({"sessionId": session, "configId": self.id, "value": value});
            if value.is_boolean() {
                params["type"] = "boolean".into();
            }
            ("session/set_config_option", params)
        }
    }
}
