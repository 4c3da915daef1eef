//! Finds what the target and the user's branch have in common, where git's ancestry does not say.
//!
//! A squash gives the branch the target's changes without its commits. An amend or a reset takes
//! commits off the branch that the target has merged. A plain merge would then conflict, or would
//! bring back what someone has removed.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::Result;
use crate::protocol::team::Oid;
use crate::store::base::{BaseRecord, BaseSource, IncomingCommit, Rewrite, Squash};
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
    pub fn find(repo: &TeamRepo, onto: &Oid, incoming: &IncomingCommit) -> Result<Self> {
        let git = &repo.git;
        let squash = find_squash(repo, onto, &incoming.commit)?;
        let mut theirs = vec![&incoming.commit];
        theirs.extend(&incoming.replaces);
        theirs.extend(squash.as_ref().map(|squash| &squash.of));

        let mut bases = git.merge_bases(onto, &theirs)?;
        for rewrite in &incoming.restores {
            for base in &mut bases {
                if has_undone(repo, rewrite, base)? {
                    *base = git.common_base(base, &rewrite.new)?;
                }
            }
        }
        let commit = git.join(bases)?;
        Ok(Self { commit, squash })
    }
}

/// Whether `commit` is among those that a rewrite has undone.
fn has_undone(repo: &TeamRepo, rewrite: &Rewrite, commit: &Oid) -> Result<bool> {
    let git = &repo.git;
    let objects = git.objects()?;
    if !objects.has(&rewrite.old)? || !objects.has(&rewrite.new)? {
        return Ok(false);
    }
    Ok(git.is_ancestor(commit, &rewrite.old)? && !git.is_ancestor(commit, &rewrite.new)?)
}

/// The rewrites whose undone commits `commit` has again. Git would take those for merged.
pub(super) fn restored_by(
    repo: &TeamRepo,
    record: &BaseRecord,
    tip: &Oid,
    commit: &Oid,
) -> Result<Vec<Rewrite>> {
    if record.rewrites.is_empty() {
        return Ok(Vec::new());
    }
    let mut restored = Vec::new();
    for base in repo.git.merge_bases(tip, &[commit])? {
        for rewrite in &record.rewrites {
            if has_undone(repo, rewrite, &base)? {
                restored.push(rewrite.clone());
            }
        }
    }
    Ok(restored)
}

pub(super) fn changed_paths(repo: &TeamRepo, commit: &Oid) -> Result<BTreeSet<PathBuf>> {
    let parents = repo.git.objects()?.commit(commit)?.parents;
    let Some(parent) = parents.first() else {
        return Ok(BTreeSet::new());
    };
    let changes = repo.git.diff(parent, commit)?;
    Ok(changes.into_iter().map(|change| change.path).collect())
}

/// The commits of the tasks that `has` has and `lacks` does not, newest first.
pub(super) fn task_commits(repo: &TeamRepo, lacks: &Oid, has: &Oid) -> Result<Vec<Oid>> {
    let own_tasks = format!("--grep=^Task: {}/", repo.team.channel);
    repo.git
        .commits_between(lacks, has, &[SEARCH_LIMIT, &own_tasks])
}

/// A commit, with what is compared to tell whether it is a squash.
struct CommitFiles {
    commit: Oid,
    tree: Oid,
    changed: BTreeSet<PathBuf>,
}

impl CommitFiles {
    fn of(repo: &TeamRepo, commit: Oid) -> Result<Self> {
        Ok(Self {
            tree: repo.git.tree_of(&commit)?,
            changed: changed_paths(repo, &commit)?,
            commit,
        })
    }
}

/// Finds the newest task of `onto` whose work a commit of `theirs` has, though not its ancestry.
pub(super) fn find_squash(repo: &TeamRepo, onto: &Oid, theirs: &Oid) -> Result<Option<Squash>> {
    let git = &repo.git;
    let tasks = task_commits(repo, theirs, onto)?;
    if tasks.is_empty() {
        return Ok(None);
    }
    let mut candidates = Vec::new();
    for commit in git.commits_between(onto, theirs, &[SEARCH_LIMIT, "--no-merges"])? {
        candidates.push(CommitFiles::of(repo, commit)?);
    }

    let mut trials = 0..MAX_TRIALS;
    for task in tasks {
        let task = CommitFiles::of(repo, task)?;
        for candidate in &candidates {
            let has_same_files = candidate.tree == task.tree;
            let is_tried = !has_same_files
                && !candidate.changed.is_disjoint(&task.changed)
                && trials.next().is_some();
            if has_same_files
                || (is_tried && git.has_changes_of(&candidate.commit, &task.commit)?)
            {
                return Ok(Some(Squash {
                    commit: candidate.commit.clone(),
                    of: task.commit,
                }));
            }
        }
    }
    Ok(None)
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

/// The files whose change in `merged` the commit or tree of a merge has dropped, to keep that of `parent`.
pub(in crate::work) fn undone_files(
    repo: &TeamRepo,
    commit: &Oid,
    parent: &Oid,
    merged: &Oid,
) -> Result<Vec<String>> {
    let objects = repo.git.objects()?;
    let plain_merge = IncomingCommit {
        source: BaseSource::Branch,
        commit: merged.clone(),
        replaces: None,
        restores: Vec::new(),
    };
    let base = MergeBase::find(repo, parent, &plain_merge)?;
    let mut files = Vec::new();
    for change in repo.git.diff(&base.commit, merged)? {
        let result = objects.entry(commit, &change.path)?;
        if result != change.new && result == objects.entry(parent, &change.path)? {
            files.push(change.name());
        }
    }
    Ok(files)
}
