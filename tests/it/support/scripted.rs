//! `ta`, with `tests/programs/scripted_agent.rs` as its provider.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Desk, Output, Process, TA, read, wait_for};

pub fn program() -> PathBuf {
    let path = Path::new(TA).with_file_name("examples/scripted-agent");
    assert!(path.exists(), "build it first: cargo build --examples");
    path
}

pub fn lines(text: &str) -> Vec<Value> {
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// A tool call's first update.
pub fn call(id: &str, kind: &str, input: Value) -> Value {
    json!({"sessionUpdate": "tool_call", "toolCallId": id, "kind": kind, "title": "A tool", "status": "pending", "rawInput": input})
}

pub fn done(id: &str, output: &str) -> Value {
    json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": "completed", "rawOutput": output})
}

/// A command in the background, with its output in files.
pub struct Background {
    pub process: Process,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Background {
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    #[track_caller]
    pub fn wait_for_stderr(&self, part: &str) {
        super::wait_until(part, || self.stderr().contains(part));
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        Output {
            code: self.process.wait().code().unwrap_or(-1),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Desk {
    /// With the provider `scripted`, and its agent `bot` in the folder `work`.
    pub fn with_agent(rules: Value) -> Self {
        let desk = Self::with_script(json!({ "rules": rules }));
        desk.create_agent("bot", &[]);
        desk
    }

    pub fn with_script(script: Value) -> Self {
        let desk = Self::new();
        desk.settings(json!({}));
        desk.script(script);
        desk
    }

    pub fn script(&self, script: Value) {
        self.write(self.path("work/script.json"), script.to_string());
    }

    /// Adds the provider `scripted`, unless these settings have one.
    pub fn settings(&self, mut settings: Value) {
        settings["agents"]["scripted"]["command"] = json!(program());
        settings["defaultProvider"] = "scripted".into();
        self.write(self.home().join("settings.json"), settings.to_string());
    }

    #[track_caller]
    pub fn create_agent(&self, name: &str, more: &[&str]) {
        self.ta(&[&["agent", "create", name, "--dir", "work"], more].concat())
            .ok();
    }

    pub fn ta(&self, args: &[&str]) -> Output {
        self.ta_with(&[], args)
    }

    pub fn ta_with(&self, env: &[(&str, &str)], args: &[&str]) -> Output {
        let mut command = self.program(TA);
        command.args(args).envs(env.iter().copied());
        Output::of(command, b"")
    }

    #[track_caller]
    pub fn ta_json(&self, args: &[&str]) -> Vec<Value> {
        lines(&self.ta(&[&["--json"], args].concat()).ok())
    }

    pub fn ask(&self, text: &str) -> Output {
        self.ta(&["agent", "ask", "bot", text])
    }

    pub fn background(&self, program: &str, args: &[&str]) -> Background {
        let file = || {
            tempfile::NamedTempFile::new_in(self.path(""))
                .unwrap()
                .keep()
                .unwrap()
                .1
        };
        let (stdout, stderr, mut command) = (file(), file(), self.program(program));
        command.args(args).stdin(Stdio::null());
        command
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap());
        Background {
            process: Process::spawn(&mut command),
            stdout,
            stderr,
        }
    }

    pub fn start_asking(&self, name: &str, more: &[&str]) -> Background {
        self.background(TA, &[&["agent", "ask", name], more].concat())
    }

    /// The requests of this method that the agents in `work` have got.
    pub fn received(&self, method: &str) -> Vec<Value> {
        let mut messages = lines(&read(self.path("work/received.jsonl")));
        messages.retain(|message| message["method"] == method);
        messages
    }

    pub fn agent_prompts(&self) -> Vec<String> {
        let text = |prompt: &Value| {
            prompt["params"]["prompt"][0]["text"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        self.received("session/prompt").iter().map(text).collect()
    }

    /// Each `option=value` that has been set.
    pub fn options_set(&self) -> Vec<String> {
        let pair = |set: &Value| {
            format!("{}={}", set["params"]["configId"], set["params"]["value"]).replace('"', "")
        };
        self.received("session/set_config_option")
            .iter()
            .map(pair)
            .collect()
    }

    pub fn transcript(&self, name: &str) -> String {
        self.ta(&["agent", "export", name]).ok()
    }

    #[track_caller]
    pub fn wait_for_permit(&self) -> String {
        wait_for("a permission request", || {
            Some(
                self.ta_json(&["permit"]).first()?["id"]
                    .as_str()?
                    .to_owned(),
            )
        })
    }

    pub fn touch(&self, relative: &str) {
        self.write(self.path(relative), "");
    }
}

/// A rule by which `name` answers anything with `text`.
pub fn says(name: &str, text: &str) -> Value {
    json!([format!("role-{name}"), [{ "say": text }]])
}

impl Desk {
    /// With the team `ops`. Each agent's role is `role-NAME`, for rules to match.
    pub fn with_team(names: &[&str], rules: Value) -> Self {
        let desk = Self::with_script(json!({ "rules": rules }));
        names
            .iter()
            .for_each(|name| desk.create_agent(name, &["--role", &format!("role-{name}")]));
        desk.ta(&[&["channel", "create", "ops", "--goal", "Ship it"], names].concat())
            .ok();
        desk
    }

    /// Posts to `ops`, and returns the exit code with each `author: body` of the round.
    pub fn round(&self, args: &[&str]) -> (i32, Vec<String>) {
        let output = self.ta(&[&["channel", "post", "ops", "--json"], args].concat());
        (
            output.code,
            lines(&output.stdout).iter().map(said).collect(),
        )
    }

    /// Each `author: body` in `ops`, without the notes of joining.
    pub fn history(&self) -> Vec<String> {
        let all = self.json(&["channels", "read", "ops"]);
        all.iter()
            .map(said)
            .filter(|line| !line.contains(" joined #"))
            .collect()
    }
}

fn said(message: &Value) -> String {
    format!(
        "{}: {}",
        message["author"].as_str().unwrap(),
        message["body"].as_str().unwrap()
    )
}
