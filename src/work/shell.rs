//! Runs a team's set-up or its check in a worktree, confined.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tokio::process::Command;

use super::caches;
use super::worktree::Worktree;
use crate::environment::Environment;
use crate::platform::bounds::Bounds;
use crate::platform::child::Group;
use crate::platform::system;
use crate::protocol::team::Script;
use crate::protocol::{text, time};
use crate::{Error, Result, runtime};

/// How often a run is asked whether it is still wanted.
const LOOK: Duration = Duration::from_millis(250);

const MAX_OUTPUT_BYTES: u64 = 256 * 1024 * 1024;
const TAIL_BYTES: u64 = 6 * 1024;
const TAIL_LINES: usize = 60;

const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/shm", "/dev/ptmx", "/dev/pts"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Passed,
    /// The text completes "the check …".
    Failed(String),
    /// Something outside has ended it, which says nothing of the code.
    Killed(String),
    Unwanted,
}

pub struct Run {
    pub ending: Ending,
    script: Script,
    /// Both of its streams.
    pub output: File,
}

impl Run {
    /// The last `bytes` of its output.
    pub fn end(&self, bytes: u64) -> Vec<u8> {
        let length = self.output.metadata().map_or(0, |it| it.len());
        let mut end = vec![0; length.min(bytes) as usize];
        let read = self.output.read_exact_at(&mut end, length.saturating_sub(bytes));
        read.map_or(Vec::new(), |()| end)
    }

    /// Says how it has ended, in a sentence that starts with its command.
    pub fn summary(&self) -> String {
        let how = match &self.ending {
            Ending::Passed => "has passed",
            Ending::Failed(how) | Ending::Killed(how) => how,
            Ending::Unwanted => "was stopped",
        };
        format!("`{}` {how}.", text::excerpt(self.script.as_str(), 200))
    }

    /// The summary, and the last lines of its output as a block of code.
    pub fn report(&self) -> String {
        let end =
            text::last_frames(&text::strip_colour(&String::from_utf8_lossy(&self.end(TAIL_BYTES))));
        let lines = Vec::from_iter(
            end.trim_end().lines().map(|line| format!("\n    {}", text::inert(line))),
        );
        match lines[lines.len().saturating_sub(TAIL_LINES)..].concat() {
            tail if tail.is_empty() => self.summary(),
            tail => format!("{} Its output ends:\n{tail}", self.summary()),
        }
    }
}

fn ending(status: ExitStatus) -> Ending {
    // A shell reports the signal that has ended its child as 128 more.
    match status.code().filter(|code| ![128 + 9, 128 + 15].contains(code)) {
        Some(0) => Ending::Passed,
        Some(code) => Ending::Failed(format!("has exited with status {code}")),
        None => Ending::Killed(format!("was killed ({status})")),
    }
}

/// Runs a command until it ends, or there is an objection. Nothing that it has started is left running.
async fn supervise(
    command: &mut Command,
    objection: impl Fn() -> Option<Ending>,
) -> io::Result<Ending> {
    let mut group = Group::spawn(command)?;
    loop {
        if let Ok(status) = tokio::time::timeout(LOOK, group.child.wait()).await {
            return status.map(ending);
        } else if let Some(ending) = objection() {
            return Ok(ending);
        }
    }
}

pub(super) fn run(
    worktree: &Worktree<'_>,
    script: &Script,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Run> {
    let failed = |cause: io::Error| Error::failed(format!("cannot run `{script}`: {cause}"));
    let (team, home) = (&worktree.site.team, worktree.site.home.path());
    let temporary = tempfile::Builder::new().prefix("desk-").tempdir().map_err(failed)?;
    // Here a script can open it again, as /dev/stderr.
    let output = tempfile::Builder::new()
        .append(true)
        .tempfile_in(&temporary)
        .map_err(failed)?
        .keep()
        .map_err(|it| failed(it.error))?
        .0;
    let mut env = Environment::from(&team.env);
    let bounds = team.file.sandbox.then(|| {
        let user = env.user_home().unwrap_or_default();
        let more =
            team.file.writable.iter().map(|path| user.join(path.as_str().trim_start_matches("~/")));
        let mut writable = vec![worktree.dir.clone(), temporary.path().into()];
        writable.extend(
            DEVICES.map(PathBuf::from).into_iter().chain(caches::writable(&env)).chain(more),
        );
        Bounds { writable, hidden: home.canonicalize().unwrap_or(home.into()) }
    });
    env.set("TMPDIR", temporary.path());
    env.set("CI", "true");
    env.set("DESK_PORT", worktree.record.port.to_string());
    team.file.env.iter().for_each(|(name, value)| env.set(name.as_str(), value.as_str()));
    let plain = || Ok(std::process::Command::new("/bin/sh"));
    let shell = bounds.as_ref().map_or_else(plain, system::confined_shell);
    let mut command = Command::from(shell.map_err(failed)?);
    env.apply(command.as_std_mut()).args(["-c", script.as_str()]).current_dir(&worktree.dir);
    command
        .stdin(Stdio::null())
        .stdout(output.try_clone().map_err(failed)?)
        .stderr(output.try_clone().map_err(failed)?);

    let (started, patience) = (Instant::now(), team.file.patience());
    let objection = || {
        if started.elapsed() > patience {
            Some(Ending::Failed(format!("has timed out after {}", time::rough(patience))))
        } else if output.metadata().is_ok_and(|it| it.len() > MAX_OUTPUT_BYTES) {
            Some(Ending::Failed("has printed more than 256 MiB".into()))
        } else {
            (!is_wanted()).then_some(Ending::Unwanted)
        }
    };
    let ending = runtime::new()?.block_on(supervise(&mut command, objection)).map_err(failed)?;
    Ok(Run { ending, script: script.clone(), output })
}
