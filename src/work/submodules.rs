//! Gives a worktree the files of its submodules, and notices a change in one.
//!
//! The files come from the user's own clone of each submodule. One that the user has not checked
//! out stays empty. A change inside a submodule cannot land, since it belongs to another repository.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::capture::list_files;
use super::inventory::key_of;
use super::local_git::{local_head, write_borrowing_git};
use super::paths::{hash_file, remove_path};
use super::worktree::Worktree;
use crate::git::{EntryKind, Git, TreeChange};
use crate::landing::screen::{self, Objection};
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

fn source_at(git: &Git, path: &str) -> Option<Git> {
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
    fn submodule_git(&self, source: &Git, path: &str) -> Result<Git> {
        let git = source.on_files(&self.dir.join(path), &self.files.submodule_index_path(path))?;
        let excludes = self.global_excludes_path()?;
        Ok(git.with_config(format!("core.excludesFile={}", excludes.display())))
    }

    /// Fills each submodule of `tree` that the worktree lacks. In a scratch worktree, this also
    /// restores the files of the others.
    pub(super) fn fill_submodules(&mut self, tree: &Oid) -> Result<()> {
        let mut filled = BTreeMap::new();
        for Submodule {
            path,
            commit,
            source,
        } in list(&self.repository, tree)?
        {
            let dir = self.dir.join(&path);
            let Some(source) = source else {
                filled.insert(path, SubmoduleRecord::default());
                continue;
            };
            if !self.is_safe_path(&dir.join(".git")) {
                continue;
            }
            if let Some(known) = self.record.submodules.get(&path)
                && known.commit.as_ref() == Some(&commit)
                && dir.join(".git").exists()
                && !self.is_scratch()
            {
                filled.insert(path, known.clone());
                continue;
            }

            fs::create_dir_all(&dir).map_err(|cause| Error::io("create", &dir, cause))?;
            let index = self.files.submodule_index_path(&path);
            remove_path(&index.with_added_extension("lock"))?;
            let git = self.submodule_git(&source, &path)?;
            git.run(&["read-tree", "--reset", "-u", commit.as_str()])?;
            write_borrowing_git(&dir, &source, &commit, &index)?;
            let record = SubmoduleRecord {
                commit: Some(commit),
                setup_output: BTreeSet::new(),
            };
            filled.insert(path, record);
        }
        self.record.submodules = filled;
        Ok(())
    }

    /// Removes the submodules that these changes move or delete, which git would leave as they are.
    pub(super) fn clear_submodules(&mut self, changes: &[TreeChange]) -> Result<()> {
        for change in changes {
            let dir = self.dir.join(&change.path);
            let was_submodule = change
                .old
                .as_ref()
                .is_some_and(|old| old.kind == EntryKind::Repository);
            if was_submodule && self.is_safe_path(&dir) {
                let submodules = &mut self.record.submodules;
                submodules.retain(|path, _| !Path::new(path).starts_with(&change.path));
                self.save()?;
                remove_path(&dir)?;
            }
        }
        Ok(())
    }

    /// The files of a submodule that are new, edited or gone, except for the output of builds.
    fn edits_in_submodule(&self, path: &str) -> Result<BTreeSet<PathBuf>> {
        let Some(source) = source_at(&self.repository, path) else {
            return Ok(BTreeSet::new());
        };
        let git = self.submodule_git(&source, path)?;
        let mut edits = list_files(&git, &["--others", "--exclude-standard"])?;
        edits.retain(|file| !screen::is_named_as_output(file));
        edits.append(&mut list_files(&git, &["--modified"])?);
        Ok(edits)
    }

    /// Whether the folder is still a repository. An agent may have deleted or replaced it.
    fn has_submodule(&self, path: &str) -> bool {
        let dot_git = self.dir.join(path).join(".git");
        self.is_safe_path(&dot_git) && dot_git.exists()
    }

    /// Notes what the set-up has just written in the submodules, which is nobody's work.
    pub(super) fn note_setup_output_in_submodules(&mut self) -> Result<()> {
        for (path, mut known) in self.record.submodules.clone() {
            let is_untouched = !self.omitted.contains_key(Path::new(&path));
            if is_untouched && known.commit.is_some() && self.has_submodule(&path) {
                known.setup_output = self.hash_edits(&path)?;
                self.record.submodules.insert(path, known);
            }
        }
        Ok(())
    }

    /// Hashes the name and the content of each edit in a submodule.
    fn hash_edits(&self, path: &str) -> Result<BTreeSet<u64>> {
        let mut hashes = BTreeSet::new();
        for file in self.edits_in_submodule(path)? {
            let full = self.dir.join(path).join(file);
            hashes.insert(key_of(&full) ^ hash_file(&full));
        }
        Ok(hashes)
    }

    fn is_submodule_changed(&self, path: &str, known: &SubmoduleRecord) -> Result<bool> {
        let dir = self.dir.join(path);
        if !self.has_submodule(path) {
            // Git would overlook any file that is in the folder.
            let has_files = dir
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_some());
            return Ok(has_files && self.is_safe_path(&dir.join(".git")));
        }
        // The set-up may have cloned a submodule that the user has not.
        if known.commit.is_none() {
            return Ok(false);
        }
        Ok(local_head(&dir) != known.commit
            || !self.hash_edits(path)?.is_subset(&known.setup_output))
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
}
