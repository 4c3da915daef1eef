//! How soon `desk chat` shows a channel of a million messages, and what it costs to leave open.

mod support;

use std::process::ExitCode;
use std::time::Duration;

use support::chat::open;
use support::report::Report;
use support::{Bench, median};

const RUNS: usize = 21;
const IDLING: Duration = Duration::from_secs(20);

fn main() -> ExitCode {
    let (bench, mut report) = (Bench::with_messages(1_000_000), Report::default());
    bench.run(&["channels", "post", "ops", "--as", "ci", "Zanzibar"]);
    let _server = bench.serve(&[]);
    report.table(&["`desk chat`, 1,000,000 messages", "desk"]);
    let (first, ..) = open(&bench);
    report.at_most(
        "It opens, all unread",
        first.as_secs_f64() * 1e3,
        100.0,
        "ms",
    );
    report.at_most(
        "It opens again",
        median((0..RUNS).map(|_| open(&bench).0).collect()),
        100.0,
        "ms",
    );
    let (_, chat, _screen) = open(&bench);
    std::thread::sleep(Duration::from_secs(1));
    let before = chat.cpu_seconds();
    std::thread::sleep(IDLING);
    report.at_most(
        "CPU time in 20 idle seconds",
        (chat.cpu_seconds() - before) * 1e3,
        0.0,
        "ms",
    );
    report.at_most("Its memory", chat.megabytes(), 30.0, "MB");
    report.verdict()
}
