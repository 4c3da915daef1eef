//! Gives a worktree the files of its submodules.
//!
//! The files come from the user's own clone of each submodule. One that the user has not checked
//! out stays empty, unless the set-up clones it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::local_git::write_borrowing_git;
use super::paths::{has_entries, remove_path};
use super::setup::STALE_SETUP;
use super::worktree::Worktree;
use crate::git::{EntryKind, Git, TreeChange};
use crate::protocol::team::Oid;
use crate::store::teams::SubmoduleRecord;
use crate::{Error, Result};

/// How `ls-tree` begins the entry of a submodule.
pub(super) const ENTRY_START: &str = "160000 commit ";

pub(super) struct Submodule {
    /// Its path from the top of the outermost repository.
    pub path: String,
    pub commit: Oid,
    /// Runs git in the user's own checkout of it.
    pub source: Option<Git>,
}

/// Lists the submodules of a commit or a tree, each before those that are inside it.
pub(super) fn list(git: &Git, tree: &Oid) -> Result<Vec<Submodule>> {
    if git
        .objects()?
        .entry(tree, ".gitmodules".as_ref())?
        .is_none()
    {
        return Ok(Vec::new());
    }
    let mut all = Vec::new();
    for entry in git.fields(&["ls-tree", "-r", "-z", tree.as_str()])? {
        let Some((commit, path)) = entry
            .strip_prefix(ENTRY_START)
            .and_then(|rest| rest.split_once('\t'))
        else {
            continue;
        };
        let commit: Oid = commit.parse()?;
        let source = source_at(git, path);
        let mut inner = Vec::new();
        if let Some(source) = &source {
            require_commit(source, path, &commit)?;
            inner = list(source, &commit)?;
        }

        all.push(Submodule {
            path: path.to_owned(),
            commit,
            source,
        });
        for mut submodule in inner {
            submodule.path = format!("{path}/{}", submodule.path);
            all.push(submodule);
        }
    }
    Ok(all)
}

pub(super) fn source_at(git: &Git, path: &str) -> Option<Git> {
    let checkout = git.dir().join(path);
    if !checkout.join(".git").exists() {
        return None;
    }
    Some(git.in_other_repository(&checkout))
}

/// A colleague may have moved a submodule to a commit that the user has yet to fetch.
fn require_commit(source: &Git, path: &str, commit: &Oid) -> Result<()> {
    if source.objects()?.has(commit)? {
        return Ok(());
    }
    let fetch = [
        "fetch",
        "--quiet",
        "--no-tags",
        "--no-recurse-submodules",
        "--no-write-fetch-head",
        "--refmap=",
        "origin",
    ];
    // Not every server hands out a commit by its id.
    let by_id = source.run(&[&fetch[..], &[commit.as_str()]].concat());
    if by_id.is_err() {
        let _ =
            source.run(&[&fetch[..], &["refs/heads/*:refs/prefetch/remotes/origin/*"]].concat());
    }
    if source.objects()?.has(commit)? {
        return Ok(());
    }
    let problem = format!(
        "your clone of the submodule {path} lacks {}, and desk cannot fetch that",
        commit.short()
    );
    Err(Error::failed(problem).hint("fetch it there: git fetch"))
}

pub(super) fn is_changed_by(change: &TreeChange) -> bool {
    let mut entries = change.old.iter().chain(&change.new);
    entries.any(|entry| entry.kind == EntryKind::Repository)
}

impl Worktree<'_> {
    pub(super) fn submodule_git(&self, source: &Git, path: &str) -> Result<Git> {
        let git = source.on_files(&self.dir.join(path), &self.files.submodule_index_path(path))?;
        let excludes = self.global_excludes_path()?;
        Ok(git.with_config(format!("core.excludesFile={}", excludes.display())))
    }

    /// Fills each submodule of `tree` that the worktree lacks. In a scratch worktree, this also
    /// restores the files of the others.
    pub(super) fn fill_submodules(&mut self, tree: &Oid) -> Result<()> {
        let mut filled = BTreeMap::new();
        for submodule in list(&self.repository, tree)? {
            if self.is_safe_path(&self.dir.join(&submodule.path).join(".git")) {
                let record = self.fill_submodule(&submodule)?;
                filled.insert(submodule.path, record);
            }
        }
        self.record.submodules = filled;
        Ok(())
    }

    fn fill_submodule(&mut self, submodule: &Submodule) -> Result<SubmoduleRecord> {
        let Submodule {
            path,
            commit,
            source,
        } = submodule;
        let dir = self.dir.join(path);
        let index = self.files.submodule_index_path(path);
        let known = self.record.submodules.get(path).cloned();
        let known = known.unwrap_or_default();
        let is_in_use = has_entries(&dir) && !self.is_scratch();

        let Some(source) = source else {
            if is_in_use {
                return Ok(known);
            }
            if !known.setup_output.is_empty() {
                self.record.set_up = Some(STALE_SETUP);
            }
            return Ok(SubmoduleRecord::default());
        };
        if is_in_use && known.commit.as_ref() == Some(commit) {
            if !dir.join(".git").exists() {
                write_borrowing_git(&dir, source, commit, &index)?;
            }
            return Ok(known);
        }
        if is_in_use {
            self.vacate_submodule(path.as_ref())?;
        }

        fs::create_dir_all(&dir).map_err(|cause| Error::io("create", &dir, cause))?;
        remove_path(&index.with_added_extension("lock"))?;
        let git = self.submodule_git(source, path)?;
        git.run(&["read-tree", "--reset", "-u", commit.as_str()])?;
        write_borrowing_git(&dir, source, commit, &index)?;
        Ok(SubmoduleRecord {
            commit: Some(commit.clone()),
            ..SubmoduleRecord::default()
        })
    }

    /// Removes the submodules that these changes move or delete, which git would leave as they are.
    pub(super) fn clear_submodules(&mut self, changes: &[TreeChange]) -> Result<()> {
        for change in changes {
            let was_submodule = change
                .old
                .as_ref()
                .is_some_and(|old| old.kind == EntryKind::Repository);
            if was_submodule && self.is_safe_path(&self.dir.join(&change.path)) {
                self.vacate_submodule(&change.path)?;
                let submodules = &mut self.record.submodules;
                submodules.retain(|path, _| !Path::new(path).starts_with(&change.path));
                self.save()?;
            }
        }
        Ok(())
    }
}
