//! What a channel's threads cost a reader. It runs last, since deleting them slows the disk for minutes.

mod support;

use support::{Bench, median};

const RUNS: usize = 31;

fn main() {
    println!("\n| Threads in the channel | `read --unread` |\n|---|---|");
    for threads in [100, 1_000, 10_000] {
        let home = Bench::new();
        home.run(&["channels", "create", "ops"]);
        home.add_threads("ops", threads);
        home.run(&["members", "add", "ops", "ci", "reader"]);
        home.run(&["channels", "read", "ops", "--unread", "--as", "reader"]);
        let took = median((0..RUNS).map(|_| home.read_unread()).collect());
        println!("| {threads} | {took:.1} ms |");
    }
}
