//! The task board with real agent programs.

use serde_json::json;

use crate::support::room::Room;
use crate::support::{assert_has, real};

#[test]
#[ignore = "needs the real agents"]
fn claude_code_plans_and_a_headless_codex_and_a_terminal_do_the_work() {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    desk.create_agent("lead", &["--provider", "claude-code"]);
    desk.create_agent("coder", &["--provider", "codex"]);
    desk.ok(&["channels", "set", "ops", "--routing", "lead"]);
    desk.ok(&["members", "add", "ops", "lead", "coder"]);
    room.run("pane", &["codex"]);
    room.wait_for_briefing("pane");

    let by_tool = |summary| {
        format!(
            "((tool mcp__desk__task_done {} ))",
            json!({"channel": "ops", "summary": summary})
        )
    };
    let tasks = [
        json!({"channel": "ops", "title": "Schema", "for": "coder", "brief": by_tool("the schema is in db.sql")}),
        json!({"channel": "ops", "title": "Page", "for": "pane", "brief": "((sandboxed desk tasks done ops the page is up))"}),
        json!({"channel": "ops", "title": "API", "for": "coder", "after": ["t1"], "brief": by_tool("the API is served")}),
    ];
    let search = r#"ToolSearch {"query":"select:mcp__desk__task_add","max_results":1}"#;
    let adds = tasks
        .map(|task| format!("mcp__desk__task_add {task}"))
        .join(" && ");
    desk.post(&[&format!("[[tool {search} && {adds} ]]")]);

    room.wait("the results", || {
        model.told("Your tasks are finished").is_some()
    });
    desk.tasks("wait", &[]).ok();
    desk.wait_for_state("lead", "ready", 0);
    let tasks = desk.json(&["tasks", "list", "ops", "--all"]);
    let facts = Vec::from_iter(
        tasks
            .iter()
            .map(|it| json!([it["state"], it["holder"], it["attempts"]])),
    );
    assert_eq!(
        json!(facts),
        json!([
            ["done", "coder", 0],
            ["done", "pane", 0],
            ["done", "coder", 0]
        ])
    );
    assert_has(
        &model.told("Task t3 is yours").unwrap(),
        "The tasks before it reported",
    );
    let told = model.told("Your tasks are finished").unwrap();
    let results = told.rsplit_once("What is new").unwrap().1;
    [
        "the schema is in db.sql",
        "the page is up",
        "the API is served",
    ]
    .iter()
    .for_each(|it| assert_has(results, it));
    assert_eq!(
        desk.ta_json(&["agent", "show", "lead"])[0]["turns"],
        2,
        "{}",
        desk.transcript("lead")
    );
    assert_eq!(json!(desk.inbox()), json!([]));
    room.wait("the terminal's cost", || {
        desk.task("t2")["tokens"].as_u64() > Some(0)
    });
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code_in_a_terminal_is_reminded_finishes_unasked_and_pauses_at_its_limit() {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    room.run("pane", &["claude", "--permission-mode", "default"]);
    room.wait_for_briefing("pane");
    let id = desk.add_task(&["Lazy", "--brief", "[[say I am done]]"]);
    room.wait("the reminder", || model.told("your one reminder").is_some());
    desk.reply_to_task(
        &id,
        "human",
        "[[run desk tasks done ops t1 --as pane 'it works']]",
    );
    room.wait("the task", || desk.task(&id)["state"] == "done");

    let id = desk.add_task(&["Costly", "--brief", "[[fail 429 rate_limit_error]]"]);
    room.wait("the pause", || {
        desk.inbox().iter().any(|item| item["kind"] == "outage")
    });
    let task = desk.wait_for_task(&id, "open");
    assert_eq!(task["attempts"], 0);
}

#[test]
#[ignore = "needs the real agents"]
fn no_terminal_spends_an_attempt_at_its_limit_or_when_it_is_signed_out() {
    for (program, failure) in [
        ("codex", "429 usage_limit_reached"),
        ("gemini", "401 invalid_api_key"),
        ("opencode", "401 expired"),
        ("qwen", "401 invalid_api_key"),
    ] {
        let (desk, model) = real::desk();
        let room = Room::new(&desk, &model);
        room.run("pane", &[program]);
        room.wait_for_briefing("pane");
        let id = desk.add_task(&["Costly", "--brief", &format!("[[fail {failure}]]")]);
        room.wait(program, || {
            desk.inbox().iter().any(|item| item["kind"] == "outage")
        });
        assert_eq!(desk.task(&id)["attempts"], 0, "{program}");
        assert!(model.told("your one reminder").is_none(), "{program}");
    }
}

#[test]
#[ignore = "needs the real agents"]
fn ta_plans_tasks_and_waits_for_them() {
    let (desk, _model) = real::desk();
    desk.ok(&["channels", "create", "ops"]);
    desk.add_worker("a", crate::support::tasks::FINISH);
    let _server = desk.serve();
    let calls = [
        r#"mcp__ta__add_task {"channel":"ops","title":"A page"}"#,
        r#"mcp__ta__wait_for_tasks {"channel":"ops","ids":["t1"] }"#,
    ];
    let mut ask = desk.program(crate::support::TA);
    ask.current_dir(desk.path("work")).args([
        "ask",
        "--provider",
        "codex",
        &format!("[[tool {} ]]", calls.join(" && ")),
    ]);
    assert_has(&crate::support::Output::of(ask, b"").ok(), "did t1");
}
