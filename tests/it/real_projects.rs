//! Teams on a repository, and terminals that come back, with real agent programs.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::model::Model;
use crate::support::room::Room;
use crate::support::shop::Shop;
use crate::support::{assert_has, is_running, read, real};

const TEAM: &str = "check = 'sh check.sh'
[agents.lead]
provider = 'claude-code'
[agents.coder]
provider = 'codex'
[agents.pane]
terminal = ['codex']
[agents.writer]
terminal = ['claude']";

/// Claude Code and Codex trust the repository, and so its worktrees. Gemini CLI and Qwen Code go by the folder.
fn trusted_shop() -> (Shop, Model) {
    let (desk, model) = real::desk();
    let trusted = [
        (".claude.json", "shop"),
        (".codex/config.toml", "shop"),
        (".gemini/trustedFolders.json", "shop.desk"),
        (".qwen/trustedFolders.json", "shop.desk"),
    ];
    for (file, folder) in trusted {
        let [work, folder] = ["work", folder].map(|it| desk.path(it).display().to_string());
        desk.write(
            desk.path(file),
            read(desk.path(file)).replace(&work, &folder),
        );
    }
    let shop = Shop::of(desk);
    shop.sh("echo 'echo checked-$((6 * 7))' > check.sh");
    shop.commit("Add a check");
    (shop, model)
}

fn edits_checks_and_finishes_unasked(agent: &str) {
    let (shop, model) = trusted_shop();
    let room = Room::new(&shop, &model);
    shop.team_file(&format!("check = 'sh check.sh'\n[agents.alpha]\n{agent}"));
    shop.sh("desk up --yes");
    let id = shop.add_task(&[
        "Write",
        "--brief",
        &format!(
            "[[write {}]]",
            shop.worktree("alpha").join("made").display()
        ),
    ]);
    room.wait("the edit", || shop.worktree("alpha").join("made").exists());
    shop.reply_to_task(
        &id,
        "human",
        "[[run sh check.sh && desk tasks done --as alpha Made]]",
    );
    room.wait("the landing", || shop.task(&id)["state"] == "done");
    assert_eq!(shop.sh("git show team:made"), "written");
    shop.sh("desk down");
}

#[test]
#[ignore = "needs the real agents"]
fn a_headless_claude_code_and_opencode_work_unasked() {
    ["provider = 'claude-code'", "terminal = ['opencode']"]
        .into_iter()
        .for_each(edits_checks_and_finishes_unasked);
}

#[test]
#[ignore = "needs the real agents"]
fn an_idle_terminal_is_started_again_without_a_rule_that_the_file_has_lost() {
    let (shop, model) = trusted_shop();
    let room = Room::new(&shop, &model);
    let file = |keys| format!("check = 'true'\n{keys}\n[agents.alpha]\nterminal = ['claude']");
    let remembered = || read(shop.home().join("sessions/alpha.terminal"));
    shop.team_file(&file("allow = ['make deploy']"));
    shop.sh("desk up --yes");
    room.wait_for_briefing("alpha");
    assert_has(&remembered(), "make deploy");
    shop.team_file(&file(""));
    room.wait("a new start", || {
        !shop.sh("desk up --yes 2>&1").contains("may be in use")
    });
    assert!(!remembered().contains("make deploy"));
    shop.sh("desk down");
}

#[test]
#[ignore = "needs the real agents"]
fn gemini_and_qwen_work_unasked() {
    ["terminal = ['gemini']", "terminal = ['qwen']"]
        .into_iter()
        .for_each(edits_checks_and_finishes_unasked);
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code_and_codex_land_a_feature_with_no_approval_and_keep_their_memory() {
    let (shop, model) = trusted_shop();
    let room = Room::new(&shop, &model);
    shop.team_file(TEAM);
    shop.sh("desk up --yes");
    ["pane", "writer"]
        .iter()
        .for_each(|name| room.wait_for_briefing(name));

    let page = json!({"file_path": shop.worktree("writer").join("page.html"), "content": "Buy\n"});
    let [check, done] =
        ["sh check.sh", "desk tasks done 'The page is up'"].map(|it| json!({ "command": it }));
    let schema =
        json!({"cmd": "echo orders > db.sql; git add db.sql; desk tasks done The schema is in"});
    let briefs = [
        ("coder", format!("((tool exec_command {schema} ))")),
        (
            "pane",
            "((sandboxed cp db.sql api.txt; desk tasks done The API is served))".into(),
        ),
        // The escape keeps the lead from taking these for calls of its own.
        (
            "writer",
            format!("((tool Write {page} AND Bash {check} AND Bash {done} ))"),
        ),
    ];
    let adds = briefs.map(|(member, brief)| {
        let after = if member == "pane" { vec!["t1"] } else { Vec::new() };
        let task = json!({"channel": "ops", "title": format!("Part of {member}"), "for": member, "after": after, "brief": brief});
        format!("mcp__desk__task_add {}", task.to_string().replace(" AND ", r" \u0026\u0026 "))
    });
    let search = r#"ToolSearch {"query":"select:mcp__desk__task_add","max_results":1}"#;
    shop.post(&[&format!("[[tool {search} && {} ]]", adds.join(" && "))]);
    room.wait("the results", || {
        model.told("Your tasks are finished").is_some()
    });
    assert_eq!(
        shop.sh("git show team:db.sql team:api.txt team:page.html"),
        "orders\norders\nBuy"
    );
    assert!(model.told("checked-42").is_some());
    assert_has(
        &model.told("Task t1 is yours").unwrap(),
        "You have no desk tools here",
    );
    let attempts = Vec::from_iter(
        shop.json(&["tasks", "list", "ops", "--all"])
            .iter()
            .map(|it| it["attempts"].clone()),
    );
    assert_eq!(json!([attempts, shop.inbox()]), json!([[0, 0, 0], []]));
    room.wait("all to be idle", || {
        shop.json(&["status", "ops"])
            .iter()
            .all(|row| row["state"] == "idle")
    });

    let server: serde_json::Value =
        serde_json::from_str(&read(shop.home().join("state/server.json"))).unwrap();
    let pid = server["pid"].as_i64().unwrap() as i32;
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    room.tmux.run(&["kill-server"]);
    room.wait("their end", || {
        !is_running(&pid.to_string())
            && shop.row("pane")["state"] == "offline"
            && shop.row("writer")["state"] == "offline"
    });
    shop.sh("desk up");
    // A new task would start a new conversation in a headless agent.
    for (member, memory) in [
        ("lead", "Your tasks are finished"),
        ("coder", "Task t1 is yours"),
    ] {
        let question = format!("what does {member} remember");
        shop.post(&[&format!("@{member} {question} [[stall]]")]);
        room.wait("its prompt", || model.told(&question).is_some());
        assert_has(&model.told(&question).unwrap(), memory);
        shop.ta(&["agent", "stop", member]).ok();
    }
    let memories = [("pane", "Task t2 is yours"), ("writer", "Task t3 is yours")];
    for (member, memory) in memories {
        let id = shop.add_task(&[
            "--for",
            member,
            "--no-code",
            "Remember",
            "--brief",
            "[[stall]]",
        ]);
        room.wait("its prompt", || {
            model.told(&format!("Task {id} is yours")).is_some()
        });
        assert_has(&model.told(&format!("Task {id} is yours")).unwrap(), memory);
    }
    shop.sh("desk down");
}

fn comes_back_in_its_conversation(command: &[&str]) {
    let (desk, model) = real::desk();
    let room = Room::new(&desk, &model);
    room.run("alpha", command);
    room.wait_for_briefing("alpha");
    room.prompt("alpha", "the password is tangerine");
    room.wait("the memory", || {
        read(desk.home().join("sessions/alpha.terminal")).contains("\"id\"")
    });
    room.wait_until_idle("alpha");
    room.tmux.run(&["kill-server"]);
    desk.wait_for_row("alpha", "offline");
    desk.ok(&["run", "alpha"]);
    let id = desk.post(&["@alpha are you back?"]);
    room.wait("the notice", || {
        model.told(&id).is_some() || model.last_request().matches("Rules of the room").count() > 1
    });
    let request = model.last_request();
    assert_eq!(
        (
            request.matches("tangerine").count() > 0,
            request.matches("a first prompt").count() < 2
        ),
        (true, true),
        "{request}"
    );
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code_comes_back_and_repeats_no_prompt() {
    comes_back_in_its_conversation(&[
        "claude",
        "--verbose",
        "a first prompt",
        "--permission-mode",
        "default",
    ]);
}

#[test]
#[ignore = "needs the real agents"]
fn gemini_comes_back() {
    comes_back_in_its_conversation(&["gemini"]);
}

#[test]
#[ignore = "needs the real agents"]
fn qwen_comes_back() {
    comes_back_in_its_conversation(&["qwen"]);
}

#[test]
#[ignore = "needs the real agents"]
fn opencode_comes_back() {
    comes_back_in_its_conversation(&["opencode"]);
}
