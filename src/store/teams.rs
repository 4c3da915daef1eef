//! `teams/<channel>/`: the approved copy of a team's file, and what desk has made for it.
//!
//! It is outside `channels/`, so no sandboxed agent can change what the server runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::board::LandingPolicy;
use crate::fs::dir::Dir;
use crate::fs::json::{self, Versioned};
use crate::fs::lock::Lock;
use crate::protocol::team::task::TaskId;
use crate::protocol::team::{BaseSetting, Branch, Oid, TeamFile, variable};
use crate::protocol::text::digest;
use crate::protocol::{ChannelName, Handle, SessionName};
use crate::store::Home;

const DIR: &str = "teams";
const TEAM: &str = "team.json";
const FORMER_TEAM: &str = "former.json";
const WORKTREES: &str = "worktrees";

/// Each worktree gets a range of `PORTS_EACH` ports for its test servers. The ranges start here.
const FIRST_PORT: u16 = 20_000;
pub const PORTS_EACH: u16 = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TeamRecord {
    pub channel: ChannelName,
    /// The checkout that has the team's file.
    pub repository: PathBuf,
    /// The folder of the worktrees.
    pub root: PathBuf,
    pub file: TeamFile,
    /// The terms that the operator has approved, as the lines that `desk up` showed. If a later
    /// plan has other lines, the operator is asked again.
    pub approved: Vec<String>,
    /// The ignored files that each worktree gets.
    pub copies: Vec<String>,
    /// The untracked notes for agents, which each worktree gets too.
    #[serde(default)]
    pub notes: Vec<String>,
    /// The basic variables of the shell that brought the team up.
    pub env: BTreeMap<String, String>,
    /// That shell's variables that lead to the user's keys, for signing and for fetching. No sandbox
    /// gets them.
    #[serde(default, rename = "signerEnv")]
    pub key_env: BTreeMap<String, String>,
    /// The branch that was checked out at the first `desk up` at which any was.
    #[serde(default)]
    pub first_branch: Option<Branch>,
    /// The session that runs each of the team's agents.
    pub sessions: BTreeMap<Handle, SessionName>,
    /// `None` while the team is down.
    pub up_since: Option<Timestamp>,
}

impl Versioned for TeamRecord {
    const VERSION: u32 = 2;
}

/// Where a team is or was. Only this is kept of a team that is forgotten, since its file may have
/// secrets.
#[derive(Serialize, Deserialize)]
pub struct TeamFolders {
    pub repository: PathBuf,
    pub root: PathBuf,
}

// This is also read from `team.json`, whose other fields it ignores, so it needs that version.
impl Versioned for TeamFolders {
    const VERSION: u32 = TeamRecord::VERSION;
}

impl TeamRecord {
    pub fn worktree(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Each file of the user's checkout that a worktree gets a copy of.
    pub fn all_copies(&self) -> impl Iterator<Item = &String> {
        self.copies.iter().chain(&self.notes)
    }

    /// The variables that keep the servers and containers of a worktree apart from all others.
    pub fn worktree_variables(&self, name: &str, port: u16) -> [(&'static str, String); 2] {
        // Compose would go by the folder's name, which is the same in every team.
        let project = format!("{}-{name}", self.channel).to_ascii_lowercase();
        let project = project.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        [
            (variable::PORT, port.to_string()),
            (variable::COMPOSE_PROJECT, project),
        ]
    }

    /// The user's branch, which the team follows.
    pub fn base(&self) -> Option<&Branch> {
        match &self.file.base {
            Some(BaseSetting::Branch(branch)) => Some(branch),
            Some(BaseSetting::Switch(false)) => None,
            Some(BaseSetting::Switch(true)) | None => self.first_branch.as_ref(),
        }
    }

    /// Returns what the board must know about this team to review and land its tasks.
    pub fn terms(&self) -> LandingPolicy {
        LandingPolicy {
            target: self.file.target.clone(),
            reviewer: self.file.review.as_ref().map(Handle::lowercase),
            agents: self.sessions.keys().cloned().collect(),
            is_up: self.up_since.is_some(),
            max_working: self.file.max_working,
        }
    }
}

/// What a worktree holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorktreeContents {
    /// The claim or the review that the worktree has been prepared for.
    pub purpose: Option<String>,
    /// The task that is being worked on here. It is `None` during a review.
    pub task: Option<TaskId>,
    /// The ref that the worktree's snapshots go to.
    pub work: Option<String>,
    /// The worktree's tree and `HEAD`, when it last had nothing unsaved.
    pub saved: Option<(Oid, Oid)>,
    /// The worktree's tree before any edit that belongs to no task.
    pub origin: Option<Oid>,
    /// The worktree began with earlier work on its task.
    pub is_resumed: bool,
    /// The files in which that earlier work conflicts with the target.
    pub conflicts: Vec<String>,
    /// The hash of each file in which desk has marked a conflict, as it was written.
    pub marked: BTreeMap<String, u64>,
    /// An earlier worktree with this task was lost, with whatever its last snapshot lacked.
    pub is_rolled_back: bool,
    /// Its holder gets no prompt, and has yet to be told of that loss.
    pub is_loss_untold: bool,
    /// The report of the set-up, if it failed for this task.
    pub setup_failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorktreeRecord {
    /// The worktree has all its files, and a git of its own.
    #[serde(default)]
    pub is_made: bool,
    /// In version 1 the worktree was a linked worktree, with this folder in the repository's
    /// `.git`.
    #[serde(default, rename = "gitDir", skip_serializing_if = "Option::is_none")]
    pub linked_dir: Option<PathBuf>,
    /// The first port of the worktree's range, which commands get as `DESK_PORT`.
    pub port: u16,
    /// In version 1, the branch that desk had made in the repository for its task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// A hash of the set-up and the lock files, when that last succeeded.
    pub set_up: Option<u64>,
    /// The commit that desk last reset the worktree to.
    pub base: Option<Oid>,
    /// The hash of each file that the set-up has generated and git does not ignore. None of these
    /// is anyone's work.
    #[serde(rename = "litter")]
    pub generated_files: BTreeMap<String, u64>,
    /// The hash of each copy, as it was written.
    pub copied: BTreeMap<String, u64>,
    pub holding: WorktreeContents,
    /// The hash of each tracked file that the set-up has changed. That is nobody's work either.
    #[serde(default)]
    pub setup_edits: BTreeMap<String, u64>,
    /// While the set-up runs, the files that were untracked or edited before it began.
    #[serde(default)]
    pub before_setup: Option<BTreeSet<String>>,
    /// While desk changes the worktree's files, the tree that they had and the one that they get.
    #[serde(default)]
    pub switch: Option<(Oid, Oid)>,
    /// desk has begun to fill the folder, which has nobody's work in it yet.
    #[serde(default)]
    pub is_being_made: bool,
    /// The task that the worktree held when it was lost or set aside.
    #[serde(default)]
    pub lost_task: Option<TaskId>,
    #[serde(default)]
    pub index: Option<IndexFacts>,
    /// The submodules, by their paths.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub submodules: BTreeMap<String, SubmoduleRecord>,
    /// The worktree's own git has someone's commits in a submodule.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_submodule_commits: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubmoduleRecord {
    /// The commit whose files desk has written. With `None`, it has left the folder empty.
    pub commit: Option<Oid>,
    /// A hash of each file that the set-up has written in it.
    pub setup_output: BTreeSet<u64>,
    /// The commits of its `HEAD` and its branches, if the set-up has cloned it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub cloned_commits: BTreeSet<Oid>,
}

/// What is known of desk's index of a worktree, which spares asking git.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IndexFacts {
    /// The signature of the index that these facts are about.
    pub signature: i64,
    pub tree: Oid,
    /// A hash of the agent's own index, as it was when desk's index last followed it.
    pub followed: u64,
}

impl Versioned for WorktreeRecord {
    const VERSION: u32 = 2;
}

/// The tracked text files that the set-up has changed in a worktree.
#[derive(Default, Serialize, Deserialize)]
pub struct SetupVersionsRecord {
    pub files: BTreeMap<String, SetupVersions>,
}

impl Versioned for SetupVersionsRecord {
    const VERSION: u32 = 1;
}

/// A file's text before the set-up, and after it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetupVersions {
    pub original: String,
    pub set_up: String,
}

impl Home {
    pub fn team(&self, channel: &ChannelName) -> Result<Option<TeamRecord>> {
        let Some(dir) = self.dir(&format!("{DIR}/{channel}"))? else {
            return Ok(None);
        };
        json::read_strictly(&dir, TEAM)
    }

    fn team_channels(&self) -> Result<Vec<ChannelName>> {
        let Some(dir) = self.dir(DIR)? else {
            return Ok(Vec::new());
        };
        Ok(dir
            .names()?
            .iter()
            .filter_map(|name| name.parse().ok())
            .collect())
    }

    /// Lists the teams. One that cannot be read is reported and skipped.
    pub fn teams(&self) -> Result<Vec<TeamRecord>> {
        let channels = self.team_channels()?;
        Ok(channels
            .iter()
            .filter_map(|channel| self.or_report(self.team(channel))?)
            .collect())
    }

    /// Returns all teams if `dir` looks like a team's worktree, such as `shop.desk/coder`, and none
    /// otherwise.
    ///
    /// Unlike [`Self::teams`], this fails if a team cannot be read. An agent of that team would
    /// otherwise seem to have no team, and run outside its sandbox.
    pub fn teams_for_worktree(&self, dir: &Path) -> Result<Vec<TeamRecord>> {
        let extension = dir.parent().and_then(Path::extension);
        if extension.is_none_or(|extension| extension != "desk") {
            return Ok(Vec::new());
        }
        let mut teams = Vec::new();
        for channel in self.team_channels()? {
            teams.extend(self.team(&channel)?);
        }
        Ok(teams)
    }

    pub fn save_team(&self, team: &TeamRecord) -> Result<()> {
        let dir = self.ensure_dir(&format!("{DIR}/{}", team.channel))?;
        json::write(&dir, TEAM, team)
    }

    /// Hold this while a team is planned, or brought up or down.
    pub fn lock_teams(&self) -> Result<impl Sized + use<>> {
        let dir = self.ensure_dir(DIR)?;
        Lock::take_reporting_delay(&dir, ".flock", &|why| self.report(why))
    }

    /// The team that has last had this channel, whether or not it has been forgotten.
    pub fn last_team(&self, channel: &ChannelName) -> Result<Option<TeamFolders>> {
        let Some(dir) = self.dir(&format!("{DIR}/{channel}"))? else {
            return Ok(None);
        };
        match json::read_strictly(&dir, TEAM)? {
            Some(current) => Ok(Some(current)),
            None => json::read(self, &dir, FORMER_TEAM),
        }
    }

    /// Removes the records of a team, its worktrees and its sandbox. Only the paths of its folders
    /// stay on record, so that no other repository takes its channel or its agents.
    pub fn forget_team(&self, channel: &ChannelName) -> Result<()> {
        let dir = self.ensure_dir(&format!("{DIR}/{channel}"))?;
        let worktrees = dir.ensure_dir(WORKTREES)?;
        for name in worktrees.names()? {
            worktrees.remove(&name)?;
        }
        if let Some(folders) = json::read_strictly::<TeamFolders>(&dir, TEAM)? {
            json::write(&dir, FORMER_TEAM, &folders)?;
        }
        self.forget_sandboxes(channel)?;
        self.forget_base(channel)?;
        dir.remove(TEAM)
    }

    /// The channel and the folders of the team that this repository has had, if it is forgotten.
    pub fn former_team_of(&self, repository: &Path) -> Result<Option<(ChannelName, TeamFolders)>> {
        for channel in self.team_channels()? {
            if let Some(folders) = self.or_report(self.last_team(&channel)).flatten()
                && folders.repository == repository
            {
                return Ok(Some((channel, folders)));
            }
        }
        Ok(None)
    }

    /// Removes all that is left of a team after [`Self::forget_team`].
    pub fn erase_team(&self, channel: &ChannelName) -> Result<()> {
        self.ensure_dir(DIR)?.remove(channel.as_str())
    }

    fn worktrees(&self, channel: &ChannelName) -> Result<Option<Dir>> {
        self.dir(&format!("{DIR}/{channel}/{WORKTREES}"))
    }

    pub fn worktree_names(&self, channel: &ChannelName) -> Result<Vec<String>> {
        let Some(dir) = self.worktrees(channel)? else {
            return Ok(Vec::new());
        };
        Ok(dir
            .names()?
            .iter()
            .filter_map(|name| Some(name.strip_suffix(".json")?.into()))
            .collect())
    }

    pub fn worktree(&self, channel: &ChannelName, name: &str) -> Result<Option<WorktreeRecord>> {
        let Some(dir) = self.worktrees(channel)? else {
            return Ok(None);
        };
        json::read_strictly(&dir, &format!("{name}.json"))
    }
}

/// desk's own files about one worktree. This holds the worktree's lock, so no other process or
/// thread works on the worktree meanwhile.
pub struct WorktreeFiles {
    dir: Dir,
    name: String,
    lock: Lock,
}

impl WorktreeFiles {
    pub fn lock(home: &Home, channel: &ChannelName, name: &str) -> Result<Self> {
        let dir = home.ensure_dir(&format!("{DIR}/{channel}/{WORKTREES}"))?;
        Ok(Self {
            lock: Lock::take(&dir, &format!("{name}.flock"))?,
            dir,
            name: name.into(),
        })
    }

    pub fn is_locked(home: &Home, channel: &ChannelName, name: &str) -> Result<bool> {
        let Some(dir) = home.worktrees(channel)? else {
            return Ok(false);
        };
        Lock::is_held(&dir, &format!("{name}.flock"))
    }

    /// Returns the locked file, to pass to a child process. If desk is then killed, the worktree
    /// stays locked until that child has ended too.
    pub fn lock_file(&self) -> &std::fs::File {
        self.lock.file()
    }

    pub fn save(&self, record: &WorktreeRecord) -> Result<()> {
        json::write(&self.dir, &format!("{}.json", self.name), record)
    }

    pub fn setup_versions(&self) -> Result<SetupVersionsRecord> {
        let record = json::read_strictly(&self.dir, &format!("{}.setup", self.name))?;
        Ok(record.unwrap_or_default())
    }

    pub fn save_setup_versions(&self, record: &SetupVersionsRecord) -> Result<()> {
        let name = format!("{}.setup", self.name);
        if record.files.is_empty() {
            return self.dir.remove(&name);
        }
        json::write(&self.dir, &name, record)
    }

    pub fn forget(&self) -> Result<()> {
        self.dir.remove(&format!("{}.setup", self.name))?;
        self.dir.remove(&format!("{}.index", self.name))?;
        self.dir.remove(&format!("{}.inventory", self.name))?;
        self.dir.remove(&format!("{}.json", self.name))
    }

    /// The index of the files that desk has last given the worktree. No command can reach it.
    pub fn index_path(&self) -> PathBuf {
        self.dir.path_of(&format!("{}.index", self.name))
    }

    /// Like [`Self::index_path`], for the submodule at this path.
    pub fn submodule_index_path(&self, path: &str) -> PathBuf {
        let hash = digest(path.as_bytes());
        self.dir
            .path_of(&format!("{}.{hash:016x}.index", self.name))
    }

    /// A cache, with what a check's worktree had in it when its last check began.
    pub fn inventory_path(&self) -> PathBuf {
        self.dir.path_of(&format!("{}.inventory", self.name))
    }

    /// While git may be changing the user's checkout, this file names the commit that is landing.
    pub fn begun_path(&self) -> PathBuf {
        self.dir.path_of(&format!("{}.begun", self.name))
    }

    pub fn excludes_path(&self) -> PathBuf {
        self.dir.path_of(&format!("{}.exclude", self.name))
    }

    pub fn save_excludes(&self, lines: &[u8]) -> Result<()> {
        self.dir.write(&format!("{}.exclude", self.name), lines)
    }

    /// Runs `make` while no other worktree is being made. `make` is given the first of a range of
    /// ports that no other worktree has.
    pub fn making<T>(home: &Home, make: impl FnOnce(u16) -> Result<T>) -> Result<T> {
        let _lock = Lock::take(&home.ensure_dir(DIR)?, ".making.flock")?;
        make(free_port_range(home)?)
    }
}

/// Returns the first port of a range. If every range is taken, the first one is shared.
fn free_port_range(home: &Home) -> Result<u16> {
    let mut taken = Vec::new();
    for team in home.teams()? {
        for name in home.worktree_names(&team.channel)? {
            if let Ok(Some(worktree)) = home.worktree(&team.channel, &name) {
                taken.push(worktree.port);
            }
        }
    }
    let free = (FIRST_PORT..=u16::MAX - PORTS_EACH)
        .step_by(PORTS_EACH.into())
        .find(|port| !taken.contains(port));
    Ok(free.unwrap_or(FIRST_PORT))
}
