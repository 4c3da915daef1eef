//! The server: how soon it wakes, how much it takes, and what a crowd costs it.

mod support;

#[cfg(feature = "nats")]
#[path = "../tests/it/support/nats.rs"]
mod nats;
#[cfg(feature = "nats")]
#[path = "../tests/it/support/servers.rs"]
mod servers;

use std::io::{BufRead, BufReader, Write};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use desk::protocol::session::queue::Outcome;
use desk::server::{Options, Parts, Server};
use desk::store::Home;
use desk::transport::{Delivery, Transport};
use support::report::Report;
use support::{Bench, block, body, median, percentile, time};

const RUNS: u64 = 500;
const WRITERS: usize = 8;
const POSTS_EACH: usize = 2000;
const CHANNELS: u64 = 200;
const THREADS_EACH: u64 = 50;
const SESSIONS: u64 = 500;

/// Two whole sweeps.
const IDLING: Duration = Duration::from_secs(62);

/// Lets the last delivery end, so that the next is a wake-up and no backlog.
const GAP: Duration = Duration::from_millis(10);

struct Stopwatch(mpsc::Sender<Instant>);

#[desk::async_trait]
impl Transport for Stopwatch {
    async fn send(&self, _: &Delivery) -> Outcome {
        let _ = self.0.send(Instant::now());
        Outcome::Delivered
    }
}

fn add_session(bench: &Bench, channel: &str, name: &str, command: &str) {
    bench.run(&["sessions", "add", name, "--exec", command]);
    bench.run(&["members", "add", channel, name]);
}

fn delay(post: impl FnOnce(), woken: impl FnOnce() -> Instant) -> Duration {
    thread::sleep(GAP);
    let started = Instant::now();
    post();
    woken() - started
}

fn delays(mut post: impl FnMut(), mut woken: impl FnMut() -> Instant) -> Vec<Duration> {
    (0..RUNS).map(|_| delay(&mut post, &mut woken)).collect()
}

/// Runs a server in here, with a transport that only notes the time. `work` gets its address, and a way
/// to wait for the next delivery.
fn with_stopwatch<T>(bench: &Bench, work: impl FnOnce(&str, &dyn Fn() -> Instant) -> T) -> T {
    let home =
        Home::new(bench.dir.path(), Arc::new(|problem| panic!("{problem}"))).expect("a home");
    let ((times, sent), (stop, stopped)) = (mpsc::channel(), tokio::sync::oneshot::channel::<()>());
    let parts = Parts {
        transport: Arc::new(Stopwatch(times)),
        ..Parts::standard(&home)
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("a runtime");
    let options = Options {
        port: Some(0),
        ..Options::default()
    };
    let server = runtime
        .block_on(Server::start(home, parts, options))
        .expect("a server");
    let url = server.url();
    let serving = thread::spawn(move || runtime.block_on(server.run(async { _ = stopped.await })));
    let result = work(&url, &|| {
        sent.recv_timeout(Duration::from_secs(60))
            .expect("a delivery")
    });
    drop(stop);
    serving.join().expect("its thread").expect("a clean stop");
    result
}

type Woken<'a> = &'a dyn Fn() -> Instant;

/// For each home, the delays of an HTTP post and of an outside append. The homes take turns, so that the
/// disk's moods fall on all alike.
fn to_the_transport(homes: &[Bench], started: &[(&str, Woken<'_>)]) -> Vec<[Vec<Duration>; 2]> {
    if let Some(next) = homes.get(started.len()) {
        return with_stopwatch(next, |url, woken| {
            let _briefing = woken();
            to_the_transport(homes, &[started, &[(url, woken)]].concat())
        });
    }
    let (text, mut times) = (
        format!("@agent {}", body()),
        vec![[Vec::new(), Vec::new()]; homes.len()],
    );
    let mut connections: Vec<_> = homes
        .iter()
        .zip(started)
        .map(|(home, (url, _))| home.connect(url))
        .collect();
    for (number, at) in (0..RUNS * homes.len() as u64).zip((0..homes.len()).cycle()) {
        let (mut root, woken) = (homes[at].appender("channels/ops/root.md"), started[at].1);
        let append = || {
            root.write_all(block(2_000_000 + number, &text).as_bytes())
                .expect("a write")
        };
        times[at][0].push(delay(|| connections[at].post("ops", &text), woken));
        times[at][1].push(delay(append, woken));
    }
    times
}

/// Two hosts and their broker, all on this machine.
#[cfg(feature = "nats")]
fn fleet(report: &mut Report) {
    const HISTORY: u64 = 100_000;
    let (broker, here, there) = (
        nats::Broker::start(&[]),
        Bench::with_messages(HISTORY),
        Bench::new(),
    );
    let join = ["--nats", &broker.url(), "--share", "ops"];
    let wait_for = |bench: &Bench, args: &[&str], text: &str| {
        let started = Instant::now();
        while !support::output(bench.channels(args)).1.contains(text) {
            assert!(started.elapsed() < Duration::from_secs(120), "no {text}");
            thread::sleep(GAP);
        }
    };
    let (started, server, joined) = (Instant::now(), here.serve(&join), there.serve(&join));
    wait_for(
        &there,
        &["list"],
        &format!("{} messages, 2 agents", HISTORY + 2),
    );
    let history = started.elapsed().as_secs_f64();
    drop(joined);
    add_session(&there, "ops", "agent", "true");
    let times = with_stopwatch(&there, |_, woken| {
        let (mut http, text, _briefing) = (
            here.connect(&server.url),
            format!("@agent {}", body()),
            woken(),
        );
        wait_for(&here, &["list"], "3 agents");
        delays(|| http.post("ops", &text), woken)
    });
    let (_joined, started, posts) = (there.serve(&[]), Instant::now(), WRITERS * POSTS_EACH);
    posts_a_second(&here, &server.url);
    wait_for(
        &there,
        &["list"],
        &format!("{} messages", HISTORY + 3 + RUNS + posts as u64),
    );
    let rate = posts as f64 / started.elapsed().as_secs_f64();
    report.table(&["Two hosts, 100,000 messages", "desk"]);
    report.at_most(
        "An HTTP post on one, to the transport on the other",
        median(times.clone()),
        10.0,
        "ms",
    );
    println!("| The same, p99 | {:.2} ms | | |", percentile(times, 99));
    println!("| 8 HTTP writers, until the other has all | {rate:.0} a second | | |");
    println!("| Sharing the history, and a new host getting it | {history:.1} s | | |");
}

fn posts_a_second(bench: &Bench, url: &str) -> f64 {
    let (connections, text) = (
        [(); WRITERS].map(|()| bench.connect(url)),
        &format!("@agent {}", body()),
    );
    let started = Instant::now();
    thread::scope(|scope| {
        for mut http in connections {
            scope.spawn(move || (0..POSTS_EACH).for_each(|_| http.post("ops", text)));
        }
    });
    (WRITERS * POSTS_EACH) as f64 / started.elapsed().as_secs_f64()
}

fn one_channel(report: &mut Report) {
    let homes = [100, 100_000, 1_000_000].map(Bench::with_messages);
    homes
        .iter()
        .for_each(|bench| add_session(bench, "ops", "agent", "true"));
    report.table(&["Messages in the channel", "100", "100,000", "1,000,000"]);
    let mut row = |name: &str, values: [f64; 3], digits: usize, goal: f64, unit: &str| {
        let ([small, medium, large], is_rate) = (values, unit.ends_with("second"));
        let is_met = if is_rate {
            medium >= goal && large * 1.5 >= small
        } else {
            medium <= goal && large <= small * 1.5
        };
        let cells = values.map(|value| format!("{value:.digits$}")).join(" | ");
        report.row(
            format!("{name} | {cells}"),
            format!("{goal} {unit}"),
            is_met,
        );
    };
    let times = to_the_transport(&homes, &[]);
    for (way, name) in ["An HTTP post", "An outside append"]
        .into_iter()
        .enumerate()
    {
        let at = |percent| [0, 1, 2].map(|at| percentile(times[at][way].clone(), percent));
        row(&format!("{name} to the transport"), at(50), 2, 3.0, "ms");
        row("The same, p99", at(99), 2, 10.0, "ms");
    }
    let servers = homes.each_ref().map(|bench| bench.serve(&[]));
    row(
        "The idle server",
        servers.each_ref().map(|server| server.process.megabytes()),
        1,
        25.0,
        "MB",
    );
    let rates = [0, 1, 2].map(|at| posts_a_second(&homes[at], &servers[at].url));
    row("8 HTTP writers", rates, 0, 3000.0, "a second");
}

fn crowded_home() -> Bench {
    let bench = Bench::new();
    for channel in (0..CHANNELS).map(|number| format!("c{number}")) {
        bench.run(&["channels", "create", &channel]);
        bench.add_threads(&channel, THREADS_EACH);
    }
    bench.run(&["serve", "--port", "0", "--until-idle"]);
    (0..SESSIONS).for_each(|n| {
        add_session(
            &bench,
            &format!("c{}", n % CHANNELS),
            &format!("s{n}"),
            "true",
        )
    });
    bench.run(&["serve", "--port", "0", "--until-idle"]);
    bench
}

fn crowd(report: &mut Report) {
    let bench = crowded_home();
    let start = |_| {
        let (started, _server) = (Instant::now(), bench.serve(&[]));
        started.elapsed()
    };
    report.table(&["200 channels, 10,000 threads, 500 sessions", "desk"]);
    report.at_most(
        "The server starts",
        median((0..5).map(start).collect()),
        1000.0,
        "ms",
    );
    let server = bench.serve(&[]).settle();
    let before = server.process.cpu_seconds();
    thread::sleep(IDLING);
    let share = (server.process.cpu_seconds() - before) / IDLING.as_secs_f64();
    report.at_most("It idles", share * 100.0, 0.5, "% of a core");
    report.at_most("Its memory", server.process.megabytes(), 25.0, "MB");

    time(&mut bench.program("mkfifo", &["woken"]));
    let fifo = std::fs::File::options()
        .read(true)
        .write(true)
        .open(bench.path("woken"));
    let mut lines = BufReader::new(fifo.expect("the pipe")).lines();
    let mut woken = || lines.next().map(|_| Instant::now()).expect("a line");
    add_session(&bench, "c0", "quick", "echo >woken");
    woken();
    let mut wake = |text: &str| {
        let mut http = bench.connect(&server.url);
        median(delays(|| http.post("c0", text), &mut woken))
    };
    let alone = wake("@quick go");
    add_session(&bench, "c0", "hung", "sleep 60");
    bench.run(&["channels", "post", "c0", "@hung go"]);
    let beside = wake("@quick go");
    let cells =
        format!("A post runs a command; beside a hung session | {alone:.2} ms; {beside:.2} ms");
    report.row(cells, "1.5 times", beside <= 1.5 * alone);
}

fn main() -> ExitCode {
    let mut report = Report::default();
    one_channel(&mut report);
    crowd(&mut report);
    #[cfg(feature = "nats")]
    fleet(&mut report);
    report.verdict()
}
