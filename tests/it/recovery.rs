//! A server that is killed at any step of a job.

use std::path::Path;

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

/// Each durable step is one of these files, so a crash leaves the earlier ones new and the later
/// ones old. This builds every such state from the real files of a round.
#[test]
fn every_state_between_two_writes_finishes_the_round_once() {
    let (ledger, seen, root) = ("state/rounds", "channels/ops/_intake", "channels/ops/root.md");
    let (queue_a, queue_b) = ("channels/_engine/queue/a", "channels/_engine/queue/b");
    // (files, the moment whose version they have), and whether a has answered by then.
    let steps = [
        (ledger, "queued", false),
        (queue_a, "queued", false),
        (seen, "queued", false),
        (root, "relayed", true),
        (ledger, "relayed", true),
        (queue_b, "relayed", true),
        (seen, "relayed", true),
        (queue_a, "relayed", true),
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

    for done in 0..=steps.len() {
        desk.shell("rm -rf .config/desk work/received.jsonl; cp -a posted .config/desk").ok();
        for (path, moment, _) in &steps[..done] {
            let parent = Path::new(path).parent().unwrap().display();
            desk.shell(&format!("cd .config/desk; mkdir -p {parent}; rm -rf {path}; cp -a ../../{moment}/{path} {path}")).ok();
        }
        desk.drain();
        desk.drain();
        let had_answered = steps[..done].iter().any(|(.., answered)| *answered);
        assert_eq!(desk.history(), WHOLE_ROUND, "after {done} steps");
        assert_eq!(
            [asked(&desk, "a"), asked(&desk, "b")],
            [usize::from(!had_answered), 1],
            "after {done} steps"
        );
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
        assert!(history.remove(2).starts_with("desk: A try of @b at this was cut off"));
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
    wait_until("its successor", || desk::store::host::server_lock::is_taken(&home).unwrap());
    desk.ok(&["serve", "--detach", "--port", "0"]);
    desk.touch("work/go");
    waiting.finish().ok();
    assert!(desk.ok(&["serve", "--stop"]).contains("stopped the server"));
}
