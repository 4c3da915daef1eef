//! The entry point of a helper process, which carries out the role on its command line.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::commands::{self, RunRequest};
use super::identity::Sandbox;
use super::monitor::SandboxMonitor;
use super::one_shot::{self, POLICY_VARIABLE};
use super::policy::SandboxPolicy;
use super::refusal::SandboxRefusal;
use super::role::{HELPER_FLAG, HelperRole, failed, warn};
use super::{bridge, init};
use crate::environment::Environment;
use crate::platform::{process, system};
use crate::protocol::team::variable;
use crate::store::Home;
use crate::{Error, Result};

/// The exit code of a command that could not be started, as with `env` and `timeout`.
const NOT_STARTED: i32 = 125;

/// The only variables that an agent's program passes on to its commands. Any other variable might
/// hold the key to the program's model.
const PASSED_VARIABLES: &[&str] = &[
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

/// If this process was started as a sandbox's helper, does that work and exits.
pub fn serve_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != HELPER_FLAG) {
        return;
    }
    // A descriptor that the agent's program has left open must not reach the sandbox.
    process::close_inherited_descriptors();

    let role = arguments.next().unwrap_or_default();
    let code = run_role(&role, arguments.collect()).unwrap_or_else(|error| {
        warn(error.one_line());
        NOT_STARTED
    });
    std::process::exit(code);
}

/// Returns the code with which this process is to exit.
fn run_role(role: &OsStr, words: Vec<OsString>) -> Result<i32> {
    match serde_json::from_slice(role.as_encoded_bytes()).map_err(failed)? {
        HelperRole::Shell(home, sandbox) => run_shell(&open_home(&home)?, &sandbox, words),
        HelperRole::Git(home, sandbox) => run_inside(&open_home(&home)?, &sandbox, words),
        HelperRole::Process(home, sandbox, names) => {
            run_whole_program(&open_home(&home)?, &sandbox, &names, words)
        }
        HelperRole::Bridged(home, sandbox, server) => bridge::launch(home, sandbox, server, &words),
        HelperRole::Bridge(home, sandbox, server) => {
            bridge::serve(open_home(&home)?, sandbox, server)
        }
        HelperRole::Detach(home, sandbox) => {
            spawn_monitor(home, sandbox)?;
            Ok(0)
        }
        HelperRole::Monitor(home, sandbox) => {
            sandbox.run_monitor(&open_home(&home)?)?;
            Ok(0)
        }
        HelperRole::Run => {
            let policy = std::env::var(POLICY_VARIABLE).unwrap_or_default();
            let policy: SandboxPolicy = serde_json::from_str(&policy).map_err(failed)?;
            one_shot::run(&open_home(&policy.desk_home)?, &policy, words)
        }
        HelperRole::Init => {
            init::main().map_err(failed)?;
            Ok(0)
        }
    }
}

fn open_home(path: &Path) -> Result<Home> {
    Home::new(path, Arc::new(|problem: &Error| warn(problem.one_line())))
}

fn spawn_monitor(home: PathBuf, sandbox: Sandbox) -> Result<()> {
    let mut command = Command::new(system::own_program().map_err(failed)?);
    command.args(HelperRole::Monitor(home, sandbox).arguments()?);
    process::detach(&mut command);
    command.spawn().map_err(failed)?;
    Ok(())
}

/// Runs a command in a member's sandbox, with this process's folder and standard streams.
fn run_inside(home: &Home, sandbox: &Sandbox, words: Vec<OsString>) -> Result<i32> {
    let request = RunRequest {
        words,
        dir: std::env::current_dir().map_err(failed)?.into(),
        env: Environment::of_own_variables(PASSED_VARIABLES.iter().copied()),
        shares_terminal: false,
    };
    commands::run(&sandbox.connect(home)?, &request).map_err(failed)
}

/// Counts a shell command, and runs it in the member's sandbox. If it fails, this prints the hosts
/// that the proxy has newly refused meanwhile.
fn run_shell(home: &Home, sandbox: &Sandbox, words: Vec<OsString>) -> Result<i32> {
    let files = sandbox.files(home)?;
    files.report_command()?;

    let refused_before = files.refused().len();
    let code = run_inside(home, sandbox, words)?;
    // Few programs print a proxy's reply, so the agent would not learn why the command failed.
    if code != 0 {
        for host in files.refused().into_iter().skip(refused_before) {
            warn(SandboxRefusal::Host(host));
        }
    }
    Ok(code)
}

/// Runs a member's program itself in a new sandbox, which ends when the program does.
fn run_whole_program(
    home: &Home,
    sandbox: &Sandbox,
    variable_names: &[String],
    words: Vec<OsString>,
) -> Result<i32> {
    let (team, mut policy) = sandbox.policy(home)?;
    policy.admit_program(&team, &words);

    let mut names: Vec<&str> = variable_names.iter().map(String::as_str).collect();
    names.push(variable::WORKTREE);
    names.extend(PASSED_VARIABLES);
    let env = Environment::of_own_variables(names);

    let monitor = SandboxMonitor::start(home, &policy, None)?;
    monitor.run_command(words, policy.dir.into(), env)
}
