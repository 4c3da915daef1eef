//! Starts a server in the background, by running this program again.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::environment::{PROJECT_VARIABLE, checkout_of};
use crate::protocol::team::variable;
use crate::server::Options;
use crate::store::Home;
use crate::store::host::server_lock;
use crate::{Error, Result};

/// Starts the line that a server prints once it is ready.
pub const READY: &str = "listening on ";

/// Who wants a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starter {
    /// The user asked for one, and so gives it this environment for all work.
    User,
    /// Another command needs one on its way. Its environment is only for its own project.
    Command,
}

/// The project of the folder that this command runs in.
fn project() -> std::io::Result<PathBuf> {
    let dir = std::env::current_dir()?;
    Ok(checkout_of(&dir).unwrap_or(&dir).to_owned())
}

/// Returns the server's address once it is ready.
pub fn start(home: &Home, options: &Options, starter: Starter) -> Result<String> {
    let (mut log, log_path) = server_lock::open_log(home)?;
    let failed = |cause| Error::failed(format!("cannot start the server: {cause}"));
    let log_start = log.seek(SeekFrom::End(0)).map_err(failed)?;
    let mut command = Command::new(std::env::current_exe().map_err(failed)?);
    command
        .args([
            "serve",
            "--detached",
            "--host",
            &options.host.to_string(),
            "--home",
        ])
        .arg(home.path());
    command.args(options.port.map(|port| format!("--port={port}")));
    command.args(options.until_idle.then_some("--until-idle"));
    // Without these, the server outlasts an agent that starts it.
    command
        .env_remove(crate::platform::child::TAG_VARIABLE)
        .env_remove(variable::WORKTREE);
    if starter == Starter::Command {
        command.env(PROJECT_VARIABLE, project().map_err(failed)?);
    }
    command
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut server = command
        .stderr(log.try_clone().map_err(failed)?)
        .spawn()
        .map_err(failed)?;
    if let Some(mut stdin) = server.stdin.take() {
        // If the server has ended already, its log says why.
        let _ = serde_json::to_vec(&options.loans).map(|bytes| stdin.write_all(&bytes));
    }

    let mut first_line = String::new();
    if let Some(stdout) = server.stdout.take() {
        BufReader::new(stdout)
            .read_line(&mut first_line)
            .map_err(failed)?;
    }
    let url = first_line.trim_end().strip_prefix(READY);
    if url.is_none() {
        server.wait().map_err(failed)?;
    }
    // What the server has logged so far is meant for whoever started it.
    let mut said = String::new();
    log.seek(SeekFrom::Start(log_start))
        .and_then(|_| log.read_to_string(&mut said))
        .map_err(failed)?;
    let last = |label: &str| said.lines().rev().find_map(|line| line.strip_prefix(label));
    for warning in said
        .lines()
        .filter_map(|line| line.strip_prefix("warning: "))
    {
        home.report(&Error::failed(warning));
    }
    url.map(str::to_owned).ok_or_else(|| {
        Error::failed(last("error: ").unwrap_or("the server ended as it started")).hint(
            last("hint: ").map_or_else(|| format!("see {}", log_path.display()), str::to_owned),
        )
    })
}
