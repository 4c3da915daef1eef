//! Supervisors hear of members that were woken and stay silent, once, and of nothing else.

use serde_json::json;

use crate::support::scripted::says;
use crate::support::{Desk, assert_has, read, wait_until};

fn check_ins(desk: &Desk) -> Vec<String> {
    desk.history()
        .into_iter()
        .filter(|line| line.starts_with("desk: Check-in"))
        .collect()
}

fn supervise(desk: &Desk, name: &str, max_idle: &str) {
    desk.ok(&[
        "members",
        "set",
        "ops",
        name,
        "--supervisor",
        "--max-idle",
        max_idle,
    ]);
}

/// Wakes a new member that stays silent. Once its check-in has come, so has any that was due before.
fn let_time_pass(desk: &Desk, name: &str) {
    desk.add_recorder(name);
    desk.ok(&["members", "add", "ops", name]);
    desk.post(&[&format!("@{name} go")]);
    wait_until("its check-in", || {
        check_ins(desk).iter().any(|line| line.contains(name))
    });
}

#[test]
fn each_supervisor_gets_one_prompt_that_names_a_silent_member() {
    let desk = Desk::with_team(
        &["boss"],
        json!([["Check-in", [{"say": "@quiet what blocks you?"}]], says("boss", "NO_REPLY")]),
    );
    desk.ok(&["channels", "set", "ops", "--routing", "everyone"]);
    for name in ["watcher", "quiet"] {
        desk.add_recorder(name);
        desk.ok(&["members", "add", "ops", name]);
    }
    supervise(&desk, "boss", "0.3");
    supervise(&desk, "watcher", "0.3");
    assert_has(
        &read(desk.file("ops/_members/boss.md")),
        "supervisorMaxIdleMinutes: 0.005\n",
    );
    let server = desk.serve();
    assert_has(
        &desk.wait_for_prompt("watcher", "You have joined"),
        "get a check-in",
    );
    desk.post(&["@quiet build it"]);
    assert_has(
        &desk.wait_for_prompt("watcher", "Check-in"),
        "@quiet was woken",
    );
    desk.wait_for_prompt("quiet", "from @boss");
    let asked = |it: &&String| {
        it.split("Answer this")
            .nth(1)
            .unwrap()
            .lines()
            .nth(2)
            .unwrap()
            .contains("Check-in: @quiet")
    };
    let prompts = desk.agent_prompts();
    assert_has(prompts.iter().find(asked).unwrap(), "You supervise");

    server.stop();
    let _server = desk.serve();
    let_time_pass(&desk, "other");
    assert_eq!(
        check_ins(&desk).len(),
        2,
        "a nudge in the same round brings no second one"
    );
    assert_eq!(desk.agent_prompts().iter().filter(asked).count(), 1);
}

#[test]
fn a_member_that_works_answers_or_was_never_woken_brings_no_check_in() {
    let rules = json!([["role-slow", [{"until": "go"}, {"say": "done"}]], says("quick", "done"), says("mute", "NO_REPLY")]);
    let desk = Desk::with_team(&["slow", "quick", "mute", "idle"], rules);
    desk.ok(&["channels", "set", "ops", "--routing", "everyone"]);
    desk.add_recorder("boss");
    desk.ok(&["members", "add", "ops", "boss"]);
    supervise(&desk, "boss", "0.2");
    let _server = desk.serve();
    desk.post(&["@slow @quick @mute go"]);
    wait_until("the turns", || {
        desk.agent_prompts().len() == 3 && desk.history().len() == 2
    });
    let_time_pass(&desk, "other");
    assert_eq!((check_ins(&desk).len(), desk.agent_prompts().len()), (1, 3));
}

#[test]
fn a_manifest_gives_the_time_in_minutes() {
    let desk = Desk::with_recorders(&["boss"]);
    let manifest = desk.file("ops/_members/boss.md");
    let with = |minutes: &str| {
        read(&manifest).replacen(
            "type:",
            &format!("supervisorMaxIdleMinutes: {minutes}\ntype:"),
            1,
        )
    };
    let (sound, damaged) = (with("5"), with("soon"));
    desk.write(manifest.clone(), sound);
    desk.ok(&["members", "set", "ops", "boss", "--supervisor"]);
    assert_eq!(
        desk.json(&["members", "list", "ops"])[1]["maxIdleSeconds"],
        300.0
    );
    assert_has(&read(&manifest), "supervisorMaxIdleMinutes: 5\n");
    desk.write(manifest, damaged);
    assert_has(
        &desk.run(&["members", "list", "ops"]).stderr,
        "\"soon\", and no number",
    );
}

#[test]
fn no_relay_limit_counts_a_supervisor_that_looks_on() {
    let rules = json!([
        says("a", "@b"),
        says("b", "@c"),
        says("c", "done"),
        says("warden", "NO_REPLY")
    ]);
    let desk = Desk::with_team(&["a", "b", "c", "warden"], rules);
    desk.ok(&["channels", "set", "ops", "--max-answers", "3"]);
    supervise(&desk, "warden", "0");
    assert_eq!(desk.round(&["go"]).1, ["a: @b", "b: @c", "c: done"]);
    assert_eq!((desk.agent_prompts().len(), desk.inbox()), (7, vec![]));
}
