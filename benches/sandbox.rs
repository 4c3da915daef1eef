//! What it costs a command to enter a team's sandbox.

mod support;

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, ExitCode, Stdio};

use support::report::Report;
use support::{Bench, DESK, Running, median, time};

const RUNS: usize = 201;
const TEAM: &str = "check = 'true'\n[agents.coder]\nterminal = ['PROGRAM']";

/// desk writes the wrapper for a program of this name. It need not do anything.
const PROGRAM: &str = "#!/bin/sh\n[ \"$1\" = --version ] || exec sleep 600";

fn program(bench: &Bench, folder: &str, name: &str, arguments: &[&str]) -> Command {
    let mut command = bench.program(name, arguments);
    command
        .current_dir(bench.path(folder))
        .env("DESK_HOME", bench.path("home"));
    command.env("TMUX_TMPDIR", bench.path(""));
    command
}

fn make_repository(bench: &Bench) -> std::io::Result<()> {
    let agent = bench.path("claude");
    std::fs::write(&agent, PROGRAM)?;
    std::fs::set_permissions(&agent, PermissionsExt::from_mode(0o755))?;
    std::fs::create_dir(bench.path("shop"))?;
    std::fs::write(
        bench.path("shop/desk.toml"),
        TEAM.replace("PROGRAM", &agent.to_string_lossy()),
    )?;
    let script =
        "git init -q && git add . && git -c user.name=u -c user.email=u@u commit -qm Start";
    time(&mut program(bench, "shop", "sh", &["-c", script]));
    Ok(())
}

fn main() -> ExitCode {
    let bench = Bench::new();
    make_repository(&bench).expect("a repository");
    let mut serve = program(&bench, "shop", &DESK, &["serve", "--port", "0"]);
    let mut server = Running(serve.stdout(Stdio::piped()).spawn().expect("a server"));
    BufReader::new(server.0.stdout.take().expect("its output"))
        .lines()
        .next();
    time(&mut program(&bench, "shop", &DESK, &["up", "--yes"]));

    let wrapper = bench.path("home/teams/shop/sandboxes/coder/shell/bash");
    let run = |name: &str, arguments: &[&str]| {
        time(&mut program(&bench, "shop.desk/coder", name, arguments))
    };
    let mut plain = Vec::new();
    let mut entered = Vec::new();
    let mut fresh = Vec::new();
    for _ in 0..RUNS {
        plain.push(run("bash", &["-c", "true"]));
        entered.push(run(&wrapper.to_string_lossy(), &["-c", "true"]));
        fresh.push(run(&DESK, &["sandbox", "--", "bash", "-c", "true"]));
    }
    time(&mut program(&bench, "shop", &DESK, &["down"]));

    let plain = median(plain);
    let mut report = Report::default();
    report.table(&["Added to `bash -c true`", "desk"]);
    report.at_most(
        "An agent's command, in its running sandbox",
        median(entered) - plain,
        10.0,
        "ms",
    );
    report.at_most(
        "`desk sandbox`, which makes and ends a sandbox",
        median(fresh) - plain,
        100.0,
        "ms",
    );
    report.verdict()
}
