//! Starts a server in the background, by running this program again as `serve --detached`.
//!
//! The child reads any forwarded environments from its stdin, and prints its address on stdout once
//! it is ready. Its stderr is the server's log, from which we read its warnings and errors.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::environment::{PROJECT_VARIABLE, checkout_of};
use crate::platform::child::TAG_VARIABLE;
use crate::protocol::team::variable;
use crate::server::Options;
use crate::store::Home;
use crate::store::host::server_lock;
use crate::{Error, Result};

/// Starts the line that a server prints once it is ready. Its address follows.
pub const READY_PREFIX: &str = "listening on ";

/// Why a server is started, which decides what its environment may be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starter {
    /// The user asked for a server, which uses this environment for all work.
    User,
    /// Another command needs a server, which uses this environment only for that command's project.
    Command,
}

/// Starts a server, and returns its address once it is ready.
pub fn start(home: &Home, options: &Options, starter: Starter) -> Result<String> {
    let (mut log, log_path) = server_lock::open_log(home)?;
    let log_start = log.seek(SeekFrom::End(0)).map_err(cannot_start)?;

    let mut command = serve_command(home, options, starter).map_err(cannot_start)?;
    command.stderr(log.try_clone().map_err(cannot_start)?);
    let mut server = command.spawn().map_err(cannot_start)?;
    send_forwarded_envs(&mut server, options);
    let url = await_ready(&mut server).map_err(cannot_start)?;

    // The server has no terminal, so repeat to the user what it has logged while starting.
    let mut logged = String::new();
    log.seek(SeekFrom::Start(log_start)).map_err(cannot_start)?;
    log.read_to_string(&mut logged).map_err(cannot_start)?;
    for warning in lines_labelled(&logged, "warning: ") {
        home.report(&Error::failed(warning));
    }
    url.ok_or_else(|| startup_error(&logged, &log_path))
}

fn cannot_start(cause: io::Error) -> Error {
    Error::failed(format!("cannot start the server: {cause}"))
}

fn serve_command(home: &Home, options: &Options, starter: Starter) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve", "--detached"]);
    command.arg("--host").arg(options.host.to_string());
    command.arg("--home").arg(home.path());
    if let Some(port) = options.port {
        command.arg(format!("--port={port}"));
    }
    if options.until_idle {
        command.arg("--until-idle");
    }

    // desk finds an agent's descendants by these variables, in order to kill them. If an agent runs
    // this command, the server must not inherit them, or it would be killed with that agent.
    command.env_remove(TAG_VARIABLE);
    command.env_remove(variable::WORKTREE);
    if starter == Starter::Command {
        command.env(PROJECT_VARIABLE, current_project()?);
    }

    command.current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    Ok(command)
}

/// The project of the folder that this command runs in.
fn current_project() -> io::Result<PathBuf> {
    let dir = std::env::current_dir()?;
    Ok(checkout_of(&dir).unwrap_or(&dir).to_owned())
}

/// Writes the forwarded environments to the server's stdin, and closes it.
fn send_forwarded_envs(server: &mut Child, options: &Options) {
    if let Some(mut stdin) = server.stdin.take()
        && let Ok(json) = serde_json::to_vec(&options.forwarded_envs)
    {
        // If the server has ended already, its log says why.
        let _ = stdin.write_all(&json);
    }
}

/// Returns the address that the server prints, or `None` once it has exited without printing one.
fn await_ready(server: &mut Child) -> io::Result<Option<String>> {
    let mut first_line = String::new();
    if let Some(stdout) = server.stdout.take() {
        BufReader::new(stdout).read_line(&mut first_line)?;
    }
    if let Some(url) = first_line.trim_end().strip_prefix(READY_PREFIX) {
        return Ok(Some(url.to_owned()));
    }
    server.wait()?;
    Ok(None)
}

/// Rebuilds the error that a server logged as it failed to start.
fn startup_error(logged: &str, log_path: &Path) -> Error {
    let message = lines_labelled(logged, "error: ").last();
    let error = Error::failed(message.unwrap_or("the server ended as it started"));
    match lines_labelled(logged, "hint: ").last() {
        Some(hint) => error.hint(hint),
        None => error.hint(format!("see {}", log_path.display())),
    }
}

/// The lines that start with `label`, without it.
fn lines_labelled<'a>(logged: &'a str, label: &'a str) -> impl Iterator<Item = &'a str> {
    logged
        .lines()
        .filter_map(move |line| line.strip_prefix(label))
}
