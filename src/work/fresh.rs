//! Makes a check's worktree what a fresh clone of a commit would be after the set-up.
//!
//! Nothing that an earlier check has written stays, except for build caches. A file that the commit
//! leaves alone is not written again, so those caches stay useful.
//!
//! The set-up runs again unless desk knows that it would do the same. For that, desk watches which
//! files it opens. Its output is used again only if it is intact, no file has been added or removed,
//! and it has opened none of the files that have changed, and found no build cache.

use std::collections::HashSet;
use std::fs;
use std::sync::mpsc::Receiver;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::baseline;
use super::inventory::{CheckFolders, Inventory, Origin, key_of};
use super::paths::{hash_file, remove_path};
use super::shell::{self, Hosts, ShellOutcome, ShellRun, ShellStep};
use super::submodules;
use super::team_repo::TeamRepo;
use super::worktree::{CHECK, Worktree};
use crate::git::TreeChange;
use crate::platform::system::OpenWatch;
use crate::protocol::team::{Oid, Script};
use crate::protocol::text::digest;
use crate::sandbox::{Purpose, private_folder};
use crate::store::teams::WorktreeFiles;
use crate::{Error, Result, runtime};

/// An older sweep does not count, since a person may have been at work in the folder.
const EARLY_SWEEP_LIFETIME: Duration = Duration::from_secs(1);

/// Another task's check may need the worktree, so it is not kept waiting for a slow snapshot.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_millis(200);

/// A check's worktree, as it was when its last check began.
#[derive(Default, Serialize, Deserialize)]
struct LaneState {
    /// `None` if nothing is known, so that all but the caches must go.
    commit: Option<Oid>,
    inventory: Inventory,
    /// The set-up has changed or removed some of the commit's files.
    has_edited_files: bool,
    setup: Option<PassedSetup>,
    /// A sweep has removed some of the commit's files, and git has yet to write them again.
    lacks_files: bool,
    /// When it was swept for the next check, if that has been done early.
    swept_at: Option<SystemTime>,
}

#[derive(Serialize, Deserialize)]
struct PassedSetup {
    /// A hash of the team's settings and private files.
    inputs: u64,
    /// The keys of the files that it has opened. With `None`, it may depend on any file.
    opened: Option<HashSet<u64>>,
}

impl Worktree<'_> {
    /// Returns the run of the set-up if that did not pass.
    pub(super) fn make_fresh(
        &mut self,
        commit: &Oid,
        hosts: Hosts,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<ShellRun>> {
        let inputs = self.hash_settings_and_copies()?;
        let mut state = self.take_state()?;
        if self.check_out(&mut state, commit, inputs).is_err() {
            // A check may have left the folder in a state that cannot be swept.
            self.recreate(commit)?;
            state = self.take_state()?;
        }

        let mut failed = None;
        if state.setup.is_none() {
            self.copy_private_files()?;
            if let Some(script) = &self.repo.team.file.setup {
                let step = SetupStep {
                    script,
                    inputs,
                    hosts,
                };
                failed = self.run_watched(&mut state, &step, is_wanted)?;
            }
        }
        self.save_state(&state)?;

        let set_up = state.setup.map(|setup| setup.inputs);
        if self.record.set_up != set_up {
            self.record.set_up = set_up;
            self.save()?;
        }
        Ok(failed)
    }

    /// Sweeps the worktree for a check that is about to come, unless one is running there. It also
    /// gets the files of a commit that is sent soon enough.
    pub(super) fn prepare_lane(repo: &TeamRepo, commits: &Receiver<Oid>) -> Result<()> {
        if WorktreeFiles::is_locked(&repo.home, &repo.team.channel, CHECK)? {
            return Ok(());
        }
        let Some(mut worktree) = Worktree::find(repo, CHECK)? else {
            return Ok(());
        };
        let mut state = worktree.take_state()?;
        sweep(&mut state, &worktree.check_folders())?;
        let swept_at = Some(SystemTime::now());
        state.swept_at = swept_at;
        if let Ok(commit) = commits.recv_timeout(SNAPSHOT_TIMEOUT) {
            let inputs = worktree.hash_settings_and_copies()?;
            let changes = worktree.sweep_for(&mut state, &commit, inputs)?;
            worktree.write_files(&commit, changes.as_deref())?;
            worktree.note_files(&mut state, &commit, changes)?;
            state.swept_at = swept_at;
        }
        worktree.save_state(&state)
    }

    /// Lists a worktree that has just been made at this commit.
    pub(super) fn take_first_inventory(&self, commit: &Oid) -> Result<()> {
        let folders = self.check_folders();
        let mut state = LaneState {
            commit: Some(commit.clone()),
            ..LaneState::default()
        };
        // The copies are not the commit's, and are made again for each set-up.
        for path in self.repo.team.all_copies() {
            if self.is_unedited_copy(path) {
                remove_path(&self.dir.join(path))?;
            }
        }
        state.inventory.update(&folders, Origin::Commit)?;
        self.save_state(&state)
    }

    fn check_folders(&self) -> CheckFolders {
        let team = &self.repo.team;
        let home = private_folder(team, &self.name).join("home");
        CheckFolders::new(self.dir.clone(), home, &team.file.cache)
    }

    fn hash_settings_and_copies(&self) -> Result<u64> {
        let team = &self.repo.team;
        let mut hashes = vec![baseline::settings(self.repo)?];
        for path in team.all_copies() {
            hashes.push(digest(path.as_bytes()));
            hashes.push(hash_file(&team.repository.join(path)));
        }
        Ok(digest(format!("{hashes:?}").as_bytes()))
    }

    /// The state is removed while the files change, so that a crash leaves none that is wrong.
    fn take_state(&self) -> Result<LaneState> {
        let path = self.files.inventory_path();
        let bytes = fs::read(&path).unwrap_or_default();
        remove_path(&path)?;
        Ok(postcard::from_bytes(&bytes).unwrap_or_default())
    }

    fn save_state(&self, state: &LaneState) -> Result<()> {
        let path = self.files.inventory_path();
        let bytes =
            postcard::to_allocvec(state).map_err(|cause| Error::failed(cause.to_string()))?;
        fs::write(&path, bytes).map_err(|cause| Error::io("write", &path, cause))
    }

    /// Sweeps the worktree, and gives it the commit's files. `state.setup` stays only if the
    /// set-up's output has stayed.
    fn check_out(&mut self, state: &mut LaneState, commit: &Oid, inputs: u64) -> Result<()> {
        let changes = self.sweep_for(state, commit, inputs)?;
        let ((), local_git) = runtime::both(
            || self.write_files(commit, changes.as_deref()),
            || self.local_git_files(commit, None),
        )?;
        self.note_files(state, commit, changes)?;
        self.record.base = Some(commit.clone());
        self.install_local_git(&local_git, &self.files.index_path())
    }

    /// Removes what must not stay for this commit. Returns how the files then differ from the
    /// commit's, if that is known.
    fn sweep_for(
        &mut self,
        state: &mut LaneState,
        commit: &Oid,
        inputs: u64,
    ) -> Result<Option<Vec<TreeChange>>> {
        // The last commit may have been pruned.
        let last = state.commit.replace(commit.clone());
        let changes = last.and_then(|last| self.repository.diff(&last, commit).ok());
        // New attributes can change how any file is written.
        let mut changed = changes.iter().flatten();
        if changed.any(|change| change.path.ends_with(".gitattributes")) {
            state.inventory = Inventory::default();
            state.swept_at = None;
        }
        if state.setup.is_some() && !self.is_setup_current(state, changes.as_deref(), inputs) {
            state.setup = None;
            state.swept_at = None;
        }
        let age = state.swept_at.take().and_then(|time| time.elapsed().ok());
        if age.is_none_or(|age| age > EARLY_SWEEP_LIFETIME) {
            sweep(state, &self.check_folders())?;
        }

        if changes.iter().flatten().any(submodules::is_changed_by) {
            self.clear_submodules(changes.as_deref().unwrap_or_default())?;
            state.lacks_files = true;
        }
        Ok(if state.lacks_files { None } else { changes })
    }

    /// Brings the inventory and the submodules in line with the files that have been written.
    fn note_files(
        &mut self,
        state: &mut LaneState,
        commit: &Oid,
        changes: Option<Vec<TreeChange>>,
    ) -> Result<()> {
        if let Some(changes) = changes {
            let paths = changes.iter().flat_map(|change| change.path.ancestors());
            for path in paths.filter(|path| !path.as_os_str().is_empty()) {
                state.inventory.update_path(&self.dir.join(path));
            }
        } else {
            self.fill_submodules(commit)?;
            state
                .inventory
                .update(&self.check_folders(), Origin::Commit)?;
            state.has_edited_files = false;
            state.lacks_files = false;
        }
        Ok(())
    }

    /// With `changes`, the worktree is known to differ from the commit in those alone.
    fn write_files(&self, commit: &Oid, changes: Option<&[TreeChange]>) -> Result<()> {
        if changes.is_some_and(<[_]>::is_empty) {
            return Ok(());
        }
        let index = self.temporary_index()?;
        let git = self.git_with_index(&index)?;
        match changes {
            Some(changes) => git.write_changes(commit, changes)?,
            None => drop(git.run(&["read-tree", "--reset", "-u", commit.as_str()])?),
        }
        self.save_index(index)
    }

    /// Whether the last set-up would do the same after these changes.
    fn is_setup_current(
        &self,
        state: &LaneState,
        changes: Option<&[TreeChange]>,
        inputs: u64,
    ) -> bool {
        let Some(setup) = &state.setup else {
            return false;
        };
        let Some(changes) = changes else {
            return false;
        };
        let is_harmless = |change: &TreeChange| {
            let path = self.dir.join(&change.path);
            let opened = setup.opened.as_ref();
            change.is_edit()
                && opened.is_some_and(|opened| !opened.contains(&key_of(&path)))
                && state.inventory.origin_of(&path) == Some(Origin::Commit)
        };
        setup.inputs == inputs && changes.iter().all(is_harmless)
    }

    /// Runs the set-up, and notes what it reads and writes. Returns the run if it did not pass.
    fn run_watched(
        &self,
        state: &mut LaneState,
        setup: &SetupStep<'_>,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<ShellRun>> {
        let folders = self.check_folders();
        let watched = folders.worktree_folders()?;
        // A build that finds its cache may depend on files of which it only looks at the times.
        let has_cache = !self.repo.team.file.cache.is_empty() || folders.any_has_cache(&watched);
        let watch = if has_cache {
            None
        } else {
            OpenWatch::start(watched)
        };
        let step = ShellStep {
            script: setup.script,
            purpose: Purpose::SetUp,
            hosts: setup.hosts,
        };
        let run = shell::run(self, step, is_wanted)?;
        if run.ending != ShellOutcome::Passed {
            return Ok(Some(run));
        }

        // A set-up that has asked git may have learned anything about the commit.
        let own_git = self.dir.join(".git");
        let opened = watch
            .and_then(OpenWatch::finish)
            .filter(|paths| !paths.iter().any(|path| path.starts_with(&own_git)))
            .map(|paths| paths.iter().map(|path| key_of(path)).collect());
        let files_before = state.inventory.count(Origin::Commit);
        // If the output cannot be listed, the next check finds it unlisted, and sweeps it out.
        if state.inventory.update(&folders, Origin::SetUp).is_ok() {
            state.has_edited_files = state.inventory.count(Origin::Commit) != files_before;
            let inputs = setup.inputs;
            state.setup = Some(PassedSetup { inputs, opened });
        }
        Ok(None)
    }
}

struct SetupStep<'a> {
    script: &'a Script,
    inputs: u64,
    hosts: Hosts,
}

/// Removes what the last check has written, and the set-up's output unless all of it can stay.
fn sweep(state: &mut LaneState, folders: &CheckFolders) -> Result<()> {
    let inventory = &mut state.inventory;
    let files = inventory.count(Origin::Commit);
    let outputs = inventory.count(Origin::SetUp);
    if state.setup.is_some() {
        inventory.sweep(folders, &[Origin::Commit, Origin::SetUp])?;
        state.lacks_files |= inventory.count(Origin::Commit) != files;
        // Restoring the files would undo the set-up's own edits too.
        let can_restore = !state.lacks_files || !state.has_edited_files;
        if can_restore && inventory.count(Origin::SetUp) == outputs {
            return Ok(());
        }
        state.setup = None;
    }
    inventory.sweep(folders, &[Origin::Commit])?;
    let are_files_intact = files > 0 && inventory.count(Origin::Commit) == files;
    state.lacks_files |= !are_files_intact || state.has_edited_files;
    Ok(())
}
