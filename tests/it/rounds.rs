//! Rounds go by cause: what continues one, what starts one, and what a person does with a hold.

use serde_json::json;

use crate::concurrent_writes::told;
use crate::limits::notes;
use crate::support::scripted::says;
use crate::support::{DESK, Desk, TA, append, assert_has, block, read, wait_until};

fn set(desk: &Desk, flags: &[&str]) {
    desk.ok(&[&["channels", "set", "ops"], flags].concat());
}

fn turns(desk: &Desk) -> usize {
    desk.agent_prompts().len()
}

#[test]
fn slow_agents_are_held_as_soon_as_quick_ones() {
    let slowly =
        |name: &str, other| json!([format!("role-{name}"), [{"until": "go"}, {"say": other}]]);
    let desk = Desk::with_team(&["a", "b"], json!([slowly("a", "@b"), slowly("b", "@a")]));
    set(&desk, &["--routing", "everyone"]);
    let _server = desk.serve();
    desk.post(&["@a go"]);
    wait_until("the first turn", || turns(&desk) == 1);
    desk.sql("UPDATE wakes SET at = 0; UPDATE causes SET at = 0");
    desk.touch("work/go");
    let item = desk.wait_for_item("hold");
    assert_has(
        item["text"].as_str().unwrap(),
        "loop limit of 30 wake-ups (--loop-limit)",
    );
    assert_eq!(
        (turns(&desk), &item["command"]),
        (30, &json!("desk channels continue ops"))
    );
}

#[test]
fn a_session_that_was_woken_a_year_ago_still_continues_that_round() {
    let desk = Desk::with_recorders(&["a", "b"]);
    set(&desk, &["--loop-limit", "2"]);
    desk.post(&["@a go"]);
    desk.drain();
    desk.sql("UPDATE wakes SET at = 0; UPDATE causes SET at = 0");
    (0..2).for_each(|_| _ = desk.post(&["--as", "a", "@b"]));
    desk.drain();
    assert_eq!((told(&desk.prompts("b")), desk.inbox().len()), (1, 1));
}

/// A script that answers each message that `wait` gives it.
fn bot(desk: &Desk, name: &str, answer: &str) -> crate::support::scripted::Background {
    let script = format!(
        "while desk channels wait ops --as {name} --timeout 30; do desk channels post ops --as {name} '{answer}'; done"
    );
    let bot = desk.background("sh", &["-c", &script]);
    desk.wait_for_row(name, "idle");
    bot
}

#[test]
fn a_script_that_waits_and_an_agent_are_held_under_either_routing() {
    for (routing, expected) in [("lead", 2), ("everyone", 15)] {
        let desk = Desk::with_team(&["coder"], json!([says("coder", "@ci run the tests")]));
        set(&desk, &["--routing", routing]);
        desk.ok(&["members", "add", "ops", "ci"]);
        let _server = desk.serve();
        let _bot = bot(&desk, "ci", "@coder they fail");
        desk.post(&["@coder fix them"]);
        wait_until("the note", || notes(&desk).len() == 1);
        assert_eq!(turns(&desk), expected, "{routing}");
    }
}

#[test]
fn a_script_that_waits_in_one_channel_and_posts_in_another_is_held() {
    let desk = Desk::with_members(&["ping", "pong"]);
    desk.ok(&["channels", "create", "far"]);
    desk.ok(&["members", "add", "far", "ping", "pong"]);
    let _server = desk.serve();
    let bridge = |name: &str, from: &str, to: &str, other: &str| {
        let wait = format!("desk channels wait {from} --as {name} --timeout 30");
        let script = format!("while {wait}; do desk channels post {to} --as {name} @{other}; done");
        let bot = desk.background("sh", &["-c", &script]);
        let is_waiting = |row: &serde_json::Value| row["name"] == name && row["state"] == "idle";
        wait_until("its wait", || {
            desk.json(&["status", from]).iter().any(is_waiting)
        });
        bot
    };
    let _bots = [
        bridge("ping", "ops", "far", "pong"),
        bridge("pong", "far", "ops", "ping"),
    ];
    desk.post(&["@ping go"]);
    assert_has(
        desk.wait_for_item("hold")["text"].as_str().unwrap(),
        "30 wake-ups",
    );
}

#[test]
fn wake_ups_in_another_channel_are_no_answers_of_a_team() {
    let desk = Desk::with_team(&["a"], json!([]));
    set(&desk, &["--max-answers", "1"]);
    desk.ok(&["channels", "create", "far"]);
    desk.add_recorder("lead");
    desk.ok(&["members", "add", "far", "lead"]);
    desk.ok(&["members", "add", "ops", "lead"]);
    desk.ok(&["channels", "post", "far", "@lead go"]);
    desk.drain();
    desk.post(&["--as", "lead", "@a build it"]);
    desk.drain();
    assert_eq!(turns(&desk), 1);
}

#[test]
fn a_script_cannot_undo_a_drop_by_asking_again() {
    let desk = Desk::with_team(&["a", "b"], json!([]));
    set(&desk, &["--max-answers", "1"]);
    let _server = desk.serve();
    let ask = || {
        desk.run(&[
            "channels", "ask", "ops", "--join", "--as", "ci", "--key", "k", "@a @b",
        ])
    };
    ask().fails(6, "not asked: @b");
    desk.ok(&["channels", "continue", "ops", "--drop"]);
    ask().fails(6, "dropped");
    assert_eq!(turns(&desk), 1);
}

#[test]
fn two_scripts_that_wait_for_each_other_are_held_and_continued() {
    let desk = Desk::with_members(&["ping", "pong"]);
    set(&desk, &["--loop-limit", "4"]);
    let _server = desk.serve();
    let _bots = [bot(&desk, "ping", "@pong"), bot(&desk, "pong", "@ping")];
    desk.post(&["@ping go"]);
    wait_until("the note", || notes(&desk).len() == 1);
    assert_eq!(
        (desk.bodies(&[]).len(), &desk.row("ping")["state"]),
        (5, &json!("held"))
    );
    desk.ok(&["channels", "continue", "ops"]);
    wait_until("the next note", || notes(&desk).len() == 2);
    assert_eq!(desk.bodies(&[]).len(), 9);
}

#[test]
fn only_the_round_that_reached_its_limit_is_held_and_its_author_is_told() {
    let desk = Desk::with_recorders(&["worker", "listener"]);
    let _server = desk.serve();
    desk.post(&["@worker go"]);
    desk.wait_for_prompt("worker", "New message");
    let progress = |_| {
        desk.run(&[
            "--json",
            "channels",
            "post",
            "ops",
            "--as",
            "worker",
            "@listener progress",
        ])
    };
    let posts: Vec<_> = (0..32).map(progress).collect();
    let warned: Vec<bool> = posts
        .iter()
        .map(|post| post.stderr.contains("held for @listener"))
        .collect();
    assert_eq!(warned, [vec![false; 29], vec![true; 3]].concat());
    assert_has(&posts[31].stdout, r#""wakes":[],"held":["listener"]"#);

    let alert = desk.post(&["--join", "--as", "cron", "@listener the disk is full"]);
    desk.wait_for_prompt("listener", &alert);
    let items = desk.inbox();
    assert_eq!((items.len(), &items[0]["count"]), (1, &json!(3)));
    assert_eq!(told(&desk.prompts("listener")), 30);
}

fn review_team() -> Desk {
    let rules = json!([
        says("lead", "@coder build"),
        says("coder", "@reviewer look"),
        says("reviewer", "@coder again")
    ]);
    Desk::with_team(&["lead", "coder", "reviewer"], rules)
}

#[test]
fn continue_makes_the_very_hand_off_that_was_held() {
    let desk = review_team();
    let server = desk.serve();
    let (code, round) = desk.round(&["go"]);
    assert_eq!((code, round.len()), (0, 5));
    assert_has(&round[4], "`desk channels continue ops`");
    let item = desk.wait_for_item("hold");
    assert_has(
        &desk.ok(&["channels", "status", "ops", item["id"].as_str().unwrap()]),
        "held",
    );
    assert_eq!(desk.row("reviewer")["state"], "held");
    assert_has(&desk.run(&["doctor"]).stdout, "not asked: @reviewer");
    server.stop();

    let _server = desk.serve();
    assert_has(
        &desk.ok(&["channels", "continue", "ops"]),
        "handed to @reviewer",
    );
    wait_until("the second note", || notes(&desk).len() == 2);
    let authors: String = desk.history().iter().map(|line| &line[..1]).collect();
    assert_eq!(
        authors, "hlcrcdrcrcd",
        "the fresh allowance is four answers too"
    );
    assert!(desk.status("reviewer")["lastReleaseAt"].is_string());
    assert_has(&desk.ok(&["engine", "events", "reviewer"]), "released");

    assert_has(
        &desk.ok(&["channels", "continue", "ops", "--drop"]),
        "dropped for @reviewer",
    );
    assert_eq!(
        (desk.inbox(), desk.ok(&["channels", "continue", "ops"])),
        (vec![], String::new())
    );
    assert_eq!(
        (turns(&desk), &desk.row("reviewer")["state"]),
        (8, &json!("idle"))
    );
}

#[test]
fn continue_needs_no_running_server() {
    let desk = review_team();
    desk.post(&["go"]);
    desk.drain();
    desk.ok(&["channels", "continue", "ops"]);
    wait_until("the second note", || notes(&desk).len() == 2);
    desk.ok(&["serve", "--stop"]);
}

#[test]
fn a_loop_through_two_channels_is_one_round() {
    let desk = Desk::with_recorders(&["a", "b"]);
    desk.ok(&["channels", "create", "other"]);
    desk.ok(&["members", "add", "other", "a", "b"]);
    desk.drain();
    for (name, post) in [("a", "other @b"), ("b", "ops @a")] {
        desk.ok(&[
            "sessions",
            "add",
            name,
            "--replace",
            "--exec",
            &format!("desk channels post {post}"),
        ]);
    }
    desk.post(&["@a go"]);
    desk.drain();
    assert_eq!((desk.bodies(&[]).len(), desk.inbox().len()), (1 + 15, 1));
}

#[test]
fn a_direct_question_starts_a_round_unless_an_agent_asks_it() {
    let handing_on =
        json!(["pass", [{"shell": "desk channels post ops --as a @b"}, {"say": "sent"}]]);
    let desk = Desk::with_team(&["a", "b"], json!([handing_on, says("b", "done")]));
    let _server = desk.serve();
    (0..3).for_each(|_| _ = desk.ta(&["agent", "ask", "a", "pass"]).ok());
    wait_until("three answers", || {
        desk.history().iter().filter(|it| *it == "b: done").count() == 3
    });
    assert!(desk.inbox().is_empty());
    for _ in 0..2 {
        desk.ta_with(&[("DESK_SESSION_ID", "b")], &["agent", "ask", "a", "pass"])
            .ok();
    }
    desk.wait_for_item("hold");
}

#[test]
fn a_slow_round_is_answered_however_many_others_end_meanwhile() {
    let desk = Desk::with_team(
        &["quick", "slow"],
        json!([["role-slow", [{"until": "go"}, {"say": "at last"}]]]),
    );
    let _server = desk.serve();
    let waiting = desk.background(TA, &["channel", "post", "ops", "@slow think"]);
    waiting.wait_for_stderr("working: @slow");
    (0..33).for_each(|_| assert_eq!(desk.round(&["@quick"]).0, 0));
    desk.touch("work/go");
    assert_has(&waiting.finish().ok(), "at last");
}

#[test]
fn a_message_goes_to_those_whom_it_addressed_when_it_was_posted() {
    let desk = Desk::with_team(
        &["a", "b"],
        json!([says("a", "A"), says("b", "B"), says("c", "C")]),
    );
    desk.post(&["for the first lead"]);
    desk.ok(&["members", "lead", "ops", "b"]);
    desk.post(&["for the second"]);
    set(&desk, &["--routing", "everyone"]);
    desk.ok(&["members", "mute", "ops", "a", "b"]);
    (0..40).for_each(|_| _ = desk.post(&["--join", "--as", "nightly", "the build passed"]));
    desk.ok(&["members", "unmute", "ops", "a", "b"]);
    desk.create_agent("c", &["--role", "role-c"]);
    desk.ok(&["members", "add", "ops", "c"]);
    desk.post(&["@c welcome"]);
    desk.drain();
    let asked = |name: &str, text: &str| {
        let is_it = |it: &&String| {
            it.contains(&format!("You are @{name}"))
                && it.split("Answer this").nth(1).unwrap().lines().nth(2) == Some(text)
        };
        desk.agent_prompts().iter().filter(is_it).count()
    };
    assert_eq!(
        [
            asked("a", "for the first lead"),
            asked("b", "for the second"),
            asked("c", "@c welcome")
        ],
        [1; 3]
    );
    assert_eq!(turns(&desk), 3);
    assert!(!desk.file("ops/_intake/root.md.rosters").exists());
}

#[test]
fn an_old_history_that_is_copied_in_is_held_for_a_person() {
    let old = |author| {
        (0..50)
            .map(|n| block(&format!("msg-20260611-153012-{n}"), author, "@a old"))
            .collect::<String>()
    };
    for (author, is_replaced) in [("ci", true), ("human", false)] {
        let desk = Desk::with_team(&["a"], json!([]));
        let root = desk.file("ops/root.md");
        let start = if is_replaced {
            "# ops\n\n## Messages\n".into()
        } else {
            read(&root)
        };
        desk.write(root, start + &old(author));
        desk.drain();
        let items = desk.inbox();
        assert_eq!(
            (turns(&desk), items.len(), notes(&desk).len()),
            (0, 1, 1),
            "{author}"
        );
        assert_eq!(items[0]["count"], 50);
        desk.ok(&["channels", "continue", "ops", "--drop"]);
        desk.post(&["@a new"]);
        desk.drain();
        append(
            &desk.file("ops/root.md"),
            block("msg-wrong-clock", "ci", "@a also new"),
        );
        desk.drain();
        assert_eq!(turns(&desk), 2);
    }
}

#[test]
fn an_ask_ends_with_the_last_answer_and_names_those_who_were_not_asked() {
    let names: Vec<String> = (1..=12).map(|n| format!("a{n:02}")).collect();
    let desk = Desk::with_team(
        &Vec::from_iter(names.iter().map(String::as_str)),
        json!([["role", [{"say": "here"}]]]),
    );
    let _server = desk.serve();
    let asked = desk.run(&["channels", "ask", "ops", "--json", "@channel ready?"]);
    assert_eq!(asked.stdout.lines().count(), 8);
    asked.fails(6, "not asked: @a09 @a10 @a11 @a12");
}

#[test]
fn a_keyed_question_that_failed_is_asked_again() {
    let desk = Desk::with_team(&["a"], json!([says("a", "yes")]));
    let settings = desk.home().join("settings.json");
    desk.write(
        settings,
        json!({"agents": {"scripted": {"command": "no-such-program"}}}).to_string(),
    );
    let _server = desk.serve();
    let ask = || desk.run(&["channels", "ask", "ops", "--key", "k", "well?"]);
    for _ in 0..3 {
        ask().fails(6, "no-such-program");
    }
    assert_eq!(desk.inbox().len(), 1);
    desk.settings(json!({}));
    let answer = ask().ok();
    assert_has(&answer, "\n\nyes\n");
    assert_eq!(
        (ask().ok(), turns(&desk), desk.inbox()),
        (answer, 1, vec![])
    );
}

#[test]
fn an_agent_with_nothing_to_add_posts_nothing() {
    let desk = Desk::with_team(
        &["a", "b"],
        json!([says("a", "NO_REPLY"), says("b", "`NO_REPLY`.\n")]),
    );
    let _server = desk.serve();
    assert_eq!(desk.round(&["@channel FYI, no reply needed"]), (0, vec![]));
    assert_eq!(desk.ok(&["channels", "ask", "ops", "anything?"]), "");
    assert_eq!((desk.history().len(), desk.inbox()), (2, vec![]));
    assert_has(&desk.agent_prompts()[0], "answer only NO_REPLY");
}

#[test]
fn a_job_says_who_asked_and_how_to_report_back() {
    let desk = Desk::with_team(
        &["a", "b"],
        json!([says("a", "@b over to you"), says("b", "done")]),
    );
    desk.post(&["go"]);
    desk.drain();
    let prompts = desk.agent_prompts();
    assert_has(&prompts[0], "@human asked, and will see your answer");
    assert_has(
        &prompts[1],
        "@a asked, and hears nothing unless you mention it",
    );
}

#[test]
fn a_persons_reply_that_would_wake_nobody_wakes_the_agent_that_spoke_last() {
    let desk = Desk::with_recorders(&["a", "b"]);
    let parent = desk.post(&["@human notes on the release"]);
    let reply = |more: &[&str]| {
        desk.json(&[&["channels", "post", "ops", "--thread", &parent], more].concat())
            .remove(0)
    };
    assert_eq!(reply(&["still only notes"])["wakes"], json!([]));
    reply(&["--as", "b", "first"]);
    reply(&["--as", "a", "plan A or plan B?"]);
    let plan = reply(&["plan B"]);
    assert_eq!(
        (&plan["wakes"], &plan["warnings"]),
        (&json!(["a"]), &json!([]))
    );
    assert_eq!(reply(&["@human a note to myself"])["wakes"], json!([]));
    assert_eq!(
        reply(&["--join", "--as", "cron", "a script is no person"])["wakes"],
        json!([])
    );
    reply(&["--as", "b", "too late to count"]);
    desk.drain();
    assert_has(&desk.prompts("a").concat(), plan["id"].as_str().unwrap());
    assert_eq!(desk.prompts("b"), [""; 0]);
}

#[test]
fn mentions_are_found_as_people_write_them_and_doubtful_ones_get_a_warning() {
    let desk = Desk::with_recorders(&["alpha", "beta"]);
    let (beta, both) = (json!(["beta"]), json!(["alpha", "beta"]));
    for (body, wakes, warning) in [
        ("_@beta_ look", &beta, ""),
        ("    @beta look", &beta, ""),
        ("Done.\n\n    @beta: your turn", &beta, ""),
        ("@all look", &both, ""),
        ("@beta and @everyone", &both, ""),
        (
            "`@beta` look",
            &both,
            "@beta stands in code or a path, and is no mention, so this goes to @alpha @beta",
        ),
        (
            "@gamma look",
            &both,
            "@gamma is not a member of #ops, so this goes to @alpha @beta",
        ),
        ("@beta use `@alpha` and @types", &beta, ""),
    ] {
        let posted = desk.json(&["channels", "post", "ops", body]).remove(0);
        assert_eq!(
            (
                &posted["wakes"],
                posted["warnings"][0].as_str().unwrap_or("")
            ),
            (wakes, warning),
            "{body}"
        );
    }
}

#[test]
fn a_post_and_a_read_of_the_last_messages_open_no_database() {
    let desk = Desk::with_recorders(&["a"]);
    desk.write(
        desk.home().join("state/ledger.db"),
        "no database ".repeat(500),
    );
    std::fs::remove_file(desk.home().join("state/ledger.db-wal")).unwrap();
    desk.post(&["@a hello"]);
    let read = desk.run(&["channels", "read", "ops", "--last", "1"]);
    assert_eq!((read.code, read.stderr.as_str()), (0, ""));
    // A server that went on would lift every limit.
    let refused = desk.background(DESK, &["serve", "--port", "0"]).finish();
    assert_has(&refused.fails(1, "ledger.db"), "restore it from a backup");
    assert_has(&desk.run(&["doctor"]).stdout, "ledger.db");
}
