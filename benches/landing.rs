//! Landing and `desk up`, in a repository of 10,000 files.

mod support;

use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use support::report::Report;
use support::{Bench, DESK, Running, body, median, output, time};

const FILES: usize = 10_000;
const RUNS: usize = 21;
const TOGETHER: usize = 8;

/// The check only counts its runs, and waits while there is a file called `hold`.
const TEAM: &str =
    "check = 'echo >> ../../out/runs; while [ -e ../../out/hold ]; do sleep 0.01; done'
writable = ['OUT']
[agents.lead]
command = 'true'
[agents.coder]
command = 'true'
count = 3";

struct Shop(Bench);

impl Shop {
    fn new() -> Self {
        let shop = Self(Bench::new());
        for number in 0..FILES {
            shop.write(
                &format!("shop/part{}/file{number}.txt", number % 200),
                &format!("{number}\n{}\n", body().repeat(10)),
            );
        }
        shop.write("out/runs", "");
        shop.write(
            "shop/desk.toml",
            &TEAM.replace("OUT", &shop.0.path("out").to_string_lossy()),
        );
        for arguments in [
            &["init", "-q"][..],
            &["add", "."],
            &[
                "-c",
                "user.name=u",
                "-c",
                "user.email=u@u",
                "commit",
                "-qm",
                "Start",
            ],
        ] {
            time(&mut shop.program("git", arguments));
        }
        shop
    }

    fn write(&self, relative: &str, text: &str) {
        let path = self.0.path(relative);
        std::fs::create_dir_all(path.parent().expect("a folder"))
            .and_then(|()| std::fs::write(path, text))
            .expect("a file");
    }

    fn program(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = self.0.program(program, arguments);
        command
            .current_dir(self.0.path("shop"))
            .env("DESK_HOME", self.0.path("home"));
        command
    }

    fn desk(&self, arguments: &[&str]) -> Duration {
        time(&mut self.program(&DESK, arguments))
    }

    /// Has a member take a new task, and edit a file. Returns how long its worktree took.
    fn begin(&self, member: &str, number: usize) -> Duration {
        let id = output(self.program(&DESK, &["tasks", "add", "--for", member, "Edit"])).1;
        let taken = self.desk(&["tasks", "take", id.trim(), "--as", member]);
        self.write(
            &format!("shop.desk/{member}/part{number}/file{number}.txt"),
            "edited\n",
        );
        taken
    }

    fn checks(&self) -> usize {
        std::fs::read(self.0.path("out/runs"))
            .expect("the count")
            .len()
    }
}

fn main() -> ExitCode {
    let (shop, mut report) = (Shop::new(), Report::default());
    let mut serve = shop.program(&DESK, &["serve", "--port", "0"]);
    let mut server = Running(serve.stdout(Stdio::piped()).spawn().expect("a server"));
    BufReader::new(server.0.stdout.take().expect("its output"))
        .lines()
        .next();
    shop.desk(&["up", "--yes"]);
    let again = median((0..RUNS).map(|_| shop.desk(&["up"])).collect());
    let members = Vec::from_iter((0..TOGETHER).map(|number| format!("m{number}")));
    members
        .iter()
        .for_each(|member| _ = shop.desk(&["members", "add", "shop", member]));
    let land = |number| {
        (
            shop.begin("m0", number),
            shop.desk(&["tasks", "done", "--as", "m0", "--wait", "Edited"]),
        )
    };
    let (taken, landed): (Vec<_>, Vec<_>) = (0..RUNS).map(land).unzip();

    (RUNS..)
        .zip(&members)
        .for_each(|(number, member)| _ = shop.begin(member, number));
    let before = shop.checks();
    shop.write("out/hold", "");
    members
        .iter()
        .for_each(|member| _ = shop.desk(&["tasks", "done", "--as", member, "Edited"]));
    // This stands for a check that takes five seconds.
    std::thread::sleep(Duration::from_secs(5));
    std::fs::remove_file(shop.0.path("out/hold")).expect("the hold");
    shop.desk(&["tasks", "wait"]);

    report.table(&["With 10,000 files", "desk"]);
    report.at_most(
        "From `done` to landed, with a check that takes no time",
        median(landed),
        1000.0,
        "ms",
    );
    report.at_most(
        "`take`, until the worktree is ready",
        median(taken),
        1000.0,
        "ms",
    );
    let checks = shop.checks() - before;
    report.row(
        format!("Checks for eight tasks that wait together | {checks}"),
        2,
        checks <= 2,
    );
    report.at_most("A second `desk up`", again, 1000.0, "ms");
    report.verdict()
}
