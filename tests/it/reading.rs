//! `desk channels read` and its filters.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Desk, Process, append, assert_has, block, read, wait_until};

const UNREAD: [&str; 3] = ["--unread", "--as", "alpha"];

#[test]
fn json_has_the_documented_fields() {
    let desk = Desk::with_members(&[]);
    append(&desk.file("ops/root.md"), block("msg-1", "ci", "parent"));
    append(
        &desk.file("ops/thread-msg-1.md"),
        block("msg-2", "ci", "reply"),
    );
    let message = |file, id, body, thread: Option<&str>, replies| {
        json!({"channel": "ops", "file": file, "id": id, "author": "ci",
            "timestamp": "2026-06-11 15:30:12", "at": "2026-06-11T15:30:12Z", "body": body, "thread": thread, "replies": replies})
    };
    assert_eq!(
        desk.messages(&[]),
        [message("root.md", "msg-1", "parent", None, 1)]
    );
    let reply = [message(
        "thread-msg-1.md",
        "msg-2",
        "reply",
        Some("msg-1"),
        0,
    )];
    assert_eq!(desk.messages(&["msg-1"]), reply);
    assert_eq!(desk.messages(&["--message", "msg-2"]), reply);
}

#[test]
fn last_and_since() {
    let desk = Desk::with_members(&[]);
    for (n, time) in ["10:00:00", "12:00:00", "09:00:00", "13:00:00"]
        .iter()
        .enumerate()
    {
        append(
            &desk.file("ops/root.md"),
            block(&format!("msg-{n}"), "ci", &n.to_string()).replace("15:30:12", time),
        );
    }
    assert_eq!(desk.bodies(&["--last", "2"]), ["2", "3"]);
    assert_eq!(desk.bodies(&["--last", "9"]).len(), 4);
    assert_eq!(desk.bodies(&["--last", "0"]).len(), 0);
    assert_eq!(desk.bodies(&["--since", "msg-1"]), ["2", "3"]);
    assert_eq!(desk.bodies(&["--since", "msg-2", "--last", "3"]), ["3"]);
    assert_eq!(desk.bodies(&["--since", "2026-06-11 12:00"]), ["1", "3"]);
    assert_eq!(
        desk.bodies(&["--since", "2026-06-11T14:00:00+02:00", "--last", "2"]),
        ["1", "3"]
    );
    assert_eq!(desk.bodies(&["--since", "2026-06-11"]).len(), 4);
    desk.post(&["now"]);
    assert_eq!(desk.bodies(&["--since", "5m"]), ["now"]);
    assert!(
        desk.ok(&["channels", "read", "ops", "--last", "1"])
            .starts_with("### msg-")
    );
}

#[test]
fn unread_starts_at_joining_covers_threads_and_skips_your_own() {
    let desk = Desk::with_members(&[]);
    let old = desk.post(&["before"]);
    desk.post(&["--thread", &old, "reply before"]);
    desk.ok(&["members", "add", "ops", "alpha"]);
    assert_eq!(
        desk.json(&[&["channels", "read", "ops"], &UNREAD[..]].concat())
            .len(),
        0
    );
    desk.post(&["after"]);
    desk.post(&["--as", "alpha", "my own"]);
    desk.post(&["--thread", &old, "reply after"]);
    assert_eq!(desk.bodies(&UNREAD), ["after", "reply after"]);
    assert_eq!(desk.bodies(&UNREAD).len(), 0);
    desk.post(&["--thread", &old, "more"]);
    desk.post(&["elsewhere"]);
    assert_eq!(
        desk.bodies(&[&[old.as_str()], &UNREAD[..]].concat()),
        ["more"]
    );
    assert_eq!(desk.bodies(&UNREAD), ["elsewhere"]);
    desk.post(&["--thread", &old, "labelled"]);
    assert_has(
        &desk.ok(&[&["channels", "read", "ops"], &UNREAD[..]].concat()),
        &format!("(in thread {old})"),
    );
}

#[test]
fn unread_survives_edits_and_deletes() {
    let desk = Desk::with_members(&["alpha"]);
    let ids = ["a", "b", "c"].map(|body| desk.post(&[body]));
    assert_eq!(desk.bodies(&UNREAD).len(), 3);
    desk.post(&["d"]);
    desk.ok(&[
        "channels",
        "edit",
        "ops",
        "--message",
        &ids[0],
        &"longer ".repeat(100),
    ]);
    desk.ok(&["channels", "delete", "ops", "--message", &ids[2]]);
    assert_eq!(desk.bodies(&UNREAD), ["d"]);
}

#[test]
fn what_could_not_be_printed_stays_unread() {
    let desk = Desk::with_members(&["alpha"]);
    desk.post(&["hello"]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = desk
        .command(&[&["channels", "read", "ops"], &UNREAD[..]].concat())
        .stdout(writer)
        .output()
        .unwrap();
    assert_eq!((closed.status.code(), closed.stderr.len()), (Some(0), 0));
    if cfg!(target_os = "linux") {
        desk.shell("desk channels read ops --unread --as alpha >/dev/full")
            .fails(1, "No space left");
    }
    assert_eq!(desk.bodies(&UNREAD), ["hello"]);
}

#[test]
fn follow_prints_each_new_message_once() {
    let desk = Desk::with_members(&[]);
    desk.post(&["too old"]);
    let first = desk.post(&["first"]);
    let log = desk.path("follow.log");
    let mut command = desk.command(&[
        "channels", "read", "ops", "--last", "1", "--follow", "--json",
    ]);
    let mut follower = Process::spawn(
        command
            .stdout(fs::File::create(&log).unwrap())
            .stderr(Stdio::null()),
    );
    let shows = |body: &str| wait_until(body, || read(&log).contains(&format!("\"{body}\"")));
    shows("first");
    desk.post(&["--thread", &first, "reply"]);
    shows("reply");
    let doomed = desk.post(&["doomed"]);
    shows("doomed");
    desk.ok(&["channels", "delete", "ops", "--message", &doomed]);
    append(
        &desk.file("ops/root.md"),
        block("msg-outside", "ci", "outside"),
    );
    shows("outside");
    assert!(read(&log).lines().count() == 4, "{}", read(&log));
    for body in ["first", "reply", "doomed", "outside"] {
        assert_eq!(read(&log).matches(&format!("\"{body}\"")).count(), 1);
    }
    desk.ok(&["channels", "destroy", "ops", "--yes"]);
    assert_eq!(follower.wait().code(), Some(1));
}

#[test]
fn conversations_read_the_same_however_they_were_saved() {
    let desk = Desk::with_members(&[]);
    let root = desk.file("ops/root.md");
    let clean =
        read(&root) + &block("msg-1", "ci", "one\n\n  two") + &block("msg-2", "ci", "日本語");
    desk.write(root.clone(), &clean);
    let expected = desk.ok(&["channels", "read", "ops"]);
    for saved in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        clean.trim_end().into(),
        clean.trim_end_matches(['\n', '-']).into(),
        clean.replace("---\n\n---\n", "---\n"),
        clean.replace("\n**@", "\n\n**@"),
    ] {
        desk.write(root.clone(), &saved);
        assert_eq!(desk.ok(&["channels", "read", "ops"]), expected, "{saved:?}");
        desk.post(&["--thread", "msg-2", "reply"]);
        desk.post(&["three"]);
        desk.ok(&["channels", "edit", "ops", "--message", "msg-1", "edited"]);
        desk.ok(&["channels", "delete", "ops", "--message", "msg-2", "--yes"]);
        assert_eq!(desk.bodies(&[]), ["edited", "three"], "{saved:?}");
    }
    desk.write(
        root,
        format!("\u{feff}{clean}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    desk.run(&["channels", "read", "ops"]).fails(1, "UTF-16");
    desk.run(&["channels", "post", "ops", "hi"])
        .fails(1, "UTF-16");
}

#[test]
fn a_huge_outside_block_is_cut_and_hides_nothing_else() {
    let desk = Desk::with_members(&[]);
    append(
        &desk.file("ops/root.md"),
        block("msg-1", "ci", &"x".repeat(3_000_000)) + &block("msg-2", "ci", "small"),
    );
    for args in [&[][..], &["--last", "2"]] {
        let bodies = desk.bodies(args);
        assert_has(&bodies[0][1_000_000..], "cut at 1 MiB");
        assert_eq!(bodies[1], "small");
    }
}

#[test]
fn a_file_with_only_carriage_returns_is_refused_by_name() {
    let desk = Desk::with_members(&["alpha"]);
    desk.write(
        desk.file("ops/root.md"),
        read(desk.file("ops/root.md")).replace('\n', "\r"),
    );
    desk.run(&["channels", "read", "ops"])
        .fails(1, "CR line endings");
}

#[test]
fn unread_and_wait_go_by_time_across_threads() {
    let desk = Desk::with_members(&["alpha", "beta"]);
    let parents: Vec<_> = (0..9).map(|_| desk.post(&["parent"])).collect();
    let first = |parent: &String| desk.post(&["--thread", parent, "first"]);
    parents.iter().for_each(|parent| drop(first(parent)));
    let threads = parents
        .iter()
        .rev()
        .map(|parent| format!("ops/thread-{parent}.md"));
    let files: Vec<_> = threads.chain(["ops/root.md".into()]).collect();
    for reader in ["alpha", "beta"] {
        desk.bodies(&["--unread", "--as", reader]);
    }
    let bodies: Vec<_> = (10..40)
        .map(|second| format!("@alpha @beta {second}"))
        .collect();
    for ((second, body), file) in (10..).zip(&bodies).zip(files.iter().cycle()) {
        let text = block(&format!("msg-{second}"), "ci", body);
        append(
            &desk.file(file),
            text.replace("15:30:12", &format!("15:30:{second}")),
        );
    }
    assert_eq!(desk.bodies(&UNREAD), bodies);
    assert!(desk.bodies(&UNREAD).is_empty());
    let waited = desk.json(&["channels", "wait", "ops", "--as", "beta"]);
    assert_eq!(
        waited
            .iter()
            .map(|it| it["body"].as_str().unwrap())
            .collect::<Vec<_>>(),
        bodies
    );
}
