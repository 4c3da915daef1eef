//! A session's options, such as its model, thinking level and mode.
//!
//! Most agents list them as ACP's config options. Older ones list only models and modes, each in a
//! format and with a method of its own.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::protocol::agent::Thinking;
use crate::store::Choice;

pub const MODEL: &str = "model";
pub const THINKING: &str = "thought_level";
pub const MODE: &str = "mode";

/// How an agent with no config options lists and sets one option.
#[derive(Debug)]
struct LegacyOption {
    category: &'static str,
    /// The field of a message that describes the option. The next two are fields of that.
    group_field: &'static str,
    current_field: &'static str,
    choices_field: &'static str,
    /// The field of a choice that holds its id.
    id_field: &'static str,
    set_method: &'static str,
    set_parameter: &'static str,
}

static LEGACY_OPTIONS: [LegacyOption; 2] = [
    LegacyOption {
        category: MODEL,
        group_field: "models",
        current_field: "currentModelId",
        choices_field: "availableModels",
        id_field: "modelId",
        set_method: "session/set_model",
        set_parameter: "modelId",
    },
    LegacyOption {
        category: MODE,
        group_field: "modes",
        current_field: "currentModeId",
        choices_field: "availableModes",
        id_field: "id",
        set_method: "session/set_mode",
        set_parameter: "modeId",
    },
];

#[derive(Clone, Debug, Default)]
pub struct SessionOptions(Vec<SessionSetting>);

impl SessionOptions {
    pub fn listed_in(message: &Value) -> Self {
        let mut options = Self::default();
        options.update_from(message);
        options
    }

    /// Takes in whatever options a reply or an update lists.
    pub fn update_from(&mut self, message: &Value) {
        if let Some(listed) = message["configOptions"].as_array()
            && !listed.is_empty()
        {
            // The list is always whole, so it replaces the config options that were known.
            self.0.retain(|setting| setting.legacy.is_some());
            self.0
                .splice(..0, listed.iter().map(SessionSetting::from_config_option));
        }

        for legacy in &LEGACY_OPTIONS {
            let group = &message[legacy.group_field];
            if group.is_object() && self.find(legacy.category).is_none() {
                self.0.push(SessionSetting::from_legacy(legacy, group));
            }
        }
    }

    /// Finds a config option by id, or else by category, or else a legacy option.
    pub fn find(&self, key: &str) -> Option<&SessionSetting> {
        let config_options = || self.0.iter().filter(|setting| setting.legacy.is_none());
        config_options()
            .find(|setting| setting.id == key)
            .or_else(|| config_options().find(|setting| setting.category == key))
            .or_else(|| self.0.iter().find(|setting| setting.id == key))
    }

    pub fn set_current(&mut self, id: &str, value: &str) {
        for setting in &mut self.0 {
            if setting.id == id {
                value.clone_into(&mut setting.current);
            }
        }
    }

    /// The present values of the options that an agent's own settings can change.
    pub fn current_values(&self) -> BTreeMap<String, String> {
        let mut values = BTreeMap::new();
        for key in [MODEL, THINKING, MODE] {
            if let Some(setting) = self.find(key) {
                values.insert(key.to_owned(), setting.current.clone());
            }
        }
        values
    }

    pub fn models(&self) -> Vec<Choice> {
        match self.find(MODEL) {
            Some(setting) => setting.choices.clone(),
            None => Vec::new(),
        }
    }
}

/// One option of a session.
#[derive(Clone, Debug)]
pub struct SessionSetting {
    pub id: String,
    category: String,
    pub current: String,
    choices: Vec<Choice>,
    /// `None` for a config option.
    legacy: Option<&'static LegacyOption>,
}

impl SessionSetting {
    fn from_config_option(option: &Value) -> Self {
        Self {
            id: text_of(&option["id"]),
            category: text_of(&option["category"]),
            current: text_of(&option["currentValue"]),
            choices: choices_in(&option["options"], "value"),
            legacy: None,
        }
    }

    fn from_legacy(legacy: &'static LegacyOption, group: &Value) -> Self {
        Self {
            id: legacy.category.into(),
            category: legacy.category.into(),
            current: text_of(&group[legacy.current_field]),
            choices: choices_in(&group[legacy.choices_field], legacy.id_field),
            legacy: Some(legacy),
        }
    }

    /// Finds a choice by exact id, or else by id or name ignoring case. Returns its id.
    pub fn find_choice(&self, wanted: &str) -> Option<&str> {
        if let Some(exact) = self.choices.iter().find(|choice| choice.id == wanted) {
            return Some(&exact.id);
        }
        let similar = self.choices.iter().find(|choice| {
            choice.id.eq_ignore_ascii_case(wanted) || choice.name.eq_ignore_ascii_case(wanted)
        })?;
        Some(&similar.id)
    }

    /// The agent's thinking level that is nearest to `wanted`. A tie goes to the higher level.
    pub fn nearest_level(&self, wanted: Thinking) -> Option<&str> {
        let ranked = self
            .choices
            .iter()
            .filter_map(|choice| Some((thinking_rank(choice)?, choice)));
        let (_, nearest) =
            ranked.min_by_key(|&(rank, _)| (rank.abs_diff(wanted as i32), Reverse(rank)))?;
        Some(&nearest.id)
    }

    /// The method and the parameters that set this option.
    pub fn request_to_set(&self, session: &str, value: &Value) -> (&'static str, Value) {
        if let Some(legacy) = self.legacy {
            let params = json!({"sessionId": session, legacy.set_parameter: value});
            return (legacy.set_method, params);
        }
        let mut params = json!({"sessionId": session, "configId": self.id, "value": value});
        if value.is_boolean() {
            params["type"] = "boolean".into();
        }
        ("session/set_config_option", params)
    }
}

/// Returns `None` if the choice is not a thinking level that desk knows.
fn thinking_rank(choice: &Choice) -> Option<i32> {
    let level = Thinking::deserialize(&json!(choice.id.to_lowercase())).ok()?;
    Some(level as i32)
}

fn text_of(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Flattens a list in which an item with no id is a group of more choices.
fn choices_in(list: &Value, id_field: &str) -> Vec<Choice> {
    let Some(items) = list.as_array() else {
        return Vec::new();
    };
    let mut choices = Vec::new();
    for item in items {
        match item[id_field].as_str() {
            Some(id) => choices.push(Choice {
                id: id.into(),
                name: item["name"].as_str().unwrap_or(id).into(),
            }),
            None => choices.extend(choices_in(&item["options"], id_field)),
        }
    }
    choices
}
