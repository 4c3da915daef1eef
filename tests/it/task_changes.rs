//! Rewording tasks, plans, attachments, `--unless-open` and the recap.

use serde_json::json;

use crate::support::shop::Shop;
use crate::support::{Desk, assert_has, read};

fn titles(desk: &Desk) -> Vec<String> {
    let tasks = desk.json(&["tasks", "list", "ops", "--all"]);
    let title = |task: &serde_json::Value| task["title"].as_str().unwrap().to_owned();
    tasks.iter().map(title).collect()
}

fn add_plan(desk: &Desk, plan: impl AsRef<[u8]>) -> crate::support::Output {
    desk.write(desk.path("PLAN.md"), plan);
    desk.tasks("add", &["--plan", "PLAN.md"])
}

#[test]
fn a_task_is_reworded_and_its_old_words_are_gone() {
    let desk = Desk::with_members(&["a", "b"]);
    desk.add_task(&["Old title", "--brief", "old secret", "--as", "a"]);
    desk.tasks("set", &["t1", "--title", "New: title", "--as", "a"])
        .ok();
    assert_eq!(desk.task("t1")["brief"], "old secret");
    desk.tasks("set", &["t1", "--brief", "- new\n- brief"]).ok();
    let task = desk.task("t1");
    assert_eq!(
        json!([task["title"], task["brief"]]),
        json!(["New: title", "- new\n- brief"])
    );
    let log = read(desk.file("ops/_tasks.jsonl"));
    assert!(log.contains("New: title") && !log.contains("old secret"));

    desk.tasks("set", &["t1", "--title", "Mine", "--as", "b"])
        .fails(1, "only its author");
    desk.tasks("set", &["t1", "--title", &"x".repeat(201)])
        .fails(1, "200 characters");
    assert_eq!(titles(&desk), ["New: title"]);

    desk.ok(&["channels", "set", "ops", "--routing", "lead"]);
    desk.add_worker("lead", "true");
    desk.ok(&["members", "lead", "ops", "lead"]);
    desk.tasks("set", &["t1", "--brief", "Easy", "--as", "lead"])
        .fails(1, "can reword t1");
}

#[test]
fn only_a_person_replaces_a_reviewer() {
    let shop = Shop::with("check = 'true'");
    shop.add_task(&["Work", "--as", "x"]);
    shop.tasks("set", &["t1", "--review", "human"]).ok();
    shop.tasks("set", &["t1", "--review", "none", "--as", "x"])
        .fails(1, "only a person");
    shop.retake("x", "touch new");
    shop.done("x");
    assert_eq!(shop.wait_for_task("t1", "review")["review"], "human");

    shop.add_task(&["More", "--review", "human"]);
    shop.tasks("set", &["t2", "--review", "none"]).ok();
    shop.retake("y", "touch other");
    shop.land("y").ok();
}

#[test]
fn several_tasks_are_set_by_the_ids_that_desk_prints_and_reopened_with_a_reason() {
    let desk = Desk::with_members(&[]);
    desk.add_task(&["One"]);
    desk.add_task(&["Two", "--after", "ops/t1"]);
    desk.ok(&["tasks", "set", "ops/t2", "ops/t1", "--cancel"]);
    assert_eq!(desk.task_states(), ["cancelled", "cancelled"]);
    desk.tasks("set", &["t1", "--after", "other/t2"])
        .fails(2, "no task of #ops");
    desk.tasks("set", &["t1", "--cancel", "why"])
        .fails(2, "only --reopen");

    desk.ok(&["tasks", "set", "--reopen", "ops", "t1"]);
    desk.tasks("set", &["t2", "--reopen", "It misses the tax"])
        .ok();
    desk.add_worker("a", crate::support::tasks::FINISH);
    let _server = desk.serve();
    desk.wait_for_prompt("a", "@human has reopened it: It misses the tax");
}

#[test]
fn a_plan_adds_each_open_item_once() {
    let desk = Desk::with_members(&[]);
    let plan = "# Plan\n\n- [x] Done\n  - [ ] A step of that\n- [ ] Schema\n  Two tables.\n\n  ```sql\n  - [ ] no item\n  ```\n  - [ ] orders\n\
                - Later\n  - [ ] Test\n- [ ] ~~Dropped~~\n\n> - [ ] Quoted\n\n## Next\n\n1. [ ] Test\n";
    assert_eq!(add_plan(&desk, plan).ok(), "t1\nt2\nt3\n");
    assert_eq!(titles(&desk), ["Schema", "Test", "Test"]);
    assert_eq!(
        desk.task("t1")["brief"],
        "Two tables.\n\n```sql\n- [ ] no item\n```\n- [ ] orders"
    );

    desk.tasks("set", &["t1", "--title", "Tables"]).ok();
    let edited = plan
        .replace("  - [ ] Test", "  - [x] Test")
        .replace("# Plan", "-\u{a0}[\u{a0}] \x1b[1mFirst\x1b[0m");
    let as_windows_saves_it = format!("\u{feff}{}", edited.replace('\n', "\r\n"));
    assert_eq!(add_plan(&desk, as_windows_saves_it).ok(), "t4\nt1\nt3\n");
}

#[test]
fn a_plan_with_no_boxes_is_all_open_and_a_bad_one_adds_nothing() {
    let desk = Desk::with_members(&[]);
    let too_long = format!("- Fine\n- Long\n  {}", "word ".repeat(4000));
    add_plan(&desk, too_long).fails(1, "PLAN.md:2");
    add_plan(&desk, b"- caf\xe9").fails(1, "UTF-8");
    add_plan(&desk, "- item\n".repeat(1001)).fails(1, "1000 open items");
    assert_eq!(
        add_plan(
            &desk,
            "---\ntags:\n- a\n---\n* One\n    * nested\n\n---\n## Then\n* Two\n\n---\n"
        )
        .ok(),
        "t1\nt2\n"
    );
    assert_eq!(desk.task("t1")["brief"], "* nested");
}

#[test]
fn a_named_task_is_added_again_only_once_the_last_is_finished() {
    let desk = Desk::with_members(&[]);
    desk.write(desk.path("ci.log"), "it broke");
    let nightly = ["Nightly", "--unless-open", "nightly", "--attach", "ci.log"];
    assert_eq!(
        [desk.add_task(&nightly), desk.add_task(&nightly)],
        ["t1", "t1"]
    );
    assert_eq!(
        desk.shell("find . -name 'ci*.log' -path '*/ops/*' | wc -l")
            .ok()
            .trim(),
        "1"
    );
    desk.tasks("take", &[]).ok();
    assert_eq!(desk.add_task(&nightly), "t1");
    desk.tasks("done", &["ok"]).ok();
    assert_eq!(
        [desk.add_task(&nightly), desk.add_task(&nightly)],
        ["t2", "t2"]
    );
}

#[test]
fn an_attachment_reaches_a_holder_in_its_sandbox() {
    let shop = Shop::with_coders("check = 'true'", 1, "desk tasks block Why");
    shop.write(shop.path("ci.log"), "assertion 7 failed");
    shop.add_task(&["Mend it", "--attach", "ci.log"]);
    shop.wait_for_task("t1", "blocked");
    assert_has(&shop.prompts_of("t1"), "assertion 7 failed\n</attachment>");
}

#[test]
fn the_recap_is_printed_as_markdown_and_json() {
    let shop = Shop::with("check = 'true'");
    shop.add_task(&["Add ![it](http://example.com/x) <b>"]);
    shop.retake("x", "touch new");
    shop.land("x").ok();
    shop.begin("y", "desk tasks block --as y Which tax?");

    let recap = shop.ok(&["recap"]);
    let commit = shop.sh("git rev-parse --short=10 team");
    assert_has(
        &recap,
        &format!(
            "## Landed\n\n- ops/t1 Add !\\[it](http://example.com/x) \\<b>, by @x, as {commit}"
        ),
    );
    assert_has(&recap, "## Waits for you");
    assert_has(&recap, "Which tax?");
    let recap = &shop.json(&["recap", "--since", "1h"])[0];
    assert_eq!(
        json!([recap["counts"]["landed"], recap["landed"][0]["id"]]),
        json!([1, "t1"])
    );
    assert!(
        !shop
            .ok(&["recap", "--since", "2999-01-01 00:00"])
            .contains("Landed")
    );
}
