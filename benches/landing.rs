//! Landing and `desk up`, in a repository of 10,000 files.

mod support;

use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use support::landing_peers::{self, BareGit, Mergetrain};
use support::report::Report;
use support::{Bench, DESK, Running, median, output, time};

const RUNS: usize = 21;
/// A run of mergetrain takes seconds.
const MERGETRAIN_RUNS: usize = 5;
const TOGETHER: usize = 8;

/// The check only counts its runs, and waits while there is a file called `hold`.
const TEAM: &str =
    "check = 'echo >> ../../out/runs; while [ -e ../../out/hold ]; do sleep 0.01; done'
target = 'main'
writable = ['~/out']
[agents.lead]
command = 'true'
[agents.coder]
command = 'true'
count = 3";

struct Shop(Bench);

impl Shop {
    fn new() -> Self {
        let shop = Self(landing_peers::repository("desk.toml", TEAM));
        shop.write("out/runs", "");
        shop
    }

    fn write(&self, relative: &str, text: &str) {
        landing_peers::write(&self.0, relative, text);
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
        landing_peers::edit(&self.0, &format!("shop.desk/{member}"), number);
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
    let git = BareGit::new();
    let mut taken = Vec::new();
    let mut landed = Vec::new();
    let mut by_git = Vec::new();
    for number in 0..RUNS {
        taken.push(shop.begin("m0", number));
        // The lead follows the last landing, and the last task is tidied away, in the background.
        std::thread::sleep(Duration::from_millis(300));
        by_git.push(git.land(number));
        landed.push(shop.desk(&["tasks", "done", "--as", "m0", "--wait", "Edited"]));
    }
    let mergetrain = Mergetrain::new();
    let by_mergetrain = median(
        (0..MERGETRAIN_RUNS)
            .map(|number| mergetrain.land(number))
            .collect(),
    );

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
    let landed = median(landed);
    let by_git = median(by_git);
    let name = "From `done` to landed, with a check that takes no time";
    report.at_most(name, landed, 1000.0, "ms");
    let name = format!("That, against git's add, commit and fast-forward ({by_git:.0} ms)");
    report.at_most(&name, landed / by_git, 1.5, "times");
    let name = format!("That, against mergetrain ({by_mergetrain:.0} ms)");
    report.at_most(&name, landed / by_mergetrain, 0.1, "times");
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
