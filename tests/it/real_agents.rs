//! The real agent programs, from their first turn to their memory of it.

use crate::support::real::PATIENCE;
use crate::support::{assert_has, read, real, wait_up_to};

/// `model` is one that is not the default, with what the request shows for it.
fn exercise(provider: &str, (model, shown): (&str, &str)) {
    let (desk, fake) = real::desk();
    desk.create_agent(
        "bot",
        &[
            "--provider",
            provider,
            "--role",
            "You are the gardener",
            "--permissions",
            "ask",
        ],
    );
    // With no server the process ends here, so all that follows is after a restart.
    assert_eq!(
        desk.ask("The password is tulip. [[say hello there]]").ok(),
        "hello there\n"
    );
    assert_has(&fake.last_request(), "You are the gardener");

    let _server = desk.serve();
    let permitted = |order: &str| {
        let asking = desk.start_asking("bot", &[order]);
        let id = wait_up_to(PATIENCE, "a permission request", || {
            assert!(
                !asking.stderr().contains("error:") && asking.stdout().is_empty(),
                "{}",
                asking.stderr()
            );
            desk.ta_json(&["permit"]).pop()
        });
        desk.ta(&["permit", id["id"].as_str().unwrap()]).ok();
        asking.finish()
    };
    let shell = permitted("[[run touch made.txt && echo out-4''2]]");
    assert_has(&shell.stderr, "▸ execute touch made.txt");
    assert_has(&shell.ok(), "out-42");
    assert!(desk.path("work/made.txt").exists());
    assert_has(&fake.last_request(), "tulip");
    assert!(
        !fake.last_request().contains("earlier-conversation"),
        "it remembers by itself"
    );

    permitted(&format!(
        "[[write {}]]",
        desk.path("work/new.txt").display()
    ))
    .ok();
    assert_eq!(read(desk.path("work/new.txt")), "written\n");
    assert_eq!(
        desk.ta(&["agent", "changes", "bot"]).ok(),
        "--- /dev/null\n+++ b/new.txt\n@@ -0,0 +1 @@\n+written\n"
    );

    let stalled = desk.start_asking("bot", &["[[stall]]"]);
    wait_up_to(PATIENCE, "the model to be asked", || {
        fake.last_request().contains("[[stall]]").then_some(())
    });
    desk.ta(&["agent", "stop", "bot"]).ok();
    stalled.finish().fails(6, "cancelled");

    assert_has(&desk.ta(&["models", provider]).ok(), model);
    desk.ta(&["agent", "set", "bot", "--model", model]).ok();
    assert_eq!(desk.ask("[[say still here]]").ok(), "still here\n");
    let request = fake.requests().pop().unwrap();
    assert_has(&format!("{} {}", request["model"], request["path"]), shown);
    assert!(desk.ta_json(&["agent", "show", "bot"])[0]["usage"]["outputTokens"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code() {
    exercise("claude-code", ("sonnet", "sonnet"));
}

#[test]
#[ignore = "needs the real agents"]
fn codex() {
    exercise("codex", ("gpt-6.2-sol", "gpt-6.2-sol"));
}

#[test]
#[ignore = "needs the real agents"]
fn gemini() {
    exercise("gemini", ("gemini-3-flash-preview", "flash"));
}

#[test]
#[ignore = "needs the real agents"]
fn opencode() {
    exercise("opencode", ("fake/two", "two"));
}

/// It is set up with one model.
#[test]
#[ignore = "needs the real agents"]
fn qwen() {
    exercise("qwen", ("fake-one", "fake-one"));
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code_leads_and_codex_answers_once() {
    let (desk, fake) = real::desk();
    desk.write(
        desk.home().join("settings.json"),
        r#"{"permissionTimeout": 1}"#,
    );
    desk.create_agent("lead", &["--provider", "claude-code"]);
    desk.create_agent("coder", &["--provider", "codex"]);
    desk.ta(&["channel", "create", "ops", "lead", "coder"]).ok();
    let _server = desk.serve();
    let (code, round) = desk.round(&["[[say (at)coder ((say built and tested))]]"]);
    assert_eq!(
        (code, round),
        (
            0,
            vec![
                "lead: @coder [[say built and tested]]".into(),
                "coder: built and tested".into()
            ]
        )
    );
    assert_eq!(desk.history().len(), 3);
    assert_has(
        fake.requests().pop().unwrap()["path"].as_str().unwrap(),
        "responses",
    );

    let calls = r#"ToolSearch {"query":"select:mcp__desk__post","max_results":1} && mcp__desk__post {"channel":"ops","body":"mine"}"#;
    let (code, round) = desk.round(&[&format!("[[tool {calls} ]]")]);
    assert_eq!(
        (code, round[0].as_str()),
        (0, "lead: mine"),
        "{}",
        desk.transcript("lead")
    );

    // Codex's sandbox would refuse the command line.
    let (code, round) =
        desk.round(&[r#"@coder [[tool mcp__desk__post {"channel":"ops","body":"by `tool`"}]]"#]);
    assert_eq!(
        (code, round[0].as_str()),
        (0, "coder: by `tool`"),
        "{round:?}"
    );
}

#[test]
#[ignore = "needs the real agents"]
fn ta_builds_a_team_through_its_tools() {
    let (desk, _fake) = real::desk();
    let _server = desk.serve();
    let calls = [
        r#"mcp__ta__create_agent {"name":"writer","provider":"codex","role":"Writes"}"#,
        r#"mcp__ta__create_channel {"name":"ops","agents":["writer"],"goal":"A page"}"#,
        r#"mcp__ta__post_to_channel {"channel":"ops","body":"((say the page is done))"}"#,
    ];
    let mut ask = desk.program(crate::support::TA);
    ask.current_dir(desk.path("work")).args([
        "ask",
        "--provider",
        "codex",
        &format!("[[tool {} ]]", calls.join(" && ")),
    ]);
    assert_has(
        &crate::support::Output::of(ask, b"").ok(),
        "the page is done",
    );
    assert_eq!(
        desk.history(),
        ["ta: [[say the page is done]]", "writer: the page is done"]
    );
}

/// With no server, each turn has a process of its own, which resumes the session.
#[test]
#[ignore = "needs the real agents"]
fn claude_codes_cost_adds_up_over_its_processes() {
    let (desk, _fake) = real::desk();
    desk.create_agent("bot", &["--provider", "claude-code"]);
    let cost_after_turn = || {
        desk.ask("[[say hello]]").ok();
        desk.json(&["usage"])[0]["cost"].as_f64().unwrap()
    };
    let costs = [(); 3].map(|()| cost_after_turn());
    // A turn's cost varies, since its call for a title may or may not end in time.
    assert!(
        0.0 < costs[0] && costs[0] < costs[1] && costs[1] < costs[2],
        "{costs:?}"
    );
}
