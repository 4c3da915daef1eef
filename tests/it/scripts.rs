//! What scripts rely on: ask, wait, keys and races.

use serde_json::json;

use crate::support::scripted::{Background, lines, says};
use crate::support::{DESK, Desk, assert_has, read, wait_for, wait_until};

fn start(desk: &Desk, args: &[&str]) -> Background {
    desk.background(DESK, &[&["channels"], args].concat())
}

fn id_of(desk: &Desk, body: &str) -> String {
    wait_for(body, || {
        Some(
            desk.messages(&[]).iter().find(|m| m["body"] == body)?["id"]
                .as_str()?
                .to_owned(),
        )
    })
}

fn bodies(stdout: &str) -> Vec<String> {
    lines(stdout)
        .iter()
        .map(|m| m["body"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn each_ask_gets_its_own_answer() {
    let desk = Desk::with_members(&["ci", "bot"]);
    let ask = |n: &str| {
        start(
            &desk,
            &[
                "ask",
                "ops",
                "--as",
                "ci",
                "--json",
                "--key",
                n,
                &format!("@bot build {n}?"),
            ],
        )
    };
    let asks = ["12", "13"].map(ask);
    let ids = ["12", "13"].map(|n| id_of(&desk, &format!("@bot build {n}?")));
    assert_has(
        &desk.ok(&["channels", "wait", "ops", "--as", "bot"]),
        &format!("post with --thread {}", ids[0]),
    );
    desk.post(&["--as", "bot", "@ci not in a thread"]);
    desk.post(&["--thread", &ids[0], "not from the bot"]);
    desk.post(&["--as", "bot", "--thread", &ids[1], "13 is red"]);
    desk.post(&["--as", "bot", "--thread", &ids[0], "12 is green"]);
    assert_eq!(
        asks.map(|ask| bodies(&ask.finish().ok())),
        [["12 is green"], ["13 is red"]]
    );
    assert_eq!(
        bodies(&ask("12").finish().ok()),
        ["12 is green"],
        "answered before the wait began"
    );
}

#[test]
fn a_timeout_names_who_is_missing_and_why() {
    let desk = Desk::with_recorders(&["alpha", "beta"]);
    desk.ok(&["members", "add", "ops", "cron"]);
    desk.ok(&["engine", "pause", "beta", "--reason", "lunch"]);
    let _server = desk.serve();
    desk.wait_for_state("alpha", "ready", 0);
    let said = desk
        .run(&["channels", "ask", "ops", "--timeout", "2", "anyone?"])
        .fails(3, "@beta (held: paused: lunch)");
    assert!(
        said.contains("@alpha (delivered)") && !said.contains("@cron"),
        "{said}"
    );
    let id = id_of(&desk, "anyone?");
    assert_has(
        &desk.wait_for_prompt("alpha", &id),
        &format!("post ops --thread {id} --as alpha"),
    );

    let any = start(&desk, &["ask", "ops", "--any", "--json", "again?"]);
    desk.post(&["--as", "alpha", "--thread", &id_of(&desk, "again?"), "me"]);
    assert_eq!(bodies(&any.finish().ok()), ["me"]);
    desk.run(&["channels", "ask", "ops", "--as", "alpha", "@alpha?"])
        .fails(1, "its own asker");
    desk.run_with(
        &[("DESK_SESSION_ID", "alpha")],
        &["channels", "ask", "ops", "--as", "cron", "@alpha?"],
    )
    .fails(1, "which has no session");
    desk.run(&["channels", "ask", "ops", "--as", "human", "@human?"])
        .fails(1, "nothing was posted");
}

#[test]
fn a_headless_agent_answers_an_ask_or_fails_it() {
    let desk = Desk::with_team(&["a", "b"], json!([says("a", "yes"), ["role-b", []]]));
    let _server = desk.serve();
    assert_eq!(
        bodies(&desk.ok(&["channels", "ask", "ops", "--json", "well?"])),
        ["yes"]
    );
    desk.run(&["channels", "ask", "ops", "@gone well?"])
        .fails(1, "not a member");
    let keyed = || {
        desk.ok(&[
            "channels",
            "ask",
            "ops",
            "--key",
            "k",
            "--timeout",
            "5",
            "once?",
        ])
    };
    let first = keyed();
    assert_eq!(keyed(), first);
    desk.run(&["channels", "ask", "ops", "@b well?"])
        .fails(6, "No answer from @b");

    desk.ok(&["engine", "pause", "b"]);
    let _waiting = start(&desk, &["ask", "ops", "--as", "a", "@b first"]);
    id_of(&desk, "@b first");
    desk.run(&["channels", "ask", "ops", "--as", "b", "@a second"])
        .fails(1, "its own asker");
}

#[test]
fn a_key_posts_once() {
    for is_served in [false, true] {
        let desk = Desk::with_members(&[]);
        let _server = is_served.then(|| desk.serve());
        desk.write(desk.path("log.txt"), "the log");
        let post = ["post", "ops", "--key", "build-12", "red"];
        let ids = [(); 6]
            .map(|()| start(&desk, &post))
            .map(|post| post.finish().ok());
        assert!(ids.iter().all(|id| *id == ids[0]));
        assert_eq!(desk.bodies(&[]), ["red"]);
        desk.run(&["channels", "post", "ops", "--key", "build-12", "green"])
            .fails(5, ids[0].trim());
        desk.run(&["channels", "post", "ops", "--key", "", "green"])
            .fails(2, "empty");
        desk.ok(&["channels", "delete", "ops", "--message", ids[0].trim()]);
        assert_eq!(start(&desk, &post).finish().ok(), ids[0]);
        assert!(desk.bodies(&[]).is_empty());

        let attach = ["--key", "log", "--attach", "log.txt"];
        assert_eq!(desk.post(&attach), desk.post(&attach));
        desk.write(desk.path("log.txt"), "another");
        desk.run(&[&["channels", "post", "ops"], &attach[..]].concat())
            .fails(5, "another message");
        assert_eq!(desk.file("ops/_files").read_dir().unwrap().count(), 1);
    }
}

#[test]
fn a_key_whose_post_was_cut_off_lands_once() {
    let desk = Desk::with_members(&[]);
    let (before, id) = (
        read(desk.file("ops/root.md")),
        desk.post(&["--key", "k", "once"]),
    );
    let claim = desk
        .file("ops/_keys")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    for root in [read(desk.file("ops/root.md")), before] {
        desk.write(desk.file("ops/root.md"), root);
        desk.write(claim.clone(), read(&claim).replace("true", "false"));
        assert_eq!(desk.post(&["--key", "k", "once"]), id);
        assert_eq!(desk.bodies(&[]), ["once"]);
    }
}

#[test]
fn one_of_two_racing_posts_wins() {
    for is_served in [false, true] {
        let desk = Desk::with_members(&[]);
        let (_server, task) = (
            is_served.then(|| desk.serve()),
            desk.post(&["who takes it?"]),
        );
        let claim = |name: &str| {
            start(
                &desk,
                &[
                    "post",
                    "ops",
                    "--join",
                    "--as",
                    name,
                    "--if-latest",
                    &task,
                    &format!("mine, says {name}"),
                ],
            )
        };
        let mut outputs = ["a", "b"].map(claim).map(Background::finish);
        outputs.sort_by_key(|output| output.code);
        assert_eq!((outputs[0].code, outputs[1].code), (0, 5));
        assert_has(&outputs[1].stdout, outputs[0].stdout.trim());
        assert_eq!(read(desk.file("ops/root.md")).matches("mine").count(), 1);
        desk.post(&["--thread", &task, "--if-latest", &task, "first reply"]);
        desk.run(&[
            "channels",
            "post",
            "ops",
            "--thread",
            &task,
            "--if-latest",
            &task,
            "late",
        ])
        .fails(5, "1 newer");
    }
}

#[test]
fn what_was_not_printed_stays_unread() {
    let desk = Desk::with_members(&["bot", "other"]);
    desk.ok(&["channels", "read", "ops", "--unread", "--as", "bot"]);
    ["@other one", "@bot two", "@other three"]
        .iter()
        .for_each(|body| drop(desk.post(&[body])));
    for verb in ["read ops --unread", "wait ops"] {
        desk.shell(&format!("desk channels {verb} --as bot >/dev/full"))
            .fails(1, "");
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let words: Vec<&str> = verb.split(' ').collect();
        assert!(
            desk.command(&[&["channels"], &words[..], &["--as", "bot"]].concat())
                .stdout(writer)
                .status()
                .unwrap()
                .success()
        );
    }
    assert_eq!(
        bodies(&desk.ok(&["channels", "wait", "--as", "bot", "--json"])),
        ["@bot two"]
    );
    desk.run(&["channels", "wait", "--as", "bot", "--timeout", "0"])
        .fails(3, "timed out");
    assert_eq!(
        desk.bodies(&["--unread", "--as", "bot"]),
        ["@other one", "@other three"]
    );
}

#[test]
fn wait_wakes_for_any_channel_and_for_replies() {
    let desk = Desk::with_members(&["bot"]);
    desk.ok(&["channels", "create", "dev"]);
    let own = desk.ok(&[
        "channels",
        "post",
        "dev",
        "--join",
        "--as",
        "bot",
        "@human hello",
    ]);
    let waiting = start(&desk, &["wait", "--as", "bot"]);
    desk.ok(&["channels", "post", "dev", "--thread", own.trim(), "a reply"]);
    assert_has(
        &waiting.finish().ok(),
        &format!("(in #dev, thread {})\n\na reply", own.trim()),
    );
    desk.run(&["channels", "wait", "--as", "nobody"])
        .fails(1, "member of no channel");
}

#[test]
fn of_several_waits_only_one_gets_a_message() {
    let desk = Desk::with_members(&["bot"]);
    let waits = [(); 3].map(|()| start(&desk, &["wait", "ops", "--as", "bot", "--json"]));
    let printed = || {
        waits
            .iter()
            .flat_map(|wait| bodies(&wait.stdout()))
            .collect::<Vec<_>>()
    };
    for job in ["@bot 1", "@bot 2", "@bot 3"] {
        desk.post(&[job]);
        wait_until(job, || printed().contains(&job.to_owned()));
    }
    assert_eq!(printed().len(), 3);
}

#[test]
fn an_unknown_verb_runs_the_program_of_that_name() {
    let desk = Desk::new();
    desk.write(
        desk.path("bin/desk-hello"),
        "#!/bin/sh\necho \"$DESK_HOME $*\"; exit 7",
    );
    desk.shell("chmod +x bin/desk-hello").ok();
    let output = desk.run(&["--home", "/h", "hello", "--loud", "- item"]);
    assert_eq!(
        (output.code, output.stdout.as_str()),
        (7, "/h --loud - item\n")
    );
    desk.run(&["chanels"]).fails(2, "channels");
}

/// The code block under a heading of the recipes.
fn recipe(heading: &str) -> String {
    let page = read(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/recipes.md"));
    let block = page
        .split_once(&format!("## {heading}\n"))
        .unwrap()
        .1
        .split("```")
        .nth(1)
        .unwrap();
    block.split_once('\n').unwrap().1.to_owned()
}

#[test]
fn the_recipes_for_tasks_work() {
    let desk = Desk::with_members(&["ci"]);
    desk.write(desk.path("bin/make"), "#!/bin/sh\necho it broke; exit 1");
    desk.shell("chmod +x bin/make").ok();
    for _ in 0..2 {
        assert_eq!(desk.shell(&recipe("A nightly task")).ok(), "t1\n");
        let failed = desk.shell(&recipe("A failure in CI that becomes a task"));
        assert_eq!((failed.code, failed.stdout.as_str()), (1, "t2\n"));
    }
    assert_has(desk.task("t2")["brief"].as_str().unwrap(), "test.log");
}

#[test]
#[ignore = "needs jq"]
fn the_recipes_work() {
    let mut desk = Desk::with_members(&["alpha", "reviewer"]);
    desk.write(
        desk.path("bin/make"),
        "#!/bin/sh\necho it broke in $$; exit 1",
    );
    desk.shell("chmod +x bin/make").ok();
    (0..2).for_each(|_| drop(desk.shell(&recipe("A cron job")).ok()));
    assert_eq!(
        read(desk.file("ops/root.md"))
            .matches("nightly build failed")
            .count(),
        1
    );

    desk.write(desk.path("gate.sh"), recipe("A review gate in CI"));
    for (commit, verdict, code) in [
        ("abc", "APPROVE: fine", 0),
        ("def", "REJECT: I cannot APPROVE", 1),
    ] {
        desk.env.push(("COMMIT".into(), commit.into()));
        let gate = desk.background("sh", &["gate.sh"]);
        let question = desk
            .json(&["channels", "wait", "ops", "--as", "reviewer"])
            .pop()
            .unwrap();
        desk.post(&[
            "--as",
            "reviewer",
            "--thread",
            question["id"].as_str().unwrap(),
            verdict,
        ]);
        assert_eq!(gate.finish().code, code);
    }

    desk.write(desk.path("bot.sh"), recipe("A shell bot"));
    let mut bot = desk.background("sh", &["bot.sh"]);
    wait_until("the bot to join", || {
        desk.ok(&["members", "list", "ops"]).contains("disk")
    });
    assert_has(
        &desk.ok(&["channels", "ask", "ops", "@disk how full?"]),
        "Mounted on",
    );
    desk.ok(&["members", "remove", "ops", "disk"]);
    bot.process.wait();

    let unit = recipe("systemd");
    let command = unit
        .lines()
        .find_map(|line| line.strip_prefix("ExecStart=%h/.cargo/bin/desk "))
        .unwrap();
    let mut server = desk.background(DESK, &[command, "--port=0"]);
    wait_until("the server", || server.stdout().starts_with("listening on"));
    server.process.signal(rustix::process::Signal::TERM);
    assert!(server.process.wait().success());
}
