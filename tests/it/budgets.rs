//! What agents spend: how it is counted and shown, and the budgets that hold them.

use serde_json::{Value, json};

use crate::limits::notes;
use crate::support::{Desk, assert_has, wait_until};

/// A rule by which an agent answers `text`, and reports 110 tokens and the session's total cost.
fn costs(word: &str, total: f64, currency: &str) -> Value {
    let cost = json!({"amount": total, "currency": currency});
    json!([word, [{"update": {"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": cost}}, {"say": "ok"}]])
}

fn usage(desk: &Desk, more: &[&str]) -> Vec<String> {
    desk.ok(&[&["usage"], more].concat())
        .lines()
        .map(|line| line.replace('\t', " "))
        .collect()
}

#[test]
fn no_job_starts_once_the_budget_is_spent() {
    let say = |name: &str, other| json!([format!("role-{name}"), [{"say": other}]]);
    let desk = Desk::with_team(
        &["ping", "pong"],
        json!([say("ping", "@pong"), say("pong", "@ping")]),
    );
    desk.ok(&["channels", "set", "ops", "--budget-tokens", "150"]);
    let _server = desk.serve();
    desk.ta(&["channel", "post", "ops", "go"])
        .fails(6, "token budget of 150");
    assert_eq!(
        (desk.agent_prompts().len(), &desk.row("ping")["state"]),
        (2, &json!("held"))
    );
    let items = desk.inbox();
    assert_eq!(
        (items.len(), &items[0]["command"]),
        (1, &json!("desk channels set ops --budget-tokens N"))
    );

    desk.ok(&["channels", "set", "ops", "--budget-tokens", "0"]);
    wait_until("the rest of the round", || desk.agent_prompts().len() == 4);
    assert_has(&desk.ok(&["engine", "events", "ping"]), "released");
}

#[test]
fn a_budget_in_dollars_holds_work_and_so_does_a_cost_that_cannot_be_counted() {
    let desk = Desk::with_team(
        &["a", "b"],
        json!([costs("one", 0.6, "USD"), costs("two", 1.2, "USD")]),
    );
    desk.ok(&["channels", "set", "ops", "--budget-usd", "1"]);
    let _server = desk.serve();
    assert_eq!(
        [desk.round(&["@b free"]).0, desk.round(&["@a one"]).0],
        [0, 0]
    );
    desk.ta(&["channel", "post", "ops", "@b again"])
        .fails(6, "b reports no cost in dollars");
    desk.ok(&["channels", "set", "ops", "--budget-tokens", "100000"]);
    wait_until("b's answer", || {
        desk.history().contains(&"b: echo: @b again".into())
    });
    assert_eq!(desk.round(&["@a two"]).0, 0);
    desk.ta(&["channel", "post", "ops", "@a three"])
        .fails(6, "budget of $1.00");
    assert_eq!(desk.json(&["channels", "list"])[0]["budgetUsd"], 1.0);
}

#[test]
fn the_homes_budget_counts_every_channel_and_direct_questions() {
    let desk = Desk::with_team(&["a", "b"], json!([]));
    desk.ta(&["channel", "create", "other", "b"]).ok();
    desk.settings(json!({"budgetTokens": 200}));
    desk.ta(&["agent", "ask", "a", "directly"]).ok();
    let server = desk.serve();
    desk.ta(&["channel", "post", "other", "elsewhere"]).ok();
    desk.ta(&["channel", "post", "ops", "@a @b here"])
        .fails(6, "the home has spent");
    wait_until("the note", || notes(&desk).len() == 1);
    server.stop();
    let items = desk.inbox();
    assert_eq!(
        (items.len(), &items[0]["kind"]),
        (1, &json!("hold")),
        "also with no server"
    );

    let _server = desk.serve();
    let command = items[0]["command"].as_str().unwrap();
    desk.shell(&format!("EDITOR='sed -i.old s/:200/:1000/'; {command}"))
        .ok();
    wait_until("both answers", || desk.agent_prompts().len() == 4);
    assert_eq!(notes(&desk).len(), 1);
}

#[test]
fn usage_is_shown_by_agent_and_by_channel_and_what_is_unknown_as_unknown() {
    let silent = json!(["uncounted", [{"say": "ok"}, {"result": {"stopReason": "end_turn"}}]]);
    let rules = json!([
        costs("dollars", 0.25, "USD"),
        costs("euros", 3.0, "EUR"),
        silent
    ]);
    let desk = Desk::with_team(&["a", "b", "c", "idle"], rules);
    desk.add_recorder("script");
    let _server = desk.serve();
    for question in ["@a dollars", "@b euros", "@b uncounted", "@c uncounted"] {
        assert_eq!(desk.round(&[question]).0, 0);
    }
    desk.ta(&["agent", "ask", "a", "dollars"]).ok();
    let expected = [
        "a 220 $0.25",
        "b at least 110 unknown",
        "c unknown unknown",
        "idle 0 $0.00",
        "script unknown unknown",
        "#ops at least 220 at least $0.25",
    ];
    assert_eq!(usage(&desk, &[]), expected);
    let (a, c) = (desk.row("a"), desk.row("c"));
    assert_eq!(
        [&a["tokens"], &a["cost"], &c["tokens"], &c["cost"]],
        [&json!(220), &json!(0.25), &Value::Null, &Value::Null]
    );

    desk.sql("UPDATE spending SET at = at - 2 * 86400 * 1000000 WHERE channel NOT NULL");
    desk.ta(&["agent", "rename", "a", "z"]).ok();
    assert_eq!(
        usage(&desk, &["--since", "1d"]).pop().unwrap(),
        "z 110 $0.00"
    );
    assert_eq!(
        (usage(&desk, &[]).len(), &desk.row("z")["tokens"]),
        (6, &json!(110))
    );
}
