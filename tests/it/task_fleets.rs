//! One task board for several homes, with a real nats-server.

use std::collections::BTreeSet;
use std::thread;

use crate::fleets::{join, member, restart};
use crate::support::nats::Broker;
use crate::support::tasks::FINISH;
use crate::support::{Desk, assert_has, read, wait_until};

fn log(desk: &Desk) -> String {
    read(desk.file("ops/_tasks.jsonl"))
}

#[test]
#[ignore = "needs nats-server"]
fn a_claim_has_one_winner_across_the_fleet() {
    let (broker, hosts) = (
        Broker::start(&[]),
        [Desk::with_members(&["a", "b", "c", "d"]), Desk::new()],
    );
    assert_eq!(hosts[0].add_task(&["from before the fleet"]), "t1");
    let _servers = hosts.each_ref().map(|host| join(host, &broker));
    wait_until("the members", || !member(&hosts[1], "d").is_null());
    let racers = [
        (&hosts[0], "a"),
        (&hosts[1], "b"),
        (&hosts[0], "c"),
        (&hosts[1], "d"),
    ];
    let ids = thread::scope(|scope| {
        let adds =
            racers.map(|(host, _)| scope.spawn(|| [(); 5].map(|()| host.add_task(&["race"]))));
        BTreeSet::from_iter(adds.into_iter().flat_map(|add| add.join().unwrap()))
    });
    assert_eq!(
        ids,
        BTreeSet::from_iter((2..=21).map(|number| format!("t{number}")))
    );
    for id in &ids {
        let outputs = thread::scope(|scope| {
            racers
                .map(|(host, name)| scope.spawn(move || host.tasks("take", &[id, "--as", name])))
                .map(|it| it.join().unwrap())
        });
        let (host, winner) = racers[outputs.iter().position(|output| output.code == 0).unwrap()];
        let told = outputs
            .iter()
            .filter(|it| it.code == 5 && it.stderr.contains(&format!("held by @{winner}")));
        assert_eq!(told.count(), 3, "{outputs:#?}");
        host.tasks("done", &["--as", winner, "won"]).ok();
    }
    wait_until("the same log", || log(&hosts[0]) == log(&hosts[1]));
    for host in &hosts {
        wait_until("each note once", || {
            host.ok(&["channels", "search", "has done t", "--last", "99"])
                .matches("won")
                .count()
                == 20
        });
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_task_goes_to_an_agent_on_another_host_and_its_result_comes_back() {
    let (mut broker, here, there) = (Broker::start(&[]), Desk::with_members(&[]), Desk::new());
    let (server, _other) = (join(&here, &broker), join(&there, &broker));
    here.add_worker("lead", "true");
    there.add_worker("far", FINISH);
    wait_until("the member", || !member(&here, "far").is_null());
    here.add_task(&[
        "--as",
        "lead",
        "--for",
        "far",
        "first",
        "--brief",
        "The whole brief",
    ]);
    here.tasks("wait", &[]).ok();
    assert_has(&there.task_prompts("far")[0], "The whole brief");
    here.wait_for_prompt("lead", "did t1");

    // The broker loses all that it had, and the board goes on from the hosts' own logs.
    broker.kill();
    here.tasks("add", &["second"])
        .fails(4, "nothing was changed");
    server.stop();
    here.tasks("add", &["second"]).fails(4, "agreement");
    std::fs::remove_dir_all(broker.dir.path().join("store")).unwrap();
    broker.revive();
    let _server = restart(&here);
    wait_until("the fleet", || {
        here.tasks("add", &["--for", "far", "--key", "k", "second"])
            .stdout
            == "t2\n"
    });
    here.tasks("wait", &[]).ok();
    assert_eq!(
        (
            there.task_prompts("far").len(),
            here.task_prompts("lead").len()
        ),
        (2, 1),
        "{}",
        log(&here)
    );
}

#[test]
#[ignore = "needs nats-server"]
fn deleted_text_leaves_every_hosts_board_and_a_silent_hosts_tasks_reach_the_inbox() {
    let (broker, here, there) = (Broker::start(&[]), Desk::with_members(&[]), Desk::new());
    let (_server, other) = (join(&here, &broker), join(&there, &broker));
    there.add_worker("far", "true");
    wait_until("the member", || !member(&here, "far").is_null());
    let id = here.add_task(&["--for", "human", "Deploy", "--brief", "with a-key"]);
    wait_until("the brief", || {
        log(&there).contains("a-key") && read(there.file("ops/root.md")).contains("a-key")
    });
    let brief = here.task(&id)["thread"].as_str().unwrap().to_owned();
    here.ok(&["channels", "delete", "ops", "--message", &brief]);
    wait_until("its end", || !log(&there).contains("a-key"));

    other.stop();
    let id = here.add_task(&["--for", "human", "Deploy", "--brief", "with another-key"]);
    let brief = here.task(&id)["thread"].as_str().unwrap().to_owned();
    // What is deleted before it has been sent is never sent.
    let third = Desk::new();
    let witness = join(&third, &broker);
    wait_until("the brief", || {
        read(third.file("ops/root.md")).contains("another-key")
    });
    here.ok(&["channels", "delete", "ops", "--message", &brief]);
    let other = restart(&there);
    wait_until("its end", || {
        log(&there).contains("\"t2\"") && !log(&there).contains("another-key")
    });

    witness.stop();
    other.stop();
    here.add_task(&["--for", "far", "Build"]);
    let is_in_inbox = || {
        here.inbox()
            .iter()
            .any(|it| it.to_string().contains("another host"))
    };
    assert!(!is_in_inbox());
    here.shell(r#"perl -pi -e 's/"at":"\d{4}/"at":"2020/' .config/desk/channels/ops/_tasks.jsonl"#)
        .ok();
    assert!(is_in_inbox());
}

#[test]
#[ignore = "needs nats-server"]
fn a_board_that_has_come_only_in_part_is_not_changed() {
    let (broker, here, there) = (Broker::start(&[]), Desk::with_members(&[]), Desk::new());
    (0..3).for_each(|_| drop(here.add_task(&["old"])));
    // No broker takes a message as large as this event, so the sending stops before it.
    let whole = log(&here);
    let large = format!("\"paths\":[{}\"a\"]", "\"folder\",".repeat(200_000));
    let (start, end) = whole.rsplit_once("\"paths\":[]").unwrap();
    here.write(here.file("ops/_tasks.jsonl"), [start, &large, end].concat());
    let (server, _other) = (join(&here, &broker), join(&there, &broker));
    wait_until("two events", || log(&there).lines().count() == 2);
    server.stop();
    there
        .tasks("add", &["new"])
        .fails(4, "only 2 of the board's 3 events");

    here.write(here.file("ops/_tasks.jsonl"), whole);
    let _server = restart(&here);
    wait_until("the rest", || there.tasks("add", &["new"]).stdout == "t4\n");
}
