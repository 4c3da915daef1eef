//! `desk chat`, driven in real tmux at 80×24.

use rustix::process::Signal;
use serde_json::json;

use crate::support::chat::{Chat, Size, at_both_sizes};
use crate::support::scripted::{call, done, says};

use crate::support::{Desk, append, assert_has, block, read, wait_until};

#[test]
#[ignore = "needs tmux"]
fn it_posts_mentions_and_threads_with_the_server_down() {
    let desk = Desk::with_members(&["alpha", "albert"]);
    desk.post(&["--as", "alpha", "**Ready** 日本語 🎉 \x1b]0;x\x07"]);
    let chat = Chat::start(&desk, "");
    assert_has(&chat.see("no server"), "NEW");
    chat.see("Ready 日本語 🎉 ␛]0;x␇");

    chat.step(&["hi @al"], "Tab completes");
    chat.step(
        &["Down", "Tab", "one", "M-Enter", "two", "Enter"],
        "○ human",
    );
    assert_eq!(desk.bodies(&["--last", "1"]), ["hi @albert one\ntwo"]);
    let parent = desk.post(&["--as", "alpha", "landed live"]);
    chat.see("   landed live");

    chat.step(&["Escape"], "Enter thread");
    chat.step(&["Enter"], "Thread");
    chat.step(&["in the thread", "Enter"], "↳ 1 reply");
    assert_eq!(desk.bodies(&[&parent]), ["in the thread"]);
    chat.step(&["Escape"], "CHANNELS");
    chat.step(&["Escape"], "Enter thread");
    chat.step(&["r", "done", "Enter"], "✓ human");
    chat.step(&["E", " again", "Enter"], "Edited");
    chat.step(&["x"], "and its 1 reply?");
    chat.step(&["y"], "Deleted");
    chat.miss("landed live");
    wait_until("all to be read", || {
        !desk.ok(&["channels", "inbox"]).contains("unread")
    });
}

#[test]
#[ignore = "needs tmux"]
fn drafts_outlast_a_switch_a_refusal_and_a_kill() {
    let desk = Desk::with_members(&[]);
    desk.ok(&["channels", "create", "zoo"]);
    let chat = Chat::start(&desk, "");
    chat.see("#zoo");
    chat.tmux
        .run(&["set-buffer", "pasted\nq <!-- END_TURN -->"]);
    chat.tmux.run(&["paste-buffer", "-p", "-t", "chat"]);
    chat.step(&["Enter"], "contains the end marker");
    chat.step(&["C-u", "q", "C-n"], "Message #zoo");
    chat.step(&["for zoo", "C-p"], "pasted");

    desk.write(desk.file("ops/_channel.json"), r#"{"version": 99}"#);
    chat.step(&["Enter"], "newer desk");
    std::fs::remove_file(desk.file("ops/_channel.json")).unwrap();
    chat.step(&["!"], "q!");
    chat.signal(Signal::TERM);
    chat.has_given_back_the_terminal();

    chat.launch("", "");
    chat.step(&["Enter"], "○ human");
    assert_eq!(desk.bodies(&[]), ["pasted\nq!"]);
    chat.step(&["C-k", "zo", "Enter"], "for zoo");
    chat.press(&["C-c"]);
    chat.has_given_back_the_terminal();
}

#[test]
#[ignore = "needs tmux"]
fn members_and_the_engine_are_steered_from_it() {
    let desk = Desk::with_team(
        &["a", "b"],
        json!([says("a", "from a"), says("b", "from b")]),
    );
    desk.create_agent("c", &[]);
    let (_server, chat) = (desk.serve(), Chat::start(&desk, ""));
    let flags = |name: &str| {
        desk.json(&["members", "list", "ops"])
            .into_iter()
            .find(|m| m["name"] == name)
    };
    chat.step(&["C-o"], "ready");
    chat.step(&["M"], "muted");
    assert_eq!(flags("a").unwrap()["muted"], true);
    chat.step(&["M"], "Unmuted @a");
    chat.step(&["Down", "l"], "@b leads #ops");
    chat.step(&["a", "Space", "Enter"], "Added @c");
    chat.step(&["x"], "Remove @b from #ops?");
    chat.step(&["y"], "b left");
    assert_eq!(flags("b"), None);

    chat.step(&["e"], "server running");
    chat.step(&["g", "p"], "paused");
    desk.post(&["wake up"]);
    chat.see("job in #ops");
    chat.step(&["p"], "a: from a");
    desk.ok(&["serve", "--stop"]);
    chat.see("no server");
}

#[test]
#[ignore = "needs tmux"]
fn a_turn_streams_and_its_permission_is_answered() {
    let command = json!({"command": "make deploy\nmake clean"});
    let turn = json!([
        {"update": call("1", "read", json!({"file_path": "notes.txt"}))}, {"update": done("1", "3 lines")},
        {"say": "so far"}, {"until": "go"},
        {"permit": {"toolCallId": "2", "kind": "execute", "title": "run", "rawInput": command}},
    ]);
    let desk = Desk::with_team(&["a"], json!([["deploy", turn]]));
    let (_server, chat) = (desk.serve(), Chat::start(&desk, ""));
    chat.step(&["deploy", "Enter"], "working in #ops");
    assert_has(&chat.step(&["C-n"], "so far"), "▸ read notes.txt → 3 lines");
    desk.write(desk.path("work/go"), "");
    chat.see("a asks to execute: ^G");
    chat.step(&["C-g"], "permission");
    assert_has(&chat.step(&["Enter"], "y allow once"), "make deploy␊");
    chat.press(&["C-y", "C-n", "okay", "Escape"]);
    chat.miss("y allow once");
    assert_eq!(
        desk.ta_json(&["permit"]).len(),
        1,
        "stray keys answer nothing"
    );
    chat.step(&["Enter"], "y allow once");
    chat.step(&["y"], "Allowed a");
    wait_until("the answer", || desk.bodies(&[]).contains(&"yes".into()));
}

#[test]
#[ignore = "needs tmux"]
fn a_newcomer_makes_an_agent_and_a_team() {
    let desk = Desk::with_script(json!({}));
    desk.write(desk.path("script.json"), "{}");
    let chat = Chat::start(&desk, "");
    chat.see("Welcome");
    chat.step(&["n", "human", "Enter"], "it is reserved");
    chat.step(&["C-u", "scout", "Enter"], "Ask scout");
    chat.step(&["hello", "Enter"], "echo: hello");
    chat.step(&["Escape"], "o options");
    chat.step(&["w", "Enter"], "Wrote scout.md");
    assert_eq!(read(desk.path("scout.md")), desk.transcript("scout"));
    chat.step(&["Space", "rename", "Enter", "s", "Enter"], "Ask scouts");
    chat.see("scouts  idle");
    chat.step(&["Escape"], "o options");
    chat.step(&["c", "crew", "Enter", "Space", "Enter"], "#crew ● scouts");
    chat.step(&["?"], "Anywhere");

    desk.ok(&["channels", "create", "made"]);
    desk.ok(&["members", "add", "made", "ta"]);
    chat.press(&["Escape"]);
    chat.until("a mark on Ta's channel", |screen| {
        screen
            .lines()
            .any(|line| line.contains("#made") && line.contains("new"))
    });
}

#[test]
#[ignore = "needs tmux"]
fn it_scrolls_searches_and_fits_any_size() {
    let desk = Desk::with_members(&[]);
    let history = (0..1000).map(|n| block(&format!("msg-{n}"), "ci", &format!("line {n}.")));
    append(&desk.file("ops/root.md"), history.collect::<String>());
    desk.post(&["--thread", "msg-500", "a needle"]);
    let chat = Chat::start(&desk, "NO_COLOR=1");
    let colours = chat.tmux.run(&["capture-pane", "-pe", "-t", "chat"]);
    assert!(
        colours.contains("\x1b[1m") && !colours.contains("\x1b[38"),
        "{colours}"
    );

    chat.mouse(64, "line 990.");
    assert!(!chat.see("more below").contains("  line 999."));
    desk.post(&["the newest"]);
    assert!(
        !chat.see("human: the newest").contains("  the newest"),
        "the view stays"
    );
    chat.mouse(0, "line 990.");
    chat.see("▌  line 990.");
    chat.step(&["-N", "400", "k"], "▌  line 590.");
    chat.step(&["g"], "▌  line 0.");
    chat.step(&["/", "NEEDLE"], "1 found");
    assert_has(&chat.step(&["Enter"], "▌  a needle"), "line 500.");

    for (columns, rows) in [(20, 5), (3, 2), (1, 1), (50, 12)] {
        chat.resize(columns, rows);
        chat.press(&["F1"]);
        chat.press(&["C-c"]);
    }
    chat.resize(140, 40);
    chat.until("three panes", |screen| {
        screen.contains("CHANNELS")
            && screen.contains("a needle")
            && screen.contains("Message #ops")
    });
    desk.ok(&["channels", "destroy", "ops", "--yes"]);
    chat.see("Welcome");
    chat.press(&["q"]);
    chat.has_given_back_the_terminal();
}

#[test]
#[ignore = "needs tmux"]
fn it_ends_with_its_terminal_and_refuses_a_pipe() {
    let desk = Desk::with_members(&[]);
    desk.run(&["chat"]).fails(2, "needs a terminal");
    let chat = Chat::start(&desk, "");
    chat.step(&["unsent"], "unsent");
    let pid = chat.pid();
    drop(chat);
    wait_until("it to end", || !crate::support::is_running(&pid));
    assert_has(
        &read(desk.home().join("state/drafts/channel.ops.root.md.json")),
        "unsent",
    );
}

#[test]
#[ignore = "needs tmux"]
fn only_what_was_shown_is_read_and_the_unread_can_be_reached() {
    let desk = Desk::with_members(&["ci"]);
    append(&desk.file("ops/root.md"), block("msg-read", "ci", "old"));
    desk.bodies(&["--unread"]);
    append(
        &desk.file("ops/root.md"),
        (0..900)
            .map(|n| block(&format!("msg-{n}"), "ci", &format!("line {n}.")))
            .collect::<String>(),
    );
    let chat = Chat::start(&desk, "");
    chat.see("new above");
    assert_has(&chat.step(&["Up", "u"], "line 0."), "NEW");
    chat.step(&["Tab", "?why", "Enter"], "  ?why");

    chat.step(&["Up", "Enter"], "Thread");
    chat.resize(60, 24);
    chat.miss("Message #ops");
    desk.post(&["--as", "ci", "behind the thread"]);
    chat.step(&["reply", "Enter"], "replies");
    assert_eq!(desk.bodies(&["--unread"]), ["behind the thread"]);

    desk.ok(&["channels", "destroy", "ops", "--yes"]);
    chat.see("has been deleted");
    chat.step(&["quick", "Enter"], "create a channel");
}

#[test]
#[ignore = "needs tmux"]
fn a_question_that_an_agent_never_got_comes_back() {
    let desk = Desk::with_agent(json!([]));
    let chat = Chat::start(&desk, "");
    chat.see("bot");
    chat.step(&["C-n"], "Ask bot");
    desk.write(desk.home().join("settings.json"), "{");
    chat.step(&["precious", "Enter"], "is invalid");
    chat.see("│ precious");
}

#[test]
#[ignore = "needs tmux"]
fn an_agents_pane_follows_once_it_is_full() {
    let desk = Desk::with_agent(json!([]));
    let chat = Chat::start(&desk, "");
    chat.see("bot");
    chat.step(&["C-n"], "Ask bot");
    chat.step(&["?"], "Anywhere");
    chat.press(&["BSpace"]);
    for number in 0..7 {
        chat.step(
            &[&format!("q{number}"), "Enter"],
            &format!("echo: q{number}"),
        );
        assert!(!chat.see("idle").contains("more below"));
    }
}

at_both_sizes!(
    the_first_screens,
    a_burst_of_page_keys_goes_all_the_way,
    a_stop_from_outside_gives_the_terminal_back
);

fn a_burst_of_page_keys_goes_all_the_way(size: Size) {
    let desk = Desk::with_members(&[]);
    let history = (0..1500).map(|n| block(&format!("msg-{n}"), "ci", &format!("line {n}.")));
    append(&desk.file("ops/root.md"), history.collect::<String>());
    let chat = Chat::open(&desk, size, "");
    chat.see("no server");
    chat.step(&["-N", "120", "PageUp"], "  line 0.");
    chat.keep("first_messages");
    chat.step(&["-N", "120", "PageDown"], "  line 1499.");
    chat.miss("more below");
}

fn a_stop_from_outside_gives_the_terminal_back(size: Size) {
    let desk = Desk::with_members(&[]);
    let chat = Chat::open(&desk, size, "");
    for (word, is_by_key) in [("one", false), ("two", true), ("three", false)] {
        chat.step(&[word], word);
        if is_by_key {
            chat.press(&["C-z"])
        } else {
            chat.signal(Signal::TSTP)
        }
        chat.see("Stopped");
        chat.is_in_a_plain_shell();
        chat.step(&["clear; fg", "Enter"], "? keys");
    }
    chat.step(&["Enter"], "○ human");
    assert_eq!(desk.bodies(&[]), ["onetwothree"]);
}

fn the_first_screens(size: Size) {
    let desk = Desk::new();
    desk.ok(&[
        "channels",
        "create",
        "ops",
        "--goal",
        "Keep the release on track",
    ]);
    let said = [
        ("msg-1", "alpha", "The **cart** is a cent off."),
        ("msg-2", "beta", "@human may I `deploy`?"),
    ];
    append(
        &desk.file("ops/root.md"),
        said.map(|(id, author, body)| block(id, author, body))
            .concat(),
    );
    let chat = Chat::open(&desk, size, "");
    chat.keep("channel");
    chat.press(&["C-g"]);
    chat.keep("inbox");
    chat.press(&["?"]);
    chat.keep("keys");
}
