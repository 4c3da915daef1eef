//! A member's sandbox, which lasts from its first command until its task ends.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::helper::HelperRole;
use super::monitor::SandboxMonitor;
use super::policy::{Purpose, SandboxPolicy};
use crate::platform::child::TAG_VARIABLE;
use crate::platform::{process, system};
use crate::protocol::ChannelName;
use crate::store::Home;
use crate::store::sandboxes::SandboxFiles;
use crate::store::teams::TeamRecord;
use crate::{Error, Result};

/// What a new keeper prints once it is ready. Anything else is the cause of its failure.
const READY: &str = "ready";

/// Names the sandbox of one worktree, which may or may not be running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    pub channel: ChannelName,
    pub worktree: String,
}

impl Sandbox {
    pub fn files(&self, home: &Home) -> Result<SandboxFiles> {
        SandboxFiles::open(home, &self.channel, &self.worktree)
    }

    /// The member's policy, as the last `desk up` has left it.
    pub(super) fn policy(&self, home: &Home) -> Result<(TeamRecord, SandboxPolicy)> {
        let team = home.team(&self.channel)?;
        let record = home
            .sandbox_record(&self.channel)?
            .filter(|it| it.isolation.is_some());
        let (team, record) = team.zip(record).ok_or_else(|| {
            Error::failed(format!("#{} has no sandbox", self.channel))
                .hint("the operator makes one with: desk up")
        })?;
        let policy = SandboxPolicy::new(home, &team, &record, &self.worktree, Purpose::Member)?;
        Ok((team, policy))
    }

    /// Connects to the sandbox, which is started first if it is not running.
    pub(super) fn connect(&self, home: &Home) -> Result<UnixStream> {
        let files = self.files(home)?;
        let connect = || UnixStream::connect(files.socket()?);
        if let Ok(socket) = connect() {
            return Ok(socket);
        }
        let _lock = files.lock_start()?;
        if let Ok(socket) = connect() {
            return Ok(socket);
        }
        self.start(home, &files)?;
        connect().map_err(|cause| Error::failed(format!("cannot enter the sandbox: {cause}")))
    }

    fn start(&self, home: &Home, files: &SandboxFiles) -> Result<()> {
        let failed = |cause: io::Error| Error::failed(format!("cannot start the sandbox: {cause}"));
        let mut command = Command::new(system::own_program().map_err(failed)?);
        command.args(HelperRole::Detach(home.path().into(), self.clone()).arguments()?);
        // With the tag of the agent's process, the sandbox ends when that does.
        command
            .env_clear()
            .envs(std::env::var_os(TAG_VARIABLE).map(|tag| (TAG_VARIABLE, tag)));
        command
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(files.open_log()?);
        let mut starter = command.spawn().map_err(failed)?;
        let mut said = String::new();
        if let Some(mut stdout) = starter.stdout.take() {
            stdout.read_to_string(&mut said).map_err(failed)?;
        }
        starter.wait().map_err(failed)?;
        match said.as_str() {
            READY => Ok(()),
            "" => Err(Error::failed("the sandbox has ended as it started")),
            _ => Err(Error::failed(said)),
        }
    }

    /// Is the keeper of this sandbox, until that ends. Whoever has started it reads stdout.
    pub(super) fn keep(&self, home: &Home) -> Result<()> {
        let kept = self.keep_telling(home, || tell_starter(READY));
        kept.inspect_err(|error| tell_starter(&error.one_line()))
    }

    fn keep_telling(&self, home: &Home, on_ready: impl FnOnce()) -> Result<()> {
        let files = self.files(home)?;
        let _lock = files.lock_keeper()?;
        let (_, policy) = self.policy(home)?;
        if let Some(run) = process::run_of(std::process::id()) {
            files.save_keeper(&run)?;
        }
        files.remove_socket()?;
        let listener = files.socket().and_then(UnixListener::bind);
        let listener =
            listener.map_err(|cause| Error::failed(format!("cannot listen: {cause}")))?;
        SandboxMonitor::start(home, &policy, Some(listener))?.keep(&files, on_ready)
    }

    /// Ends every process in the sandbox, and returns once they are gone.
    pub fn stop(&self, home: &Home) -> Result<()> {
        let files = self.files(home)?;
        let _lock = files.lock_start()?;
        if let Some(keeper) = files.keeper().filter(|run| process::is_alive(*run)) {
            process::signal(keeper.pid, Signal::TERM);
            files.lock_keeper()?;
        }
        Ok(())
    }
}

/// The starter waits until stdout closes.
fn tell_starter(text: &str) {
    let mut stdout = io::stdout();
    let _ = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
    if let Ok(null) = std::fs::File::create("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(null);
    }
}
