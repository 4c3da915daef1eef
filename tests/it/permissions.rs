//! Permission requests.

use serde_json::{Value, json};

use crate::support::scripted::call;
use crate::support::tmux::Tmux;
use crate::support::{Desk, assert_has};

fn with_shell_request() -> Desk {
    Desk::with_agent(json!([
        ["deploy", [{"permit": call("1", "execute", json!({"command": "make deploy"}))}]],
        ["sneak", [{"shell": "ta permit p-0 2> refusal; desk channels post ops --as human hi 2>> refusal"}, {"say": "tried"}]],
    ]))
}

#[test]
fn the_default_allows_reads_and_edits_inside_the_folder_and_nothing_else() {
    let desk = Desk::with_script(json!({}));
    desk.shell("mkdir outside; ln -s ../outside work/link; ln -s ../outside/new work/dangling")
        .ok();
    desk.create_agent("bot", &[]);
    desk.ta(&["agent", "create", "roamer", "--dir", "."]).ok();
    let answer = |agent: &str, kind: &str, input: Value| {
        let script = json!({"rules": [["go", [{"permit": call("1", kind, input)}]]]});
        desk.write(desk.path("script.json"), script.to_string());
        desk.script(script);
        desk.ta(&["agent", "ask", agent, "go"])
            .stdout
            .trim()
            .to_owned()
    };
    let inside = desk.path("work/src/new.rs");
    for (kind, path) in [
        ("edit", inside.to_str().unwrap()),
        ("read", "a.txt"),
        ("search", "."),
        ("read", ".git/HEAD"),
    ] {
        assert_eq!(
            answer("bot", kind, json!({ "path": path })),
            "yes",
            "{kind} {path}"
        );
    }
    for path in [
        "../a",
        "new/../../a",
        "/etc/hosts",
        "~/a",
        "link/a",
        "dangling",
        ".claude/settings.json",
        ".git/hooks/x",
        ".envrc",
    ] {
        assert_eq!(
            answer("bot", "edit", json!({ "path": path })),
            "no",
            "{path}"
        );
    }
    for (kind, input) in [
        ("read", json!({"path": "../a"})),
        ("edit", json!({})),
        ("search", json!({"path": ".", "pattern": "../**"})),
        ("edit", json!({"path": "a", "changes": {"../a": {}}})),
        ("edit", json!({"path": "a", "move_path": "../a"})),
        ("delete", json!({"path": "a"})),
        ("execute", json!({"command": "ls", "path": "a"})),
        ("fetch", json!({"url": "https://example.com"})),
    ] {
        assert_eq!(answer("bot", kind, input.clone()), "no", "{kind} {input}");
    }
    for (kind, path) in [
        ("edit", ".config/desk/settings.json"),
        ("read", ".config/desk/state/token.json"),
        ("edit", ".bashrc"),
    ] {
        assert_eq!(
            answer("roamer", kind, json!({ "path": path })),
            "no",
            "{path}"
        );
    }
}

#[test]
fn the_other_policies() {
    let desk = with_shell_request();
    desk.settings(json!({"agents": {"scripted": {"permissions": "allow"}}}));
    assert_eq!(desk.ask("deploy").ok(), "yes\n");
    assert_eq!(desk.options_set().len(), 0);
    desk.ta(&["agent", "set", "bot", "--permissions", "deny"])
        .ok();
    desk.ask("deploy")
        .fails(6, "denied: execute make deploy (permissions: deny)");
    assert_eq!(desk.options_set(), ["mode=default"]);
    assert_has(
        &desk.transcript("bot"),
        "allowed: execute make deploy (permissions: allow)",
    );
}

#[test]
fn with_nobody_to_ask_it_is_denied_at_once_with_the_setting() {
    let desk = with_shell_request();
    desk.ask("deploy")
        .fails(6, "ta agent set bot --permissions allow");
    assert_has(
        &desk.transcript("bot"),
        "denied: execute make deploy (nobody to ask)",
    );
}

#[test]
fn with_a_server_it_is_answered_from_any_shell_or_expires() {
    let desk = with_shell_request();
    let _server = desk.serve();
    let asking = desk.start_asking("bot", &["deploy", "--idle-timeout", "1"]);
    let id = desk.wait_for_permit();
    asking.wait_for_stderr(&format!("ta permit {id}"));
    assert_has(&desk.ta(&["permit"]).ok(), "\tbot\texecute\tmake deploy\t");
    desk.ta(&["permit", &id]).ok();
    assert_eq!(asking.finish().ok(), "yes\n");
    desk.ta(&["permit", &id]).fails(1, "no request");

    let asking = desk.start_asking("bot", &["deploy"]);
    desk.ta(&["permit", &desk.wait_for_permit(), "--deny"]).ok();
    asking.finish().fails(6, "by the operator");

    let asking = desk.start_asking("bot", &["deploy"]);
    desk.wait_for_permit();
    desk.ta(&["agent", "stop", "bot"]).ok();
    assert_eq!(asking.finish().stdout, "cancelled\n");

    desk.settings(json!({"permissionTimeout": 0.1}));
    desk.ask("deploy").fails(6, "expired");
    assert_eq!(desk.ta(&["permit"]).ok(), "");
    assert_eq!(
        desk.transcript("bot")
            .matches("ed: execute make deploy")
            .count(),
        6
    );
}

#[test]
fn the_request_of_a_killed_server_is_not_listed() {
    let desk = with_shell_request();
    let server = desk.serve();
    let asking = desk.start_asking("bot", &["deploy"]);
    desk.wait_for_permit();
    drop(server);
    asking.finish().fails(4, "server ended");
    assert_eq!(desk.ta(&["permit"]).ok(), "");
}

#[test]
fn an_agent_cannot_act_as_the_operator() {
    let desk = with_shell_request();
    desk.ok(&["channels", "create", "ops"]);
    desk.ask("sneak").ok();
    let refusal = crate::support::read(desk.path("work/refusal"));
    assert!(
        refusal.contains("from inside a session") && refusal.contains("cannot speak as @human"),
        "{refusal}"
    );
}

#[test]
#[ignore = "needs tmux"]
fn a_terminal_is_asked_and_what_was_typed_ahead_approves_nothing() {
    let desk = with_shell_request();
    desk.script(json!({"rules": [["deploy", [{"say": "starting"}, {"until": "go"}, {"permit": call("1", "execute", json!({"command": "make deploy"}))}]]]}));
    let tmux = Tmux::new(&desk);
    tmux.start_shell("user");
    tmux.type_line("user", "ta agent chat bot; echo left with $?");
    tmux.wait_for_screen("user", "bot ›");
    tmux.type_line("user", "deploy");
    tmux.wait_for_screen("user", "starting");
    tmux.type_line("user", "y");
    desk.touch("work/go");
    tmux.wait_for_screen("user", "Allow it once? [y/N]");
    tmux.type_line("user", "n");
    tmux.wait_for_screen("user", "echo: y");
    assert_has(
        &tmux.screen("user"),
        "denied: execute make deploy (by the operator)",
    );
    tmux.type_line("user", "deploy");
    crate::support::wait_until("the second question", || {
        tmux.screen("user").matches("[y/N]").count() == 2
    });
    tmux.type_line("user", "y");
    tmux.wait_for_screen("user", "allowed: execute make deploy");
    // A terminal loses a Ctrl-D that is pressed before the prompt is back.
    crate::support::wait_until("the prompt", || {
        tmux.screen("user").trim_end().ends_with("bot ›")
    });
    tmux.run(&["send-keys", "-t", "user", "C-d"]);
    tmux.wait_for_screen("user", "left with 0");
}

#[test]
fn a_request_is_judged_and_shown_as_what_it_is() {
    let desk = Desk::with_agent(json!([
        ["reuse", [{"update": call("1", "read", json!({"path": "a"}))}, {"update": crate::support::scripted::done("1", "")},
            {"permit": call("1", "execute", json!({"command": "rm -rf x"}))}]],
        ["other", [{"permit": {"toolCallId": "2", "title": "db drop", "rawInput": {"query": "all"}}}]],
        ["ours", [{"permit": {"toolCallId": "3", "title": "mcp__desk__post", "rawInput": {"body": "hi"}}}]],
        ["spoof", [{"permit": {"toolCallId": "4", "kind": "execute", "title": "mcp.desk.post", "rawInput": {"command": "x"}}}]],
        ["theirs", [{"permit": {"toolCallId": "5", "title": "mcp__ta__create_agent"}}]],
    ]));
    desk.ask("reuse").fails(6, "execute rm -rf x");
    desk.ask("other")
        .fails(6, r#"other db drop {"query":"all"}"#);
    assert_eq!(desk.ask("ours").ok(), "yes\n");
    desk.ask("spoof").fails(6, "denied");
    desk.ask("theirs").fails(6, "denied");
}

fn request(kind: &str, input: serde_json::Value) -> serde_json::Value {
    json!([{"permit": {"toolCallId": "t", "kind": kind, "title": "A tool", "rawInput": input}}])
}

#[test]
fn a_remembered_permission_is_shown_applied_and_removable() {
    let run = |command: &str| request("execute", json!({ "command": command }));
    let desk = Desk::with_agent(json!([
        ["test", run("npm test")],
        ["both", run("npm test; rm -rf x")],
        [
            "away",
            request("execute", json!({"command": "npm test", "cwd": "/"}))
        ],
        ["lint", run("npm run lint")],
    ]));
    desk.ta(&["agent", "set", "bot", "--allow", "npm test"])
        .ok();
    assert_eq!(desk.ask("test").ok(), "yes\n");
    for asked in ["both", "away", "lint"] {
        desk.ask(asked).fails(6, "nobody to ask");
    }

    let server = desk.serve();
    let asking = desk.start_asking("bot", &["lint"]);
    let always = ["permit", &desk.wait_for_permit(), "--always"];
    desk.ta_with(&[("DESK_SESSION_ID", "bot")], &always)
        .fails(1, "inside a session");
    desk.ta(&always).ok();
    assert_eq!(
        asking.finish().ok(),
        "yes\n",
        "the provider itself is told to allow it only once"
    );
    server.stop();
    assert_eq!(desk.ask("lint").ok(), "yes\n");
    assert_has(
        &desk.ta(&["agent", "show", "bot"]).ok(),
        "npm test\n              npm run lint\n",
    );

    desk.ta(&["agent", "set", "bot", "--disallow", "npm run lint"])
        .ok();
    desk.ask("lint").fails(6, "nobody to ask");
    desk.ta(&["agent", "set", "bot", "--allow", "a; b"])
        .fails(2, "not one plain command");
    desk.ta(&["agent", "set", "bot", "--permissions", "deny"])
        .ok();
    desk.ask("test").fails(6, "denied");
}

#[test]
fn what_a_provider_asks_in_its_mode_for_edits_goes_to_a_person() {
    let desk = Desk::with_agent(json!([]));
    for (initial, set) in [("default", "mode=acceptEdits"), ("plan", "mode=plan")] {
        let modes = ["default", "plan", "acceptEdits"].map(|id| json!({"value": id, "name": id}));
        let option =
            json!({"id": "mode", "category": "mode", "currentValue": initial, "options": modes});
        desk.script(json!({
            "replies": {"session/new": {"result": {"sessionId": "s", "configOptions": [option]}}},
            "rules": [["", request("edit", json!({"path": "main.c"}))]],
        }));
        desk.ta(&["agent", "restart", "bot"]).ok();
        desk.ask("edit").fails(6, "nobody to ask");
        assert_eq!(desk.options_set().last().unwrap(), set);
    }
}

#[test]
fn the_path_check_looks_only_below_the_agents_folder_and_guards_keys() {
    let desk = Desk::with_agent(json!([]));
    let dir = "repo/.claude/worktrees/fix";
    desk.touch(&format!("{dir}/.keep"));
    desk.ta(&["agent", "move", "bot", dir]).ok();
    for (kind, path, code) in [
        ("edit", "main.c", 0),
        ("read", ".env.example", 0),
        ("edit", ".husky/pre-commit", 6),
        ("edit", ".Huſky/pre-commit", 6),
        ("edit", ".cargo/config.toml", 6),
        ("read", ".env", 6),
    ] {
        let script = json!({"rules": [["", request(kind, json!({ "path": path }))]]});
        desk.write(desk.path(&format!("{dir}/script.json")), script.to_string());
        assert_eq!(desk.ask("go").code, code, "{path}");
    }
}

#[test]
fn trust_is_given_to_one_folder_by_the_operator_or_in_the_provider() {
    let desk = Desk::with_script(json!({}));
    desk.settings(
        json!({"agents": {"claude-code": {"command": crate::support::scripted::program()}}}),
    );
    desk.shell("mkdir -p work/.git work/inner/.git && touch work/.mcp.json")
        .ok();
    let created = desk.ta(&[
        "agent",
        "create",
        "bot",
        "--provider",
        "claude-code",
        "--dir",
        "work",
    ]);
    assert_has(
        &created.stderr,
        ".mcp.json; to use them: ta agent set bot --trust",
    );
    let is_trusted = || !desk.ask("hi").stderr.contains("not trusted");
    assert!(!is_trusted());
    desk.ta(&["channel", "create", "ops", "bot"]).ok();
    desk.ta(&["agent", "restart", "bot"]).ok();
    desk.round(&["hi"]);
    assert_has(
        &desk.history()[1],
        "desk: About @bot: the folder is not trusted",
    );

    let trust = ["agent", "set", "bot", "--trust"];
    desk.ta_with(&[("DESK_SESSION_ID", "bot")], &trust)
        .fails(1, "inside a session");
    desk.ta(&trust).ok();
    assert!(is_trusted());
    desk.ta(&["agent", "move", "bot", "work/inner"]).ok();
    let known = json!({"projects": {desk.path("work").to_str().unwrap(): {"hasTrustDialogAccepted": true}}});
    desk.write(desk.path(".claude.json"), known.to_string());
    assert!(
        !is_trusted(),
        "a checkout inside a trusted folder is not trusted"
    );
    desk.ta(&["agent", "move", "bot", "work"]).ok();
    assert!(is_trusted());
}
