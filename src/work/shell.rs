//! Runs a team's set-up or its check in a worktree's sandbox.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::process::Command;

use super::paths::{is_empty_folder, remove_path};
use super::worktree::Worktree;
use crate::git::input_file;
use crate::platform::awake::AwakeTimer;
use crate::platform::child::Group;
use crate::protocol::team::Script;
use crate::protocol::{text, time};
use crate::sandbox::refusal::{self, SandboxRefusal};
use crate::sandbox::{self, Purpose, Secrets, private_folder};
use crate::{Error, Result, runtime};

/// How often desk checks whether to stop a run.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A shell exits with 128 plus the number of the signal that ended its child.
const KILLED_STATUS: i32 = 128 + 9;
const TERMINATED_STATUS: i32 = 128 + 15;

const MAX_OUTPUT_BYTES: u64 = 256 * 1024 * 1024;

/// How much of the end of the output a report quotes.
const TAIL_BYTES: u64 = 6 * 1024;
const TAIL_LINES: usize = 60;

/// How much of a failed run's output is searched for something that the sandbox refused.
const SEARCHED_BYTES: u64 = 256 * 1024;

/// Masking starts this far before an excerpt, to catch a secret that spans its start. No secret is
/// longer than this.
const MASKED_MARGIN: u64 = 64 * 1024;

/// The time limit for desk's own commands, such as the one that packs an agent's commits.
const OWN_COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

/// Which hosts a run may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosts {
    /// Only the hosts that are allowed already.
    Known,
    /// Any host. Those that the run uses are allowed from then on.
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
    Exited(i32),
    /// The run has passed a limit. The text completes "the check …".
    Failed(String),
    /// A signal ended the run, which says nothing about the code.
    Killed(String),
    /// desk stopped the run, because its result was no longer needed.
    Unwanted,
}

/// A finished run of the set-up or the check.
pub struct ShellRun {
    pub ending: ShellOutcome,
    script: Script,
    /// Its standard output and standard error together.
    output: File,
    secrets: Secrets,
    /// What the sandbox refused, if that seems to be why the run failed.
    pub refusal: Option<SandboxRefusal>,
}

impl ShellRun {
    /// The last `bytes` of the output, with the team's secrets masked.
    pub fn tail(&self, bytes: u64) -> Vec<u8> {
        let length = self.output.metadata().map_or(0, |metadata| metadata.len());
        let wanted = length.min(bytes + MASKED_MARGIN);
        let mut buffer = vec![0; wanted as usize];
        if self
            .output
            .read_exact_at(&mut buffer, length - wanted)
            .is_err()
        {
            return Vec::new();
        }

        let masked = self.secrets.mask_bytes(&buffer);
        let start = masked.len().saturating_sub(bytes as usize);
        masked[start..].to_vec()
    }

    /// Like [`Self::tail`], but as text with no colour codes.
    fn plain_tail(&self, bytes: u64) -> String {
        text::strip_colour(&String::from_utf8_lossy(&self.tail(bytes)))
    }

    /// Says how the run ended, in a sentence that starts with its command.
    pub fn summary(&self) -> String {
        let how = match &self.ending {
            ShellOutcome::Passed => "has passed",
            ShellOutcome::Exited(code) => &format!("has exited with status {code}"),
            ShellOutcome::Failed(how) | ShellOutcome::Killed(how) => how,
            ShellOutcome::Unwanted => "was stopped",
        };
        let command = text::excerpt(&self.secrets.mask(self.script.as_str()), 200);
        match &self.refusal {
            Some(refusal) => format!("`{command}` {how}, and {refusal}"),
            None => format!("`{command}` {how}."),
        }
    }

    /// The summary, and the last lines of the output as a block of code.
    pub fn report(&self) -> String {
        let tail = text::last_frames(&self.plain_tail(TAIL_BYTES));
        let lines: Vec<&str> = tail.trim_end().lines().collect();
        if lines.is_empty() {
            return self.summary();
        }

        let mut report = format!("{}\nIts output ends:\n", self.summary());
        let first_shown = lines.len().saturating_sub(TAIL_LINES);
        for line in &lines[first_shown..] {
            report += &format!("\n    {}", text::inert(line));
        }
        report
    }
}

fn outcome_of(status: ExitStatus) -> ShellOutcome {
    match status.code() {
        Some(0) => ShellOutcome::Passed,
        None | Some(KILLED_STATUS | TERMINATED_STATUS) => {
            ShellOutcome::Killed(format!("was killed ({status})"))
        }
        Some(code) => ShellOutcome::Exited(code),
    }
}

/// Runs a command until it exits, or until `reason_to_stop` returns one. Nothing that the command
/// has started is left running.
async fn supervise(
    command: &mut Command,
    mut reason_to_stop: impl FnMut() -> Option<ShellOutcome>,
) -> io::Result<ShellOutcome> {
    let mut group = Group::spawn(command)?;
    loop {
        if let Ok(status) = tokio::time::timeout(POLL_INTERVAL, group.child.wait()).await {
            return status.map(outcome_of);
        }
        if let Some(outcome) = reason_to_stop() {
            return Ok(outcome);
        }
    }
}

/// Runs a command that prints to `output`, within the limits on time and output.
fn run_with_limits(
    command: std::process::Command,
    output: &File,
    timeout: Duration,
    is_wanted: &dyn Fn() -> bool,
) -> io::Result<ShellOutcome> {
    let mut timer = AwakeTimer::start();
    let reason_to_stop = || {
        if timer.elapsed() > timeout {
            let how = format!("has timed out after {}", time::rough(timeout));
            return Some(ShellOutcome::Failed(how));
        }
        if output
            .metadata()
            .is_ok_and(|metadata| metadata.len() > MAX_OUTPUT_BYTES)
        {
            return Some(ShellOutcome::Failed("has printed more than 256 MiB".into()));
        }
        if !is_wanted() {
            return Some(ShellOutcome::Unwanted);
        }
        None
    };
    let runtime = runtime::new().map_err(io::Error::other)?;
    runtime.block_on(supervise(&mut Command::from(command), reason_to_stop))
}

/// Makes a script of several lines fail as soon as one of them does.
///
/// `set -e` alone overlooks lines such as `cd app && make` and `! grep TODO *`. So each line that
/// ends a command is followed by one that fails if that command has.
fn failing_with_any_line(script: &str) -> String {
    let lines: Vec<&str> = script.trim().lines().collect();
    if lines.len() == 1 {
        return script.to_owned();
    }

    let mut strict = String::from("set -e; ");
    for line in lines {
        strict += &format!("{line}\n");
        if !line.ends_with('\\') && ends_command(&strict) {
            strict += "(exit $?); ";
        }
    }
    strict
}

/// Whether another command could follow this script.
fn ends_command(script: &str) -> bool {
    // The shell accepts a here-document that has no end, and there it accepts a stray bracket too.
    let is_in_here_document = || script.contains("<<") && is_valid(&format!("{script})\n"));
    is_valid(script) && !is_in_here_document()
}

/// Whether the shell can parse this text, which it does not run.
fn is_valid(script: &str) -> bool {
    let mut command = std::process::Command::new("/bin/sh");
    command.args(["-n", "-c", script]).env_clear();
    command.output().is_ok_and(|output| output.status.success())
}

/// Runs a script with `/bin/sh` in a new sandbox around the worktree.
pub(super) fn run(
    worktree: &Worktree<'_>,
    step: ShellStep<'_>,
    is_wanted: &dyn Fn() -> bool,
) -> Result<ShellRun> {
    let ShellStep {
        script,
        purpose,
        hosts,
    } = step;
    let failed = |cause: io::Error| Error::failed(format!("cannot run `{script}`: {cause}"));
    let team = &worktree.repo.team;
    let files = worktree.sandbox().files(&worktree.repo.home)?;
    let temporary = private_folder(team, &worktree.name).join("tmp");
    // A scratch worktree is used for unrelated runs. An earlier run's refusals and temporary files
    // must not affect this one.
    if worktree.is_scratch() {
        files.forget_refusals()?;
        if !is_empty_folder(&temporary) {
            remove_path(&temporary)?;
        }
    }
    let mut policy = worktree.repo.policy(&worktree.name, purpose)?;
    if hosts == Hosts::Learn {
        policy = policy.learning();
    }

    // The output is in a folder that the sandbox may write, so a script can open /dev/stderr.
    let output = tempfile::Builder::new()
        .append(true)
        .tempfile_in(&temporary)
        .map_err(failed)?;
    let strict = failing_with_any_line(script.as_str());
    let mut command =
        sandbox::command_under(&policy, &["/bin/sh", "-c", &strict]).map_err(failed)?;
    command.stdout(output.as_file().try_clone().map_err(failed)?);
    command.stderr(output.as_file().try_clone().map_err(failed)?);
    let ending = run_with_limits(command, output.as_file(), team.file.time_limit(), is_wanted)
        .map_err(failed)?;

    let mut run = ShellRun {
        ending,
        script: script.clone(),
        output: output.into_file(),
        secrets: Secrets::of(team),
        refusal: None,
    };
    if matches!(
        run.ending,
        ShellOutcome::Exited(_) | ShellOutcome::Failed(_)
    ) {
        let output = run.plain_tail(SEARCHED_BYTES);
        run.refusal = refusal::find(team, &policy, &files.refused(), &output);
    }
    Ok(run)
}

/// Runs a program in the worktree's sandbox, and returns its output, or `None` if it fails.
pub(super) fn output_of(
    worktree: &Worktree<'_>,
    words: &[&str],
    input: &str,
) -> Result<Option<File>> {
    let failed =
        |cause: io::Error| Error::failed(format!("cannot run {}: {cause}", words.join(" ")));
    let output = tempfile::tempfile().map_err(failed)?;
    let policy = worktree.repo.policy(&worktree.name, Purpose::Check)?;
    let mut command = sandbox::command_under(&policy, words).map_err(failed)?;
    command
        .stdin(input_file(input.as_bytes())?)
        .stderr(Stdio::null());
    command.stdout(output.try_clone().map_err(failed)?);

    let ending =
        run_with_limits(command, &output, OWN_COMMAND_TIMEOUT, &|| true).map_err(failed)?;
    Ok((ending == ShellOutcome::Passed).then_some(output))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_fails_with_any_of_its_lines() {
        let passes = |script: &str| {
            let mut shell = std::process::Command::new("/bin/sh");
            shell.args(["-c", &failing_with_any_line(script)]);
            shell.output().unwrap().status.success()
        };
        for script in [
            "false\ntrue",
            "false && true\ntrue",
            "! true\n\n# note\ntrue",
            "cat <<END\na\nEND\n! true\ntrue",
            "! cat <<END\na\nEND\ntrue",
            "echo $((1 << 2))\nfalse && true\ntrue",
        ] {
            assert!(!passes(script), "{script}");
        }
        for script in [
            "false; true",
            "if false\nthen false\nfi\nfalse ||\ntrue",
            "test a = \\\na\ntest 'a\nb' != c",
            "set +e\nfalse\ntest $? = 1",
            "grep -qx a <<END\na\nEND\ntrue",
            "test $(wc -c <<'END'\na\nb\nEND\n) = 4\ntrue",
        ] {
            assert!(passes(script), "{script}");
        }
    }
}
