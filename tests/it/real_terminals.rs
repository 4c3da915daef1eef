//! Real terminal programs: what is particular to each, beside the screens that they all go through.

use serde_json::json;

use crate::support::room::Room;
use crate::support::{DESK, Desk, assert_has, read, real};

const CLAUDE: &[&str] = &["claude", "--permission-mode", "default"];

#[test]
#[ignore = "needs the real agents"]
fn claude_code_asks_codex_with_no_title_to_go_by() {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    room.run(
        "lead",
        &[CLAUDE, &["--settings", r#"{"env": {"MINE": "kept"}}"#]].concat(),
    );
    room.run("coder", &["codex", "-c", "tui.terminal_title=[]"]);
    for name in ["lead", "coder"] {
        room.wait_for_briefing(name);
    }
    let id = desk.post(&["@lead {{(at)coder how many? <<(at)lead forty-two>>}}"]);
    room.wait_for_post("coder: @lead forty-two");
    let answer = desk.messages(&[]).pop().unwrap()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    room.wait_for_receipt(&answer, "@lead\tread");
    assert_has(
        &desk.ok(&["channels", "status", "ops", &id]),
        "@lead\tanswered",
    );
    assert_has(&room.screen("lead"), "desk: #ops from @coder");
    assert_has(
        &read(desk.home().join("state/runs/lead/settings.json")),
        r#""MINE":"kept""#,
    );
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code_gets_a_notice_in_the_middle_of_a_turn() {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    room.run(
        "lead",
        &[CLAUDE, &["--allowedTools", "Bash(sh wait.sh)"]].concat(),
    );
    room.wait_for_briefing("lead");
    desk.write(
        desk.path("work/wait.sh"),
        "touch began; until [ -e go ]; do sleep 0.05; done",
    );
    room.prompt("lead", "[[run sh wait.sh]]");
    room.wait("the tool", || desk.path("work/began").exists());
    let (asked, id) = (model.requests().len(), desk.post(&["@lead meanwhile"]));
    room.wait_for_receipt(&id, "after its next tool call");
    desk.touch("work/go");
    room.wait("the turn to go on", || model.requests().len() > asked);
    assert_has(&model.requests()[asked].to_string(), &id);
    room.wait_for_screen("lead", "desk: #ops from @human");
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code_is_woken_no_faster_than_it_allows() {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    room.run("lead", CLAUDE);
    room.wait_for_briefing("lead");
    for number in 1..=11 {
        let id = desk.post(&[&format!("@lead number {number}")]);
        room.wait_for_receipt(&id, "@lead\tread");
        room.wait("the turn to end", || {
            model.told(&format!("number {number}")).is_some()
        });
    }
    assert!(!room.screen("lead").contains("wake limit"));
}

#[test]
#[ignore = "needs the real agents"]
fn claude_codes_wake_limit_is_a_hold() {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    // A hook of the user's own uses the limit up.
    let nagging =
        json!({"type": "command", "command": "test ! -e nag || exit 2", "asyncRewake": true});
    let settings = json!({"hooks": {"Stop": [{"hooks": [nagging]}]}}).to_string();
    room.run("lead", &[CLAUDE, &["--settings", &settings]].concat());
    room.wait_for_briefing("lead");
    desk.touch("work/nag");
    room.prompt("lead", "[[say once]]");
    room.wait_for_screen("lead", "wake limit");
    desk.shell("rm work/nag").ok();
    let id = desk.post(&["@lead {{(at)human heard}}"]);
    room.wait_for_receipt(&id, "held\tClaude Code has hit its wake limit");
    assert_has(
        &desk.run(&["doctor"]).stdout,
        "problem\theld: Claude Code has hit its wake limit",
    );
    room.prompt("lead", "[[say again]]");
    room.wait_for_post("lead: @human heard");
}

#[test]
#[ignore = "needs the real agents"]
fn a_program_that_ends_as_it_starts_is_an_error_with_its_last_lines() {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    room.run_in("work", "a", &["claude", "--no-such-flag"])
        .fails(1, "unknown option '--no-such-flag'");
}

/// Codex must post as itself, and still write where the user's settings let it.
fn codex_keeps_its_roots(set_up: impl Fn(&Desk, &str) -> Vec<String>) {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    desk.touch("own/.keep");
    let own = desk.path("own").display().to_string();
    let arguments = set_up(&desk, &own);
    let command: Vec<&str> = ["codex"]
        .into_iter()
        .chain(arguments.iter().map(String::as_str))
        .collect();
    room.run("coder", &command);
    room.wait_for_briefing("coder");
    let script = "touch ../own/made ../outside; desk channels post ops @human done";
    room.prompt("coder", &format!("[[sandboxed {script}]]"));
    room.wait_for_post("coder: @human done");
    assert!(desk.path("own/made").exists() && !desk.path("outside").exists());
}

fn add_to_codex(desk: &Desk, settings: &str) {
    let file = desk.path(".codex/config.toml");
    desk.write(file.clone(), format!("{}{settings}", read(file)));
}

#[test]
#[ignore = "needs the real agents"]
fn codex_keeps_a_permission_profile_and_its_list_of_variables() {
    codex_keeps_its_roots(|desk, own| {
        let profile = format!("{{ extends = ':read-only', filesystem = {{ '{own}' = 'write' }} }}");
        add_to_codex(
            desk,
            &format!("default_permissions = 'mine'\npermissions.mine = {profile}\n"),
        );
        add_to_codex(desk, "shell_environment_policy.include_only = ['HOME']\n");
        Vec::new()
    });
}

#[test]
#[ignore = "needs the real agents"]
fn codex_keeps_the_roots_of_its_command_line_and_its_filters() {
    codex_keeps_its_roots(|desk, own| {
        add_to_codex(
            desk,
            "shell_environment_policy.filters = { HOME = 'include' }\n",
        );
        vec![
            "-c".into(),
            format!("sandbox_workspace_write.writable_roots=['{own}']"),
        ]
    });
}

#[test]
#[ignore = "needs the real agents"]
fn codex_keeps_the_roots_of_a_project() {
    codex_keeps_its_roots(|desk, own| {
        let settings = format!("sandbox_workspace_write.writable_roots = ['{own}']\n");
        desk.write(desk.path("work/.codex/config.toml"), settings);
        Vec::new()
    });
}

#[test]
#[ignore = "needs the real agents"]
fn two_codex_terminals_post_under_their_own_names_even_when_read_only() {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    room.run("one", &["codex"]);
    room.run("two", &["codex", "-s", "read-only"]);
    desk.post(&["{{(at)human here}}"]);
    room.wait_for_post("one: @human here");
    room.wait_for_post("two: @human here");
}

#[test]
#[ignore = "needs the real agents"]
fn gemini_keeps_the_users_policies_and_asks_about_what_follows_a_post() {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    let rule = "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'desk channels search'\n\
                decision = 'deny'\npriority = 1\ndenyMessage = 'No searching'\n";
    desk.write(desk.path(".gemini/policies/mine.toml"), rule);
    room.run("gem", &["gemini"]);
    room.wait_for_briefing("gem");
    room.prompt("gem", "[[run desk channels search x]]");
    room.wait("the denial", || model.told("No searching").is_some());
    room.wait_until_idle("gem");
    let script = json!({"command": "desk channels post ops <<'EOF'\nhi\nEOF\ntouch x"});
    room.tmux.run(&["resize-window", "-t", "gem", "-x", "160"]);
    room.type_text("gem", &format!("[[tool run_shell_command {script} ]]"));
    room.press_until("gem", "Enter", |screen| screen.contains("Allow once"));
    assert!(!desk.path("work/x").exists());
}

/// A pane that the user started is typed into, at a prompt that is recognised as empty.
fn pinned_pane_waits_for_drafts_and_dialogs(command: &[&str], ready: &str, picker: [&str; 2]) {
    let (desk, model) = real::desk();
    let (room, _server) = (Room::new(&desk, &model), desk.serve());
    // Codex's login shell resets the path.
    desk.write(
        desk.path(".profile"),
        format!("PATH=$PATH:{}", DESK.trim_end_matches("/desk")),
    );
    let work = desk.path("work").display().to_string();
    let start = [
        "new-session",
        "-d",
        "-s",
        "mine",
        "-c",
        &work,
        "env",
        "DESK_SESSION_ID=mine",
    ];
    room.tmux.run(&[&start, command].concat());
    room.wait_for_screen("mine", ready);
    room.tmux.register("mine", &[]);
    desk.ok(&["members", "add", "ops", "mine"]);
    room.wait_for_briefing("mine");

    room.type_text("mine", "my secret draft");
    let id = desk.post(&["@mine hello"]);
    room.wait_for_receipt(&id, "half typed");
    desk.ok(&["engine", "pause", "mine"]);
    room.press_until("mine", "C-u", |screen| !screen.contains("my secret draft"));
    room.type_text("mine", picker[0]);
    room.press_until("mine", "Enter", |screen| screen.contains(picker[1]));
    desk.ok(&["engine", "resume", "mine"]);
    room.wait_for_receipt(&id, "dialog");
    room.press_until("mine", "Escape", |screen| !screen.contains(picker[1]));
    room.wait("the notice", || model.told(&id).is_some());
    assert_eq!(model.told("secret draft"), None);
}

#[test]
#[ignore = "needs the real agents"]
fn a_pinned_pane_of_claude_code_is_typed_into() {
    pinned_pane_waits_for_drafts_and_dialogs(CLAUDE, "❯", ["/model", "Select model"]);
}

#[test]
#[ignore = "needs the real agents"]
fn a_pinned_pane_of_codex_is_typed_into() {
    let command = ["codex", "--no-daemon"];
    pinned_pane_waits_for_drafts_and_dialogs(&command, "›", ["/model", "Select Model"]);
}

#[test]
#[ignore = "needs the real agents"]
fn a_pinned_pane_of_opencode_is_typed_into() {
    pinned_pane_waits_for_drafts_and_dialogs(
        &["opencode"],
        "Ask anything",
        ["/models", "Select model"],
    );
}

#[test]
#[ignore = "needs the real agents"]
fn a_pinned_pane_of_qwen_is_typed_into() {
    pinned_pane_waits_for_drafts_and_dialogs(&["qwen"], "Type your", ["/model", "Select Model"]);
}

#[test]
#[ignore = "needs the real agents"]
fn a_claude_code_that_was_registered_by_hand_is_briefed_again_after_clear() {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    room.tmux.start_shell("alpha");
    room.tmux.type_line("alpha", "cd ~/work && exec claude");
    room.wait_for_screen("alpha", "❯");
    room.tmux.register("alpha", &[]);
    desk.ok(&["members", "add", "ops", "alpha"]);
    let _server = desk.serve();
    room.wait_for_briefing("alpha");

    let process_file = || {
        desk.shell("cat .claude/sessions/*.json | jq .sessionId")
            .ok()
    };
    let before = process_file();
    room.type_text("alpha", "/clear");
    room.press_until("alpha", "Enter", |_| process_file() != before);
    let id = desk.post(&["@alpha hello"]);
    room.wait("the notice", || model.told(&id).is_some());
    assert_has(&model.told(&id).unwrap(), "Mind the gap");
}
