//! Members in `desk chat`, driven in real tmux.

use serde_json::json;

use crate::support::chat::{Chat, Size, at_both_sizes};
use crate::support::scripted::says;
use crate::support::tmux::Tmux;
use crate::support::{DESK, Desk, assert_has, read, wait_until};

at_both_sizes!(
    every_member_is_listed_and_can_be_stopped,
    a_terminal_is_looked_at_and_gone_to,
    a_held_round_is_continued,
    a_face_sways_only_while_its_agent_works,
);

fn spends(text: &str) -> serde_json::Value {
    let usage = json!({"sessionUpdate": "usage_update", "used": 900, "size": 9000, "cost": {"amount": 0.42, "currency": "USD"}});
    json!([text, [{"update": usage}, {"say": "paid"}]])
}

fn every_member_is_listed_and_can_be_stopped(size: Size) {
    let desk = Desk::with_team(
        &["a", "b"],
        json!([["hang", [{"until": "never"}]], spends("pay")]),
    );
    desk.ok(&["members", "add", "ops", "ci"]);
    desk.add_recorder("hook");
    desk.ta(&["agent", "set", "b", "--title", "设计师"]).ok();
    desk.ok(&["channels", "set", "ops", "--title", "Landing Page"]);
    let (_server, chat) = (desk.serve(), Chat::open(&desk, size, ""));
    chat.step(&["pay", "Enter"], "$0.42 today");
    chat.keep("members");

    chat.step(&["hang", "Enter"], "working in #ops");
    chat.step(&["C-k", "设计", "Enter"], "Ask b");
    chat.step(&["Escape"], "p stop/resume");
    chat.step(&["p"], "Stopped b");
    assert_eq!(
        [&desk.row("a")["state"], &desk.row("b")["state"]],
        ["working", "paused"]
    );
    chat.see("paused");
    chat.step(&["p"], "Resumed b");
    chat.step(&["X"], "Stop everyone");
    chat.step(&["y"], "Stopped a, b, hook");
    assert_eq!(desk.ta_json(&["agent", "show", "a"])[0]["state"], "idle");
    chat.step(&["U"], "Resumed a, b, hook");
    chat.step(&["C-k", "ci", "Enter"], "it has no session");
    let _waiter = desk.background(DESK, &["channels", "wait", "ops", "--as", "ci"]);
    chat.see("waiting for a message");
    chat.step(&["C-k", "landing", "Enter"], "Message #ops");
}

fn a_terminal_is_looked_at_and_gone_to(size: Size) {
    let desk = Desk::with_members(&[]);
    let other = Tmux::default_of(&desk);
    desk.write(desk.path("alpha.sh"), "echo Ready to work; exec cat");
    // The terminal is registered first. The chat reads sessions and members at different moments,
    // so it could otherwise list alpha before it knows that alpha has a pane to show.
    desk.ok(&["run", "alpha", "--", "sh", "alpha.sh"]);
    let chat = Chat::open(&desk, size, "");
    chat.see("◇  alpha");
    chat.step(&["C-k", "alp", "Enter"], "Ready to work");
    chat.keep("terminal");

    chat.press(&["Enter"]);
    wait_until("its client", || !other.run(&["list-clients"]).is_empty());
    chat.see("[alpha]");
    chat.step(
        &["every key arrives", "Enter"],
        "arrives\nevery key arrives",
    );
    other.run(&["detach-client", "-s", "alpha"]);
    assert_has(&chat.see("its screen"), "alpha");
    chat.see("every key arrives");
    other.run(&["kill-server"]);
    chat.see("offline");
    chat.step(&["Enter"], "has exited");
    desk.ok(&["serve", "--stop"]);
}

#[test]
#[ignore = "needs tmux"]
fn inside_the_same_tmux_its_client_moves_to_the_pane() {
    let desk = Desk::with_members(&[]);
    let (outer, chat) = (
        Tmux::new(&desk),
        Chat::in_shell(Tmux::default_of(&desk), &desk, (80, 24)),
    );
    desk.ok(&["run", "alpha", "--", "cat"]);
    outer.start_shell("outer");
    outer.type_line("outer", "TMUX= tmux attach -t chat");
    let client = || chat.tmux.run(&["list-clients", "-F", "#{client_session}"]);
    wait_until("the client", || client() == "chat\n");
    chat.launch("", "");
    chat.see("alpha");
    chat.step(&["C-k", "alp", "Enter"], "go to its pane");
    chat.press(&["Enter"]);
    wait_until("the move", || client() == "alpha\n");
    chat.see("go to its pane");
    desk.ok(&["serve", "--stop"]);
}

fn a_held_round_is_continued(size: Size) {
    let desk = Desk::with_team(
        &["a", "b"],
        json!([says("a", "@b over to you"), says("b", "from b")]),
    );
    desk.ok(&["channels", "set", "ops", "--max-answers", "1"]);
    let (_server, chat) = (desk.serve(), Chat::open(&desk, size, ""));
    chat.step(&["go", "Enter"], "b held: ↑, then C continues");
    chat.keep("held");
    chat.step(&["Up", "C"], "  from b");
    chat.step(&["C"], "No limit holds anyone");
}

fn a_face_sways_only_while_its_agent_works(size: Size) {
    let desk = Desk::with_team(
        &["a"],
        json!([["go", [{"until": "end"}, {"say": "through"}]]]),
    );
    let (_server, chat) = (desk.serve(), Chat::open(&desk, size, ""));
    chat.step(&["go", "Enter"], "working in #ops");
    ["\n  ● a", "\n ●  a", "\n  ● a"]
        .iter()
        .for_each(|pose| drop(chat.see(pose)));
    desk.touch("work/end");
    chat.see("  through");
    chat.see("idle");

    // A terminal is looked at again and again, which must draw nothing while it is the same.
    chat.tmux.start_agent("alpha");
    chat.tmux.join("alpha");
    chat.until("two idle members", |screen| {
        screen.matches("idle").count() == 2
    });
    let (tapped, mut last) = (chat.tap(), (0, std::time::Instant::now()));
    wait_until("three seconds with no drawing", || {
        let length = read(&tapped).len();
        last = if length == last.0 {
            last
        } else {
            (length, std::time::Instant::now())
        };
        last.1.elapsed().as_secs() >= 3
    });
}

#[test]
#[ignore = "needs tmux"]
fn the_sidebar_scrolls_to_what_has_been_found() {
    let desk = Desk::with_members(&["zed"]);
    desk.shell("for it in $(seq 12); do desk channels create team$it; done")
        .ok();
    let chat = Chat::open(&desk, (80, 24), "");
    assert!(!chat.see("#team1").contains("SCRIPTS"));
    chat.step(&["C-k", "zed", "Enter"], "it has no session");
    chat.see("▎◇  zed");
}
