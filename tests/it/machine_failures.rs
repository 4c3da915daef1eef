//! A running server on a machine that misbehaves.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::json;

use crate::concurrent_writes::told;
use crate::support::scripted::says;
use crate::support::{Desk, PATIENCE, append, assert_has, block, read, wait_until};

const ON_A_SMALL_DISK: &str = r#"set -eu
mount -t tmpfs -o size=1m small disk
export DESK_HOME=$PWD/disk/home
desk channels create ops
desk sessions add alpha --exec 'cat >>alpha.log'
desk members add ops alpha
desk serve --port 0 --detach
trap 'desk serve --stop' EXIT
told() { timeout 20 sh -c "until grep -qs $1 alpha.log; do sleep 0.01; done"; }
first=$(desk channels post ops first)
told "$first"

cat /dev/zero >disk/filler || true
while id=$(desk channels post ops "$(printf %0200d 0)" 2>refusal); do echo "$id" >>acknowledged; done
desk channels edit ops --message "$first" changed 2>>refusal && exit 9
desk channels post ops --thread "$first" reply 2>>refusal && exit 9
desk channels read ops --unread >/dev/null
rm disk/filler

desk channels post ops after >>acknowledged
told "$(tail -n 1 acknowledged)"
desk channels check ops
desk channels read ops --json >stored
"#;

#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_refuses_posts_and_loses_none() {
    let desk = Desk::new();
    desk.write(desk.path("script"), ON_A_SMALL_DISK);
    desk.shell("mkdir disk; unshare --user --map-root-user --mount sh script").ok();
    assert_eq!(read(desk.path("refusal")).matches("free some space").count(), 3);
    let (acknowledged, stored) = (read(desk.path("acknowledged")), read(desk.path("stored")));
    assert!(acknowledged.lines().count() > 2 && acknowledged.lines().all(|id| stored.contains(id)));
    assert_eq!(
        stored.lines().count(),
        acknowledged.lines().count() + 2,
        "beside a note and the first"
    );
    assert_has(&stored, "\"first\"");
    assert_eq!(
        told(&read(desk.path("alpha.log")).lines().map(str::to_owned).collect::<Vec<_>>()),
        stored.lines().count() - 1
    );
}

#[test]
fn a_server_short_of_descriptors_catches_up() {
    let desk = Desk::with_team(&["a"], json!([says("a", "done")]));
    desk.ok(&["channels", "set", "ops", "--routing", "everyone"]);
    desk.add_recorder("alpha");
    desk.ok(&["members", "add", "ops", "alpha"]);
    let server = desk.serve();
    desk.wait_for_state("alpha", "ready", 0);
    let pid = Pid::from_child(&server.process.0);
    let open = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).unwrap().count() as u64;
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let limit = |count| {
        prlimit(Some(pid), Resource::Nofile, Rlimit { current: Some(count), maximum }).unwrap()
    };
    // Each limit fails the server at another step.
    for spare in 0..8 {
        limit(open + spare);
        append(&desk.file("ops/root.md"), block(&format!("msg-{spare}"), "ci", "@alpha hello"));
        desk.post(&["@alpha @a go"]);
    }
    limit(1024);
    assert_has(&read(desk.path("server.stderr")), "Too many open files");
    let outcomes = || {
        desk.ok(&["channels", "read", "ops"])
            .lines()
            .filter(|line| *line == "done" || line.starts_with("No answer from @a"))
            .count()
    };
    wait_until("every notice and job", || told(&desk.prompts("alpha")) >= 16 && outcomes() == 8);
    assert_eq!(desk.bodies(&[]).iter().filter(|body| body.ends_with("go")).count(), 8);
}

#[test]
fn a_command_short_of_descriptors_posts_or_says_why() {
    let (desk, mut landed) = (Desk::with_members(&[]), 0);
    for limit in 4..14 {
        let output =
            desk.shell(&format!("ulimit -n {limit}; exec desk channels post ops @human hi"));
        match output.code {
            0 => landed += 1,
            _ => drop(output.fails(1, "Too many open files")),
        }
    }
    assert!((1..10).contains(&landed));
    assert_eq!(desk.bodies(&[]).len(), landed);
}

#[test]
fn an_overflowing_watcher_misses_nothing() {
    let desk = Desk::with_recorders(&["alpha"]);
    let server = desk.serve();
    server.process.signal(Signal::STOP);
    let is_stopped = || read(format!("/proc/{}/stat", server.process.0.id())).contains(") T");
    wait_until("the server to stop", is_stopped);
    let room: u32 = read("/proc/sys/fs/inotify/max_queued_events").trim().parse().unwrap();
    (0..=room).for_each(|n| append(&desk.file(&format!("ops/noise-{}", n % 2)), "x"));
    append(&desk.file("ops/root.md"), block("msg-unheard", "ci", "hello"));
    server.process.signal(Signal::CONT);
    desk.wait_for_prompt("alpha", "msg-unheard");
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
#[ignore = "needs faketime"]
fn a_clock_set_back_delays_and_hides_nothing() {
    let mut desk = Desk::with_recorders(&["alpha"]);
    let (library, clock) =
        (desk.shell("faketime -f +0 printenv LD_PRELOAD").ok(), desk.path("clock"));
    desk.write(clock.clone(), "+0");
    let variables = [
        ("LD_PRELOAD", library.trim()),
        ("FAKETIME_TIMESTAMP_FILE", clock.to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    desk.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    let server = desk.serve();
    let before = desk.post(&["before"]);
    desk.wait_for_prompt("alpha", &before);
    desk.bodies(&["--unread", "--as", "alpha"]);

    desk.write(clock, "-3h");
    let after = desk.post(&["after"]);
    assert!(after < before);
    desk.wait_for_prompt("alpha", &after);
    // Its lease now lies in the future.
    drop(server);
    let unserved = desk.post(&["unserved"]);
    desk.drain();
    desk.wait_for_prompt("alpha", &unserved);
    assert_eq!(desk.bodies(&["--unread", "--as", "alpha"]), ["after", "unserved"]);
    assert_eq!(desk.bodies(&["--since", &before]), ["after", "unserved"]);
}

#[test]
#[ignore = "needs git"]
fn git_can_take_a_conversation_back_and_forth() {
    let desk = Desk::with_recorders(&["alpha"]);
    let _server = desk.serve();
    let git = |script: &str| {
        let set_up = "git() { command git -c user.name=t -c user.email=t@example.com \"$@\"; }";
        desk.shell(&format!("{set_up}; cd .config/desk/channels/ops && {script}")).ok()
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
    let half_a_body = format!("{head}{}\r\nContent-Length: 9\r\n\r\n{{", server.authorization());
    let stalled = ["", head, &half_a_body].map(|sent| {
        let mut socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(sent.as_bytes()).map(|()| socket).unwrap()
    });
    let post =
        || server.call("POST /api/channels/post", &json!({"channel": "ops", "body": "hi"})).0;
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
    desk.write(desk.path("victim"), block("msg-secret", "ci", "@alpha secret"));
    fs::create_dir(desk.file("ops/_files")).unwrap();
    for link in [format!("thread-{id}.md"), "_files/link".into()] {
        std::os::unix::fs::symlink(desk.path("victim"), desk.file("ops").join(link)).unwrap();
    }
    for (line, body) in [
        ("GET /api/channels/ops/files/link", json!({})),
        ("GET /api/channels/ops/files/..%2Froot.md", json!({})),
        ("GET /api/channels/../files/settings.json", json!({})),
        ("POST /api/channels/post", json!({"channel": "ops", "body": "x", "thread": id})),
        (
            "POST /api/channels/post",
            json!({"channel": "ops", "body": "x", "thread": "msg-../../x"}),
        ),
        ("POST /api/channels/engine/action", json!({"action": "pause-session", "sessionId": ".."})),
    ] {
        assert!(matches!(server.call(line, &body).0, 400 | 404), "{line} {body}");
    }
    desk.wait_for_prompt("alpha", &desk.post(&["still here"]));
    assert_eq!(told(&desk.prompts("alpha")), 2);
}
