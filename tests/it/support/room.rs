//! Real terminal programs in tmux panes, with the channel `ops`.

use std::time::{Duration, Instant};

use super::model::Model;
use super::real::PATIENCE;
use super::tmux::Tmux;
use super::{Desk, Output};

pub struct Room<'a> {
    pub desk: &'a Desk,
    pub tmux: Tmux<'a>,
    pub model: &'a Model,
}

impl<'a> Room<'a> {
    pub fn new(desk: &'a Desk, model: &'a Model) -> Self {
        desk.ok(&["channels", "create", "ops", "--goal", "Mind the gap"]);
        Self {
            desk,
            tmux: Tmux::default_of(desk),
            model,
        }
    }

    #[track_caller]
    pub fn wait(&self, what: &str, mut test: impl FnMut() -> bool) {
        let started = Instant::now();
        while !test() {
            if started.elapsed() > PATIENCE {
                let panes = self.desk.shell("tmux list-panes -a -F '#{pane_id}'").stdout;
                let capture = |pane| self.tmux.run(&["capture-pane", "-p", "-t", pane]);
                let screens: String = panes.lines().map(capture).collect();
                let engine = ["events", "status"].map(|verb| self.desk.ok(&["engine", verb]));
                let outputs = self.model.tool_outputs();
                let inbox = self.desk.ok(&["channels", "inbox"]);
                panic!(
                    "waited in vain for {what}\n{screens}\n{}{inbox}{outputs}",
                    engine.concat()
                );
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn screen(&self, name: &str) -> String {
        self.tmux
            .run(&["capture-pane", "-p", "-t", &format!("={name}:")])
    }

    #[track_caller]
    pub fn wait_for_screen(&self, name: &str, text: &str) {
        self.wait(text, || self.screen(name).contains(text));
    }

    pub fn press(&self, name: &str, key: &str) {
        self.tmux
            .run(&["send-keys", "-t", &format!("={name}:"), key]);
    }

    /// Presses a key until the screen passes `test`. These programs ignore keys that come too soon.
    #[track_caller]
    pub fn press_until(&self, name: &str, key: &str, test: impl Fn(&str) -> bool) {
        let mut pressed = Instant::now() - Duration::from_millis(1500);
        self.wait(&format!("{key} to work"), || {
            let is_done = test(&self.screen(name));
            if !is_done && pressed.elapsed() > Duration::from_secs(2) {
                self.press(name, key);
                pressed = Instant::now();
            }
            is_done
        });
    }

    #[track_caller]
    pub fn type_text(&self, name: &str, text: &str) {
        let squeeze = |text: &str| text.replace([' ', '\n', '┃'], "");
        let count = || squeeze(&self.screen(name)).matches(&squeeze(text)).count();
        let before = count();
        let target = format!("={name}:");
        self.tmux.run(&[
            "set-buffer",
            "--",
            text,
            ";",
            "paste-buffer",
            "-dp",
            "-t",
            &target,
        ]);
        self.wait("the text to show", || count() > before);
    }

    /// Types a prompt as the user, and waits until the model has it.
    #[track_caller]
    pub fn prompt(&self, name: &str, text: &str) {
        self.type_text(name, text);
        self.press_until(name, "Enter", |_| self.model.told(text).is_some());
    }

    /// Starts a program in the folder `dir`, and returns what `desk run` said.
    pub fn run_in(&self, dir: &str, name: &str, command: &[&str]) -> Output {
        let mut run = self
            .desk
            .command(&[&["run", name, "--join", "ops", "--"], command].concat());
        run.current_dir(self.desk.path(dir));
        Output::of(run, b"")
    }

    #[track_caller]
    pub fn run(&self, name: &str, command: &[&str]) {
        self.run_in("work", name, command).ok();
    }

    #[track_caller]
    pub fn wait_until_idle(&self, name: &str) {
        self.wait("an idle session", || {
            let status = self.desk.status(name);
            status["state"] == "ready" && status["queued"] == 0
        });
    }

    #[track_caller]
    pub fn wait_for_briefing(&self, name: &str) {
        self.wait("the briefing", || {
            self.model
                .told(&format!("@{name}. Agents, scripts"))
                .is_some()
        });
        self.wait_until_idle(name);
    }

    #[track_caller]
    pub fn wait_for_post(&self, line: &str) {
        self.wait(line, || self.desk.history().contains(&line.to_owned()));
    }

    #[track_caller]
    pub fn wait_for_receipt(&self, id: &str, words: &str) {
        self.wait(words, || {
            self.desk
                .ok(&["channels", "status", "ops", id])
                .contains(words)
        });
    }
}

/// Stops the server that `desk run` may have started.
impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.desk.run(&["serve", "--stop"]);
    }
}
