//! A home with ten years of use, beside a new one. It runs last, since deleting it slows the disk for
//! minutes.

#[path = "../tests/programs/scripted_agent.rs"]
mod scripted_agent;
mod support;

use std::io::Read;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use support::report::Report;
use support::{Bench, DESK, Running, Served, TA, body, history, median, output, printing, time};

const RUNS: usize = 101;
const POSTS_A_SECOND: u32 = 5;
const WATCHED_SECONDS: u32 = 20;
const TASKS: usize = 10_000;

struct Site {
    server: Option<Served>,
    bench: Bench,
    old_reply: String,
}

impl Site {
    fn new(is_old: bool) -> Self {
        let (bench, this) = (Bench::new(), std::env::current_exe().expect("our own path"));
        let settings = serde_json::json!({"agents": {"instant": {"command": this, "args": ["--be-the-agent"]}}});
        std::fs::write(bench.path("settings.json"), settings.to_string()).expect("settings");
        let old_reply = history::write(&bench, is_old);
        time(&mut bench.program(&*TA, &["agent", "create", "bot", "--provider", "instant"]));
        bench.run(&["members", "add", "ops", "bot"]);
        bench.run(&["channels", "read", "--all", "--unread"]);
        bench.run(&["channels", "post", "ops", "--as", "m0", "@m9 a quetzal"]);
        rustix::fs::sync();
        Self {
            server: None,
            bench,
            old_reply,
        }
    }

    /// Returns how long the server took to be ready, and then to have no more work.
    fn serve(&mut self) -> (Duration, Duration) {
        self.server = None;
        let started = Instant::now();
        let server = self.bench.serve(&[]);
        let ready = started.elapsed();
        self.server = Some(server.settle());
        (ready, started.elapsed().saturating_sub(support::SETTLING))
    }

    /// Every fourth post is a reply in a new thread.
    fn post(&self, run: usize, text: &str) -> String {
        let post = |more: &[&str]| {
            output(
                self.bench
                    .channels(&[&["post", "ops", "--as", "m0"], more].concat()),
            )
            .1
        };
        let parent = (run % 4 == 3).then(|| post(&["@m9 a question"]));
        match &parent {
            Some(parent) => post(&["--thread", parent.trim(), text]),
            None => post(&[text]),
        }
        .trim()
        .into()
    }

    /// The share of a core that a process uses while others post, in percent.
    fn load_of(&self, process: &Running) -> f64 {
        std::thread::sleep(Duration::from_secs(2));
        let (before, started) = (process.cpu_seconds(), Instant::now());
        for run in 0..POSTS_A_SECOND * WATCHED_SECONDS {
            self.post(run as usize, &format!("@m9 {}", body()));
            std::thread::sleep(Duration::from_secs(1) / POSTS_A_SECOND);
        }
        (process.cpu_seconds() - before) / started.elapsed().as_secs_f64() * 100.0
    }
}

type Case = fn(&Site, usize) -> Duration;

const CASES: [(&str, Case); 8] = [
    ("`read --unread`", |site, run| {
        site.post(run, "@m1 fresh news");
        printing(
            site.bench
                .channels(&["read", "ops", "--unread", "--as", "m1"]),
            "fresh news",
            1,
        )
    }),
    ("`wait`", |site, run| {
        site.post(run, "@m2 your turn");
        printing(
            site.bench.channels(&["wait", "ops", "--as", "m2"]),
            "your turn",
            1,
        )
    }),
    ("`channels status`", |site, run| {
        printing(
            site.bench
                .channels(&["status", "ops", &site.post(run, "@m3 there?")]),
            "m3",
            1,
        )
    }),
    ("`react`", |site, run| {
        printing(
            site.bench
                .channels(&["react", "ops", &site.post(run, "@m3 done"), "ack"]),
            "ack",
            1,
        )
    }),
    ("An old reply, by its id", |site, _| {
        printing(
            site.bench
                .channels(&["read", "ops", "--message", &site.old_reply]),
            "### msg",
            1,
        )
    }),
    ("One agent job", |site, _| {
        time(
            &mut site
                .bench
                .program(&*TA, &["channel", "post", "ops", "@bot hello"]),
        )
    }),
    ("`read --limit 20`", |site, _| {
        printing(
            site.bench.channels(&["read", "ops", "--last", "20"]),
            "### msg",
            20,
        )
    }),
    ("`post`", |site, _| {
        time(
            &mut site
                .bench
                .channels(&["post", "ops", "--as", "m0", "@m9 hello"]),
        )
    }),
];

fn compare(report: &mut Report, sites: [&Site; 2]) {
    report.table(&["Milliseconds", "A new home", "Ten years"]);
    for (name, case) in CASES {
        let runs = Vec::from_iter((0..RUNS).map(|run| sites.map(|site| case(site, run))));
        let [new, old] = [0, 1].map(|at| median(runs.iter().map(|run| run[at]).collect()));
        report.row(
            format!("{name} | {new:.2} | {old:.2}"),
            "1.5 times",
            old <= 1.5 * new,
        );
    }
}

fn lookups(old: &Site) -> [f64; 2] {
    let search = || printing(old.bench.channels(&["search", "a quetzal"]), "quetzal", 1);
    let inbox = || time(&mut old.bench.channels(&["inbox"]));
    [&inbox as &dyn Fn() -> Duration, &search].map(|case| median((0..21).map(|_| case()).collect()))
}

/// Adds the tasks, of which half are then done, and opens the chat on the channel and on its board.
fn chat_with_tasks(report: &mut Report, old: &mut Site) {
    let tasks = |args: &[&str]| time(old.bench.program(&*DESK, &["tasks"]).args(args));
    for number in 1..=TASKS {
        tasks(&[
            "add",
            "ops",
            "--for",
            "m5",
            &format!("Zanzibar, part {number}"),
            "--brief",
            &body(),
        ]);
        if number <= TASKS / 2 {
            tasks(&["take", "ops", "--as", "m5"]);
            tasks(&["done", "ops", "--as", "m5", "Through"]);
        }
    }
    old.serve();
    report.table(&["With ten years and 10,000 tasks", "Measured"]);
    for (name, options) in [("The chat", &[][..]), ("Its board", &["--board"])] {
        let open = |words| support::chat::open_until(&old.bench, options, words);
        let time = |words| median((0..21).map(|_| open(words).0).collect());
        report.at_most(&format!("{name} opens"), time(&["Zanzibar"]), 50.0, "ms");
        let whole = time(&["Zanzibar", "#project1"]);
        report.at_most("The whole sidebar is there", whole, 100.0, "ms");
        let (_, chat, _screen) = open(&["away:"]);
        report.at_most("Its memory, with the recap", chat.megabytes(), 30.0, "MB");
    }
}

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == "--be-the-agent") {
        scripted_agent::main();
        return ExitCode::SUCCESS;
    }
    let (mut new, mut old, mut report) = (Site::new(false), Site::new(true), Report::default());
    new.serve();
    let (_, building) = old.serve();
    compare(&mut report, [&new, &old]);

    report.table(&["With ten years", "Measured"]);
    let [inbox, search] = lookups(&old);
    report.at_most("`inbox`", inbox, 20.0, "ms");
    report.at_most("`search`, one hit", search, 10.0, "ms");
    let wait = Running(
        old.bench
            .program(&*DESK, &["channels", "wait", "ops", "--as", "m4"])
            .spawn()
            .expect("a wait"),
    );
    report.at_most(
        "An idle `wait`, at 5 posts a second",
        old.load_of(&wait),
        2.0,
        "% of a core",
    );
    report.at_most("Its memory", wait.megabytes(), 30.0, "MB");
    old.post(0, "@m9 Zanzibar");
    let (_, chat, mut screen) = support::chat::open(&old.bench);
    std::thread::spawn(move || while screen.read(&mut [0; 4096]).is_ok() {});
    report.at_most(
        "The chat, at 5 posts a second",
        old.load_of(&chat),
        2.0,
        "% of a core",
    );
    report.at_most("Its memory", chat.megabytes(), 30.0, "MB");
    drop((wait, chat));
    let starts = (0..3).map(|_| old.serve().0).collect();
    report.at_most("The server starts again", median(starts), 500.0, "ms");
    let server = old.server.take().expect("a server");
    report.at_most("Its memory", server.process.megabytes(), 40.0, "MB");
    drop(server);

    let unread = median((0..21).map(|run| CASES[0].1(&old, run)).collect());
    let [inbox, search] = lookups(&old);
    let size = std::fs::metadata(old.bench.path("state/index/index.db"))
        .expect("the index")
        .len()
        / 1_000_000;
    println!(
        "\nWith no server: `read --unread` {unread:.0} ms, `inbox` {inbox:.0} ms, `search` {search:.0} ms."
    );
    println!(
        "The index has {size} MB, and the first server built it in {} s.",
        building.as_secs()
    );
    chat_with_tasks(&mut report, &mut old);
    report.verdict()
}
