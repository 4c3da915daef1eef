//! SIGKILL at random moments. `DESK_TEST_KILLS=1000` is the long form.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::read_to_string;
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use crate::support::{Desk, PATIENCE, Process, Server, append, block, read, wait_until};

const SHORT_FORM: u32 = 60;

/// Spares the test the wait for a dead server's lease.
pub fn serve_again(desk: &Desk, more: &[&str]) -> Server {
    if let Ok(lease) = File::open(desk.file("_engine/server-owner.lease")) {
        lease.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    desk.serve_with(more)
}

#[test]
fn no_acknowledged_post_is_lost_doubled_or_left_undispatched() {
    let wanted = std::env::var("DESK_TEST_KILLS").map_or(SHORT_FORM, |n| n.parse().unwrap());
    let desk = Desk::with_recorders(&["alpha"]);
    let (mut server, mut parent) = (desk.serve(), desk.post(&["@alpha first"]));
    let is_told = |id: &str| read(desk.path("alpha.log")).contains(id);
    // For each acknowledged message, the bodies that it may have.
    let mut acknowledged = HashMap::from([(parent.clone(), vec!["@alpha first".to_owned()])]);
    let (mut span, mut writers_killed, mut servers_killed) = (Duration::from_millis(20), 0, 0);

    for round in 0..wanted * 20 {
        if writers_killed + servers_killed == wanted {
            break;
        }
        let dice = RandomState::new().hash_one(round);
        let bodies =
            ["post", "reply", "edit", "outside"].map(|kind| format!("@alpha {kind} {round}"));
        let started = Instant::now();
        let mut writers = [
            &["post", "ops", &bodies[0]][..],
            &["post", "ops", "--thread", &parent, &bodies[1]],
            &["edit", "ops", "--message", &parent, &bodies[2]],
        ]
        .map(|args| {
            Process::spawn(
                desk.command(&[&["channels"], args].concat())
                    .stdout(Stdio::piped())
                    .stderr(Stdio::null()),
            )
        });
        std::thread::sleep(span.mul_f64((dice % 1000) as f64 / 1000.0));
        let outside = format!("msg-outside-{round}-x");
        append(
            &desk.file("ops/root.md"),
            block(&outside, "script", &bodies[3]),
        );
        let victim = (dice >> 32) as usize % 4;
        writers
            .get_mut(victim)
            .map_or(&mut server.process, |writer| writer)
            .0
            .kill()
            .unwrap();

        let [post, reply, edit] = writers.each_mut().map(|Process(child)| {
            let printed = read_to_string(child.stdout.take().unwrap()).unwrap();
            let code = child.wait().unwrap().code();
            assert!(
                matches!(code, Some(0) | None),
                "a writer failed in round {round}"
            );
            writers_killed += u32::from(code.is_none());
            code.map(|_| printed.trim().to_owned())
        });
        span = (span + started.elapsed() * 3 / 4) / 2;
        if victim == writers.len() {
            servers_killed += 1;
            drop(server);
            server = serve_again(&desk, &["--port", "0"]);
        }
        let versions = acknowledged.get_mut(&parent).unwrap();
        versions.retain(|_| edit.is_none());
        versions.push(bodies[2].clone());
        for (id, body) in [(&post, 0), (&reply, 1), (&Some(outside), 3)] {
            let Some(id) = id else { continue };
            acknowledged.insert(id.clone(), vec![bodies[body].clone()]);
            // Keeps digests short enough to name every id.
            let waiting = Instant::now();
            wait_until(id, || {
                assert!(
                    waiting.elapsed() < PATIENCE / 2,
                    "{id} is not dispatched: {}",
                    desk.ok(&["engine", "events", "--last", "12"])
                );
                is_told(id)
            });
        }
        parent = post.unwrap_or(parent);
    }

    assert_eq!(writers_killed + servers_killed, wanted);
    server.stop();
    desk.drain();
    let mut stored = HashMap::new();
    for message in desk
        .json(&["channels", "export", "ops"])
        .iter()
        .filter(|m| m["author"] != "desk")
    {
        let [id, body] = ["id", "body"].map(|key| message[key].as_str().unwrap().to_owned());
        assert!(is_told(&id), "{id} was never dispatched");
        assert_eq!(stored.insert(body, id), None, "{message} is there twice");
    }
    for (id, bodies) in &acknowledged {
        assert_eq!(
            bodies
                .iter()
                .filter(|body| stored.get(*body) == Some(id))
                .count(),
            1,
            "{id}: {bodies:?}"
        );
    }
    println!(
        "{writers_killed} writers and {servers_killed} servers killed; {} acknowledged",
        acknowledged.len()
    );
}
