//! Reads the user's Codex settings, which come in layers.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::environment::{Environment, checkout_of, checkouts_of};
use crate::platform::child::Group;
use crate::programs::{HeadlessSetup, TerminalSetup, config};
use crate::{Error, Result};

const APP_SERVER_TIMEOUT: Duration = Duration::from_secs(30);

/// The JSON-RPC id of the request for the settings.
const READ_REQUEST_ID: u32 = 1;

pub(super) fn codex_home(env: &Environment) -> PathBuf {
    let folder = env.path_or("CODEX_HOME", ".codex");
    std::path::absolute(&folder).unwrap_or(folder)
}

pub(super) fn user_settings(env: &Environment) -> Result<Value> {
    config::read_toml(&codex_home(env).join("config.toml"))
}

/// Whether a sandbox mode or a permission profile forbids all writing.
pub(super) fn is_read_only(sandbox: &str) -> bool {
    sandbox.ends_with("read-only")
}

/// Whether these layers trust `dir`, or else a checkout that it belongs to.
pub(super) fn is_trusted(layers: &[Value], dir: &Path) -> bool {
    for folder in std::iter::once(dir.to_owned()).chain(checkouts_of(dir)) {
        let folder = folder.to_string_lossy();
        for layer in layers {
            if let Some(level) = layer["projects"][folder.as_ref()]["trust_level"].as_str() {
                return level == "trusted";
            }
        }
    }
    false
}

/// The user's settings, with one layer for each file and the strongest first.
#[derive(Default)]
pub(super) struct ConfigLayers {
    pub active: Vec<Value>,
    /// The layers of a project that is not trusted yet.
    pub untrusted: Vec<Value>,
}

impl ConfigLayers {
    /// Asks Codex for the layers, since it knows best how its files and flags combine.
    pub async fn of_terminal(setup: &mut TerminalSetup<'_>) -> Result<Self> {
        let reply = tokio::time::timeout(APP_SERVER_TIMEOUT, ask_app_server(setup)).await;
        let Ok(Some(listed)) = reply else {
            return Err(Error::failed(
                "Codex did not tell its settings, so its sandbox is left as it is",
            )
            .hint("to let it post, open channels/ in desk's home to its sandbox"));
        };

        // That request takes no profile, so it is added here, just above the user's own file.
        let mut profile = setup.option_values(&["-p", "--profile"]).pop();
        let mut layers = Self::default();
        for mut layer in listed {
            if layer["name"]["type"] == "user"
                && let Some(name) = profile.take()
            {
                let file = codex_home(&setup.env).join(format!("{name}.config.toml"));
                layers.active.push(config::read_toml(&file)?);
            }
            if layer["disabledReason"].is_null() {
                layers.active.push(layer["config"].take());
            } else {
                layers.untrusted.push(layer["config"].take());
            }
        }
        Ok(layers)
    }

    /// Reads the layers from their files. `overrides` are the settings in `CODEX_CONFIG`.
    pub fn of_headless(setup: &HeadlessSetup<'_>, overrides: Value) -> Result<Self> {
        let mut layers = Self {
            active: vec![overrides],
            untrusted: Vec::new(),
        };

        let top = checkout_of(setup.dir).unwrap_or(setup.dir);
        for folder in setup
            .dir
            .ancestors()
            .take_while(|folder| folder.starts_with(top))
        {
            // A sandboxed agent could write a broken or read-only config into its worktree, and so
            // stop itself. The user's own checkout is read in its place.
            let folder = match &setup.checkout {
                Some(checkout) if setup.is_untrusted_worktree() => checkout,
                _ => folder,
            };
            let layer = config::read_toml(&folder.join(".codex/config.toml"))?;
            if setup.ignores_folder_settings() {
                layers.untrusted.push(layer);
            } else {
                layers.active.push(layer);
            }
        }

        layers.active.push(user_settings(&setup.env)?);
        Ok(layers)
    }

    /// The value at a JSON pointer, in the strongest active layer that has one.
    pub fn find(&self, pointer: &str) -> Option<&Value> {
        self.active.iter().find_map(|layer| layer.pointer(pointer))
    }

    /// The sandbox mode or permission profile in force. An untrusted layer may only restrict it.
    pub fn sandbox(&self) -> Option<&str> {
        let mut untrusted = self.untrusted.iter().filter_map(sandbox_of);
        if let Some(read_only) = untrusted.find(|sandbox| is_read_only(sandbox)) {
            return Some(read_only);
        }
        self.active.iter().find_map(sandbox_of)
    }

    /// The settings that give the model's commands these variables, whatever the user filters out.
    pub fn settings_passing_variables(&self, variables: &[(&str, &str)]) -> Vec<(String, Value)> {
        const POLICY: &str = "shell_environment_policy";

        let mut settings = Vec::new();
        for (name, value) in variables {
            settings.push((format!("{POLICY}.set.{name}"), json!(value)));
        }

        let include_only = self.find("/shell_environment_policy/include_only");
        let mut included: Vec<&str> =
            config::strings(include_only.unwrap_or(&Value::Null)).collect();
        if self.has_include_filter() {
            for (name, _) in variables {
                settings.push((format!("{POLICY}.filters.{name}"), json!("include")));
            }
        } else if !included.is_empty() {
            included.extend(variables.iter().map(|(name, _)| *name));
            settings.push((format!("{POLICY}.include_only"), json!(included)));
        }
        settings
    }

    fn has_include_filter(&self) -> bool {
        self.active
            .iter()
            .filter_map(|layer| layer["shell_environment_policy"]["filters"].as_object())
            .any(|filters| filters.values().any(|action| action == "include"))
    }
}

/// The sandbox mode or the permission profile that one layer selects.
fn sandbox_of(layer: &Value) -> Option<&str> {
    layer["default_permissions"]
        .as_str()
        .or(layer["sandbox_mode"].as_str())
}

/// Starts `codex app-server`, and returns the layers that it lists for the terminal's folder.
async fn ask_app_server(setup: &mut TerminalSetup<'_>) -> Option<Vec<Value>> {
    let subfolder = setup
        .option_values(&["-C", "--cd"])
        .pop()
        .unwrap_or_default();
    let dir = setup.dir.join(subfolder);

    let mut command = Command::new(setup.program);
    setup.env.apply(command.as_std_mut()).arg("app-server");
    for setting in setup.option_values(&["-c", "--config"]) {
        command.args(["-c", &setting]);
    }
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut group = Group::spawn(&mut command).ok()?;
    let mut stdin = group.child.stdin.take()?;
    let stdout = group.child.stdout.take()?;

    let initialize = json!({
        "clientInfo": {"name": "desk", "version": env!("CARGO_PKG_VERSION")},
        "capabilities": {"experimentalApi": true},
    });
    let read = json!({"cwd": dir.to_string_lossy(), "includeLayers": true});
    for request in [
        json!({"id": 0, "method": "initialize", "params": initialize}),
        json!({"method": "initialized"}),
        json!({"id": READ_REQUEST_ID, "method": "config/read", "params": read}),
    ] {
        let line = format!("{request}\n");
        stdin.write_all(line.as_bytes()).await.ok()?;
    }

    let mut lines = BufReader::new(stdout).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let reply: Value = serde_json::from_str(&line).ok()?;
        if reply["id"] == READ_REQUEST_ID {
            return reply["result"]["layers"].as_array().cloned();
        }
    }
    None
}
