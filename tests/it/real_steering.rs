//! The operator's hold on each real terminal program: rounds, status, usage, stop and interrupt.

use serde_json::json;

use crate::support::room::Room;
use crate::support::scripted::lines;
use crate::support::{assert_has, read, real};

const NAME: &str = "alpha";

fn received(room: &Room) -> String {
    room.desk.prompts("worker").concat()
}

/// Each prompt that a person types is a round of its own, and a notice is not.
fn typed_prompts_start_rounds(room: &Room) {
    let desk = room.desk;
    desk.add_recorder("worker");
    desk.ok(&["members", "add", "ops", "worker"]);
    desk.ok(&["channels", "set", "ops", "--loop-limit", "1"]);
    for task in 1..=4 {
        room.prompt(
            NAME,
            &format!("[[sandboxed desk channels post ops '(at)worker task {task}']]"),
        );
        room.wait_for_post(&format!("{NAME}: @worker task {task}"));
        let id = desk.messages(&["--last", "1"])[0]["id"]
            .as_str()
            .unwrap()
            .to_owned();
        room.wait("the worker's notice", || received(room).contains(&id));
        room.wait_until_idle(NAME);
    }
    // The server may have caught a request in the moment before it was approved. A hold would stay.
    room.wait("an empty inbox", || desk.inbox().is_empty());

    desk.post(&["@alpha {{(at)worker passed on}}"]);
    room.wait("the hold", || {
        desk.inbox().iter().any(|item| item["kind"] == "hold")
    });
    room.wait("the author to be told", || {
        room.model.told("desk channels continue").is_some()
    });
    room.wait_until_idle(NAME);
    desk.ok(&["channels", "continue", "ops", "--drop"]);
}

fn stop_and_interrupt(room: &Room) {
    let desk = room.desk;
    let stall = |label: &str| {
        room.prompt(NAME, &format!("[[stall]] {label}"));
        room.wait("a turn", || desk.row(NAME)["state"] == "working");
    };
    stall("first");
    room.wait("a safe moment", || {
        desk.ok(&["stop", NAME]).contains("interrupted and paused")
    });
    desk.post(&["@alpha {{(at)human resumed}}"]);
    assert_eq!(desk.row(NAME)["state"], "paused");
    desk.ok(&["resume", NAME]);
    room.wait_for_post("alpha: @human resumed");
    room.wait_until_idle(NAME);

    stall("second");
    desk.post(&["--interrupt", "@alpha {{(at)human stopped}}"]);
    room.wait_for_post("alpha: @human stopped");
    room.wait_until_idle(NAME);
}

fn a_permission_waits_in_the_inbox(room: &Room) {
    let desk = room.desk;
    desk.settings(json!({"notify": "cat >> ~/told"}));
    desk.write(desk.path("work/key"), "THE KEY");
    room.prompt(NAME, "[[run desk channels post ops --file key]]");
    let dialogs = || {
        lines(&read(desk.path("told")))
            .iter()
            .filter(|it| it["kind"] == "dialog")
            .count()
    };
    room.wait("notify", || dialogs() == 1);
    assert_eq!(desk.row(NAME)["state"], "needs-you");
    assert_has(
        desk.wait_for_item("dialog")["command"].as_str().unwrap(),
        "tmux",
    );
    // Esc would answer the dialog.
    assert_has(&desk.run(&["stop", NAME]).stderr, "dialog");
    assert_eq!(desk.run(&["doctor"]).code, 1);
    assert!(desk.inbox().iter().any(|item| item["kind"] == "dialog"));
    room.press_until(NAME, "Escape", |_| {
        desk.inbox().iter().all(|item| item["kind"] != "dialog")
    });
    assert_eq!(dialogs(), 1);
}

/// The fake model reports `tokens` for each request.
fn steer(command: &[&str], tokens: u64) {
    let (desk, model) = real::desk();
    let file = desk.path(".config/opencode/opencode.json");
    let mut opencode: serde_json::Value = serde_json::from_str(&read(&file)).unwrap();
    opencode["permission"] = json!({"bash": "ask"});
    desk.write(file, opencode.to_string());
    let _server = desk.serve();
    let room = Room::new(&desk, &model);
    room.run(NAME, command);
    room.wait_for_briefing(NAME);
    typed_prompts_start_rounds(&room);

    let spent = || desk.row(NAME)["tokens"].as_u64().unwrap_or_default();
    let requests = model.requests().len() as u64;
    room.wait("its usage", || spent() >= requests * tokens);
    assert!(
        spent() <= 2 * requests * tokens,
        "{} in {requests} requests",
        spent()
    );
    let usage = desk.json(&["usage"]);
    assert_eq!(
        usage.iter().find(|row| row["name"] == NAME).unwrap()["tokens"],
        spent()
    );
    assert_eq!(desk.row(NAME)["dir"], json!(desk.path("work")));

    stop_and_interrupt(&room);
    a_permission_waits_in_the_inbox(&room);
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code() {
    steer(&["claude", "--permission-mode", "default"], 25);
}

#[test]
#[ignore = "needs the real agents"]
fn codex() {
    steer(&["codex"], 25);
}

#[test]
#[ignore = "needs the real agents"]
fn gemini() {
    steer(&["gemini"], 20_005);
}

#[test]
#[ignore = "needs the real agents"]
fn opencode() {
    steer(&["opencode"], 20_005);
}

#[test]
#[ignore = "needs the real agents"]
fn qwen() {
    steer(&["qwen", "--approval-mode", "default"], 20_005);
}
