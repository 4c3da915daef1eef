//! The board, reviews and the recap in `desk chat`, driven in real tmux.

use serde_json::json;

use crate::support::chat::{Chat, Size, at_both_sizes};
use crate::support::shop::Shop;
use crate::support::{Desk, assert_has, read};

at_both_sizes!(
    tasks_are_added_given_away_cancelled_and_reopened,
    a_change_is_read_rejected_and_approved,
    the_landing_queue_is_in_its_order,
    what_happened_meanwhile_is_told_once,
);

const CHECK: &str = "check = 'ls red 2>/dev/null && exit 1; echo 12 tests pass'";

fn tasks_are_added_given_away_cancelled_and_reopened(size: Size) {
    let desk = Desk::with_members(&["alpha", "beta"]);
    let chat = Chat::open(&desk, size, "ops --board");
    chat.see("There are no tasks yet");
    chat.step(
        &["a", "Write the schema", "Tab", "Two tables.", "Enter"],
        "Added t1",
    );
    chat.step(
        &["a", "Serve it", "Tab", "Tab", "Tab", "t9", "Enter"],
        "there is no task t9",
    );
    chat.keep("new_task");
    chat.step(&["BSpace", "1", "Enter"], "▌ t2");
    desk.add_task(&["Draw the 结账 page"]);
    desk.tasks("take", &["t3", "--as", "alpha"]).ok();
    desk.tasks("block", &["--as", "alpha", "Which colour?"])
        .ok();
    desk.add_task(&["Choose a name"]);
    desk.tasks("take", &["t4", "--as", "beta"]).ok();
    chat.see("WORKING");
    chat.press(&["g"]);
    chat.keep("board");

    chat.step(&["t"], "Which colour?");
    chat.step(&["Blue", "Enter"], "○ human");
    chat.miss("BLOCKED");
    chat.press(&["Escape"]);
    chat.miss("Thread");
    chat.step(&["G", "r"], "Give t2");
    chat.step(&["beta", "Enter"], "Reassigned t2");
    assert_eq!(desk.task("t2")["for"], "beta");
    chat.step(&["x"], "Cancel t2");
    chat.step(&["y"], "CANCELLED");
    chat.step(&["o"], "Reopen t2");
    chat.step(&["y"], "Reopened t2");
    assert_eq!(desk.task("t2")["state"], "open");
    chat.step(&["#", "t1", "Enter"], "Two tables.");
    chat.step(&["C-t"], "Message #ops");
    let (there, away) = (desk.file("ops/root.md"), desk.path("stashed"));
    std::fs::rename(&there, &away).unwrap();
    chat.see("The files of #ops are away");
    std::fs::rename(&away, &there).unwrap();
    desk.post(&["Back again"]);
    chat.until("the message", |screen| {
        screen.matches("Back again").count() == 2
    });
    chat.miss("are away");
    chat.step(&["C-k", "ops b", "Enter"], "OPEN");
    desk.ok(&["channels", "destroy", "ops", "--yes"]);
    chat.see("Welcome");
}

fn a_change_is_read_rejected_and_approved(size: Size) {
    let shop = Shop::with(&format!("{CHECK}\nreview = 'human'"));
    shop.begin("x", r"perl -pi -e 's/3/three/' a.txt; git rm -q b.txt; printf '\033[2Jsly\n' > 设计.txt; seq 60 > z.txt");
    shop.done("x");
    shop.wait_for_task("t1", "review");
    let chat = Chat::open(&shop, size, "");
    chat.see("While you were away: 1 for you");
    chat.step(&["C-g"], "reviews it");
    assert_has(&chat.step(&["Enter"], "A approve"), "12 tests pass");
    chat.keep("review");
    chat.step(&["]"], "three");
    chat.keep("review_file");
    let coloured = chat.tmux.run(&["capture-pane", "-pe", "-t", "chat"]);
    let row = |text| coloured.lines().find(|line| line.contains(text)).unwrap();
    assert!(
        row("three").contains("38;5;35m") && row("   - ").contains("38;5;167m"),
        "{coloured}"
    );
    chat.step(&["G"], "␛[2Jsly");

    chat.step(&["R", "Keep b.txt", "Enter"], "Rejected t1");
    assert_has(&shop.story("t1"), "Keep b.txt");
    let redo = |script| {
        shop.tasks("take", &["t1", "--as", "x"]).ok();
        shop.work("x", script);
        shop.done("x");
        shop.wait_for_task("t1", "review");
    };
    redo("echo b > b.txt");
    let see_review = |text| chat.until(text, |it| it.contains(text) && it.contains("t1  review"));
    see_review("3 FILES");
    chat.step(&["A"], "Approve t1");
    // The work changes while the question is open.
    shop.tasks("review", &["t1", "--reject", "Once more"]).ok();
    redo("touch unseen");
    chat.step(&["y"], "has changed since it was shown");
    assert_has(&see_review("unseen"), "changed since you opened it");
    chat.step(&["A"], "Approve t1");
    chat.step(&["y"], "landed as");
    assert_eq!(shop.landed(), ["Work of x"]);
    chat.step(&["Escape"], "DONE");
}

fn the_landing_queue_is_in_its_order(size: Size) {
    let shop = Shop::with("check = 'while [ -e ~/out/wait ]; do sleep 0.1; done'");
    shop.touch("out/wait");
    ["x", "y"]
        .iter()
        .for_each(|member| drop(shop.begin(member, &format!("touch {member}"))));
    ["y", "x"].iter().for_each(|member| shop.done(member));
    let chat = Chat::open(&shop, size, "--board");
    chat.keep("queue");
    std::fs::remove_file(shop.path("out/wait")).unwrap();
    chat.see("DONE  2");
}

fn what_happened_meanwhile_is_told_once(size: Size) {
    let shop = Shop::with(CHECK);
    shop.begin("x", "touch old");
    shop.land("x").ok();
    let chat = Chat::open(&shop, size, "");
    chat.see("While you were away: 1 landed");
    chat.step(&["C-r"], "LANDED");
    chat.press(&["q"]);
    chat.see("ended 0");
    assert_has(
        &read(shop.home().join("state/visit.json")),
        "\"version\": 1",
    );

    chat.launch("", "");
    chat.press(&["-l", "\x1b[Olunch\x1b[O"]);
    chat.see("lunch");
    shop.begin("x", "touch new");
    shop.land("x").ok();
    shop.begin("y", "touch red");
    shop.land("y").fails(6, "The check fails");
    shop.add_task(&["Choose a colour", "--no-code"]);
    shop.tasks("take", &["t4", "--as", "x"]).ok();
    shop.tasks("block", &["--as", "x", "Blue or green?"]).ok();
    chat.see("While you were away: 1 landed · 1 failed · 1 for you");
    chat.step(&["C-r"], "FAILED");
    chat.keep("recap");
    chat.press(&["-l", "\x1b[O"]);
    shop.tasks("set", &["t4", "--cancel"]).ok();
    chat.miss("WAITS FOR YOU");
    chat.see("1 landed · 1 failed");
    chat.step(&["g", "Enter"], "#ops t3");
    assert!(!chat.see("The check fails").contains("While you were away"));
}

#[test]
#[ignore = "needs tmux"]
fn a_job_that_failed_and_spent_nothing_is_news() {
    let refusal = json!({"error": {"code": -32000, "message": "Authentication required"}});
    let desk = Desk::with_team(&["a"], json!([["", [refusal]]]));
    desk.post(&["go"]);
    desk.drain();
    Chat::open(&desk, (80, 24), "").see("While you were away: 1 for you");
}

#[test]
#[ignore = "needs tmux"]
fn a_long_board_lists_the_first_tasks_and_counts_all() {
    let desk = Desk::with_members(&[]);
    desk.shell("for it in $(seq 205); do desk tasks add ops Part$it; done; desk tasks set ops t204 --priority 1").ok();
    let chat = Chat::open(&desk, (80, 24), "--board");
    assert_has(&chat.see("the first 200 of 205"), "▌ t204");
}

#[test]
#[ignore = "needs tmux"]
fn a_long_section_of_the_recap_hides_no_other() {
    let desk = Desk::with_members(&["ci"]);
    desk.shell("for it in $(seq 9); do desk channels post ops --as ci \"@human call $it\"; done")
        .ok();
    desk.shell("desk tasks add ops Part; desk tasks take ops; desk tasks done ops Through")
        .ok();
    let chat = Chat::open(&desk, (80, 24), "");
    assert_has(&chat.step(&["C-r"], "… and 5 more"), "ops/t1  Part");
    chat.step(&["jjjj", "Enter"], "call 9");
}

#[test]
#[ignore = "needs tmux"]
fn the_notes_of_many_tasks_hide_no_unread_thread() {
    let desk = Desk::with_members(&["alpha"]);
    let parent = desk.post(&["Any questions?"]);
    desk.post(&["--as", "alpha", "--thread", &parent, "@human which colour?"]);
    for _ in 0..110 {
        let id = desk.add_task(&["A chore"]);
        desk.tasks("set", &[&id, "--cancel"]).ok();
    }
    let chat = Chat::start(&desk, "");
    chat.until("the mention's sign", |screen| {
        screen
            .lines()
            .any(|line| line.contains("#ops") && line.contains("@ │"))
    });
}
