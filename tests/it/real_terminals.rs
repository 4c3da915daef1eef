//! The real terminal interfaces of Claude Code and Codex.

use crate::real_agents::PATIENCE;
use crate::support::model::Model;
use crate::support::tmux::Tmux;
use crate::support::{Desk, assert_has, read, real};

struct Room<'a> {
    desk: &'a Desk,
    tmux: Tmux<'a>,
    model: &'a Model,
}

const CLAUDE: &[&str] = &["claude", "--permission-mode", "default"];

impl<'a> Room<'a> {
    fn new(desk: &'a Desk, model: &'a Model) -> Self {
        desk.ok(&["channels", "create", "ops"]);
        Self { desk, tmux: Tmux::default_of(desk), model }
    }

    #[track_caller]
    fn wait(&self, what: &str, mut test: impl FnMut() -> bool) {
        let started = std::time::Instant::now();
        while !test() {
            if started.elapsed() > PATIENCE {
                let panes = self.tmux.run(&["list-panes", "-a", "-F", "#{pane_id}"]);
                let screens: String = panes.lines().map(|pane| self.tmux.screen(pane)).collect();
                panic!(
                    "waited in vain for {what}\n{screens}\n{}",
                    self.desk.ok(&["engine", "events"])
                );
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }

    fn screen(&self, name: &str) -> String {
        self.tmux.run(&["capture-pane", "-p", "-t", &format!("={name}:")])
    }

    fn press(&self, name: &str, key: &str) {
        self.tmux.run(&["send-keys", "-t", &format!("={name}:"), key]);
    }

    fn type_text(&self, name: &str, text: &str) {
        self.tmux.run(&[
            "set-buffer",
            text,
            ";",
            "paste-buffer",
            "-dp",
            "-t",
            &format!("={name}:"),
        ]);
        self.wait("the text to show", || self.screen(name).contains(text));
    }

    fn run(&self, name: &str, command: &[&str]) {
        let mut run = self.desk.command(&[&["run", name, "--join", "ops", "--"], command].concat());
        run.current_dir(self.desk.path("work"));
        crate::support::Output::of(run, b"").ok();
    }

    fn wait_until_idle(&self, name: &str) {
        self.wait("an idle session", || {
            let status = self.desk.status(name);
            status["state"] == "ready" && status["queued"] == 0
        });
    }

    fn wait_for_briefing(&self, name: &str) {
        let briefing = format!("joined this desk channel as @{name}");
        self.wait("the briefing", || {
            self.model.requests().iter().any(|r| r.to_string().contains(&briefing))
        });
        self.wait_until_idle(name);
    }

    fn wait_for_post(&self, line: &str) {
        self.wait(line, || self.desk.history().contains(&line.to_owned()));
    }

    fn wait_for_hold(&self, id: &str, why: &str) {
        self.wait(why, || self.desk.ok(&["channels", "status", "ops", id]).contains(why));
    }

    fn survives_a_dialog(&self, name: &str, parks: bool) {
        self.wait_until_idle(name);
        let made = self.desk.path(&format!("work/{name}.txt"));
        self.type_text(name, &format!("[[run touch {name}.txt]]"));
        self.press(name, "Enter");
        self.wait("the dialog", || self.screen(name).contains("1. Yes"));
        let id = self.desk.post(&[&format!("@{name} {{{{(at)human after the dialog}}}}")]);
        self.wait_for_hold(&id, "a dialog is open");
        assert!(self.screen(name).contains("1. Yes") && !made.exists());
        self.press(name, "Escape");
        if parks {
            self.wait_for_hold(&id, "was interrupted");
            self.type_text(name, "[[say go on]]");
            self.press(name, "Enter");
        }
        self.wait_for_post(&format!("{name}: @human after the dialog"));
        assert!(!made.exists());
    }

    fn keeps_a_draft(&self, name: &str, is_held: bool) {
        self.wait_until_idle(name);
        self.type_text(name, "my secret draft");
        let id = self.desk.post(&[&format!("@{name} {{{{(at)human beside the draft}}}}")]);
        let answer = format!("{name}: @human beside the draft");
        if is_held {
            self.wait_for_hold(&id, "half typed")
        } else {
            self.wait_for_post(&answer)
        }
        assert_has(&self.screen(name), "my secret draft");
        self.press(name, "C-u");
        self.wait_for_post(&answer);
        assert!(self.model.requests().iter().all(|r| !r.to_string().contains("secret draft")));
    }
}

/// Stops the server that `desk run` started.
struct Stop<'a>(&'a Desk);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.run(&["serve", "--stop"]);
    }
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code_asks_codex_and_neither_loses_a_draft_or_approves_anything() {
    let (desk, model) = real::desk();
    let (room, _stop) = (Room::new(&desk, &model), Stop(&desk));
    let settings = read(desk.path(".codex/config.toml"));
    room.run("lead", &[CLAUDE, &["--settings", r#"{"env": {"MINE": "kept"}}"#]].concat());
    room.run("coder", &["codex"]);
    for name in ["lead", "coder"] {
        room.wait_for_briefing(name);
    }
    let id = desk.post(&["@lead {{(at)coder how many? <<(at)lead forty-two>>}}"]);
    room.wait_for_post("coder: @lead forty-two");
    let answer = desk.messages(&[]).pop().unwrap()["id"].as_str().unwrap().to_owned();
    room.wait_for_hold(&answer, "@lead\tread");
    assert_has(&desk.ok(&["channels", "status", "ops", &id]), "@lead\tanswered");

    for name in ["lead", "coder"] {
        room.keeps_a_draft(name, false);
        room.survives_a_dialog(name, name == "coder");
    }
    assert_eq!(desk.history().len(), 11, "{:?}", desk.history());
    assert!(!desk.path(".claude/settings.json").exists());
    let after = read(desk.path(".codex/config.toml"));
    assert!(!after.contains("DESK") && after.contains(settings.lines().next().unwrap()));
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code_gets_a_notice_in_the_middle_of_a_turn() {
    let (desk, model) = real::desk();
    let (room, _server) = (Room::new(&desk, &model), desk.serve());
    room.run("lead", &[CLAUDE, &["--allowedTools", "Bash(sh wait.sh)"]].concat());
    room.wait_for_briefing("lead");
    desk.write(desk.path("work/wait.sh"), "touch began; until [ -e go ]; do sleep 0.05; done");
    room.type_text("lead", "[[run sh wait.sh]]");
    room.press("lead", "Enter");
    room.wait("the tool", || desk.path("work/began").exists());
    let (asked, id) = (model.requests().len(), desk.post(&["@lead meanwhile"]));
    room.wait_for_hold(&id, "delivered");
    desk.touch("work/go");
    room.wait("the turn to go on", || model.requests().len() > asked);
    assert_has(&model.requests()[asked].to_string(), &id);
}

#[test]
#[ignore = "needs the real agents"]
fn two_codex_terminals_post_under_their_own_names() {
    let (desk, model) = real::desk();
    let (room, _server) = (Room::new(&desk, &model), desk.serve());
    ["one", "two"].iter().for_each(|name| room.run(name, &["codex"]));
    desk.post(&["{{(at)human here}}"]);
    room.wait_for_post("one: @human here");
    room.wait_for_post("two: @human here");
}

#[test]
#[ignore = "needs the real agents"]
fn a_plain_paste_waits_for_dialogs_and_drafts() {
    let (desk, model) = real::desk();
    let (room, _server) = (Room::new(&desk, &model), desk.serve());
    let channels = desk.home().join("channels").display().to_string();
    let claude = [CLAUDE, &["--allowedTools", "Bash(desk:*)"]].concat();
    let codex = ["codex", "--no-daemon", "--add-dir", &channels];
    for (name, command, prompt) in [("lead", &claude[..], "❯"), ("coder", &codex[..], "›")] {
        let identity = format!("DESK_SESSION_ID={name}");
        let work = desk.path("work").display().to_string();
        // Codex's login shell resets the path.
        desk.write(
            desk.path(".profile"),
            format!("PATH=$PATH:{}", crate::support::DESK.trim_end_matches("/desk")),
        );
        room.tmux.run(
            &[&["new-session", "-d", "-s", name, "-c", &work, "env", &identity], command].concat(),
        );
        room.wait("its interface", || room.screen(name).contains(prompt));
        room.tmux.register(name, &[]);
        desk.ok(&["members", "add", "ops", name]);
        room.wait_for_briefing(name);
        room.keeps_a_draft(name, true);
        room.survives_a_dialog(name, false);
    }
}
