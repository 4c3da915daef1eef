//! Reads the files of a project's folder. What is missing or cannot be read counts as empty.

use std::path::PathBuf;

use crate::protocol::text;

pub(super) struct Project {
    dir: PathBuf,
}

/// How one project is made ready, and how all its tests are run.
pub(super) struct ToolCommands {
    pub setup: Option<String>,
    pub check: String,
}

impl ToolCommands {
    pub fn new(setup: &[&str], check: &str) -> Self {
        Self {
            setup: (!setup.is_empty()).then(|| setup.join(" && ")),
            check: check.to_owned(),
        }
    }
}

impl Project {
    pub fn at(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub fn has(&self, name: &str) -> bool {
        self.dir.join(name).exists()
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.has(name))
    }

    pub fn text(&self, name: &str) -> String {
        let path = self.dir.join(name);
        if !path.is_file() {
            return String::new();
        }
        let bytes = std::fs::read(path).unwrap_or_default();
        text::decode(&bytes).unwrap_or_default().into_owned()
    }

    /// The value at a path of keys in a TOML file, as in `tool.uv.workspace`.
    pub fn toml_value(&self, name: &str, keys: &str) -> Option<toml::Value> {
        let mut value = toml::Value::Table(self.text(name).parse().ok()?);
        for key in keys.split('.') {
            value = value.as_table_mut()?.remove(key)?;
        }
        Some(value)
    }
}
