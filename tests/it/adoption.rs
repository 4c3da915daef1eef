//! A home that Desk wrote.

use serde_json::json;

use crate::concurrent_writes::told;
use crate::support::{Desk, append, assert_has, block, read};

fn desks_home() -> Desk {
    let desk = Desk::new();
    let manifest = |name: &str, more: &str| {
        let text = format!(
            "---\nname: {name}\nstatus: active\njoined: 2026-06-11 15:30:12\n{more}---\n\n# @{name}\n"
        );
        desk.write(desk.file(&format!("ops/_members/{name}.md")), text);
    };
    manifest("human", "type: human\n");
    manifest("zed", "type: claude-code\nsession: s-zed\n");
    manifest("alpha", "type: codex-cli\nsession: s-alpha\n");
    let early = block("msg-20260611-090000-0000", "human", "early").replace("15:30:12", "09:00:00");
    let parent = block("msg-20260611-153012-a3f9", "zed", "@alpha look\n\n- twice");
    desk.write(
        desk.file("ops/root.md"),
        format!("# ops\n\n> Ship it\n\n## Messages\n{early}{parent}"),
    );
    append(
        &desk.file("ops/thread-msg-20260611-153012-a3f9.md"),
        block("msg-20260611-153012-b000", "alpha", "seen"),
    );
    desk.write(desk.file("empty/root.md"), "# empty\n\n> \n\n## Messages\n");
    desk.write(desk.file("views.json"), r#"{"version": 1, "items": []}"#);
    ["s-zed", "s-alpha"]
        .iter()
        .for_each(|name| desk.add_recorder(name));
    desk
}

#[test]
fn it_lists_and_reads_in_desks_piped_form_and_stays_untouched() {
    let desk = desks_home();
    let before = desk.snapshot();
    assert_eq!(
        desk.ok(&["channels", "list"]),
        "#empty\t0 messages, 0 agents\t\n#ops\t2 messages, 2 agents\tShip it\n"
    );
    assert_eq!(
        desk.ok(&["channels", "read", "ops"]),
        "#ops — Ship it\nmembers: @alpha @human @zed\n\n\
         ### msg-20260611-090000-0000\n@human · 2026-06-11 09:00:00\n\nearly\n\n\
         ### msg-20260611-153012-a3f9\n@zed · 2026-06-11 15:30:12\n\
         (thread: thread-msg-20260611-153012-a3f9.md, 1 replies)\n\n@alpha look\n\n- twice\n\n"
    );
    assert_eq!(
        desk.ok(&["channels", "read", "ops", "msg-20260611-153012-a3f9"]),
        "### msg-20260611-153012-b000\n@alpha · 2026-06-11 15:30:12\n\nseen\n\n"
    );
    assert!(desk.snapshot() == before);
}

#[test]
fn serving_it_replays_nothing_and_briefs_nobody() {
    let desk = desks_home();
    let before = desk.snapshot();
    desk.drain();
    assert_eq!(
        [desk.prompts("s-alpha").len(), desk.prompts("s-zed").len()],
        [0, 0]
    );
    let after = desk.snapshot();
    assert!(before.iter().all(|(path, bytes)| after[path] == *bytes));
    assert_eq!(
        desk.bodies(&["--unread", "--as", "alpha"]),
        ["@alpha look\n\n- twice"]
    );
}

#[test]
fn what_follows_our_first_write_is_delivered_even_after_rewrites() {
    let desk = desks_home();
    let id = desk.post(&["@alpha new"]);
    desk.ok(&[
        "channels",
        "delete",
        "ops",
        "--message",
        "msg-20260611-153012-a3f9",
        "--yes",
    ]);
    append(
        &desk.file("ops/thread-msg-20260611-090000-0000.md"),
        block("msg-reply", "ci", "@alpha new file"),
    );
    desk.drain();
    assert_eq!(
        [told(&desk.prompts("s-alpha")), desk.prompts("s-zed").len()],
        [2, 0]
    );
    assert_has(&desk.prompts("s-alpha")[0], &id);
}

#[test]
fn its_pending_items_and_pauses_carry_over() {
    let desk = desks_home();
    let item = |name: &str, kind: &str, prompt: &str| {
        let record = json!({"seq": 1, "channel": "ops", "messageId": "msg-20260611-153012-a3f9", "author": "zed",
            "prompt": prompt, "queuedAt": jiff::Timestamp::now(), "kind": kind});
        desk.write(
            desk.file(&format!("_engine/queue/{name}")),
            record.to_string(),
        );
    };
    item("s-alpha/0000000001.delivered", "prompt", "done long ago");
    item("s-alpha/0000000002.delivering", "prompt", "!rm x \x1b[201~");
    item(
        "s-alpha/0000000003.json",
        "message",
        "[#ops] Desk's own notice",
    );
    item("s-zed/0000000001.json", "prompt", "for zed");
    let pauses = json!({"version": 2, "items": [{"sessionId": "s-zed", "pausedAt": "2026-06-11T11:42:48.054Z"}]});
    desk.write(desk.file("_engine/paused.json"), pauses.to_string());
    desk.drain();
    desk.drain();
    assert_eq!(
        desk.prompts("s-alpha"),
        ["[desk] !rm x ␛[201~\n", "[#ops] Desk's own notice\n"]
    );
    assert_eq!(desk.prompts("s-zed").len(), 0);
    desk.ok(&["engine", "resume", "s-zed"]);
    assert_eq!(
        read(desk.file("_engine/paused.json")),
        "{\n  \"version\": 2,\n  \"items\": []\n}\n"
    );
    desk.drain();
    assert_eq!(desk.prompts("s-zed"), ["for zed\n"]);
}
