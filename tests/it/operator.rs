//! The operator sees and steers: status, stop, interrupt, tell, catching up, and the inbox.

use serde_json::{Value, json};

use crate::support::scripted::{call, lines, says};
use crate::support::tmux::Tmux;
use crate::support::{Desk, assert_has, is_running, read, wait_for, wait_until};

fn slow() -> Value {
    json!(["slow", [{"until": "go"}, {"say": "done"}]])
}

fn wait_for_turns(desk: &Desk, count: usize) {
    wait_until("the turns", || desk.agent_prompts().len() == count);
}

fn notifying(desk: &Desk, more: Value) {
    let mut settings = more;
    settings["notify"] = "cat >> ~/told".into();
    desk.settings(settings);
}

fn notified(desk: &Desk) -> Vec<String> {
    lines(&read(desk.path("told")))
        .iter()
        .map(|it| it["kind"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn status_shows_what_each_is_on() {
    let asks =
        json!(["deploy", [{"permit": call("1", "execute", json!({"command": "make deploy"}))}]]);
    let desk = Desk::with_team(
        &["busy", "asker", "rested", "stopped"],
        json!([slow(), asks]),
    );
    desk.add_recorder("command");
    desk.ok(&["members", "add", "ops", "cron"]);
    desk.ok(&["members", "add", "ops", "--session", "ghost"]);
    assert_eq!(
        desk.row("command")["state"],
        "offline",
        "nothing wakes it with no server"
    );
    let _server = desk.serve();
    desk.post(&["@busy a slow job"]);
    desk.post(&["@asker deploy"]);
    desk.ok(&["stop", "stopped"]);
    let asker = desk.wait_for_row("asker", "needs-you");
    assert_has(asker["on"].as_str().unwrap(), "make deploy (ta permit ");
    let busy = desk.wait_for_row("busy", "working");
    assert_eq!(
        [&busy["on"], &busy["channel"]],
        ["@human: @busy a slow job", "ops"]
    );
    assert_eq!(
        (&busy["dir"], busy["since"].is_string()),
        (&json!(desk.path("work")), true)
    );
    let states = |args: &[&str]| {
        let state = |line: &str| line.split('\t').take(2).collect::<Vec<_>>().join(" ");
        desk.ok(args)
            .lines()
            .map(state)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let members = "rested idle, stopped paused, cron offline, ghost offline";
    assert_eq!(
        states(&["status", "ops"]),
        format!("asker needs-you, busy working, {members}")
    );
    assert_eq!(
        states(&["status"]),
        format!("asker needs-you, busy working, command idle, {members}")
    );
}

#[test]
fn stop_interrupts_and_pauses_until_resume() {
    let desk = Desk::with_team(&["a", "b"], json!([slow()]));
    desk.create_agent("outsider", &[]);
    desk.ok(&[
        "sessions",
        "add",
        "bot",
        "--exec",
        "[ -z $DESK_CHANNEL ] || { echo $$ > pid; sleep 60; }",
    ]);
    desk.ok(&["members", "add", "ops", "bot"]);
    let server = desk.serve();
    desk.post(&["@a @bot slow"]);
    wait_for_turns(&desk, 1);
    let pid = wait_for("the command", || {
        Some(read(desk.path("pid"))).filter(|it| it.ends_with('\n'))
    });
    desk.run(&["stop", "a", "nobody"])
        .fails(1, "no session nobody");
    assert_eq!(desk.row("a")["state"], "working");

    let stopped = desk.ok(&["stop", "--channel", "ops"]);
    assert_eq!(
        stopped,
        "interrupted and paused a\npaused b\ninterrupted and paused bot\n"
    );
    assert_eq!(desk.received("session/cancel").len(), 1);
    wait_until("the command's end", || !is_running(&pid));
    wait_until("both failures", || desk.inbox().len() == 2);
    for text in ["No answer from @a", "The command of bot was interrupted"] {
        assert_has(&desk.ok(&["channels", "inbox"]), text);
    }
    desk.post(&["@a next"]);
    server.stop();
    let _server = desk.serve();
    desk.wait_for_state("a", "paused", 1);
    assert_eq!(desk.row("outsider")["state"], "idle");

    assert_eq!(
        desk.ok(&["resume", "--all"]),
        "resumed a\nresumed b\nresumed bot\n"
    );
    wait_until("the next answer", || {
        desk.history().contains(&"a: echo: @a next".into())
    });
    assert_eq!(
        desk.agent_prompts().len(),
        2,
        "what was stopped is not asked again"
    );
    assert!(desk.status("b")["lastReleaseAt"].is_string());
}

#[test]
fn an_urgent_post_warns_of_a_paused_recipient() {
    let desk = Desk::with_recorders(&["a"]);
    let _server = desk.serve();
    desk.ok(&["stop", "a"]);
    let posted = desk.run(&["channels", "post", "ops", "--interrupt", "@a now"]);
    assert_has(
        &posted.stderr,
        "@a is paused, and gets this after: desk resume a",
    );
}

#[test]
fn continuing_says_that_a_muted_member_is_not_asked() {
    let desk = Desk::with_team(&["a", "b"], json!([says("a", "@b go"), says("b", "@a go")]));
    desk.ok(&["channels", "set", "ops", "--max-hops", "1"]);
    desk.round(&["start"]);
    desk.ok(&["members", "mute", "ops", "a"]);
    assert_has(
        &desk.ok(&["channels", "continue", "ops", "--drop"]),
        "@a, who is muted or has left",
    );
}

#[test]
fn a_session_cannot_end_a_pause_by_removing_its_session() {
    let desk = Desk::with_recorders(&["a", "b"]);
    desk.ok(&["stop", "b"]);
    desk.run_with(&[("DESK_SESSION_ID", "a")], &["sessions", "remove", "b"])
        .fails(1, "paused");
}

#[test]
fn a_job_that_is_interrupted_for_another_channel_can_be_retried() {
    let desk = Desk::with_team(&["a"], json!([slow()]));
    let _server = desk.serve();
    desk.post(&["@a slow"]);
    wait_for_turns(&desk, 1);
    desk.ok(&["tell", "--interrupt", "a", "@human a quick word"]);
    desk.wait_for_item("reply");
    desk.touch("work/go");
    desk.shell(desk.wait_for_item("failure")["command"].as_str().unwrap())
        .ok();
    wait_until("the answer", || desk.history().contains(&"a: done".into()));
    desk.ok(&["channels", "read", "--all", "--unread"]);
    assert_eq!(
        Vec::from_iter(desk.inbox().iter().map(|it| it["kind"].clone())),
        ["mention"]
    );
}

#[test]
fn a_round_whose_turn_is_stopped_is_told_of_the_failure() {
    let desk = Desk::with_team(&["a"], json!([slow()]));
    let _server = desk.serve();
    let waiting = desk.background(crate::support::TA, &["channel", "post", "ops", "slow"]);
    wait_for_turns(&desk, 1);
    desk.ok(&["stop", "a"]);
    waiting.finish().fails(6, "no complete answer from @a");
}

#[test]
fn a_removed_command_is_ended_and_stays_gone_after_a_kill() {
    let desk = Desk::with_members(&[]);
    desk.ok(&[
        "sessions",
        "add",
        "slow",
        "--exec",
        "echo $$ > pid; sleep 60",
    ]);
    desk.ok(&["members", "add", "ops", "slow"]);
    let server = desk.serve();
    let pid = wait_for("the command", || {
        Some(read(desk.path("pid"))).filter(|it| it.ends_with('\n'))
    });
    desk.ok(&["sessions", "remove", "slow"]);
    wait_until("its end", || !is_running(&pid));
    drop(server);
    assert_eq!(
        (desk.inbox(), desk.json(&["engine", "queue"])),
        (vec![], vec![])
    );
}

#[test]
fn news_waits_for_settings_that_cannot_be_read() {
    let desk = Desk::with_members(&["ci"]);
    let _server = desk.serve();
    notifying(&desk, json!({"budgetTokens": "10k"}));
    desk.post(&["--as", "ci", "@human urgent"]);
    assert_has(
        desk.wait_for_item("hold")["text"].as_str().unwrap(),
        "settings.json is invalid",
    );
    wait_until("the server to have tried", || {
        desk.run(&["engine", "status"])
            .stderr
            .contains("settings.json")
    });
    notifying(&desk, json!({}));
    wait_until("the notice", || notified(&desk) == ["mention"]);
}

#[test]
fn stop_and_resume_need_no_server() {
    let desk = Desk::with_agent(json!([slow()]));
    let asking = desk.start_asking("bot", &["slow"]);
    wait_for_turns(&desk, 1);
    assert_eq!(desk.row("bot")["on"], "a direct question");
    assert_eq!(desk.ok(&["stop", "--all"]), "interrupted and paused bot\n");
    assert_eq!(asking.finish().code, 6);
    desk.ok(&["resume", "bot"]);
    assert_eq!(
        desk.json(&["engine", "events"]).pop().unwrap()["kind"],
        "released"
    );
    let _server = desk.serve();
    assert!(desk.status("bot")["lastReleaseAt"].is_string());
}

#[test]
fn an_interrupting_post_does_not_queue_behind_the_mistake() {
    let desk = Desk::with_team(&["a", "b"], json!([slow()]));
    let _server = desk.serve();
    desk.post(&["@a @b slow"]);
    desk.post(&["@a queued before"]);
    wait_for_turns(&desk, 2);
    desk.post(&["--interrupt", "@a STOP"]);
    wait_until("both answers", || desk.history().len() == 6);
    let history = desk.history();
    assert_has(&history[3], "desk: No answer from @a");
    assert_eq!(
        history[4..],
        ["a: echo: @a STOP", "a: echo: @a queued before"]
    );
    assert_eq!(
        (&desk.row("b")["state"], desk.inbox()),
        (&json!("working"), vec![])
    );

    let asking = desk.start_asking("a", &["slow, and asked directly"]);
    wait_for_turns(&desk, 5);
    assert_eq!(
        desk.round(&["--interrupt", "@a STOP again"]),
        (0, vec!["a: echo: @a STOP again".into()])
    );
    assert_eq!(asking.finish().code, 6);
    let inside = desk.run_with(
        &[("DESK_SESSION_ID", "a")],
        &["channels", "post", "ops", "--interrupt", "@b"],
    );
    inside.fails(1, "inside a session");
}

#[test]
fn tell_reaches_any_session_and_its_reply_comes_to_the_inbox() {
    let desk = Desk::with_agent(json!([["", [{"say": "on it"}]]]));
    notifying(&desk, json!({}));
    let replies = "cat > prompt; desk channels post $DESK_CHANNEL understood";
    desk.ok(&["sessions", "add", "Night Shift", "--exec", replies]);
    let _server = desk.serve();
    desk.run(&["tell", "bot", "nobody", "text"])
        .fails(1, "no session nobody");
    desk.run(&["tell", "only text"]).fails(2, "name");
    assert_eq!(desk.ok(&["channels", "list"]), "");

    assert_eq!(
        desk.ok(&["tell", "--all", "wrap", "up"]),
        "told Night Shift in #dm-night-shift\ntold bot in #dm-bot\n"
    );
    wait_until("both replies", || notified(&desk) == ["reply", "reply"]);
    let texts: Vec<Value> = desk
        .json(&["channels", "inbox"])
        .iter()
        .map(|it| it["text"].clone())
        .collect();
    assert_eq!(texts, ["@bot: on it", "@night-shift: understood"]);
    assert_has(&read(desk.path("prompt")), "@human wrote: wrap up");
    assert_has(&desk.agent_prompts()[0], "wrap up");

    desk.shell(desk.inbox()[0]["command"].as_str().unwrap())
        .ok();
    assert_eq!(desk.inbox().len(), 1);
    desk.ok(&["tell", "bot", "@night-shift is not here"]);
    wait_until("another reply", || desk.inbox().len() == 2);
    desk.ta(&["agent", "delete", "bot", "--yes"]).ok();
    assert_has(&desk.ok(&["channels", "read", "dm-bot"]), "on it");
}

#[test]
fn tell_starts_a_server_and_keeps_out_of_a_channel_that_has_its_name() {
    let desk = Desk::with_agent(json!([]));
    desk.ok(&["channels", "create", "dm-bot"]);
    assert_has(&desk.ok(&["tell", "bot", "hello"]), "in #dm-bot-");
    assert_eq!(desk.wait_for_item("reply")["text"], "@bot: echo: hello");
    desk.ok(&["serve", "--stop"]);
}

#[test]
fn one_read_catches_up_on_every_channel_and_shows_reactions() {
    let desk = Desk::with_members(&["ci"]);
    desk.ok(&["channels", "create", "web"]);
    let parent = desk.post(&["--as", "ci", "one"]);
    desk.post(&["--as", "ci", "--thread", &parent, "two"]);
    desk.ok(&["channels", "post", "web", "--join", "--as", "cron", "three"]);
    desk.ok(&["channels", "react", "ops", &parent, "done"]);
    let bodies = |more: &[&str]| {
        let all = desk.json(&[&["channels", "read", "--all"], more].concat());
        Value::from_iter(
            all.iter()
                .filter(|it| it["author"] != "desk")
                .map(|it| it["body"].clone()),
        )
    };
    assert_eq!(bodies(&["--since", "1h"]), json!(["one", "two", "three"]));
    assert_eq!(
        bodies(&["--unread", "--as", "cron"]),
        json!([]),
        "it is in only one of them"
    );
    assert_eq!(
        [bodies(&["--unread"]), bodies(&["--unread"])],
        [json!(["one", "two", "three"]), json!([])]
    );
    assert_has(
        &desk.ok(&["channels", "read", "--all", "--since", "1h"]),
        "(in #web)",
    );
    desk.run(&["channels", "read", "--all"])
        .fails(2, "--unread or --since");

    assert_eq!(
        desk.messages(&[])[0]["reactions"],
        json!([{"kind": "done", "author": "human"}])
    );
    assert_has(
        &desk.ok(&["channels", "read", "ops", "--last", "1"]),
        "(reactions: done @human)",
    );
}

#[test]
fn each_cause_is_in_the_inbox_until_it_is_dealt_with_and_is_notified_once() {
    let rules = json!([
        ["deploy", [{"permit": call("1", "execute", json!({"command": "make deploy"}))}]],
        ["crash", [{"shell": "[ -e mended ] || kill $PPID"}, {"say": "fine"}]],
        says("a", "@b"),
        says("b", "@a"),
    ]);
    let desk = Desk::with_team(&["a", "b"], rules);
    notifying(&desk, json!({"permissionTimeout": 3}));
    let server = desk.serve();
    let mut kinds: Vec<&str> = Vec::new();
    for (question, causes) in [
        ("go", &["hold"][..]),
        ("crash", &["failure"]),
        ("deploy", &["permission", "expired"]),
    ] {
        desk.round(&[question]);
        kinds.extend(causes);
        wait_until(question, || notified(&desk) == kinds);
    }
    server.stop();
    assert_eq!(desk.run(&["doctor"]).code, 1);
    let _server = desk.serve();
    let items = desk.inbox();
    assert_eq!(
        Vec::from_iter(items.iter().map(|it| &it["kind"])),
        ["hold", "failure", "expired"]
    );

    desk.touch("work/mended");
    desk.shell(items[1]["command"].as_str().unwrap()).ok();
    wait_until("the retry", || desk.history().contains(&"a: fine".into()));
    desk.ok(&[
        "channels",
        "inbox",
        "--dismiss",
        items[2]["id"].as_str().unwrap(),
    ]);
    desk.ok(&["channels", "continue", "ops", "--drop"]);
    assert_eq!((desk.inbox(), desk.run(&["doctor"]).code), (vec![], 0));
    desk.post(&["--as", "a", "@human a last cause"]);
    wait_until("its notice", || {
        notified(&desk).last().unwrap() == "mention"
    });
    assert_eq!(notified(&desk).len(), 5);
}

#[test]
fn a_failure_also_leaves_by_a_reaction_or_a_new_word_to_its_agent() {
    let desk = Desk::with_team(&["a"], json!([["fail", []]]));
    let _server = desk.serve();
    desk.round(&["fail"]);
    desk.round(&["something else, which names nobody"]);
    let id = desk.wait_for_item("failure")["id"]
        .as_str()
        .unwrap()
        .to_owned();
    desk.ok(&["channels", "react", "ops", &id, "done"]);
    assert!(desk.inbox().is_empty());
    desk.round(&["fail"]);
    desk.wait_for_item("failure");
    desk.round(&["@a never mind"]);
    assert!(desk.inbox().is_empty());
}

#[test]
fn a_request_that_expires_in_a_direct_question_is_in_the_inbox() {
    let desk = Desk::with_agent(
        json!([["deploy", [{"permit": call("1", "execute", json!({"command": "make"}))}]]]),
    );
    desk.settings(json!({"permissionTimeout": 0.1}));
    let _server = desk.serve();
    assert_eq!(desk.ask("deploy").code, 6);
    desk.shell(desk.wait_for_item("expired")["command"].as_str().unwrap())
        .ok();
    assert!(desk.inbox().is_empty());
}

#[test]
#[ignore = "needs tmux"]
fn a_terminal_at_a_dialog_is_in_the_inbox_though_nothing_waits_for_it() {
    let desk = Desk::with_script(json!({}));
    notifying(&desk, json!({}));
    let tmux = Tmux::default_of(&desk);
    let program = "print('Allow it? [y/n] ', end='', flush=True); input(); print('ok'); input()";
    let _server = desk.serve();
    desk.ok(&["run", "asker", "--detach", "--", "python3", "-c", program]);
    assert_has(
        desk.wait_for_item("dialog")["command"].as_str().unwrap(),
        "attach -t %",
    );
    desk.wait_for_row("asker", "needs-you");
    wait_until("the notice", || notified(&desk) == ["dialog"]);
    let stop = desk.run(&["stop", "asker"]);
    assert_has(&stop.stderr, "dialog");
    desk.ok(&["resume", "asker"]);

    tmux.run(&["send-keys", "-t", "=asker:", "y", "Enter"]);
    desk.wait_for_row("asker", "idle");
    assert_eq!((desk.inbox(), notified(&desk).len()), (vec![], 1));
}

#[test]
fn a_removed_session_and_a_destroyed_channel_leave_nothing_waiting() {
    for is_served in [true, false] {
        let desk = Desk::with_team(&["a", "b"], json!([says("a", "@b"), says("b", "@a")]));
        desk.ok(&["channels", "create", "web"]);
        desk.add_recorder("bot");
        desk.ok(&["members", "add", "web", "bot"]);
        desk.post(&["go"]);
        desk.drain();
        desk.ok(&["stop", "--all"]);
        desk.post(&["@a waits"]);
        desk.ok(&["channels", "post", "web", "@bot waits"]);
        desk.drain();
        let server = is_served.then(|| desk.serve());
        assert_eq!(desk.inbox().len(), 3);
        desk.ok(&["channels", "destroy", "ops", "--yes"]);
        desk.ok(&["sessions", "remove", "bot"]);
        assert_eq!(
            (desk.inbox(), desk.ok(&["engine", "queue"])),
            (vec![], String::new())
        );
        assert_has(
            &desk.run(&["channels", "post", "web", "@bot later"]).stderr,
            "has no session",
        );
        server.into_iter().for_each(|server| server.stop());
        desk.drain();
        assert!(desk.inbox().is_empty());

        desk.take_prompts("bot");
        desk.add_recorder("bot");
        desk.drain();
        assert_has(&desk.prompts("bot").concat(), "messages for you are unread");
    }
}
