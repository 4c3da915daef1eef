//! What a long backlog does to the cost of a job, and what many sessions do to `desk status`.

#[path = "../tests/programs/scripted_agent.rs"]
mod scripted_agent;
mod support;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use support::report::Report;
use support::{Bench, DESK, TA, median, output, printing, time};

/// So many jobs are timed, while the rest of the backlog waits behind them.
const TIMED_JOBS: usize = 300;
const RUNS: usize = 3;
const SESSIONS: usize = 100;

fn with_provider() -> Bench {
    let (bench, this) = (Bench::new(), std::env::current_exe().expect("our own path"));
    let settings =
        serde_json::json!({"agents": {"instant": {"command": this, "args": ["--be-the-agent"]}}});
    std::fs::write(bench.path("settings.json"), settings.to_string()).expect("settings");
    bench
}

fn ta(bench: &Bench, args: &[&str]) {
    time(&mut bench.program(&*TA, args));
}

/// When each job's prompt reached the agent, in microseconds.
fn prompts(bench: &Bench) -> Vec<u64> {
    let log = std::fs::read_to_string(bench.path("received.jsonl")).unwrap_or_default();
    let jobs = log.lines().filter(|line| line.contains("Answer this"));
    jobs.filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok()?["at"].as_u64())
        .collect()
}

fn wait_until(is_done: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "the jobs have not been done"
        );
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// The median time from one job's prompt to the next, with at least `waiting` jobs in the queue.
fn job_ms(waiting: usize) -> f64 {
    let bench = with_provider();
    ta(&bench, &["agent", "create", "bot", "--provider", "instant"]);
    ta(&bench, &["channel", "create", "ops", "bot"]);
    let server = bench.serve(&[]);
    bench.run(&["stop", "bot"]);
    let (mut connection, jobs) = (bench.connect(&server.url), waiting + TIMED_JOBS);
    (0..jobs).for_each(|number| connection.post("ops", &format!("job {number}")));
    let status = || output(bench.program(&*DESK, &["engine", "status", "--json"])).1;
    wait_until(|| status().contains(&format!("\"queued\":{jobs}")));
    bench.run(&["resume", "bot"]);
    wait_until(|| prompts(&bench).len() > TIMED_JOBS);
    let times = prompts(&bench);
    let gaps = times[..TIMED_JOBS]
        .windows(2)
        .map(|pair| Duration::from_micros(pair[1] - pair[0]));
    median(gaps.collect())
}

/// A third each are headless agents that have worked today, terminals, and commands.
fn status_ms() -> f64 {
    let bench = with_provider();
    bench.run(&["channels", "create", "ops"]);
    let socket = bench.path("tmux").display().to_string();
    let tmux = |args: &[&str]| output(bench.program("tmux", &[&["-S", &socket], args].concat())).1;
    let _server = bench.serve(&[]);
    for number in 0..SESSIONS {
        let name = &format!("member{number}");
        match number % 3 {
            0 => {
                ta(&bench, &["agent", "create", name, "--provider", "instant"]);
                ta(&bench, &["agent", "ask", name, "hello"]);
            }
            1 => {
                let pane = tmux(&["new-session", "-dP", "-F", "#{pane_id}", "cat"]);
                bench.run(&[
                    "sessions",
                    "add",
                    name,
                    "--tmux",
                    pane.trim(),
                    "--socket",
                    &socket,
                ]);
            }
            _ => drop(bench.run(&["sessions", "add", name, "--exec", "true"])),
        }
        bench.run(&["members", "add", "ops", name]);
    }
    let status = || printing(bench.program(&*DESK, &["status"]), "member", SESSIONS);
    let took = median((0..100).map(|_| status()).collect());
    tmux(&["kill-server"]);
    took
}

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == "--be-the-agent") {
        scripted_agent::main();
        return ExitCode::SUCCESS;
    }
    let mut report = Report::default();
    let runs: Vec<_> = (0..RUNS).map(|_| [100, 10_000].map(job_ms)).collect();
    let middle = |at: usize| {
        median(
            runs.iter()
                .map(|run| Duration::from_secs_f64(run[at] / 1e3))
                .collect(),
        )
    };
    let (short, long) = (middle(0), middle(1));
    report.table(&["What", "Measured"]);
    let cells = format!("A job, with 100 and with 10,000 waiting | {short:.2} and {long:.2} ms");
    report.row(cells, "1.5 times", long <= 1.5 * short);
    report.at_most("`desk status`, 100 sessions", status_ms(), 20.0, "ms");
    report.verdict()
}
