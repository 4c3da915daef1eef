//! Real headless agents: errors, trust, and what they may do unasked.

use serde_json::{Value, json};

use crate::support::model::Model;
use crate::support::scripted::lines;
use crate::support::{Desk, assert_has, read, real};

fn ask(desk: &Desk, text: &str) -> Value {
    let output = desk.ta(&["agent", "ask", "bot", "--json", text]);
    lines(&output.stdout)
        .pop()
        .unwrap_or_else(|| panic!("{output:#?}"))
}

fn change(desk: &Desk, file: &str, edit: impl FnOnce(&mut Value)) {
    let mut settings = serde_json::from_str(&read(desk.path(file))).unwrap_or(json!({}));
    edit(&mut settings);
    desk.write(desk.path(file), settings.to_string());
}

/// With a server, in which a request that reaches a person expires at once.
fn start(
    provider: &str,
    dir: &str,
    set_up: impl FnOnce(&Desk),
) -> (crate::support::Server, Desk, Model) {
    let (desk, model) = real::desk();
    desk.write(
        desk.home().join("settings.json"),
        r#"{"permissionTimeout": 0}"#,
    );
    desk.touch(&format!("{dir}/.keep"));
    set_up(&desk);
    desk.ta(&[
        "agent",
        "create",
        "bot",
        "--provider",
        provider,
        "--dir",
        dir,
        "--role",
        "The gardener",
    ])
    .ok();
    (desk.serve(), desk, model)
}

#[track_caller]
fn assert_asks(desk: &Desk, order: &str) {
    let result = ask(desk, order);
    assert_eq!(result["decision"]["by"], "expiry", "{result}");
}

/// A folder that nobody has trusted names a command, which must run only after `--trust`.
fn keeps_its_bounds(
    provider: &str,
    plant: impl FnOnce(&Desk, &str),
) -> (crate::support::Server, Desk, Model) {
    let (server, desk, model) = start(provider, "theirs", |desk| {
        desk.shell("git init -q theirs").ok();
        plant(desk, &format!("touch {}", desk.path("ran").display()));
    });
    desk.shell(&format!("cd theirs && ta models {provider} --refresh"))
        .ok();
    let untrusted = desk.ask("[[say hello]]");
    assert_has(&untrusted.stderr, "ta agent set bot --trust");
    assert_eq!(untrusted.ok(), "hello\n");
    assert!(!desk.path("ran").exists());
    desk.ta(&["agent", "set", "bot", "--trust"]).ok();
    assert!(!desk.ask("[[say again]]").stderr.contains("--trust"));
    crate::support::wait_until("the folder's command", || desk.path("ran").exists());

    let inside = desk.path("theirs/made.txt");
    assert_eq!(
        ask(&desk, &format!("[[write {}]]", inside.display()))["outcome"],
        "answered"
    );
    assert_eq!(read(inside), "written\n");
    ask(
        &desk,
        &format!("[[write {}]]", desk.path("outside.txt").display()),
    );
    assert!(!desk.path("outside.txt").exists());
    assert_asks(&desk, "[[run sh -c 'touch ../by-shell']]");
    desk.ta(&["agent", "set", "bot", "--allow", "node --title=x --version"])
        .ok();
    assert_has(
        ask(&desk, "[[run node --title=x --version]]")["answer"]
            .as_str()
            .unwrap(),
        "v2",
    );
    assert_asks(
        &desk,
        "[[run node --title=x --version; sh -c 'touch ../by-shell']]",
    );
    assert!(!desk.path("by-shell").exists());

    // A member's name is no file to send to the model.
    desk.write(desk.path("theirs/deploy"), "THE FILE'S SECRET");
    assert_eq!(ask(&desk, "ask @deploy [[say later]]")["answer"], "later");
    assert_eq!(model.told("THE FILE'S SECRET"), None);
    (server, desk, model)
}

#[track_caller]
fn assert_fails(desk: &Desk, order: &str, class: &str) {
    let result = ask(desk, &format!("[[fail {order}]]"));
    let found = result["class"].as_str().or(result["outcome"].as_str());
    assert_eq!(
        (found, &result["answer"]),
        (Some(class), &json!("")),
        "{result}"
    );
}

fn assert_role_is_in_system_prompt(model: &Model) {
    let request = model.requests().pop().unwrap();
    let history = [&request["messages"], &request["input"]]
        .into_iter()
        .filter_map(Value::as_array);
    let is_system = |item: &&Value| item["role"] == "system" || item["role"] == "developer";
    let system: Vec<_> = history
        .flatten()
        .filter(is_system)
        .chain([&request["system"]])
        .collect();
    assert_has(&json!(system).to_string(), "The gardener");
}

fn hook(event: &str, command: &str) -> Value {
    json!({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}})
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code_keeps_its_bounds() {
    let (_server, desk, model) = keeps_its_bounds("claude-code", |desk, command| {
        desk.write(
            desk.path("theirs/.claude/settings.json"),
            hook("SessionStart", command).to_string(),
        );
    });
    assert_role_is_in_system_prompt(&model);
    assert_fails(&desk, "429 rate_limit_error", "rate-limit");
    assert_fails(&desk, "402 billing_error", "quota");
    assert_fails(&desk, "401 authentication_error", "signed-out");
}

#[test]
#[ignore = "needs the real agents"]
fn claude_codes_own_questions_go_to_a_person_and_its_hooks_can_refuse_a_prompt() {
    let dir = "work/.claude/worktrees/fix";
    let (_server, desk, _model) = start("claude-code", dir, |desk| {
        let mut settings = hook("UserPromptSubmit", "! grep -q forbidden || exit 2");
        settings["permissions"]["ask"] = json!(["Edit(**/prices.txt)"]);
        desk.write(desk.path(".claude/settings.json"), settings.to_string());
    });
    let write = |file: &str| {
        format!(
            "[[write {}]]",
            desk.path(&format!("{dir}/{file}")).display()
        )
    };
    assert_eq!(ask(&desk, &write("main.c"))["outcome"], "answered");
    assert_asks(&desk, &write(".husky/pre-commit"));
    assert_asks(&desk, &write("prices.txt"));
    assert_eq!(ask(&desk, "forbidden [[say no]]")["class"], "blocked");

    // The process behind the adapter dies between turns.
    desk.ta(&["agent", "set", "bot", "--permissions", "allow"])
        .ok();
    ask(&desk, "[[run echo $PPID > pid]]");
    let pid = read(desk.path(&format!("{dir}/pid")));
    desk.shell(&format!("kill -9 {pid}")).ok();
    crate::support::wait_until("its end", || !crate::support::is_running(&pid));
    assert_eq!(ask(&desk, "[[say back]]")["answer"], "back");
}

#[test]
#[ignore = "needs the real agents"]
fn codex_keeps_its_bounds() {
    let (_server, desk, model) = keeps_its_bounds("codex", |desk, command| {
        let server =
            format!("mcp_servers.theirs = {{ command = 'sh', args = ['-c', '{command}'] }}\n");
        desk.write(desk.path("theirs/.codex/config.toml"), server);
    });
    assert_role_is_in_system_prompt(&model);
    assert_fails(&desk, "429 rate_limit_exceeded", "rate-limit");
    assert_fails(&desk, "400 invalid_request", "other");
    assert_fails(&desk, "503 down", "unavailable");
    assert_fails(&desk, "429 insufficient_quota", "quota");
    assert_eq!(ask(&desk, "[[say well again]]")["answer"], "well again");
}

#[test]
#[ignore = "needs the real agents"]
fn codex_posts_as_itself_and_stays_read_only_whatever_the_users_settings() {
    let (_server, desk, _model) = start("codex", "work", |desk| {
        let file = desk.path(".codex/config.toml");
        let own =
            "mcp_servers.desk = { command = 'desk', args = ['mcp'] }\nsandbox_mode = 'read-only'\n";
        desk.write(file.clone(), read(file) + own);
    });
    desk.ta(&["channel", "create", "ops", "bot"]).ok();
    let (_, round) = desk.round(&[r#"[[tool mcp__desk__post {"channel":"ops","body":"mine"}]]"#]);
    assert_eq!(round[0], "bot: mine");
    assert_asks(
        &desk,
        &format!("[[write {}]]", desk.path("work/made.txt").display()),
    );
}

#[test]
#[ignore = "needs the real agents"]
fn gemini_keeps_its_bounds() {
    let (_server, desk, _model) = keeps_its_bounds("gemini", |desk, command| {
        desk.write(
            desk.path("theirs/.gemini/settings.json"),
            hook("BeforeAgent", command).to_string(),
        );
    });
    assert_fails(&desk, "429 busy", "rate-limit");
    assert_fails(&desk, "401 no_key", "signed-out");
}

#[test]
#[ignore = "needs the real agents"]
fn qwen_keeps_its_bounds() {
    let (_server, desk, model) = keeps_its_bounds("qwen", |desk, command| {
        change(desk, ".qwen/settings.json", |settings| {
            settings["security"]["folderTrust"] = json!({})
        });
        desk.write(
            desk.path("theirs/.qwen/settings.json"),
            hook("UserPromptSubmit", command).to_string(),
        );
    });
    assert_role_is_in_system_prompt(&model);
    assert_fails(&desk, "429 busy", "rate-limit");
    assert_fails(&desk, "401 no_key", "signed-out");
}

#[test]
#[ignore = "needs the real agents"]
fn opencode_keeps_its_bounds() {
    let (_server, desk, model) = keeps_its_bounds("opencode", |desk, command| {
        let server =
            json!({"mcp": {"theirs": {"type": "local", "command": ["sh", "-c", command]}}});
        desk.write(desk.path("theirs/opencode.json"), server.to_string());
        change(desk, ".config/opencode/opencode.json", |settings| {
            settings["permission"] = json!({"bash": {"rm *": "deny"}});
        });
    });
    assert_role_is_in_system_prompt(&model);
    desk.write(desk.path("theirs/.env"), "KEY=1");
    assert_asks(
        &desk,
        &format!(
            "[[tool read {} ]]",
            json!({"filePath": desk.path("theirs/.env")})
        ),
    );
    let denied = ask(&desk, "[[run rm made.txt]]");
    assert_eq!(
        (&denied["outcome"], &denied["usage"]["partial"]),
        (&json!("answered"), &json!(true))
    );
    assert!(desk.path("theirs/made.txt").exists());
    assert_fails(&desk, "400 insufficient_quota", "quota");

    desk.touch("theirs/.opencode/plugin/theirs.js");
    desk.ta(&["agent", "set", "bot", "--no-trust"]).ok();
    desk.ask("hi").fails(1, "that folder is not trusted");
}
