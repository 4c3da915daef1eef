//! How long a warm agent takes to answer, beside acpx.

#[path = "../tests/programs/scripted_agent.rs"]
mod scripted_agent;
#[expect(dead_code, reason = "each benchmark uses a part of it")]
mod support;

use std::path::Path;
use std::process::{Command, ExitCode};

use support::{Bench, median, time};

const TA: &str = env!("CARGO_BIN_EXE_ta");
const ACPX: &str = "acpx@0.19.1";
const GOAL_MS: f64 = 15.0;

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

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == "--be-the-agent") {
        scripted_agent::main();
        return ExitCode::SUCCESS;
    }
    let (bench, this) = (Bench::new(), std::env::current_exe().expect("our own path"));
    let settings =
        serde_json::json!({"agents": {"instant": {"command": this, "args": ["--be-the-agent"]}}});
    std::fs::write(bench.dir.path().join("settings.json"), settings.to_string()).expect("settings");
    let ta = |args: &[&str]| time(&mut bench.program(TA, args));
    ta(&["agent", "create", "bot", "--provider", "instant"]);
    let ask = || ta(&["agent", "ask", "bot", "hello"]);
    let cold = median((0..100).map(|_| ask()).collect());
    ta(&["serve", "--port", "0", "--detach"]);
    let warm = median((0..300).map(|_| ask()).collect());
    ta(&["serve", "--stop"]);

    let agent = format!("{} --be-the-agent", this.display());
    let acpx = acpx(&bench, &agent);
    time(&mut acpx(&["sessions", "new"]));
    let peer = median((0..11).map(|_| time(&mut acpx(&["prompt", "hello"]))).collect());
    time(&mut acpx(&["sessions", "close"]));

    println!("| Command | Time |\n|---|---|");
    println!(
        "| `ta agent ask`, warm | {warm:.1} ms |\n| `ta agent ask`, no server | {cold:.1} ms |"
    );
    println!("| `acpx prompt`, warm | {peer:.0} ms |");
    if warm <= GOAL_MS { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
