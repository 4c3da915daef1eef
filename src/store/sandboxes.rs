//! What desk keeps about a team's sandbox, in `teams/<channel>/`. No command inside can reach it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::dir::{Dir, OpenMode};
use crate::fs::json::{self, Versioned};
use crate::fs::lock::Lock;
use crate::platform::socket::SocketPath;
use crate::protocol::team::Oid;
use crate::protocol::team::sandbox::{HostPattern, Isolation};
use crate::protocol::text::digest;
use crate::protocol::{ChannelName, Run};
use crate::store::Home;

const RECORD: &str = "sandbox.json";
const BASELINE: &str = "trial.json";
const LEARNED: &str = "hosts";
const SANDBOXES: &str = "sandboxes";
/// Has a file for each version of a program that has been seen to use its sandbox. All teams share
/// it.
const PROOFS: &str = "state/routes";

// The files of one worktree's sandbox, in `sandboxes/<worktree>/`.
const SOCKET: &str = "enter.sock";
const MONITOR: &str = "keeper.json";
const MONITOR_LOCK: &str = "keeper.flock";
const MONITOR_LOG: &str = "keeper.log";
const START_LOCK: &str = "start.flock";
const REFUSED: &str = "refused";

/// This file grows by a byte for each command that a member's program sends into the sandbox.
pub const REPORTS: &str = "reports";
/// This file marks a program that is known to send its commands into the sandbox.
pub const PROVEN: &str = "proven";
/// This file marks a program that has run a command outside the sandbox.
pub const BYPASSED: &str = "bypassed";

const MAX_LIST_BYTES: u64 = 1024 * 1024;

/// The most refused hosts that are kept, since a command can make up any number of them.
const MAX_REFUSED: usize = 20;

/// What `desk up` has found on this machine for a team's sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SandboxRecord {
    /// `None` if the team's file turns the sandbox off.
    pub isolation: Option<Isolation>,
    /// The `desk` that commands inside get.
    pub desk: PathBuf,
    /// The repository's `.git`, which all of the user's checkouts share.
    pub git_dir: PathBuf,
    /// The toolchains, the certificates and the repository's objects.
    pub readable: BTreeSet<PathBuf>,
    /// The files for the commands' home, by their path in it: the user's git identity, and the
    /// settings for package mirrors without credentials.
    pub home_files: BTreeMap<PathBuf, String>,
    /// The user's variables for package mirrors, without credentials.
    pub mirror_variables: BTreeMap<String, String>,
    /// The mirrors that run on this machine's loopback.
    pub local_mirrors: BTreeSet<HostPattern>,
    /// The user's own proxy variables. Only desk's proxy gets them.
    pub proxy_variables: BTreeMap<String, String>,
}

impl Versioned for SandboxRecord {}

/// The state of the baseline, which is the check that `desk up` runs on the target branch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BaselineRecord {
    /// A hash of the commands and the mirrors whose hosts have been learned.
    pub learned_for: Option<u64>,
    /// The user's commit from which hosts may still be learned, and the hash for `learned_for`. It
    /// is set while the check's worktree is new, and has only that commit's set-up in it.
    pub to_learn: Option<(Oid, u64)>,
    /// The team's `up_since` when a baseline last ended. If the team has another by now, the
    /// baseline of the present `desk up` has yet to end.
    pub ended_for: Option<Timestamp>,
    /// Why the check fails on the target branch itself. It is cleared when a check passes.
    pub failure: Option<String>,
}

impl Versioned for BaselineRecord {}

impl Versioned for Run {}

fn read_hosts(dir: &Dir, name: &str) -> Result<Vec<HostPattern>> {
    let bytes = dir.read(name, MAX_LIST_BYTES)?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes)
        .lines()
        .filter_map(|line| line.parse().ok())
        .collect())
}

fn append(dir: &Dir, name: &str, text: &str) -> Result<()> {
    let mut file = dir.open_or_create(name, OpenMode::Append)?;
    file.write_all(text.as_bytes())
        .map_err(|cause| dir.error("write", name, cause))
}

impl Home {
    pub(super) fn team_dir(&self, channel: &ChannelName) -> Result<Dir> {
        self.ensure_dir(&format!("teams/{channel}"))
    }

    pub fn sandbox_record(&self, channel: &ChannelName) -> Result<Option<SandboxRecord>> {
        let Some(dir) = self.dir(&format!("teams/{channel}"))? else {
            return Ok(None);
        };
        json::read(self, &dir, RECORD)
    }

    pub fn save_sandbox_record(&self, channel: &ChannelName, record: &SandboxRecord) -> Result<()> {
        json::write(&self.team_dir(channel)?, RECORD, record)
    }

    pub fn baseline(&self, channel: &ChannelName) -> Result<BaselineRecord> {
        Ok(json::read(self, &self.team_dir(channel)?, BASELINE)?.unwrap_or_default())
    }

    pub fn change_baseline(
        &self,
        channel: &ChannelName,
        change: impl FnOnce(&mut BaselineRecord),
    ) -> Result<()> {
        let dir = self.team_dir(channel)?;
        let _lock = Lock::take(&dir, "trial.flock")?;
        let old = self.baseline(channel)?;
        let mut new = old.clone();
        change(&mut new);
        if new == old {
            return Ok(());
        }
        json::write(&dir, BASELINE, &new)
    }

    /// The hosts that the set-up and the check have used on the user's own commits.
    pub fn learned_hosts(&self, channel: &ChannelName) -> Result<Vec<HostPattern>> {
        read_hosts(&self.team_dir(channel)?, LEARNED)
    }

    pub fn learn_host(&self, channel: &ChannelName, host: &HostPattern) -> Result<()> {
        if self.learned_hosts(channel)?.contains(host) {
            return Ok(());
        }
        append(&self.team_dir(channel)?, LEARNED, &format!("{host}\n"))
    }

    /// Removes all that is kept about a team's sandbox.
    pub(super) fn forget_sandboxes(&self, channel: &ChannelName) -> Result<()> {
        let dir = self.team_dir(channel)?;
        for name in [RECORD, BASELINE, LEARNED, SANDBOXES] {
            dir.remove(name)?;
        }
        Ok(())
    }

    /// Whether this version of a program has been seen to send a command into a sandbox.
    pub fn has_proof(&self, program_and_version: &str) -> bool {
        let Ok(Some(dir)) = self.dir(PROOFS) else {
            return false;
        };
        dir.has(&proof_name(program_and_version)) == Ok(true)
    }

    pub fn save_proof(&self, program_and_version: &str) -> Result<()> {
        let dir = self.ensure_dir(PROOFS)?;
        dir.write(
            &proof_name(program_and_version),
            program_and_version.as_bytes(),
        )
    }
}

fn proof_name(program_and_version: &str) -> String {
    format!("v1.{:016x}", digest(program_and_version.as_bytes()))
}

/// The files through which the sandbox of one worktree is reached and watched.
pub struct SandboxFiles {
    dir: Dir,
}

impl SandboxFiles {
    pub fn path(home: &Home, channel: &ChannelName, worktree: &str) -> PathBuf {
        home.path()
            .join(format!("teams/{channel}/{SANDBOXES}/{worktree}"))
    }

    pub fn open(home: &Home, channel: &ChannelName, worktree: &str) -> Result<Self> {
        Ok(Self {
            dir: Dir::ensure_at(&Self::path(home, channel, worktree))?,
        })
    }

    pub fn socket(&self) -> io::Result<SocketPath> {
        SocketPath::new(self.dir.path(), SOCKET)
    }

    pub fn has_socket(&self) -> bool {
        self.dir.has(SOCKET) == Ok(true)
    }

    pub fn remove_socket(&self) -> Result<()> {
        self.dir.remove(SOCKET)
    }

    /// Hold this while the sandbox is started or stopped.
    pub fn lock_start(&self) -> Result<Lock> {
        Lock::take(&self.dir, START_LOCK)
    }

    /// The monitor holds this for as long as any process of the sandbox lives.
    pub fn lock_monitor(&self) -> Result<Lock> {
        Lock::take(&self.dir, MONITOR_LOCK)
    }

    pub fn monitor(&self) -> Option<Run> {
        json::read_cache(&self.dir, MONITOR)
    }

    pub fn save_monitor(&self, run: &Run) -> Result<()> {
        // `json::write` would sync the file. A power cut ends the monitor too, so that is not
        // needed.
        self.dir.remove(MONITOR)?;
        let bytes = json::encode(run)?;
        append(&self.dir, MONITOR, &String::from_utf8_lossy(&bytes))
    }

    pub fn open_log(&self) -> Result<File> {
        self.dir.open_log(MONITOR_LOG)
    }

    /// Writes a script into a folder of its own, so that this folder can stand on a `PATH`.
    pub fn save_script(&self, folder: &str, name: &str, text: &str) -> Result<()> {
        let dir = self.dir.ensure_dir(folder)?;
        let mut draft = dir.draft()?;
        draft.write(text.as_bytes())?;
        let executable = draft
            .file()
            .set_permissions(PermissionsExt::from_mode(0o700));
        executable.map_err(|cause| draft.error(cause))?;
        draft.replace(name)
    }

    /// The hosts that the proxy has refused, oldest first.
    pub fn refused(&self) -> Vec<HostPattern> {
        read_hosts(&self.dir, REFUSED).unwrap_or_default()
    }

    /// Records a refused host, unless it is listed already or the list is full.
    pub fn record_refusal(&self, host: &HostPattern) -> Result<()> {
        let refused = self.refused();
        if refused.contains(host) || refused.len() >= MAX_REFUSED {
            return Ok(());
        }
        append(&self.dir, REFUSED, &format!("{host}\n"))
    }

    pub fn forget_refusals(&self) -> Result<()> {
        self.dir.remove(REFUSED)
    }

    /// How many commands the member's program has sent into the sandbox since it was started.
    pub fn reports(&self) -> u64 {
        match self.dir.stat(REPORTS) {
            Ok(Some(stat)) => stat.st_size.unsigned_abs(),
            _ => 0,
        }
    }

    pub fn report_command(&self) -> Result<()> {
        append(&self.dir, REPORTS, ".")
    }

    /// Clears what is known of the member's program. Call this before a new one is started.
    pub fn forget_reports(&self) -> Result<()> {
        self.dir.remove(REPORTS)?;
        self.dir.remove(PROVEN)
    }

    /// Whether the mark is set. A mark is an empty file, such as [`PROVEN`] or [`BYPASSED`].
    pub fn has_mark(&self, name: &str) -> bool {
        self.dir.has(name) == Ok(true)
    }

    pub fn set_mark(&self, name: &str) -> Result<()> {
        append(&self.dir, name, "")
    }

    /// Clears refusals and bypasses at `desk up`, so that the operator hears anew of any that
    /// recur.
    pub fn clear_refusals_and_bypass(&self) -> Result<()> {
        self.forget_refusals()?;
        self.dir.remove(BYPASSED)
    }
}
