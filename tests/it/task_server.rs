//! The server as bookkeeper: handing out, reminding, counting attempts, and reporting.

use serde_json::{Value, json};

use crate::kills::serve_again;
use crate::support::scripted::call;
use crate::support::tasks::FINISH;
use crate::support::tmux::Tmux;
use crate::support::{Desk, assert_has, is_running, read, wait_for, wait_until};

/// A scripted agent's action that runs `desk tasks VERB ops` as one member.
fn order(member: &str, verb: &str, rest: &str) -> Value {
    json!({"shell": format!("desk tasks {verb} ops --as {member} {rest}")})
}

fn history(desk: &Desk, id: &str) -> String {
    desk.task(id)["history"].to_string()
}

#[test]
fn eight_idle_agents_get_five_tasks_and_each_is_prompted_once() {
    let (desk, names) = (
        Desk::with_members(&[]),
        ["a", "b", "c", "d", "e", "f", "g", "h"],
    );
    names.iter().for_each(|name| desk.add_worker(name, FINISH));
    let _server = desk.serve();
    (0..5).for_each(|_| drop(desk.add_task(&["a part"])));
    desk.tasks("wait", &[]).ok();
    let mut prompts = names.map(|name| desk.task_prompts(name)).concat();
    prompts.sort();
    let subjects = Vec::from_iter(
        prompts
            .iter()
            .map(|prompt| prompt.split(' ').nth(3).unwrap()),
    );
    assert_eq!(subjects, ["t1", "t2", "t3", "t4", "t5"]);
}

#[test]
fn a_lead_is_woken_once_with_the_results_and_no_relay_limit_counts_a_task() {
    let add = |rest: &str| order("lead", "add", rest);
    let mut plan = Vec::from_iter((0..9).map(|_| add("a part")));
    plan.extend([add("--after t1 the last part"), json!({"say": "planned"})]);
    let rules = json!([
        ["role-lead start", plan],
        ["role-lead Tell asked", [{"say": "@human all is done"}]],
        ["role-a", [order("a", "done", "part by a")]],
    ]);
    let desk = Desk::with_team(&["lead", "a"], rules);
    // No server is running, so the command starts one that stays until the work is done.
    assert_eq!(desk.round(&["start"]).0, 0);
    wait_until("the report", || {
        desk.history().contains(&"lead: @human all is done".into())
    });
    wait_until("the server's end", || {
        desk.run(&["engine", "status"]).code == 4
    });
    assert_eq!(desk.task_states(), ["done"; 10]);
    let prompts = desk.agent_prompts();
    assert_eq!(prompts.len(), 12);
    assert_has(
        &prompts[10],
        "<task id=\"t1\" state=\"done\" by=\"a\">\na part\npart by a\n</task>",
    );
    assert_eq!(prompts[11].matches("part by a").count(), 10);
    assert_eq!(
        Vec::from_iter(desk.inbox().iter().map(|item| &item["kind"])),
        ["mention"]
    );

    let usage = desk.json(&["usage"]);
    let tasks = Vec::from_iter(usage.iter().filter(|row| row["by"] == "task"));
    assert_eq!(
        (tasks.len(), &tasks[9]["name"], &tasks[9]["tokens"]),
        (10, &json!("ops/t10"), &json!(110))
    );
    assert_eq!(desk.task("t1")["tokens"], 110);
}

#[test]
fn a_task_that_always_fails_has_three_attempts_across_restarts_and_then_is_in_the_inbox() {
    let desk = Desk::with_members(&[]);
    desk.add_worker("lead", "true");
    desk.add_worker("a", "echo 'no compiler' >&2; exit 1");
    desk.add_task(&["--as", "lead", "--for", "a", "doomed"]);
    for attempts in 1..=3 {
        let _server = serve_again(&desk, &["--port", "0"]);
        wait_until("an attempt", || {
            desk.task("t1")["attempts"].as_u64() >= Some(attempts)
        });
    }
    desk.drain();
    let task = desk.task("t1");
    assert_eq!(
        (&task["state"], &task["attempts"]),
        (&json!("blocked"), &json!(3))
    );
    let story = history(&desk, "t1");
    assert_eq!(story.matches("is asked again").count(), 3, "{story}");
    let last = desk
        .task_prompts("a")
        .into_iter()
        .find(|it| it.contains("attempt 3 of 3"))
        .unwrap();
    assert!(
        last.contains("no compiler") && last.contains("block is an honest way out"),
        "{last}"
    );
    assert_has(&desk.task_prompts("lead")[0], "It has failed 3 attempts");
    let inbox = desk.inbox();
    assert_eq!(
        (inbox.len(), &inbox[0]["tasks"]),
        (1, &json!(["t1"])),
        "{inbox:?}"
    );
    desk.tasks("wait", &[]).fails(6, "t1");

    desk.add_worker("a", FINISH);
    desk.shell(inbox[0]["command"].as_str().unwrap()).ok();
    desk.drain();
    assert_eq!(desk.task_states(), ["done"]);
}

#[test]
fn a_note_that_a_killed_writer_left_out_is_posted_and_nobody_is_asked_again() {
    let desk = Desk::with_members(&["a"]);
    desk.add_worker("judge", "desk tasks review ops $DESK_TASK --approve");
    desk.add_task(&["--for", "a", "--review", "judge", "a part"]);
    desk.tasks("take", &["--as", "a"]).ok();
    let thread = desk.file(&format!(
        "ops/thread-{}.md",
        desk.task("t1")["thread"].as_str().unwrap()
    ));
    let before = read(&thread);
    desk.tasks("done", &["--as", "a", "t1", "made"]).ok();
    desk.write(thread.clone(), before);
    desk.drain();
    assert_has(&read(&thread), "made");
    assert!(
        !history(&desk, "t1").contains("is asked again"),
        "{}",
        history(&desk, "t1")
    );
    assert_eq!(desk.task_states(), ["done"]);
}

#[test]
fn a_failed_attempt_goes_to_another_member_with_what_went_wrong() {
    let desk = Desk::with_team(
        &["a", "b"],
        json!([["role-a", [{"say": "all done!"}]], ["role-b", [order("b", "done", "really")]]]),
    );
    desk.ok(&["channels", "set", "ops", "--routing", "everyone"]);
    desk.add_task(&["hard"]);
    desk.drain();
    let (task, prompts) = (desk.task("t1"), desk.agent_prompts());
    assert_eq!(
        json!([
            task["state"],
            task["holder"],
            task["attempts"],
            prompts.len()
        ]),
        json!(["done", "b", 1, 3])
    );
    assert_has(&prompts[1], "your one reminder");
    assert_has(&prompts[2], "neither done nor block. It said: all done!");
    assert_eq!(desk.inbox(), [Value::Null; 0]);
}

#[test]
fn a_holder_that_is_killed_removed_or_muted_is_replaced_with_no_person() {
    for step in [
        "kill -9 $(cat pid)",
        "desk members remove ops a",
        "desk members mute ops a",
        "desk sessions remove a",
    ] {
        let desk = Desk::with_members(&[]);
        desk.add_worker(
            "a",
            &format!(
                "[ -e work ] && exec {FINISH}; echo half > work; echo $$ > pid; exec sleep 60"
            ),
        );
        desk.add_task(&["long"]);
        let _server = desk.serve();
        wait_until("the work", || read(desk.path("pid")).ends_with('\n'));
        desk.add_worker("b", FINISH);
        desk.shell(step).ok();
        let task = desk.wait_for_task("t1", "done");
        assert_eq!(
            (&task["attempts"], read(desk.path("work"))),
            (&json!(0), "half\n".into()),
            "{step}"
        );
    }
}

#[test]
fn a_killed_server_goes_on_with_the_same_claim() {
    let desk = Desk::with_team(
        &["a"],
        json!([["role-a", [{"until": "go"}, order("a", "done", "ok")]]]),
    );
    desk.add_task(&["long"]);
    let server = desk.serve();
    wait_until("the turn", || desk.agent_prompts().len() == 1);
    let row = desk.row("a");
    assert_eq!(
        json!([row["state"], row["on"], row["task"]]),
        json!(["working", "t1: long", "ops/t1"])
    );
    drop(server);
    let _server = serve_again(&desk, &["--port", "0"]);
    wait_until("the next turn", || desk.agent_prompts().len() == 2);
    desk.touch("work/go");
    let task = desk.wait_for_task("t1", "done");
    assert_eq!(json!([task["claim"], task["attempts"]]), json!([1, 0]));
    assert_has(&desk.agent_prompts()[1], "cut off");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs faketime"]
fn a_holder_in_a_long_quiet_build_keeps_its_claim() {
    let desk = Desk::with_members(&[]);

    desk.ok(&[
        "sessions",
        "add",
        "a",
        "--timeout",
        "1d",
        "--exec",
        &format!("[ -z $DESK_TASK ] || {{ until [ -e go ]; do sleep 1; done; {FINISH}; }}"),
    ]);
    desk.ok(&["members", "add", "ops", "a"]);
    desk.add_task(&["build"]);
    let server = desk.background(
        "faketime",
        &[
            "-f",
            "+0 x1000",
            "desk",
            "serve",
            "--port",
            "0",
            "--until-idle",
        ],
    );
    desk.wait_for_task("t1", "working");
    let started = std::time::Instant::now();
    wait_until("an hour of the server's time", || {
        started.elapsed().as_secs_f64() > 3.6
    });
    desk.touch("go");
    server.finish().ok();
    assert_eq!(
        desk.task("t1")["history"].as_array().unwrap().len(),
        2,
        "{}",
        history(&desk, "t1")
    );
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs faketime"]
fn an_idle_team_costs_no_model_call_in_a_day() {
    let rules = json!([
        ["role-a stuck", [order("a", "block", "'@human how?'")]],
        ["role-a", [order("a", "done", "ok")]]
    ]);
    let desk = Desk::with_team(&["lead", "a"], rules);
    desk.add_task(&["--as", "lead", "easy"]);
    desk.add_task(&["stuck"]);
    desk.add_task(&["later", "--after", "t2"]);
    desk.drain();
    assert_eq!(desk.agent_prompts().len(), 3);
    for hours in [1, 12, 25] {
        desk.shell(&format!(
            "faketime -f +{hours}h desk serve --port 0 --until-idle"
        ))
        .ok();
    }
    assert_eq!(
        (desk.agent_prompts().len(), desk.task_states().join(" ")),
        (3, "done blocked open".into())
    );
}

#[test]
fn work_that_an_agent_has_left_in_the_background_is_waited_for() {
    let mut started = call(
        "c1",
        "execute",
        json!({"command": "make", "run_in_background": true}),
    );
    started["status"] = "completed".into();
    let rules = json!([["role-a", [
        {"update": started}, {"say": "building"}, {"result": {"stopReason": "end_turn"}},
        {"until": "go"}, order("a", "done", "built"),
    ]]]);
    let desk = Desk::with_team(&["a"], rules);
    let _server = desk.serve();
    let thread = desk.task(&desk.add_task(&["build"]))["thread"]
        .as_str()
        .unwrap()
        .to_owned();
    wait_until("the turn's end", || desk.bodies(&[&thread]) == ["building"]);
    desk.wait_for_state("a", "ready", 0);
    desk.touch("work/go");
    desk.wait_for_task("t1", "done");
    assert_eq!(desk.agent_prompts().len(), 1);
}

#[test]
fn a_provider_at_its_limit_pauses_with_one_inbox_item_and_spends_no_attempt() {
    for (code, message) in [
        (429, "Too many requests"),
        (-32000, "Authentication required"),
    ] {
        let desk = Desk::with_team(
            &["lead", "a", "b"],
            json!([["role", [{"error": {"code": code, "message": message}}]]]),
        );
        (0..3).for_each(|_| drop(desk.add_task(&["a part"])));
        desk.drain();
        let _server = desk.serve();
        let inbox = desk.inbox();
        assert_eq!(
            Vec::from_iter(inbox.iter().map(|item| &item["kind"])),
            ["outage"],
            "{inbox:?}"
        );
        assert!(desk.task_states() == ["open"; 3] && desk.agent_prompts().len() <= 2);
        assert_eq!(desk.task("t1")["attempts"], 0);

        desk.script(json!({"rules": [["role-a", [order("a", "done", "ok")]], ["role-b", [order("b", "done", "ok")]]]}));
        // One comes back by itself after its rest, and the other when the operator says so.
        if code != 429 {
            desk.shell(inbox[0]["command"].as_str().unwrap()).ok();
        }
        desk.tasks("wait", &["--timeout", "20"]).ok();
        wait_until("an empty inbox", || desk.inbox().is_empty());
    }
}

#[test]
fn a_question_goes_to_the_author_and_its_answer_back_to_the_holder() {
    let rules = json!([
        ["role-lead which?", [{"say": "Use SQLite"}]],
        ["role-lead", [{"say": "NO_REPLY"}]],
        ["role-a replied", [order("a", "done", "with SQLite")]],
        ["role-a", [order("a", "block", "'which?'")]],
    ]);
    let desk = Desk::with_team(&["lead", "a"], rules);
    desk.add_task(&["--as", "lead", "store it"]);
    desk.drain();
    assert_eq!(desk.task_states(), ["done"]);
    let prompts = desk.agent_prompts();
    assert_eq!(prompts.len(), 4);
    assert_has(&prompts[2], "@lead replied: Use SQLite");
}

#[test]
fn a_question_that_agents_do_not_settle_goes_to_a_person() {
    for (answer, questions) in [("NO_REPLY", 1), ("Try again", 4)] {
        let rules =
            json!([["role-lead", [{"say": answer}]], ["role-a", [order("a", "block", "'how?'")]]]);
        let desk = Desk::with_team(&["lead", "a"], rules);
        desk.add_task(&["--as", "lead", "vague"]);
        desk.drain();
        assert_eq!(history(&desk, "t1").matches("@a asks").count(), questions);
        assert_has(
            desk.wait_for_item("task")["text"].as_str().unwrap(),
            "@human replies: how?",
        );
    }
}

#[test]
fn a_reviewer_is_woken_and_is_handed_no_work() {
    let desk = Desk::with_members(&[]);
    let review = r#"[ -e seen ] && set -- --approve || set -- --reject "no tests"; touch seen; desk tasks review ops $DESK_TASK "$@""#;
    desk.add_worker("checker", review);
    desk.add_worker("silent", "true");
    desk.add_worker("a", FINISH);
    desk.add_task(&["risky", "--review", "checker"]);
    desk.add_task(&["dull", "--review", "silent", "--for", "a"]);
    desk.drain();
    assert_eq!(desk.task_states(), ["done", "review"]);
    assert!(
        desk.task_prompts("a")
            .iter()
            .any(|it| it.contains("@checker has rejected it:\n\nno tests"))
    );
    assert_eq!(desk.task_prompts("silent").len(), 2);
    desk.shell(desk.wait_for_item("task")["command"].as_str().unwrap())
        .ok();
    assert_eq!(desk.task_states(), ["done", "done"]);
}

#[test]
fn a_pause_or_a_budget_holds_the_board_and_says_so() {
    let desk = Desk::with_team(
        &["a"],
        json!([["role-a", [{"until": "go"}, order("a", "done", "ok")]]]),
    );
    desk.ok(&["channels", "set", "ops", "--budget-tokens", "100"]);
    desk.add_task(&["first"]);
    desk.add_task(&["second"]);
    assert_eq!(desk.wait_for_item("task")["command"], "desk serve --detach");
    let _server = desk.serve();
    wait_until("the turn", || desk.agent_prompts().len() == 1);
    desk.ok(&["stop", "a"]);
    desk.tasks("wait", &[]).fails(6, "t1, t2");
    desk.ok(&["channels", "set", "ops", "--budget-tokens", "0"]);
    desk.ok(&["resume", "a"]);
    wait_until("the next turn", || desk.agent_prompts().len() == 2);
    assert!(!desk.agent_prompts()[1].contains("reminder"));
    desk.ok(&["channels", "set", "ops", "--budget-tokens", "100"]);
    desk.touch("work/go");
    desk.wait_for_task("t1", "done");
    wait_until("the hold", || {
        desk.inbox()
            .iter()
            .any(|item| item["text"].to_string().contains("budget"))
    });
    assert_eq!(desk.task_states(), ["done", "open"]);
}

#[test]
fn cancelling_a_task_ends_its_turn() {
    let desk = Desk::with_team(&["a"], json!([["role-a", [{"until": "never"}]]]));
    let _server = desk.serve();
    desk.add_task(&["unwanted"]);
    wait_until("the turn", || desk.agent_prompts().len() == 1);
    desk.tasks("set", &["t1", "--cancel"]).ok();
    desk.wait_for_row("a", "idle");
    assert_eq!(
        (desk.received("session/cancel").len(), desk.inbox().len()),
        (1, 0)
    );
}

#[test]
fn a_command_is_ended_when_its_task_is_cancelled_or_given_away_but_not_by_its_own_done() {
    let desk = Desk::with_members(&[]);
    desk.add_worker("a", "echo $$ > $DESK_TASK.pid; sleep 300");
    desk.add_worker(
        "b",
        &format!("{FINISH}; until [ -e go ]; do sleep 0.01; done; touch last"),
    );
    let _server = desk.serve();
    for (id, change) in [("t1", &["--cancel"][..]), ("t2", &["--for", "b"])] {
        desk.add_task(&["--for", "a", "unwanted"]);
        let pid = || Some(read(desk.path(&format!("{id}.pid")))).filter(|it| !it.is_empty());
        let pid = wait_for("the command", pid);
        desk.tasks("set", &[&[id], change].concat()).ok();
        wait_until("its end", || !is_running(&pid));
    }
    desk.wait_for_task("t2", "done");
    desk.write(desk.path("go"), "");
    wait_until("what follows done", || desk.path("last").exists());
    assert_eq!(desk.inbox(), [Value::Null; 0]);
}

#[test]
fn a_task_that_is_given_to_another_waits_for_its_former_holders_turn_to_end() {
    let rules = json!([["role-a", [{"until": "never"}]], ["role-b", [order("b", "done", "by b")]]]);
    let desk = Desk::with_team(&["a", "b"], rules);
    let _server = desk.serve();
    desk.add_task(&["--for", "a", "moved"]);
    wait_until("the turn", || desk.agent_prompts().len() == 1);
    desk.tasks("set", &["t1", "--for", "b"]).ok();
    desk.wait_for_task("t1", "done");
    let received = read(desk.path("work/received.jsonl"));
    assert!(received.find("session/cancel").unwrap() < received.rfind("session/prompt").unwrap());
}

#[test]
fn an_agent_that_cancels_its_own_turns_runs_out_of_attempts() {
    let desk = Desk::with_team(
        &["a"],
        json!([["role-a", [{"result": {"stopReason": "cancelled"}}]]]),
    );
    let _server = desk.serve();
    desk.add_task(&["doomed"]);
    desk.wait_for_task("t1", "blocked");
    assert_eq!(desk.agent_prompts().len(), 6);
}

#[test]
fn members_that_review_each_other_do_each_others_tasks() {
    let desk = Desk::with_members(&[]);
    let script = format!(r#"desk tasks review ops "$DESK_TASK" --approve || {FINISH}"#);
    ["a", "b"]
        .iter()
        .for_each(|name| desk.add_worker(name, &script));
    ["a", "b"]
        .iter()
        .for_each(|name| drop(desk.add_task(&["--review", name, "a part"])));
    let _server = desk.serve();
    desk.tasks("wait", &[]).ok();
    assert_eq!(
        [&desk.task("t1")["holder"], &desk.task("t2")["holder"]],
        ["b", "a"]
    );
}

#[test]
fn a_thread_that_cannot_be_read_holds_only_its_own_task() {
    let desk = Desk::with_members(&[]);
    ["a", "b"]
        .iter()
        .for_each(|name| desk.add_worker(name, FINISH));
    ["a", "b"]
        .iter()
        .for_each(|name| drop(desk.add_task(&["--for", name, "a part"])));
    let thread = format!(
        "ops/thread-{}.md",
        desk.task("t1")["thread"].as_str().unwrap()
    );
    std::fs::create_dir(desk.file(&thread)).unwrap();
    let _server = desk.serve();
    desk.wait_for_task("t2", "done");
}

#[test]
fn the_board_works_by_token() {
    let (host, mut runner) = (Desk::with_members(&[]), Desk::new());
    host.ok(&["channels", "create", "secret"]);
    host.ok(&["tasks", "add", "secret", "hidden"]);
    let (token, server) = (
        host.ok(&["token", "create", "ci", "--channel", "ops"]),
        host.serve(),
    );
    runner.env = vec![
        ("DESK_API".into(), server.url()),
        ("DESK_TOKEN".into(), token),
    ];
    assert_eq!(runner.add_task(&["deploy", "--priority", "2"]), "t1");
    assert_eq!(runner.ok(&["tasks", "list"]).lines().count(), 1);
    runner
        .run(&["tasks", "take", "secret"])
        .fails(1, "not for #secret");
    runner.tasks("take", &[]).ok();
    runner.tasks("take", &[]).fails(5, "held by @ci");
    runner.tasks("done", &["deployed"]).ok();
    assert_eq!(runner.tasks("wait", &["t1"]).ok(), "t1: done\n");

    let request =
        json!({"channel": "ops", "action": "add", "title": "once", "request": "msg-retry"});
    let ids = [(); 2].map(|()| server.call("POST /api/tasks/change", &request).1["id"].clone());
    assert_eq!(ids, ["t2", "t2"]);
}

#[test]
#[ignore = "needs tmux"]
fn a_terminal_that_desk_cannot_read_is_reminded_once_and_loses_its_claim_only_with_its_pane() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    tmux.start_agent("alpha");
    tmux.join("alpha");
    desk.add_task(&["by hand; $(touch ran)"]);
    tmux.wait_for_submit("alpha", "Task t1 is yours");
    crate::support::wait_up_to(2 * crate::support::PATIENCE, "the reminder", || {
        tmux.keys("alpha").find("one reminder")
    });
    desk.add_worker("b", FINISH);
    tmux.run(&["kill-server"]);
    let task = wait_for("another holder", || {
        Some(desk.task("t1")).filter(|it| it["state"] == "done")
    });
    assert_eq!(json!([task["holder"], task["attempts"]]), json!(["b", 0]));
}
