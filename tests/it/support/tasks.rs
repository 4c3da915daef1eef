//! The task board of the channel `ops`.

use serde_json::Value;

use super::{Desk, Output, wait_for};

pub const FINISH: &str = r#"desk tasks done ops "$DESK_TASK" "did $DESK_TASK""#;

impl Desk {
    /// Runs `desk tasks VERB ops ARGS`.
    pub fn tasks(&self, verb: &str, args: &[&str]) -> Output {
        self.run(&[&["tasks", verb, "ops"], args].concat())
    }

    #[track_caller]
    pub fn add_task(&self, args: &[&str]) -> String {
        self.tasks("add", args).ok().trim().into()
    }

    #[track_caller]
    pub fn task(&self, id: &str) -> Value {
        self.json(&["tasks", "show", "ops", id]).remove(0)
    }

    /// The state of every task, in the order of their ids.
    #[track_caller]
    pub fn task_states(&self) -> Vec<String> {
        let tasks = self.json(&["tasks", "list", "ops", "--all"]);
        tasks
            .iter()
            .map(|task| task["state"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn wait_for_task(&self, id: &str, state: &str) -> Value {
        wait_for(&format!("{id} to be {state}"), || {
            Some(self.task(id)).filter(|it| it["state"] == state)
        })
    }

    /// Replies in a task's thread.
    #[track_caller]
    pub fn reply_to_task(&self, id: &str, member: &str, text: &str) {
        self.post(&[
            "--thread",
            self.task(id)["thread"].as_str().unwrap(),
            "--as",
            member,
            text,
        ]);
    }

    /// Adds a command session that records its prompts, and runs `script` for each from the board.
    pub fn add_worker(&self, name: &str, script: &str) {
        let command = format!(
            "{}; [ -n \"$DESK_DUTY\" ] || exit 0; {script}",
            self.recorder(name)
        );
        self.ok(&["sessions", "add", name, "--replace", "--exec", &command]);
        self.ok(&["members", "add", "ops", name]);
    }

    pub fn task_prompts(&self, name: &str) -> Vec<String> {
        let mut prompts = self.prompts(name);
        prompts.retain(|prompt| prompt.starts_with("[desk] [#ops]"));
        prompts
    }
}
