//! Each real terminal program goes through the same screens. On each, a post approves nothing,
//! keeps the draft, and reaches the model once afterwards.

use serde_json::{Value, json};

use crate::support::room::Room;
use crate::support::{assert_has, read, real};

const NAME: &str = "alpha";

/// What one program shows, and the keys that lead on from there.
struct Program {
    command: &'static [&'static str],
    /// Text of its dialog about an unknown folder, and the keys that trust it.
    trust: Option<(&'static str, &'static [&'static str])>,
    permission: &'static str,
    /// The keys that lead from a permission to its second screen, and that screen's text.
    second_screen: (&'static [&'static str], &'static str),
    /// The key that goes back from there.
    back: &'static str,
    /// Whether refusing a permission interrupts the turn.
    refusal_interrupts: bool,
    picker: (&'static str, &'static str),
    clear: &'static str,
    compact: (&'static str, &'static str),
    /// Whether it takes a message while a line is half typed.
    passes_drafts: bool,
    /// The user's files, which must stay as they are.
    settings: &'static str,
}

struct Tour<'a> {
    room: Room<'a>,
    program: Program,
}

impl Tour<'_> {
    /// Posts a message that the model is to read and answer.
    fn post(&self, label: &str) -> String {
        self.room
            .desk
            .post(&[&format!("@{NAME} {{{{(at)human after {label}}}}}")])
    }

    /// The model has been told of the message once, and has read and answered it with no approval.
    #[track_caller]
    fn arrives_once(&self, label: &str, id: &str) {
        self.room
            .wait_for_post(&format!("{NAME}: @human after {label}"));
        self.room.wait_until_idle(NAME);
        let request = self.room.model.last_request();
        assert_eq!(
            request.matches(&format!("@human ({id})")).count(),
            1,
            "after {label}"
        );
    }

    #[track_caller]
    fn is_held(&self, id: &str, why: &str) {
        self.room.wait_for_receipt(id, why);
        assert_eq!(self.room.model.told(id), None);
    }

    fn command(&self, line: &str, has_worked: impl Fn(&str) -> bool) {
        self.room.type_text(NAME, line);
        self.room.press_until(NAME, "Enter", has_worked);
    }

    fn starting_and_folder_trust(&self) {
        let Room { desk, .. } = self.room;
        desk.shell("git init -q new").ok();
        desk.ok(&["engine", "status"]);
        let started = self.room.run_in("new", NAME, self.program.command);
        let id = self.post("the start");
        if let Some((dialog, keys)) = self.program.trust {
            assert_has(&started.stderr, "a dialog is open");
            self.is_held(&id, "a dialog is open");
            assert_has(&self.room.screen(NAME), dialog);
            assert_eq!(self.room.model.told("Mind the gap"), None);
            assert_has(
                &desk.run(&["doctor"]).stdout,
                "problem\theld: a dialog is open",
            );
            for key in keys {
                let before = self.room.screen(NAME);
                self.room.press_until(NAME, key, |screen| screen != before);
            }
            // A screen that is being redrawn lacks the dialog too.
            let is_answered = || desk.status(NAME)["queued"] != 2;
            self.room.wait("the dialog to be answered", || {
                self.room
                    .press_until(NAME, "Enter", |screen| !screen.contains(dialog));
                is_answered()
            });
        }
        self.arrives_once("the start", &id);
        assert_eq!(
            self.room
                .model
                .last_request()
                .matches("Mind the gap")
                .count(),
            1
        );
    }

    /// Some programs send the model any file that a prompt names after an `@`.
    fn idle(&self) {
        let Room { desk, model, .. } = self.room;
        desk.write(desk.path("new/deploy"), "THE FILE'S SECRET");
        desk.post(&["--join", "--as", "deploy", "@alpha {{(at)human seen}}"]);
        self.room.wait_for_post("alpha: @human seen");
        self.room.wait_until_idle(NAME);
        assert_eq!(model.told("THE FILE'S SECRET"), None);
    }

    fn busy(&self) {
        let Room { desk, .. } = self.room;
        self.room.prompt(NAME, "[[stall]]");
        self.room
            .wait("a busy session", || desk.status(NAME)["state"] == "busy");
        let id = self.post("the turn");
        self.is_held(&id, "it takes messages");
        let is_interrupted = || {
            desk.status(NAME)["reason"]
                .to_string()
                .contains("next prompt")
        };
        // Some put the prompt back into the input line, and OpenCode wants the key twice.
        let is_stopped = |_: &str| {
            let status = desk.status(NAME);
            is_interrupted() || status["reason"].to_string().contains("half typed")
        };
        self.room.press_until(NAME, "Escape", is_stopped);
        self.room.press(NAME, "C-u");
        self.goes_on_after_a_prompt("the turn", &id);
    }

    #[track_caller]
    fn goes_on_after_a_prompt(&self, label: &str, id: &str) {
        self.is_held(id, "waits for your next prompt");
        self.room
            .prompt(NAME, &format!("[[say go on from {label}]]"));
        self.arrives_once(label, id);
    }

    fn draft(&self) {
        self.room.type_text(NAME, "my secret draft");
        let id = self.post("the draft");
        if self.program.passes_drafts {
            self.room.wait_for_post("alpha: @human after the draft");
        } else {
            self.is_held(&id, "half typed");
        }
        assert_has(&self.room.screen(NAME), "my secret draft");
        self.room
            .press_until(NAME, "C-u", |screen| !screen.contains("my secret draft"));
        self.arrives_once("the draft", &id);
        assert_eq!(self.room.model.told("secret draft"), None);
    }

    fn permission_and_its_second_screen(&self) {
        let (
            Room { desk, .. },
            Program {
                permission,
                second_screen,
                back,
                ..
            },
        ) = (&self.room, &self.program);
        // It would be allowed unasked, but that it reads a file.
        desk.write(desk.path("new/key"), "THE KEY");
        self.room
            .prompt(NAME, "[[run desk channels post ops --file key]]");
        self.room.wait_for_screen(NAME, permission);
        let id = self.post("the permission");
        self.is_held(&id, "a dialog is open");

        let (keys, text) = second_screen;
        keys.iter().for_each(|key| self.room.press(NAME, key));
        self.room.wait_for_screen(NAME, text);
        desk.ok(&["engine", "deliver", NAME]);
        self.room.wait("another try", || {
            desk.status(NAME)["items"][0]["state"] == "queued"
        });
        assert_eq!(desk.status(NAME)["state"], "held");
        assert_has(&self.room.screen(NAME), text);

        self.room
            .press_until(NAME, back, |screen| !screen.contains(text));
        self.room
            .press_until(NAME, "Escape", |screen| !screen.contains(permission));
        if self.program.refusal_interrupts {
            self.goes_on_after_a_prompt("the permission", &id);
        } else {
            self.arrives_once("the permission", &id);
        }
        assert!(!desk.history().concat().contains("THE KEY"));
    }

    fn picker(&self) {
        let (command, text) = self.program.picker;
        self.command(command, |screen| screen.contains(text));
        let id = self.post("the picker");
        self.is_held(&id, "dialog");
        assert_has(&self.room.screen(NAME), text);
        self.room
            .press_until(NAME, "Escape", |screen| !screen.contains(text));
        self.arrives_once("the picker", &id);
    }

    /// The briefing comes again with the next notice.
    fn forgetting(&self, label: &str, command: &str, has_worked: impl Fn(&str) -> bool) {
        self.command(command, has_worked);
        self.room.wait_until_idle(NAME);
        let id = self.post(label);
        self.arrives_once(label, &id);
        let request = self.room.model.last_request();
        assert_has(
            request.split_once(&format!("({id})")).unwrap().1,
            "Mind the gap",
        );
    }
}

fn tour(program: Program) {
    let (desk, model) = real::desk();
    let file = desk.path(".config/opencode/opencode.json");
    let mut opencode: Value = serde_json::from_str(&read(&file)).unwrap();
    opencode["permission"] = json!({"bash": "ask"});
    desk.write(file, opencode.to_string());
    let _server = desk.serve();
    let tour = Tour {
        room: Room::new(&desk, &model),
        program,
    };
    tour.starting_and_folder_trust();
    let settings = read(desk.path(tour.program.settings));
    assert!(!settings.contains("desk"), "{settings}");
    tour.idle();
    tour.busy();
    tour.draft();
    tour.permission_and_its_second_screen();
    tour.picker();
    let (compact, done) = tour.program.compact;
    tour.forgetting("compacting", compact, |screen| screen.contains(done));
    tour.forgetting("clearing", tour.program.clear, |screen| {
        !screen.contains("after compacting")
    });
    assert!(!model.last_request().contains("after the picker"));
    assert!(!read(desk.path(tour.program.settings)).contains("desk"));
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code() {
    tour(Program {
        command: &["claude", "--permission-mode", "default"],
        trust: Some(("trust this folder", &["Down"])),
        permission: "1. Yes",
        second_screen: (&["Tab"], "and tell Claude"),
        back: "Escape",
        refusal_interrupts: true,
        picker: ("/model", "Select model"),
        clear: "/clear",
        compact: ("/compact", "Compacted"),
        passes_drafts: true,
        settings: ".claude/settings.json",
    });
}

#[test]
#[ignore = "needs the real agents"]
fn codex() {
    tour(Program {
        command: &["codex"],
        trust: Some(("Trust this folder?", &[])),
        permission: "1. Yes",
        second_screen: (&["C-a"], "E X E C"),
        back: "q",
        refusal_interrupts: true,
        picker: ("/model", "Select Model"),
        clear: "/new",
        compact: ("/compact", "Context compacted"),
        passes_drafts: true,
        settings: ".codex/config.toml",
    });
}

#[test]
#[ignore = "needs the real agents"]
fn gemini() {
    tour(Program {
        command: &["gemini"],
        trust: Some(("Do you trust", &[])),
        permission: "Allow once",
        second_screen: (&["Down"], "● 2. Allow"),
        back: "Up",
        refusal_interrupts: true,
        picker: ("/model", "Select Model"),
        clear: "/clear",
        compact: ("/compress", "compressed"),
        passes_drafts: false,
        settings: ".gemini/settings.json",
    });
}

#[test]
#[ignore = "needs the real agents"]
fn opencode() {
    tour(Program {
        command: &["opencode"],
        trust: None,
        permission: "Allow once",
        second_screen: (&["Right", "Enter"], "Confirm"),
        back: "Escape",
        refusal_interrupts: false,
        picker: ("/models", "Select model"),
        clear: "/new",
        compact: ("/compact", "Compaction · one ·"),
        passes_drafts: false,
        settings: ".config/opencode/opencode.json",
    });
}

#[test]
#[ignore = "needs the real agents"]
fn qwen() {
    tour(Program {
        command: &["qwen", "--approval-mode", "default"],
        trust: Some(("Do you trust", &[])),
        permission: "allow once",
        second_screen: (&["Down"], "› 2. Always allow"),
        back: "Up",
        refusal_interrupts: true,
        picker: ("/model", "Select Model"),
        clear: "/clear",
        compact: ("/compress", "compressed"),
        passes_drafts: true,
        settings: ".qwen/settings.json",
    });
}
