//! An agent's options and permissions in `desk chat`, driven in real tmux.

use serde_json::json;

use crate::support::chat::{Chat, Size, at_both_sizes};
use crate::support::scripted::program;
use crate::support::{Desk, wait_until};

at_both_sizes!(
    options_are_chosen,
    it_is_compacted_and_forked,
    a_request_is_allowed_for_good
);

fn at_the_agent(desk: &Desk, size: Size) -> Chat<'_> {
    let chat = Chat::open(desk, size, "");
    chat.see("bot");
    chat.step(&["C-n"], "Ask bot");
    chat
}

fn options_are_chosen(size: Size) {
    let desk = Desk::with_agent(json!([]));
    desk.settings(json!({"agents": {"other": {"command": program()}}}));
    let chat = at_the_agent(&desk, size);
    chat.step(&["Escape"], "o options");
    chat.step(&["o"], "Options of bot");
    chat.keep("options");
    chat.step(&["Enter", "other", "Enter"], "bot  other");
    chat.step(&["o", "Model", "Enter"], "Model of bot");
    chat.keep("models");
    chat.step(&["large", "Enter"], "other · large");
    chat.step(&["o", "Think", "Enter", "low", "Enter"], "· low");
    chat.step(&["o", "Policy", "Enter"], "Policy of bot");
    chat.keep("policies");
    chat.step(&["Down", "Enter"], "low · ask");
    chat.step(
        &["Space", "title", "Enter", "设计师", "Enter"],
        "bot 设计师",
    );
    let agent = &desk.ta_json(&["agent", "show", "bot"])[0];
    let chosen = [
        "provider",
        "model",
        "thinking",
        "permissions",
        "displayName",
    ]
    .map(|key| agent[key].clone());
    assert_eq!(chosen, ["other", "large", "low", "ask", "设计师"]);
}

fn it_is_compacted_and_forked(size: Size) {
    let desk = Desk::with_agent(json!([]));
    let chat = at_the_agent(&desk, size);
    ["first", "second"]
        .iter()
        .for_each(|it| drop(chat.step(&[it, "Enter"], &format!("echo: {it}"))));
    chat.step(&["Escape"], "o options");
    chat.step(&["C"], "shorten its own context");
    chat.press(&["y"]);
    wait_until("the command", || {
        desk.agent_prompts()
            .last()
            .is_some_and(|it| it == "/compact")
    });
    chat.step(&["F", "twin", "Tab", "1", "Enter"], "Ask twin");
    chat.keep("fork");
    assert!(
        desk.transcript("twin").contains("first") && !desk.transcript("twin").contains("second")
    );
}

fn a_request_is_allowed_for_good(size: Size) {
    let request = json!({"toolCallId": "1", "kind": "execute", "title": "run", "rawInput": {"command": "make test"}});
    let desk = Desk::with_team(&["a"], json!([["test", [{"permit": request}]]]));
    let (_server, chat) = (desk.serve(), Chat::open(&desk, size, ""));
    chat.step(&["test", "Enter"], "needs-you");
    chat.see("1 to allow");
    chat.step(&["C-g"], "permission  a asks");
    chat.step(&["Enter"], "a always allow");
    chat.keep("permit");
    chat.step(&["a"], "a is always allowed: make test");
    desk.post(&["test again"]);
    wait_until("both answers", || {
        desk.bodies(&[]).iter().filter(|it| *it == "yes").count() == 2
    });
}
