//! The parts that this program plays for a sandbox, each in a process of its own.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::bridge;
use super::init::{self, RunRequest};
use super::lifecycle::Sandbox;
use super::monitor::SandboxMonitor;
use super::policy::SandboxPolicy;
use super::refusal::SandboxRefusal;
use crate::environment::Environment;
use crate::platform::{process, system};
use crate::protocol::team::variable;
use crate::store::Home;
use crate::store::sandboxes::SandboxFiles;
use crate::{Error, Result};

/// The first argument of such a process. The second is its role, and any others are a command.
const FLAG: &str = "--sandbox-helper";

/// Brings [`HelperRole::Run`] its policy. An argument would show the team's variables to other users.
const POLICY_VARIABLE: &str = "DESK_SANDBOX_POLICY";

/// The exit code of a command that could not be started, as with `env` and `timeout`.
const NOT_STARTED: i32 = 125;

/// The variables of an agent's program that its commands get. Any other may be the model's key.
const PASSED: &[&str] = &[
    "CLAUDECODE",
    "COLORTERM",
    "COLUMNS",
    "DESK_CHANNEL",
    "DESK_DUTY",
    "DESK_MESSAGE_ID",
    "DESK_MESSAGE_IDS",
    "DESK_TASK",
    "DESK_THREAD",
    "GEMINI_CLI",
    "GIT_EDITOR",
    "GIT_OPTIONAL_LOCKS",
    "GIT_PAGER",
    "GIT_TERMINAL_PROMPT",
    "LINES",
    "NO_COLOR",
    "OPENCODE",
    "PAGER",
    "QWEN_CODE",
    "TERM",
];

/// A path in a role is that of desk's home.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum HelperRole {
    /// Runs a shell command of a member's program in the member's sandbox, and reports that.
    Shell(PathBuf, Sandbox),
    /// Runs the program's own git there.
    Git(PathBuf, Sandbox),
    /// Runs a member's whole program in a new sandbox, which also gets the variables of these names.
    Process(PathBuf, Sandbox, Vec<String>),
    /// Becomes a member's program, after starting a [`HelperRole::Bridge`] for it.
    Bridged(PathBuf, Sandbox, bridge::Service),
    Bridge(PathBuf, Sandbox, bridge::Service),
    /// Starts a [`HelperRole::Keep`] and ends, so that the keeper is no descendant of a command's.
    Detach(PathBuf, Sandbox),
    Keep(PathBuf, Sandbox),
    /// Runs one command in a new sandbox.
    Run,
    Init,
}

impl HelperRole {
    pub(super) fn arguments(&self) -> Result<[String; 2]> {
        let role = serde_json::to_string(self)
            .map_err(|cause| Error::failed(format!("cannot name the sandbox: {cause}")))?;
        Ok([FLAG.into(), role])
    }

    fn play(self, words: Vec<OsString>) -> Result<i32> {
        match self {
            Self::Shell(home, sandbox) => run_shell(&open(&home)?, &sandbox, words),
            Self::Git(home, sandbox) => enter(&open(&home)?, &sandbox, words),
            Self::Process(home, sandbox, names) => {
                run_process(&open(&home)?, &sandbox, &names, words)
            }
            Self::Bridged(home, sandbox, service) => bridge::launch(home, sandbox, service, &words),
            Self::Bridge(home, sandbox, service) => bridge::serve(open(&home)?, sandbox, service),
            Self::Detach(home, sandbox) => {
                let mut command = Command::new(system::own_program().map_err(failed)?);
                process::detach(command.args(Self::Keep(home, sandbox).arguments()?));
                command.spawn().map(|_| 0).map_err(failed)
            }
            Self::Keep(home, sandbox) => sandbox.keep(&open(&home)?).map(|()| 0),
            Self::Run => {
                let policy = std::env::var(POLICY_VARIABLE).unwrap_or_default();
                let policy: SandboxPolicy = serde_json::from_str(&policy).map_err(failed)?;
                run_here(&open(&policy.desk_home)?, &policy, words)
            }
            Self::Init => init::main().map(|()| 0).map_err(failed),
        }
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::failed(cause.to_string())
}

fn say(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "desk: {text}");
}

fn open(home: &Path) -> Result<Home> {
    Home::new(home, Arc::new(|problem: &Error| say(problem.one_line())))
}

fn variables_named<'a>(names: impl IntoIterator<Item = &'a str>) -> Environment {
    let mut env = Environment::default();
    for name in names {
        if let Some(value) = std::env::var_os(name) {
            env.set(name, value);
        }
    }
    env
}

fn enter(home: &Home, sandbox: &Sandbox, words: Vec<OsString>) -> Result<i32> {
    let request = RunRequest {
        words,
        dir: std::env::current_dir().map_err(failed)?.into(),
        env: variables_named(PASSED.iter().copied()),
        shares_terminal: false,
    };
    let streams = [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ];
    init::run(&sandbox.connect(home)?, &request, streams).map_err(failed)
}

fn run_shell(home: &Home, sandbox: &Sandbox, words: Vec<OsString>) -> Result<i32> {
    let files = sandbox.files(home)?;
    files.report_command()?;
    let known = files.refused().len();
    let code = enter(home, sandbox, words)?;
    // Few programs print what a proxy has answered.
    if code != 0 {
        files
            .refused()
            .into_iter()
            .skip(known)
            .map(SandboxRefusal::Host)
            .for_each(say);
    }
    Ok(code)
}

fn run_process(
    home: &Home,
    sandbox: &Sandbox,
    names: &[String],
    words: Vec<OsString>,
) -> Result<i32> {
    let (team, mut policy) = sandbox.policy(home)?;
    policy.admit_program(&team, &Vec::from_iter(words.iter().map(PathBuf::from)));
    let names = names.iter().map(String::as_str).chain([variable::WORKTREE]);
    let env = variables_named(names.chain(PASSED.iter().copied()));
    SandboxMonitor::start(home, &policy, None)?.run(words, policy.dir.into(), env)
}

/// Runs a command under a policy, with this process's standard streams, and says which hosts it was
/// refused. Returns its exit code.
///
/// This process must have no other child. If the team has no sandbox, it becomes the command.
pub fn run_telling(home: &Home, policy: &SandboxPolicy, words: Vec<OsString>) -> Result<i32> {
    let Some((channel, worktree)) = &policy.owner else {
        return run_here(home, policy, words);
    };
    let files = SandboxFiles::open(home, channel, worktree)?;
    files.forget_refusals()?;
    let code = run_here(home, policy, words)?;
    files
        .refused()
        .into_iter()
        .map(SandboxRefusal::Host)
        .for_each(say);
    Ok(code)
}

fn run_here(home: &Home, policy: &SandboxPolicy, words: Vec<OsString>) -> Result<i32> {
    if policy.interior.bounds.is_some() {
        let env = variables_named(["TERM"]);
        return SandboxMonitor::start(home, policy, None)?.run(
            words,
            policy.dir.clone().into(),
            env,
        );
    }
    let (program, arguments) = words
        .split_first()
        .ok_or_else(|| failed("there is no command"))?;
    let mut env = variables_named(["TERM", crate::platform::child::TAG_VARIABLE]);
    env.extend(&policy.interior.env);
    let mut command = Command::new(program);
    let cause = env
        .apply(&mut command)
        .args(arguments)
        .current_dir(&policy.dir)
        .exec();
    Err(failed(format!("cannot run {}: {cause}", program.display())))
}

/// A command that runs `words` under a policy, in a process of its own.
pub fn command_under(policy: &SandboxPolicy, words: &[impl AsRef<OsStr>]) -> io::Result<Command> {
    let mut command = Command::new(crate::platform::reaper::program()?);
    command
        .args(HelperRole::Run.arguments().map_err(io::Error::other)?)
        .args(words);
    command
        .env_clear()
        .env(POLICY_VARIABLE, serde_json::to_string(policy)?)
        .current_dir("/");
    command.stdin(std::process::Stdio::null());
    Ok(command)
}

/// If this process has been started for a sandbox, does that work and exits.
pub fn serve_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != FLAG) {
        return;
    }
    process::close_inherited_descriptors();
    let role = arguments.next().unwrap_or_default();
    let played = serde_json::from_slice::<HelperRole>(role.as_encoded_bytes())
        .map_err(failed)
        .and_then(|role| role.play(arguments.collect()));
    std::process::exit(played.unwrap_or_else(|error| {
        say(error.one_line());
        NOT_STARTED
    }));
}
