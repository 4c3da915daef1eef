//! Random task graphs with real processes: the server and the agents are killed, and members leave.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::kills::serve_again;
use crate::support::{Desk, read, wait_until};

const TASKS: usize = 40;

/// By a number that follows from the task and from its prompts so far, it finishes, is slow, fails,
/// says nothing or is killed.
const WORKER: &str = r#"[ $DESK_DUTY = work ] || exit 0
echo >> turns.$DESK_TASK
case $(( $(echo "$(cat seed) $DESK_TASK $(wc -l < turns.$DESK_TASK)" | cksum | cut -d' ' -f1) % 10 )) in
    0) exit 1 ;; 1) exit 0 ;; 2) kill -9 $$ ;; 3) sleep 0.3 ;;
esac
desk tasks done ops $DESK_TASK ok && echo $DESK_TASK >> finished"#;

fn storm(seed: u64) {
    let (desk, mut random) = (Desk::with_members(&[]), seed);
    let mut below = |count: usize| {
        random = random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (random >> 33) as usize % count
    };
    desk.write(desk.path("seed"), seed.to_string());
    let mut workers = vec!["a", "b", "c", "d", "e"];
    workers
        .iter()
        .for_each(|name| desk.add_worker(name, WORKER));
    let mut server = Some(desk.serve());
    for number in 1..=TASKS {
        let after = Vec::from_iter(
            (0..below(3))
                .filter(|_| number > 1)
                .map(|_| format!("--after=t{}", 1 + below(number - 1))),
        );
        desk.add_task(&[vec!["a part"], after.iter().map(String::as_str).collect()].concat());
        match below(12) {
            0 => server = None,
            1 if workers.len() > 2 => drop(desk.ok(&[
                "members",
                ["remove", "mute"][below(2)],
                "ops",
                workers.remove(0),
            ])),
            2..=5 => drop(server.get_or_insert_with(|| serve_again(&desk, &["--port", "0"]))),
            _ => {}
        }
    }
    server.get_or_insert_with(|| serve_again(&desk, &["--port", "0"]));
    let waited = desk.tasks("wait", &["--timeout", "60"]);
    assert!(matches!(waited.code, 0 | 6), "{waited:?}");
    wait_until("the queues to empty", || {
        desk.inbox().iter().all(|item| item["kind"] == "task")
    });
    let inbox = Value::from(desk.inbox()).to_string();
    for task in desk.json(&["tasks", "list", "ops"]) {
        assert!(
            inbox.contains(&task["id"].to_string())
                || task["next"].to_string().contains("waits for"),
            "{task}"
        );
    }
    let mut holders = BTreeMap::new();
    for line in read(desk.file("ops/_tasks.jsonl")).lines() {
        for step in serde_json::from_str::<Value>(line).unwrap()["steps"]
            .as_array()
            .unwrap()
        {
            match step["step"].as_str().unwrap() {
                "taken" => assert_eq!(
                    holders.insert(step["task"].to_string(), step["holder"].clone()),
                    None
                ),
                "finished" => {
                    assert_eq!(
                        holders.remove(&step["task"].to_string()).unwrap(),
                        step["by"]
                    )
                }
                "released" => drop(holders.remove(&step["task"].to_string()).unwrap()),
                _ => {}
            }
        }
    }
    let finished = read(desk.path("finished"));
    assert!(
        finished
            .lines()
            .all(|id| finished.lines().filter(|other| *other == id).count() == 1)
    );
    assert!(
        holders.is_empty() && finished.lines().count() > TASKS / 2,
        "{finished}"
    );
}

/// `DESK_TEST_SEEDS` asks for more.
#[test]
fn every_task_ends_finished_or_in_the_inbox() {
    (0..std::env::var("DESK_TEST_SEEDS").map_or(2, |count| count.parse().unwrap())).for_each(storm);
}
