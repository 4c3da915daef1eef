//! Bare git, and mergetrain, each landing an edit from a worktree of a repository of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use super::{Bench, body, output, time};

const FILES: usize = 10_000;
const MERGETRAIN: &str = "mergetrain==3.7.1";
const MERGETRAIN_FILE: &str = "version: 2
project:
  name: shop
gates:
  - name: tests
    run: 'true'
";

pub fn write(bench: &Bench, relative: &str, text: &str) {
    let path = bench.path(relative);
    std::fs::create_dir_all(path.parent().expect("a folder")).expect("a folder");
    std::fs::write(path, text).expect("a file");
}

fn git(bench: &Bench, dir: &str, arguments: &[&str]) -> Duration {
    time(bench.program("git", arguments).current_dir(bench.path(dir)))
}

/// Makes the repository `shop`, which has 10,000 files and this one.
pub fn repository(name: &str, text: &str) -> Bench {
    let bench = Bench::new();
    for number in 0..FILES {
        let path = format!("shop/part{}/file{number}.txt", number % 200);
        write(&bench, &path, &format!("{number}\n{}\n", body().repeat(10)));
    }
    write(&bench, &format!("shop/{name}"), text);
    write(
        &bench,
        ".gitconfig",
        "[user]\nname = u\nemail = u@u\n[gc]\nauto = 0\n",
    );
    git(&bench, "shop", &["init", "-q", "-b", "main"]);
    git(&bench, "shop", &["add", "."]);
    git(&bench, "shop", &["commit", "-qm", "Start"]);
    git(&bench, "shop", &["gc", "-q"]);
    bench
}

pub fn edit(bench: &Bench, worktree: &str, number: usize) {
    write(
        bench,
        &format!("{worktree}/part{number}/file{number}.txt"),
        "edited\n",
    );
}

fn edit_and_commit(bench: &Bench, number: usize) -> Duration {
    edit(bench, "work", number);
    git(bench, "work", &["add", "-A"]) + git(bench, "work", &["commit", "-qm", "Edited"])
}

pub struct BareGit(Bench);

impl BareGit {
    pub fn new() -> Self {
        let bench = repository("README", "");
        git(
            &bench,
            "shop",
            &["worktree", "add", "-q", "../work", "-b", "work"],
        );
        Self(bench)
    }

    pub fn land(&self, number: usize) -> Duration {
        edit_and_commit(&self.0, number)
            + git(&self.0, "shop", &["merge", "-q", "--ff-only", "work"])
    }
}

pub struct Mergetrain {
    bench: Bench,
    program: PathBuf,
}

impl Mergetrain {
    pub fn new() -> Self {
        let venv = Path::new(env!("CARGO_TARGET_TMPDIR")).join(MERGETRAIN);
        let program = venv.join("bin/mergetrain");
        if !program.exists() {
            time(Command::new("python3").args(["-m", "venv"]).arg(&venv));
            time(Command::new(venv.join("bin/pip")).args(["install", "-q", MERGETRAIN]));
        }

        let bench = repository(".mergetrain.yaml", MERGETRAIN_FILE);
        write(&bench, "shop/.git/info/exclude", ".mergetrain/\n");
        let origin = bench.path("origin.git").display().to_string();
        git(&bench, "shop", &["clone", "-q", "--bare", ".", &origin]);
        git(&bench, "shop", &["remote", "add", "origin", &origin]);
        git(&bench, "shop", &["fetch", "-q"]);
        git(
            &bench,
            "shop",
            &["worktree", "add", "-q", "--detach", "../work"],
        );
        Self { bench, program }
    }

    fn run(&self, arguments: &[&str]) -> String {
        let mut command = self.bench.program(&self.program, arguments);
        command.current_dir(self.bench.path("shop"));
        output(command).1
    }

    pub fn land(&self, number: usize) -> Duration {
        let branch = format!("t{number}");
        git(
            &self.bench,
            "work",
            &["switch", "-qc", &branch, "origin/main"],
        );
        let worktree = self.bench.path("work").display().to_string();

        let started = Instant::now();
        edit_and_commit(&self.bench, number);
        self.run(&[
            "enqueue",
            "--task",
            &branch,
            "--branch",
            &branch,
            "--worktree",
            &worktree,
        ]);
        let plan: serde_json::Value =
            serde_json::from_str(&self.run(&["deploy", "--json"])).expect("a plan");
        let plan = plan["deploy_plan_sha"].as_str().expect("the plan's hash");
        self.run(&["deploy", "--expected-plan", plan]);
        started.elapsed()
    }
}
