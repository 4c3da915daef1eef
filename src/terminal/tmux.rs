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
use super::screen::{Caret, Screen};
use crate::platform::child::describe_exit;
use crate::platform::process;
use crate::protocol::session::queue::Obstacle;
use crate::protocol::text::{self, shell_word};
use crate::protocol::{MemberType, Pane, Run, SessionName};
use crate::{Error, Result};

const LOOK_TIMEOUT: Duration = Duration::from_secs(5);

const LAST_LINES: usize = 15;

/// The field separator is printable, because tmux rewrites control characters in its output.
const SEPARATOR: &str = "<|desk|>";

/// How long a program may take to end once its pane is gone.
const EXIT_PATIENCE: Duration = Duration::from_secs(15);

const FIELDS: [&str; 10] = [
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
pub(super) struct PaneCapture {
    server: String,
    socket: PathBuf,
    pane: String,
    pid: u32,
    pub tty: PathBuf,
    dead: bool,
    pub in_mode: bool,
    pub input_off: bool,
    pub foreground: Foreground,
    dir: PathBuf,
}

impl PaneCapture {
    pub fn reading(&self) -> InputMode {
        InputMode::of(self.pid, &self.tty)
    }
}

/// Runs tmux, and returns its output or why there is none.
async fn tmux(
    socket: Option<&Path>,
    arguments: &[impl AsRef<OsStr>],
    input: &str,
) -> Result<String, String> {
    let mut command = Command::new("tmux");
    if let Some(socket) = socket {
        command.arg("-S").arg(socket);
    }
    // Without -u, tmux mangles other scripts in paths when the locale is unset.
    command.arg("-u").args(arguments).kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let failed = |cause: std::io::Error| match cause.kind() {
        ErrorKind::NotFound => "tmux is not installed, or not on PATH".to_owned(),
        _ => format!("cannot run tmux: {cause}"),
    };
    let mut child = command.spawn().map_err(failed)?;
    if let Some(mut stdin) = child.stdin.take() {
        // If tmux has gone, its exit status says why.
        let _ = stdin.write_all(input.as_bytes()).await;
    }
    let output = child.wait_with_output().await.map_err(failed)?;
    if !output.status.success() {
        return Err(describe_exit(
            "tmux",
            output.status,
            &String::from_utf8_lossy(&output.stderr),
        ));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

async fn look(socket: Option<&Path>, target: &str) -> Result<PaneCapture, String> {
    let format = format!("{SEPARATOR}{}", FIELDS.join(SEPARATOR));
    // display-message falls back to another pane when its target is gone; show-options fails.
    let arguments = [
        "show-options",
        "-p",
        "-t",
        target,
        ";",
        "display-message",
        "-p",
        "-t",
        target,
        &format,
    ];
    let answer = tokio::time::timeout(LOOK_TIMEOUT, tmux(socket, &arguments, "")).await;
    let answer = answer.map_err(|_| "tmux does not answer")??;
    let fields: Vec<&str> = answer
        .trim_end_matches('\n')
        .splitn(FIELDS.len() + 1, SEPARATOR)
        .collect();
    let [
        _,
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
        return Err("tmux gave an answer that desk cannot read; it needs tmux 3.0 or newer".into());
    };
    let pid = pid.parse().unwrap_or_default();
    Ok(PaneCapture {
        pid,
        tty: tty.into(),
        server: server.into(),
        socket: socket.into(),
        pane: pane.into(),
        dead: dead == "1",
        in_mode: in_mode != "0",
        input_off: input_off == "1",
        foreground: Foreground::of(pid, Path::new(tty), command),
        dir: dir.into(),
    })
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

/// Resolves `target` once, to the pane that it means now.
pub async fn find(socket: Option<&Path>, target: &str, hold: bool) -> Result<PaneInfo> {
    // tmux would take a bare name for any session's window that starts with it.
    let seen = match look(socket, &format!("={target}:")).await {
        Ok(seen)
            if !target.contains([':', '.', '%', '@', '$']) && target.parse::<u32>().is_err() =>
        {
            Ok(seen)
        }
        _ => look(socket, target).await,
    };
    let seen = seen.map_err(|cause| {
        Error::refused(format!(
            "cannot find the tmux pane {}: {cause}",
            shell_word(target)
        ))
        .hint("list the panes: tmux list-panes -a")
    })?;
    let program = seen.foreground.agent().map(str::to_owned);
    let socket = socket.unwrap_or(&seen.socket);
    let socket = std::path::absolute(socket).map_err(|cause| Error::io("find", socket, cause))?;
    Ok(PaneInfo {
        kind: program.as_deref().and_then(MemberType::of_program),
        hazard: seen.foreground.hazard(None).filter(|_| hold),
        dir: seen.dir,
        pid: seen.pid,
        pane: Pane {
            target: target.into(),
            socket,
            pane: seen.pane,
            server: seen.server,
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

/// The pane, if it is still the one that was registered.
pub(super) async fn sight(session: &SessionName, pane: &Pane) -> Result<PaneCapture, Obstacle> {
    require_alive(session, pane)?;
    let seen = look(Some(&pane.socket), &pane.pane)
        .await
        .map_err(Obstacle::Offline)?;
    if seen.server != pane.server {
        let socket = pane.socket.to_string_lossy();
        let [name, target, socket] = [session.as_str(), &pane.target, &socket].map(shell_word);
        return Err(Obstacle::Offline(format!(
            "tmux has restarted; run: desk sessions add {name} --tmux {target} --socket {socket}"
        )));
    }
    if seen.dead {
        return Err(Obstacle::Offline("the pane's program has exited".into()));
    }
    Ok(seen)
}

/// Fails unless the pane is still the one that was registered.
pub async fn require_own(session: &SessionName, pane: &Pane) -> Result<(), Obstacle> {
    sight(session, pane).await.map(drop)
}

/// Fails unless the program is there and running. Transports that send no keys use this check.
pub async fn require_running(session: &SessionName, pane: &Pane) -> Result<(), Obstacle> {
    sight(session, pane).await?;
    if pane.run.is_some_and(process::is_stopped) {
        Err(Obstacle::Held(
            "its program is suspended; run fg in its pane".into(),
        ))
    } else {
        Ok(())
    }
}

/// Captures the pane's screen. Returns `None` if tmux does not show it.
pub async fn screen(Pane { socket, pane, .. }: &Pane) -> Option<Screen> {
    let format =
        "#{pane_width} #{pane_height} #{cursor_x} #{cursor_y} #{cursor_flag} #{pane_title}";
    let arguments = [
        "display-message",
        "-p",
        "-t",
        pane,
        format,
        ";",
        "capture-pane",
        "-p",
        "-e",
        "-t",
        pane,
    ];
    let answer = tokio::time::timeout(LOOK_TIMEOUT, tmux(Some(socket), &arguments, ""))
        .await
        .ok()?
        .ok()?;
    let (head, captured) = answer.split_once('\n')?;
    let mut fields = head.splitn(6, ' ');
    let mut number = || fields.next()?.parse().ok();
    let size = (number()?, number()?);
    let cursor = Caret {
        column: number()?,
        row: number()?,
        is_visible: number()? == 1,
    };
    Some(Screen::new(
        fields.next().unwrap_or_default(),
        size,
        cursor,
        captured,
    ))
}

pub async fn require_screen(pane: &Pane) -> Result<Screen, Obstacle> {
    screen(pane)
        .await
        .ok_or_else(|| Obstacle::Held("its pane cannot be read".into()))
}

/// When the window of each pane on a tmux server last had output, in seconds since 1970.
pub async fn last_output(socket: &Path) -> HashMap<String, i64> {
    let listing = tmux(
        Some(socket),
        &["list-panes", "-a", "-F", "#{pane_id} #{window_activity}"],
        "",
    );
    let listed = tokio::time::timeout(LOOK_TIMEOUT, listing).await;
    let parse = |line: &str| {
        let (pane, second) = line.split_once(' ')?;
        Some((pane.to_owned(), second.parse().ok()?))
    };
    listed
        .ok()
        .and_then(Result::ok)
        .unwrap_or_default()
        .lines()
        .filter_map(parse)
        .collect()
}

/// Makes the pane stay open when its program ends, or goes back to the user's own setting.
pub async fn keep_after_exit(Pane { socket, pane, .. }: &Pane, keeps: bool) {
    let change = if keeps {
        ["remain-on-exit", "on"]
    } else {
        ["-u", "remain-on-exit"]
    };
    // A failure is ignored, since it loses only the program's last lines.
    let _ = tmux(
        Some(socket),
        &[&["set-option", "-p", "-t", pane], &change[..]].concat(),
        "",
    )
    .await;
}

/// Closes a pane whose program has ended. Returns its last lines, to follow an error's message.
pub async fn close_dead(Pane { socket, pane, .. }: &Pane) -> String {
    let capture = ["capture-pane", "-p", "-J", "-S", "-100", "-t", pane];
    let shown = tmux(Some(socket), &capture, "").await.unwrap_or_default();
    let _ = tmux(Some(socket), &["kill-pane", "-t", pane], "").await;
    let is_own = |line: &&str| !line.trim().is_empty() && !line.starts_with("Pane is dead");
    let lines: Vec<&str> = shown.lines().filter(is_own).collect();
    let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
    last.iter()
        .map(|line| format!("\n  {}", text::inert(line.trim_end())))
        .collect()
}

/// Whether a program ends soon.
async fn await_end(run: Option<Run>) -> bool {
    let has_ended = || async { run.is_none_or(|run| !process::is_alive(run)).then_some(()) };
    super::poll(EXIT_PATIENCE, has_ended).await.is_some()
}

/// Whether the program that `desk run` started is still in its pane. One whose pane is gone is
/// given time to end, and is an error if it does not.
pub async fn is_occupied(session: &SessionName, pane: &Pane) -> Result<bool> {
    let Some(run) = pane.run else {
        return Ok(false);
    };
    match sight(session, pane).await {
        Ok(_) => Ok(true),
        Err(_) if await_end(Some(run)).await => Ok(false),
        Err(_) => Err(Error::refused(format!(
            "the pane of {session} cannot be found, but its program is still running"
        ))
        .hint(format!("end it: kill {}", run.pid))),
    }
}

/// Closes a pane, which ends its program.
pub async fn close(
    Pane {
        socket, pane, run, ..
    }: &Pane,
) {
    let _ = tmux(Some(socket), &["kill-pane", "-t", pane], "").await;
    await_end(*run).await;
}

/// `flags` are paste-buffer's. Unlike send-keys, a paste reaches no synchronised pane.
pub(super) async fn paste(pane: &Pane, text: &str, flags: &str) -> Result<(), String> {
    let buffer = format!("desk-{}-{}", std::process::id(), pane.pane);
    let load = ["load-buffer", "-b", &buffer, "-", ";"];
    let paste = ["paste-buffer", flags, "-b", &buffer, "-t", &pane.pane];
    tmux(Some(&pane.socket), &[&load[..], &paste].concat(), text)
        .await
        .map(drop)
}

/// Runs `command` in a new pane, with no shell, and returns the pane's id.
async fn open(how: &[&str], command: &[&OsStr]) -> Result<String> {
    // tmux takes a final semicolon for the end of its own command.
    let escape = |word: &&OsStr| match word.to_str().and_then(|word| word.strip_suffix(';')) {
        Some(start) => format!("{start}\\;").into(),
        None => OsString::from(word),
    };
    let flags = how
        .iter()
        .chain(&["-d", "-P", "-F", "#{pane_id}", "--"])
        .map(OsString::from);
    let arguments: Vec<OsString> = flags.chain(command.iter().map(escape)).collect();
    let id = tmux(None, &arguments, "").await;
    Ok(id
        .map_err(|cause| Error::failed(format!("cannot open a pane: {cause}")))?
        .trim()
        .into())
}

pub async fn open_window(label: &str, command: &[&OsStr]) -> Result<String> {
    open(&["new-window", "-n", label], command).await
}

/// The session goes without a name if `label` is taken.
pub async fn open_session(label: &str, command: &[&OsStr]) -> Result<String> {
    match tmux(None, &["has-session", "-t", &format!("={label}")], "").await {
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
    let version = tmux(None, &["-V"], "")
        .await
        .map_err(unusable)?
        .trim()
        .to_owned();
    if ["tmux 1.", "tmux 2."]
        .iter()
        .any(|old| version.starts_with(old))
    {
        Err(unusable(format!("{version} is too old")))
    } else {
        Ok(version)
    }
}
