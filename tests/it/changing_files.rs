//! Editors, git and stopped processes get in the way, and nothing is lost or shown twice.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::concurrent_writes::told;
use crate::support::scripted::{Background, lines};
use crate::support::{DESK, Desk, Process, append, assert_has, block, read, wait_until};

const WAIT: [&str; 6] = ["channels", "wait", "ops", "--as", "bot", "--json"];

fn bodies(text: &str) -> Vec<String> {
    lines(text)
        .iter()
        .map(|line| line["body"].as_str().unwrap().to_owned())
        .collect()
}

/// A `wait` and a follower, both of which have begun.
fn readers(desk: &Desk) -> [Background; 2] {
    let follow = [
        "channels", "read", "ops", "--follow", "--last", "1", "--json",
    ];
    let readers = [desk.background(DESK, &WAIT), desk.background(DESK, &follow)];
    desk.wait_for_row("bot", "idle");
    wait_until("the follower", || readers[1].stdout().ends_with('\n'));
    readers
}

fn only_news_comes(desk: &Desk, [wait, follower]: [Background; 2]) {
    desk.post(&["@bot news"]);
    assert_eq!(bodies(&wait.finish().ok()), ["@bot news"]);
    wait_until("the news", || follower.stdout().contains("news"));
    assert_eq!(bodies(&follower.stdout())[1..], ["@bot news"]);
}

#[test]
fn a_file_that_an_editor_saves_in_place_is_not_read_again() {
    for has_server in [false, true] {
        let desk = Desk::with_recorders(&["alpha"]);
        desk.ok(&["members", "add", "ops", "bot"]);
        let root = desk.file("ops/root.md");
        append(
            &root,
            String::from_iter(
                (0..5000).map(|n| block(&format!("msg-{n}"), "human", "@bot @alpha old")),
            ),
        );
        desk.ok(&WAIT);
        let serve = || has_server.then(|| desk.drain());
        serve();
        let (readers, whole) = (readers(&desk), fs::read(&root).unwrap());
        fs::write(&root, "").unwrap();
        for part in whole.chunks(whole.len() / 12) {
            append(&root, part);
            desk.run(&[&WAIT[..], &["--timeout", "0"]].concat())
                .fails(3, "timed out");
            serve();
        }
        only_news_comes(&desk, readers);
        assert_eq!(
            told(&desk.prompts("alpha")),
            if has_server { 5000 } else { 0 }
        );
    }
}

#[test]
fn a_block_that_a_merge_puts_before_the_read_mark_is_shown_once() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.ok(&["members", "add", "ops", "bot"]);
    let (root, unread) = (desk.file("ops/root.md"), |name| {
        desk.bodies(&["--unread", "--as", name])
    });
    let wait_now = || bodies(&desk.run(&[&WAIT[..], &["--timeout", "0"]].concat()).stdout);
    let shared = read(&root);
    desk.post(&["a local post"]);
    assert_eq!((unread("alpha").len(), wait_now().len()), (1, 1));
    desk.drain();
    fs::write(
        &root,
        read(&root).replace(
            &shared,
            &(shared.clone() + &block("msg-up", "human", "from upstream")),
        ),
    )
    .unwrap();
    desk.drain();
    desk.wait_for_prompt("alpha", "msg-up");
    assert_eq!([unread("alpha"), wait_now()], [["from upstream"]; 2]);
    assert_eq!(
        [unread("alpha").len(), wait_now().len(), unread("bot").len()],
        [0; 3]
    );
}

#[test]
fn blocks_that_change_places_or_are_replaced_at_the_same_length_are_each_shown_once() {
    for earlier in [0, 30] {
        let desk = Desk::with_members(&["bot"]);
        let root = desk.file("ops/root.md");
        append(
            &root,
            String::from_iter((0..earlier).map(|n| block(&format!("msg-old{n}"), "human", "old"))),
        );
        desk.bodies(&["--unread", "--as", "bot"]);
        let shared = read(&root);
        let unread_in = |names: &str| {
            let blocks = names
                .chars()
                .map(|it| block(&format!("msg-{it}"), "human", &it.to_string()));
            fs::write(
                root.with_extension("new"),
                shared.clone() + &String::from_iter(blocks),
            )
            .unwrap();
            fs::rename(root.with_extension("new"), &root).unwrap();
            desk.bodies(&["--unread", "--as", "bot"]).concat()
        };
        let shown = [
            "a", "b", "ba", "bac", "cba", "cdba", "cdba", "eiba", "fgba", "fgbah",
        ]
        .map(unread_in);
        assert_eq!(
            shown,
            ["a", "b", "", "c", "", "d", "", "ei", "fg", "h"],
            "{earlier}"
        );
    }
}

#[test]
fn a_reader_that_finds_a_merged_block_amid_a_save_repeats_nothing_after_it() {
    for count in [2, 30] {
        let desk = Desk::with_members(&["bot"]);
        let (root, unread) = (desk.file("ops/root.md"), || {
            desk.bodies(&["--unread", "--as", "bot"])
        });
        let run = |name: &str| {
            String::from_iter((0..count).map(|n| block(&format!("msg-{name}{n}"), "human", name)))
        };
        let (start, rest) = (read(&root) + &run("start"), run("rest"));
        fs::write(&root, start.clone() + &rest).unwrap();
        assert_eq!(unread().len(), 2 * count);
        let half = start + &block("msg-merged", "human", "merged");
        fs::write(&root, &half).unwrap();
        assert_eq!(unread(), ["merged"]);
        fs::write(&root, half + &rest + &block("msg-new", "human", "new")).unwrap();
        assert_eq!([unread(), unread()].concat(), ["new"]);
    }
}

#[test]
fn with_no_server_a_merge_far_before_the_read_mark_is_shown_once_and_page_by_page() {
    let desk = Desk::with_members(&["bot"]);
    let root = desk.file("ops/root.md");
    let run = |name: &str, count, body: &str| -> String {
        (0..count)
            .map(|n| block(&format!("msg-{name}{n}"), "human", body))
            .collect()
    };
    let unread = |env| {
        bodies(
            &desk
                .run_with(
                    env,
                    &[
                        "channels", "read", "ops", "--unread", "--as", "bot", "--json",
                    ],
                )
                .ok(),
        )
    };
    let shared = read(&root);
    append(&root, run("local", 100, "local"));
    assert_eq!(unread(&[]).len(), 100);
    // The local blocks are stashed, and the reader meanwhile passes a new one.
    let local = read(&root).replace(&shared, "") + &run("unread", 2, "stashed");
    fs::write(&root, shared.clone() + &run("new", 1, "new")).unwrap();
    assert_eq!(unread(&[]), ["new"]);
    let upstream = run("up", 5, &"u".repeat(9000));
    fs::write(&root, shared + &upstream + &local + &run("new", 1, "new")).unwrap();
    let pages = [(); 4].map(|()| unread(&[("CLAUDECODE", "1")]).len());
    assert_eq!(pages, [2, 2, 3, 0]);
}

#[test]
fn readers_outlast_a_channel_that_is_away_but_not_one_that_is_destroyed() {
    let desk = Desk::with_members(&["bot"]);
    for path in ["ops/root.md", "ops"] {
        let readers = readers(&desk);
        fs::rename(desk.file(path), desk.path("aside")).unwrap();
        // This takes as long as the others would need to give up.
        let late = desk.run(&[&WAIT[..], &["--timeout", "1"]].concat());
        assert_eq!(late.code, if path == "ops" { 1 } else { 3 });
        fs::rename(desk.path("aside"), desk.file(path)).unwrap();
        only_news_comes(&desk, readers);
    }
    let readers = readers(&desk);
    desk.ok(&["channels", "destroy", "ops", "--yes"]);
    readers
        .into_iter()
        .for_each(|reader| _ = reader.finish().fails(1, "no channel"));
}

#[test]
fn work_waits_for_a_file_that_git_has_set_aside() {
    let desk = Desk::with_team(
        &["a"],
        json!([["", [{"until": "go"}, {"say": "an answer"}]]]),
    );
    desk.add_recorder("alpha");
    desk.ok(&["members", "add", "ops", "alpha"]);
    desk.ok(&["stop", "alpha"]);
    let (root, server) = (desk.file("ops/root.md"), desk.serve());
    let committed = read(&root);
    let ids = [1, 2, 3].map(|number| desk.post(&[&format!("@a @alpha question {number}")]));
    let asking = desk.background(DESK, &["channels", "ask", "ops", "@a question 4"]);
    desk.wait_for_state("a", "busy", 4);
    wait_until("the first turn", || desk.agent_prompts().len() == 1);
    let stashed = read(&root);
    fs::write(&root, &committed).unwrap();
    fs::rename(desk.file("ops/_members"), desk.path("members")).unwrap();
    desk.touch("work/go");
    desk.ok(&["resume", "alpha"]);
    let held = || {
        desk.inbox()
            .iter()
            .filter_map(|item| item["count"].as_u64())
            .sum::<u64>()
    };
    wait_until("all to be held", || {
        held() == 7 && desk.status("a")["queued"] == 0
    });
    assert_has(&desk.ok(&["channels", "inbox"]), "missing from the file");
    server.stop();
    let _server = desk.serve();
    assert_eq!(read(&root), committed, "a post would make git's conflict");

    fs::rename(desk.path("members"), desk.file("ops/_members")).unwrap();
    fs::write(&root, stashed).unwrap();
    assert_has(&asking.finish().ok(), "an answer");
    wait_until("the answers", || {
        desk.history().concat().matches("a: an answer").count() == 4
    });
    ids.iter()
        .for_each(|id| _ = desk.wait_for_prompt("alpha", id));
    assert_eq!((desk.agent_prompts().len(), desk.inbox()), (4, vec![]));
}

/// A `wait` that has begun to print more than its pipe holds.
fn stuck_wait(desk: &Desk) -> (Process, impl Iterator<Item = String>, Vec<String>) {
    let ids =
        Vec::from_iter((0..12).map(|n| desk.post(&[&format!("@bot {n} {}", "x".repeat(15_000))])));
    let mut wait = Process::spawn(desk.command(&WAIT).stdout(Stdio::piped()));
    let mut printed = BufReader::new(wait.0.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    printed.next().unwrap();
    (wait, printed, ids)
}

#[test]
fn a_read_mark_only_moves_forward() {
    let desk = Desk::with_members(&["bot"]);
    let nothing_is_left = || {
        desk.run(&[&WAIT[..], &["--timeout", "0"]].concat())
            .fails(3, "timed out")
    };
    let (mut wait, printed, ids) = stuck_wait(&desk);
    desk.ok(&["channels", "delete", "ops", "--message", &ids[11]]);
    assert!(printed.count() >= 10 && wait.wait().success());
    nothing_is_left();

    let team = Desk::with_team(
        &["a"],
        json!([["slow", [{"until": "go"}, {"say": "NO_REPLY"}]]]),
    );
    let _server = team.serve();
    team.post(&["slow"]);
    wait_until("the turn", || team.agent_prompts().len() == 1);
    team.post(&["@human later"]);
    assert_eq!(team.bodies(&["--unread", "--as", "a"]).len(), 2);
    team.touch("work/go");
    team.wait_for_state("a", "ready", 0);
    assert_eq!(team.bodies(&["--unread", "--as", "a"]).len(), 0);
}

#[test]
fn a_wait_on_a_full_pipe_stops_no_other() {
    for is_killed in [false, true] {
        let desk = Desk::with_members(&["bot"]);
        let wait_now = || bodies(&desk.run(&[&WAIT[..], &["--timeout", "0"]].concat()).stdout);
        let (mut wait, printed, _) = stuck_wait(&desk);
        assert_eq!(wait_now().len(), 0);
        desk.post(&["@bot news"]);
        assert_eq!(
            (wait_now(), wait_now().len()),
            (vec!["@bot news".into()], 0)
        );
        if is_killed {
            wait.signal(Signal::KILL);
        } else {
            assert_eq!(printed.count(), 11);
        }
        wait.wait();
        assert_eq!(
            [wait_now().len(), wait_now().len()],
            [if is_killed { 12 } else { 0 }, 0]
        );
        assert_eq!(desk.bodies(&["--unread", "--as", "bot"]).len(), 0);
    }
}

#[test]
fn a_stopped_writer_holds_up_no_reader_and_no_timeout() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.ok(&["members", "add", "ops", "bot"]);
    desk.post(&["@bot news"]);
    let lock = fs::File::open(desk.file(".locks/ops.flock")).unwrap();
    lock.lock().unwrap();
    assert_eq!(bodies(&desk.ok(&WAIT)), ["@bot news"]);
    assert_eq!(desk.bodies(&["--unread", "--as", "bot"]).len(), 0);
    desk.run(&["channels", "ask", "ops", "--timeout", "1", "@alpha?"])
        .fails(3, "locked for 2 s");
}

#[test]
fn an_answer_is_kept_until_it_can_be_posted() {
    let desk = Desk::with_team(
        &["a"],
        json!([["", [{"until": "go"}, {"say": "an answer"}]]]),
    );
    let (root, _server) = (desk.file("ops/root.md"), desk.serve());
    desk.post(&["a question"]);
    wait_until("the turn", || desk.agent_prompts().len() == 1);
    let whole = read(&root);
    fs::write(&root, b"\xff\xfes\0a\0v\0e\0d\0").unwrap();
    desk.touch("work/go");
    assert_has(
        desk.wait_for_state("a", "retrying", 1)["reason"]
            .as_str()
            .unwrap(),
        "UTF-16",
    );
    fs::write(&root, whole).unwrap();
    wait_until("the answer", || {
        desk.history().contains(&"a: an answer".into())
    });
    assert_eq!(desk.agent_prompts().len(), 1);
}

#[test]
fn a_deleted_post_does_not_come_back_with_a_late_retry() {
    let desk = Desk::with_members(&[]);
    let server = desk.serve();
    let post = json!({"channel": "ops", "body": "a password", "id": "msg-late"});
    assert_eq!(server.call("POST /api/channels/post", &post).0, 200);
    desk.ok(&["channels", "delete", "ops", "--message", "msg-late"]);
    assert_eq!(server.call("POST /api/channels/post", &post).0, 200);
    assert_eq!(desk.history().len(), 0);
}

#[test]
fn a_block_that_a_post_has_cut_off_is_in_the_inbox() {
    let desk = Desk::with_recorders(&["alpha"]);
    let block = block("msg-echoed", "ci", "@alpha deployed");
    let (start, end) = block.split_at(block.find("@alpha").unwrap());
    append(&desk.file("ops/root.md"), start);
    desk.post(&["in between"]);
    append(&desk.file("ops/root.md"), end);
    desk.drain();
    let items = desk.inbox();
    assert_eq!(
        (items.len(), &items[0]["kind"], &items[0]["id"]),
        (1, &json!("unfinished"), &json!("msg-echoed"))
    );
}

#[test]
fn the_documented_way_to_append_works_twice_in_one_second() {
    let page = include_str!("../../docs/protocol.md");
    let recipe = page[page.find("cat >> ").unwrap()..]
        .split("```")
        .next()
        .unwrap();
    let desk = Desk::with_recorders(&["alpha"]);
    desk.shell(&recipe.repeat(3)).ok();
    desk.drain();
    assert_eq!(told(&desk.prompts("alpha")), 3);
}

#[test]
fn peeking_marks_nothing_and_unread_moves_the_mark_back() {
    let desk = Desk::with_members(&["bot"]);
    let unread = |more: &[&str]| desk.bodies(&[&["--unread", "--as", "bot"], more].concat());
    let ids = ["one", "two", "three"].map(|body| desk.post(&[body]));
    let reply = desk.post(&["--thread", &ids[0], "a reply"]);
    assert_eq!(
        [
            unread(&["--peek"]).len(),
            unread(&[]).len(),
            unread(&[]).len()
        ],
        [4, 4, 0]
    );
    desk.ok(&["channels", "unread", "ops", &ids[1], "--as", "bot"]);
    assert_eq!(unread(&[]), ["two", "three", "a reply"]);
    desk.ok(&["channels", "unread", "ops", &reply, "--as", "bot"]);
    assert_eq!(unread(&[]), ["a reply"]);

    let exported = desk.json(&["channels", "export", "ops", &ids[0]]);
    assert_eq!(
        Vec::from_iter(exported.iter().map(|it| &it["id"])),
        [&ids[0], &reply].map(|it| json!(it)).each_ref()
    );
    desk.run(&["channels", "export", "ops", "--thread", "msg-none"])
        .fails(1, "no message");
}

#[test]
fn channels_that_are_wholly_in_git_outlast_a_stash() {
    let desk = Desk::with_recorders(&["alpha"]);
    let _server = desk.serve();
    let git = |script: &str| {
        let git = "git -c user.name=u -c user.email=u@example.com";
        desk.shell(&format!("cd .config/desk/channels; {git} {script}"))
            .ok()
    };
    let deliver = |body| {
        let id = desk.post(&[body]);
        desk.wait_for_prompt("alpha", &id);
        assert_eq!(desk.bodies(&["--unread", "--as", "alpha"]), [body]);
        id
    };
    deliver("first");
    ["init -q", "add -A", "commit -qm Start"]
        .into_iter()
        .for_each(|it| drop(git(it)));
    let second = deliver("second");
    git("stash -q");
    desk.ok(&["engine", "drain"]);
    assert_eq!(desk.bodies(&["--unread", "--as", "alpha"]), [""; 0]);
    git("stash pop -q");
    deliver("third");
    assert_eq!(
        desk.prompts("alpha")
            .iter()
            .filter(|it| it.contains(&second))
            .count(),
        1
    );
}
