//! Runs a shell command for each delivery, with the prompt on its stdin.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Delivery;
use crate::process::{Group, Tail, describe_exit};
use crate::protocol::queue::Outcome;
use crate::store::Home;

/// How long to wait for the last of stderr, which a background child may hold open.
const STDERR_GRACE: Duration = Duration::from_millis(100);

/// What the server may have inherited, and that would mislead the command.
const INHERITED: [&str; 6] =
    ["DESK_API", "DESK_TOKEN", "DESK_CHANNEL", "DESK_MESSAGE_ID", "DESK_THREAD", "CODEX_THREAD_ID"];

pub async fn send(home: &Home, script: &str, dir: &Path, delivery: &Delivery) -> Outcome {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(script).current_dir(dir);
    for name in INHERITED {
        command.env_remove(name);
    }
    command.env("DESK_HOME", home.path()).env("DESK_SESSION_ID", delivery.session.as_str());
    if let Some((conversation, id)) = &delivery.message {
        command.env("DESK_CHANNEL", conversation.channel.as_str());
        command.env("DESK_MESSAGE_ID", id.as_str());
        command.envs(conversation.file.parent().map(|parent| ("DESK_THREAD", parent.as_str())));
    }
    run(&mut command, format!("{}\n", delivery.prompt)).await.unwrap_or_else(|cause| {
        Outcome::Failed(format!("cannot run the command in {}: {cause}", dir.display()))
    })
}

async fn run(command: &mut Command, input: String) -> io::Result<Outcome> {
    let mut group =
        Group::spawn(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()))?;
    if let Some(mut stdin) = group.child.stdin.take() {
        // A command need not read its input.
        tokio::spawn(async move { stdin.write_all(input.as_bytes()).await.is_ok() });
    }
    let stderr = Tail::default();
    let draining = group.child.stderr.take().map(|pipe| tokio::spawn(stderr.clone().drain(pipe)));
    let status = group.child.wait().await?;
    if status.success() {
        group.release();
        return Ok(Outcome::Delivered);
    }
    drop(group);
    if let Some(draining) = draining {
        let _ = tokio::time::timeout(STDERR_GRACE, draining).await;
    }
    Ok(Outcome::Failed(describe_exit("the command", status, &stderr.text())))
}
