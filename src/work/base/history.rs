//! Finds what the target and the user's branch have in common, where git's ancestry does not say.
//!
//! A squash gives the branch the target's changes without its commits. An amend or a reset takes
//! commits off the branch that the target has merged. A plain merge would then conflict, or would
//! bring back what someone has removed.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::Result;
use crate::landing::message;
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskId;
use crate::store::base::{BaseRecord, BaseSource, Squash};
use crate::work::TeamRepo;

/// The search for a squash looks at this many commits of each side, and tries this many merges.
const SEARCH_LIMIT: &str = "--max-count=300";
const MAX_TRIALS: usize = 100;

/// The commit of each source that exists.
pub(in crate::work) fn source_tips(repo: &TeamRepo) -> Result<Vec<(BaseSource, Oid)>> {
    let mut tips = Vec::new();
    for (source, name) in repo.source_refs() {
        if let Some(commit) = repo.git.resolve(&name)? {
            tips.push((source, commit));
        }
    }
    Ok(tips)
}

/// What a merge of `commit` into `onto` is to start from.
pub(in crate::work) struct MergeBase {
    pub commit: Oid,
    pub squash: Option<Squash>,
}

impl MergeBase {
    /// `replaces` is the commit that the user has rewritten into `commit`, if there is one.
    pub fn find(repo: &TeamRepo, onto: &Oid, commit: &Oid, replaces: Option<&Oid>) -> Result<Self> {
        let squash = find_squash(repo, onto, commit)?;
        let mut theirs = vec![commit];
        theirs.extend(replaces);
        theirs.extend(squash.as_ref().map(|squash| &squash.of));
        let commit = repo.git.common_base(onto, &theirs)?;
        Ok(Self { commit, squash })
    }
}

fn changed_paths(repo: &TeamRepo, commit: &Oid) -> Result<BTreeSet<PathBuf>> {
    let parents = repo.git.objects()?.commit(commit)?.parents;
    let Some(parent) = parents.first() else {
        return Ok(BTreeSet::new());
    };
    let changes = repo.git.diff(parent, commit)?;
    Ok(changes.into_iter().map(|change| change.path).collect())
}

/// Finds the newest task of `onto` whose work a commit of `theirs` has, though not its ancestry.
fn find_squash(repo: &TeamRepo, onto: &Oid, theirs: &Oid) -> Result<Option<Squash>> {
    let git = &repo.git;
    let own_tasks = format!("--grep=^Task: {}/", repo.team.channel);
    let tasks = git.commits_between(theirs, onto, &[SEARCH_LIMIT, &own_tasks])?;
    if tasks.is_empty() {
        return Ok(None);
    }
    let mut candidates = Vec::new();
    for commit in git.commits_between(onto, theirs, &[SEARCH_LIMIT, "--no-merges"])? {
        candidates.push((changed_paths(repo, &commit)?, git.tree_of(&commit)?, commit));
    }

    let mut trials = 0;
    for task in tasks {
        let task_tree = git.tree_of(&task)?;
        let task_paths = changed_paths(repo, &task)?;
        for (paths, tree, commit) in &candidates {
            let mut has_its_work = *tree == task_tree;
            if !has_its_work && trials < MAX_TRIALS && !paths.is_disjoint(&task_paths) {
                trials += 1;
                has_its_work = git.has_changes_of(commit, &task)?;
            }
            if has_its_work {
                let commit = commit.clone();
                return Ok(Some(Squash { commit, of: task }));
            }
        }
    }
    Ok(None)
}

/// Whether the user has rewritten `old` into `new`, so that what only `old` has is to leave the
/// target too. That is never so for the work of a task, or for what `other_source` still has.
pub(super) fn is_rewrite(
    repo: &TeamRepo,
    record: &BaseRecord,
    old: &Oid,
    new: &Oid,
    other_source: Option<&Oid>,
) -> Result<bool> {
    let git = &repo.git;
    if !git.objects()?.has(old)? || git.is_ancestor(old, new)? {
        return Ok(false);
    }
    let dropped = git.commits_between(new, old, &[])?;
    if let Some(other) = other_source {
        let shared = git.merge_bases(old, &[other])?;
        if shared.iter().any(|commit| dropped.contains(commit)) {
            return Ok(false);
        }
    }
    for squash in &record.squashes {
        if dropped.contains(&squash.commit) && !has_work_of(repo, new, &squash.of)? {
            return Ok(false);
        }
    }
    let added = git.commits_between(old, new, &[])?;
    Ok(tasks_in(repo, &dropped)?.is_subset(&tasks_in(repo, &added)?))
}

/// Whether `commit` has a squash of this very task, as after a rebase of an earlier one.
fn has_work_of(repo: &TeamRepo, commit: &Oid, task: &Oid) -> Result<bool> {
    let squash = find_squash(repo, task, commit)?;
    Ok(squash.is_some_and(|squash| squash.of == *task))
}

fn tasks_in(repo: &TeamRepo, commits: &[Oid]) -> Result<BTreeSet<TaskId>> {
    let objects = repo.git.objects()?;
    let mut tasks = BTreeSet::new();
    for commit in commits {
        let text = objects.commit(commit)?.message;
        tasks.extend(message::tasks_quoted_in(&text, &repo.team.channel));
    }
    Ok(tasks)
}

/// The commits of the user's that a holder has merged by itself on top of `base`, and that the
/// target lacks.
pub(in crate::work) fn merged_by_holder(
    repo: &TeamRepo,
    snapshot: &Oid,
    base: &Oid,
) -> Result<Vec<Oid>> {
    let git = &repo.git;
    // A snapshot has further parents only if its holder has committed or merged.
    if git.objects()?.commit(snapshot)?.parents.len() < 2 {
        return Ok(Vec::new());
    }
    let mut merged = Vec::new();
    for (_, tip) in source_tips(repo)? {
        for commit in git.merge_bases(snapshot, &[&tip])? {
            let is_known = merged.contains(&commit) || git.is_ancestor(&commit, base)?;
            if !is_known && !git.is_ancestor(&commit, &repo.tip()?)? {
                merged.push(commit);
            }
        }
    }
    Ok(merged)
}

/// The files whose change in `merged` the merge `commit` has dropped, to keep that of `parent`.
pub(in crate::work) fn undone_files(
    repo: &TeamRepo,
    commit: &Oid,
    parent: &Oid,
    merged: &Oid,
) -> Result<Vec<String>> {
    let objects = repo.git.objects()?;
    let base = MergeBase::find(repo, parent, merged, None)?;
    let mut files = Vec::new();
    for change in repo.git.diff(&base.commit, merged)? {
        let result = objects.entry(commit, &change.path)?;
        if result != change.new && result == objects.entry(parent, &change.path)? {
            files.push(change.name());
        }
    }
    Ok(files)
}
