//! Talks to tmux: finds, opens, reads and pastes into panes.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::foreground::{Foreground, InputMode};
use super::poll_until;
use super::screen::{Caret, Screen};
use crate::platform::child::describe_exit;
use crate::platform::process;
use crate::protocol::session::queue::Obstacle;
use crate::protocol::text::{self, shell_word};
use crate::protocol::{MemberType, Pane, Run, SessionName};
use crate::{Error, Result};

pub(super) const ENTER: char = '\r';
pub(super) const ESCAPE: char = '\x1b';

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);

/// How many lines are quoted from a pane whose program has ended.
const LAST_LINES: usize = 15;

/// The field separator is printable, because tmux rewrites control characters in its output.
const SEPARATOR: &str = "<|desk|>";

/// How long a program may take to end once its pane is gone.
const EXIT_TIMEOUT: Duration = Duration::from_secs(15);

const STATUS_FIELDS: [&str; 10] = [
    "#{pid}:#{start_time}",
    "#{socket_path}",
    "#{pane_id}",
    "#{pane_pid}",
    "#{pane_tty}",
    "#{pane_dead}",
    "#{pane_in_mode}",
    "#{pane_input_off}",
    "#{pane_current_command}",
    "#{pane_current_path}",
];

/// A pane as it is at one moment.
#[derive(Debug)]
pub(super) struct PaneStatus {
    /// The tmux server's process id and start time, which change when it restarts.
    server: String,
    socket: PathBuf,
    pane: String,
    pid: u32,
    pub tty: PathBuf,
    is_dead: bool,
    pub is_in_copy_mode: bool,
    pub is_input_off: bool,
    pub foreground: Foreground,
    dir: PathBuf,
}

impl PaneStatus {
    /// Parses the values of [`STATUS_FIELDS`], each of which follows a [`SEPARATOR`].
    fn parse(output: &str) -> Option<Self> {
        let fields: Vec<&str> = output
            .trim_end_matches('\n')
            .splitn(STATUS_FIELDS.len() + 1, SEPARATOR)
            .collect();
        let [
            _before_first_separator,
            server,
            socket,
            pane,
            pid,
            tty,
            dead,
            in_mode,
            input_off,
            command,
            dir,
        ] = fields[..]
        else {
            return None;
        };

        let pid = pid.parse().unwrap_or_default();
        Some(Self {
            server: server.into(),
            socket: socket.into(),
            pane: pane.into(),
            pid,
            tty: tty.into(),
            is_dead: dead == "1",
            is_in_copy_mode: in_mode != "0",
            is_input_off: input_off == "1",
            foreground: Foreground::of(pid, Path::new(tty), command),
            dir: dir.into(),
        })
    }

    /// How the pane's program is reading its input now.
    pub fn input_mode(&self) -> InputMode {
        InputMode::of(self.pid, &self.tty)
    }
}

/// Runs tmux, and returns its output or why there is none. With no `socket`, tmux picks the server.
async fn run(socket: Option<&Path>, arguments: &[impl AsRef<OsStr>]) -> Result<String, String> {
    run_with_input(socket, arguments, "").await
}

/// Like [`run`], but gives up after [`QUERY_TIMEOUT`].
async fn query(socket: Option<&Path>, arguments: &[&str]) -> Result<String, String> {
    match tokio::time::timeout(QUERY_TIMEOUT, run(socket, arguments)).await {
        Ok(output) => output,
        Err(_) => Err("tmux does not answer".into()),
    }
}

async fn run_with_input(
    socket: Option<&Path>,
    arguments: &[impl AsRef<OsStr>],
    input: &str,
) -> Result<String, String> {
    let mut command = Command::new("tmux");
    if let Some(socket) = socket {
        command.arg("-S").arg(socket);
    }
    // Without -u, tmux mangles non-ASCII paths when the locale is unset.
    command.arg("-u").args(arguments).kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());

    let cannot_run = |cause: std::io::Error| match cause.kind() {
        ErrorKind::NotFound => "tmux is not installed, or not on PATH".to_owned(),
        _ => format!("cannot run tmux: {cause}"),
    };
    let mut child = command.spawn().map_err(cannot_run)?;
    if let Some(mut stdin) = child.stdin.take() {
        // If tmux has gone, its exit status says why.
        let _ = stdin.write_all(input.as_bytes()).await;
    }

    let output = child.wait_with_output().await.map_err(cannot_run)?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(describe_exit("tmux", output.status, &stderr));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

async fn query_status(socket: Option<&Path>, target: &str) -> Result<PaneStatus, String> {
    let format = format!("{SEPARATOR}{}", STATUS_FIELDS.join(SEPARATOR));
    // display-message falls back to another pane when its target is gone; show-options fails.
    let require_target = ["show-options", "-p", "-t", target, ";"];
    let print_fields = ["display-message", "-p", "-t", target, &format];

    let output = query(socket, &[require_target, print_fields].concat()).await?;
    PaneStatus::parse(&output).ok_or_else(|| {
        "tmux gave an answer that desk cannot read; it needs tmux 3.0 or newer".into()
    })
}

/// Tries a bare name as a session's exact name first, since tmux would also take it for any window
/// whose name starts with it.
async fn resolve_target(socket: Option<&Path>, target: &str) -> Result<PaneStatus, String> {
    let is_bare_name =
        !target.contains([':', '.', '%', '@', '$']) && target.parse::<u32>().is_err();
    if is_bare_name && let Ok(status) = query_status(socket, &format!("={target}:")).await {
        return Ok(status);
    }
    query_status(socket, target).await
}

/// What registering a pane learns about it.
#[derive(Debug)]
pub struct PaneInfo {
    pub pane: Pane,
    pub kind: Option<MemberType>,
    pub dir: PathBuf,
    /// The process id of the program that the pane was made for.
    pub pid: u32,
    /// Why a delivery would wait right now.
    pub hazard: Option<String>,
}

/// Resolves `target` once, to the pane that it means now. With `hold`, keystrokes for that pane
/// will wait while they could do harm.
pub async fn find(socket: Option<&Path>, target: &str, hold: bool) -> Result<PaneInfo> {
    let status = resolve_target(socket, target).await.map_err(|cause| {
        let target = shell_word(target);
        Error::refused(format!("cannot find the tmux pane {target}: {cause}"))
            .hint("list the panes: tmux list-panes -a")
    })?;

    let program = status.foreground.agent().map(str::to_owned);
    let hazard = if hold {
        status.foreground.hazard(None)
    } else {
        None
    };
    let socket = socket.unwrap_or(&status.socket);
    let socket = std::path::absolute(socket).map_err(|cause| Error::io("find", socket, cause))?;
    Ok(PaneInfo {
        kind: program.as_deref().and_then(MemberType::of_program),
        hazard,
        dir: status.dir,
        pid: status.pid,
        pane: Pane {
            target: target.into(),
            socket,
            pane: status.pane,
            server: status.server,
            program,
            hold,
            run: None,
        },
    })
}

/// Fails if `desk run` started the pane's program, and that has ended.
pub fn require_alive(session: &SessionName, pane: &Pane) -> Result<(), Obstacle> {
    if pane.run.is_some_and(|run| !process::is_alive(run)) {
        let name = shell_word(session.as_str());
        return Err(Obstacle::Offline(format!(
            "its program has exited; run: desk run {name} -- PROGRAM"
        )));
    }
    Ok(())
}

/// The pane's status. Fails unless the pane is still the one that was registered.
pub(super) async fn status(session: &SessionName, pane: &Pane) -> Result<PaneStatus, Obstacle> {
    require_alive(session, pane)?;
    let status = query_status(Some(&pane.socket), &pane.pane)
        .await
        .map_err(Obstacle::Offline)?;
    if status.server != pane.server {
        let socket = pane.socket.to_string_lossy();
        let [name, target, socket] = [session.as_str(), &pane.target, &socket].map(shell_word);
        return Err(Obstacle::Offline(format!(
            "tmux has restarted; run: desk sessions add {name} --tmux {target} --socket {socket}"
        )));
    }
    if status.is_dead {
        return Err(Obstacle::Offline("the pane's program has exited".into()));
    }
    Ok(status)
}

/// Fails unless the pane is still the one that was registered.
pub async fn require_own(session: &SessionName, pane: &Pane) -> Result<(), Obstacle> {
    status(session, pane).await?;
    Ok(())
}

/// The process that leads the pane's foreground job.
pub async fn foreground_process(session: &SessionName, pane: &Pane) -> Option<u32> {
    process::terminal_group(status(session, pane).await.ok()?.pid)
}

/// Fails unless the program is there and running. Transports that send no keys use this check.
pub async fn require_running(session: &SessionName, pane: &Pane) -> Result<(), Obstacle> {
    status(session, pane).await?;
    if pane.run.is_some_and(process::is_stopped) {
        return Err(Obstacle::Held(
            "its program is suspended; run fg in its pane".into(),
        ));
    }
    Ok(())
}

/// Captures the pane's screen. Returns `None` if tmux does not show it.
pub async fn screen(Pane { socket, pane, .. }: &Pane) -> Option<Screen> {
    let format =
        "#{pane_width} #{pane_height} #{cursor_x} #{cursor_y} #{cursor_flag} #{pane_title}";
    let print_header = ["display-message", "-p", "-t", pane, format, ";"];
    let print_rows = ["capture-pane", "-p", "-e", "-t", pane];
    let arguments = [&print_header[..], &print_rows].concat();
    let output = query(Some(socket), &arguments).await.ok()?;

    let (header, rows) = output.split_once('\n')?;
    let mut fields = header.splitn(6, ' ');
    let mut next_number = || fields.next()?.parse().ok();
    let width = next_number()?;
    let height = next_number()?;
    let cursor = Caret {
        column: next_number()?,
        row: next_number()?,
        is_visible: next_number()? == 1,
    };
    let title = fields.next().unwrap_or_default();
    Some(Screen::new(title, (width, height), cursor, rows))
}

pub async fn require_screen(pane: &Pane) -> Result<Screen, Obstacle> {
    screen(pane)
        .await
        .ok_or_else(|| Obstacle::Held("its pane cannot be read".into()))
}

/// When the window of each pane on a tmux server last had output, in seconds since 1970.
pub async fn last_output(socket: &Path) -> HashMap<String, i64> {
    let arguments = ["list-panes", "-a", "-F", "#{pane_id} #{window_activity}"];
    let listing = query(Some(socket), &arguments).await.unwrap_or_default();
    listing
        .lines()
        .filter_map(|line| {
            let (pane, seconds) = line.split_once(' ')?;
            Some((pane.to_owned(), seconds.parse().ok()?))
        })
        .collect()
}

/// What becomes of a pane when its program ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AfterExit {
    StayOpen,
    AsConfigured,
}

pub async fn set_after_exit(Pane { socket, pane, .. }: &Pane, after_exit: AfterExit) {
    let mut arguments = vec!["set-option", "-p", "-t", pane];
    if after_exit == AfterExit::StayOpen {
        arguments.extend(["remain-on-exit", "on"]);
    } else {
        arguments.extend(["-u", "remain-on-exit"]);
    }
    // A failure is ignored, since it loses only the program's last lines.
    let _ = run(Some(socket), &arguments).await;
}

/// Closes a pane whose program has ended. Returns its last lines, to follow an error's message.
pub async fn close_dead(Pane { socket, pane, .. }: &Pane) -> String {
    let capture = ["capture-pane", "-p", "-J", "-S", "-100", "-t", pane];
    let shown = run(Some(socket), &capture).await.unwrap_or_default();
    let _ = run(Some(socket), &["kill-pane", "-t", pane]).await;

    let lines: Vec<&str> = shown
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.starts_with("Pane is dead"))
        .collect();
    let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
    last.iter()
        .map(|line| format!("\n  {}", text::inert(line.trim_end())))
        .collect()
}

/// Returns whether the program ends within [`EXIT_TIMEOUT`].
async fn await_exit(program: Run) -> bool {
    poll_until(EXIT_TIMEOUT, || async { !process::is_alive(program) }).await
}

/// Whether the program that `desk run` started is still in its pane. One whose pane is gone is
/// given time to end, and is an error if it does not.
pub async fn is_occupied(session: &SessionName, pane: &Pane) -> Result<bool> {
    let Some(program) = pane.run else {
        return Ok(false);
    };
    if status(session, pane).await.is_ok() {
        return Ok(true);
    }
    if await_exit(program).await {
        return Ok(false);
    }
    let message =
        format!("the pane of {session} cannot be found, but its program is still running");
    Err(Error::refused(message).hint(format!("end it: kill {}", program.pid)))
}

/// Closes a pane, which ends its program.
pub async fn close(pane: &Pane) {
    let _ = run(Some(&pane.socket), &["kill-pane", "-t", &pane.pane]).await;
    if let Some(program) = pane.run {
        await_exit(program).await;
    }
}

/// Pastes text, which is bracketed if the program has asked for that.
pub(super) async fn paste(pane: &Pane, text: &str) -> Result<(), String> {
    // `-d` deletes the buffer afterwards, and `-p` asks for the brackets.
    paste_buffer(pane, text, "-dp").await
}

/// Sends one key as an unbracketed paste. send-keys would also send the key to every pane that is
/// synchronised with this one.
pub(super) async fn press(pane: &Pane, key: char) -> Result<(), String> {
    paste_buffer(pane, &key.to_string(), "-d").await
}

async fn paste_buffer(pane: &Pane, text: &str, flags: &str) -> Result<(), String> {
    let buffer = format!("desk-{}-{}", std::process::id(), pane.pane);
    let load = ["load-buffer", "-b", &buffer, "-", ";"];
    let paste = ["paste-buffer", flags, "-b", &buffer, "-t", &pane.pane];
    run_with_input(Some(&pane.socket), &[&load[..], &paste].concat(), text).await?;
    Ok(())
}

/// Runs `command` with no shell in the pane that `subcommand` makes, and returns the pane's id.
async fn open(subcommand: &[&str], command: &[&OsStr]) -> Result<String> {
    let mut arguments: Vec<OsString> = subcommand.iter().map(OsString::from).collect();
    arguments.extend(["-d", "-P", "-F", "#{pane_id}", "--"].map(OsString::from));
    arguments.extend(command.iter().copied().map(escape_final_semicolon));

    match run(None, &arguments).await {
        Ok(id) => Ok(id.trim().into()),
        Err(cause) => Err(Error::failed(format!("cannot open a pane: {cause}"))),
    }
}

/// tmux takes a final semicolon for the end of its own command.
fn escape_final_semicolon(word: &OsStr) -> OsString {
    match word.to_str().and_then(|word| word.strip_suffix(';')) {
        Some(start) => format!("{start}\\;").into(),
        None => word.into(),
    }
}

pub async fn open_window(label: &str, command: &[&OsStr]) -> Result<String> {
    open(&["new-window", "-n", label], command).await
}

/// The session goes without a name if `label` is taken.
pub async fn open_session(label: &str, command: &[&OsStr]) -> Result<String> {
    match run(None, &["has-session", "-t", &format!("={label}")]).await {
        Ok(_) => open(&["new-session", "-n", label], command).await,
        Err(_) => open(&["new-session", "-n", label, "-s", label], command).await,
    }
}

/// Replaces this process with a tmux client, or returns why not.
pub fn attach(pane: &str) -> Error {
    let cause = std::process::Command::new("tmux")
        .args(["attach", "-t", pane])
        .exec();
    Error::failed(format!("cannot run tmux: {cause}"))
}

pub async fn version() -> Result<String> {
    let unusable = |why: String| Error::failed(why).hint("install tmux 3.0 or newer");
    let output = run(None, &["-V"]).await.map_err(unusable)?;
    let version = output.trim();
    if version.starts_with("tmux 1.") || version.starts_with("tmux 2.") {
        return Err(unusable(format!("{version} is too old")));
    }
    Ok(version.to_owned())
}
