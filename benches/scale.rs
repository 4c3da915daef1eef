//! Does a command cost the same in a channel of a million messages as in one of a hundred?

mod support;

use std::process::ExitCode;

use support::{Bench, body, median};

const RUNS: usize = 300;
const MAX_RATIO: f64 = 1.5;
const MAX_MEGABYTES: f64 = 15.0;

fn main() -> ExitCode {
    let (small, large, body) = (Bench::with_messages(100), Bench::with_messages(1_000_000), body());
    let read = ["channels", "read", "ops", "--last", "20"];
    let post = ["channels", "post", "ops", "--as", "ci", &body];
    println!(
        "| Command | 100 messages | 1,000,000 messages | Ratio | Peak memory |\n|---|---|---|---|---|"
    );
    let mut met = true;
    let mut row = |name: &str, args: &[&str]| {
        // Alternating, so that the machine's moods fall on both alike.
        let (few, many): (Vec<_>, Vec<_>) =
            (0..RUNS).map(|_| (small.run(args), large.run(args))).unzip();
        let (few, many, memory) = (median(few), median(many), large.memory(args));
        println!("| {name} | {few:.2} ms | {many:.2} ms | {:.2} | {memory:.1} MB |", many / few);
        met &= many / few <= MAX_RATIO && memory < MAX_MEGABYTES;
    };
    row("`read --last 20`", &read);
    row("`post`, server down", &post);
    for bench in [&small, &large] {
        bench.run(&["serve", "--port", "0", "--detach"]);
    }
    row("`post`, server up", &post);
    for bench in [&small, &large] {
        bench.run(&["serve", "--stop"]);
    }
    if !met {
        eprintln!("missed the goal: a ratio of {MAX_RATIO} at most, in under {MAX_MEGABYTES} MB");
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
