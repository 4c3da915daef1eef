//! A home of its own and an empty environment for every test.

pub mod chat;
#[cfg(target_os = "linux")]
pub mod machine;
pub mod model;
#[cfg(feature = "nats")]
pub mod nats;
pub mod parsers;
pub mod real;
pub mod room;
pub mod scripted;
pub mod servers;
pub mod shop;
#[cfg(target_os = "linux")]
pub mod site;
pub mod tasks;
pub mod tmux;

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const TA: &str = env!("CARGO_BIN_EXE_ta");
pub const DESK: &str = env!("CARGO_BIN_EXE_desk");

/// Well under the 30 s sweep, so that a missed file event fails a test.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// A command that runs on outside its parent's process group, where the system lets desk find it.
pub const STRAY: &str = if cfg!(target_os = "linux") {
    "setsid sleep 300"
} else {
    "sleep 300"
};

const PROMPT_END: &str = "=== end of prompt ===\n";

#[track_caller]
pub fn wait_for<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    wait_up_to(PATIENCE, what, check)
}

#[track_caller]
pub fn wait_up_to<T>(patience: Duration, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(started.elapsed() < patience, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// A block as an outside writer would append it.
pub fn block(id: &str, author: &str, body: &str) -> String {
    format!(
        "\n---\n\n### {id}\n**@{author}** · 2026-06-11 15:30:12\n\n{body}\n\n<!-- END_TURN -->\n\n---\n"
    )
}

pub fn append(path: &Path, bytes: impl AsRef<[u8]>) {
    OpenOptions::new()
        .append(true)
        .create(true)
        .open(path)
        .unwrap()
        .write_all(bytes.as_ref())
        .unwrap();
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

pub fn is_running(pid: &str) -> bool {
    pid.trim()
        .parse()
        .ok()
        .and_then(desk::platform::process::run_of)
        .is_some()
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: Command, stdin: &[u8]) -> Self {
        let mut command = assert_cmd::Command::from_std(command);
        let output = command
            .write_stdin(stdin)
            .timeout(Duration::from_secs(90))
            .output()
            .unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> String {
        assert_eq!(self.code, code, "{self:#?}");
        assert_has(&self.stderr, cause);
        self.stderr
    }
}

pub struct Desk {
    dir: TempDir,
    /// Added to the environment of everything that the test runs.
    pub env: Vec<(String, String)>,
}

impl Desk {
    pub fn new() -> Self {
        Self::under(&std::env::temp_dir())
    }

    pub fn under(parent: &Path) -> Self {
        Self {
            dir: tempfile::Builder::new()
                .prefix("dk")
                .tempdir_in(parent.canonicalize().unwrap())
                .unwrap(),
            env: Vec::new(),
        }
    }

    /// With the channel `ops`, in which each of `names` is a member that has no session.
    pub fn with_members(names: &[&str]) -> Self {
        let desk = Self::new();
        desk.ok(&["channels", "create", "ops", "--goal", "Keep it running"]);
        if !names.is_empty() {
            desk.ok(&[&["members", "add", "ops"], names].concat());
        }
        desk
    }

    /// With the channel `ops`, in which each of `names` records its prompts, and has been briefed.
    pub fn with_recorders(names: &[&str]) -> Self {
        let desk = Self::with_members(&[]);
        for name in names {
            desk.add_recorder(name);
            desk.ok(&["members", "add", "ops", name]);
        }
        desk.drain();
        for name in names {
            assert_eq!(desk.take_prompts(name).len(), 1);
        }
        desk
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn home(&self) -> PathBuf {
        self.path(".config/desk")
    }

    /// A path under `channels/`.
    pub fn file(&self, relative: &str) -> PathBuf {
        self.home().join("channels").join(relative)
    }

    pub fn write(&self, path: PathBuf, content: impl AsRef<[u8]>) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// `bin/` in the test's folder comes first on the path.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let built = Path::new(DESK).parent().unwrap().display();
        let mut command = Command::new(program);
        command
            .env_clear()
            .current_dir(self.dir.path())
            .env("HOME", self.dir.path());
        command.env(
            "PATH",
            format!(
                "{}:{built}:/usr/local/bin:/usr/bin:/bin:/opt/homebrew/bin",
                self.path("bin").display()
            ),
        );
        command
            .env("TMUX_TMPDIR", self.dir.path())
            .env("TMPDIR", self.dir.path())
            .env("TZ", "UTC");
        command.envs(self.env.iter().cloned());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(DESK);
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Output {
        Output::of(self.command(args), b"")
    }

    pub fn run_with(&self, env: &[(&str, &str)], args: &[&str]) -> Output {
        let mut command = self.command(args);
        command.envs(env.iter().copied());
        Output::of(command, b"")
    }

    pub fn pipe(&self, stdin: impl AsRef<[u8]>, args: &[&str]) -> Output {
        Output::of(self.command(args), stdin.as_ref())
    }

    pub fn shell(&self, script: &str) -> Output {
        let mut command = self.program("sh");
        command.args(["-c", script]);
        Output::of(command, b"")
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.run(args).ok()
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Vec<Value> {
        let lines = self.ok(&[&["--json"], args].concat());
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Posts to `ops`, and returns the id.
    #[track_caller]
    pub fn post(&self, args: &[&str]) -> String {
        self.ok(&[&["channels", "post", "ops"], args].concat())
            .trim()
            .to_owned()
    }

    /// What `read ops ARGS` shows, without notes.
    #[track_caller]
    pub fn messages(&self, args: &[&str]) -> Vec<Value> {
        let mut messages = self.json(&[&["channels", "read", "ops"], args].concat());
        messages.retain(|message| message["author"] != "desk");
        messages
    }

    #[track_caller]
    pub fn bodies(&self, args: &[&str]) -> Vec<String> {
        self.messages(args)
            .iter()
            .map(|m| m["body"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The command of a session that appends each prompt to `NAME.log`.
    pub fn recorder(&self, name: &str) -> String {
        format!(
            "{{ cat; echo '{}'; }} >> '{}'",
            PROMPT_END.trim(),
            self.path(&format!("{name}.log")).display()
        )
    }

    pub fn add_recorder(&self, name: &str) {
        self.ok(&["sessions", "add", name, "--exec", &self.recorder(name)]);
    }

    pub fn prompts(&self, name: &str) -> Vec<String> {
        let log = read(self.path(&format!("{name}.log")));
        let prompts = log
            .split_inclusive(PROMPT_END)
            .filter_map(|prompt| prompt.strip_suffix(PROMPT_END));
        prompts.map(str::to_owned).collect()
    }

    pub fn take_prompts(&self, name: &str) -> Vec<String> {
        let prompts = self.prompts(name);
        let _ = fs::remove_file(self.path(&format!("{name}.log")));
        prompts
    }

    #[track_caller]
    pub fn wait_for_prompt(&self, name: &str, part: &str) -> String {
        wait_for(&format!("{name} to be told of {part}"), || {
            self.prompts(name)
                .into_iter()
                .find(|prompt| prompt.contains(part))
        })
    }

    /// Runs a server until it has delivered all that it can. Returns its stderr.
    #[track_caller]
    pub fn drain(&self) -> String {
        let output = self.run(&["serve", "--port", "0", "--until-idle"]);
        assert_eq!(output.code, 0, "{output:#?}");
        output.stderr
    }

    #[track_caller]
    pub fn serve(&self) -> Server {
        self.serve_with(&["--port", "0"])
    }

    #[track_caller]
    pub fn serve_with(&self, args: &[&str]) -> Server {
        let log = self.path("server.stderr");
        let mut command = self.command(&[&["serve"], args].concat());
        command
            .stdout(Stdio::piped())
            .stderr(fs::File::create(&log).unwrap());
        let mut process = Process::spawn(&mut command);
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        let port = line.trim().strip_prefix("listening on http://127.0.0.1:");
        let port = port.unwrap_or_else(|| panic!("the server said {line:?}: {}", read(&log)));
        Server {
            port: port.parse().unwrap(),
            token: self.ok(&["token", "show"]).trim().into(),
            process,
        }
    }

    #[track_caller]
    pub fn status(&self, session: &str) -> Value {
        self.json(&["engine", "status", session]).remove(0)
    }

    #[track_caller]
    pub fn wait_for_state(&self, session: &str, state: &str, queued: u64) -> Value {
        wait_for(
            &format!("{session} to be {state} with {queued} queued"),
            || Some(self.status(session)).filter(|s| s["state"] == state && s["queued"] == queued),
        )
    }

    pub fn sql(&self, statements: &str) {
        let ledger = rusqlite::Connection::open(self.home().join("state/ledger.db")).unwrap();
        ledger.execute_batch(statements).unwrap();
    }

    /// The inbox, without the counts of unread messages.
    #[track_caller]
    pub fn inbox(&self) -> Vec<Value> {
        let mut items = self.json(&["channels", "inbox"]);
        items.retain(|item| item["kind"] != "unread");
        items
    }

    #[track_caller]
    pub fn wait_for_item(&self, kind: &str) -> Value {
        wait_for(&format!("a {kind} in the inbox"), || {
            self.inbox().into_iter().find(|item| item["kind"] == kind)
        })
    }

    /// A line of `desk status`.
    #[track_caller]
    pub fn row(&self, name: &str) -> Value {
        self.json(&["status"])
            .into_iter()
            .find(|row| row["name"] == name)
            .unwrap()
    }

    #[track_caller]
    pub fn wait_for_row(&self, name: &str, state: &str) -> Value {
        wait_for(&format!("{name} to be {state}"), || {
            Some(self.row(name)).filter(|row| row["state"] == state)
        })
    }

    /// Every file and folder in the home, with its bytes.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut pending) = (BTreeMap::new(), vec![self.home()]);
        while let Some(path) = pending.pop() {
            pending.extend(
                path.read_dir()
                    .into_iter()
                    .flatten()
                    .map(|entry| entry.unwrap().path()),
            );
            files.insert(path.clone(), fs::read(path).unwrap_or_default());
        }
        files
    }
}

/// A child that ends with the test.
pub struct Process(pub Child);

impl Process {
    /// A shell makes its background jobs ignore SIGINT, and that is inherited. The child gets the
    /// default back, so that tests can press Ctrl-C however they were started.
    #[expect(unsafe_code, reason = "no safe call sets a child's signal handling")]
    pub fn spawn(command: &mut Command) -> Self {
        // SAFETY: `signal` may be called between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            });
        }
        Self(command.spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.0.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Dropping it is a SIGKILL.
pub struct Server {
    pub port: u16,
    pub token: String,
    pub process: Process,
}

impl Server {
    #[track_caller]
    pub fn stop(mut self) {
        self.process.signal(Signal::TERM);
        assert_eq!(self.process.wait().code(), Some(0));
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Sends exactly these headers.
    pub fn raw(&self, request_line: &str, headers: &[&str], body: &str) -> (u16, Value) {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let headers = headers.join("\r\n");
        write!(
            socket,
            "{request_line} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n\r\n{body}"
        )
        .unwrap();
        let mut reply = Vec::new();
        // A refusal may close the connection before all of the request is read.
        let _ = socket.read_to_end(&mut reply);
        let reply = String::from_utf8(reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (
            head[9..12].parse().unwrap(),
            serde_json::from_str(body).unwrap(),
        )
    }

    pub fn authorization(&self) -> String {
        format!("Authorization: Bearer {}", self.token)
    }

    pub fn call(&self, request_line: &str, body: &Value) -> (u16, Value) {
        let body = body.to_string();
        let length = format!("Content-Length: {}", body.len());
        self.raw(
            request_line,
            &["Host: localhost", &self.authorization(), &length],
            &body,
        )
    }
}

/// Stops the home's server when it is dropped, for a test whose commands start one.
pub struct StopAtEnd<'a>(pub &'a Desk);

impl Drop for StopAtEnd<'_> {
    fn drop(&mut self) {
        self.0.run(&["serve", "--stop"]);
    }
}
