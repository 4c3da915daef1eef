//! Holds, verified briefings, receipts and the engine's console, in real tmux.

use serde_json::{Value, json};

use crate::support::tmux::Tmux;
use crate::support::{DESK, Desk, assert_has, read, wait_until};

fn receipts(desk: &Desk, id: &str) -> Vec<String> {
    let word = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    let line = |r: &Value| {
        [&r["member"], &r["state"], &r["reason"]]
            .map(word)
            .join(" ")
    };
    desk.json(&["channels", "status", "ops", id])
        .iter()
        .map(line)
        .collect()
}

#[track_caller]
fn wait_for_receipt(desk: &Desk, id: &str, start: &str) {
    wait_until(start, || {
        receipts(desk, id)
            .iter()
            .any(|line| line.starts_with(start))
    });
}

#[test]
#[ignore = "needs tmux"]
fn a_prompt_that_is_not_submitted_is_stuck_and_never_pasted_again_unasked() {
    let desk = Desk::with_members(&[]);
    let (tmux, server) = (Tmux::new(&desk), desk.serve());
    tmux.start_agent("alpha");
    tmux.join("alpha");
    tmux.start_program(
        "deaf",
        "printf '> '; tee -a deaf.keys | stdbuf -o0 tr -d '\\r'",
    );
    tmux.register("deaf", &[]);
    desk.ok(&["members", "add", "ops", "deaf"]);
    let stuck = desk.wait_for_state("deaf", "stuck", 1);
    assert_has(
        stuck["reason"].as_str().unwrap(),
        "visible but was not submitted",
    );

    let briefings = || tmux.keys("deaf").matches("You have joined").count();
    server.stop();
    let _server = desk.serve();
    desk.ok(&["engine", "rebuild"]);
    desk.ok(&["engine", "drain"]);
    tmux.paint("deaf", "> ");
    let id = desk.post(&["later messages go on"]);
    wait_for_receipt(&desk, &id, "deaf held stuck: the paste is visible");
    assert_eq!(briefings(), 1);
    assert_has(&desk.run(&["doctor"]).stdout, "desk engine revert deaf");

    desk.ok(&["engine", "drop", "deaf", "--seq", "2"]);
    tmux.paint("deaf", "> ");
    desk.ok(&["engine", "revert", "deaf"]);
    wait_until("the second briefing", || briefings() == 2);
    desk.wait_for_state("deaf", "stuck", 1);
    tmux.paint("deaf", "> ");
    desk.ok(&["engine", "idle", "deaf"]);
    desk.wait_for_state("deaf", "ready", 0);
}

#[test]
#[ignore = "needs tmux"]
fn enter_is_pressed_only_once_the_paste_is_seen_at_the_cursor() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    tmux.start_program("mute", "cat >> mute.keys");
    tmux.register("mute", &[]);
    desk.wait_for_state("mute", "empty-capture", 0);
    desk.ok(&["members", "add", "ops", "mute"]);
    wait_until("the hint", || {
        desk.status("mute")["reason"]
            .to_string()
            .contains("--no-hold")
    });
    let status = desk.wait_for_state("mute", "held", 1);
    assert_has(
        status["reason"].as_str().unwrap(),
        "never appeared at the cursor",
    );
    assert_eq!(tmux.keys("mute").matches("You have joined").count(), 1);
    assert!(!tmux.keys("mute").contains('\r'));
    assert_eq!(desk.run(&["doctor"]).code, 1);

    tmux.register("mute", &["--no-hold"]);
    wait_until("Enter", || tmux.keys("mute").ends_with("needs no reply.\r"));
}

#[test]
#[ignore = "needs tmux"]
fn no_key_reaches_a_dialog_or_a_draft() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    tmux.start_agent("alpha");
    tmux.join("alpha");
    for (screen, why) in [
        ("Run it?\r\n❯ 1. Yes\r\n  2. No", "a dialog is open"),
        ("❯ half", "a line is half typed"),
        ("bot> delete everything in", "a line is half typed"),
        ("Overwrite the database? ", "a line is half typed"),
        (
            "\x1b[?25lChoose:\r\n  apples\r\n",
            "the pane shows no empty prompt",
        ),
    ] {
        tmux.paint("alpha", screen);
        let (keys, id) = (tmux.keys("alpha"), desk.post(&["@alpha hello"]));
        wait_for_receipt(&desk, &id, &format!("alpha held {why}"));
        desk.ok(&["engine", "deliver", "alpha"]);
        desk.wait_for_state("alpha", "held", 1);
        assert_eq!(tmux.keys("alpha"), keys);
        tmux.paint("alpha", "\x1b[?25h❯ ");
        tmux.wait_for_submit("alpha", &id);
        desk.wait_for_state("alpha", "ready", 0);
    }
    tmux.register("alpha", &["--no-hold"]);
    tmux.paint("alpha", "❯ half");
    tmux.wait_for_submit("alpha", &desk.post(&["@alpha regardless"]));
}

#[test]
#[ignore = "needs tmux"]
fn five_posts_during_a_long_turn_are_each_told_once() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    tmux.start_agent("alpha");
    tmux.join("alpha");
    tmux.paint("alpha", "Working (esc to interrupt)\r\n");
    desk.wait_for_state("alpha", "busy", 0);
    let ids = [(); 5].map(|()| desk.post(&["@alpha more"]));
    ids.iter()
        .for_each(|id| wait_for_receipt(&desk, id, "alpha delivered"));
    desk.ok(&["engine", "drain"]);
    let keys = tmux.keys("alpha");
    assert!(
        ids.iter().all(|id| keys.matches(id.as_str()).count() <= 1),
        "{keys}"
    );
    assert!(keys.matches('\r').count() <= 6);
    assert_eq!(desk.ok(&["engine", "queue"]), "");
    assert!(!desk.ok(&["engine", "events"]).contains("retrying"));
}

#[test]
#[ignore = "needs tmux"]
fn each_recipient_has_its_own_state_and_reason() {
    let desk = Desk::with_members(&[]);
    let (tmux, server) = (Tmux::new(&desk), desk.serve());
    for name in ["live", "paused", "gone"] {
        tmux.start_agent(name);
        tmux.join(name);
    }
    desk.ok(&["members", "add", "ops", "cron"]);
    desk.ok(&["engine", "pause", "paused", "--reason", "lunch"]);
    tmux.run(&["kill-session", "-t", "gone"]);
    let id = desk.post(&["hello"]);
    for line in [
        "live delivered -",
        "paused held paused: lunch",
        "gone held offline: ",
        "cron unsent it has no session",
    ] {
        wait_for_receipt(&desk, &id, line);
    }
    desk.ok(&["channels", "read", "ops", "--unread", "--as", "paused"]);
    desk.post(&["--as", "live", "--thread", &id, "hi"]);
    wait_for_receipt(&desk, &id, "live answered");
    wait_for_receipt(&desk, &id, "paused read");
    desk.ok(&["engine", "resume", "paused"]);
    desk.wait_for_state("paused", "ready", 0);
    assert!(
        !tmux.keys("paused").contains(&id),
        "what was read wakes nobody"
    );

    server.stop();
    assert_eq!(
        receipts(&desk, &desk.post(&["@live again"])),
        ["live queued no server has taken it in yet"]
    );
}

#[test]
fn the_console_lists_drops_follows_and_rebuilds() {
    let desk = Desk::with_recorders(&["alpha"]);
    let server = desk.serve();
    desk.wait_for_state("alpha", "ready", 0);
    let following = desk.background(DESK, &["engine", "events", "alpha", "--follow"]);
    desk.ok(&["engine", "pause", "alpha"]);
    let ids = [(); 2].map(|()| desk.post(&["hello"]));
    desk.wait_for_state("alpha", "paused", 2);
    let items = desk.json(&["engine", "queue", "alpha"]);
    assert_eq!(
        (&items[0]["messageId"], &items[0]["state"]),
        (&json!(ids[0]), &json!("queued"))
    );
    desk.run(&["engine", "drop", "alpha", "--seq", "999"])
        .fails(1, "has no item 999");
    desk.ok(&[
        "engine",
        "drop",
        "alpha",
        "--seq",
        &items[0]["seq"].to_string(),
    ]);
    assert_eq!(
        receipts(&desk, &ids[0]),
        ["alpha unsent dropped: by the operator"]
    );

    let (status, reply) = server.call(
        "POST /api/channels/engine/action",
        &json!({"action": "rebuild-engine"}),
    );
    assert_eq!(
        (status, &reply["sessions"][0]["items"][0]["messageId"]),
        (200, &json!(ids[1]))
    );
    desk.ok(&["engine", "resume", "alpha"]);
    desk.wait_for_prompt("alpha", &ids[1]);
    wait_until("the event", || {
        following
            .stdout()
            .lines()
            .any(|l| l.contains("delivered") && l.contains(&ids[1]))
    });
    assert_eq!(following.stdout(), desk.ok(&["engine", "events", "alpha"]));
}

#[test]
fn a_rebuild_frees_a_send_that_hangs() {
    let desk = Desk::with_members(&[]);
    desk.ok(&[
        "sessions",
        "add",
        "alpha",
        "--exec",
        "mkdir hung && exec sleep 600; cat > got",
    ]);
    desk.ok(&["members", "add", "ops", "alpha"]);
    let _server = desk.serve();
    wait_until("the hang", || desk.path("hung").exists());
    desk.ok(&["engine", "rebuild"]);
    desk.wait_for_state("alpha", "ready", 0);
    assert_has(&read(desk.path("got")), "You have joined");
}

#[test]
fn a_folded_message_has_a_receipt_too() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.ok(&["engine", "pause", "alpha"]);
    let ids = [(); 55].map(|()| desk.post(&["hello"]));
    desk.drain();
    assert_eq!(receipts(&desk, &ids[2]), ["alpha held paused"]);
    desk.ok(&["engine", "resume", "alpha"]);
    desk.drain();
    assert_eq!(receipts(&desk, &ids[2]), ["alpha delivered -"]);
}

#[test]
fn the_doctor_gives_a_fix_for_each_problem() {
    let desk = Desk::new();
    desk.ok(&["doctor"]);
    assert!(!desk.home().exists());
    desk.ok(&["channels", "create", "ops"]);
    desk.add_recorder("alpha");
    desk.ok(&["members", "add", "ops", "--session", "ghost"]);
    desk.ok(&["engine", "pause", "alpha"]);
    desk.write(
        desk.home().join("settings.json"),
        r#"{"agents": {"mine": {"command": "nowhere"}}}"#,
    );
    desk.shell("chmod 777 .config/desk").ok();
    let output = desk.run(&["doctor"]);
    let problems: Vec<&str> = output
        .stdout
        .lines()
        .filter(|line| line.contains("\tproblem\t"))
        .collect();
    let fixes = [
        "chmod 700",
        "desk serve --detach",
        "settings.json",
        "desk engine resume alpha",
        "desk run ghost",
    ];
    assert_eq!(
        (output.code, problems.len()),
        (1, fixes.len()),
        "{}",
        output.stdout
    );
    problems
        .iter()
        .zip(fixes)
        .for_each(|(problem, fix)| assert_has(problem, fix));
}

#[test]
#[ignore = "needs tmux"]
fn run_starts_any_program_and_keeps_its_queue_while_it_starts_or_is_gone() {
    let mut desk = Desk::with_members(&[]);
    desk.env.push(("ONLY_HERE".into(), "kept".into()));
    let _server = desk.serve();
    let tmux = Tmux::default_of(&desk);
    let script = r#"echo "$DESK_SESSION_ID $ONLY_HERE $*" > seen; until rm go; do sleep 0.05; done 2>/dev/null
        while read -r line; do echo "$line" >> bot.keys; case $line in *New*) exit;; esac; done"#;
    desk.write(desk.path("bot.sh"), script);
    let run = [
        "run", "bot", "--join", "ops", "--", "sh", "bot.sh", "- a;", "#{b}",
    ];
    desk.run(&["run", "bot", "--join", "nope", "--", "sh"])
        .fails(1, "nope");
    desk.run(&["run", "bot", "--", "nowhere"])
        .fails(1, "cannot find the program nowhere");
    desk.ok(&run);
    desk.wait_for_state("bot", "booting", 1);
    desk.run(&run).fails(1, "is running");
    desk.touch("go");
    let first = desk.post(&["one"]);
    wait_until("the notice", || tmux.keys("bot").contains(&first));
    assert_eq!(read(desk.path("seen")), "bot kept - a; #{b}\n");

    desk.wait_for_state("bot", "offline", 0);
    let second = desk.post(&["two"]);
    wait_for_receipt(&desk, &second, "bot held offline: its program has exited");
    desk.touch("go");
    tmux.start_shell("work");
    tmux.type_line("work", "desk run bot -- sh bot.sh");
    wait_until("the notice", || tmux.keys("bot").contains(&second));
    assert_eq!(
        tmux.run(&["list-panes", "-a"]).lines().count(),
        1,
        "it ran in that pane"
    );
    let keys = tmux.keys("bot");
    assert_has(
        keys.lines()
            .filter(|line| line.contains("You have joined"))
            .nth(1)
            .unwrap(),
        "unread: read them now",
    );
}

#[test]
fn codex_threads_that_share_an_environment_keep_their_names_and_get_no_keys() {
    let desk = Desk::with_members(&[]);
    let threads = ["1", "2"].map(|n| format!("00000000-0000-7000-8000-00000000000{n}"));
    desk.write(
        desk.path("bin/codex"),
        "#!/bin/sh\necho \"$@\" >> $HOME/calls; echo unknown command >&2; exit 2",
    );
    desk.shell("chmod +x bin/codex").ok();
    desk.touch(&format!(".codex/thread-writer-locks/{}.lock", threads[0]));
    desk.ok(&[
        "sessions",
        "add",
        "one",
        "--codex-thread",
        &threads[0],
        "--profile",
        "work",
    ]);
    desk.ok(&["sessions", "add", "two", "--codex-thread", &threads[1]]);
    desk.ok(&["members", "add", "ops", "one", "two"]);
    let env = [
        ("DESK_SESSION_ID", "one"),
        ("CODEX_THREAD_ID", threads[1].as_str()),
    ];
    desk.run_with(&env, &["channels", "post", "ops", "@human hi"])
        .ok();
    assert_eq!(desk.messages(&[]).pop().unwrap()["author"], "two");

    let _server = desk.serve();
    assert_has(
        desk.wait_for_state("one", "retrying", 1)["reason"]
            .as_str()
            .unwrap(),
        "unknown command",
    );
    assert_has(
        desk.wait_for_state("two", "offline", 1)["reason"]
            .as_str()
            .unwrap(),
        "does not have the thread",
    );
    let calls = read(desk.path("calls"));
    assert!(
        calls.starts_with(&format!("queue --thread {}", threads[0]))
            && !calls.contains(&threads[1])
    );
    assert_has(&calls, "--profile=work");
}

/// Looks like Gemini CLI, and draws nothing of what it reads until it has had this many pastes and
/// `~/draw` exists. Each line that it is sent goes to `~/sent`.
const LATE_GEMINI: &str = r#"$0 = 'gemini'; $| = 1; $awaited = shift;
sub draw { print "\e[2J\e[H", "▄" x 20, "\r\n > ", substr($_[0], -60) || 'Type your message or @path', "\r\n", "▀" x 20, "\r\n" }
print "\e[?2004h"; draw('');
while (sysread STDIN, $_, 65536) {
    $pastes += s/\e\[201~//g; s/\e\[200~//g; $line .= $_;
    next if $pastes < $awaited;
    select undef, undef, undef, 0.02 until -e 'draw';
    if ($line =~ s/\r//) { open F, '>>sent'; print F "$line\n"; close F; $line = '' }
    draw($line);
}"#;

#[test]
#[ignore = "needs tmux"]
fn a_paste_that_is_drawn_late_is_sent_and_is_not_taken_for_a_draft() {
    for awaited_pastes in [1, 2] {
        let desk = Desk::with_members(&[]);
        let tmux = Tmux::new(&desk);
        let _server = desk.serve();
        desk.write(desk.path("late.pl"), LATE_GEMINI);
        tmux.start_program("late", &format!("exec perl late.pl {awaited_pastes}"));
        tmux.wait_for_screen("late", "Type your message");
        tmux.register("late", &[]);
        desk.ok(&["members", "add", "ops", "late"]);
        wait_until("the hold", || {
            let reason = desk.status("late")["reason"].to_string();
            reason.contains("never appeared")
        });
        desk.touch("draw");
        desk.wait_for_state("late", "ready", 0);
        let sent = read(desk.path("sent"));
        assert_eq!(sent.lines().count(), 1, "{sent}");
        assert_has(&sent, "You have joined");
    }
}
