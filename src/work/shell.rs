//! Runs a team's set-up or its check in a worktree's sandbox.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tokio::process::Command;

use super::git::input_file;
use super::worktree::{Worktree, remove_path};
use crate::platform::child::Group;
use crate::protocol::team::Script;
use crate::protocol::{text, time};
use crate::sandbox::refusal::{self, SandboxRefusal};
use crate::sandbox::{self, Purpose, Secrets, private_folder};
use crate::{Error, Result, runtime};

/// How often a run is asked whether it is still wanted.
const LOOK: Duration = Duration::from_millis(250);

const MAX_OUTPUT_BYTES: u64 = 256 * 1024 * 1024;
const TAIL_BYTES: u64 = 6 * 1024;
const TAIL_LINES: usize = 60;

/// How much of a failed run's output is searched for a refusal of the sandbox's.
const SEARCHED_BYTES: u64 = 256 * 1024;

/// No secret is longer, so one that the start of an excerpt cuts is still masked.
const MASKED_MARGIN: u64 = 64 * 1024;

/// For a command of desk's own, such as packing an agent's commits.
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(120);

/// Which hosts a run may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosts {
    Known,
    /// Any host, which is known from then on.
    Learn,
}

#[derive(Clone, Copy)]
pub(super) struct ShellStep<'a> {
    pub script: &'a Script,
    pub purpose: Purpose,
    pub hosts: Hosts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShellOutcome {
    Passed,
    /// The text completes "the check …".
    Failed(String),
    /// Something outside has ended it, which says nothing of the code.
    Killed(String),
    Unwanted,
}

pub struct ShellRun {
    pub ending: ShellOutcome,
    script: Script,
    /// Both of its streams.
    output: File,
    secrets: Secrets,
    /// What the sandbox has refused it, if that seems to be why it has failed.
    pub refusal: Option<SandboxRefusal>,
}

impl ShellRun {
    /// The last `bytes` of its output, with the team's secrets masked.
    pub fn end(&self, bytes: u64) -> Vec<u8> {
        let length = self.output.metadata().map_or(0, |it| it.len());
        let wanted = length.min(bytes + MASKED_MARGIN);
        let mut end = vec![0; wanted as usize];
        if self
            .output
            .read_exact_at(&mut end, length - wanted)
            .is_err()
        {
            return Vec::new();
        }
        let masked = self.secrets.mask_bytes(&end);
        masked[masked.len().saturating_sub(bytes as usize)..].to_vec()
    }

    /// Says how it has ended, in a sentence that starts with its command.
    pub fn summary(&self) -> String {
        let how = match &self.ending {
            ShellOutcome::Passed => "has passed",
            ShellOutcome::Failed(how) | ShellOutcome::Killed(how) => how,
            ShellOutcome::Unwanted => "was stopped",
        };
        let command = text::excerpt(&self.secrets.mask(self.script.as_str()), 200);
        match &self.refusal {
            Some(refusal) => format!("`{command}` {how}, and {refusal}"),
            None => format!("`{command}` {how}."),
        }
    }

    /// The summary, and the last lines of its output as a block of code.
    pub fn report(&self) -> String {
        let end = text::last_frames(&text::strip_colour(&String::from_utf8_lossy(
            &self.end(TAIL_BYTES),
        )));
        let lines = Vec::from_iter(
            end.trim_end()
                .lines()
                .map(|line| format!("\n    {}", text::inert(line))),
        );
        match lines[lines.len().saturating_sub(TAIL_LINES)..].concat() {
            tail if tail.is_empty() => self.summary(),
            tail => format!("{}\nIts output ends:\n{tail}", self.summary()),
        }
    }
}

fn ending(status: ExitStatus) -> ShellOutcome {
    // A shell reports the signal that has ended its child as 128 more.
    match status
        .code()
        .filter(|code| ![128 + 9, 128 + 15].contains(code))
    {
        Some(0) => ShellOutcome::Passed,
        Some(code) => ShellOutcome::Failed(format!("has exited with status {code}")),
        None => ShellOutcome::Killed(format!("was killed ({status})")),
    }
}

/// Runs a command until it ends, or there is an objection. Nothing that it has started is left running.
async fn supervise(
    command: &mut Command,
    objection: impl Fn() -> Option<ShellOutcome>,
) -> io::Result<ShellOutcome> {
    let mut group = Group::spawn(command)?;
    loop {
        if let Ok(status) = tokio::time::timeout(LOOK, group.child.wait()).await {
            return status.map(ending);
        } else if let Some(ending) = objection() {
            return Ok(ending);
        }
    }
}

/// Runs a command that prints to `output`, within the limits on time and output.
fn run_within(
    command: std::process::Command,
    output: &File,
    timeout: Duration,
    is_wanted: &dyn Fn() -> bool,
) -> io::Result<ShellOutcome> {
    let started = Instant::now();
    let objection = || {
        if started.elapsed() > timeout {
            Some(ShellOutcome::Failed(format!(
                "has timed out after {}",
                time::rough(timeout)
            )))
        } else if output
            .metadata()
            .is_ok_and(|it| it.len() > MAX_OUTPUT_BYTES)
        {
            Some(ShellOutcome::Failed("has printed more than 256 MiB".into()))
        } else {
            (!is_wanted()).then_some(ShellOutcome::Unwanted)
        }
    };
    let runtime = runtime::new().map_err(io::Error::other)?;
    runtime.block_on(supervise(&mut Command::from(command), objection))
}

pub(super) fn run(
    worktree: &Worktree<'_>,
    ShellStep {
        script,
        purpose,
        hosts,
    }: ShellStep<'_>,
    is_wanted: &dyn Fn() -> bool,
) -> Result<ShellRun> {
    let failed = |cause: io::Error| Error::failed(format!("cannot run `{script}`: {cause}"));
    let team = &worktree.site.team;
    let files = worktree.sandbox().files(&worktree.site.home)?;
    let temporary = private_folder(team, &worktree.name).join("tmp");
    if worktree.is_scratch() {
        files.forget_refusals()?;
        remove_path(&temporary)?;
    }
    let mut policy = worktree.site.policy(&worktree.name, purpose)?;
    if hosts == Hosts::Learn {
        policy = policy.learning();
    }
    // In this folder a script can open the file again, as /dev/stderr.
    let named = tempfile::Builder::new()
        .append(true)
        .tempfile_in(&temporary)
        .map_err(failed)?;
    let mut command =
        sandbox::command_under(&policy, &["/bin/sh", "-c", script.as_str()]).map_err(failed)?;
    command.stdout(named.as_file().try_clone().map_err(failed)?);
    command.stderr(named.as_file().try_clone().map_err(failed)?);
    let ending =
        run_within(command, named.as_file(), team.file.patience(), is_wanted).map_err(failed)?;

    let mut run = ShellRun {
        ending,
        script: script.clone(),
        output: named.into_file(),
        secrets: Secrets::of(team),
        refusal: None,
    };
    if matches!(run.ending, ShellOutcome::Failed(_)) {
        let output = text::strip_colour(&String::from_utf8_lossy(&run.end(SEARCHED_BYTES)));
        run.refusal = refusal::find(team, &policy, &files.refused(), &output);
    }
    Ok(run)
}

/// Runs a program in the worktree's sandbox, and returns what it has printed. `None` if it fails.
pub(super) fn capture(
    worktree: &Worktree<'_>,
    words: &[&str],
    input: &str,
) -> Result<Option<File>> {
    let failed =
        |cause: io::Error| Error::failed(format!("cannot run {}: {cause}", words.join(" ")));
    let output = tempfile::tempfile().map_err(failed)?;
    let policy = worktree.site.policy(&worktree.name, Purpose::Check)?;
    let mut command = sandbox::command_under(&policy, words).map_err(failed)?;
    command
        .stdin(input_file(input.as_bytes())?)
        .stderr(Stdio::null());
    command.stdout(output.try_clone().map_err(failed)?);
    let ending = run_within(command, &output, CAPTURE_TIMEOUT, &|| true).map_err(failed)?;
    Ok((ending == ShellOutcome::Passed).then_some(output))
}
