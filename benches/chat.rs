//! How soon `desk chat` shows a channel of a million messages, and what it costs to leave open.

mod support;

use std::fs::File;
use std::io::{Read, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use support::report::Report;
use support::{Bench, DESK, Running, median};

const RUNS: usize = 21;
const IDLING: Duration = Duration::from_secs(20);

/// On a terminal of its own. Returns when the newest message has been drawn.
fn open(bench: &Bench) -> (Duration, Running, File) {
    let mut screen = File::from(
        pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)
            .expect("a terminal"),
    );
    pty::unlockpt(&screen).expect("a terminal");
    tcsetwinsize(&screen, Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 })
        .expect("a size");
    let name = pty::ptsname(&screen, Vec::new()).expect("its name").into_string().expect("text");
    let side = || File::options().read(true).write(true).open(&name).expect("its other side");
    let started = Instant::now();
    let mut command = bench.program("setsid", &["--ctty", &DESK, "chat", "ops"]);
    let chat = Running(command.stdin(side()).stdout(side()).spawn().expect("desk chat"));
    let (mut drawn, mut chunk) = (Vec::new(), [0; 4096]);
    while !String::from_utf8_lossy(&drawn).contains("Zanzibar") {
        let count = screen.read(&mut chunk).expect("a drawing");
        drawn.write_all(&chunk[..count]).expect("memory");
    }
    (started.elapsed(), chat, screen)
}

fn main() -> ExitCode {
    let (bench, mut report) = (Bench::with_messages(1_000_000), Report::default());
    bench.run(&["channels", "post", "ops", "--as", "ci", "Zanzibar"]);
    let _server = bench.serve(&[]);
    report.table(&["`desk chat`, 1,000,000 messages", "desk"]);
    let (first, ..) = open(&bench);
    report.at_most("It opens, all unread", first.as_secs_f64() * 1e3, 100.0, "ms");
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
    report.at_most("CPU time in 20 idle seconds", (chat.cpu_seconds() - before) * 1e3, 0.0, "ms");
    report.at_most("Its memory", chat.megabytes(), 30.0, "MB");
    report.verdict()
}
