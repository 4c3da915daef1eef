//! Whole commands, timed from spawn to exit, in a home and an environment of their own.

use std::fs::OpenOptions;
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub const DESK: &str = env!("CARGO_BIN_EXE_desk");

pub fn body() -> String {
    format!("{:.<200}", "The build is green, and the report is in the usual place")
}

pub struct Bench {
    pub dir: TempDir,
}

impl Bench {
    /// Under `target/`, since the system's temporary folder may be in memory and sync for free.
    pub fn new() -> Self {
        Self { dir: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a temporary folder") }
    }

    /// With the channel `ops` holding `messages` messages.
    pub fn with_messages(messages: u64) -> Self {
        let bench = Self::new();
        bench.run(&["channels", "create", "ops"]);
        let root =
            OpenOptions::new().append(true).open(bench.dir.path().join("channels/ops/root.md"));
        let (mut root, body) = (BufWriter::new(root.expect("root.md")), body());
        for n in 0..messages {
            let head = format!("### msg-20260611-153012-{n:08x}\n**@ci** · 2026-06-11 15:30:12");
            write!(root, "\n---\n\n{head}\n\n{body}\n\n<!-- END_TURN -->\n\n---\n")
                .expect("a write");
        }
        root.into_inner().expect("a flush").sync_all().expect("a sync");
        bench.run(&["members", "add", "ops", "ci", "reader"]);
        bench
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).env_clear().env("PATH", "/usr/bin:/bin").current_dir(self.dir.path());
        command.env("HOME", self.dir.path()).env("DESK_HOME", self.dir.path());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    pub fn run(&self, args: &[&str]) -> Duration {
        time(&mut self.program(DESK, args))
    }

    /// Peak resident memory in MB, as GNU time reports it.
    pub fn memory(&self, args: &[&str]) -> f64 {
        let mut command = self.program("/usr/bin/time", &["-f", "%M", "-o", "rss", DESK]);
        time(command.args(args));
        let kilobytes =
            std::fs::read_to_string(self.dir.path().join("rss")).expect("time's report");
        kilobytes.trim().parse::<f64>().expect("a number") * 1024.0 / 1e6
    }
}

pub fn time(command: &mut Command) -> Duration {
    let started = Instant::now();
    let status = command.status().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    assert!(status.success(), "{command:?} failed");
    started.elapsed()
}

/// In milliseconds.
pub fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}
