//! What grows with use stays bounded, and is read back whole.

use std::fs;

use serde_json::{Value, json};

use crate::concurrent_writes::told;
use crate::support::tmux::Tmux;
use crate::support::{DESK, Desk, append, assert_has, block, read, wait_until};

/// Adds threads whose parents are by `author`, each with one reply by `ci`.
pub fn add_threads(desk: &Desk, count: usize, author: &str, reply: &str) {
    for number in 0..count {
        append(
            &desk.file("ops/root.md"),
            block(&format!("msg-p{number}"), author, "@ci a question"),
        );
        append(
            &desk.file(&format!("ops/thread-msg-p{number}.md")),
            block(&format!("msg-r{number}"), "ci", reply),
        );
    }
}

fn entries(desk: &Desk, folder: &str) -> usize {
    desk.file(folder).read_dir().unwrap().count()
}

#[test]
fn replies_in_many_threads_do_not_grow_a_queue() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.ok(&["stop", "alpha"]);
    add_threads(&desk, 400, "alpha", "@alpha an answer");
    desk.drain();
    desk.drain();
    assert!(entries(&desk, "_engine/queue/alpha") <= 70);
    let receipt = || desk.ok(&["channels", "status", "ops", "msg-r200"]);
    assert_has(&receipt(), "held");
    desk.ok(&["resume", "alpha"]);
    desk.drain();
    assert_eq!(told(&desk.prompts("alpha")), 400);
    assert_has(&receipt(), "delivered");
}

#[test]
fn deleted_text_is_gone_and_leaves_no_copies() {
    let desk = Desk::with_members(&[]);
    let ids = Vec::from_iter((0..10).map(|number| desk.post(&[&format!("secret {number}")])));
    desk.post(&["--thread", &ids[0], "a secret reply"]);
    ids.iter()
        .for_each(|id| _ = desk.ok(&["channels", "delete", "ops", "--yes", "--message", id]));
    assert!(
        desk.snapshot()
            .values()
            .all(|bytes| !String::from_utf8_lossy(bytes).contains("secret"))
    );
    wait_until("the links to go", || {
        desk.run(&["channels", "list"]).code == 0 && entries(&desk, "ops/_late") == 0
    });
}

#[test]
fn a_backup_by_hard_link_outlasts_a_delete() {
    let desk = Desk::with_members(&[]);
    let id = desk.post(&["kept"]);
    fs::hard_link(desk.file("ops/root.md"), desk.path("backup")).unwrap();
    desk.ok(&["channels", "delete", "ops", "--message", &id]);
    assert_has(&read(desk.path("backup")), "kept");
}

#[test]
fn keys_are_packed_and_still_hold() {
    let desk = Desk::with_members(&[]);
    let server = desk.serve();
    let post = |number: u32| {
        server
            .call(
                "POST /api/channels/post",
                &json!({"channel": "ops", "body": "x", "key": number.to_string()}),
            )
            .1["id"]
            .clone()
    };
    let ids = Vec::from_iter((0..300).map(post));
    let disk = desk::store::Disk::new(
        desk::store::Home::new(&desk.home(), std::sync::Arc::new(|_| ())).unwrap(),
    );
    disk.tidy(&"ops".parse().unwrap()).unwrap();
    assert!(entries(&desk, "ops/_keys") < 256);
    assert_eq!(Vec::from_iter((0..300).map(post)), ids);
}

fn write_reactions(desk: &Desk, count: usize, padding: usize) {
    let item = |number| {
        json!({"channel": "ops", "file": "root.md", "id": format!("msg-{number}"), "kind": "done",
            "createdAt": "2026-06-01T00:00:00Z", "unknown": "x".repeat(padding)})
    };
    let items = Vec::from_iter((0..count).map(item));
    desk.write(
        desk.file("reactions.json"),
        format!("{:#}\n", json!({"version": 1, "items": items})),
    );
}

fn reactions(desk: &Desk) -> Vec<Value> {
    serde_json::from_str::<Value>(&read(desk.file("reactions.json"))).unwrap()["items"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn reactions_past_16_mib_are_all_kept() {
    let desk = Desk::with_members(&[]);
    append(
        &desk.file("ops/root.md"),
        block("msg-7", "ci", "@human may I?"),
    );
    write_reactions(&desk, 170, 100_000);
    for (more, count) in [
        (&["ack"][..], 2),
        (&["seen"], 3),
        (&["ack", "--remove"], 2),
        (&["seen"], 2),
    ] {
        assert_eq!(
            desk.json(&[&["channels", "react", "ops", "msg-7"], more].concat())
                .len(),
            count
        );
    }
    assert_eq!((reactions(&desk).len(), desk.inbox().len()), (171, 0));
    assert_eq!(
        reactions(&desk)[0]["unknown"].as_str().unwrap().len(),
        100_000
    );
}

#[test]
fn a_reaction_that_a_power_cut_has_torn_costs_no_other() {
    let desk = Desk::with_members(&[]);
    append(&desk.file("ops/root.md"), block("msg-7", "ci", "hello"));
    write_reactions(&desk, 500, 0);
    let (path, before) = (
        desk.file("reactions.json"),
        read(desk.file("reactions.json")).len() as u64,
    );
    desk.ok(&["channels", "react", "ops", "msg-7", "ack"]);
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_len(before + 20)
        .unwrap();
    let inode = std::os::unix::fs::MetadataExt::ino(&path.metadata().unwrap());
    desk.write(
        desk.file(".locks/reactions.json.undo"),
        [inode, before - 7].map(u64::to_le_bytes).concat(),
    );
    assert_eq!(desk.json(&["channels", "react", "ops", "msg-7"]).len(), 1);
    assert_eq!(reactions(&desk).len(), 500);
}

#[test]
fn a_cursor_stays_small_and_exact_with_many_threads() {
    let desk = Desk::with_members(&["bot", "ci"]);
    let unread = || desk.bodies(&["--unread", "--as", "bot"]);
    add_threads(&desk, 300, "human", "old");
    assert_eq!((unread().len(), unread().len()), (600, 0));
    assert!(read(desk.file("ops/_cursors/bot.json")).len() < 2000);
    desk.post(&["--thread", "msg-p3", "new"]);
    desk.ok(&["channels", "delete", "ops", "--message", "msg-r4"]);
    assert_eq!(unread(), ["new"]);
    desk.ok(&["channels", "unread", "ops", "msg-r98", "--as", "bot"]);
    assert_eq!(unread(), ["old", "old", "new"]);
    assert_eq!(
        desk.file("ops/_cursors")
            .read_dir()
            .unwrap()
            .filter(|it| it.as_ref().unwrap().path().extension().unwrap() == "v1")
            .count(),
        1
    );
}

#[test]
fn what_an_outside_writer_has_just_added_to_an_old_thread_is_found_through_the_server() {
    let desk = Desk::with_members(&["bot", "ci"]);
    add_threads(&desk, 100, "human", "old");
    desk.bodies(&["--unread", "--as", "bot"]);
    let _server = desk.serve();
    let index = || rusqlite::Connection::open(desk.home().join("state/index/index.db"));
    let count = |sql: &str| {
        index()
            .and_then(|index| index.query_row(sql, [], |row| row.get::<_, u64>(0)))
            .ok()
    };
    wait_until("the index", || {
        desk.bodies(&["--unread", "--as", "bot"]);
        count("SELECT count(*) FROM kept") == Some(1)
            && count("SELECT count(*) FROM files WHERE signature = 0") == Some(0)
    });
    for number in 0..20 {
        append(
            &desk.file(&format!("ops/thread-msg-p{number}.md")),
            block("msg-new", "ci", "new"),
        );
        assert_eq!(desk.bodies(&["--unread", "--as", "bot"]), ["new"]);
    }
}

#[test]
fn a_caller_that_may_not_write_the_index_still_gets_right_answers() {
    let desk = Desk::with_members(&["bot", "ci"]);
    add_threads(&desk, 100, "human", "old");
    desk.bodies(&["--unread", "--as", "bot"]);
    desk.ok(&["channels", "search", "old"]);
    append(
        &desk.file("ops/thread-msg-p5.md"),
        block("msg-new", "ci", "a quetzal"),
    );
    // Root ignores permissions, so root runs this as nobody, from a copy that nobody can reach.
    let locked = "chmod -R a+rwX . && chmod -R a-w .config/desk/state";
    desk.shell(&format!("cp {DESK} copy && {locked}")).ok();
    for query in [
        &["search", "quetzal"][..],
        &["read", "ops", "--message", "msg-new"],
        &["read", "ops", "--unread", "--as", "bot"],
    ] {
        let mut command = desk.program(desk.path("copy"));
        if rustix::process::geteuid().is_root() {
            std::os::unix::process::CommandExt::uid(&mut command, 65534);
        }
        command.arg("channels").args(query);
        let output = crate::support::Output::of(command, b"");
        assert_eq!(
            (output.stdout.matches("### ").count(), &*output.stderr),
            (1, ""),
            "{query:?}"
        );
        assert_has(&output.stdout, "a quetzal");
    }
    desk.shell("chmod -R u+w .").ok();
}

#[test]
#[ignore = "needs tmux"]
fn a_person_sees_a_bar_while_the_index_is_built() {
    let desk = Desk::with_members(&[]);
    let body = String::from_iter((0..60).map(|number| format!("word{number} ")));
    append(
        &desk.file("ops/root.md"),
        String::from_iter((0..60_000).map(|n| block(&format!("msg-{n}"), "ci", &body))),
    );
    let tmux = Tmux::default_of(&desk);
    tmux.run(&[
        "new-session",
        "-d",
        &format!("{DESK} channels search quetzal; sleep 60"),
    ]);
    wait_until("the bar", || {
        tmux.run(&["capture-pane", "-p"])
            .contains("Building the index")
    });
}
