//! Search, marks, sharing, export, the inbox, check, and markdown on a terminal.

use serde_json::{Value, json};

use crate::support::tmux::Tmux;
use crate::support::{Desk, append, assert_has, block, read, wait_until};

fn found(desk: &Desk, args: &[&str]) -> Vec<String> {
    let hits = desk.json(&[&["channels", "search"], args].concat());
    hits.iter()
        .map(|hit| hit["body"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn search_ignores_case_in_any_script_and_filters() {
    let desk = Desk::with_members(&["alpha"]);
    desk.ok(&["channels", "create", "dev"]);
    let old = "\u{feff}".to_owned()
        + &block("msg-1", "ci", "Ошибка a.c\nΣΟΦΟΣ 错误").replace('\n', "\r\n");
    desk.write(
        desk.file("dev/root.md"),
        old.strip_suffix("\r\n\r\n---\r\n").unwrap(),
    );
    let parent = desk.post(&["@alpha ошибка abc"]);
    desk.post(&["--as", "alpha", "--thread", &parent, "ОШИБКА `@human`"]);
    let [reply, root, saved] = [
        "ОШИБКА `@human`",
        "@alpha ошибка abc",
        "Ошибка a.c\nΣΟΦΟΣ 错误",
    ];
    assert_eq!(found(&desk, &["оШиБка"]), [reply, root, saved]);
    for (args, hits) in [
        (&["a.c"][..], &[saved][..]),
        (&["C\nσοφος 错"], &[saved]),
        (&["a.c$", "--regex"], &[root, saved]),
        (&["ошибка", "--channel", "#dev"], &[saved]),
        (&["ошибка", "--author", "@Alpha"], &[reply]),
        (&["ошибка", "--mentions", "human"], &[]),
        (&["", "--has-thread"], &[root]),
        (&["ошибка", "--since", "1h"], &[reply, root]),
        (&["ошибка", "--last", "1"], &[reply]),
        (&["END_TURN"], &[]),
    ] {
        assert_eq!(found(&desk, args), hits, "{args:?}");
    }
    desk.run(&["channels", "search", "--regex", "("])
        .fails(2, "invalid");
    desk.run(&["channels", "search", "x", "--channel", "nope"])
        .fails(1, "no channel");
}

#[test]
fn search_finds_every_hit_wherever_its_reads_end() {
    let desk = Desk::with_members(&[]);
    let needle = "needle".repeat(30);
    let body = |n: usize| {
        format!(
            "{n} {}{}",
            "x".repeat(n * 37 % 1500),
            if n % 97 < 2 { &needle } else { "" }
        )
    };
    append(
        &desk.file("ops/root.md"),
        (0..9000)
            .map(|n| block(&format!("msg-{n}"), "ci", &body(n)))
            .collect::<String>(),
    );
    assert_eq!(
        found(&desk, &[&needle]),
        (0..9000)
            .rev()
            .filter(|n| n % 97 < 2)
            .map(body)
            .collect::<Vec<_>>()
    );
}

#[test]
fn reactions_stars_and_views_live_in_desks_files() {
    let desk = Desk::with_members(&["alpha"]);
    let foreign =
        json!({"channel": "x", "file": "root.md", "id": "msg-1", "kind": "party", "more": 1});
    desk.write(
        desk.file("reactions.json"),
        format!("\u{feff}{}\r\n", json!({"version": 1, "items": [foreign]})),
    );
    let id = desk.post(&["@alpha the Cart"]);
    desk.post(&["--as", "alpha", "@human a cart"]);
    let react = |more: &[&str]| {
        desk.json(&[&["channels", "react", "ops", &id], more].concat())
            .len()
    };
    assert_eq!(
        [
            react(&["ack"]),
            react(&["ack"]),
            react(&["ack", "--as", "alpha"]),
            react(&["done"])
        ],
        [1, 1, 2, 3]
    );
    assert_eq!([react(&["ack", "--remove"]), react(&[])], [2, 2]);
    let stored: Value = serde_json::from_str(&read(desk.file("reactions.json"))).unwrap();
    assert_eq!(
        (&stored["items"][0], &stored["items"][1]["author"]),
        (&foreign, &json!("alpha"))
    );

    desk.ok(&["channels", "star", "ops", &id, "--note", "keep"]);
    desk.ok(&["channels", "star", "ops", &id, "--tag", "spec"]);
    assert_eq!(
        desk.ok(&["channels", "star"]),
        format!("#ops\t{id}\tspec\tkeep\t@human: @alpha the Cart\n")
    );
    assert_has(&read(desk.file("featured.json")), "savedAt");
    desk.ok(&["channels", "star", "ops", &id, "--remove"]);
    assert_eq!(desk.ok(&["channels", "star"]), "");

    desk.ok(&[
        "channels",
        "views",
        "save",
        "For me",
        "--mentions-me",
        "--text",
        "cart",
    ]);
    assert_eq!(
        desk.json(&["channels", "views"])[0]["filter"],
        json!({"text": "cart", "mentionsMe": true})
    );
    assert_eq!(desk.bodies(&["--view", "for me"]), ["@human a cart"]);
    assert_eq!(
        desk.bodies(&["--view", "for me", "--as", "alpha"]),
        ["@alpha the Cart"]
    );
    desk.ok(&["channels", "views", "remove", "For me"]);
    desk.run(&["channels", "read", "ops", "--view", "For me"])
        .fails(1, "no view");
}

#[test]
fn only_the_comment_of_a_share_wakes_anyone() {
    let desk = Desk::with_recorders(&["alpha", "beta"]);
    for body in [
        "@alpha look\n\n    @channel",
        "a stray ` and @alpha",
        "`x`@alpha",
    ] {
        let shared = desk.json(&[
            "channels",
            "share",
            "ops",
            &desk.post(&[body]),
            "ops",
            "@beta",
            "see",
        ]);
        assert_eq!(shared[0]["wakes"], json!(["beta"]), "{body}");
    }
    assert_has(
        &desk.bodies(&[]).join("\n"),
        "by `@human`\n\n> `@alpha` look",
    );
}

#[test]
fn an_export_has_each_thread_under_its_parent() {
    let desk = Desk::with_members(&[]);
    let first = desk.post(&["one\n## two"]);
    desk.post(&["three"]);
    desk.post(&["--thread", &first, "reply"]);
    let all = desk.json(&["channels", "export", "ops"]);
    assert_eq!(
        all.iter().map(|m| &m["body"]).collect::<Vec<_>>(),
        ["one\n## two", "reply", "three"]
    );
    assert_has(
        &desk.ok(&["channels", "export", "ops"]),
        "\n> one\n> ## two\n\n### ↳ @human",
    );
}

#[test]
fn the_inbox_holds_what_needs_the_operator_and_the_command_is_told() {
    let desk = Desk::with_recorders(&["alpha", "beta"]);
    desk.write(
        desk.home().join("settings.json"),
        json!({"notify": "cat >> ~/told"}).to_string(),
    );
    desk.ok(&["engine", "pause", "beta"]);
    let _server = desk.serve();
    let call = |who, text| desk.post(&["--as", who, text]);
    let ids = [
        call("alpha", "@human one"),
        call("alpha", "@Human $(two)"),
        call("beta", "@human three"),
    ];
    call("alpha", "`@human` is no call");
    let of = |kind: &str, field: &str| {
        let needs = desk
            .json(&["channels", "inbox"])
            .into_iter()
            .filter(|need| need["kind"] == kind);
        Value::from_iter(needs.map(|need| need[field].clone()))
    };
    assert_eq!(
        (of("mention", "id"), of("unread", "count")),
        (json!(ids), json!([4]))
    );
    assert_eq!(of("delivery", "text"), json!(["beta is paused"]));
    wait_until("the command", || {
        read(desk.path("told")).lines().count() == 3
    });
    assert_has(&read(desk.path("told")), "@alpha: @Human $(two)");

    desk.post(&["--thread", &ids[0], "done"]);
    desk.post(&["@beta yes"]);
    assert_eq!(of("mention", "id"), json!([ids[1]]));
    append(
        &desk.file(&format!("ops/thread-{}.md", ids[0])),
        block("msg-old", "beta", "@human long ago"),
    );
    desk.ok(&["channels", "react", "ops", &ids[1], "ack"]);
    assert_eq!(of("mention", "id"), json!([]));
}

#[test]
fn check_names_file_and_line_and_fixes_only_counts() {
    let desk = Desk::with_members(&[]);
    let (root, parent) = (desk.file("ops/root.md"), desk.post(&["parent"]));
    desk.post(&["--thread", &parent, "reply"]);
    desk.write(root.clone(), read(&root).replace('\n', "\r\n"));
    assert_eq!(desk.ok(&["channels", "check"]), "");
    append(
        &desk.file(&format!("ops/thread-{parent}.md")),
        block("msg-2", "ci", "outside"),
    );
    append(
        &root,
        format!(
            "### msg-half\n**@ci**\n{}",
            block("msg-3", "ci", "twin").repeat(2)
        ),
    );
    desk.write(
        desk.file("ops/_members/bad.md"),
        "---\nname: bad\nsession: a/b\n---\n",
    );

    let line_of = |part| {
        read(&root)
            .lines()
            .collect::<Vec<_>>()
            .iter()
            .rposition(|line| line.contains(part))
            .unwrap()
            + 1
    };
    let output = desk.run(&["channels", "check", "ops"]);
    assert_eq!(
        (output.code, output.stdout.lines().count()),
        (1, 4),
        "{}",
        output.stdout
    );
    for (part, problem) in [
        ("**thread**", "the thread line is stale"),
        ("msg-half", "msg-half is unfinished"),
        ("msg-3", "the id msg-3 is repeated"),
    ] {
        assert_has(
            &output.stdout,
            &format!("root.md:{}: {problem}", line_of(part)),
        );
    }
    assert_has(&output.stdout, "bad.md:3: bad manifest");
    let before = read(&root);
    assert_has(&desk.run(&["channels", "check", "--fix"]).stdout, "(fixed)");
    assert_eq!(
        read(&root).replace('\r', ""),
        before
            .replace("(1 replies)", "(2 replies)")
            .replace('\r', "")
    );
}

#[test]
fn an_attachment_is_served_as_a_download() {
    use std::io::{Read, Write};
    let desk = Desk::with_members(&[]);
    desk.write(desk.path("page.html"), "<script>");
    desk.post(&["--attach", "page.html"]);
    let server = desk.serve();
    let mut socket = std::net::TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    let (token, mut reply) = (server.authorization(), String::new());
    write!(
        socket,
        "GET /api/channels/ops/files/page.html HTTP/1.0\r\nHost: localhost\r\n{token}\r\n\r\n"
    )
    .unwrap();
    socket.read_to_string(&mut reply).unwrap();
    assert!(
        reply.contains("content-disposition: attachment") && reply.ends_with("\r\n\r\n<script>"),
        "{reply}"
    );
    assert_eq!(
        server
            .call("GET /api/channels/ops/files/..%2Froot.md", &json!({}))
            .0,
        404
    );
}

#[test]
#[ignore = "needs tmux"]
fn a_terminal_gets_rendered_markdown_and_links() {
    let desk = Desk::with_members(&[]);
    desk.post(&[
        "# Plan\n\n1. **bold** `code`\n   - inner\n2. next\n\n> quoted &#27;[2J\n\n```\n*raw*\n```",
    ]);
    desk.post(&["@alpha see /src/a.rs:12, ~/b, [log](_files/c.txt) and [d](file:///d)"]);
    let tmux = Tmux::new(&desk);
    tmux.start_shell("user");
    tmux.run(&[
        "pipe-pane",
        "-t",
        "user",
        &format!("cat > {}", desk.path("raw").display()),
    ]);
    tmux.type_line("user", "desk channels read ops; desk channels search NEXT");
    wait_until("the highlight", || {
        read(desk.path("raw")).contains("\x1b[7mnext")
    });
    let screen: String = tmux
        .screen("user")
        .lines()
        .map(|line| line.trim_end().to_owned() + "\n")
        .collect();
    assert_has(
        &screen,
        "  Plan\n\n  1. bold code\n     • inner\n  2. next\n\n  │ quoted &#27;[2J\n\n    *raw*\n· 20",
    );
    assert_has(
        &screen,
        "  @alpha see /src/a.rs:12, ~/b, log (_files/c.txt) and d (file:///d)\n",
    );
    let (home, file) = (desk.path("b"), desk.file("ops/_files/c.txt"));
    for target in [
        "/src/a.rs#12",
        home.to_str().unwrap(),
        file.to_str().unwrap(),
        "/d",
    ] {
        assert_has(
            &read(desk.path("raw")),
            &format!("\x1b]8;;file://{target}\x1b\\"),
        );
    }
}

#[test]
fn a_search_merges_more_threads_than_it_keeps_open() {
    let desk = Desk::with_members(&[]);
    for n in 0..60 {
        let text = block(&format!("msg-{n}"), "ci", &format!("hit {n}"))
            .replace("15:30:12", &format!("15:31:{n:02}"));
        append(&desk.file(&format!("ops/thread-msg-p{}.md", n % 20)), text);
    }
    let found = desk.json(&["channels", "search", "hit"]);
    assert!(
        found
            .iter()
            .map(|hit| hit["body"].clone())
            .eq((0..60).rev().map(|n| json!(format!("hit {n}"))))
    );
}

#[test]
fn an_id_is_found_in_a_large_file_whether_or_not_it_is_in_order() {
    let desk = Desk::with_members(&[]);
    let id = |n: u32| format!("msg-20260611-15{:02}{:02}-{n}", n / 600, n / 10 % 60);
    let (early, reply) = ("msg-20200101-000000-1", "msg-20260611-150001-reply");
    let mut ids: Vec<String> = (0..4000).map(id).collect();
    ids[2000] = early.into();
    append(
        &desk.file("ops/root.md"),
        ids.iter()
            .map(|id| block(id, "ci", &format!("is {id}")))
            .collect::<String>(),
    );
    append(
        &desk.file(&format!("ops/thread-{early}.md")),
        block(reply, "ci", &format!("is {reply}")),
    );
    for wanted in [&id(0), &id(1), &id(1234), &id(3999), early, reply] {
        assert_eq!(
            desk.bodies(&["--message", wanted]),
            [format!("is {wanted}")]
        );
    }
    desk.run(&["channels", "read", "ops", "--message", &id(2000)])
        .fails(1, "no message");
}

#[test]
fn times_are_in_the_local_zone_however_it_is_named() {
    let desk = Desk::with_members(&[]);
    append(
        &desk.file("ops/root.md"),
        block("msg-1", "ci", "at half past three"),
    );
    for (zone, count) in [
        ("Asia/Tokyo", 0),
        (":Asia/Tokyo", 0),
        ("JST-9", 0),
        ("UTC", 1),
        ("", 1),
    ] {
        let read = desk.run_with(
            &[("TZ", zone)],
            &["channels", "read", "ops", "--since", "2026-06-11T15:00Z"],
        );
        assert_eq!(read.ok().matches("half past").count(), count, "{zone}");
    }
}
