//! What an agent remembers, and how that is carried over.

use serde_json::json;

use crate::support::scripted::{call, done, program};
use crate::support::{Desk, assert_has, read};

#[test]
fn a_conversation_is_resumed_with_its_options_and_only_new_text() {
    let desk = Desk::with_script(json!({}));
    desk.create_agent(
        "bot",
        &[
            "--role",
            "Be brief",
            "--model",
            "large",
            "--thinking",
            "medium",
        ],
    );
    desk.ask("one").ok();
    desk.ask("two").ok();
    assert_eq!(desk.agent_prompts(), ["one", "two"]);
    assert_eq!(
        desk.options_set(),
        ["model=large", "effort=high", "model=large", "effort=high"]
    );
    let system = &desk.received("session/new")[0]["params"]["systemPrompt"];
    assert_eq!(
        *system,
        json!({"mode": "append", "content": [{"type": "text", "text": "Be brief"}]})
    );
    assert_eq!(
        [
            desk.received("session/resume").len(),
            desk.received("session/load").len()
        ],
        [1, 0]
    );
}

#[test]
fn changes_reach_a_warm_session() {
    let desk = Desk::with_agent(json!([]));
    let _server = desk.serve();
    for change in [
        ["--model", "large"],
        ["--model", "default"],
        ["--role", "Review"],
    ] {
        desk.ta(&[&["agent", "set", "bot"], &change[..]].concat())
            .ok();
        desk.ask("hi").ok();
    }
    assert_eq!(desk.options_set(), ["model=large", "model=small"]);
    assert_eq!(desk.agent_prompts()[2], "Your role:\nReview\n\nhi");
    desk.ta(&["agent", "set", "bot", "--model", "huge"]).ok();
    desk.ask("hi").fails(1, "scripted has no model huge");
}

#[test]
fn replayed_history_is_no_answer_and_a_failed_load_hands_over() {
    let desk = Desk::with_script(json!({"capabilities": {"loadSession": true}}));
    desk.create_agent("bot", &["--role", "Be brief"]);
    desk.ask("one").ok();
    assert_eq!(desk.ask("two").ok(), "echo: two\n");
    assert_eq!(desk.agent_prompts(), ["Your role:\nBe brief\n\none", "two"]);
    assert!(!desk.transcript("bot").contains("REPLAYED"));

    desk.script(json!({"capabilities": {"loadSession": true}, "replies": {"session/load": {"error": {"code": -32002, "message": "No such session"}}}}));
    let output = desk.ask("three");
    assert_has(
        &output.stderr,
        "could not load the earlier session (No such session)",
    );
    assert_eq!(output.ok(), "echo: three\n");
    let prompt = &desk.agent_prompts()[2];
    assert!(
        prompt.starts_with("Your role:\nBe brief\n\n") && prompt.matches("three").count() == 1,
        "{prompt}"
    );
    assert_has(
        prompt,
        "User: one\nAssistant: echo: one\nUser: two\nAssistant: echo: two\n",
    );
    assert_has(&desk.transcript("bot"), "No such session");
}

#[test]
fn a_fork_knows_the_conversation_up_to_its_turn() {
    let desk = Desk::with_agent(json!([]));
    ["one", "two"]
        .iter()
        .for_each(|text| drop(desk.ask(text).ok()));
    desk.ta(&["agent", "fork", "bot", "x", "--turn", "3"])
        .fails(1, "2 turns");
    desk.ta(&["agent", "fork", "bot", "early", "--turn", "1"])
        .ok();
    let late = desk.ta(&["agent", "fork", "bot"]).ok();
    for name in ["early", "early", late.trim()] {
        desk.ta(&["agent", "ask", name, "next"]).ok();
    }
    let prompts = desk.agent_prompts();
    assert!(prompts[2].contains("User: one") && !prompts[2].contains("two"));
    assert_eq!(prompts[3], "next");
    assert_has(&prompts[4], "Assistant: echo: two");
    assert!(!desk.transcript("bot").contains("next"));
}

#[test]
fn a_new_provider_gets_the_newest_thirty_thousand_characters() {
    let desk = Desk::with_agent(json!([]));
    desk.settings(json!({"agents": {"other": {"command": program()}}}));
    desk.ask(&format!("OLDEST {} NEWEST", "語".repeat(20_000)))
        .ok();
    desk.ta(&["agent", "set", "bot", "--provider", "other"])
        .ok();
    desk.ask("next").ok();
    let prompt = &desk.agent_prompts()[1];
    assert_eq!(prompt.chars().count(), 30_000 + "next".len());
    assert!(!prompt.contains("User: OLDEST") && prompt.contains("NEWEST"));
    assert_eq!(desk.received("session/resume").len(), 0);
}

#[test]
fn going_back_to_a_provider_resumes_its_session_with_what_it_has_missed() {
    let desk = Desk::with_agent(json!([]));
    desk.settings(json!({"agents": {"other": {"command": program()}}}));
    let _server = desk.serve();
    for (provider, word) in [
        ("scripted", "one"),
        ("other", "two"),
        ("scripted", "three"),
        ("other", "four"),
    ] {
        desk.ta(&["agent", "set", "bot", "--provider", provider])
            .ok();
        desk.ask(word).ok();
    }
    let (requests, prompts) = (desk.received("session/prompt"), desk.agent_prompts());
    let sessions = Vec::from_iter(requests.iter().map(|it| &it["params"]["sessionId"]));
    assert_eq!(
        (&sessions[2..], desk.received("session/new").len()),
        (&sessions[..2], 2)
    );
    let handed = |at: usize| {
        prompts[at]
            .split("<earlier-conversation>\n")
            .nth(1)
            .unwrap()
            .lines()
            .next()
            .unwrap()
    };
    assert_eq!(
        [1, 2, 3].map(handed),
        ["User: one", "User: two", "User: three"]
    );
}

#[test]
fn restart_move_and_delete_keep_old_transcripts() {
    let desk = Desk::with_agent(json!([]));
    let _server = desk.serve();
    desk.ask("one").ok();
    desk.ta(&["agent", "restart", "bot"]).ok();
    desk.ask("two").ok();
    assert_eq!(
        (desk.agent_prompts(), desk.received("session/new").len()),
        (vec!["one".into(), "two".into()], 2)
    );
    desk.touch("elsewhere/file");
    desk.ta(&["agent", "move", "bot", "elsewhere"]).ok();
    desk.ask("three").ok();
    assert_has(&read(desk.path("elsewhere/received.jsonl")), "three");
    desk.ta(&["agent", "delete", "bot"]).fails(1, "--yes");
    desk.ta(&["agent", "delete", "bot", "--yes"]).ok();
    desk.ask("four").fails(1, "no agent bot");
    for (number, text) in [("1", "one"), ("2", "two"), ("3", "three")] {
        assert_has(
            &desk
                .ta(&["agent", "export", "bot", "--conversation", number])
                .ok(),
            &format!("echo: {text}"),
        );
    }
    desk.create_agent("bot", &[]);
    assert_eq!(desk.transcript("bot"), "# bot\n");
}

#[test]
fn a_torn_transcript_costs_only_its_last_line() {
    let desk = Desk::with_agent(json!([]));
    desk.ask("one").ok();
    let path = desk.ta_json(&["agent", "show", "bot"])[0]["transcript"]
        .as_str()
        .unwrap()
        .to_owned();
    crate::support::append(path.as_ref(), "{\"v\":1,\"at");
    desk.ask("two").ok();
    let transcript = desk.transcript("bot");
    assert!(transcript.contains("echo: one") && transcript.contains("> two"));
}

#[test]
fn files_are_saved_before_they_change() {
    let diff = |id: &str, path: &str, old: Option<&str>, new: &str| {
        json!({"update": {"sessionUpdate": "tool_call", "toolCallId": id, "kind": "edit", "status": "completed",
            "content": [{"type": "diff", "path": path, "oldText": old, "newText": new}]}})
    };
    let desk = Desk::with_agent(json!([["go", [
        {"permit": call("1", "edit", json!({"file_path": "edited"}))}, {"shell": "echo new > edited"}, {"update": done("1", "")},
        {"permit": call("2", "edit", json!({"file_path": "edited"}))}, {"shell": "echo newer > edited"}, {"update": done("2", "")},
        {"permit": call("3", "move", json!({"source": "from", "destination": "to"}))}, {"shell": "mv from to"},
        {"permit": call("4", "edit", json!({"file_path": "untouched"}))},
        {"shell": "echo made > made; printf 'a\\nB\\nc\\n' > part"}, diff("5", "made", None, "made\n"), diff("6", "part", Some("b"), "B"),
        {"say": "ok"},
    ]]]));
    desk.shell("cd work; echo old > edited; echo moved > from; touch untouched; printf 'a\\nb\\nc\\n' > part").ok();
    desk.ta(&["agent", "set", "bot", "--permissions", "allow"])
        .ok();
    desk.ask("go").ok();
    assert_eq!(
        desk.ta(&["agent", "changes", "bot"]).ok(),
        "--- a/edited\n+++ b/edited\n@@ -1 +1 @@\n-old\n+newer\n\
         --- a/from\n+++ /dev/null\n@@ -1 +0,0 @@\n-moved\n\
         --- /dev/null\n+++ b/made\n@@ -0,0 +1 @@\n+made\n\
         --- a/part\n+++ b/part\n@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n\
         --- /dev/null\n+++ b/to\n@@ -0,0 +1 @@\n+moved\n"
    );
}

#[test]
fn changes_shows_only_what_changed_and_all_of_it() {
    let hunk = |path: &str, old: &str, new: &str| json!({"type": "diff", "path": path, "oldText": old, "newText": new});
    let edit = |id: &str, status: &str, diffs| json!({"sessionUpdate": "tool_call", "toolCallId": id, "kind": "edit", "status": status, "content": diffs});
    let desk = Desk::with_agent(json!([["go", [
        {"update": edit("1", "failed", json!([hunk("same", "x = 1", "x = 2")]))},
        {"permit": edit("2", "pending", json!([hunk("asked", "x", "x = 2")]))}, {"update": done("2", "")},
        {"update": edit("3", "completed", json!([hunk("two", "a", "A"), hunk("two", "b", "B")]))},
        {"say": "ok"},
    ]]]));
    desk.shell("cd work; echo 'x = 2' | tee same > asked; printf 'A\\nB\\n' > two")
        .ok();
    desk.ask("go").ok();
    assert_eq!(
        desk.ta(&["agent", "changes", "bot"]).ok(),
        "--- a/two\n+++ b/two\n@@ -1,2 +1,2 @@\n-a\n-b\n+A\n+B\n"
    );
}
