//! Types into a tmux pane: a paste, a moment to settle, then Enter.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::foreground::Foreground;
use super::{Delivery, Obstacle};
use crate::process::describe_exit;
use crate::protocol::queue::Outcome;
use crate::protocol::text::{inert_line, shell_word};
use crate::protocol::{MemberType, Pane, SessionName};
use crate::{Error, Result};

/// Programs that take a burst of keys for a paste would take an immediate Enter for part of it.
const SETTLE: Duration = Duration::from_millis(150);

const LOOK_TIMEOUT: Duration = Duration::from_secs(5);

/// Printable, because tmux rewrites control characters in what it prints.
const SEPARATOR: &str = "<|desk|>";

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
struct Sighting {
    server: String,
    socket: PathBuf,
    pane: String,
    dead: bool,
    in_mode: bool,
    input_off: bool,
    foreground: Foreground,
    dir: PathBuf,
}

/// Runs tmux, and returns its output or why there is none.
async fn tmux(socket: Option<&Path>, arguments: &[&str], input: &str) -> Result<String, String> {
    let mut command = Command::new("tmux");
    if let Some(socket) = socket {
        command.arg("-S").arg(socket);
    }
    // Without -u, tmux mangles other scripts in paths when the locale is unset.
    command.arg("-u").args(arguments).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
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
        return Err(describe_exit("tmux", output.status, &String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

async fn look(socket: Option<&Path>, target: &str) -> Result<Sighting, String> {
    let format = format!("{SEPARATOR}{}", FIELDS.join(SEPARATOR));
    // display-message falls back to another pane when its target is gone; show-options fails.
    let arguments =
        ["show-options", "-p", "-t", target, ";", "display-message", "-p", "-t", target, &format];
    let answer = tokio::time::timeout(LOOK_TIMEOUT, tmux(socket, &arguments, "")).await;
    let answer = answer.map_err(|_| "tmux does not answer")??;
    let fields: Vec<&str> =
        answer.trim_end_matches('\n').splitn(FIELDS.len() + 1, SEPARATOR).collect();
    let [_, server, socket, pane, pid, tty, dead, in_mode, input_off, command, dir] = fields[..]
    else {
        return Err("tmux gave an answer that desk cannot read; it needs tmux 3.0 or newer".into());
    };
    Ok(Sighting {
        server: server.into(),
        socket: socket.into(),
        pane: pane.into(),
        dead: dead == "1",
        in_mode: in_mode != "0",
        input_off: input_off == "1",
        foreground: Foreground::of(pid.parse().unwrap_or_default(), Path::new(tty), command),
        dir: dir.into(),
    })
}

/// What registering a pane learns about it.
#[derive(Debug)]
pub struct Found {
    pub pane: Pane,
    pub kind: Option<MemberType>,
    pub dir: PathBuf,
    /// Why a delivery would wait right now.
    pub hazard: Option<String>,
}

/// Resolves `target` once, to the pane that it means now.
pub async fn find(socket: Option<&Path>, target: &str, hold: bool) -> Result<Found> {
    let seen = look(socket, target).await.map_err(|cause| {
        Error::refused(format!("cannot find the tmux pane {}: {cause}", shell_word(target)))
            .hint("list the panes: tmux list-panes -a")
    })?;
    let program = seen.foreground.agent().map(str::to_owned);
    let socket = socket.unwrap_or(&seen.socket);
    let socket = std::path::absolute(socket).map_err(|cause| Error::io("find", socket, cause))?;
    Ok(Found {
        kind: program.as_deref().and_then(MemberType::of_program),
        hazard: seen.foreground.hazard(None).filter(|_| hold),
        dir: seen.dir,
        pane: Pane {
            target: target.into(),
            socket,
            pane: seen.pane,
            server: seen.server,
            program,
            hold,
        },
    })
}

/// The pane, if it is still the one that was registered.
async fn sight(session: &SessionName, pane: &Pane) -> Result<Sighting, Obstacle> {
    let seen = look(Some(&pane.socket), &pane.pane).await.map_err(Obstacle::Offline)?;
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

pub async fn probe(session: &SessionName, pane: &Pane) -> Result<(), Obstacle> {
    let seen = sight(session, pane).await?;
    let hazard = match seen {
        Sighting { input_off: true, .. } => Some("the pane's input is turned off".into()),
        _ if !pane.hold => None,
        // There tmux does not bracket a paste, so the program would take it for keys.
        Sighting { in_mode: true, .. } => Some("the pane is scrolled back; leave copy mode".into()),
        _ => seen.foreground.hazard(pane.program.as_deref()),
    };
    hazard.map_or(Ok(()), |reason| Err(Obstacle::Held(reason)))
}

/// `flags` are paste-buffer's. Unlike send-keys, a paste reaches no synchronised pane.
async fn paste(pane: &Pane, text: &str, flags: &str) -> Result<(), String> {
    let buffer = format!("desk-{}-{}", std::process::id(), pane.pane);
    let load = ["load-buffer", "-b", &buffer, "-", ";"];
    let paste = ["paste-buffer", flags, "-b", &buffer, "-t", &pane.pane];
    tmux(Some(&pane.socket), &[&load[..], &paste].concat(), text).await.map(drop)
}

pub async fn send(pane: &Pane, Delivery { session, prompt, .. }: &Delivery) -> Outcome {
    if let Err(obstacle) = probe(session, pane).await {
        return obstacle.into();
    }
    // -p brackets the paste if the program has asked for that. One that has not would submit at
    // each line break, and leave the rest to whoever reads the terminal next.
    if let Err(cause) = paste(pane, &inert_line(prompt), "-dp").await {
        return Outcome::Failed(cause);
    }
    tokio::time::sleep(SETTLE).await;
    let entered = match sight(session, pane).await {
        Ok(Sighting { foreground: Foreground::Shell(name), .. }) if pane.hold => {
            Err(format!("the pane fell back to {name}"))
        }
        Ok(_) => paste(pane, "\r", "-d").await,
        Err(Obstacle::Held(cause) | Obstacle::Offline(cause)) => Err(cause),
    };
    match entered {
        Ok(()) => Outcome::Delivered,
        Err(cause) => Outcome::Unknown(format!("pasted, but Enter was not pressed: {cause}")),
    }
}
