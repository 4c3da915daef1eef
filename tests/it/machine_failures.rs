//! A running server on a machine that misbehaves.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::concurrent_writes::told;

use crate::support::{Desk, PATIENCE, append, assert_has, block, wait_until};

#[test]
fn a_command_short_of_descriptors_posts_or_says_why() {
    let (desk, mut landed) = (Desk::with_members(&[]), 0);
    for limit in 4..14 {
        let output = desk.shell(&format!(
            "ulimit -n {limit}; exec desk channels post ops @human hi"
        ));
        match output.code {
            0 => landed += 1,
            _ => drop(output.fails(1, "Too many open files")),
        }
    }
    assert!((1..10).contains(&landed));
    assert_eq!(desk.bodies(&[]).len(), landed);
}

#[test]
fn a_server_with_a_macs_256_descriptors_watches_many_more_files() {
    let desk = Desk::with_recorders(&["alpha"]);
    for n in 0..300 {
        let thread = format!("# Thread: msg-{n}\n\n## Messages\n");
        append(
            &desk.file("ops/root.md"),
            block(&format!("msg-{n}"), "desk", "a note"),
        );
        desk.write(desk.file(&format!("ops/thread-msg-{n}.md")), thread);
        desk.ok(&["channels", "create", &format!("c{n}")]);
    }
    let _server = desk.background("sh", &["-c", "ulimit -n 256; exec desk serve --port 0"]);
    desk.wait_for_prompt("alpha", &desk.post(&["@alpha first"]));
    append(
        &desk.file("ops/thread-msg-299.md"),
        block("msg-late", "ci", "@alpha second"),
    );
    desk.wait_for_prompt("alpha", "msg-late");
}

#[test]
fn caches_can_be_deleted_at_any_time() {
    let desk = Desk::with_recorders(&["alpha"]);
    let history = (0..3000).map(|n| block(&format!("msg-{n}"), "desk", &"x".repeat(400)));
    append(&desk.file("ops/root.md"), history.collect::<String>());
    let _server = desk.serve();
    for round in 1..=3 {
        let id = desk.post(&["--thread", "msg-7", "@alpha again"]);
        desk.wait_for_prompt("alpha", &id);
        assert_has(&desk.ok(&["channels", "list"]), "3001 messages");
        assert!(desk.file("ops/_cache").exists());
        desk.shell(
            "cd .config/desk/channels && rm -rf ops/_cache ops/_stale .locks _engine/events.jsonl",
        )
        .ok();
        assert_eq!(
            desk.json(&["channels", "read", "ops", "--message", "msg-7"])[0]["replies"],
            round
        );
    }
    assert_eq!(told(&desk.prompts("alpha")), 3);
}

#[test]
#[ignore = "needs git"]
fn git_can_take_a_conversation_back_and_forth() {
    let desk = Desk::with_recorders(&["alpha"]);
    let _server = desk.serve();
    let git = |script: &str| {
        let set_up = "git() { command git -c user.name=t -c user.email=t@example.com \"$@\"; }";
        desk.shell(&format!(
            "{set_up}; cd .config/desk/channels/ops && {script}"
        ))
        .ok()
    };
    let post = |body| desk.wait_for_prompt("alpha", &desk.post(&[body]));
    post("one");
    git("git init -q -b main && git add root.md && git commit -qm one");
    post("two");
    git("git commit -qam two && git checkout -qb other HEAD~");
    post("three");
    assert_eq!(desk.bodies(&[]), ["one", "three"]);
    git("git commit -qam three && git checkout -q main");
    post("four");
    assert_eq!(desk.bodies(&[]), ["one", "two", "four"]);
    assert_eq!(told(&desk.prompts("alpha")), 4);
}

#[test]
#[ignore = "takes 10 s"]
fn stalled_connections_are_dropped_and_hold_up_nobody() {
    let desk = Desk::with_recorders(&["alpha"]);
    let server = desk.serve();
    let head = "POST /api/channels/post HTTP/1.1\r\nHost: localhost\r\n";
    let half_a_body = format!(
        "{head}{}\r\nContent-Length: 9\r\n\r\n{{",
        server.authorization()
    );
    let stalled = ["", head, &half_a_body].map(|sent| {
        let mut socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(sent.as_bytes()).map(|()| socket).unwrap()
    });
    let post = || {
        server
            .call(
                "POST /api/channels/post",
                &json!({"channel": "ops", "body": "hi"}),
            )
            .0
    };
    assert_eq!(post(), 200);
    for (mut socket, answer) in stalled.into_iter().zip(["", "", "stalled"]) {
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        assert_has(&reply, answer);
    }
    assert_eq!(post(), 200);
    wait_until("both posts", || told(&desk.prompts("alpha")) == 2);
}

#[test]
fn the_server_follows_no_path_or_link_out_of_a_channel() {
    let desk = Desk::with_recorders(&["alpha"]);
    let (server, id) = (desk.serve(), desk.post(&["parent"]));
    desk.write(
        desk.path("victim"),
        block("msg-secret", "ci", "@alpha secret"),
    );
    fs::create_dir(desk.file("ops/_files")).unwrap();
    for link in [format!("thread-{id}.md"), "_files/link".into()] {
        std::os::unix::fs::symlink(desk.path("victim"), desk.file("ops").join(link)).unwrap();
    }
    for (line, body) in [
        ("GET /api/channels/ops/files/link", json!({})),
        ("GET /api/channels/ops/files/..%2Froot.md", json!({})),
        ("GET /api/channels/../files/settings.json", json!({})),
        (
            "POST /api/channels/post",
            json!({"channel": "ops", "body": "x", "thread": id}),
        ),
        (
            "POST /api/channels/post",
            json!({"channel": "ops", "body": "x", "thread": "msg-../../x"}),
        ),
        (
            "POST /api/channels/engine/action",
            json!({"action": "pause-session", "sessionId": ".."}),
        ),
    ] {
        assert!(
            matches!(server.call(line, &body).0, 400 | 404),
            "{line} {body}"
        );
    }
    desk.wait_for_prompt("alpha", &desk.post(&["still here"]));
    assert_eq!(told(&desk.prompts("alpha")), 2);
}
