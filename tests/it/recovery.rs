//! A server that is killed at any step of a job.

use serde_json::json;

use crate::support::scripted::says;
use crate::support::{Desk, wait_until};

const WHOLE_ROUND: [&str; 3] = ["human: go", "a: @b over to you", "b: done"];

fn team() -> Desk {
    Desk::with_team(
        &["a", "b"],
        json!([says("a", "@b over to you"), ["role-b", [{"until": "go"}, {"say": "done"}]]]),
    )
}

fn asked(desk: &Desk, name: &str) -> usize {
    desk.agent_prompts()
        .iter()
        .filter(|prompt| prompt.contains(&format!("You are @{name}")))
        .count()
}

/// A crash can come between any two durable writes. This builds every such state from the real files
/// of a round, as they were when it was posted, when a's job was queued, and when b's was.
#[test]
fn every_state_between_two_writes_finishes_the_round_once() {
    let reopen_a = "UPDATE wakes SET state = 'queued' WHERE member = 'a';";
    let restore_a = format!("{reopen_a} INSERT INTO jobs SELECT * FROM earlier.jobs;");
    let only_a = format!("DELETE FROM jobs; {restore_a}");
    // The moments of the ledger, of what intake has seen and of root.md, and a change to that ledger.
    let states = [
        ["posted", "posted", "posted", ""],
        ["queued", "posted", "posted", "DELETE FROM jobs"],
        ["queued", "posted", "posted", ""],
        ["queued", "queued", "queued", ""],
        ["queued", "queued", "relayed", ""],
        ["relayed", "queued", "relayed", &only_a],
        ["relayed", "queued", "relayed", &restore_a],
        ["relayed", "relayed", "relayed", &restore_a],
        ["relayed", "relayed", "relayed", reopen_a],
        ["relayed", "relayed", "relayed", ""],
    ];
    let desk = team();
    desk.touch("work/go");
    let keep = |moment: &str| desk.shell(&format!("cp -a .config/desk {moment}")).ok();
    let pause = |verb, name| desk.ok(&["engine", verb, name]);
    desk.post(&["go"]);
    keep("posted");
    pause("pause", "a");
    desk.drain();
    keep("queued");
    pause("pause", "b");
    pause("resume", "a");
    desk.drain();
    keep("relayed");

    for state @ [ledger, seen, root, change] in states {
        desk.shell("rm -rf .config/desk work/received.jsonl; cp -a posted .config/desk")
            .ok();
        let (intake, file) = ("channels/ops/_intake", "channels/ops/root.md");
        for (path, moment) in [("state", ledger), (intake, seen), (file, root)] {
            let copy =
                format!("[ ! -e ../../{moment}/{path} ] || cp -a ../../{moment}/{path} {path}");
            desk.shell(&format!("cd .config/desk; rm -rf {path}; {copy}"))
                .ok();
        }
        if !change.is_empty() {
            let earlier = desk.path("queued/state/ledger.db");
            desk.sql(&format!(
                "ATTACH '{}' AS earlier; {change}",
                earlier.display()
            ));
        }
        desk.drain();
        desk.drain();
        assert_eq!(desk.history(), WHOLE_ROUND, "{state:?}");
        let turns = [asked(&desk, "a"), asked(&desk, "b")];
        assert_eq!(turns, [usize::from(root != "relayed"), 1], "{state:?}");
    }
}

#[test]
fn the_job_in_flight_is_asked_again_after_a_kill_or_a_stop() {
    for is_killed in [true, false] {
        let desk = team();
        let server = desk.serve();
        desk.post(&["go"]);
        wait_until("b's turn", || asked(&desk, "b") == 1);
        if is_killed {
            drop(server)
        } else {
            server.stop()
        }
        desk.touch("work/go");
        desk.drain();
        let mut history = desk.history();
        assert!(
            history
                .remove(2)
                .starts_with("desk: A try of @b at this was cut off")
        );
        assert_eq!(history, WHOLE_ROUND);
        assert_eq!([asked(&desk, "a"), asked(&desk, "b")], [1, 2]);
    }
}

#[test]
fn kills_at_arbitrary_moments_lose_and_double_no_answer_or_note() {
    let desk = Desk::with_team(&["a", "b"], json!([says("a", "@b"), says("b", "@a")]));
    for round in 0..25 {
        let server = desk.serve();
        desk.post(&["go"]);
        // Not a wait: it moves the moment of the kill through a round.
        std::thread::sleep(std::time::Duration::from_millis(round * 4));
        drop(server);
        std::fs::remove_dir(desk.file("_engine/server-owner.lease")).unwrap();
        desk.drain();
    }
    let mut history = desk.history();
    history.retain(|line| !line.contains("was cut off"));
    let authors: String = history.iter().map(|line| &line[..1]).collect();
    assert_eq!(authors, "hababd".repeat(25));
}

#[test]
fn a_waiting_post_outlasts_its_server() {
    let desk = team();
    let server = desk.serve();
    let waiting = desk.background(crate::support::TA, &["channel", "post", "ops", "go"]);
    wait_until("b's turn", || asked(&desk, "b") == 1);
    server.stop();
    desk.touch("work/go");
    assert_eq!(waiting.finish().ok().matches("### msg-").count(), 2);
    desk.ok(&["serve", "--stop"]);
}

#[test]
fn a_lasting_server_takes_over_from_one_that_a_waiting_post_is_still_starting() {
    let desk = team();
    let server = desk.serve();
    let waiting = desk.background(crate::support::TA, &["channel", "post", "ops", "go"]);
    wait_until("b's turn", || asked(&desk, "b") == 1);
    drop(server);
    let home = desk::store::Home::new(&desk.home(), std::sync::Arc::new(|_| ())).unwrap();
    wait_until("its successor", || {
        desk::store::host::server_lock::is_taken(&home).unwrap()
    });
    desk.ok(&["serve", "--detach", "--port", "0"]);
    desk.touch("work/go");
    waiting.finish().ok();
    assert!(desk.ok(&["serve", "--stop"]).contains("stopped the server"));
}
