//! Whole commands, timed from spawn to exit, in a home and an environment of their own.

#![allow(dead_code, reason = "each benchmark uses a part of it")]

pub mod chat;
pub mod hcom;
pub mod history;
pub mod landing_peers;
pub mod report;

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use jiff::SignedDuration;
use tempfile::TempDir;

pub static DESK: LazyLock<String> = LazyLock::new(|| install(env!("CARGO_BIN_EXE_desk"), "desk"));
pub static TA: LazyLock<String> = LazyLock::new(|| install(env!("CARGO_BIN_EXE_ta"), "ta"));

/// A copy, like the peers' programs. A file fresh from the linker is cached in smaller pieces, and starts slower.
fn install(built: &str, name: &str) -> String {
    let path = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    let _ = std::fs::remove_file(&path);
    std::fs::copy(built, &path)
        .and_then(|_| File::open(&path)?.sync_all())
        .expect("a copy");
    path
}

pub fn body() -> String {
    format!(
        "{:.<200}",
        "The build is green, and the report is in the usual place"
    )
}

fn moment(number: u64) -> jiff::civil::DateTime {
    jiff::civil::date(2025, 1, 1).at(0, 0, 0, 0) + SignedDuration::from_secs(number as i64 * 10)
}

/// Of a history's message. They are ten seconds apart.
pub fn id(number: u64) -> String {
    format!(
        "msg-{}-{number:08x}",
        moment(number).strftime("%Y%m%d-%H%M%S")
    )
}

pub fn block(number: u64, body: &str) -> String {
    let (id, at) = (id(number), moment(number).strftime("%Y-%m-%d %H:%M:%S"));
    format!("\n---\n\n### {id}\n**@ci** · {at}\n\n{body}\n\n<!-- END_TURN -->\n\n---\n")
}

pub struct Bench {
    pub dir: TempDir,
}

impl Bench {
    /// Under `target/`, since the system's temporary folder may be in memory and sync for free.
    pub fn new() -> Self {
        Self {
            dir: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a temporary folder"),
        }
    }

    /// With the channel `ops` holding `messages` messages, all taken in and indexed by a server.
    pub fn with_messages(messages: u64) -> Self {
        let bench = Self::new();
        bench.run(&["channels", "create", "ops"]);
        let (mut root, body) = (
            BufWriter::new(bench.appender("channels/ops/root.md")),
            body(),
        );
        (0..messages).for_each(|n| root.write_all(block(n, &body).as_bytes()).expect("a write"));
        root.into_inner()
            .expect("a flush")
            .sync_all()
            .expect("a sync");
        bench.run(&["members", "add", "ops", "ci", "reader"]);
        drop(bench.serve(&[]).settle());
        bench
    }

    /// Each has a parent and one reply.
    pub fn add_threads(&self, channel: &str, threads: u64) {
        let append = |file: &str, number| {
            let mut file = self.appender(&format!("channels/{channel}/{file}.md"));
            file.write_all(block(number, &body()).as_bytes())
                .expect("a write");
        };
        for number in 0..threads {
            append("root", number);
            append(&format!("thread-{}", id(number)), threads + number);
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn appender(&self, relative: &str) -> File {
        OpenOptions::new()
            .append(true)
            .create(true)
            .open(self.path(relative))
            .expect(relative)
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(args)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir(self.dir.path());
        command
            .env("HOME", self.dir.path())
            .env("DESK_HOME", self.dir.path());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }

    pub fn channels(&self, args: &[&str]) -> Command {
        self.program(&*DESK, &[&["channels"], args].concat())
    }

    pub fn run(&self, args: &[&str]) -> Duration {
        time(&mut self.program(&*DESK, args))
    }

    /// Posts, and times the reading of that.
    pub fn read_unread(&self) -> Duration {
        time(&mut self.channels(&["post", "ops", "--as", "ci", &body()]));
        printing(
            self.channels(&["read", "ops", "--unread", "--as", "reader"]),
            "green",
            1,
        )
    }

    /// Returns once it is ready.
    pub fn serve(&self, more: &[&str]) -> Served {
        let mut command = self.program(&*DESK, &[&["serve", "--port", "0"], more].concat());
        let mut child = command.stdout(Stdio::piped()).spawn().expect("a server");
        let line = BufReader::new(child.stdout.take().expect("its output"))
            .lines()
            .next();
        let url = line
            .expect("its address")
            .expect("text")
            .replace("listening on ", "");
        Served {
            process: Running(child),
            url,
        }
    }

    pub fn connect(&self, url: &str) -> Connection {
        let token = output(self.program(&*DESK, &["token", "show"]))
            .1
            .trim()
            .to_owned();
        let socket = TcpStream::connect(url.trim_start_matches("http://")).expect("a connection");
        socket.set_nodelay(true).expect("a socket option");
        Connection {
            socket: BufReader::new(socket),
            token,
        }
    }
}

pub struct Served {
    pub process: Running,
    pub url: String,
}

impl Served {
    /// Returns once the server has built its index, and has no more work.
    pub fn settle(self) -> Self {
        let mut used = -1.0;
        while std::mem::replace(&mut used, self.process.cpu_seconds()) + 0.05 < used {
            std::thread::sleep(SETTLING);
        }
        self
    }
}

/// The server looks for work more often than this.
pub const SETTLING: Duration = Duration::from_secs(3);

/// Stopped when it is dropped.
pub struct Running(pub Child);

impl Running {
    fn stat(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.0.id())).expect(file)
    }

    pub fn megabytes(&self) -> f64 {
        let status = self.stat("status");
        let kilobytes = status
            .split("VmRSS:")
            .nth(1)
            .and_then(|rest| rest.split_whitespace().next());
        megabytes(kilobytes.expect("its memory"))
    }

    /// Of all its threads, to a hundredth of a second.
    pub fn cpu_seconds(&self) -> f64 {
        let ticks = |field: &str| field.parse::<f64>().expect("a number");
        self.stat("stat")
            .split(' ')
            .skip(13)
            .take(2)
            .map(ticks)
            .sum::<f64>()
            / 100.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let pid = rustix::process::Pid::from_child(&self.0);
        let _ = rustix::process::kill_process(pid, rustix::process::Signal::TERM);
        let _ = self.0.wait();
    }
}

/// Kept alive between posts.
pub struct Connection {
    socket: BufReader<TcpStream>,
    token: String,
}

impl Connection {
    pub fn post(&mut self, channel: &str, body: &str) {
        let json = serde_json::json!({"channel": channel, "body": body}).to_string();
        let (token, length) = (&self.token, json.len());
        let request = format!(
            "POST /api/channels/post HTTP/1.1\r\nHost: localhost\r\n\
             Authorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n{json}"
        );
        self.socket
            .get_mut()
            .write_all(request.as_bytes())
            .expect("a request");
        let lines = self
            .socket
            .by_ref()
            .lines()
            .map(|line| line.expect("a reply"));
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        assert!(head[0].contains("200"), "{head:?}");
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        self.socket
            .read_exact(&mut vec![0; length.expect("a length")])
            .expect("its body");
    }
}

fn megabytes(kilobytes: &str) -> f64 {
    kilobytes.trim().parse::<f64>().expect("a number") * 1024.0 / 1e6
}

/// Peak resident memory in MB, as GNU time reports it.
pub fn memory(command: &Command) -> f64 {
    let mut timed = Command::new("/usr/bin/time");
    timed
        .args(["-f", "%M"])
        .arg(command.get_program())
        .args(command.get_args())
        .env_clear();
    timed.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let report = timed
        .stdout(Stdio::null())
        .output()
        .expect("GNU time")
        .stderr;
    megabytes(
        String::from_utf8_lossy(&report)
            .lines()
            .last()
            .expect("its report"),
    )
}

pub fn time(command: &mut Command) -> Duration {
    let started = Instant::now();
    let status = command
        .status()
        .unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    assert!(status.success(), "{command:?} failed");
    started.elapsed()
}

pub fn output(mut command: Command) -> (Duration, String) {
    let started = Instant::now();
    let output = command.stdout(Stdio::piped()).output().expect("a program");
    let took = started.elapsed();
    assert!(output.status.success(), "{command:?} failed");
    (took, String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Times a command that must print `text` exactly `count` times.
pub fn printing(command: Command, text: &str, count: usize) -> Duration {
    let (took, printed) = output(command);
    assert_eq!(printed.matches(text).count(), count, "{printed}");
    took
}

/// In milliseconds.
pub fn percentile(mut times: Vec<Duration>, percent: usize) -> f64 {
    times.sort();
    times[times.len() * percent / 100].as_secs_f64() * 1e3
}

pub fn median(times: Vec<Duration>) -> f64 {
    percentile(times, 50)
}
