//! What only Linux lets a test bring about or see: full disks, refused system calls, a waiting lock.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::thread;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
use serde_json::json;

use crate::concurrent_writes::told;
use crate::support::machine::refuse;
use crate::support::scripted::says;
use crate::support::shop::Shop;
use crate::support::{DESK, Desk, Process, append, assert_has, block, read, wait_until};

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
    desk.shell("mkdir disk; unshare --user --map-root-user --mount sh script")
        .ok();
    assert_eq!(
        read(desk.path("refusal"))
            .matches("free some space")
            .count(),
        3
    );
    let (acknowledged, stored) = (read(desk.path("acknowledged")), read(desk.path("stored")));
    assert!(acknowledged.lines().count() > 2 && acknowledged.lines().all(|id| stored.contains(id)));
    assert_eq!(
        stored.lines().count(),
        acknowledged.lines().count() + 2,
        "beside a note and the first"
    );
    assert_has(&stored, "\"first\"");
    assert_eq!(
        told(
            &read(desk.path("alpha.log"))
                .lines()
                .map(str::to_owned)
                .collect::<Vec<_>>()
        ),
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
    let open = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid()))
        .unwrap()
        .count() as u64;
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let limit = |count| {
        prlimit(
            Some(pid),
            Resource::Nofile,
            Rlimit {
                current: Some(count),
                maximum,
            },
        )
        .unwrap()
    };
    // Each limit fails the server at another step.
    for spare in 0..8 {
        limit(open + spare);
        append(
            &desk.file("ops/root.md"),
            block(&format!("msg-{spare}"), "ci", "@alpha hello"),
        );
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
    wait_until("every notice and job", || {
        told(&desk.prompts("alpha")) >= 16 && outcomes() == 8
    });
    assert_eq!(
        desk.bodies(&[])
            .iter()
            .filter(|body| body.ends_with("go"))
            .count(),
        8
    );
}

#[test]
fn an_overflowing_watcher_misses_nothing() {
    let desk = Desk::with_recorders(&["alpha"]);
    let server = desk.serve();
    server.process.signal(Signal::STOP);
    let is_stopped = || read(format!("/proc/{}/stat", server.process.0.id())).contains(") T");
    wait_until("the server to stop", is_stopped);
    let room: u32 = read("/proc/sys/fs/inotify/max_queued_events")
        .trim()
        .parse()
        .unwrap();
    (0..=room).for_each(|n| append(&desk.file(&format!("ops/noise-{}", n % 2)), "x"));
    append(
        &desk.file("ops/root.md"),
        block("msg-unheard", "ci", "hello"),
    );
    server.process.signal(Signal::CONT);
    desk.wait_for_prompt("alpha", "msg-unheard");
}

#[test]
#[ignore = "needs faketime"]
fn a_clock_set_back_delays_and_hides_nothing() {
    let mut desk = Desk::with_recorders(&["alpha"]);
    let (library, clock) = (
        desk.shell("faketime -f +0 printenv LD_PRELOAD").ok(),
        desk.path("clock"),
    );
    desk.write(clock.clone(), "+0");
    let variables = [
        ("LD_PRELOAD", library.trim()),
        ("FAKETIME_TIMESTAMP_FILE", clock.to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    desk.env
        .extend(variables.map(|(name, value)| (name.into(), value.into())));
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
    assert_eq!(
        desk.bodies(&["--unread", "--as", "alpha"]),
        ["after", "unserved"]
    );
    assert_eq!(desk.bodies(&["--since", &before]), ["after", "unserved"]);
}

#[test]
fn a_delete_spares_a_reply_that_lands_while_it_waits_for_the_lock() {
    let desk = Desk::with_members(&["alpha"]);
    let id = desk.post(&["question"]);
    let lock = std::fs::File::open(desk.file(".locks/ops.flock")).unwrap();
    lock.lock().unwrap();
    let deleting = desk.background(DESK, &["channels", "delete", "ops", "--message", &id]);
    let inode = format!(
        ":{} ",
        std::os::unix::fs::MetadataExt::ino(&lock.metadata().unwrap())
    );
    let waits = |line: &str| line.contains("->") && line.contains(&inode);
    wait_until("the delete to wait", || {
        read("/proc/locks").lines().any(waits)
    });
    let thread = format!(
        "# Thread: {id}\n\n## Messages\n{}",
        block("msg-1", "alpha", "reply")
    );
    desk.write(desk.file(&format!("ops/thread-{id}.md")), thread);
    drop(lock);
    deleting.finish().fails(1, "and its thread (1 reply)");
    assert_eq!(desk.bodies(&[&id]), ["reply"]);
}

#[test]
#[ignore = "needs faketime"]
fn where_writers_cannot_be_seen_a_replaced_file_is_kept_for_ten_quiet_minutes() {
    let desk = Desk::with_members(&[]);
    let without_leases = || {
        let (size, command) = (SeccompCmpArgLen::Dword, libc::F_SETLEASE as u64);
        let is_lease = SeccompCondition::new(1, size, SeccompCmpOp::Eq, command).unwrap();
        refuse(
            [(
                libc::SYS_fcntl,
                vec![SeccompRule::new(vec![is_lease]).unwrap()],
            )]
            .into(),
        );
        let id = desk.post(&["first"]);
        let mut late = fs::File::options()
            .append(true)
            .open(desk.file("ops/root.md"))
            .unwrap();
        desk.ok(&["channels", "edit", "ops", "--message", &id, "edited"]);
        let kept_after = |minutes: u32| {
            let command = "desk channels set ops --routing lead";
            desk.shell(&format!("NO_FAKE_STAT=1 faketime -f +{minutes}m {command}"))
                .ok();
            desk.file("ops/_late").read_dir().unwrap().count()
        };
        assert_eq!(kept_after(9), 1);
        late.write_all(block("msg-late", "script", "late").as_bytes())
            .unwrap();
        drop(late);
        assert_eq!([kept_after(0), kept_after(9), kept_after(11)], [1, 1, 0]);
    };
    thread::scope(|scope| scope.spawn(without_leases).join().unwrap());
    assert_eq!(desk.bodies(&[]), ["edited", "late"]);
}

#[test]
#[ignore = "needs git"]
fn a_system_that_cannot_confine_the_check_starts_no_team() {
    let shop = Shop::of(Desk::new());
    shop.sh("echo \"check = 'true'\n[agents.x]\ncommand = 'true'\" > desk.toml");
    for call in [
        libc::SYS_landlock_create_ruleset,
        libc::SYS_landlock_restrict_self,
    ] {
        let up = || {
            refuse([(call, Vec::new()), (libc::SYS_unshare, Vec::new())].into());
            shop.shell("cd shop; desk up --yes")
                .fails(1, "the check cannot be confined here");
        };
        thread::scope(|scope| scope.spawn(up).join().unwrap());
    }
}

#[test]
fn with_no_sockets_a_post_lands_by_file() {
    let desk = Desk::with_recorders(&["alpha"]);
    let _server = desk.serve();
    for denied in [
        &[libc::SYS_socket][..],
        &[libc::SYS_socket, libc::SYS_socketpair],
    ] {
        let post = || {
            refuse(denied.iter().map(|&call| (call, Vec::new())).collect());
            assert!(std::net::TcpListener::bind("127.0.0.1:0").is_err());
            let output = desk
                .command(&["channels", "post", "ops", "from a sandbox"])
                .output()
                .unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap().trim().to_owned()
        };
        desk.wait_for_prompt(
            "alpha",
            &thread::scope(|scope| scope.spawn(post).join().unwrap()),
        );
    }
    assert_eq!(desk.bodies(&[]).len(), 2);
}

#[test]
fn ctrl_z_waits_until_a_writer_has_let_go_of_the_lock() {
    let desk = Desk::with_members(&[]);
    let lock = fs::File::open(desk.file(".locks/ops.flock")).unwrap();
    let is_held = || lock.try_lock().map(|()| lock.unlock()).is_err();
    let mut caught = false;
    while !caught {
        // A post holds the lock while it gives the writer of an unfinished block time.
        append(&desk.file("ops/root.md"), "\n### msg-unfinished\n");
        let mut post = desk.command(&["channels", "post", "ops", "hello"]);
        let mut post = Process::spawn(
            std::os::unix::process::CommandExt::process_group(&mut post, 0)
                .stderr(Stdio::null())
                .stdout(Stdio::null()),
        );
        let status = format!("/proc/{}/status", post.0.id());
        while !caught && post.0.try_wait().unwrap().is_none() {
            caught = read(&status).contains("SigBlk:\t0000000000080000");
        }
        if caught {
            post.signal(Signal::TSTP);
            wait_until("it to stop or end", || {
                ["State:\tT", "State:\tZ"]
                    .iter()
                    .any(|it| read(&status).contains(it))
            });
            assert!(!is_held());
        }
    }
}
