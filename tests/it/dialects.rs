//! What each agent does its own way.

use serde_json::{Value, json};

use crate::support::scripted::{call, lines};
use crate::support::{Desk, assert_has, wait_until};

fn more(id: &str, mut fields: Value) -> Value {
    fields["sessionUpdate"] = "tool_call_update".into();
    fields["toolCallId"] = id.into();
    json!({ "update": fields })
}

fn content(text: &str) -> Value {
    json!([{"type": "content", "content": {"type": "text", "text": text}}])
}

fn phase(name: &str, request: &str) -> Value {
    let meta =
        json!({"codebuddy.ai/agentPhase": {"phase": name}, "codebuddy.ai/requestId": request});
    json!({"update": {"sessionUpdate": "session_info_update", "_meta": meta}})
}

fn title(text: &str) -> Value {
    json!({"update": {"sessionUpdate": "session_info_update", "title": text}})
}

fn streaming(id: &str) -> Value {
    json!({"update": {"sessionUpdate": "tool_call", "toolCallId": id, "kind": "execute", "title": "Bash", "status": "in_progress", "rawInput": {}}})
}

#[test]
fn each_call_is_one_line_with_its_result() {
    let desk = Desk::with_agent(json!([["go", [
        {"update": call("claude", "execute", json!({}))},
        {"update": call("codex", "execute", json!({"command": ["git", "commit", "-m", "a b"]}))},
        more("claude", json!({"rawInput": {"command": "ls"}})),
        more("codex", json!({"_meta": {"terminal_output_delta": {"data": "nothing to "}}})),
        more("claude", json!({"status": "completed", "content": content("```console\na.txt\n```")})),
        more("claude", json!({"title": "late", "status": "completed"})),
        more("codex", json!({"status": "failed", "_meta": {"terminal_output_delta": {"data": "commit\n"}, "terminal_exit": {"exit_code": 1}}})),
        {"update": call("silent", "edit", json!({"file_path": "a.txt"}))},
        more("silent", json!({"status": "completed", "rawOutput": "Updated"})),
        streaming("buddy"),
        more("buddy", json!({"content": content("{\"comm"), "rawInput": {"command": "npm"}})),
        more("buddy", json!({"rawInput": {"command": "npm test"}, "_meta": {"toolArgumentsComplete": true}})),
        more("buddy", json!({"status": "completed"})),
        {"update": call("open", "teleport", json!({}))},
        {"say": "ok"},
    ]]]));
    let stderr = desk.ask("go").stderr;
    assert_eq!(
        stderr
            .lines()
            .filter_map(|line| line.strip_prefix("▸ "))
            .collect::<Vec<_>>(),
        [
            "execute ls → a.txt",
            "execute git commit -m 'a b' → failed: exit 1 nothing to commit",
            "edit a.txt → Updated",
            "execute npm test → done",
            "other A tool → unfinished",
        ]
    );
}

#[test]
fn codebuddy_calls_show_once_their_arguments_are_whole() {
    let partial = |id| more(id, json!({"rawInput": {"command": "cut"}}));
    let desk = Desk::with_agent(json!([["go", [
        streaming("flag"), partial("flag"),
        more("flag", json!({"rawInput": {"command": "by flag"}, "_meta": {"codebuddy.ai/toolArgumentsComplete": true}})),
        streaming("again"), partial("again"), {"update": call("again", "execute", json!({"command": "by announcing"}))},
        streaming("talk"), more("talk", json!({"rawInput": {"command": "by talking"}})), {"say": "meanwhile"},
        streaming("quiet"), more("quiet", json!({"rawInput": {"command": "by quiet"}})), {"until": "go"}, {"say": "ok"},
    ]]]));
    let asking = desk.start_asking("bot", &["go", "--json"]);
    wait_until("the quiet call", || asking.stdout().contains("by quiet"));
    desk.touch("work/go");
    let steps = lines(&asking.finish().ok());
    let started: Vec<&Value> = steps
        .iter()
        .filter(|step| step["type"] == "tool-start")
        .map(|step| &step["target"])
        .collect();
    assert_eq!(
        started,
        ["by flag", "by announcing", "by talking", "by quiet"]
    );
}

#[test]
fn codebuddy_turns_end_at_idle_and_the_next_prompt_waits_for_the_reply() {
    let desk = Desk::with_agent(json!([
        ["first", [phase("idle", "r0"), phase("model_requesting", "r1"), {"say": "one"}, phase("idle", "r1"), {"until": "named"}, title("Named late")]],
        ["second", [phase("model_requesting", "r2"), {"say": "two "}, phase("working", "r1"), phase("idle", "r1"),
            phase("idle", "r0"), {"shell": "sleep 0.2"}, {"say": "and more"}, phase("idle", "r2"), {"hang": true}]],
    ]));
    let _server = desk.serve();
    assert_eq!(desk.ask("first").ok(), "one\n");
    let second = desk.start_asking("bot", &["second", "--json"]);
    wait_until("the second turn to begin", || {
        second.stdout().contains("prompt")
    });
    assert_eq!(desk.agent_prompts(), ["first"]);
    desk.touch("work/named");
    assert_eq!(
        lines(&second.finish().ok()).pop().unwrap()["answer"],
        "two and more"
    );
    assert_eq!(
        desk.ta_json(&["agent", "show", "bot"])[0]["title"],
        "Named late"
    );
}

#[test]
fn codebuddy_is_started_in_code_mode_and_gets_full_access_only_when_allowed() {
    let desk = Desk::with_script(
        json!({"rules": [["env", [{"shell": "echo $CODEBUDDY_CODE_MODE_ENABLED $MINE > env"}, {"say": "ok"}]]]}),
    );
    desk.shell(&format!(
        "mkdir bin && ln -s {} bin/codebuddy",
        crate::support::scripted::program().display()
    ))
    .ok();
    desk.settings(
        json!({"agents": {"codebuddy-code": {"env": {"MINE": "too"}, "options": {"speed": "on"}}}}),
    );
    desk.create_agent(
        "bot",
        &["--provider", "codebuddy-code", "--thinking", "xhigh"],
    );
    desk.ask("env").ok();
    assert_eq!(crate::support::read(desk.path("work/env")), "1 too\n");
    let meta =
        &desk.received("initialize")[0]["params"]["clientCapabilities"]["_meta"]["codebuddy.ai"];
    assert_eq!(
        *meta,
        json!({"mainAgentSupport": true, "toolModeSupport": true})
    );
    assert_eq!(desk.options_set(), ["effort=max", "fast=on"]);
    desk.ta(&["agent", "set", "bot", "--permissions", "allow"])
        .ok();
    desk.ask("env").ok();
    assert!(desk.options_set().contains(&"mode=fullAccess".into()));
}

#[test]
fn turns_that_the_agent_starts_are_recorded_and_are_nobodys_answer() {
    let announce = json!({"update": {"sessionUpdate": "session_info_update", "_meta": {"codebuddy.ai/unsolicitedTurn": true}}});
    let nothing = json!({"raw": ""});
    for (start, end) in [
        (
            &announce,
            json!({"update": {"sessionUpdate": "session_end"}}),
        ),
        (
            &nothing,
            json!({"update": {"sessionUpdate": "usage_update", "_meta": {"_claude/origin": {}}}}),
        ),
        (
            &nothing,
            json!({"update": {"sessionUpdate": "session_info_update", "_meta": {"codex": {"threadStatus": {"type": "idle"}}}}}),
        ),
        (&nothing, nothing.clone()),
    ] {
        let desk = Desk::with_agent(json!([["go", [
            {"say": "started"}, {"result": {"stopReason": "end_turn"}}, {"until": "later"}, start, {"say": "the build is done"}, {"until": "end"}, end,
        ]]]));
        let _server = desk.serve();
        desk.ask("go").ok();
        desk.touch("work/later");
        wait_until("its own turn", || {
            desk.ta_json(&["agent", "list"])[0]["state"] == "answering"
        });
        let next = desk.start_asking("bot", &["next"]);
        desk.touch("work/end");
        assert_eq!(next.finish().ok(), "echo: next\n");
        assert_has(
            &desk.transcript("bot"),
            "started by bot\n\nthe build is done\n\n## Turn 3",
        );
    }
}

#[test]
fn titles_usage_and_cost_are_kept() {
    let cost = |amount| json!({"update": {"sessionUpdate": "usage_update", "used": 50, "size": 1000, "cost": {"amount": amount, "currency": "USD"}}});
    let qwen = json!({"update": {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": ""},
        "_meta": {"usage": {"inputTokens": 5, "outputTokens": 2}}}});
    let ended = json!({"result": {"stopReason": "end_turn"}});
    let desk = Desk::with_agent(json!([
        ["one", [{"say": "1"}, cost(0.25), title("First")]],
        ["two", [qwen, {"say": "2"}, qwen, cost(0.75), title("Second"), ended]],
    ]));
    desk.ask("one").ok();
    desk.ask("two").ok();
    let shown = &desk.ta_json(&["agent", "show", "bot"])[0];
    assert_eq!(
        (&shown["title"], &shown["usage"]),
        (
            &json!("First"),
            &json!({"inputTokens": 110, "outputTokens": 14, "totalTokens": 124, "contextUsed": 50, "contextSize": 1000, "cost": 0.75})
        )
    );
    assert_has(&desk.ta(&["agent", "show", "bot"]).ok(), "0.7500 USD");
}

#[test]
fn an_agent_with_no_config_options_gets_the_older_calls() {
    let desk = Desk::with_script(
        json!({"replies": {"session/new": {"result": {"sessionId": "s",
        "models": {"currentModelId": "a", "availableModels": [{"modelId": "a", "name": "A"}, {"modelId": "b", "name": "Bee"}]},
        "modes": {"currentModeId": "yolo", "availableModes": [{"id": "yolo"}, {"id": "default"}]}}}}}),
    );
    desk.create_agent(
        "bot",
        &[
            "--model",
            "bee",
            "--permissions",
            "ask",
            "--thinking",
            "high",
        ],
    );
    assert_has(&desk.ask("hi").stderr, "no thinking levels");
    assert_eq!(
        desk.received("session/set_model")[0]["params"]["modelId"],
        "b"
    );
    assert_eq!(
        desk.received("session/set_mode")[0]["params"]["modeId"],
        "default"
    );
}
