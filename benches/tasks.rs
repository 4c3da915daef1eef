//! A board with 10,000 tasks, beside a post, Taskwarrior and Backlog.md.

#[path = "../tests/programs/scripted_agent.rs"]
mod scripted_agent;
mod support;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use serde_json::{Value, json};
use support::report::Report;
use support::{Bench, DESK, TA, body, median, output, printing, time};

/// The second half each come after one of the first half.
const TASKS: usize = 10_000;
const RUNS: usize = 101;
const PEER_RUNS: usize = 3;
const BACKLOG: &str = "backlog.md@1.52.0";

/// For `add`, `take`, `done` and the ready list, in milliseconds.
type Times = [f64; 4];

fn title(number: usize) -> String {
    format!("Make part {number} of the checkout work")
}

fn dependency(number: usize) -> Option<usize> {
    number.checked_sub(TASKS / 2).filter(|earlier| *earlier > 0)
}

fn medians<const N: usize>(runs: Vec<[Duration; N]>) -> [f64; N] {
    std::array::from_fn(|at| median(runs.iter().map(|run| run[at]).collect()))
}

fn tasks(bench: &Bench, verb: &str, args: &[&str]) -> Command {
    bench.program(&*DESK, &[&["tasks", verb, "ops"], args].concat())
}

fn board() -> Bench {
    let bench = Bench::new();
    bench.run(&["channels", "create", "ops"]);
    bench.run(&["members", "add", "ops", "ci"]);
    for number in 1..=TASKS {
        let mut add = tasks(&bench, "add", &[&title(number), "--brief", &body()]);
        time(add.args(dependency(number).map(|earlier| format!("--after=t{earlier}"))));
    }
    bench
}

/// Also returns the time of a post.
fn ours(bench: &Bench) -> (Times, f64) {
    let run = |_| {
        [
            time(&mut tasks(bench, "add", &[&title(0), "--after", "t4000"])),
            time(&mut tasks(bench, "take", &["--as", "ci"])),
            time(&mut tasks(bench, "done", &["--as", "ci", &body()])),
            time(&mut bench.channels(&["post", "ops", "--as", "ci", &body()])),
        ]
    };
    let [add, take, done, post] = medians((0..RUNS).map(run).collect());
    let ready = || printing(tasks(bench, "list", &["--ready"]), "\topen\t", TASKS / 2);
    (
        [
            add,
            take,
            done,
            median((0..RUNS).map(|_| ready()).collect()),
        ],
        post,
    )
}

/// From the event that makes a task ready until an idle headless agent has its prompt.
fn hand_out(bench: &Bench) -> f64 {
    let this = std::env::current_exe().expect("our own path");
    let settings = json!({"agents": {"instant": {"command": this, "args": ["--be-the-agent"]}}});
    std::fs::write(bench.path("settings.json"), settings.to_string()).expect("settings");
    let script =
        json!({"rules": [["Timed", [{"shell": format!("{} tasks done ops --as bot ok", *DESK)}]]]});
    std::fs::write(bench.path("script.json"), script.to_string()).expect("a script");
    time(&mut bench.program(&*TA, &["agent", "create", "bot", "--provider", "instant"]));
    // A supervisor is handed only the tasks that are for it, and so stays idle beside the ready ones.
    bench.run(&["members", "add", "ops", "bot", "--supervisor"]);
    let _server = bench.serve(&[]).settle();
    let add = |args: &[&str]| output(tasks(bench, "add", args)).1.trim().to_owned();
    let run = |_| {
        let first = add(&["Before"]);
        let timed = add(&["Timed", "--for", "bot", "--after", &first]);
        time(&mut tasks(bench, "take", &[&first, "--as", "ci"]));
        std::thread::sleep(Duration::from_millis(50));
        let done = output(tasks(bench, "done", &["--as", "ci", "--json", "ok"])).1;
        let done: Value = serde_json::from_str(&done).expect("JSON");
        std::thread::sleep(Duration::from_millis(50));
        time(&mut tasks(bench, "wait", &[&timed, "--timeout", "10"]));
        let received =
            std::fs::read_to_string(bench.path("received.jsonl")).expect("the agent's log");
        let prompt = received
            .lines()
            .rfind(|line| line.contains(&format!("Task {timed} is yours")));
        let prompt: Value = serde_json::from_str(prompt.expect("a prompt")).expect("JSON");
        let ready: jiff::Timestamp = done["since"]
            .as_str()
            .and_then(|it| it.parse().ok())
            .expect("a time");
        Duration::from_micros(
            prompt["at"].as_u64().expect("a time") - ready.as_microsecond() as u64,
        )
    };
    median((0..RUNS).map(run).collect())
}

fn taskwarrior() -> Times {
    let bench = Bench::new();
    std::fs::write(bench.path(".taskrc"), "confirmation=off\nverbose=nothing\n")
        .expect("its settings");
    std::fs::create_dir(bench.path(".task")).expect("its folder");
    let uuid = |number: usize| format!("00000000-0000-4000-8000-{number:012}");
    let line = |number| {
        let after = dependency(number)
            .map(|it| format!(" depends:\"{}\"", uuid(it)))
            .unwrap_or_default();
        format!(
            "[description:\"{}\" entry:\"1700000000\" status:\"pending\" uuid:\"{}\"{after}]\n",
            title(number),
            uuid(number)
        )
    };
    std::fs::write(
        bench.path(".task/pending.data"),
        String::from_iter((1..=TASKS).map(line)),
    )
    .expect("its tasks");
    let task = |args: &[&str]| bench.program("task", args);
    let run = |number| {
        [
            time(&mut task(&[
                "add",
                &title(0),
                &format!("depends:{}", uuid(4000)),
            ])),
            time(&mut task(&[&uuid(number), "start"])),
            time(&mut task(&[&uuid(number), "done"])),
            printing(task(&["ready"]), "checkout", TASKS / 2),
        ]
    };
    medians((1..=PEER_RUNS).map(run).collect())
}

/// It has no list of ready tasks, so the last time is for all that are to do.
fn backlog() -> Times {
    let (bench, prefix) = (
        Bench::new(),
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(BACKLOG),
    );
    let path = format!(
        "{}/target/agents/bin:/usr/bin:/bin",
        env!("CARGO_MANIFEST_DIR")
    );
    if !prefix.exists() {
        time(
            Command::new("npm")
                .args(["install", "--silent", "--global", BACKLOG, "--prefix"])
                .arg(&prefix),
        );
    }
    let backlog = |args: &[&str]| {
        let mut command = bench.program(prefix.join("bin/backlog"), args);
        command.env("PATH", &path);
        command
    };
    time(&mut bench.program("git", &["init", "-q"]));
    time(&mut backlog(&[
        "init",
        "shop",
        "--defaults",
        "--integration-mode",
        "none",
        "--check-branches",
        "false",
    ]));
    for number in 1..=TASKS {
        let after = dependency(number)
            .map(|earlier| format!("TASK-{earlier}"))
            .unwrap_or_default();
        let text = format!(
            "---\nid: TASK-{number}\ntitle: {}\nstatus: To Do\nassignee: []\ncreated_date: '2026-01-01'\n\
             labels: []\ndependencies: [{after}]\n---\n\n{}\n",
            title(number),
            body()
        );
        std::fs::write(
            bench.path(&format!("backlog/tasks/task-{number} - part.md")),
            text,
        )
        .expect("a task");
    }
    let run = |number: usize| {
        [
            time(&mut backlog(&[
                "task",
                "create",
                &title(0),
                "--dep",
                "TASK-4000",
            ])),
            time(&mut backlog(&[
                "task",
                "edit",
                &number.to_string(),
                "-s",
                "In Progress",
                "-a",
                "ci",
            ])),
            time(&mut backlog(&[
                "task",
                "edit",
                &number.to_string(),
                "-s",
                "Done",
            ])),
            time(&mut backlog(&["task", "list", "--plain", "-s", "To Do"])),
        ]
    };
    medians((1..=PEER_RUNS).map(run).collect())
}

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == "--be-the-agent") {
        scripted_agent::main();
        return ExitCode::SUCCESS;
    }
    let (bench, mut report) = (board(), Report::default());
    let ((ours, post), handed) = (ours(&bench), hand_out(&bench));
    let (warrior, backlog) = (taskwarrior(), backlog());
    report.table(&["Milliseconds", "desk", "Taskwarrior", "Backlog.md"]);
    for (at, name) in ["`add`", "`take`", "`done`", "The ready list"]
        .into_iter()
        .enumerate()
    {
        let (goal, limit) = if at < 3 {
            (format!("2 posts of {post:.2}"), 2.0 * post)
        } else {
            ("20".into(), 20.0)
        };
        report.row(
            format!(
                "{name} | {:.2} | {:.0} | {:.0}",
                ours[at], warrior[at], backlog[at]
            ),
            goal,
            ours[at] <= limit,
        );
    }
    report.row(
        format!("From ready to an agent's prompt | {handed:.2} | |"),
        10,
        handed <= 10.0,
    );
    report.verdict()
}
