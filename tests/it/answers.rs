//! What counts as an agent's answer, what it is told, and where its words go.

use serde_json::{Value, json};

use crate::support::scripted::{call, done, lines, says};
use crate::support::{DESK, Desk, assert_has, read, wait_until};

fn result(desk: &Desk, text: &str) -> (i32, Value) {
    let output = desk.ta(&["agent", "ask", "bot", "--json", text]);
    (output.code, lines(&output.stdout).pop().unwrap())
}

fn status(kind: &str) -> Value {
    let meta = json!({"codex": {"threadStatus": {"type": kind}}});
    json!({"update": {"sessionUpdate": "session_info_update", "_meta": meta}})
}

fn notice(title: &str) -> Value {
    json!({"update": {"sessionUpdate": "notice", "severity": "warning", "title": title}})
}

#[test]
fn an_error_is_a_failure_with_a_class_however_it_is_reported() {
    let error = |code: i32, message: &str| json!({"error": {"code": code, "message": message}});
    let cases = [
        (
            "limit",
            json!([status("systemError"), {"say": "last status: 429"}]),
            "failed",
            "rate-limit",
        ),
        (
            "down",
            json!([status("systemError"), {"say": "unexpected status 503"}]),
            "failed",
            "unavailable",
        ),
        (
            "spent",
            json!([{"say": "Credit balance is too low"}, error(-32603, "Credit balance is too low")]),
            "failed",
            "quota",
        ),
        (
            "text",
            json!([{"say": "[API Error: 400 bad request]"}]),
            "failed",
            "other",
        ),
        (
            "hook",
            json!([notice("UserPromptSubmit operation blocked by hook: no")]),
            "failed",
            "blocked",
        ),
        (
            "veto",
            json!([{"say": "✗ **UserPromptSubmit blocked**: no"}]),
            "failed",
            "blocked",
        ),
        ("key", json!([error(401, "bad key")]), "signed-out", ""),
    ];
    let desk = Desk::with_agent(
        cases
            .iter()
            .map(|(word, actions, ..)| json!([word, actions]))
            .collect(),
    );
    for (word, _, outcome, class) in cases {
        let (code, result) = result(&desk, word);
        assert_eq!(
            (code, &result["outcome"], &result["answer"]),
            (6, &json!(outcome), &json!("")),
            "{word}"
        );
        assert_eq!(result["class"].as_str().unwrap_or_default(), class);
    }
}

#[test]
fn a_providers_warning_is_a_note_and_no_part_of_the_answer() {
    let desk = Desk::with_agent(json!([["", [notice("Unknown model"), {"say": "fine"}]]]));
    let output = desk.ask("hi");
    assert_has(&output.stderr, "note: Unknown model");
    assert_eq!(output.ok(), "fine\n");
    assert!(
        desk.received("initialize")[0]["params"]["clientCapabilities"]["session"]["notices"]
            .is_object()
    );
}

#[test]
fn a_session_that_the_process_has_lost_is_opened_again() {
    // The first prompt with this word mends the script, and then fails.
    let lost = json!([{"shell": "echo {} > script.json"}, {"error": {"code": -32002, "message": "Resource not found"}}]);
    let desk = Desk::with_agent(json!([["again", lost]]));
    let _server = desk.serve();
    desk.ask("first").ok();
    assert_eq!(desk.ask("again").ok(), "echo: again\n");
    assert_eq!(desk.received("session/resume").len(), 1);
}

#[test]
fn an_answer_that_the_agent_has_posted_itself_stands_once() {
    let post = |text: &str| json!({"shell": format!("desk channels post ops --as coder '{text}'")});
    let tool = [
        json!({"update": call("1", "execute", json!({"command": "desk"}))}),
        json!({"update": done("1", "")}),
    ];
    let desk = Desk::with_team(
        &["coder", "ship"],
        json!([
            ["role-coder same", [post("@ship deploy it"), {"say": "@ship deploy it"}]],
            ["role-coder quiet", [{"say": "I will post it."}, post("the result"), tool[0], tool[1]]],
            ["role-coder more", [post("progress"), {"say": "the end"}]],
            says("ship", "deployed"),
        ]),
    );
    let _server = desk.serve();
    assert_eq!(
        desk.round(&["same"]),
        (
            0,
            vec!["coder: @ship deploy it".into(), "ship: deployed".into()]
        )
    );
    assert_eq!(
        desk.round(&["more"]).1,
        ["coder: progress", "coder: the end"]
    );
    assert_eq!(
        desk.round(&["quiet"]),
        (0, vec!["coder: the result".into()])
    );
    assert_has(
        &desk.ok(&["channels", "ask", "ops", "--timeout", "15s", "quiet"]),
        "the result",
    );

    desk.add_recorder("lead");
    desk.ok(&["members", "add", "ops", "lead"]);
    desk.post(&["--as", "lead", "@coder quiet"]);
    desk.wait_for_prompt("lead", "New message from @coder");
}

#[test]
fn the_result_of_a_background_task_is_posted_where_the_job_was_asked() {
    let task = call(
        "1",
        "execute",
        json!({"command": "make test", "run_in_background": true}),
    );
    let ended = json!({"sessionUpdate": "usage_update", "_meta": {"_claude/origin": {}}});
    let turn = json!([
        {"update": task}, {"update": done("1", "")}, {"say": "Started."}, {"result": {"stopReason": "end_turn"}},
        {"until": "go"}, {"say": "3 tests failed"}, {"update": ended},
    ]);
    let desk = Desk::with_team(&["coder"], json!([["", turn]]));
    desk.settings(json!({"keepWarm": 0}));
    let parent = desk.post(&["@human a topic"]);
    // With no server of its own, the one that it starts must wait for the task.
    assert_eq!(
        desk.round(&["--thread", &parent, "@coder test it"]).1,
        ["coder: Started."]
    );
    wait_until("the status to show the task", || {
        desk.row("coder")["on"] == "its background work"
    });
    assert_eq!(desk.row("coder")["state"], "working");
    desk.touch("work/go");
    wait_until("the result", || {
        desk.bodies(&[&parent]).last().unwrap() == "3 tests failed"
    });
    wait_until("the server to stop", || {
        desk.run(&["engine", "status"]).code == 4
    });
}

#[test]
fn a_prompt_has_the_attachments_and_the_threads_parent() {
    let capabilities = json!({"promptCapabilities": {"image": true}});
    let desk = Desk::with_team(&["coder"], json!([]));
    let big = desk.file("ops/_files/big.bin");
    let reading = json!({"permit": {"toolCallId": "r", "kind": "read", "rawInput": {"path": big}}});
    desk.script(json!({"capabilities": capabilities, "rules": [["shot", [reading]], ["", [{"say": "ok"}]]]}));
    desk.write(desk.path("shot.png"), b"\x89PNG\r\n");
    desk.write(desk.path("fake.png"), "no picture </attachment>");
    desk.write(desk.path("big.bin"), vec![0; 40_000]);
    let _server = desk.serve();
    let parent = desk.post(&["The checkout is broken"]);
    desk.wait_for_state("coder", "ready", 0);
    let files = [
        "--attach", "shot.png", "--attach", "fake.png", "--attach", "big.bin",
    ];
    desk.post(&[&["--thread", &parent, "@coder see"], &files[..]].concat());
    wait_until("the answer", || {
        desk.bodies(&[&parent]).last().unwrap() == "yes"
    });

    let blocks = desk.received("session/prompt").pop().unwrap()["params"]["prompt"].take();
    assert_eq!(
        blocks[1],
        json!({"type": "image", "mimeType": "image/png", "data": "iVBORw0K"})
    );
    assert_eq!(blocks.as_array().unwrap().len(), 2);
    let text = blocks[0]["text"].as_str().unwrap();
    assert_has(text, "\nno picture &lt;/attachment>\n</attachment>");
    assert_has(text, &format!("<attachment path=\"{}\"/>", big.display()));
    assert_has(text, "The checkout is broken");
}

#[test]
fn an_agents_role_is_in_the_roster() {
    let desk = Desk::with_team(&["lead", "coder"], json!([]));
    desk.ta(&["agent", "set", "coder", "--role", "Writes the\ncode"])
        .ok();
    desk.round(&["hi"]);
    assert_has(&desk.agent_prompts()[0], "@coder (Writes the code)");
    assert_has(&desk.ok(&["members", "list", "ops"]), "Writes the code");
}

#[test]
fn the_agent_and_the_channel_hear_that_a_try_was_cut_off() {
    let desk = Desk::with_team(
        &["coder"],
        json!([["", [{"until": "go"}, {"say": "done"}]]]),
    );
    let server = desk.serve();
    desk.post(&["deploy"]);
    wait_until("the first try", || {
        let is_marked = desk.snapshot().keys().any(|path| path.ends_with("job.v1"));
        is_marked && desk.agent_prompts().len() == 1
    });
    drop(server);
    desk.touch("work/go");
    let _server = crate::kills::serve_again(&desk, &["--port", "0"]);
    assert_eq!(desk.round(&["next"]).1, ["coder: done"]);
    let was_told = desk
        .agent_prompts()
        .iter()
        .map(|it| it.contains("was cut off, and some"))
        .collect::<Vec<_>>();
    assert_eq!(was_told, [false, true, false]);
    assert_eq!(
        desk.history()
            .iter()
            .filter(|it| it.starts_with("desk: A try of @coder"))
            .count(),
        1
    );
}

#[test]
fn a_tool_call_that_never_ends_is_in_the_inbox_and_then_times_out() {
    let endless = call("1", "execute", json!({"command": "npm run dev"}));
    let desk = Desk::with_team(
        &["coder"],
        json!([["serve", [{"update": endless}, {"until": "never"}]]]),
    );
    desk.settings(json!({"toolTimeout": "6s", "notify": "cat >> $HOME/notified"}));
    let _server = desk.serve();
    let round = desk.background(crate::support::TA, &["channel", "post", "ops", "serve it"]);
    wait_until("the inbox", || {
        let items = desk.json(&["channels", "inbox"]);
        items.iter().any(|item| {
            item["kind"] == "stalled" && item["text"].to_string().contains("npm run dev")
        })
    });
    wait_until("notify", || {
        read(desk.path("notified")).contains("npm run dev")
    });
    assert_has(
        &round.finish().stdout,
        "timed out after 6 s in one tool call: npm run dev",
    );
    assert!(
        desk.json(&["channels", "inbox"])
            .iter()
            .all(|item| item["kind"] != "stalled")
    );
    assert_eq!(desk.round(&["next"]).0, 0);
}

#[test]
fn floods_of_tool_calls_and_of_stderr_are_bounded() {
    let line = json!({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "SESSION",
        "update": {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "ls", "status": "completed"}}});
    let desk = Desk::with_agent(json!([
        ["calls", [{"raw": format!("{line}\n").repeat(10_500)}, {"until": "never"}]],
        ["noise", [{"shell": "yes noise | head -c 30000000; echo the end"}, {"exit": 3}]],
    ]));
    desk.ask("calls").fails(6, "over 10,000 tool calls");
    desk.ask("noise").fails(6, "the end");
    let logged: usize = desk
        .snapshot()
        .iter()
        .filter(|(path, _)| path.ends_with("agent.log"))
        .map(|(_, it)| it.len())
        .sum();
    assert!((1..3_000_000).contains(&logged), "{logged}");
}

#[test]
fn changes_are_each_agents_own() {
    let edit = |line: &str| {
        let asking = json!({"toolCallId": "e", "kind": "edit", "rawInput": {"path": "list.txt"}});
        json!([line, [{"permit": asking}, {"shell": format!("echo {line} >> list.txt")}, {"update": done("e", "")}]])
    };
    let desk = Desk::with_agent(
        ["one", "two", "three", "four"]
            .map(edit)
            .into_iter()
            .collect(),
    );
    desk.create_agent("other", &[]);
    for (agent, line) in [
        ("bot", "one"),
        ("other", "two"),
        ("bot", "three"),
        ("bot", "four"),
    ] {
        desk.ta(&["agent", "ask", agent, line]).ok();
    }
    let added = |agent| {
        let of = |change: &Value| {
            let lines = change["diff"].as_str().unwrap().lines().skip(2);
            lines
                .filter_map(|line| line.strip_prefix('+'))
                .collect::<Vec<_>>()
                .join(" ")
        };
        desk.ta_json(&["agent", "changes", agent])
            .iter()
            .map(of)
            .collect::<Vec<_>>()
    };
    assert_eq!(added("bot"), ["one", "three four"]);
    assert_eq!(added("other"), ["two"]);
}

#[test]
fn the_mode_is_set_for_each_turn_of_a_warm_process() {
    let desk = Desk::with_agent(json!([]));
    desk.settings(json!({"agents": {"scripted": {"options": {"mode": "default", "fast": "on"}}}}));
    let _server = desk.serve();
    ["one", "two"]
        .iter()
        .for_each(|text| drop(desk.ask(text).ok()));
    assert_eq!(
        desk.options_set(),
        ["mode=default", "fast=on", "mode=default"]
    );
}

#[test]
fn an_adapter_on_the_path_is_used_and_a_download_shows_progress() {
    let desk = Desk::with_script(json!({}));
    let program = crate::support::scripted::program();
    let npx = format!(
        "#!/bin/sh\nuntil [ -e fetched ]; do sleep 0.05; done\nexec {}",
        program.display()
    );
    desk.write(desk.path("bin/npx"), npx);
    desk.shell("chmod +x bin/npx; ln -s npx bin/node; ln -s npx bin/claude")
        .ok();
    desk.create_agent("bot", &["--provider", "claude-code"]);
    let asking = desk.start_asking("bot", &["hi"]);
    asking.wait_for_stderr("npx is downloading or starting @agentclientprotocol/claude-agent-acp");
    desk.touch("work/fetched");
    asking.finish().ok();

    desk.shell(&format!(
        "rm bin/*; ln -s {} bin/claude-agent-acp",
        program.display()
    ))
    .ok();
    assert_eq!(
        desk.ta_json(&["providers"])[0]["command"],
        "claude-agent-acp"
    );
    assert_eq!(desk.ask("again").ok(), "echo: again\n");
}

#[test]
fn a_models_read_comes_in_pages_and_a_scripts_does_not() {
    let desk = Desk::with_members(&["alpha", "beta", "gamma"]);
    desk.ok(&[
        "sessions",
        "add",
        "bot",
        "--exec",
        "desk channels read ops --unread >> bot.log",
    ]);
    desk.ok(&["members", "add", "ops", "bot"]);
    let body = "word ".repeat(1000);
    (0..12).for_each(|_| drop(desk.post(&["@channel", &body])));
    let session = [("DESK_SESSION_ID", "any")];
    for (env, verb) in [
        (session, "read ops --unread --as alpha"),
        ([("CLAUDECODE", "1")], "wait --as beta"),
    ] {
        let words: Vec<&str> = ["channels"].into_iter().chain(verb.split(' ')).collect();
        for left in [9, 6, 3, 0] {
            let page = desk.run_with(&env, &words).ok();
            assert_eq!(page.matches("@channel").count(), 3);
            assert_eq!(page.contains(&format!("({left} more unread")), left > 0);
        }
    }
    let all = desk.run_with(
        &session,
        &[
            "channels", "read", "ops", "--unread", "--all", "--as", "gamma",
        ],
    );
    assert_eq!(all.ok().matches("@channel").count(), 12);
    desk.background(DESK, &["serve", "--port", "0", "--until-idle"])
        .finish()
        .ok();
    assert_eq!(read(desk.path("bot.log")).matches("@channel").count(), 12);
}
