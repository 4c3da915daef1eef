//! Text that is edited out or deleted leaves a fleet's broker too.

use crate::fleets::{fleet, join, restart, wait_for_bodies};
use crate::support::nats::Broker;
use crate::support::{Desk, assert_has, read, wait_until};

fn has(broker: &Broker, word: &str) -> bool {
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rq", word]).arg(broker.dir.path());
    grep.status().unwrap().success()
}

#[track_caller]
fn wait_until_erased(broker: &Broker, word: &str) {
    wait_until(&format!("the broker to lose {word}"), || !has(broker, word));
}

#[test]
#[ignore = "needs nats-server"]
fn old_text_is_erased_and_its_neighbours_keep_their_order_for_hosts_that_come_later() {
    let broker = Broker::start(&[]);
    let ([a, b], mut servers) = fleet(&broker);
    let parent = a.post(&["@human a thread"]);
    wait_for_bodies(&b, &["--message", &parent], &["@human a thread"]);

    // With no server running, these are sent as one batch. Host b misses all that follows.
    for server in servers.drain(..) {
        server.stop();
    }
    let reply = |text| a.post(&["--thread", &parent, text]);
    let ids = ["one", "KEY-DELETED", "@m1 KEY-EDITED", "KEY-TWICE", "five"].map(reply);
    let server = restart(&a);
    wait_until("the batch", || has(&broker, "KEY-DELETED"));
    reply("six");

    a.ok(&["channels", "delete", "ops", &ids[1]]);
    wait_until_erased(&broker, "KEY-DELETED");
    a.ok(&["channels", "edit", "ops", &ids[2], "@m1 three"]);
    a.ok(&["channels", "edit", "ops", &ids[3], "KEY-AGAIN"]);
    wait_until("the first edit", || has(&broker, "KEY-AGAIN"));
    a.ok(&["channels", "edit", "ops", &ids[3], "four"]);
    wait_until_erased(&broker, "KEY-");
    server.stop();

    let newcomer = Desk::new();
    let _servers = [restart(&b), join(&newcomer, &broker), restart(&a)];
    for host in [&b, &newcomer] {
        wait_for_bodies(
            host,
            &[&parent],
            &["one", "@m1 three", "four", "five", "six"],
        );
    }
    b.wait_for_prompt("m1", &ids[2]);
    for host in [&a, &b] {
        assert!(!read(host.path("server.stderr")).contains("has lost"));
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_host_whose_last_batch_is_erased_does_not_take_that_for_a_loss() {
    let broker = Broker::start(&[]);
    let ([a, b], mut servers) = fleet(&broker);
    let id = b.post(&["@human KEY-ONE"]);
    wait_for_bodies(&a, &["-n", "1"], &["@human KEY-ONE"]);
    servers.pop().unwrap().stop();

    a.ok(&["channels", "edit", "ops", &id, "@human clean"]);
    wait_until_erased(&broker, "KEY-ONE");
    let _server = restart(&b);
    wait_for_bodies(&b, &["-n", "1"], &["@human clean"]);
    assert!(!read(b.path("server.stderr")).contains("has lost"));
    assert_has(
        &b.ok(&[
            "serve",
            "--detach",
            "--nats",
            &broker.url(),
            "--share",
            "ops",
        ]),
        "listening",
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_tasks_title_and_summary_are_erased_and_the_board_stays_whole() {
    let broker = Broker::start(&[]);
    let ([a, b], _servers) = fleet(&broker);
    let first = a.add_task(&[
        "Rotate KEY-TITLE",
        "--brief",
        "with KEY-BRIEF",
        "--for",
        "ci",
    ]);
    a.tasks("take", &["--as", "ci"]).ok();
    a.tasks("done", &["--as", "ci", "used KEY-SUMMARY"]).ok();
    let second = a.add_task(&["Stays", "--for", "ci"]);
    wait_until("the notes", || {
        b.ok(&["search", "Stays"]).contains("Task t2")
    });
    wait_until("the board", || b.tasks("show", &[&second]).code == 0);

    let brief = b.task(&first)["thread"].as_str().unwrap().to_owned();
    b.ok(&["channels", "delete", "ops", &brief, "-y"]);
    wait_until_erased(&broker, "KEY-");

    let newcomer = Desk::new();
    let _server = join(&newcomer, &broker);
    for host in [&a, &newcomer] {
        wait_until("the board", || host.tasks("show", &[&second]).code == 0);
        wait_until("the title to go", || {
            host.task(&first)["title"] == "(deleted)"
        });
        assert_eq!(host.task(&first)["state"], "done");
    }
    assert_eq!(newcomer.add_task(&["Third", "--for", "ci"]), "t3");
}

#[test]
#[ignore = "needs nats-server"]
fn a_host_that_rejoins_with_old_text_brings_none_of_it_back() {
    let broker = Broker::start(&[]);
    let ([a, b], mut servers) = fleet(&broker);
    let ids = ["@human KEY-DELETED", "@human KEY-EDITED"].map(|text| a.post(&[text]));
    wait_for_bodies(&b, &["-n", "1"], &["@human KEY-EDITED"]);
    servers.pop().unwrap().stop();
    b.ok(&["serve", "--port", "0", "--until-idle", "--nats", "off"]);

    a.ok(&["channels", "delete", "ops", &ids[0]]);
    a.ok(&["channels", "edit", "ops", &ids[1], "@human clean"]);
    wait_until_erased(&broker, "KEY-");
    let _server = join(&b, &broker);
    let last = b.post(&["@human back again"]);
    wait_for_bodies(&a, &["--message", &last], &["@human back again"]);
    wait_until_erased(&broker, "KEY-");

    let newcomer = Desk::new();
    let _server = join(&newcomer, &broker);
    for host in [&a, &b, &newcomer] {
        wait_for_bodies(host, &["--message", &ids[1]], &["@human clean"]);
        wait_for_bodies(host, &["--message", &last], &["@human back again"]);
        assert_eq!(host.ok(&["search", "KEY-"]), "");
    }
}
