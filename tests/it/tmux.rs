//! Delivery into real tmux panes.

use std::os::unix::fs::PermissionsExt;

use crate::support::tmux::Tmux;
use crate::support::{Desk, assert_has, wait_until};

#[track_caller]
fn wait_for_reason(desk: &Desk, state: &str, reason: &str) {
    wait_until(&format!("{state}: {reason}"), || {
        desk.ok(&["engine", "deliver", "alpha"]);
        let status = desk.status("alpha");
        status["state"] == state
            && status["queued"] == 1
            && status["reason"].as_str().unwrap().contains(reason)
    });
}

#[test]
#[ignore = "needs tmux"]
fn a_mention_wakes_one_pane_and_a_restart_delivers_once() {
    let desk = Desk::with_members(&[]);
    let (tmux, server) = (Tmux::new(&desk), desk.serve());
    for name in ["alpha", "beta"] {
        tmux.start_agent(name);
        tmux.join(name);
    }
    let first = desk.post(&["@alpha hello"]);
    tmux.wait_for_submit(
        "alpha",
        &format!("\x1b[200~[#ops] New message from @human ({first})"),
    );
    server.stop();
    let second = desk.post(&["@alpha while you were out"]);
    desk.drain();
    desk.drain();
    tmux.wait_for_submit("alpha", &second);
    assert_eq!(tmux.keys("alpha").matches("New message").count(), 2);
    assert_eq!(tmux.keys("beta").matches("\x1b[200~").count(), 1);
    assert_eq!(tmux.run(&["list-buffers"]), "");
}

#[test]
#[ignore = "needs tmux"]
fn a_program_that_did_not_ask_for_brackets_gets_none() {
    let desk = Desk::with_members(&[]);
    let tmux = Tmux::new(&desk);
    tmux.run(&[
        "new-session",
        "-d",
        "-s",
        "alpha",
        "while read -r line; do echo \"$line\" >> alpha.keys; done",
    ]);
    tmux.register("alpha", &[]);
    desk.ok(&["members", "add", "ops", "alpha"]);
    let _server = desk.serve();
    wait_until("the last line", || {
        tmux.keys("alpha").ends_with("needs no reply.\n")
    });
    assert!(!tmux.keys("alpha").contains('\x1b'));
}

#[test]
#[ignore = "needs tmux"]
fn a_pane_that_does_not_exist_is_refused() {
    let desk = Desk::new();
    let tmux = Tmux::new(&desk);
    tmux.start_agent("alpha");
    for target in ["nope", "alpha:7", "%9"] {
        let add = [
            "sessions",
            "add",
            "x",
            "--tmux",
            target,
            "--socket",
            tmux.socket.to_str().unwrap(),
        ];
        desk.run(&add).fails(1, "cannot find the tmux pane");
    }
}

#[test]
#[ignore = "needs tmux"]
fn while_tmux_fails_the_message_waits_visibly() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    tmux.start_agent("alpha");
    tmux.join("alpha");
    let real = desk.shell("command -v tmux").ok();
    for failing in ["*", "*paste-buffer*"] {
        let script = format!(
            "#!/bin/sh\ncase \"$*\" in {failing}) echo broken >&2; exit 1;; esac\nexec {} \"$@\"",
            real.trim()
        );
        desk.write(desk.path("staged"), script);
        std::fs::set_permissions(desk.path("staged"), PermissionsExt::from_mode(0o755)).unwrap();
        desk.shell("mkdir -p bin && cp staged bin/tmux").ok();
        let id = desk.post(&["hello"]);
        wait_for_reason(
            &desk,
            if failing == "*" {
                "offline"
            } else {
                "retrying"
            },
            "status 1: broken",
        );
        std::fs::remove_file(desk.path("bin/tmux")).unwrap();
        desk.ok(&["engine", "deliver", "alpha"]);
        tmux.wait_for_submit("alpha", &id);
        desk.wait_for_state("alpha", "ready", 0);
        assert_eq!(tmux.keys("alpha").matches(&id).count(), 1);
    }
}

#[test]
#[ignore = "needs tmux"]
fn a_pane_that_fell_back_to_a_shell_gets_nothing() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    desk.write(desk.path("job.sh"), "echo $$ > job.pid; . ./agent.sh");
    tmux.start_shell("alpha");
    tmux.type_line("alpha", "sh job.sh alpha; stty sane; clear; echo ex''ited");
    tmux.wait_for_screen("alpha", "ready");
    tmux.join("alpha");
    desk.shell("kill -s TERM -- -$(cat job.pid)").ok();
    tmux.wait_for_screen("alpha", "exited");

    let id = desk.post(&["hello"]);
    wait_for_reason(&desk, "held", "at a sh prompt");
    // The shell would read whatever this job leaves unread.
    tmux.type_line("alpha", "sleep 600");
    wait_for_reason(&desk, "held", "running sleep");
    tmux.run(&["send-keys", "-t", "alpha", "C-c"]);
    wait_for_reason(&desk, "held", "at a sh prompt");
    assert!(!tmux.screen("alpha").contains("New message"));
    tmux.type_line("alpha", "sh job.sh alpha");
    tmux.wait_for_submit("alpha", &id);
}

#[test]
#[ignore = "needs tmux"]
fn a_script_started_in_a_registered_shell_is_woken() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    tmux.start_shell("alpha");
    tmux.register("alpha", &[]);
    desk.ok(&["members", "add", "ops", "alpha"]);
    tmux.type_line("alpha", "sleep 600");
    wait_for_reason(&desk, "held", "running sleep");
    tmux.run(&["send-keys", "-t", "alpha", "C-c"]);
    wait_for_reason(&desk, "held", "at a sh prompt");
    tmux.type_line("alpha", "cat > alpha.keys");
    wait_until("the briefing", || {
        tmux.keys("alpha").ends_with("needs no reply.\n")
    });
}

#[test]
#[ignore = "needs tmux"]
fn a_shell_in_a_split_gets_nothing_even_with_focus_and_synchronised_panes() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    tmux.start_agent("alpha");
    tmux.join("alpha");
    let shell = tmux.run(&[
        "split-window",
        "-b",
        "-P",
        "-F",
        "#{pane_id}",
        "-t",
        "alpha",
        "env PS1='prompt>' sh",
    ]);
    tmux.wait_for_screen(shell.trim(), "prompt>");
    tmux.run(&["set-option", "-w", "-t", "alpha", "synchronize-panes", "on"]);
    tmux.wait_for_submit("alpha", &desk.post(&["hello"]));
    desk.wait_for_state("alpha", "ready", 0);
    assert_eq!(tmux.screen(shell.trim()).trim(), "prompt>");

    tmux.run(&["kill-pane", "-t", "%0"]);
    desk.post(&["the agent's pane is gone"]);
    wait_for_reason(&desk, "offline", "%0");
    assert_eq!(tmux.screen(shell.trim()).trim(), "prompt>");
}

#[test]
#[ignore = "needs tmux"]
fn a_pane_id_reused_by_a_new_tmux_gets_nothing() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    tmux.start_agent("alpha");
    tmux.join("alpha");
    tmux.run(&["kill-server"]);
    tmux.start_shell("other");
    let id = desk.post(&["hello"]);
    wait_for_reason(&desk, "offline", "tmux has restarted");
    assert_eq!(tmux.screen("%0").trim(), "prompt>");
    tmux.start_agent("alpha");
    tmux.register("alpha", &[]);
    tmux.wait_for_submit("alpha", &id);
}

#[test]
#[ignore = "needs tmux"]
fn a_scrolled_pane_is_held_until_it_is_back() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    tmux.start_agent("alpha");
    tmux.join("alpha");
    tmux.run(&["copy-mode", "-t", "alpha"]);
    let id = desk.post(&["hello"]);
    wait_for_reason(&desk, "held", "copy mode");
    tmux.run(&["send-keys", "-t", "alpha", "-X", "cancel"]);
    tmux.wait_for_submit("alpha", &id);
}

#[test]
#[ignore = "needs tmux"]
fn no_hold_types_whatever_the_pane_shows() {
    let desk = Desk::with_members(&[]);
    let tmux = Tmux::new(&desk);
    tmux.start_shell("alpha");
    tmux.type_line("alpha", "sleep 600");
    tmux.register("alpha", &["--no-hold"]);
    desk.ok(&["members", "add", "ops", "alpha"]);
    desk.drain();
    tmux.wait_for_screen("alpha", "Rules of the room");
}

#[test]
#[ignore = "needs tmux"]
fn a_terminal_gets_tables_colour_and_questions() {
    let desk = Desk::with_members(&["alpha"]);
    desk.post(&["@alpha hello"]);
    let tmux = Tmux::new(&desk);
    tmux.start_shell("user");
    let coloured = |command: &str| {
        tmux.type_line(
            "user",
            &format!("clear; {command}; echo do''ne-{}", command.len()),
        );
        tmux.wait_for_screen("user", &format!("done-{}", command.len()));
        tmux.run(&["capture-pane", "-p", "-e", "-t", "user"])
            .contains('\x1b')
    };
    assert!(coloured("desk channels read ops"));
    assert!(!coloured(
        "NO_COLOR=1 desk channels read ops; NO_COLOR=1 desk channels list"
    ));
    assert_has(&tmux.screen("user"), "CHANNEL  MESSAGES  AGENTS  GOAL");
    tmux.type_line("user", "desk channels destroy ops");
    tmux.wait_for_screen("user", "[y/N]");
    tmux.type_line("user", "y");
    tmux.wait_for_screen("user", "destroyed #ops");
}

#[test]
#[ignore = "needs tmux, zsh and fish"]
fn a_prompt_that_reaches_a_shell_after_all_runs_nothing() {
    let desk = Desk::new();
    desk.ok(&[
        "channels",
        "create",
        "ops",
        "--goal",
        "a; touch ran; $(touch ran) `touch ran` # '",
    ]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    for (name, shell) in [
        ("sh", "sh"),
        ("bash", "bash --norc"),
        ("zsh", "zsh -f"),
        ("fish", "fish -N"),
    ] {
        tmux.run(&["new-session", "-d", "-s", name, shell]);
        let settle = |word: &str| {
            desk.wait_for_state(name, "ready", 0);
            // fish keeps a line that does not parse.
            tmux.run(&["send-keys", "-t", name, "C-e", "C-u"]);
            tmux.type_line(name, &format!("echo {word}''-done"));
            tmux.wait_for_screen(name, &format!("{word}-done"));
        };
        tmux.register(name, &["--no-hold"]);
        settle("start");
        desk.ok(&["members", "add", "ops", name]);
        tmux.wait_for_screen(name, "needs no reply");
        settle("briefing");
        desk.post(&[&format!("@{name} hello")]);
        settle("notice");
    }
    assert!(!desk.path("ran").exists());
    assert_eq!(desk.bodies(&[]).len(), 4);
}

#[test]
#[ignore = "needs tmux"]
fn a_program_that_reads_lines_gets_a_long_briefing_whole() {
    let desk = Desk::new();
    let [goal, role] = ["目标 ", "role "].map(|word| word.repeat(280));
    desk.ok(&["channels", "create", "ops", "--goal", &goal]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    let reader = "while read -r line; do echo \"$line\" >> alpha.keys; done";
    tmux.run(&["new-session", "-d", "-s", "alpha", reader]);
    tmux.register("alpha", &[]);
    desk.ok(&[
        "members",
        "add",
        "ops",
        "alpha",
        "--role",
        &role,
        "--functions",
        &role,
    ]);
    wait_until("the briefing", || {
        tmux.keys("alpha").ends_with("needs no reply.\n")
    });
    let line = tmux.keys("alpha");
    assert!(line.len() > 5000 && line.lines().count() == 1);
    assert_eq!(
        (
            line.matches("目标").count(),
            line.matches(role.trim()).count()
        ),
        (280, 2)
    );
    desk.wait_for_state("alpha", "ready", 0);
}

#[test]
#[ignore = "needs tmux"]
fn a_line_is_delivered_only_once_its_program_has_read_it() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    let reader = "until [ -e go ]; do sleep 0.05; done; cat > alpha.keys";
    tmux.run(&["new-session", "-d", "-s", "alpha", reader]);
    tmux.register("alpha", &[]);
    desk.ok(&["members", "add", "ops", "alpha"]);
    wait_until("Enter", || {
        let column = tmux.run(&["display-message", "-p", "-t", "alpha", "#{cursor_x}"]);
        tmux.screen("alpha").contains("needs no reply") && column == "0\n"
    });
    desk.wait_for_state("alpha", "busy", 1);
    desk.touch("go");
    desk.wait_for_state("alpha", "ready", 0);
}

#[test]
#[ignore = "needs tmux"]
fn a_password_prompt_gets_nothing() {
    let desk = Desk::with_members(&[]);
    let (tmux, _server) = (Tmux::new(&desk), desk.serve());
    tmux.run(&[
        "new-session",
        "-d",
        "-s",
        "alpha",
        "stty -echo; echo Password; cat > alpha.keys",
    ]);
    tmux.wait_for_screen("alpha", "Password");
    tmux.register("alpha", &[]);
    desk.ok(&["members", "add", "ops", "alpha"]);
    wait_for_reason(&desk, "held", "as for a password");
}

#[test]
#[ignore = "needs tmux"]
fn a_program_that_ends_as_it_starts_fails_the_run_with_its_last_lines() {
    let desk = Desk::with_members(&[]);
    let (_server, tmux) = (desk.serve(), Tmux::default_of(&desk));
    tmux.start_shell("other");
    let run = [
        "run",
        "bot",
        "--",
        "sh",
        "-c",
        "echo no such flag >&2; exit 2",
    ];
    desk.run(&run)
        .fails(1, "ended as it started\n  no such flag\n");
    assert_eq!(tmux.run(&["list-sessions", "-F", "#S"]), "other\n");
}
