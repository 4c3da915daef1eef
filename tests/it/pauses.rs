//! A session may have several holds at once, and each has a code and ends on its own.

use std::fs;

use serde_json::{Value, json};

use crate::support::shop::Shop;
use crate::support::{Desk, append, is_running, read, wait_for, wait_until};

fn hold_codes(subject: &Value) -> Vec<String> {
    let holds = subject["holds"].as_array().cloned().unwrap_or_default();
    let code = |hold: &Value| hold["code"].as_str().unwrap().to_owned();
    holds.iter().map(code).collect()
}

#[test]
fn the_operators_pause_outlasts_down_and_up() {
    let shop = Shop::with_coders("check = 'true'", 2, "true");
    shop.sh("desk stop coder-1; desk down");
    assert_eq!(hold_codes(&shop.row("coder-1")), ["team-down", "paused"]);
    assert_eq!(hold_codes(&shop.row("coder-2")), ["team-down"]);
    assert_eq!(shop.row("coder-2")["holds"][0]["remedy"], "desk up");

    shop.sh("desk up --yes");
    let stopped = shop.row("coder-1");
    assert_eq!(stopped["state"], "paused");
    assert_eq!(hold_codes(&stopped), ["paused"]);
    assert_eq!(stopped["holds"][0]["remedy"], "desk resume coder-1");
    shop.wait_for_row("coder-2", "idle");
}

#[test]
fn resuming_everyone_ends_only_the_operators_pause_of_a_team_that_is_down() {
    let shop = Shop::with_coders("check = 'true'", 2, "true");
    shop.sh("desk down; desk stop --all; desk resume --all");
    assert_eq!(hold_codes(&shop.row("coder-1")), ["team-down"]);

    shop.sh("desk resume coder-1");
    shop.wait_for_row("coder-1", "idle");
}

#[test]
fn the_reason_of_a_pause_does_not_decide_what_ends_it() {
    let shop = Shop::with_coders("check = 'true'", 2, "true");
    shop.sh("desk engine pause coder-1 --reason 'its team is down'; desk up --yes");
    assert_eq!(hold_codes(&shop.row("coder-1")), ["paused"]);
}

#[test]
fn a_team_that_the_last_release_has_brought_down_comes_up_again() {
    let shop = Shop::with_coders("check = 'true'", 2, "true");
    shop.sh("desk down");
    let pause = json!({
        "sessionId": "coder-1",
        "pausedAt": "2026-01-01T00:00:00Z",
        "reason": "its team is down",
    });
    let old_file = json!({"version": 2, "items": [pause]});
    shop.write(shop.file("_engine/paused.json"), old_file.to_string());
    fs::remove_file(shop.file("_engine/paused-teams.json")).unwrap();
    shop.sh("desk serve --stop");
    assert_eq!(hold_codes(&shop.row("coder-1"))[0], "team-down");

    shop.sh("desk up --yes");
    shop.wait_for_row("coder-1", "idle");
}

#[test]
fn down_stops_the_agents_even_if_the_boards_log_is_damaged() {
    let shop = Shop::with_coders("check = 'true'", 2, "echo $$ > ~/pid; exec sleep 600");
    shop.add_task(&["Take long"]);
    let pid = wait_for("the coder's start", || {
        read(shop.path("pid")).strip_suffix('\n').map(str::to_owned)
    });
    append(&shop.file("ops/_tasks.jsonl"), "not json\n");

    shop.sh_in("shop", "desk down");
    wait_until("the coder's end", || !is_running(&pid));
    assert_eq!(shop.row("coder-1")["state"], "paused");
}

#[test]
fn a_task_names_what_holds_it_by_a_code() {
    let shop = Shop::with("check = 'false'");
    let id = shop.begin("x", "echo more >> a.txt");
    shop.done("x");
    wait_until("the hold", || hold_codes(&shop.task(&id)) == ["red-target"]);

    shop.sh("desk down");
    assert_eq!(hold_codes(&shop.task(&id)), ["red-target", "team-down"]);
}

#[test]
fn many_tasks_behind_a_cancelled_one_make_one_item_and_few_notes() {
    let desk = Desk::with_members(&[]);
    desk.add_task(&["Lay the ground"]);
    for _ in 0..30 {
        desk.add_task(&["--after", "t1", "Build on it"]);
    }
    desk.tasks("set", &["t1", "--cancel"]).ok();

    let mut items = desk.inbox();
    items.retain(|item| item["kind"] == "task");
    assert_eq!(items.len(), 1, "{items:#?}");
    assert_eq!(items[0]["count"], 30);
    assert_eq!(items[0]["command"], "desk tasks set ops t1 --reopen");
    assert_eq!(desk.task("t31")["state"], "blocked");
    let thread = desk.task("t31")["thread"].as_str().unwrap().to_owned();
    assert!(!desk.bodies(&[&thread]).concat().contains("is blocked"));

    desk.tasks("set", &["t1", "--reopen"]).ok();
    assert_eq!(desk.task("t31")["state"], "open");
}
