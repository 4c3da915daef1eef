//! One turn of an agent, and all the ways in which it can go wrong.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::scripted::{call, done, lines};
use crate::support::{Desk, STRAY, assert_has, is_running, read, wait_for, wait_until};

/// Runs a test with no server, and again with one.
pub fn with_and_without_server(rules: Value, test: impl Fn(&Desk)) {
    test(&Desk::with_agent(rules.clone()));
    let desk = Desk::with_agent(rules);
    let _server = desk.serve();
    test(&desk);
}

fn chunk_frame(text: &str) -> String {
    let update =
        json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}});
    json!({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "SESSION", "update": update}}).to_string()
}

#[test]
fn noise_on_stdout_goes_to_the_log_and_costs_nothing() {
    let desk = Desk::with_agent(json!([["go", [
        {"raw": "Welcome to v1.0 {beta}\n42\n\"text\"\nnull\n[1]\n{\"level\":\"info\"}\n\n"},
        {"raw": [255, 254, 0, 10]},
        {"raw": format!("\x1b]0;{{title}}\x07\x1b[2K{}\x1b[0m\r\n", chunk_frame("one "))},
        {"raw": format!("{}\n", chunk_frame("two HALF ").replace("HALF", "\\ud83d"))},
        {"update": {"sessionUpdate": "from_the_future"}},
        {"request": "fs/write_text_file"},
    ]]]));
    assert_eq!(desk.ask("go").ok(), "one two \u{fffd} -32601\n");
    let id = desk.ta_json(&["agent", "show", "bot"])[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_has(
        &read(desk.home().join(format!("agents/{id}/agent.log"))),
        "[stdout] Welcome to v1.0",
    );
}

#[test]
fn silence_is_cancelled_then_killed_and_the_next_turn_runs() {
    with_and_without_server(
        json!([["stall", [{"say": "so far"}, {"hang": true}]], ["mute", [{"until": "never"}]]]),
        |desk| {
            let stalled = desk.ta(&["agent", "ask", "bot", "stall", "--idle-timeout", "1"]);
            assert_eq!(stalled.stdout, "so far\n");
            assert_has(&stalled.fails(3, "silent for 1 s"), "partial");
            let cancel = &desk.received("session/cancel")[0];
            wait_until("the process to be killed", || {
                !is_running(&cancel["pid"].to_string())
            });
            desk.ta(&["agent", "ask", "bot", "mute", "--timeout", "1s"])
                .fails(3, "timed out after 1 s");
            assert_eq!(desk.ask("next").ok(), "echo: next\n");
            assert_has(
                &desk.transcript("bot"),
                "so far\n\n**Incomplete:** bot timed out",
            );
        },
    );
}

#[test]
fn an_agent_that_never_starts_times_out_too() {
    let desk = Desk::with_script(json!({"replies": {"initialize": "never"}}));
    desk.create_agent("bot", &[]);
    desk.ta(&["agent", "ask", "bot", "hi", "--idle-timeout", "0.2"])
        .fails(3, "silent");
}

#[test]
fn an_open_tool_call_is_not_silence() {
    let desk = Desk::with_agent(json!([["go", [
        {"update": call("1", "execute", json!({"command": "make"}))}, {"shell": "sleep 2"}, {"update": done("1", "")}, {"say": "built"},
    ]]]));
    assert_eq!(
        desk.ta(&["agent", "ask", "bot", "go", "--idle-timeout", "1"])
            .ok(),
        "built\n"
    );
}

#[test]
fn each_incomplete_answer_is_exit_6_and_told_apart() {
    let stop =
        |reason: &str| json!([reason, [{"say": "part"}, {"result": {"stopReason": reason}}]]);
    let rules = json!([
        stop("refusal"), stop("max_tokens"), stop("max_turn_requests"), stop("sunspots"), stop("cancelled"),
        ["blank", [{"say": " \n"}]],
        ["error", [{"error": {"code": -32603, "message": "Internal error", "data": {"details": "overloaded"}}}]],
        ["crash", [{"say": "part"}, {"stderr": "TypeError: boom"}, {"shell": "sleep 60 &"}, {"exit": 9}]],
    ]);
    with_and_without_server(rules, |desk| {
        for (prompt, outcome, answer, cause) in [
            ("refusal", "refusal", "part", "refused"),
            ("max_tokens", "max-tokens", "part", "token limit"),
            (
                "max_turn_requests",
                "max-turn-requests",
                "part",
                "model requests",
            ),
            ("sunspots", "unknown-stop", "part", "sunspots"),
            ("cancelled", "cancelled", "part", "cancelled"),
            ("blank", "empty", "", "empty"),
            ("error", "failed", "", "overloaded"),
            ("crash", "crashed", "part", "TypeError: boom"),
        ] {
            let output = desk.ta(&["agent", "ask", "bot", prompt, "--json"]);
            let result = lines(&output.stdout).pop().unwrap();
            assert_eq!(
                [&result["type"], &result["outcome"], &result["answer"]],
                ["result", outcome, answer]
            );
            output.fails(6, cause);
        }
        desk.ask("and it still works").ok();
    });
}

#[test]
fn no_child_outlives_us_however_we_end() {
    let spawn = format!(
        "(sleep 300 & echo $!; {STRAY} & echo $!; echo $PPID) > pids.tmp; mv pids.tmp pids"
    );
    let rules = json!([["quick", [{"shell": spawn}, {"say": "ok"}]], ["slow", [{"shell": spawn}, {"hang": true}]]]);
    for way in ["exit", "timeout", "kill", "server killed", "server stopped"] {
        let desk = Desk::with_agent(rules.clone());
        let server = way.starts_with("server").then(|| desk.serve());
        let text = if matches!(way, "timeout" | "kill") {
            "slow"
        } else {
            "quick"
        };
        let asking = desk.start_asking(
            "bot",
            &[text, "--timeout", if way == "timeout" { "1" } else { "60" }],
        );
        let pids = wait_for("the children", || {
            Some(read(desk.path("work/pids"))).filter(|pids| !pids.is_empty())
        });
        if way == "kill" {
            asking.process.signal(Signal::KILL);
        }
        asking.finish();
        if let Some(server) = server {
            assert!(pids.lines().all(is_running));
            if way == "server stopped" {
                server.stop()
            } else {
                drop(server)
            }
        }
        wait_until(way, || !pids.lines().any(is_running));
    }
}

#[test]
fn the_answer_is_the_last_thing_said_even_before_one_more_tool_call() {
    let look = [
        json!({"say": "Let me look."}),
        json!({"update": call("1", "read", json!({"path": "sum.txt"}))}),
        json!({"update": done("1", "2+2")}),
    ];
    let thought = json!({"update": {"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": "adding up"}}});
    let sum = [
        &look[..],
        &[
            thought,
            json!({"say": "The answer"}),
            json!({"say": " is 4."}),
        ],
    ]
    .concat();
    let rules = json!([["sum", sum], ["only", look]]);
    with_and_without_server(rules, |desk| {
        let output = desk.ask("sum");
        assert_has(
            &output.stderr,
            "Let me look.\n▸ read sum.txt → 2+2\nadding up\n",
        );
        assert_eq!(output.ok(), "The answer is 4.\n");
        assert_has(
            &desk.transcript("bot"),
            "> sum\n\nLet me look.\n\n- read sum.txt → 2+2\n\n*Thinking:* adding up\n\nThe answer is 4.\n",
        );
        assert_eq!(
            desk.shell("ta agent ask bot sum 2>&1")
                .ok()
                .matches("is 4.")
                .count(),
            1
        );
        assert_eq!(desk.ask("only").ok(), "Let me look.\n");
    });
}

#[test]
fn text_streams_and_drives_no_terminal() {
    with_and_without_server(
        json!([["go", [{"say": "first\x1b[2J "}, {"until": "go"}, {"say": "second"}]]]),
        |desk| {
            let asking = desk.start_asking("bot", &["go"]);
            asking.wait_for_stderr("first␛[2J");
            assert_eq!(desk.ta_json(&["agent", "list"])[0]["state"], "answering");
            desk.touch("work/go");
            assert_eq!(asking.finish().ok(), "first␛[2J second\n");
            assert_eq!(desk.ta_json(&["agent", "list"])[0]["state"], "idle");
        },
    );
}

#[test]
fn ctrl_c_and_stop_cancel_the_turn() {
    with_and_without_server(
        json!([["slow", [{"say": "working"}, {"until": "never"}]], ["deaf", [{"say": "working"}, {"hang": true}]]]),
        |desk| {
            for (text, by_signal) in [
                ("slow", true),
                ("slow", false),
                ("deaf", true),
                ("deaf", false),
            ] {
                let asking = desk.start_asking("bot", &[text]);
                asking.wait_for_stderr("working");
                match by_signal {
                    true => asking.process.signal(Signal::INT),
                    false => assert_eq!(desk.ta(&["agent", "stop", "bot"]).ok(), "stopped bot\n"),
                }
                asking.finish().fails(6, "cancelled");
            }
            assert_eq!(desk.received("session/cancel").len(), 4);
            assert_eq!(desk.ta(&["agent", "stop", "bot"]).ok(), "bot is idle\n");
            desk.ask("still there").ok();
        },
    );
}

#[test]
fn a_caller_that_dies_cancels_its_turn_in_the_server() {
    let desk = Desk::with_agent(json!([["slow", [{"say": "working"}, {"until": "never"}]]]));
    let _server = desk.serve();
    desk.start_asking("bot", &["slow"])
        .wait_for_stderr("working");
    wait_until("the cancel", || desk.received("session/cancel").len() == 1);
}

#[test]
fn two_callers_never_run_one_agent_at_once() {
    with_and_without_server(
        json!([["slow", [{"say": "working"}, {"until": "go"}]]]),
        |desk| {
            let first = desk.start_asking("bot", &["slow"]);
            first.wait_for_stderr("working");
            let second = desk.start_asking("bot", &["second", "--steer"]);
            second.wait_for_stderr("waiting for the turn");
            assert_has(&second.stderr(), "cannot be steered");
            desk.ta(&["agent", "ask", "bot", "impatient", "--timeout", "0.2"])
                .fails(3, "timed out");
            assert_eq!(desk.agent_prompts(), ["slow"]);
            desk.touch("work/go");
            assert_eq!(
                [first.finish().ok(), second.finish().ok()],
                ["working\n", "echo: second\n"]
            );
            desk.ask("third").ok();
            assert_eq!(desk.agent_prompts(), ["slow", "second", "third"]);
        },
    );
}

#[test]
fn steering_joins_the_turn_that_is_under_way() {
    with_and_without_server(json!([]), |desk| {
        desk.script(json!({"steering": true, "rules": [["slow", [{"say": "working, "}, {"steered": true}]]]}));
        let first = desk.start_asking("bot", &["slow"]);
        first.wait_for_stderr("working");
        let steered = desk.ta(&["agent", "ask", "bot", "--steer", "go left"]).ok();
        assert_eq!(
            [steered, first.finish().ok()],
            ["working, steered: go left\n"; 2]
        );
        assert_eq!(
            desk.received("_session/steering")[0]["params"]["_meta"]["steering"]["idleBehavior"],
            "promptRequired"
        );
        assert_eq!(
            desk.ta(&["agent", "ask", "bot", "--steer", "idle"]).ok(),
            "echo: idle\n"
        );
        assert_eq!(desk.agent_prompts(), ["slow", "idle"]);
    });
}

#[test]
fn with_a_server_agents_of_one_folder_share_a_process_until_it_is_idle() {
    let desk = Desk::with_agent(json!([]));
    desk.create_agent("twin", &[]);
    let _server = desk.serve();
    for name in ["bot", "twin", "bot"] {
        desk.ta(&["agent", "ask", name, "hi"]).ok();
    }
    assert_eq!(
        [
            desk.received("initialize").len(),
            desk.received("session/new").len()
        ],
        [1, 2]
    );
    desk.settings(json!({"keepWarm": "0.1s"}));
    for name in ["bot", "twin"] {
        desk.ta(&["agent", "ask", name, "hi"]).ok();
    }
    let pid = desk.received("initialize")[0]["pid"].to_string();
    wait_until("the process to stop", || !is_running(&pid));
    desk.ask("again").ok();
    assert_eq!(desk.received("session/resume").len(), 1);
}

#[test]
fn killing_a_shared_process_runs_the_others_turn_again() {
    let desk = Desk::with_agent(
        json!([["deaf", [{"hang": true}]], ["slow", [{"say": "working"}, {"until": "go"}]]]),
    );
    desk.create_agent("twin", &[]);
    let _server = desk.serve();
    let innocent = desk.start_asking("twin", &["slow"]);
    innocent.wait_for_stderr("working");
    desk.ta(&["agent", "ask", "bot", "deaf", "--timeout", "0.5"])
        .fails(3, "timed out");
    innocent.wait_for_stderr("asking again");
    desk.touch("work/go");
    assert_eq!(innocent.finish().ok(), "working\n");
}

#[test]
fn slash_commands_pass_through_untouched() {
    let desk = Desk::with_script(json!({"capabilities": {}, "rules": [["/compact", []]]}));
    desk.create_agent("bot", &["--role", "Be brief"]);
    let compacted = desk.ta(&["agent", "compact", "bot"]);
    assert_has(&compacted.stderr, "/compact ran, with nothing back");
    assert_eq!(compacted.ok(), "");
    desk.ask("/usr/bin is full").ok();
    assert_eq!(
        desk.agent_prompts(),
        ["/compact", "Your role:\nBe brief\n\n/usr/bin is full"]
    );
}

#[test]
fn a_signed_out_agent_gives_the_command_in_the_users_language() {
    let signed_out = json!({"error": {"code": -32000, "message": "Authentication required"}});
    for script in [
        json!({"replies": {"session/new": signed_out}}),
        json!({"rules": [["hi", [signed_out]]]}),
    ] {
        let desk = Desk::with_script(script);
        desk.settings(json!({"agents": {"scripted": {"login": "scripted login --now"}}}));
        desk.create_agent("bot", &[]);
        let ask = |env: &[(&str, &str)]| desk.ta_with(env, &["agent", "ask", "bot", "hi"]);
        ask(&[]).fails(6, "sign in from a terminal: scripted login --now");
        ask(&[("LANG", "zh_CN.UTF-8")]).fails(6, "请在终端中登录：scripted login --now");
        ask(&[("LANG", "zh_CN.UTF-8"), ("LC_ALL", "C")]).fails(6, "not signed in");
        ask(&[("LC_ALL", "en_US"), ("TA_LANGUAGE", "zh-CN")]).fails(6, "尚未登录");
        assert_eq!(desk.received("session/resume").len(), 0);
    }
}

#[test]
fn empty_and_endless_text_is_refused() {
    let desk = Desk::with_agent(json!([]));
    desk.ask(" ").fails(1, "empty");
    desk.shell("yes | ta agent ask bot").fails(1, "1 MiB");
    let _server = desk.serve();
    assert_eq!(
        desk.shell("yes | head -c 900000 | ta agent ask bot 2>/dev/null")
            .ok()
            .len(),
        900_006
    );
}

#[test]
fn chat_takes_a_turn_for_each_line_in_one_process() {
    let desk = Desk::with_agent(json!([["no", [{"result": {"stopReason": "refusal"}}]]]));
    let output = desk.shell("printf 'one\\n\\nno\\ntwo' | ta agent chat bot");
    assert_eq!(output.stdout, "echo: one\necho: two\n");
    output.fails(6, "refused");
    assert_eq!(desk.received("initialize").len(), 1);
}
