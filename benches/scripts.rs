//! How soon a post wakes `wait`, and how long a search takes, beside hcom.

#[allow(dead_code)]
mod support;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use support::{Bench, DESK, body, median, time};

const HCOM: &str = "hcom==0.7.31";
const MESSAGES: u64 = 100_000;
const RUNS: usize = 51;
const WAKE_GOAL_MS: f64 = 5.0;
const SEARCH_GOAL_MS: f64 = 15.0;

/// Long enough for a waiter to have gone to sleep.
const SETTLE: Duration = Duration::from_millis(200);

fn install_hcom() -> PathBuf {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join(HCOM);
    if !prefix.exists() {
        time(
            Command::new("python3")
                .args(["-m", "pip", "install", "-q", HCOM, "--target"])
                .arg(&prefix),
        );
    }
    prefix.join("bin/hcom")
}

/// From the poster's start to the waiter's first line that has the message.
fn wake(mut waiter: Command, mut poster: Command) -> Duration {
    let mut waiter = waiter.stdout(Stdio::piped()).spawn().expect("a waiter");
    let mut lines = BufReader::new(waiter.stdout.take().expect("its output")).lines();
    std::thread::sleep(SETTLE);
    let started = Instant::now();
    let mut poster = poster.spawn().expect("a poster");
    lines
        .find(|line| line.as_ref().is_ok_and(|line| line.contains("green")))
        .expect("the message")
        .expect("text");
    let took = started.elapsed();
    assert!(
        [poster.wait(), waiter.wait()]
            .iter()
            .all(|end| end.as_ref().is_ok_and(|end| end.success()))
    );
    took
}

fn search(mut command: Command) -> Duration {
    let started = Instant::now();
    let output = command.stdout(Stdio::piped()).output().expect("a search");
    let took = started.elapsed();
    assert_eq!(String::from_utf8_lossy(&output.stdout).matches("Zanzibar").count(), 1);
    took
}

fn main() -> ExitCode {
    let (bench, program, body) = (Bench::with_messages(MESSAGES), install_hcom(), body());
    let desk = |args: &[&str]| bench.program(DESK, &[&["channels"], args].concat());
    let hcom = |args: &[&str]| bench.program(&program, args);
    // Keeps hcom from looking for updates.
    let flags = bench.dir.path().join(".hcom/.tmp/flags");
    std::fs::create_dir_all(&flags).expect("a folder");
    for flag in ["update_check", "update_check.attempt"] {
        std::fs::write(flags.join(flag), "").expect("a flag");
    }
    time(&mut hcom(&["start", "--as", "reader"]));
    time(&mut hcom(&["send", "--from", "ci", "@reader", "--", &body]));
    let copies = format!(
        "with recursive n(i) as (select 2 union all select i + 1 from n where i < {MESSAGES}) \
         insert into events (timestamp, type, instance, data) \
         select timestamp, type, instance, data from events, n where type = 'message'"
    );
    let run_sql = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute(sys.argv[2]); db.commit()";
    time(&mut bench.program("python3", &["-c", run_sql, ".hcom/hcom.db", &copies]));
    time(&mut hcom(&["send", "--from", "ci", "@reader", "--", "Zanzibar"]));
    time(&mut desk(&["post", "ops", "--as", "ci", "Zanzibar"]));
    time(&mut hcom(&["start", "--as", "waiter"]));
    time(&mut desk(&["read", "ops", "--unread", "--as", "reader"]));

    let both = |run: &dyn Fn() -> (Duration, Duration)| {
        let (ours, theirs): (Vec<_>, Vec<_>) = (0..RUNS).map(|_| run()).unzip();
        (median(ours), median(theirs))
    };
    let woken = both(&|| {
        let post = desk(&["post", "ops", "--as", "ci", "@reader", &body]);
        let send = hcom(&["send", "--from", "ci", "@waiter", "--", &body]);
        (
            wake(desk(&["wait", "ops", "--as", "reader"]), post),
            wake(hcom(&["listen", "20", "--name", "waiter"]), send),
        )
    });
    let found = both(&|| {
        (
            search(desk(&["search", "zanzibar"])),
            search(hcom(&["events", "--sql", "msg_text LIKE '%zanzibar%'"])),
        )
    });
    println!("| | desk | hcom | Goal |\n|---|---|---|---|");
    let rows = [
        ("A post wakes `wait`", woken, WAKE_GOAL_MS),
        ("`search`, one hit", found, SEARCH_GOAL_MS),
    ];
    for (name, (ours, theirs), goal) in rows {
        println!("| {name} | {ours:.1} ms | {theirs:.1} ms | {goal} ms |");
    }
    if rows.iter().all(|(_, (ours, _), goal)| ours <= goal) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
