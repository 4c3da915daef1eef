//! Runs one command in a sandbox that lasts only as long as that command.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::monitor::SandboxMonitor;
use super::policy::SandboxPolicy;
use super::refusal::SandboxRefusal;
use super::role::{HelperRole, failed, warn};
use crate::environment::Environment;
use crate::platform::child::TAG_VARIABLE;
use crate::platform::reaper;
use crate::store::Home;
use crate::store::sandboxes::SandboxFiles;
use crate::{Error, Result};

/// Passes the policy to [`HelperRole::Run`]. An argument would show the team's variables to other
/// users.
pub(super) const POLICY_VARIABLE: &str = "DESK_SANDBOX_POLICY";

/// Builds a command that runs `words` under a policy, in a process of its own.
pub fn command_under(policy: &SandboxPolicy, words: &[impl AsRef<OsStr>]) -> io::Result<Command> {
    let mut command = Command::new(reaper::program()?);
    command
        .args(HelperRole::Run.arguments().map_err(io::Error::other)?)
        .args(words)
        .env_clear()
        .env(POLICY_VARIABLE, serde_json::to_string(policy)?)
        .current_dir("/")
        .stdin(Stdio::null());
    Ok(command)
}

/// Runs a command under a policy, with this process's standard streams, and prints the hosts that
/// the proxy refused. Returns the command's exit code.
///
/// This process must have no other child, since the monitor takes every child for a part of the
/// sandbox. If the team has no sandbox, this process becomes the command, and does not return.
pub fn run_and_report_refusals(
    home: &Home,
    policy: &SandboxPolicy,
    words: Vec<OsString>,
) -> Result<i32> {
    let Some((channel, worktree)) = &policy.owner else {
        return run(home, policy, words);
    };
    let files = SandboxFiles::open(home, channel, worktree)?;
    files.forget_refusals()?;

    let code = run(home, policy, words)?;
    for host in files.refused() {
        warn(SandboxRefusal::Host(host));
    }
    Ok(code)
}

/// Like [`run_and_report_refusals`], but prints no refusals.
pub(super) fn run(home: &Home, policy: &SandboxPolicy, words: Vec<OsString>) -> Result<i32> {
    if policy.interior.rules.is_none() {
        return Err(exec_unconfined(policy, &words));
    }
    let env = Environment::of_own_variables(["TERM"]);
    let monitor = SandboxMonitor::start(home, policy, None)?;
    monitor.run_command(words, policy.dir.clone().into(), env)
}

/// Replaces this process with the command, and so returns only if that fails.
fn exec_unconfined(policy: &SandboxPolicy, words: &[OsString]) -> Error {
    let Some((program, arguments)) = words.split_first() else {
        return failed("there is no command");
    };
    let mut env = Environment::of_own_variables(["TERM", TAG_VARIABLE]);
    env.extend(&policy.interior.env);

    let mut command = Command::new(program);
    env.apply(&mut command);
    let cause = command.args(arguments).current_dir(&policy.dir).exec();
    failed(format!("cannot run {}: {cause}", program.display()))
}
