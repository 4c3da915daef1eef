//! `desk chat`, on a terminal of its own.

use std::fs::File;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use super::{Bench, DESK, Running};

/// Returns when a message with the word Zanzibar has been drawn.
pub fn open(bench: &Bench) -> (Duration, Running, File) {
    open_until(bench, &[], &["Zanzibar"])
}

/// Returns when each of `words` has been drawn.
pub fn open_until(bench: &Bench, options: &[&str], words: &[&str]) -> (Duration, Running, File) {
    let mut screen =
        File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).expect("a terminal"));
    fcntl_setfd(&screen, FdFlags::CLOEXEC).expect("a terminal");
    pty::unlockpt(&screen).expect("a terminal");
    tcsetwinsize(
        &screen,
        Winsize {
            ws_row: 40,
            ws_col: 120,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )
    .expect("a size");
    let name = pty::ptsname(&screen, Vec::new())
        .expect("its name")
        .into_string()
        .expect("text");
    let side = || {
        File::options()
            .read(true)
            .write(true)
            .open(&name)
            .expect("its other side")
    };
    let started = Instant::now();
    let mut command = bench.program("setsid", &["--ctty", &DESK, "chat", "ops"]);
    let chat = Running(
        command
            .args(options)
            .stdin(side())
            .stdout(side())
            .spawn()
            .expect("desk chat"),
    );
    let (mut drawn, mut chunk) = (Vec::new(), [0; 4096]);
    while !words
        .iter()
        .all(|word| String::from_utf8_lossy(&drawn).contains(word))
    {
        let count = screen.read(&mut chunk).expect("a drawing");
        drawn.write_all(&chunk[..count]).expect("memory");
    }
    (started.elapsed(), chat, screen)
}
