//! Runs a shell command for each delivery, with the prompt on its stdin.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Delivery;
use crate::environment::Environment;
use crate::platform::child::{Group, describe_exit, tail};
use crate::protocol::SessionName;
use crate::protocol::session::queue::Outcome;
use crate::protocol::team::sandbox::Confinement;
use crate::sandbox::Membership;
use crate::store::Home;

/// The kernel starts no program with a variable of over 128 KiB.
const MAX_IDS_BYTES: usize = 120 * 1024;

/// Joins the message ids with spaces. If there are too many, only the newest are kept.
fn joined_ids(delivery: &Delivery) -> String {
    let mut ids = delivery.message_ids.as_slice();
    let mut bytes: usize = ids.iter().map(|id| id.as_str().len() + 1).sum();
    while bytes > MAX_IDS_BYTES
        && let Some((oldest, newer)) = ids.split_first()
    {
        bytes -= oldest.as_str().len() + 1;
        ids = newer;
    }
    let ids: Vec<&str> = ids.iter().map(|id| id.as_str()).collect();
    ids.join(" ")
}

/// The shell for a session's script. A team's file may put all of it in the sandbox.
fn shell(home: &Home, session: &SessionName, dir: &Path) -> crate::Result<Command> {
    let mut env = Environment::for_work_in(home, dir);
    let mut words = Vec::new();
    if let Some(member) = Membership::of(home, session, dir)? {
        member.adapt(&mut env);
        // Unlike an agent program, a script cannot send only its commands into the sandbox.
        let has_route = false;
        if member.confinement(has_route) == Confinement::Process {
            words = member.launcher(home, Vec::new())?;
        }
    }
    words.push("/bin/sh".into());

    let mut command = Command::new(words.remove(0));
    env.apply(command.as_std_mut()).args(words);
    Ok(command)
}

/// Sets the variables that tell a script what it is woken for.
fn set_delivery_variables(command: &mut Command, delivery: &Delivery) {
    command.env("DESK_SESSION_ID", delivery.session.as_str());
    command.env("DESK_MESSAGE_IDS", joined_ids(delivery));
    if let Some((conversation, id)) = &delivery.message {
        command.env("DESK_CHANNEL", conversation.channel.as_str());
        command.env("DESK_MESSAGE_ID", id.as_str());
        if let Some(parent) = conversation.file.parent() {
            command.env("DESK_THREAD", parent.as_str());
        }
    }
    if let Some((duty, task)) = &delivery.duty {
        command.env("DESK_DUTY", duty.to_string());
        if let Some(task) = task {
            command.env("DESK_TASK", task.to_string());
        }
    }
}

pub async fn send(home: &Home, script: &str, dir: &Path, delivery: &Delivery) -> Outcome {
    let mut command = match shell(home, &delivery.session, dir) {
        Ok(command) => command,
        Err(error) => return Outcome::Failed(error.one_line()),
    };
    command.arg("-c").arg(script).current_dir(dir);
    command.env("DESK_HOME", home.path());
    set_delivery_variables(&mut command, delivery);

    match run(&mut command, format!("{}\n", delivery.prompt)).await {
        Ok(outcome) => outcome,
        Err(cause) => Outcome::Failed(format!(
            "cannot run the command in {}: {cause}",
            dir.display()
        )),
    }
}

async fn run(command: &mut Command, input: String) -> io::Result<Outcome> {
    // Stderr is a file, since a pipe would break under a background child when the server stops.
    let stderr = tempfile::tempfile().or_else(|_| File::create("/dev/null"))?;
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(stderr.try_clone()?);
    let mut group = Group::spawn(command)?;
    if let Some(mut stdin) = group.child.stdin.take() {
        // A command need not read its input.
        tokio::spawn(async move { stdin.write_all(input.as_bytes()).await.is_ok() });
    }

    let status = group.child.wait().await?;
    if status.success() {
        group.release();
        return Ok(Outcome::Delivered);
    }
    Ok(Outcome::Failed(describe_exit(
        "the command",
        status,
        &tail(&stderr),
    )))
}
