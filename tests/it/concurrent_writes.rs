//! Concurrent writers, kills, and homes that refuse.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use desk::protocol::Conversation;
use desk::store::{Disk, Home, ReadStatus, Storage, Store};

use crate::support::{DESK, Desk, Output, Process, append, assert_has, block, read, wait_until};

/// How many messages the prompts tell of, in all.
pub fn told(prompts: &[String]) -> usize {
    let count = |prompt: &String| match prompt.strip_prefix("[desk channels] ") {
        Some(rest) => rest.split(' ').next().unwrap().parse().unwrap(),
        None => usize::from(prompt.contains("New message from")),
    };
    prompts.iter().map(count).sum()
}

#[test]
fn outside_appends_survive_posts_replies_and_edits() {
    let desk = Desk::with_recorders(&["alpha"]);
    let server = desk.serve();
    let done = AtomicBool::new(false);
    let outside = thread::scope(|scope| {
        let script = scope.spawn(|| {
            let mut count = 0;
            while !done.load(Ordering::Relaxed) && count < 2000 {
                // A process for each block paces the appends across the rewrites.
                let text = block(&format!("msg-out-{count}"), "script", "@alpha outside");
                let mut shell = desk.program("bash");
                shell
                    .args(["-c", "cat >> \"$2\" <<END\n$1\nEND", "sh", &text])
                    .arg(desk.file("ops/root.md"));
                assert!(shell.status().unwrap().success());
                count += 1;
            }
            count
        });
        for _ in 0..30 {
            let id = desk.post(&["@alpha post"]);
            desk.post(&["--thread", &id, "@alpha reply"]);
            desk.ok(&["channels", "edit", "ops", "--message", &id, "@alpha edited"]);
        }
        done.store(true, Ordering::Relaxed);
        script.join().unwrap()
    });
    wait_until("every message to be told of", || {
        told(&desk.prompts("alpha")) >= outside + 60
    });
    server.stop();
    desk.drain();
    assert_eq!(told(&desk.prompts("alpha")), outside + 60);
    let ids: Vec<_> = desk
        .messages(&[])
        .iter()
        .map(|m| m["id"].to_string())
        .collect();
    assert_eq!(
        (ids.len(), ids.iter().collect::<HashSet<_>>().len()),
        (outside + 30, outside + 30)
    );
}

#[test]
fn a_writer_that_holds_the_old_file_open_loses_nothing() {
    let desk = Desk::with_recorders(&["alpha"]);
    let id = desk.post(&["@human first"]);
    desk.drain();
    let mut old = OpenOptions::new()
        .append(true)
        .open(desk.file("ops/root.md"))
        .unwrap();
    let late = block("msg-late-1", "script", "late");
    old.write_all(&late.as_bytes()[..60]).unwrap();
    desk.ok(&["channels", "edit", "ops", "--message", &id, "edited"]);
    desk.ok(&["channels", "edit", "ops", "--message", &id, "edited twice"]);
    old.write_all(&late.as_bytes()[60..]).unwrap();
    desk.post(&["@human next"]);
    assert_eq!(desk.bodies(&[]), ["edited twice", "late", "@human next"]);

    let _server = desk.serve();
    desk.wait_for_prompt("alpha", "msg-late-1");
    old.write_all(block("msg-late-2", "script", "later").as_bytes())
        .unwrap();
    desk.wait_for_prompt("alpha", "msg-late-2");
    assert_eq!(
        told(&desk.prompts("alpha")),
        2,
        "{:#?}",
        desk.prompts("alpha")
    );
}

#[test]
fn a_replaced_file_is_kept_only_while_someone_can_write_it() {
    let desk = Desk::with_members(&[]);
    let id = desk.post(&["secret"]);
    let writer = OpenOptions::new()
        .append(true)
        .open(desk.file("ops/root.md"))
        .unwrap();
    desk.ok(&["channels", "edit", "ops", "--message", &id, "other"]);
    desk.ok(&["channels", "delete", "ops", "--message", &id]);
    let kept = || {
        desk.ok(&["channels", "set", "ops", "--routing", "lead"]);
        desk.file("ops/_late").read_dir().unwrap().count()
    };
    wait_until("the file with no writer to go", || kept() == 1);
    drop(writer);
    wait_until("the other to go", || kept() == 0);
}

#[test]
fn half_a_block_is_never_shown_finalised_or_erased() {
    let desk = Desk::with_recorders(&["alpha"]);
    let half =
        "\n---\n\n### msg-half\n**@script** · 2026-06-11 15:30:12\n\n@alpha cut off in the mi";
    append(&desk.file("ops/root.md"), half);
    desk.drain();
    assert_eq!(desk.bodies(&[]).len(), 0);
    let id = desk.post(&["whole"]);
    desk.ok(&["channels", "edit", "ops", "--message", &id, "edited"]);
    assert_eq!(desk.bodies(&[]), ["edited"]);
    assert_eq!(desk.bodies(&["--last", "9"]), ["edited"]);
    assert_has(&desk.ok(&["channels", "list"]), "2 messages");
    desk.drain();
    assert_eq!(told(&desk.prompts("alpha")), 1);
    desk.ok(&["channels", "delete", "ops", "--message", &id]);
    desk.post(&["again"]);
    assert_eq!(desk.bodies(&[]), ["again"]);
    assert_has(&read(desk.file("ops/root.md")), half);
}

#[test]
fn a_block_is_delivered_once_it_is_finished() {
    let desk = Desk::with_recorders(&["alpha"]);
    let text = block("msg-slow", "script", "日本語");
    let (start, rest) = text.as_bytes().split_at(text.find('本').unwrap() + 1);
    append(&desk.file("ops/root.md"), start);
    desk.drain();
    assert_eq!(desk.prompts("alpha").len(), 0);
    append(&desk.file("ops/root.md"), rest);
    desk.drain();
    assert_eq!(told(&desk.prompts("alpha")), 1);
}

#[test]
fn a_killed_lock_holder_frees_the_channel() {
    let desk = Desk::with_members(&[]);
    // The lock lives as long as the open file, which only the child keeps.
    let lock = fs::File::open(desk.file(".locks/ops.flock")).unwrap();
    lock.lock().unwrap();
    let holder = Process::spawn(desk.program("sleep").arg("60").stdin(lock));
    let mut waiting = Process::spawn(
        desk.command(&["channels", "post", "ops", "@human waited"])
            .stdout(Stdio::null()),
    );
    assert_eq!(desk.bodies(&[]).len(), 0);
    drop(holder);
    assert!(waiting.wait().success());
    desk.post(&["next"]);
    assert_eq!(desk.bodies(&[]), ["@human waited", "next"]);
}

#[test]
fn two_thousand_posts_from_eight_processes_each_land_once() {
    let desk = Desk::with_members(&[]);
    let script = "for w in 1 2 3 4 5 6 7 8; do
        (n=0; while [ $n -lt 250 ]; do n=$((n + 1)); desk channels post ops @human $w $n || echo failed; done) &
    done; wait";
    let mut printed: Vec<String> = desk.shell(script).ok().lines().map(str::to_owned).collect();
    let mut stored: Vec<String> = desk
        .messages(&[])
        .iter()
        .map(|m| m["id"].as_str().unwrap().into())
        .collect();
    printed.sort();
    printed.dedup();
    stored.sort();
    assert_eq!(printed.len(), 2000);
    assert_eq!(printed, stored);
}

#[test]
fn a_read_only_home_reads_and_says_why_it_cannot_post() {
    let desk = Desk::with_members(&["alpha"]);
    desk.post(&["hello"]);
    // Root ignores permissions, so root runs this as nobody, from a copy that nobody can reach.
    desk.shell(&format!(
        "cp {DESK} copy && chmod -R a+rX . && chmod -R a-w .config"
    ))
    .ok();
    let run = |args: &[&str]| {
        let mut command = desk.program(desk.path("copy"));
        if rustix::process::geteuid().is_root() {
            command.uid(65534);
        }
        command.args(args);
        Output::of(command, b"")
    };
    assert_has(&run(&["channels", "read", "ops"]).ok(), "hello");
    assert_has(&run(&["channels", "list"]).ok(), "#ops");
    let unread = run(&["channels", "read", "ops", "--unread", "--as", "alpha"]);
    assert_has(&unread.stderr, "stay unread");
    assert_has(&unread.ok(), "hello");
    let refusal = run(&["channels", "post", "ops", "hi"]).fails(1, desk.home().to_str().unwrap());
    assert_has(&refusal, "chmod");
    desk.shell("chmod -R u+w .").ok();
}

#[test]
fn a_post_that_does_not_fit_leaves_no_trace() {
    let desk = Desk::with_members(&[]);
    let before = read(desk.file("ops/root.md"));
    let script = format!(
        "trap '' XFSZ; ulimit -f 1; desk channels post ops {}",
        "x".repeat(4000)
    );
    desk.shell(&script).fails(1, "nothing was posted");
    assert_eq!(read(desk.file("ops/root.md")), before);
}

#[test]
fn a_block_that_is_yet_to_be_carried_over_does_not_count_as_deleted() {
    let desk = Desk::with_members(&["alpha"]);
    let disk = Disk::new(Home::new(&desk.home(), Arc::new(|_| ())).unwrap());
    let (root, id) = (
        Conversation::root(&"ops".parse().unwrap()),
        desk.post(&["first"]),
    );
    let mut old = OpenOptions::new()
        .append(true)
        .open(desk.file("ops/root.md"))
        .unwrap();
    desk.ok(&["channels", "edit", "ops", "--message", &id, "edited"]);
    old.write_all(block("msg-late-1", "ci", "late").as_bytes())
        .unwrap();
    let alpha = disk.channel(&root.channel).unwrap().members.remove(1);
    assert_eq!(
        disk.read_status(&root, &alpha, &"msg-late-1".parse().unwrap()),
        Ok(ReadStatus::Unread)
    );
    old.write_all(block("msg-late-2", "ci", "later").as_bytes())
        .unwrap();
    assert_eq!(desk.bodies(&["--message", "msg-late-2"]), ["later"]);
}
