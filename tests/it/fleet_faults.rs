//! A fleet whose hosts and broker go away, lose data, and come back.

use std::io::{BufRead, BufReader, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use crate::concurrent_writes::told;
use crate::fleets::{fleet, join, member, restart, wait_for_bodies};
use crate::support::nats::Broker;
use crate::support::{Desk, assert_has, read, wait_for, wait_until};

#[test]
#[ignore = "needs nats-server"]
fn hosts_that_are_cut_off_go_on_and_then_agree() {
    let mut broker = Broker::start(&[]);
    let ([a, b], mut servers) = fleet(&broker);
    let id = a.post(&["@human first"]);
    wait_for_bodies(&b, &[], &["@human first"]);
    broker.kill();
    wait_until("a warning", || {
        a.run(&["engine", "status"]).stderr.contains("cut off")
    });
    a.run(&["channels", "post", "ops", "--key", "k", "x"])
        .fails(4, "cut off");
    a.run(&["channels", "post", "ops", "--if-latest", &id, "x"])
        .fails(4, "cut off");
    let (from_a, from_b) = (a.post(&["from a"]), b.post(&["from b"]));
    a.wait_for_prompt("m0", &from_a);
    for (host, text) in [(&a, "a's edit"), (&b, "b's edit")] {
        host.ok(&["channels", "edit", "ops", "--message", &id, text]);
        host.ok(&["members", "set", "ops", "ci", "--role", text]);
    }
    broker.revive();
    a.wait_for_prompt("m0", &from_b);
    b.wait_for_prompt("m1", &from_a);
    let view = |host: &Desk| {
        (
            host.bodies(&["--message", &id]),
            member(host, "ci")["role"].clone(),
        )
    };
    wait_until("one edit to win", || view(&a) == view(&b));

    broker.kill();
    std::fs::remove_dir_all(broker.dir.path().join("store")).unwrap();
    broker.revive();
    let c = Desk::new();
    let _c = join(&c, &broker);
    wait_until("the history, from the hosts", || {
        c.bodies(&[]).len() == 3 && !member(&c, "m1").is_null()
    });
    b.wait_for_prompt("m1", &c.post(&["@m1 after the loss"]));
    assert_eq!(told(&b.prompts("m1")), 3);
    servers.remove(0).stop();
    a.run(&["channels", "post", "ops", "--key", "k", "x"])
        .fails(4, "agreement");
}

#[test]
#[ignore = "needs nats-server"]
fn killing_each_server_and_the_broker_under_load_loses_and_doubles_nothing() {
    let mut broker = Broker::start(&[]);
    let (hosts, mut servers) = fleet::<3>(&broker);
    hosts[0].ok(&["channels", "set", "ops", "--loop-limit", "0"]);
    let (is_over, count) = (AtomicBool::new(false), AtomicUsize::new(0));
    let load = |at: usize| {
        let mut ids = Vec::new();
        while !is_over.load(Ordering::Relaxed) && ids.len() < 3000 {
            ids.push(hosts[at].post(&[&format!("@m{} from {at}", (at + 1) % 3)]));
            count.fetch_add(1, Ordering::Relaxed);
        }
        ids
    };
    let more_posts = || {
        let goal = count.load(Ordering::Relaxed) + 20;
        wait_until("more posts", || count.load(Ordering::Relaxed) >= goal);
    };
    let (rounds, mut kills) = (
        std::env::var("DESK_TEST_KILLS").map_or(3, |n| n.parse::<usize>().unwrap() / 50),
        0,
    );
    let acknowledged = thread::scope(|scope| {
        let writers = [0, 1, 2].map(|at| scope.spawn(move || load(at)));
        for victim in (0..4).cycle().take(4 * rounds) {
            more_posts();
            servers
                .get_mut(victim)
                .map_or_else(|| broker.kill(), |server| server.process.0.kill().unwrap());
            more_posts();
            match servers.get_mut(victim) {
                Some(server) => *server = restart(&hosts[victim]),
                None => broker.revive(),
            }
            kills += usize::from(victim == 0);
        }
        is_over.store(true, Ordering::Relaxed);
        writers.map(|writer| writer.join().unwrap())
    });

    let total: usize = acknowledged.iter().map(Vec::len).sum();
    for (at, host) in hosts.iter().enumerate() {
        let stored = wait_for("every message", || {
            Some(host.messages(&[])).filter(|all| all.len() >= total)
        });
        assert_eq!(stored.len(), total);
        for (from, ids) in acknowledged.iter().enumerate() {
            let theirs = stored.iter().filter(|message| {
                message["body"]
                    .as_str()
                    .unwrap()
                    .ends_with(&format!("from {from}"))
            });
            assert!(
                theirs.map(|message| &message["id"]).eq(ids),
                "host {at} has each of host {from}'s once, in order"
            );
        }
        let (name, sent) = (format!("m{at}"), acknowledged[(at + 2) % 3].len());
        wait_until("every delivery", || told(&host.prompts(&name)) >= sent);
        host.wait_for_state(&name, "ready", 0);
        // Only a prompt that was being sent at a kill may come again, since it may not have arrived.
        let prompts = host.prompts(&name);
        let mut sizes: Vec<usize> = prompts.chunks(1).map(told).collect();
        sizes.sort_by_key(|size| std::cmp::Reverse(*size));
        let repeated = told(&prompts) - sent;
        assert!(
            repeated <= sizes.iter().take(kills).sum(),
            "{repeated} repeated"
        );
        println!(
            "host {at}: {total} stored, {sent} for it, {repeated} told of again after {kills} kills"
        );
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_broker_that_loses_its_newest_data_rolls_nobody_back() {
    let mut broker = Broker::start(&[]);
    let ([a, b], mut servers) = fleet(&broker);
    let ids = ["@human one", "@human two"].map(|body| a.post(&[body]));
    let edit = |text| {
        a.ok(&["channels", "edit", "ops", "--message", &ids[0], text]);
        wait_for_bodies(&b, &[], &[text, "@human two"]);
    };
    edit("v2");
    let store = broker.dir.path().join("store").display().to_string();
    a.shell(&format!("cp -a {store} old")).ok();
    a.ok(&["members", "remove", "ops", "ci"]);
    edit("v3");
    servers.remove(1).stop();
    a.ok(&["channels", "delete", "ops", "--message", &ids[1]]);
    wait_until("the delete to have gone round", || {
        a.file("ops/_fleet").read_dir().unwrap().count() == 0
    });

    broker.kill();
    a.shell(&format!("rm -r {store} && mv old {store}")).ok();
    broker.revive();
    servers.push(restart(&b));
    let c = Desk::new();
    servers.push(join(&c, &broker));
    b.post(&["@human last"]);
    for host in [&c, &b, &a] {
        wait_for_bodies(host, &[], &["v3", "@human last"]);
        wait_until("ci to be gone", || member(host, "ci").is_null());
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_host_that_leaves_and_comes_back_keeps_what_it_did_meanwhile() {
    let broker = Broker::start(&[]);
    let ([a, b], mut servers) = fleet(&broker);
    let id = b.post(&["@human v1"]);
    b.ok(&["channels", "edit", "ops", "--message", &id, "v2"]);
    b.ok(&["members", "remove", "ops", "m1"]);
    wait_until("m1 to go", || member(&a, "m1").is_null());
    servers.remove(1).stop();
    b.ok(&["serve", "--port", "0", "--until-idle", "--share", "dev"]);
    assert_has(&b.run(&["doctor"]).stdout, "shares #dev, #ops");
    b.ok(&["serve", "--port", "0", "--until-idle", "--unshare", "ops"]);

    b.ok(&["members", "add", "ops", "m1"]);
    b.ok(&["channels", "edit", "ops", "--message", &id, "v3"]);
    b.post(&["@human alone"]);
    b.drain();
    servers.push(join(&b, &broker));
    wait_for_bodies(&a, &[], &["v3", "@human alone"]);
    let names = |host: &Desk| {
        host.json(&["members", "list", "ops"])
            .iter()
            .map(|it| it["name"].to_string())
            .collect::<Vec<_>>()
    };
    wait_until("one roster", || {
        names(&a).len() == 4 && names(&a) == names(&b)
    });
    assert_eq!(
        (
            member(&b, "m1")["session"].as_str(),
            b.bodies(&["--message", &id])
        ),
        (Some("m1"), vec!["v3".into()])
    );
}

#[test]
#[ignore = "needs nats-server"]
fn two_homes_merge_with_their_own_files_keys_and_zones() {
    let (broker, a, mut b) = (
        Broker::start(&[]),
        Desk::with_members(&[]),
        Desk::with_members(&[]),
    );
    b.env.push(("TZ".into(), "America/Los_Angeles".into()));
    let keyed = a.post(&["--key", "k", "@human keyed"]);
    let ids = [(&a, "of a"), (&b, "of b")].map(|(host, log)| {
        let id = host
            .pipe(log, &["channels", "post", "ops", "--attach", "-"])
            .ok();
        host.drain();
        (id.trim().to_owned(), log)
    });
    let _servers = [join(&a, &broker), join(&b, &broker)];
    for host in [&a, &b] {
        wait_until("all three", || host.bodies(&[]).len() == 3);
        assert_eq!(host.bodies(&["--since", "5m"]).len(), 3);
        for (id, log) in &ids {
            let link = host.bodies(&["--message", id]).remove(0);
            assert_eq!(
                read(
                    host.file("ops")
                        .join(link.split(['(', ')']).nth(1).unwrap())
                ),
                *log
            );
        }
        assert_eq!(host.post(&["--key", "k", "@human keyed"]), keyed);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_stream_that_drops_old_messages_is_refused() {
    let (broker, desk) = (Broker::start(&[]), Desk::with_members(&[]));
    let (config, mut socket) = (
        r#"{"name":"DESK","subjects":["desk.>"],"max_msgs":20}"#,
        std::net::TcpStream::connect(("127.0.0.1", broker.port)).unwrap(),
    );
    write!(
        socket,
        "CONNECT {{}}\r\nSUB r 1\r\nPUB $JS.API.STREAM.CREATE.DESK r {}\r\n{config}\r\n",
        config.len()
    )
    .unwrap();
    assert!(
        BufReader::new(socket)
            .lines()
            .any(|line| line.unwrap().contains("created"))
    );
    let served = desk.run(&[
        "serve",
        "--port",
        "0",
        "--until-idle",
        "--nats",
        &broker.url(),
        "--share",
        "ops",
    ]);
    assert_has(&served.stderr, "drops old messages");
}

#[test]
#[ignore = "needs nats-server"]
fn a_delete_takes_only_the_replies_that_its_host_has_seen() {
    let broker = Broker::start(&[]);
    let ([a, b], mut servers) = fleet(&broker);
    let id = a.post(&["@human a secret"]);
    a.post(&["--thread", &id, "a known reply"]);
    wait_for_bodies(&b, &[&id], &["a known reply"]);
    servers.remove(1).stop();
    b.post(&["--thread", &id, "a long answer"]);
    a.ok(&["channels", "delete", "ops", "--yes", "--message", &id]);
    servers.push(restart(&b));
    for host in [&a, &b] {
        wait_for_bodies(host, &[&id], &["a long answer"]);
        wait_until("the quote to go", || {
            !read(host.file(&format!("ops/thread-{id}.md"))).contains("secret")
        });
        wait_for_bodies(host, &[], &[]);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_question_that_the_broker_has_lost_is_still_asked_once() {
    let mut broker = Broker::start(&[]);
    let (a, b) = (
        Desk::with_members(&[]),
        Desk::with_agent(serde_json::json!([])),
    );
    let (_a, server) = (join(&a, &broker), join(&b, &broker));
    b.ok(&["members", "add", "ops", "bot"]);
    wait_until("the agent", || member(&a, "bot")["headless"] == true);
    server.stop();
    a.post(&["@bot a question"]);
    let witness = Desk::new();
    let server = join(&witness, &broker);
    wait_for_bodies(&witness, &[], &["@bot a question"]);
    server.stop();
    broker.kill();
    std::fs::remove_dir_all(broker.dir.path().join("store")).unwrap();
    broker.revive();
    let _b = restart(&b);
    wait_for_bodies(&a, &[], &["@bot a question", "echo: @bot a question"]);
    assert_eq!(b.agent_prompts().len(), 1);
}

#[test]
#[ignore = "needs nats-server"]
fn batches_fit_a_broker_that_takes_only_small_messages() {
    let (a, b) = (Desk::with_members(&[]), Desk::new());
    a.write(a.path("broker.conf"), "max_payload: 128KB\n");
    let broker = Broker::start(&["-c", a.path("broker.conf").to_str().unwrap()]);
    (0..30).for_each(|_| _ = a.post(&[&"x".repeat(15_000)]));
    let _servers = [join(&a, &broker), join(&b, &broker)];
    a.write(a.path("big.bin"), "y".repeat(1_000_000));
    a.post(&["--attach", "big.bin"]);
    wait_until("all of it", || b.bodies(&[]).len() == 31);
    let file = b
        .file("ops/_files")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(file.metadata().unwrap().len(), 1_000_000);
}
