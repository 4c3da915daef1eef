//! Finds the threads that Codex has open, and queues prompts to them.

use std::path::Path;
use std::process::Stdio;

use serde_json::json;
use tokio::process::Command;

use super::record::rollout;
use crate::environment::Environment;
use crate::platform::child::{Group, describe_exit, tail};
use crate::programs::records;
use crate::protocol::session::queue::{Obstacle, Outcome, Stall};
use crate::protocol::{Codex, ThreadId, Via};
use crate::store::Home;
use crate::terminal::screen::{Screen, without_layout};
use crate::terminal::{PICKUP_TIMEOUT, Terminal, poll, tmux};

/// The folder that has a file for each open thread.
const OPEN_THREADS: &str = "thread-writer-locks";

fn open_threads(codex: &Codex) -> Vec<ThreadId> {
    let Ok(entries) = codex.codex_home.join(OPEN_THREADS).read_dir() else {
        return Vec::new();
    };
    entries
        .flatten()
        .filter_map(|entry| {
            let name = entry.file_name();
            let id = name.to_str()?.strip_suffix(".lock")?;
            id.parse().ok()
        })
        .collect()
}

pub fn require_open(codex: &Codex, thread: &ThreadId) -> Result<(), Obstacle> {
    if !open_threads(codex).contains(thread) {
        return Err(Obstacle::Offline(format!(
            "Codex does not have the thread {thread} open"
        )));
    }
    Ok(())
}

/// How to run the Codex that a terminal was registered with.
pub(super) fn install_of(terminal: Terminal<'_>) -> Option<&Codex> {
    match &terminal.session.via {
        Via::Codex(codex) => Some(codex),
        _ => None,
    }
}

/// The thread that the status line names, which changes with `/new` and `/resume`.
pub(super) fn shown_on(screen: &Screen, codex: &Codex) -> Option<ThreadId> {
    let status = without_layout(&screen.below_cursor().concat());
    open_threads(codex)
        .into_iter()
        .find(|id| status.contains(id.as_str()))
}

/// The thread that a terminal is in now.
pub(super) async fn current(terminal: Terminal<'_>) -> Option<(&Codex, ThreadId)> {
    let codex = install_of(terminal)?;
    let screen = tmux::screen(terminal.pane).await?;
    let thread = shown_on(&screen, codex)?;
    Some((codex, thread))
}

/// Queues a prompt, and waits until it appears in the thread's record.
pub async fn send(
    home: &Home,
    codex: &Codex,
    dir: &Path,
    thread: &ThreadId,
    prompt: &str,
) -> Outcome {
    let old_record = rollout(codex, thread);
    let old_metadata = old_record.as_ref().and_then(|file| file.metadata().ok());

    let mut command = queue_command(home, codex, dir, thread, prompt);
    match run_queue_command(&mut command).await {
        Ok(Outcome::Delivered) => {}
        Ok(outcome) => return outcome,
        Err(cause) => {
            return Outcome::Failed(format!("cannot run {}: {cause}", codex.program.display()));
        }
    }
    // Without a record, nothing can confirm that the prompt was taken.
    let (Some(old_record), Some(old_metadata)) = (old_record, old_metadata) else {
        return Outcome::Delivered;
    };

    // The record is JSON, so the prompt is searched for in its escaped form.
    let quoted = json!(prompt).to_string();
    let escaped = quoted.trim_matches('"');
    let check = || async {
        let record = rollout(codex, thread)?;
        let offset = if record == old_record {
            old_metadata.len()
        } else {
            0
        };
        let is_recorded = records::count_lines(&record, offset, escaped) > 0;
        is_recorded.then_some(Outcome::Delivered)
    };
    poll(PICKUP_TIMEOUT, check)
        .await
        .unwrap_or(Outcome::Stuck(Stall::NotTaken))
}

fn queue_command(
    home: &Home,
    codex: &Codex,
    dir: &Path,
    thread: &ThreadId,
    prompt: &str,
) -> Command {
    let mut command = Command::new(&codex.program);
    Environment::for_work_in(home, dir).apply(command.as_std_mut());
    command.env("CODEX_HOME", &codex.codex_home);
    command.env("PATH", &codex.path);

    command.args(["queue", "--thread", thread.as_str()]);
    command.arg(format!("--message={prompt}"));
    if let Some(profile) = &codex.profile {
        command.arg(format!("--profile={profile}"));
    }
    command.current_dir(if dir.is_dir() { dir } else { Path::new("/") });
    command
}

async fn run_queue_command(command: &mut Command) -> std::io::Result<Outcome> {
    let stderr = tempfile::tempfile()?;
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(stderr.try_clone()?);
    let mut group = Group::spawn(command)?;
    let status = group.child.wait().await?;
    let message = tail(&stderr);
    // The command may have started Codex's daemon, which must go on running.
    group.release();

    Ok(match status.code() {
        Some(0) => Outcome::Delivered,
        Some(_) if message.contains("no rollout found") => Outcome::Booting(
            "this Codex thread takes messages after its first prompt; type one".into(),
        ),
        Some(_) => Outcome::Failed(describe_exit("codex queue", status, &message)),
        None => Outcome::Unknown(describe_exit("codex queue", status, &message)),
    })
}
