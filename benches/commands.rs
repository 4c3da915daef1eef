//! Whole commands at three sizes of channel, beside hcom and the floor.

mod support;

use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use support::hcom::Hcom;
use support::report::Report;
use support::{Bench, body, id, median, memory, output, printing, time};

const SIZES: [u64; 3] = [100, 100_000, 1_000_000];
const RUNS: usize = 101;
const SLOW_RUNS: usize = 31;
const MAX_GROWTH: f64 = 1.5;

/// Long enough for a waiter to have gone to sleep.
const SETTLE: Duration = Duration::from_millis(100);

type Timed<'a> = &'a dyn Fn() -> Duration;

/// Medians. The contenders take turns, so that the machine's moods fall on all alike.
fn race(runs: usize, contenders: &[Timed<'_>]) -> Vec<f64> {
    let mut times = vec![Vec::new(); contenders.len()];
    for _ in 0..runs {
        times
            .iter_mut()
            .zip(contenders)
            .for_each(|(times, run)| times.push(run()));
    }
    times.into_iter().map(median).collect()
}

enum Goal<'a> {
    OfHcom(f64),
    /// And that share of hcom.
    OfFloor(f64, Timed<'a>, f64),
    TwiceAPost,
    Milliseconds(f64),
}

struct Table {
    homes: [Bench; 3],
    report: Report,
    runs: usize,
    may_grow: bool,
}

impl Table {
    fn row(
        &mut self,
        name: &str,
        ours: impl Fn(&Bench) -> Duration,
        hcom: Option<Timed<'_>>,
        goal: Goal<'_>,
    ) {
        let [small, medium, large] = self.homes.each_ref().map(|home| || ours(home));
        let (root_post, nothing) = (|| time(&mut post(&self.homes[1], &[])), || Duration::ZERO);
        let yardstick: Timed<'_> = match goal {
            Goal::OfFloor(_, floor, _) => floor,
            Goal::TwiceAPost => &root_post,
            _ => &nothing,
        };
        let times = race(
            self.runs,
            &[&small, &medium, &large, hcom.unwrap_or(&nothing), yardstick],
        );
        let [small, medium, large, peer, yardstick] = times[..] else {
            unreachable!()
        };
        let (text, limit) = match goal {
            Goal::OfHcom(share) => (format!("{share} of hcom"), share * peer),
            Goal::OfFloor(times, _, share) => (
                format!("{times} floors of {yardstick:.2}; {share} of hcom"),
                (times * yardstick).min(share * peer),
            ),
            Goal::TwiceAPost => (format!("2 posts of {yardstick:.2}"), 2.0 * yardstick),
            Goal::Milliseconds(limit) => (limit.to_string(), limit),
        };
        let peer = hcom.map(|_| format!("{peer:.2}")).unwrap_or_default();
        let is_met = medium <= limit && (self.may_grow || large <= MAX_GROWTH * small);
        self.report.row(
            format!("{name} | {small:.2} | {medium:.2} | {large:.2} | {peer}"),
            text,
            is_met,
        );
    }
}

fn post(home: &Bench, more: &[&str]) -> Command {
    home.channels(&[&["post", "ops", "--as", "ci"], more, &[&body()]].concat())
}

fn posted(home: &Bench, more: &[&str]) -> String {
    output(post(home, more)).1.trim().to_owned()
}

/// From the poster's start to the waiter's first line that has the message.
fn wake(mut waiter: Command, mut poster: Command) -> Duration {
    let mut waiter = waiter.stdout(Stdio::piped()).spawn().expect("a waiter");
    let mut lines = BufReader::new(waiter.stdout.take().expect("its output")).lines();
    std::thread::sleep(SETTLE);
    let started = Instant::now();
    let mut poster = poster.spawn().expect("a poster");
    assert!(lines.any(|line| line.is_ok_and(|line| line.contains("green"))));
    let took = started.elapsed();
    assert!(
        [poster.wait(), waiter.wait()]
            .iter()
            .flatten()
            .filter(|end| end.success())
            .count()
            == 2
    );
    took
}

fn reads(table: &mut Table, hcom: &Hcom) {
    let events = || {
        printing(
            hcom.command(&["events", "--type", "message", "--last", "20"]),
            "green",
            20,
        )
    };
    let last =
        |home: &Bench| printing(home.channels(&["read", "ops", "--last", "20"]), "green", 20);
    let one = |home: &Bench, id: &str| {
        printing(home.channels(&["read", "ops", "--message", id]), "green", 1)
    };
    let list = |home: &Bench| printing(home.channels(&["list"]), "#ops", 1);
    let listen = || {
        time(&mut hcom.send("@reader", &body()));
        printing(
            hcom.command(&["listen", "20", "--name", "reader"]),
            "green",
            1,
        )
    };
    let agents = || time(&mut hcom.command(&["list"]));
    table.row(
        "`read --unread`, one message",
        Bench::read_unread,
        Some(&listen),
        Goal::OfHcom(0.3),
    );
    table.row("`read --limit 20`", last, Some(&events), Goal::OfHcom(0.33));
    table.row(
        "`read --message`, recent",
        |home| one(home, &posted(home, &[])),
        Some(&events),
        Goal::OfHcom(0.5),
    );
    table.row(
        "`read --message`, the 50th",
        |home| one(home, &id(50)),
        Some(&events),
        Goal::OfHcom(0.5),
    );
    table.row("`list`", list, Some(&agents), Goal::OfHcom(0.5));
}

fn slow_rows(table: &mut Table, hcom: &Hcom) {
    let wait = |home: &Bench| {
        wake(
            home.channels(&["wait", "ops", "--as", "reader"]),
            post(home, &["@reader"]),
        )
    };
    let listen = || {
        wake(
            hcom.command(&["listen", "20", "--name", "reader"]),
            hcom.send("@reader", &body()),
        )
    };
    let search = |home: &Bench| printing(home.channels(&["search", "zanzibar"]), "Zanzibar", 1);
    let like = || {
        printing(
            hcom.command(&["events", "--sql", "msg_text LIKE '%zanzibar%'"]),
            "Zanzibar",
            1,
        )
    };
    for home in &table.homes {
        posted(home, &["Zanzibar"]);
        time(&mut home.channels(&["read", "ops", "--unread", "--as", "reader"]));
    }
    time(&mut hcom.send("@archive", "Zanzibar"));
    table.runs = SLOW_RUNS;
    table.row(
        "A post wakes `wait`",
        wait,
        Some(&listen),
        Goal::Milliseconds(5.0),
    );
    table.may_grow = true;
    let _servers = table.homes.each_ref().map(|home| home.serve(&[]).settle());
    table.row("`search`, one hit", search, Some(&like), Goal::OfHcom(0.05));
    (table.runs, table.may_grow) = (RUNS, false);
}

fn posts(table: &mut Table, hcom: &Hcom) {
    let (scratch, source) = (
        Bench::new(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/benches/support/floor.rs"),
    );
    time(
        Command::new("rustc")
            .args(["-O", "-Cstrip=symbols", source, "-o"])
            .arg(scratch.path("floor")),
    );
    let floor = || time(&mut scratch.program(scratch.path("floor"), &[]));
    let send = || time(&mut hcom.send("@archive", &body()));
    let root = |home: &Bench| time(&mut post(home, &[]));
    table.row(
        "`post`, server down",
        root,
        Some(&send),
        Goal::OfFloor(1.5, &floor, 0.33),
    );
    let servers = table.homes.each_ref().map(|home| home.serve(&[]).settle());
    table.row(
        "`post`, server up",
        root,
        Some(&send),
        Goal::OfFloor(1.5, &floor, 0.33),
    );
    drop(servers);

    let first = |home: &Bench| time(&mut post(home, &["--thread", &posted(home, &[])]));
    let turn = Cell::new(0);
    let later = |home: &Bench| {
        time(&mut post(
            home,
            &["--thread", &id(turn.replace(turn.get() + 1) % 2)],
        ))
    };
    table.row(
        "The first reply to a message",
        first,
        None,
        Goal::TwiceAPost,
    );
    table.row("A later reply", later, None, Goal::TwiceAPost);
}

fn main() -> ExitCode {
    let (homes, hcom) = (
        SIZES.map(Bench::with_messages),
        Hcom::with_messages(SIZES[1]),
    );
    let mut table = Table {
        homes,
        report: Report::default(),
        runs: RUNS,
        may_grow: false,
    };
    table
        .report
        .table(&["Milliseconds", "100", "100,000", "1,000,000", "hcom"]);
    reads(&mut table, &hcom);
    slow_rows(&mut table, &hcom);
    posts(&mut table, &hcom);

    let Table {
        homes: [_, _, large],
        mut report,
        ..
    } = table;
    let peak = |args: &[&str]| memory(&large.channels(args));
    report.table(&["Peak memory at 1,000,000 messages", "desk"]);
    report.at_most("`post`", memory(&post(&large, &[])), 10.0, "MB");
    report.at_most(
        "`read --limit 20`",
        peak(&["read", "ops", "--last", "20"]),
        10.0,
        "MB",
    );
    report.at_most("`read`, all", peak(&["read", "ops"]), 20.0, "MB");
    report.at_most(
        "`search`, every message a hit",
        peak(&["search", "green"]),
        20.0,
        "MB",
    );
    println!(
        "\nhcom's `send` takes {:.1} MB.",
        memory(&hcom.send("@archive", &body()))
    );
    report.verdict()
}
