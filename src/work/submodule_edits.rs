//! Notices what someone has done in a worktree's submodules, and keeps it from being lost.
//!
//! A change inside a submodule cannot land, since it belongs to another repository. So no snapshot
//! has it.

use std::collections::BTreeSet;
use std::path::Path;

use super::capture::list_files;
use super::inventory::key_of;
use super::local_git_dir::LocalGitDir;
use super::paths::{has_entries, hash_file, move_path, remove_path};
use super::setup::{collapse_to_cache, is_cache};
use super::submodules::source_at;
use super::worktree::Worktree;
use crate::Result;
use crate::git::Git;
use crate::landing::screen::{self, Objection};
use crate::protocol::team::Oid;
use crate::store::teams::SubmoduleRecord;

impl Worktree<'_> {
    /// Runs git on a submodule's files. If desk has not written them, all count as untracked.
    fn git_on_submodule(&self, path: &str, known: &SubmoduleRecord) -> Result<Git> {
        if known.commit.is_some()
            && let Some(source) = source_at(&self.repository, path)
        {
            return self.submodule_git(&source, path);
        }
        let no_index = self.files.index_path().with_added_extension("none");
        let git = self.submodule_git(&self.repository, path)?;
        Ok(git.with_env("GIT_INDEX_FILE", no_index))
    }

    /// Whether the submodule is a folder of the worktree, with something in it.
    fn has_submodule_files(&self, path: &str) -> bool {
        let dir = self.dir.join(path);
        self.is_safe_path(&dir.join(".git")) && has_entries(&dir)
    }

    /// Hashes the name and the content of a file in a submodule.
    fn hash_in_submodule(&self, path: &str, file: &Path) -> u64 {
        let full = self.dir.join(path).join(file);
        key_of(&full) ^ hash_file(&full)
    }

    /// Hashes the files that are new, edited or gone, except for the output of builds.
    fn hash_edits(&self, path: &str, known: &SubmoduleRecord) -> Result<BTreeSet<u64>> {
        let git = self.git_on_submodule(path, known)?;
        let mut edits = list_files(&git, &["--others", "--exclude-standard"])?;
        edits.retain(|file| !screen::is_named_as_output(file));
        edits.append(&mut list_files(&git, &["--modified"])?);
        let hashes = edits.iter().map(|file| self.hash_in_submodule(path, file));
        Ok(hashes.collect())
    }

    /// Notes what the set-up has just written in the submodules, which is nobody's work.
    pub(super) fn note_setup_output_in_submodules(&mut self) -> Result<()> {
        for (path, mut known) in self.record.submodules.clone() {
            let mut omitted = self.omitted.keys();
            let has_work = omitted.any(|outer| Path::new(&path).starts_with(outer));
            if has_work || !self.has_submodule_files(&path) {
                continue;
            }
            let is_new_clone = known.commit.is_none() && known.setup_output.is_empty();
            if is_new_clone {
                known.cloned_commits = self.commits_in_submodule(&path);
            }
            known.setup_output = self.hash_edits(&path, &known)?;
            self.record.submodules.insert(path, known);
        }
        Ok(())
    }

    fn is_submodule_changed(&self, path: &str, known: &SubmoduleRecord) -> Result<bool> {
        if !self.has_submodule_files(path) {
            return Ok(false);
        }
        let Some(commit) = &known.commit else {
            return Ok(self.hash_edits(path, known)? != known.setup_output);
        };
        // The user has since removed the clone, without which git cannot compare the files.
        if source_at(&self.repository, path).is_none() {
            return Ok(false);
        }
        if let Some(local) = LocalGitDir::of_submodule(&self.dir, path)
            && local.resolve("HEAD").as_ref() != Some(commit)
        {
            return Ok(true);
        }
        Ok(!self.hash_edits(path, known)?.is_subset(&known.setup_output))
    }

    /// Notes each submodule with a change in `omitted`. One that is inside another counts as that.
    pub(super) fn omit_changed_submodules(&mut self) -> Result<()> {
        for (path, known) in &self.record.submodules {
            if !self.is_submodule_changed(path, known)? {
                continue;
            }
            let mut all = self.record.submodules.keys();
            let outermost = all
                .find(|outer| Path::new(path).starts_with(outer))
                .unwrap_or(path);
            self.omitted
                .insert(outermost.into(), Objection::InSubmodule);
        }
        Ok(())
    }

    /// The commits of a submodule's `HEAD`, stashes and branches.
    fn commits_in_submodule(&self, path: &str) -> BTreeSet<Oid> {
        let Some(local) = LocalGitDir::of_submodule(&self.dir, path) else {
            return BTreeSet::new();
        };
        let mut commits = local.stash_and_branch_commits();
        commits.extend(local.resolve("HEAD"));
        commits
    }

    /// Whether someone has made a commit or a stash in a submodule.
    fn has_own_commits(&self, path: &str, known: &SubmoduleRecord) -> bool {
        let is_given = |commit: &Oid| {
            known.commit.as_ref() == Some(commit) || known.cloned_commits.contains(commit)
        };
        !self.commits_in_submodule(path).iter().all(is_given)
    }

    /// A submodule that the set-up has cloned keeps its commits in the worktree's own git, even
    /// after its folder has been moved away.
    pub(super) fn note_commits_in_cloned_submodules(&mut self) -> Result<()> {
        let mut submodules = self.record.submodules.iter();
        if !self.record.has_submodule_commits
            && submodules
                .any(|(path, known)| known.commit.is_none() && self.has_own_commits(path, known))
        {
            self.record.has_submodule_commits = true;
            self.save()?;
        }
        Ok(())
    }

    /// Whether desk, the set-up or a tool can make all that is in a submodule again.
    fn is_submodule_disposable(&self, path: &str, known: &SubmoduleRecord) -> Result<bool> {
        if !self.has_submodule_files(path) {
            return Ok(true);
        }
        if self.has_own_commits(path, known) || self.is_submodule_changed(path, known)? {
            return Ok(false);
        }
        let git = self.git_on_submodule(path, known)?;
        for file in list_files(&git, &["--others"])? {
            let outermost = collapse_to_cache(file.to_string_lossy().into());
            let is_cached = outermost.ends_with('/') && is_cache(&outermost);
            let hash = self.hash_in_submodule(path, &file);
            if !is_cached && !known.setup_output.contains(&hash) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a submodule, or one inside it, has what cannot be made again.
    fn must_keep_submodule(&self, outer: &Path) -> Result<bool> {
        if self.is_scratch() {
            return Ok(false);
        }
        let mut is_known = false;
        for (path, known) in &self.record.submodules {
            is_known |= Path::new(path) == outer;
            if Path::new(path).starts_with(outer) && !self.is_submodule_disposable(path, known)? {
                return Ok(true);
            }
        }
        Ok(!is_known && has_entries(&self.dir.join(outer)))
    }

    /// Removes a submodule's folder, or moves it beside the worktree if someone has added to it.
    pub(super) fn vacate_submodule(&self, path: &Path) -> Result<()> {
        let dir = self.dir.join(path);
        if !self.must_keep_submodule(path)? {
            return remove_path(&dir);
        }
        let kept = self.unused_kept_path().join(path);
        move_path(&dir, &kept)?;
        self.announce(&format!(
            "The submodule `{}` in the worktree of `{}` had files or commits that no snapshot has. desk has moved it to {}.",
            path.display(),
            self.name,
            kept.display()
        ));
        Ok(())
    }
}
