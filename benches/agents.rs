//! How long a warm agent takes to answer, beside acpx.

#[path = "../tests/programs/scripted_agent.rs"]
mod scripted_agent;
mod support;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use support::{Bench, median, time};

const ACPX: &str = "acpx@0.19.1";
const ASK_GOAL_MS: f64 = 15.0;
const RELAY_GOAL_MS: f64 = 10.0;

/// With the Node.js that `tests/run` provides.
fn acpx(bench: &Bench, agent: &str) -> impl Fn(&[&str]) -> Command {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/agents");
    let path = format!("{}:/usr/bin:/bin", tools.join("bin").display());
    if !tools.join("bin/acpx").exists() {
        time(
            Command::new("npm")
                .env("PATH", &path)
                .args(["install", "--global", ACPX, "--prefix"])
                .arg(&tools),
        );
    }
    move |args| {
        let mut command = bench.program(tools.join("bin/acpx"), &["--agent", agent]);
        command.env("PATH", &path).args(args);
        command
    }
}

/// From one agent's prompt to the next one's. The first answers at once, so that is an upper bound
/// on the time from its last word.
fn relay(bench: &Bench) -> f64 {
    let script = serde_json::json!({"rules": [["start", [{"say": "@second over to you"}]]]});
    std::fs::write(bench.dir.path().join("script.json"), script.to_string()).expect("the script");
    let ta = |args: &[&str]| time(&mut bench.program(&*support::TA, args));
    ta(&["agent", "create", "second", "--provider", "instant"]);
    ta(&["channel", "create", "ops", "bot", "second"]);
    (0..100).for_each(|_| _ = ta(&["channel", "post", "ops", "start"]));
    let log =
        std::fs::read_to_string(bench.dir.path().join("received.jsonl")).expect("the agent's log");
    let jobs = log.lines().filter(|line| line.contains("Answer this"));
    let times: Vec<u64> = jobs
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok()?["at"].as_u64())
        .collect();
    median(
        times
            .chunks(2)
            .map(|pair| Duration::from_micros(pair[1] - pair[0]))
            .collect(),
    )
}

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == "--be-the-agent") {
        scripted_agent::main();
        return ExitCode::SUCCESS;
    }
    let (bench, this) = (Bench::new(), std::env::current_exe().expect("our own path"));
    let settings =
        serde_json::json!({"agents": {"instant": {"command": this, "args": ["--be-the-agent"]}}});
    std::fs::write(bench.dir.path().join("settings.json"), settings.to_string()).expect("settings");
    let ta = |args: &[&str]| time(&mut bench.program(&*support::TA, args));
    ta(&["agent", "create", "bot", "--provider", "instant"]);
    let ask = || ta(&["agent", "ask", "bot", "hello"]);
    let cold = median((0..100).map(|_| ask()).collect());
    ta(&["serve", "--port", "0", "--detach"]);
    let warm = median((0..300).map(|_| ask()).collect());
    let relay = relay(&bench);
    ta(&["serve", "--stop"]);

    let agent = format!("{} --be-the-agent", this.display());
    let acpx = acpx(&bench, &agent);
    time(&mut acpx(&["sessions", "new"]));
    let peer = median(
        (0..11)
            .map(|_| time(&mut acpx(&["prompt", "hello"])))
            .collect(),
    );
    time(&mut acpx(&["sessions", "close"]));

    println!("| Command | Time |\n|---|---|");
    println!(
        "| `ta agent ask`, warm | {warm:.1} ms |\n| `ta agent ask`, no server | {cold:.1} ms |"
    );
    println!("| `acpx prompt`, warm | {peer:.0} ms |");
    println!("| A relay from one agent to the next | {relay:.1} ms |");
    if warm <= ASK_GOAL_MS && relay <= RELAY_GOAL_MS {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
