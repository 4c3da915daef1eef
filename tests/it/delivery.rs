//! From a post to a session's prompt.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::concurrent_writes::told;
use crate::support::{
    DESK, Desk, append, assert_has, block, is_running, read, wait_for, wait_until, wait_up_to,
};

const TEAM: [&str; 3] = ["alpha", "beta", "gamma"];

/// Posts, and returns who is woken.
fn woken(desk: &Desk, args: &[&str]) -> Vec<&'static str> {
    desk.post(args);
    desk.drain();
    TEAM.into_iter()
        .filter(|name| !desk.take_prompts(name).is_empty())
        .collect()
}

#[test]
fn mentions_decide_who_is_woken() {
    let desk = Desk::with_recorders(&TEAM);
    assert_eq!(woken(&desk, &["@Alpha cc @asher"]), ["alpha"]);
    assert_eq!(woken(&desk, &["no mention"]), TEAM);
    assert_eq!(woken(&desk, &["@asher and `@alpha`"]), TEAM);
    assert_eq!(
        woken(&desk, &["--as", "alpha", "@channel @beta"]),
        ["beta", "gamma"]
    );
    assert_eq!(
        woken(&desk, &["--as", "alpha", "I am @alpha"]),
        ["beta", "gamma"]
    );
    assert_eq!(woken(&desk, &["--as", "alpha", "@human look"]), [""; 0]);
    assert_eq!(woken(&desk, &["@human the build failed"]), [""; 0]);
    let parent = desk.post(&["--as", "alpha", "@human parent"]);
    assert_eq!(
        woken(&desk, &["--thread", &parent, "@channel reply"]),
        ["alpha"]
    );
    assert_eq!(
        woken(&desk, &["--thread", &parent, "--as", "alpha", "@beta"]),
        ["beta"]
    );
    desk.ok(&["members", "set", "ops", "gamma", "--supervisor"]);
    assert_eq!(woken(&desk, &["--as", "alpha", "@human look"]), ["gamma"]);
    desk.ok(&["members", "mute", "ops", "beta", "gamma"]);
    assert_eq!(woken(&desk, &["@beta"]), [""; 0]);
    desk.ok(&["members", "unmute", "ops", "beta"]);
    assert_eq!(woken(&desk, &["@channel"]), ["alpha", "beta"]);
}

#[test]
fn lead_routing_wakes_the_first_unmuted_member() {
    let desk = Desk::with_recorders(&TEAM);
    desk.ok(&["channels", "set", "ops", "--routing", "lead"]);
    assert_eq!(woken(&desk, &["@asher hello"]), ["alpha"]);
    assert_eq!(woken(&desk, &["--as", "beta", "done"]), [""; 0]);
    desk.ok(&["members", "lead", "ops", "gamma"]);
    assert_eq!(woken(&desk, &["hello"]), ["gamma"]);
    desk.ok(&["members", "mute", "ops", "gamma"]);
    assert_eq!(woken(&desk, &["hello"]), ["alpha"]);
}

#[test]
fn a_notice_is_short_holds_no_body_and_its_commands_work() {
    let desk = Desk::with_recorders(&["alpha"]);
    let parent = desk.post(&["@alpha the secret plan"]);
    desk.drain();
    let notice = desk.take_prompts("alpha").remove(0);
    assert!(notice.starts_with(&format!(
        "[#ops] New message from @human ({parent}) — you are @alpha.\n"
    )));
    assert_has(&notice, desk.file("ops/root.md").to_str().unwrap());
    assert!(!notice.contains("secret") && notice.len() < 500, "{notice}");

    desk.post(&["--thread", &parent, "@alpha in the thread"]);
    desk.drain();
    let notice = desk.take_prompts("alpha").remove(0);
    assert!(notice.len() < 500, "{notice}");
    let lines: Vec<&str> = notice.lines().collect();
    let command = |line: &str| line[line.find("desk channels").unwrap()..].to_owned();
    assert_has(&desk.shell(&command(lines[1])).ok(), "in the thread");
    desk.shell(&format!(
        "{} <<'EOF'\n`id` $(date) \"it's\"\nEOF",
        command(lines[2])
    ))
    .ok();
    assert_eq!(
        desk.bodies(&[&parent, "--last", "1"]),
        ["`id` $(date) \"it's\""]
    );
}

#[test]
fn prompts_name_a_home_that_is_not_the_default() {
    let desk = Desk::new();
    let run = |args: &[&str]| desk.ok(&[args, &["--home", "it's mine"]].concat());
    run(&["channels", "create", "ops"]);
    run(&[
        "sessions",
        "add",
        "alpha",
        "--exec",
        &desk.recorder("alpha"),
    ]);
    run(&["members", "add", "ops", "alpha"]);
    run(&["channels", "post", "ops", "over here"]);
    run(&["serve", "--port", "0", "--until-idle"]);
    let notice = desk.wait_for_prompt("alpha", "Read: ");
    assert_has(
        &desk
            .shell(
                notice
                    .lines()
                    .nth(1)
                    .unwrap()
                    .strip_prefix("1) Read: ")
                    .unwrap(),
            )
            .ok(),
        "over here",
    );
}

#[test]
fn a_newcomer_is_briefed_once_and_told_only_of_later_messages() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.post(&["before"]);
    desk.add_recorder("beta");
    desk.ok(&["members", "add", "ops", "beta", "--role", "Owns the tests"]);
    let after = desk.post(&["after"]);
    desk.drain();
    desk.drain();
    let prompts = desk.prompts("beta");
    assert_eq!((prompts.len(), told(&prompts)), (2, 1));
    for part in [
        "@beta",
        "@alpha",
        "Keep it running",
        "Owns the tests",
        "absolute path",
        "--unread",
    ] {
        assert_has(&prompts[0], part);
    }
    assert_has(&prompts[1], &after);
    assert_eq!(
        told(&desk.prompts("alpha")),
        2,
        "the join note wakes nobody"
    );
}

#[test]
fn a_command_gets_its_environment() {
    let desk = Desk::with_members(&[]);
    let script = r#"echo "$DESK_HOME $DESK_SESSION_ID $DESK_CHANNEL $DESK_MESSAGE_ID" >> env.log"#;
    desk.ok(&["sessions", "add", "bot", "--exec", script]);
    desk.ok(&["members", "add", "ops", "bot"]);
    let id = desk.post(&["one"]);
    desk.run_with(
        &[("DESK_CHANNEL", "stale")],
        &["serve", "--port", "0", "--until-idle"],
    )
    .ok();
    let home = desk.home();
    assert_eq!(
        read(desk.path("env.log")),
        format!("{0} bot  \n{0} bot ops {id}\n", home.display())
    );
}

#[test]
fn posts_while_the_server_is_down_arrive_once() {
    let desk = Desk::with_recorders(&["alpha"]);
    let first = desk.post(&["one"]);
    let reply = desk.post(&["--thread", &first, "@alpha two"]);
    append(
        &desk.file("ops/root.md"),
        block("msg-outside", "script", "three").repeat(2),
    );
    let server = desk.serve();
    let digest = desk.wait_for_prompt("alpha", "[desk channels] 3 messages");
    for part in [
        &first,
        &reply,
        "msg-outside",
        "@script (1)",
        "--unread --as alpha",
    ] {
        assert_has(&digest, part);
    }
    server.stop();
    desk.ok(&[
        "channels",
        "edit",
        "ops",
        "--message",
        &first,
        "@alpha edits wake nobody",
    ]);
    desk.drain();
    assert_eq!(desk.prompts("alpha").len(), 1);
}

#[test]
fn a_paused_backlog_survives_a_kill_and_arrives_as_one_digest() {
    let desk = Desk::with_members(&[]);
    desk.ok(&["channels", "create", "quiet"]);
    desk.add_recorder("alpha");
    let server = desk.serve();
    desk.ok(&["engine", "pause", "alpha", "--reason", "typing"]);
    desk.ok(&["members", "add", "ops", "alpha"]);
    for n in 0..120 {
        desk.post(&[&n.to_string()]);
    }
    assert_eq!(
        desk.wait_for_state("alpha", "paused", 121)["reason"],
        "typing"
    );
    assert!(desk.file("_engine/queue/alpha").read_dir().unwrap().count() <= 52);
    drop(server);
    let _server = desk.serve();
    desk.wait_for_state("alpha", "paused", 121);
    assert_eq!(desk.prompts("alpha").len(), 0);
    desk.ok(&["engine", "resume", "alpha"]);
    desk.wait_for_state("alpha", "ready", 0);
    let prompts = desk.prompts("alpha");
    assert_eq!(prompts.len(), 2);
    assert_has(&prompts[0], "Rules of the room");
    assert!(
        prompts[1].starts_with("[desk channels] 120 messages") && prompts[1].len() < 700,
        "{}",
        prompts[1]
    );
}

#[test]
fn a_flood_does_not_push_out_another_channels_only_message() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.ok(&["channels", "create", "aside"]);
    desk.ok(&["members", "add", "aside", "alpha"]);
    let only = desk.ok(&["channels", "post", "aside", "the only one"]);
    append(
        &desk.file("ops/root.md"),
        (0..10_000)
            .map(|n| block(&format!("msg-{n}"), "ci", "x"))
            .collect::<String>(),
    );
    desk.drain();
    assert_has(
        &desk.wait_for_prompt("alpha", "[desk channels] 10001 messages"),
        only.trim(),
    );
}

#[test]
fn steady_appends_and_new_channels_are_not_left_to_the_sweep() {
    let desk = Desk::with_recorders(&["alpha"]);
    let create = |name: &str| {
        desk.ok(&["channels", "create", name]);
        desk.ok(&["members", "add", name, "alpha"]);
    };
    let _server = std::thread::scope(|scope| {
        scope.spawn(|| create("racing"));
        desk.serve()
    });
    create("later");
    for channel in ["racing", "later"] {
        append(
            &desk.file(&format!("{channel}/root.md")),
            block(&format!("msg-{channel}"), "ci", "hi"),
        );
        desk.wait_for_prompt("alpha", &format!("msg-{channel}"));
    }
    // The appends never pause, so a watcher that waited for quiet would deliver nothing.
    let mut sent = 0;
    wait_until("deliveries amid appends", || {
        sent += 1;
        append(
            &desk.file("ops/root.md"),
            block(&format!("msg-{sent}"), "ci", "tick"),
        );
        told(&desk.prompts("alpha")) > 20
    });
}

#[test]
fn a_mistyped_mention_goes_to_everyone_and_is_pointed_out() {
    let desk = Desk::with_recorders(&["reviewer", "alpha"]);
    let post = desk.run(&["channels", "post", "ops", "@reviwer look, cc @asher"]);
    assert_has(&post.stderr, "did you mean @reviewer?");
    assert!(!post.stderr.contains("asher"));
    desk.drain();
    assert_eq!(
        [
            told(&desk.prompts("reviewer")),
            told(&desk.prompts("alpha"))
        ],
        [1, 1]
    );
}

#[test]
fn a_failing_command_keeps_its_queue_and_delays_no_other() {
    let desk = Desk::with_recorders(&["alpha", "beta"]);
    let flaky = format!(
        "[ -e mended ] || {{ echo 'no route' >&2; exit 7; }}; {}",
        desk.recorder("alpha")
    );
    desk.ok(&["sessions", "add", "alpha", "--replace", "--exec", &flaky]);
    let _server = desk.serve();
    let id = desk.post(&["hello"]);
    assert_eq!(
        desk.wait_for_state("alpha", "retrying", 1)["reason"],
        "the command exited with status 7: no route"
    );
    desk.wait_for_prompt("beta", &id);
    desk.write(desk.path("mended"), "");
    desk.wait_for_state("alpha", "ready", 0);
    assert_eq!(told(&desk.prompts("alpha")), 1);
    let kinds: Vec<Value> = desk
        .json(&["engine", "events", "alpha", "--last", "3"])
        .iter()
        .map(|e| e["kind"].clone())
        .collect();
    assert_eq!(kinds, ["queued", "retrying", "delivered"]);
}

#[test]
fn an_unknown_session_queues_as_offline_until_it_is_added() {
    let desk = Desk::with_members(&[]);
    let _server = desk.serve();
    desk.ok(&["members", "add", "ops", "alpha", "--session", "later"]);
    let id = desk.post(&["hello"]);
    assert_has(
        desk.wait_for_state("later", "offline", 2)["reason"]
            .as_str()
            .unwrap(),
        "desk sessions add later",
    );
    desk.add_recorder("later");
    desk.wait_for_prompt("later", &id);
}

#[test]
fn a_command_with_a_timeout_of_zero_is_refused() {
    let desk = Desk::new();
    let add = |timeout| {
        desk.run(&[
            "sessions",
            "add",
            "bot",
            "--exec",
            "true",
            "--timeout",
            timeout,
        ])
    };
    add("0").fails(2, "no time to run");
    add("24h").ok();
}

fn with_hanging_command(desk: &Desk, timeout: &str) {
    let script = format!(
        "[ -e mended ] || {{ sleep 300 & echo $! > child; wait; }}; {}",
        desk.recorder("alpha")
    );
    desk.ok(&[
        "sessions",
        "add",
        "alpha",
        "--replace",
        "--exec",
        &script,
        "--timeout",
        timeout,
    ]);
    desk.post(&["hello"]);
}

fn hanging_child(desk: &Desk) -> String {
    wait_for("the command", || {
        Some(read(desk.path("child"))).filter(|pid| pid.ends_with('\n'))
    })
}

#[test]
fn no_command_outlives_a_killed_server_and_its_delivery_is_repeated() {
    let desk = Desk::with_recorders(&["alpha"]);
    with_hanging_command(&desk, "10m");
    let server = desk.serve();
    let child = hanging_child(&desk);
    assert!(is_running(&child));
    drop(server);
    wait_until("its child to be killed", || !is_running(&child));
    desk.write(desk.path("mended"), "");
    desk.drain();
    assert_eq!(told(&desk.prompts("alpha")), 1);
}

#[test]
fn a_server_whose_program_is_replaced_still_leaves_no_command_behind() {
    let desk = Desk::with_recorders(&["alpha"]);
    let copy = format!("mkdir -p bin; cp {DESK} new; mv new bin/desk");
    desk.shell(&copy).ok();
    let server = desk.background("sh", &["-c", "exec bin/desk serve --port 0"]);
    wait_until("the server", || desk.run(&["engine", "status"]).code == 0);
    desk.shell(&copy).ok();
    with_hanging_command(&desk, "10m");
    let child = hanging_child(&desk);
    drop(server);
    wait_until("its child to be killed", || !is_running(&child));
}

#[test]
fn a_session_keeps_its_own_spelling_and_its_queue_whatever_the_disk_makes_of_case() {
    let desk = Desk::with_recorders(&["bot"]);
    desk.run(&["sessions", "add", "Bot", "--replace", "--exec", "true"])
        .fails(1, "named bot already");
    desk.ok(&["sessions", "remove", "BOT"]);
    desk.add_recorder("Bot");
    desk.ok(&["members", "set", "ops", "bot", "--session", "Bot"]);
    desk.ok(&["engine", "pause", "Bot"]);
    let id = desk.post(&["@bot hello"]);
    desk.drain();
    desk.ok(&["engine", "resume", "Bot"]);
    desk.drain();
    desk.wait_for_prompt("Bot", &id);
}

#[test]
fn a_command_that_hangs_is_ended_and_sent_again_only_when_asked() {
    let desk = Desk::with_recorders(&["alpha"]);
    with_hanging_command(&desk, "2s");
    let _server = desk.serve();
    wait_up_to(Duration::from_secs(60), "send-failed", || {
        let events = read(desk.file("_engine/events.jsonl"));
        events.contains("send-failed").then_some(())
    });
    wait_until("its child to be killed", || {
        !is_running(&read(desk.path("child")))
    });
    desk.write(desk.path("mended"), "");
    let next = desk.post(&["next"]);
    desk.wait_for_prompt("alpha", &next);
    desk.wait_for_state("alpha", "send-failed", 1);
    desk.ok(&["engine", "deliver", "alpha"]);
    desk.wait_for_state("alpha", "ready", 0);
    assert_eq!(desk.prompts("alpha").len(), 2);
}

#[test]
fn a_prompt_that_waited_ten_minutes_says_so() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.ok(&["engine", "pause", "alpha"]);
    let id = desk.post(&["hello"]);
    desk.drain();
    assert_has(&desk.run(&["engine", "status"]).stdout, "alpha\tpaused\t1");
    let path = desk.file("_engine/queue/alpha/0000000001.json");
    let mut record: Value = serde_json::from_str(&read(&path)).unwrap();
    assert!(
        !record.to_string().contains("hello"),
        "records hold no text"
    );
    record["queuedAt"] = json!(
        jiff::Timestamp::now()
            .checked_sub(Duration::from_secs(11 * 60))
            .unwrap()
    );
    fs::write(path, record.to_string()).unwrap();
    desk.ok(&["engine", "resume", "alpha"]);
    desk.drain();
    assert!(
        desk.wait_for_prompt("alpha", &id)
            .starts_with("[desk] Delayed delivery: this waited 11 minutes.")
    );
}

#[test]
fn nobody_is_woken_for_what_is_read_deleted_or_destroyed() {
    let desk = Desk::with_recorders(&["alpha"]);
    let while_paused = |change: &dyn Fn(&str)| {
        desk.ok(&["engine", "pause", "alpha"]);
        let id = desk.post(&["hello"]);
        desk.drain();
        change(&id);
        desk.ok(&["engine", "resume", "alpha"]);
        desk.drain();
        assert_eq!(told(&desk.take_prompts("alpha")), 0);
    };
    while_paused(&|_| drop(desk.bodies(&["--unread", "--as", "alpha"])));
    while_paused(&|id| drop(desk.ok(&["channels", "delete", "ops", "--message", id])));
    while_paused(&|_| {
        desk.ok(&["channels", "destroy", "ops", "--yes"]);
        desk.ok(&["channels", "create", "ops"]);
        desk.ok(&["members", "add", "ops", "alpha"]);
    });
    let id = desk.post(&["to the new channel"]);
    desk.drain();
    desk.wait_for_prompt("alpha", &id);
}

#[test]
fn a_conversation_replaced_by_an_editor_replays_nothing_and_misses_nothing() {
    let desk = Desk::with_recorders(&["alpha"]);
    let root = desk.file("ops/root.md");
    let [one, two, three] = ["msg-1", "msg-2", "msg-3"].map(|id| block(id, "ci", "x"));
    append(&root, one.clone() + &two);
    desk.drain();
    desk.take_prompts("alpha");
    for content in [
        String::new(),
        format!("# ops\n{three}{two}{one}").replace('\n', "\r\n"),
    ] {
        fs::write(&root, content).unwrap();
        desk.drain();
    }
    assert_eq!(told(&desk.prompts("alpha")), 1);
    desk.wait_for_prompt("alpha", "(msg-3)");
}

#[test]
fn a_message_edited_before_delivery_goes_to_its_first_recipients() {
    let desk = Desk::with_recorders(&TEAM);
    let id = desk.post(&["@alpha do it"]);
    for body in ["@beta do it", "done, thanks"] {
        desk.ok(&["channels", "edit", "ops", "--message", &id, body]);
    }
    assert_eq!(woken(&desk, &["@human over"]), ["alpha"]);
}

#[test]
fn deleting_both_ends_of_a_count_keeps_what_lies_between() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.ok(&["engine", "pause", "alpha"]);
    append(
        &desk.file("ops/root.md"),
        (0..55)
            .map(|n| block(&format!("msg-{n}"), "ci", "x"))
            .collect::<String>(),
    );
    desk.drain();
    for id in ["msg-0", "msg-4"] {
        desk.ok(&["channels", "delete", "ops", "--message", id]);
    }
    desk.ok(&["engine", "resume", "alpha"]);
    desk.drain();
    assert!(told(&desk.prompts("alpha")) >= 53);
}

#[test]
fn what_a_command_leaves_in_the_background_outlives_the_server() {
    let desk = Desk::with_members(&[]);
    let script = "(until [ -e go ] || [ ! -d .config ]; do sleep 0.02; done; echo progress >&2; touch done) &";
    desk.ok(&["sessions", "add", "bot", "--exec", script]);
    desk.ok(&["members", "add", "ops", "bot"]);
    desk.drain();
    desk.write(desk.path("go"), "");
    wait_until("the background job", || desk.path("done").exists());
}

#[test]
#[ignore = "takes 35 s"]
fn a_command_may_work_for_over_half_a_minute() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.ok(&[
        "sessions",
        "add",
        "alpha",
        "--replace",
        "--exec",
        "sleep 33; echo end >> log",
    ]);
    desk.post(&["deploy"]);
    desk.drain();
    assert_eq!(read(desk.path("log")), "end\n");
}

#[test]
fn a_command_learns_every_id_even_of_a_folded_backlog() {
    let desk = Desk::with_recorders(&["alpha", "beta"]);
    desk.ok(&[
        "sessions",
        "add",
        "alpha",
        "--replace",
        "--exec",
        "echo $DESK_MESSAGE_IDS >> ids",
    ]);
    let first = desk.post(&["@alpha one"]);
    desk.drain();
    let mut ids = Vec::new();
    for number in 0..60 {
        ids.push(desk.post(&["@alpha more"]));
        if number == 3 {
            desk.post(&["@beta not for alpha"]);
        }
    }
    desk.drain();
    assert_eq!(
        read(desk.path("ids")),
        format!("{first}\n{}\n", ids.join(" "))
    );
}

#[test]
fn a_new_goal_or_role_is_briefed_with_the_next_notice() {
    let desk = Desk::with_recorders(&["alpha"]);
    for (change, fact) in [
        (
            &["channels", "set", "ops", "--goal", "Ship on Friday"][..],
            "Goal: Ship on Friday",
        ),
        (
            &["members", "set", "ops", "alpha", "--role", "Tester"],
            "Your role: Tester",
        ),
    ] {
        desk.ok(change);
        desk.drain();
        assert_eq!(desk.take_prompts("alpha"), [""; 0]);
        for is_briefed in [true, false] {
            let id = desk.post(&["@alpha hello"]);
            desk.drain();
            let [prompt] = desk.take_prompts("alpha").try_into().unwrap();
            assert!(prompt.starts_with(&format!("[#ops] New message from @human ({id})")));
            assert_eq!(prompt.contains(fact), is_briefed);
        }
    }
}
