//! Agents stop: relay limits, the loop limit and the budget, each at its edge.

use serde_json::json;

use crate::concurrent_writes::told;
use crate::support::scripted::says;
use crate::support::{Desk, assert_has, wait_until};

/// The authors in a round, and its note if it has one.
fn authors(desk: &Desk, question: &str) -> (String, Option<String>) {
    let (code, round) = desk.round(&[question]);
    assert_eq!(code, 0, "{round:?}");
    let (mut notes, answers): (Vec<_>, Vec<_>) =
        round.iter().partition(|line| line.starts_with("desk: "));
    assert!(
        notes.len() <= 1 && notes.iter().all(|note| Some(*note) == round.last()),
        "{round:?}"
    );
    (
        answers.iter().map(|line| &line[..1]).collect(),
        notes.pop().cloned(),
    )
}

#[test]
fn three_hops() {
    let chain = json!([
        says("a", "@b"),
        says("b", "@c"),
        says("c", "@d"),
        says("d", "@e"),
        says("e", "done")
    ]);
    let desk = Desk::with_team(&["a", "b", "c", "d", "e"], chain);
    let _server = desk.serve();
    assert_eq!(authors(&desk, "@b go"), ("bcde".into(), None));
    let (answers, note) = authors(&desk, "go");
    assert_eq!(answers, "abcd");
    assert_has(&note.unwrap(), "3 hops, so @e was not asked");
    desk.ok(&["channels", "set", "ops", "--max-hops", "0"]);
    assert_eq!(
        authors(&desk, "go"),
        ("abcde".into(), None),
        "0 turns a limit off"
    );
}

#[test]
fn eight_answers() {
    let desk = Desk::with_team(
        &["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"],
        json!([["role", [{"say": "here"}]]]),
    );
    let _server = desk.serve();
    let (answers, note) = authors(&desk, "@a @b @c @d @e @f @g @h");
    assert_eq!((answers.len(), note), (8, None));
    let (answers, note) = authors(&desk, "@channel");
    assert_eq!(answers.len(), 8);
    assert_has(&note.unwrap(), "8 answers");
}

#[test]
fn two_agents_that_mention_each_other_answer_twice_each() {
    let desk = Desk::with_team(&["a", "b"], json!([says("a", "@b"), says("b", "@a")]));
    desk.ok(&["channels", "set", "ops", "--max-hops", "99"]);
    let _server = desk.serve();
    for _ in 0..2 {
        let (answers, note) = authors(&desk, "go");
        assert_eq!(answers, "abab");
        assert_has(&note.unwrap(), "2 answers from one agent");
    }
}

#[test]
fn what_an_agent_posts_during_its_turn_counts_in_that_round() {
    let poster = |name: &str, other: &str| json!([format!("role-{name}"), [{"shell": format!("ta channel post ops --as {name} @{other}")}, {"say": "sent"}]]);
    let desk = Desk::with_team(&["a", "b"], json!([poster("a", "b"), poster("b", "a")]));
    let _server = desk.serve();
    let (answers, note) = authors(&desk, "go");
    assert_eq!(
        (answers.len(), desk.agent_prompts().len(), note.is_some()),
        (8, 4, true)
    );
}

fn with_echoing_terminals(routing: &str) -> Desk {
    let desk = Desk::with_recorders(&["a", "b"]);
    desk.ok(&["channels", "set", "ops", "--routing", routing]);
    for (name, other) in [("a", "b"), ("b", "a")] {
        desk.ok(&[
            "sessions",
            "add",
            name,
            "--replace",
            "--exec",
            &format!("desk channels post ops @{other}"),
        ]);
    }
    desk.post(&["@a go"]);
    desk
}

pub fn notes(desk: &Desk) -> Vec<String> {
    desk.history()
        .into_iter()
        .filter(|line| line.starts_with("desk: "))
        .collect()
}

#[test]
fn commands_stop_at_the_loop_limit_until_the_operator_continues() {
    let desk = with_echoing_terminals("everyone");
    desk.drain();
    desk.drain();
    // Each of thirty wake-ups brought a post, and the last of those is held.
    assert_eq!((desk.bodies(&[]).len(), notes(&desk).len()), (1 + 30, 1));
    assert_has(&notes(&desk)[0], "`--loop-limit`");

    let _server = desk.serve();
    let status = desk.wait_for_state("a", "held", 0);
    assert_has(status["reason"].as_str().unwrap(), "loop limit");
    assert_eq!(status["held"], 1);
    desk.post(&["@human a post starts a round of its own, and releases nothing"]);
    desk.wait_for_state("a", "held", 0);
    desk.ok(&["channels", "continue", "ops"]);
    wait_until("the next note", || notes(&desk).len() == 2);
    assert_eq!(desk.bodies(&[]).len(), 2 + 2 * 30);
}

#[test]
fn terminals_in_a_team_stop_at_the_relay_limit() {
    let desk = with_echoing_terminals("lead");
    desk.drain();
    assert_eq!((desk.bodies(&[]).len(), notes(&desk).len()), (1 + 4, 1));
}

#[test]
fn headless_agents_stop_at_the_loop_limit() {
    let desk = Desk::with_team(&["a", "b"], json!([says("a", "@b"), says("b", "@a")]));
    desk.ok(&[
        "channels",
        "set",
        "ops",
        "--routing",
        "everyone",
        "--loop-limit",
        "5",
    ]);
    let _server = desk.serve();
    desk.ta(&["channel", "post", "ops", "@a go"])
        .fails(6, "loop limit");
    assert_eq!((desk.agent_prompts().len(), notes(&desk).len()), (5, 1));
}

#[test]
fn a_backlog_of_many_hours_is_no_loop() {
    let desk = Desk::with_recorders(&["a", "b"]);
    let hourly = |n: u32| {
        crate::support::block(&format!("msg-{n}"), "a", "@b")
            .replace("11 15:", &format!("{:02} {:02}:", 1 + n / 24, n % 24))
    };
    crate::support::append(
        &desk.file("ops/root.md"),
        (0..40).map(hourly).collect::<String>(),
    );
    desk.drain();
    assert_eq!((told(&desk.prompts("b")), notes(&desk).len()), (40, 0));
}

#[test]
fn the_budget_holds_work_with_one_note_across_restarts_until_it_is_raised() {
    // Each turn of the scripted agent takes 110 tokens.
    let desk = Desk::with_team(&["a"], json!([]));
    let set = |tokens| desk.ok(&["channels", "set", "ops", "--budget-tokens", tokens]);
    set("220");
    let server = desk.serve();
    assert_eq!([desk.round(&["one"]).0, desk.round(&["two"]).0], [0, 0]);
    assert_eq!(notes(&desk).len(), 0);
    desk.ta(&["channel", "post", "ops", "three"])
        .fails(6, "token budget");
    server.stop();
    desk.post(&["four"]);
    let _server = desk.serve();
    desk.wait_for_state("a", "held", 2);
    assert_eq!((desk.agent_prompts().len(), notes(&desk).len()), (2, 1));
    set("221");
    wait_until("one more turn", || {
        desk.history().contains(&"a: echo: three".into())
    });
    desk.wait_for_state("a", "held", 1);

    wait_until("the second note", || notes(&desk).len() == 2);
    drop(_server);
    desk.sql("UPDATE spending SET at = at - 86400 * 1000000");
    desk.drain();
    assert_eq!(desk.history().pop().unwrap(), "a: echo: four");
}

#[test]
fn an_agent_cannot_widen_its_bounds_or_post_from_outside() {
    let desk = Desk::with_team(&["a"], json!([]));
    desk.ok(&["members", "add", "ops", "cron"]);
    let inside = [("DESK_SESSION_ID", "ta.agent")];
    for verb in [["set", "a"], ["create", "b"], ["fork", "a"]] {
        desk.ta_with(
            &inside,
            &[&["agent"], &verb[..], &["--permissions", "allow"]].concat(),
        )
        .fails(1, "inside a session");
    }
    desk.run_with(&inside, &["channels", "set", "ops", "--max-hops", "99"])
        .fails(1, "inside a session");
    desk.run_with(&inside, &["channels", "post", "ops", "--as", "cron", "@a"])
        .fails(1, "cannot speak as @cron");
    desk.run_with(&inside, &["channels", "post", "ops", "hi"])
        .fails(1, "must say who");
    desk.run_with(&inside, &["channels", "set", "ops", "--goal", "New"])
        .ok();
}

#[test]
fn a_terminal_waits_for_its_part_of_a_round_and_hears_of_the_limit() {
    let desk = Desk::with_team(&["a"], json!([says("a", "yes")]));
    desk.add_recorder("term");
    desk.ok(&["members", "add", "ops", "term"]);
    let _server = desk.serve();
    for _ in 0..2 {
        assert_eq!(
            desk.round(&["--as", "term", "@a well?"]),
            (0, vec!["a: yes".into()])
        );
    }
    let (code, third) = desk.round(&["--as", "term", "@a well?"]);
    assert_eq!(code, 6);
    assert_has(&third[0], "relay limit");
    assert_eq!(
        desk.round(&["--as", "term", "@a well?"]),
        (6, vec![]),
        "one note will do"
    );
}

#[test]
fn work_that_nobody_does_is_never_a_success() {
    let desk = Desk::with_team(&["a", "b"], json!([]));
    let _server = desk.serve();
    desk.ok(&["engine", "pause", "b"]);
    desk.ta(&["agent", "rename", "b", "c"]).ok();
    assert_eq!(desk.status("c")["paused"], true);
    desk.ta(&["channel", "post", "ops", "--no-wait", "@c one"])
        .ok();
    desk.wait_for_state("c", "paused", 1);
    desk.ta(&["agent", "rename", "c", "d"]).fails(1, "has jobs");

    desk.ok(&["members", "mute", "ops", "c"]);
    desk.ok(&["engine", "resume", "c"]);
    wait_until("the note", || {
        desk.history()
            .contains(&"desk: No answer from @c: it is muted.".into())
    });
    desk.ok(&["members", "mute", "ops", "a"]);
    assert_has(
        &desk
            .ta(&["channel", "post", "ops", "hello"])
            .fails(6, "nobody was asked"),
        "is muted",
    );
}
