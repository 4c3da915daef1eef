//! Providers, settings, and managing agents.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::scripted::{lines, program};
use crate::support::{Desk, assert_has};

/// Only what the test puts in `bin/` is installed.
fn with_programs(names: &[&str]) -> Desk {
    let mut desk = Desk::new();
    desk.touch("bin/.keep");
    names.iter().for_each(|name| {
        std::os::unix::fs::symlink(program(), desk.path("bin").join(name)).unwrap()
    });
    desk.env
        .push(("PATH".into(), desk.path("bin").display().to_string()));
    desk
}

#[test]
fn providers_are_offered_when_installed_or_named() {
    let desk = with_programs(&["claude", "codex", "cbc", "qwen"]);
    let settings = json!({"agents": {"codex": false, "gemini": {"command": "/opt/gemini"}, "qwen": {"args": ["-x"], "name": "Q"},
        "mine": {"command": "cbc", "args": ["a b"], "login": "mine login", "clientMeta": {"k": 1}}}});
    desk.write(
        desk.home().join("settings.json"),
        format!("\u{feff}{settings:#}").replace('\n', "\r\n"),
    );
    let listed = desk.ta(&["providers"]).ok();
    assert_eq!(
        listed.lines().map(str::trim_end).collect::<Vec<_>>(),
        [
            "claude-code\tClaude Code\tnpx -y @agentclientprotocol/claude-agent-acp@0.117.1\tclaude\t\
             Node.js is needed to run this provider, and node or npx is not on PATH",
            "codebuddy-code\tCodeBuddy Code\tcbc --acp\tcbc",
            "gemini\tGemini CLI\t/opt/gemini --acp\tgemini\tthe program /opt/gemini is not installed, or not on PATH",
            "qwen\tQ\tqwen -x\tqwen",
            "mine\tmine\tcbc 'a b'\tmine login",
        ]
    );
    let create = |provider| desk.ta(&["agent", "create", provider, "--provider", provider]);
    create("codex").fails(1, "turned off");
    create("opencode").fails(1, "the program opencode is not installed");
    for (provider, missing) in [("claude-code", "Node.js"), ("gemini", "/opt/gemini")] {
        create(provider).ok();
        desk.ta(&["agent", "ask", provider, "hi"]).fails(1, missing);
    }
    with_programs(&[])
        .ta(&["agent", "create"])
        .fails(1, "no provider is installed");
}

#[test]
fn faulty_settings_are_named_and_left_alone() {
    let desk = Desk::new();
    for (settings, cause) in [
        ("{\n\"agents\": {,}}", "line 2"),
        (
            r#"{"agents": {"a": {"permisions": "ask"}}}"#,
            "agents.a: unknown field `permisions`",
        ),
        (
            r#"{"agents": {"a": {"permissions": "sure"}}}"#,
            "`allow`, `edits`, `ask`, `deny`",
        ),
        (r#"{"idleTimeout": "soon"}"#, "not a duration"),
    ] {
        desk.write(desk.home().join("settings.json"), settings);
        let before = desk.snapshot();
        assert_has(
            &desk.ta(&["agent", "create"]).fails(1, cause),
            "settings.json",
        );
        assert!(desk.snapshot() == before);
    }
}

#[test]
fn models_are_cached_from_the_last_run() {
    let desk = Desk::with_agent(json!([]));
    desk.ask("hi").ok();
    let expected = "scripted\tdefault\tscripted\nscripted\tsmall\tSMALL\nscripted\tlarge\tLARGE\n";
    assert_eq!(desk.ta(&["models", "scripted"]).ok(), expected);
    std::fs::write(
        desk.home().join("state/models/scripted.json"),
        r#"{"version": 1, "models": []}"#,
    )
    .unwrap();
    assert_eq!(
        desk.ta(&["models", "scripted"]).ok(),
        "scripted\tdefault\tscripted\n"
    );
    assert_eq!(desk.ta(&["models", "scripted", "--refresh"]).ok(), expected);
    assert!(
        !desk.path("received.jsonl").exists(),
        "it ran in a folder of its own"
    );
}

#[test]
fn unused_names_and_faces_come_first_even_at_once() {
    let desk = Desk::with_script(json!({}));
    let created = lines(
        &desk
            .shell("for n in $(seq 16); do ta agent create --json & done; wait")
            .ok(),
    );
    for field in ["name", "face", "glyph"] {
        assert_eq!(
            created
                .iter()
                .map(|agent| agent[field].to_string())
                .collect::<HashSet<_>>()
                .len(),
            16
        );
    }
    desk.ta(&[
        "agent",
        "delete",
        created[7]["name"].as_str().unwrap(),
        "--yes",
    ])
    .ok();
    assert_eq!(
        desk.ta_json(&["agent", "create"])[0]["face"],
        created[7]["face"]
    );
}

#[test]
fn agents_and_sessions_share_one_namespace() {
    let desk = Desk::with_agent(json!([]));
    desk.add_recorder("pane");
    let before = desk.snapshot();
    for name in ["pane", "Bot"] {
        desk.ta(&["agent", "create", name])
            .fails(1, "already exists");
    }
    desk.ta(&["agent", "create", "human"]).fails(1, "reserved");
    desk.ta(&["agent", "create", "x", "--dir", "missing"])
        .fails(1, "missing");
    desk.ta(&["agent", "rename", "bot", "pane"])
        .fails(1, "already exists");
    desk.ta(&["agent", "set", "bot"]).fails(2, "required");
    desk.ta(&["agent", "ask", "pane", "hi"])
        .fails(1, "no agent pane");
    desk.run(&["sessions", "add", "bot", "--exec", "true", "--replace"])
        .fails(1, "ta agent remove");
    assert!(desk.snapshot() == before);
}

#[test]
fn rename_and_delete_carry_through_to_channels() {
    let desk = Desk::with_agent(json!([]));
    desk.ask("one").ok();
    desk.ok(&["channels", "create", "ops"]);
    desk.ok(&["members", "add", "ops", "bot", "--role", "Helper"]);
    desk.ok(&["members", "mute", "ops", "bot"]);
    desk.post(&["unread"]);
    desk.ta(&["agent", "rename", "bot", "Code Reviewer"]).ok();
    let members = || desk.json(&["members", "list", "ops"]);
    let fields = ["name", "session", "role", "muted"].map(|field| members()[1][field].clone());
    assert_eq!(
        Value::from(fields),
        json!(["code-reviewer", "Code Reviewer", "Helper", true])
    );
    assert_eq!(
        desk.bodies(&["--unread", "--as", "code-reviewer"]),
        ["unread"]
    );
    assert_has(&desk.transcript("code-reviewer"), "echo: one");
    desk.ok(&["members", "add", "ops", "cron"]);
    desk.ta(&["agent", "delete", "code-reviewer", "--yes"]).ok();
    assert_eq!(members().len(), 2);
}
