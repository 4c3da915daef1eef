//! Which turns a request takes, in which conversations, and which of them cost an attempt.

use serde_json::{Value, json};

use crate::support::scripted::lines;
use crate::support::shop::Shop;
use crate::support::{Desk, assert_has, read, real, wait_until, wait_up_to};

const FINISH: &str = "date +%N > file$$; desk tasks done ok";

/// The session of each prompt that a member of the team has got.
fn sessions_of(shop: &Shop, member: &str) -> Vec<Value> {
    let mut received = lines(&read(shop.worktree(member).join("received.jsonl")));
    received.retain(|message| message["method"] == "session/prompt");
    let session = |prompt: &Value| prompt["params"]["sessionId"].clone();
    received.iter().map(session).collect()
}

/// Numbers the sessions in the order in which they first had a prompt.
fn session_numbers(shop: &Shop, member: &str) -> Vec<usize> {
    let mut known = Vec::new();
    let mut numbers = Vec::new();
    for session in sessions_of(shop, member) {
        if !known.contains(&session) {
            known.push(session.clone());
        }
        numbers.push(known.iter().position(|it| *it == session).unwrap());
    }
    numbers
}

#[test]
fn four_tasks_that_all_touch_the_changelog_take_six_turns() {
    let plan = "for it in 1 2 3 4; do desk tasks add Part$it; done";
    let work = "touch ~/began$$; until [ $(ls ~/began* | wc -l) -ge 2 ]; do sleep 0.02; done
                touch part$$; sed -i \"2a - Part $$\" CHANGELOG.md; desk tasks done Part";
    let rules = json!([
        ["Tell asked", [{"shell": "ls part* | wc -l > ~/seen"}, {"say": "@human it has landed"}]],
        ["Part yours", [{"shell": work}, {"say": "NO_REPLY"}]],
        ["Build", [{"shell": plan}, {"say": "Planned"}]],
    ]);
    let shop = Shop::scripted(json!({ "rules": rules }));
    shop.sh("printf '# Changes\n\n- Old\n' > CHANGELOG.md");
    shop.commit("Add a changelog");
    let shop = shop.up("check = 'true'\n[agents.lead]\n[agents.coder]\ncount = 2");
    shop.post(&["Build the shop"]);
    wait_until("the report", || {
        shop.bodies(&[]).contains(&"@human it has landed".into())
    });

    assert_eq!(shop.sh("git show team:CHANGELOG.md | grep -c Part"), "4");
    assert_eq!(read(shop.path("seen")).trim(), "4");
    assert_eq!(session_numbers(&shop, "lead"), [0, 0]);
    assert_eq!(
        sessions_of(&shop, "coder-1").len() + sessions_of(&shop, "coder-2").len(),
        4
    );
    let received = read(shop.worktree("lead").join("received.jsonl"));
    let (_, report) = received.split_once("Your tasks are finished").unwrap();
    for part in ["git merge team", "Tell @human"] {
        assert_has(report, part);
    }
}

#[test]
fn a_side_task_is_reported_with_its_request_and_not_to_its_worker() {
    let desk = Desk::with_members(&[]);
    desk.add_worker("lead", "true");
    desk.add_worker(
        "coder",
        r#"[ "$DESK_TASK" != t1 ] || desk tasks add ops Side; desk tasks done ops "did $DESK_TASK""#,
    );
    desk.ok(&["channels", "set", "ops", "--routing", "lead"]);
    desk.add_task(&["Main", "--as", "lead"]);
    desk.ok(&["serve", "--until-idle", "--port", "0"]);

    let reports = desk.task_prompts("lead");
    assert_eq!(reports.len(), 1, "{reports:?}");
    assert_has(&reports[0], "did t1");
    assert_has(&reports[0], "did t2");
    assert_eq!(desk.task_prompts("coder").len(), 2);
}

#[test]
fn each_task_has_its_own_conversation_and_the_lead_keeps_its_own() {
    let rules = json!([
        ["replied", [{"shell": FINISH}]],
        ["Doubt yours", [{"shell": "desk tasks block Which?"}]],
        ["yours", [{"shell": FINISH}]],
    ]);
    let shop = Shop::scripted(json!({ "rules": rules }));
    let shop = shop.up("check = 'true'\n[agents.a]\n[agents.b]\nremember = true");
    let talk = |text: &str| {
        shop.post(&[text]);
        wait_until("the answer", || {
            shop.bodies(&[]).contains(&format!("echo: {text}"))
        });
    };
    talk("Hello");
    shop.add_task(&["Doubt", "--for", "a"]);
    shop.wait_for_task("t1", "blocked");
    for member in ["a", "b", "b"] {
        let id = shop.add_task(&["Plain", "--for", member]);
        shop.wait_for_task(&id, "done");
    }
    shop.reply_to_task("t1", "human", "That one");
    shop.wait_for_task("t1", "done");
    talk("Again");

    assert_eq!(session_numbers(&shop, "a"), [0, 1, 2, 1, 0]);
    assert_eq!(session_numbers(&shop, "b"), [0, 0]);
    shop.ta(&["agent", "restart", "a"]).ok();
    assert_eq!(shop.ta_json(&["agent", "show", "a"])[0]["conversation"], 4);
}

#[test]
fn a_request_whose_turns_finish_nothing_is_held_until_it_is_continued_or_dropped() {
    let desk = Desk::with_members(&[]);
    desk.ok(&["channels", "set", "ops", "--loop-limit", "5"]);
    desk.add_worker(
        "a",
        r#"[ "$DESK_DUTY" != work ] || desk tasks add ops More"#,
    );
    desk.add_task(&["Mend it"]);
    let _server = desk.serve();
    for turns in [5, 10] {
        let item = desk.wait_for_item("hold");
        assert_has(item["text"].as_str().unwrap(), "have finished no task");
        let prompts = desk.task_prompts("a").len();
        assert!((turns - 1..=turns + 1).contains(&prompts), "{prompts}");
        desk.tasks("wait", &[]).fails(6, "");
        let verdict: &[&str] = if turns == 5 { &[] } else { &["--drop"] };
        desk.ok(&[&["channels", "continue", "ops"], verdict].concat());
    }
    assert!(desk.task_states().iter().all(|state| state == "cancelled"));
}

#[test]
fn a_request_that_finishes_its_tasks_is_never_held() {
    let desk = Desk::with_members(&[]);
    desk.ok(&["channels", "set", "ops", "--loop-limit", "2"]);
    desk.add_worker(
        "a",
        r#"[ "$DESK_TASK" = t6 ] || desk tasks add ops More; desk tasks done ops ok"#,
    );
    desk.add_task(&["First"]);
    let _server = desk.serve();
    wait_until("the tasks", || desk.task_states() == ["done"; 6]);
}

fn with_task(rules: Value) -> Desk {
    let desk = Desk::with_team(&["a"], rules);
    desk.add_task(&["Work"]);
    desk
}

#[test]
fn a_crash_at_the_start_costs_no_attempt() {
    let desk = with_task(json!([["Work", [{"exit": 1}]]]));
    let _server = desk.serve();
    desk.wait_for_item("outage");
    assert_eq!(desk.wait_for_task("t1", "open")["attempts"], 0);
}

#[test]
fn an_outage_lasts_until_the_providers_limit_ends() {
    let tomorrow = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24);
    let error = json!({"code": -32003, "message": "Limit", "data": {"resetsAt": tomorrow}});
    let desk = with_task(json!([["Work", [{"error": error}]]]));
    let _server = desk.serve();
    let item = desk.wait_for_item("outage");
    let local = desk.shell(&format!("date -d {tomorrow} '+%F %T'")).ok();
    assert_has(
        item["text"].as_str().unwrap(),
        &format!("until {}", local.trim()),
    );
}

#[test]
fn a_full_context_is_handed_over_within_the_turn() {
    let error = json!({"code": -32603, "message": "Internal error: Prompt is too long"});
    let desk = Desk::with_agent(
        json!([["First", [{"say": "The tax is 7"}]], ["Full", [{"error": error}]]]),
    );
    desk.ask("First").ok();
    desk.ask("Full").fails(6, "Prompt is too long");

    let prompts = desk.received("session/prompt");
    assert_eq!(prompts.len(), 3);
    assert_ne!(
        prompts[1]["params"]["sessionId"],
        prompts[2]["params"]["sessionId"]
    );
    assert_has(&desk.agent_prompts()[2], "The tax is 7");
}

#[test]
fn an_error_in_a_replys_meta_is_the_turns_failure() {
    let reply = json!({"stopReason": "end_turn", "_meta": {"codebuddy.ai/errorMessage": "429 quota used up"}});
    let desk = Desk::with_agent(json!([["hi", [{"say": "Let me think."}, {"result": reply}]]]));
    desk.ask("hi").fails(6, "quota used up");
}

#[test]
fn a_first_turn_that_a_crash_cuts_off_goes_on_in_its_session() {
    let rules = json!([["cut off", [{"shell": "desk tasks done ops --as a ok"}]], ["Work", [{"hang": true}]]]);
    let desk = with_task(rules);
    let mut server = desk.serve();
    wait_until("its session on disk", || {
        desk.shell("grep -qs caughtUp .config/desk/agents/*/1/conversation.json")
            .code
            == 0
    });
    server.process.signal(rustix::process::Signal::KILL);
    server.process.wait();

    let _server = desk.serve();
    desk.wait_for_task("t1", "done");
    assert_eq!(desk.received("session/new").len(), 1);
}

#[test]
fn a_notify_command_that_fails_is_run_again() {
    let desk = Desk::with_members(&["a"]);
    let notify = "mkdir ~/tried 2>/dev/null && exit 1; cat >> ~/notices";
    desk.settings(json!({ "notify": notify }));
    let _server = desk.serve();
    desk.post(&["--as", "a", "@human the disk is full"]);
    wait_until("the second try", || {
        read(desk.path("notices")).contains("the disk is full")
    });
}

#[test]
#[ignore = "needs the real agents"]
fn no_real_program_spends_an_attempt_on_an_outage_or_a_full_context() {
    let mut wrong = Vec::new();
    for provider in ["claude-code", "codex", "gemini", "opencode", "qwen"] {
        let (desk, model) = real::desk();
        let _server = desk.serve();
        desk.create_agent("bot", &["--provider", provider]);
        let mut expect = |order: &str, class: &str| {
            let output = desk.ta(&["agent", "ask", "bot", "--json", "--timeout", "40s", order]);
            let result = lines(&output.stdout).pop().unwrap();
            // A program may also compact its conversation, and go on.
            let has_compacted = class == "context-full" && result["outcome"] == "answered";
            if result["class"] != class && !has_compacted {
                wrong.push(format!("{provider}, {order}: {result}"));
            }
        };
        expect("[[fail 400 context_length_exceeded]]", "context-full");
        // The others try again for minutes, and cannot be told not to.
        if matches!(provider, "claude-code" | "codex") {
            expect("[[fail 500 api_error]]", "unavailable");
        }
        if provider == "claude-code" {
            drop(model);
            expect("[[say Nobody is there]]", "unavailable");
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "needs the real agents"]
fn a_real_workers_twentieth_task_starts_as_small_as_its_first() {
    for provider in ["claude-code", "codex"] {
        let (desk, model) = real::desk();
        let shop = Shop::of(desk);
        shop.team_file(&format!(
            "check = 'true'\n[agents.a]\nprovider = '{provider}'"
        ));
        shop.sh("desk up --yes");
        let mut sizes = Vec::new();
        for number in 1..=20 {
            let before = model.requests().len();
            let order = format!("[[sandboxed touch f{number} && desk tasks done ok]]");
            let id = shop.add_task(&["Work", "--brief", &order]);
            wait_up_to(real::PATIENCE, &id, || {
                let is_over = shop.task(&id)["state"] == "done" && shop.row("a")["state"] == "idle";
                is_over.then_some(())
            });
            sizes.push(model.requests()[before].to_string().len());
        }
        println!("{provider}: {sizes:?}");
        assert!(sizes[19] * 10 <= sizes[0] * 11, "{provider}: {sizes:?}");
    }
}

#[test]
fn an_outage_neither_counts_as_a_turn_nor_erases_why_a_task_was_reopened() {
    let error = json!({"code": -32603, "message": "API Error: 529 overloaded"});
    let desk = with_task(json!([["Work", [{"error": error}]]]));
    desk.ok(&["channels", "set", "ops", "--loop-limit", "2"]);
    desk.tasks("set", &["t1", "--cancel"]).ok();
    desk.tasks("set", &["t1", "--reopen", "It misses the tax"])
        .ok();
    let _server = desk.serve();
    for tries in 1..=4 {
        wait_until("the next try", || desk.agent_prompts().len() == tries);
        desk.wait_for_item("outage");
        desk.wait_for_task("t1", "open");
        assert_has(&desk.agent_prompts()[tries - 1], "It misses the tax");
        desk.ok(&["resume", "a"]);
    }
}

#[test]
fn the_doctor_names_a_version_that_is_untested() {
    let handshake = json!({"result": {"protocolVersion": 1, "agentInfo": {"version": "99.1"}}});
    let desk = Desk::with_script(json!({"replies": {"initialize": handshake}}));
    let program = crate::support::scripted::program();
    desk.settings(json!({"agents": {"claude-code": {"command": program}}}));
    desk.create_agent("bot", &["--provider", "claude-code"]);
    desk.ask("hi").ok();
    assert_has(
        &desk.run(&["doctor"]).stdout,
        "Claude Code 99.1 is untested",
    );
}
