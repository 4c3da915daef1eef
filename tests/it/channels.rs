//! Creating, posting, editing and deleting, on the files alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Desk, append, assert_has, block, read};

#[test]
fn files_have_the_documented_bytes() {
    let desk = Desk::with_members(&[]);
    let parent = desk.post(&["1\n2\n3\n\n5\n6\n7"]);
    let reply = desk.post(&["--thread", &parent, "yes"]);
    let time = |id: &str| {
        desk.messages(&["--message", id])[0]["timestamp"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert_eq!(parent.len(), "msg-20261231-204246-b81732cf".len());
    assert_eq!(
        read(desk.file("ops/root.md")),
        format!(
            "# ops\n\n> Keep it running\n\n## Messages\n\n---\n\n### {parent}\n**@human** · {}\n\
             **thread**: [thread-{parent}](thread-{parent}.md) (1 replies)\n\n\
             1\n2\n3\n\n5\n6\n7\n\n<!-- END_TURN -->\n\n---\n",
            time(&parent)
        )
    );
    assert_eq!(
        read(desk.file(&format!("ops/thread-{parent}.md"))),
        format!(
            "# Thread: {parent}\n\n> Original message by **@human** in [#ops root](root.md):\n\
             > 1\n> 2\n> 3\n> \n> 5\n> 6\n\n## Messages\n\n---\n\n### {reply}\n**@human** · {}\n\n\
             yes\n\n<!-- END_TURN -->\n\n---\n",
            time(&reply)
        )
    );
}

#[test]
fn the_home_is_private() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.post(&["--thread", &desk.post(&["hello"]), "again"]);
    for path in desk.snapshot().keys() {
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    }
}

#[test]
fn set_changes_the_goal_and_nothing_else() {
    let desk = Desk::with_members(&["alpha"]);
    desk.post(&["> a quote"]);
    let before = read(desk.file("ops/root.md"));
    desk.ok(&[
        "channels",
        "set",
        "#ops",
        "--goal",
        "- two\nlines",
        "--routing",
        "lead",
    ]);
    assert_eq!(
        read(desk.file("ops/root.md")),
        before.replace("Keep it running", "- two lines")
    );
    assert_eq!(desk.json(&["channels", "list"])[0]["routing"], "lead");
    assert_eq!(
        desk.ok(&["channels", "list"]),
        "#ops\t2 messages, 0 agents\t- two lines\n"
    );
}

#[test]
fn destroy_asks_first() {
    let desk = Desk::with_members(&[]);
    desk.run(&["channels", "destroy", "ops"]).fails(1, "--yes");
    desk.ok(&["channels", "destroy", "ops", "--yes"]);
    assert_eq!(desk.ok(&["channels", "list"]), "");
    assert!(!desk.file("ops").exists());
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let desk = Desk::with_members(&["alpha", "beta"]);
    let id = desk.post(&["--as", "alpha", "mine"]);
    let reply = desk.post(&["--thread", &id, "reply"]);
    let before = desk.snapshot();
    let cases: &[(&[&str], i32, &str)] = &[
        (&["channels", "create", "ops"], 1, "already exists"),
        (&["channels", "create", "Bad_Name"], 2, "not a channel name"),
        (&["channels", "create", "../up"], 2, "not a channel name"),
        (&["channels", "set", "ops"], 2, "required"),
        (&["channels", "post", "nope", "hi"], 1, "no channel #nope"),
        (
            &["channels", "post", "ops", "--as", "zed", "hi"],
            1,
            "@zed is not a member",
        ),
        (
            &["channels", "post", "ops", "--as", "desk", "hi"],
            1,
            "reserved",
        ),
        (&["channels", "post", "ops", " \n "], 1, "empty"),
        (
            &["channels", "post", "ops", "--join", "--as", "zed", ""],
            1,
            "empty",
        ),
        (
            &[
                "channels", "post", "ops", "--join", "--as", "zed", "--thread", "msg-0", "hi",
            ],
            1,
            "no message",
        ),
        (
            &["channels", "post", "ops", "--thread", &reply, "hi"],
            1,
            "do not nest",
        ),
        (
            &["channels", "post", "ops", "--thread", "../x", "hi"],
            2,
            "not a message id",
        ),
        (
            &["channels", "post", "ops", "--file", "missing.md"],
            1,
            "missing.md",
        ),
        (
            &["channels", "post", "ops", "--attach", "missing.log"],
            1,
            "missing.log",
        ),
        (
            &["channels", "post", "ops", "hi", "--thraed", "x"],
            2,
            "--thread",
        ),
        (
            &[
                "channels",
                "edit",
                "ops",
                "--message",
                &id,
                "--as",
                "beta",
                "x",
            ],
            1,
            "only its author",
        ),
        (
            &["channels", "edit", "ops", "--message", "msg-0", "x"],
            1,
            "no message msg-0",
        ),
        (
            &[
                "channels",
                "delete",
                "ops",
                "--message",
                &id,
                "--as",
                "beta",
                "--yes",
            ],
            1,
            "only its author",
        ),
        (&["channels", "delete", "ops", "--message", &id], 1, "--yes"),
        (&["channels", "read", "ops", "msg-0"], 1, "no message msg-0"),
        (
            &["channels", "read", "ops", "--since", "msg-0"],
            1,
            "no message msg-0",
        ),
        (
            &["channels", "read", "ops", "--since", "teatime"],
            2,
            "a duration such as",
        ),
        (&["channels", "destroy", "nope", "--yes"], 1, "no channel"),
        (
            &["members", "add", "ops", "gamma", "channel"],
            1,
            "reserved",
        ),
        (
            &["members", "mute", "ops", "alpha", "zed"],
            1,
            "@zed is not a member",
        ),
        (&["members", "remove", "ops", "human"], 1, "operator"),
        (
            &["sessions", "add", "a/b", "--exec", "true"],
            2,
            "not a session name",
        ),
        (&["sessions", "add", "a", "--exec", " "], 2, "empty"),
        (&["sessions", "remove", "nope"], 1, "no session"),
        (&["engine", "pause", "nope"], 1, "no session"),
        (&["engine", "status"], 4, "desk serve"),
    ];
    for (args, code, cause) in cases {
        let output = desk.run(args);
        assert_eq!(output.stdout, "", "{args:?}");
        output.fails(*code, cause);
        assert!(desk.snapshot() == before, "{args:?} changed the home");
    }
}

#[test]
fn reading_an_empty_home_creates_nothing() {
    let desk = Desk::new();
    assert_eq!(desk.ok(&["channels", "list"]), "");
    assert_eq!(desk.ok(&["sessions", "list"]), "");
    assert!(!desk.home().exists());
}

#[test]
fn the_home_comes_from_the_flag_then_the_environment() {
    let desk = Desk::new();
    desk.run_with(
        &[("DESK_HOME", "env")],
        &["channels", "create", "a", "--home", "flag"],
    )
    .ok();
    desk.run_with(&[("DESK_HOME", "~/env")], &["channels", "create", "b"])
        .ok();
    desk.run_with(&[("DESK_HOME", "")], &["channels", "create", "c"])
        .ok();
    for root in [
        "flag/channels/a",
        "env/channels/b",
        ".config/desk/channels/c",
    ] {
        assert!(desk.path(root).join("root.md").exists(), "{root}");
    }
}

#[test]
fn identity_comes_from_the_flag_then_the_session() {
    let desk = Desk::with_recorders(&["beta"]);
    desk.ok(&["members", "add", "ops", "alpha", "--session", "s-alpha"]);
    let post = |session, args: &[&str]| {
        desk.run_with(
            &[("DESK_SESSION_ID", session)],
            &[&["channels", "post", "ops", "hi"], args].concat(),
        )
    };
    post("s-alpha", &[]).ok();
    post("s-alpha", &["--as", "@Beta"]).ok();
    post("", &[]).ok();
    post("s-alpha", &["--as", "human"]).fails(1, "cannot speak as @human");
    post("s-other", &[]).fails(1, "s-other is not a member");
    let authors: Vec<_> = desk
        .messages(&[])
        .iter()
        .map(|m| m["author"].clone())
        .collect();
    assert_eq!(authors, ["alpha", "beta", "human"]);
}

#[test]
fn an_edit_changes_only_the_body() {
    let desk = Desk::with_members(&["alpha"]);
    let id = desk.post(&["--as", "alpha", "the password is hunter2"]);
    let reply = desk.post(&["--thread", &id, "oops"]);
    append(&desk.file("ops/root.md"), b"a stray line \xff\r\n");
    let before = String::from_utf8_lossy(&fs::read(desk.file("ops/root.md")).unwrap()).into_owned();
    desk.ok(&[
        "channels",
        "edit",
        "ops",
        "--message",
        &id,
        "--as",
        "alpha",
        "removed",
    ]);
    desk.ok(&["channels", "edit", "ops", "--message", &reply, "thanks"]);
    let after = fs::read(desk.file("ops/root.md")).unwrap();
    assert!(after.ends_with(b"a stray line \xff\r\n"));
    assert_eq!(
        String::from_utf8_lossy(&after),
        before.replace("the password is hunter2", "removed")
    );
    assert_eq!(desk.bodies(&[&id]), ["thanks"]);
    assert!(!read(desk.file(&format!("ops/thread-{id}.md"))).contains("hunter2"));
}

#[test]
fn a_delete_restores_the_bytes_from_before_the_post() {
    let desk = Desk::with_members(&[]);
    let empty = read(desk.file("ops/root.md"));
    let first = desk.post(&["first"]);
    let one = read(desk.file("ops/root.md"));
    let reply = desk.post(&["--thread", &first, "reply"]);
    let second = desk.post(&["second"]);
    desk.ok(&["channels", "delete", "ops", "--message", &second]);
    desk.ok(&[
        "channels",
        "delete",
        "ops",
        "--message",
        &reply,
        "--thread",
        &first,
    ]);
    assert_eq!(read(desk.file("ops/root.md")), one);
    desk.post(&["--thread", &first, "another"]);
    desk.ok(&["channels", "delete", "ops", "--message", &first, "--yes"]);
    assert_eq!(read(desk.file("ops/root.md")), empty);
    assert!(!desk.file(&format!("ops/thread-{first}.md")).exists());
}

#[test]
fn in_a_large_file_the_thread_line_is_written_later() {
    let desk = Desk::with_members(&[]);
    let root = desk.file("ops/root.md");
    append(
        &root,
        (0..100)
            .map(|n| block(&format!("msg-{n}"), "human", &"x".repeat(11_000)))
            .collect::<String>(),
    );
    let before = read(&root);
    desk.post(&["--thread", "msg-7", "reply"]);
    assert!(read(&root) == before);
    assert_eq!(desk.messages(&["--message", "msg-7"])[0]["replies"], 1);

    let a_minute_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(60);
    fs::File::open(&root)
        .unwrap()
        .set_modified(a_minute_ago)
        .unwrap();
    let _server = desk.serve();
    crate::support::wait_until("the thread line", || {
        read(&root).contains("(thread-msg-7.md) (1 replies)")
    });
}

#[test]
fn the_count_stays_right_when_its_cache_is_stale_damaged_or_gone() {
    let desk = Desk::with_members(&[]);
    append(
        &desk.file("ops/root.md"),
        (0..3000)
            .map(|n| block(&format!("msg-{n}"), "human", &"x".repeat(200)))
            .collect::<String>(),
    );
    let count = || desk.json(&["channels", "list"])[0]["messages"].clone();
    assert_eq!(count(), 3000);
    desk.post(&["one more"]);
    assert_eq!(count(), 3001);
    desk.ok(&["channels", "delete", "ops", "--message", "msg-5"]);
    assert_eq!(count(), 3000);
    fs::write(desk.file("ops/_cache/count.json"), "{").unwrap();
    assert_eq!(count(), 3000);
    fs::remove_dir_all(desk.file("ops/_cache")).unwrap();
    assert_eq!(count(), 3000);
}

#[test]
fn attachments_get_safe_names_and_never_overwrite() {
    let desk = Desk::with_members(&[]);
    desk.write(desk.path("my $(log).txt"), "one");
    desk.post(&["--attach", "my $(log).txt", "see"]);
    desk.write(desk.path("my $(log).txt"), "two");
    desk.post(&["--attach", "my $(log).txt"]);
    desk.pipe("three", &["channels", "post", "ops", "--attach", "-"])
        .ok();
    assert_eq!(
        desk.bodies(&[]),
        [
            "see\n\n[my___log_.txt](_files/my___log_.txt)",
            "[my___log_-2.txt](_files/my___log_-2.txt)",
            "[stdin.txt](_files/stdin.txt)"
        ]
    );
    assert_eq!(read(desk.file("ops/_files/my___log_.txt")), "one");
    assert_eq!(read(desk.file("ops/_files/stdin.txt")), "three");

    let before = desk.snapshot();
    desk.run(&[
        "channels",
        "post",
        "ops",
        "--attach",
        "my $(log).txt",
        "--attach",
        "/dev/zero",
    ])
    .fails(1, "25 MiB");
    assert!(desk.snapshot() == before);
}

#[test]
fn a_post_that_reaches_nobody_says_so() {
    let desk = Desk::with_members(&["cron"]);
    assert_has(
        &desk.run(&["channels", "post", "ops", "@cron hi"]).stderr,
        "@cron has no session",
    );
    assert_has(
        &desk
            .run(&["channels", "post", "ops", "--as", "cron", "hi"])
            .stderr,
        "reaches nobody",
    );
    assert_eq!(
        desk.run(&["channels", "post", "ops", "--as", "cron", "@human hi"])
            .stderr,
        ""
    );
}

#[test]
fn a_title_is_kept_beside_the_name_until_it_is_removed() {
    let desk = Desk::new();
    desk.ok(&["channels", "create", "web", "--title", "首页\nLanding Page"]);
    desk.ok(&["members", "add", "web", "ci"]);
    let title = || desk.json(&["channels", "list"])[0]["title"].clone();
    assert_eq!(title(), "首页 Landing Page");
    desk.ok(&["channels", "set", "web", "--title", ""]);
    assert!(title().is_null());
}
