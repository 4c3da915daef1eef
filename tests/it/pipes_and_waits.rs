//! Commands in pipelines and loops, and waits whose reader or server has gone.

use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{DESK, Desk, Process, TA, assert_has, wait_until};

#[test]
fn what_is_piped_to_an_agent_follows_the_words() {
    let desk = Desk::with_agent(json!([]));
    for (line, prompt) in [
        (
            "printf ' a\\n+b\\n' | ta agent ask bot review this",
            "review this\n\n a\n+b",
        ),
        ("echo diff | ta agent ask bot -m review", "review\n\ndiff"),
        ("echo diff >d; ta agent ask bot review <d", "review\n\ndiff"),
        (
            "echo diff | ta agent ask bot look at - and judge",
            "look at\n\ndiff\n\nand judge",
        ),
        ("ta agent ask bot review </dev/null", "review"),
    ] {
        desk.shell(line).ok();
        assert_eq!(desk.agent_prompts().last().unwrap(), prompt, "{line}");
    }
    desk.shell("yes | ta agent ask bot review").fails(1, "MiB");
}

#[test]
fn an_idle_pipe_hangs_nothing() {
    let desk = Desk::with_agent(json!([]));
    desk.ok(&["channels", "create", "ops"]);
    for (program, line) in [
        (TA, "agent ask bot hello"),
        (DESK, "post ops plain words"),
        (DESK, "post ops done - all green"),
    ] {
        let mut command = desk.program(program);
        command.args(line.split(' ')).stdin(Stdio::piped());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        assert!(Process::spawn(&mut command).wait().success(), "{line}");
    }
    assert_eq!(desk.agent_prompts(), ["hello"]);
    assert_eq!(desk.bodies(&[]), ["plain words", "done - all green"]);
}

#[test]
fn a_post_reads_stdin_only_for_a_dash() {
    let desk = Desk::with_members(&[]);
    desk.shell(
        "seq 2 | while read -r n; do desk post ops line $n; done
         echo log | desk post ops It ends with: -
         desk post ops a - b </dev/null
         echo unread | desk post ops a - b - c",
    )
    .ok();
    assert_eq!(
        desk.bodies(&[]),
        [
            "line 1",
            "line 2",
            "It ends with:\n\nlog",
            "a - b",
            "a - b - c"
        ]
    );
}

/// Runs a command whose reader has gone from the start, and returns its exit code.
fn without_reader(desk: &Desk, program: &str, line: &str) -> Option<i32> {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = desk.program(program);
    command.args(line.split(' ')).stdin(Stdio::null());
    command.stdout(writer).stderr(Stdio::null());
    Process::spawn(&mut command).wait().code()
}

#[test]
fn every_wait_ends_when_its_reader_has_gone() {
    let mut desk = Desk::with_team(&["slow"], json!([["stall", [{"hang": true}]]]));
    desk.ok(&["members", "add", "ops", "ci", "silent"]);
    desk.add_task(&["Work", "--for", "slow", "--brief", "stall"]);
    let server = desk.serve();
    desk.post(&["@human deployed"]);
    assert_has(
        &desk
            .shell("desk read ops --follow | grep -m1 deployed")
            .ok(),
        "deployed",
    );

    let member_waits = [
        (DESK, "read ops --follow --json -n 0"),
        (DESK, "wait ops --as ci"),
        (DESK, "ask ops --as ci @silent hello"),
        (DESK, "tasks wait ops --as ci"),
        (TA, "channel post ops --as ci stall"),
    ];
    let operator_waits = [
        (DESK, "engine events --follow -n 0"),
        (TA, "agent ask slow stall"),
    ];
    for (program, line) in member_waits.into_iter().chain(operator_waits) {
        assert_eq!(without_reader(&desk, program, line), Some(0), "{line}");
    }
    assert!(desk.history().contains(&"ci: @silent hello".into()));

    let token = desk.ok(&["token", "create", "ci", "--channel", "ops"]);
    desk.env = vec![
        ("DESK_API".into(), server.url()),
        ("DESK_TOKEN".into(), token),
    ];
    for (program, line) in member_waits {
        assert_eq!(
            without_reader(&desk, program, line),
            Some(0),
            "{line} by token"
        );
    }
}

/// `Background::finish` gives up long before a request to a server would.
fn exit_code(desk: &Desk, line: &str) -> i32 {
    desk.background("sh", &["-c", line]).finish().code
}

const WAITS: [&str; 4] = [
    "desk wait ops --as ci --timeout 1",
    "desk ask ops --as ci --timeout 1 @alpha hello",
    "desk tasks wait ops --as ci --timeout 1",
    "ta channel post ops --as ci --timeout 1 hello",
];

#[test]
fn a_suspended_server_holds_up_no_command() {
    let desk = Desk::with_team(&["alpha"], json!([]));
    desk.ok(&["members", "add", "ops", "ci"]);
    let server = desk.serve();
    server.process.signal(Signal::STOP);
    wait_until("the server to stop", || {
        desk.run(&["serve", "--status"]).code == 4
    });

    desk.add_task(&["Work"]);
    for line in [
        "desk inbox",
        "desk status",
        "desk engine queue",
        "desk tasks list ops",
        "ta agent ask alpha hi",
    ] {
        assert_eq!(exit_code(&desk, line), 0, "{line}");
    }
    for line in WAITS {
        assert_eq!(exit_code(&desk, line), 3, "{line}");
    }
    for line in [
        "desk engine status",
        "desk serve --detach",
        "desk serve --stop",
    ] {
        desk.shell(line).fails(4, "kill -CONT");
    }
    assert_has(&desk.run(&["post", "ops", "hello"]).stderr, "suspended");
    server.process.signal(Signal::CONT);
}

#[test]
fn a_timeout_holds_against_a_server_that_is_silent_or_gone() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut runner = Desk::new();
    runner.env = vec![
        (
            "DESK_API".into(),
            format!("http://{}", silent.local_addr().unwrap()),
        ),
        ("DESK_TOKEN".into(), "made-up".into()),
    ];
    std::thread::scope(|scope| {
        for line in WAITS {
            let runner = &runner;
            scope.spawn(move || assert_eq!(exit_code(runner, line), 3, "{line}"));
        }
    });
    drop(silent);
    assert_eq!(exit_code(&runner, WAITS[0]), 4);
}

#[test]
fn ask_starts_a_server_that_ends_with_the_question() {
    let desk = Desk::with_team(&["alpha"], json!([]));
    let answer =
        r#"[ -z "$DESK_MESSAGE_ID" ] || desk post ops --thread "$DESK_MESSAGE_ID" from a command"#;
    desk.ok(&["sessions", "add", "bot", "--exec", answer]);
    desk.ok(&["members", "add", "ops", "bot"]);

    assert_has(
        &desk.ok(&["ask", "ops", "@alpha hello"]),
        "echo: @alpha hello",
    );
    assert_has(&desk.ok(&["ask", "ops", "@bot hello"]), "from a command");
    wait_until("the server to end", || {
        desk.run(&["serve", "--status"]).code == 4
    });
}

#[test]
fn a_bot_joins_by_waiting_and_is_not_called_unwakeable() {
    let desk = Desk::with_members(&[]);
    let script = r#"id=$(desk wait ops --join --as disk --json | cut -d '"' -f 12)
        desk post ops --as disk --thread "$id" roomy"#;
    let bot = desk.background("sh", &["-c", script]);
    wait_until("the bot to wait", || desk.ok(&["status"]).contains("idle"));

    let asked = desk.run(&["ask", "ops", "--join", "--as", "ci", "@disk how full?"]);
    assert_eq!(asked.stderr, "");
    assert_has(&asked.ok(), "roomy");
    assert_eq!(bot.finish().stderr, "");
    assert_has(
        &desk.run(&["post", "ops", "@ci anyone?"]).stderr,
        "wakes nobody",
    );
}

#[test]
fn an_agents_question_starts_no_server_for_a_home_of_its_own_making() {
    let desk = Desk::new();
    desk.shell(
        "export DESK_HOME=h; desk channels create ops
         desk sessions add bot --exec 'touch ran'; desk sessions add me --exec true; desk members add ops bot me",
    )
    .ok();
    for variable in ["CLAUDECODE=1", "DESK_SESSION_ID=me"] {
        desk.shell(&format!(
            "{variable} desk channels ask ops --home h --timeout 1 @bot hi"
        ))
        .fails(3, "no server is running");
    }
    assert!(!desk.path("ran").exists());
}
