//! Turns a task's snapshot into the one commit that would land, and finds what is wrong with it.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::git::{self, Git};
use super::sides;
use super::team_repo::TeamRepo;
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::protocol::Handle;
use crate::protocol::team::{FILE, INCLUDES, Oid};
use crate::protocol::text::{self, fold_case};

/// A longer first line of a summary would make a poor subject, so the task's title goes before it.
const MAX_SUBJECT_CHARS: usize = 72;

/// How many conflicting paths the board records for a task.
const MAX_CONFLICTS: usize = 100;

const CONFLICT_MARKER: &str = "^(<{7}|>{7})( |$)";

/// The commit that would put a task's work on the target.
#[derive(Clone)]
pub struct Candidate {
    pub commit: Oid,
    pub changed: Vec<String>,
    /// The changed files that are new.
    pub added: Vec<String>,
    /// The changed files that need a person's approval.
    pub protected: Vec<String>,
}

/// Commits `snapshot` on top of `parent`. The inner `Err` says why the task cannot land there.
pub fn make(
    repo: &TeamRepo,
    task: &Task,
    snapshot: &Oid,
    parent: &Oid,
) -> Result<Result<Candidate, LandingOutcome>> {
    let merge = repo.git.merge(parent, snapshot)?;
    if let Some(files) = &merge.conflicts {
        return Ok(Err(conflict_outcome(repo, files)));
    }

    let diff = TreeDiff::between(&repo.git, parent, &merge.tree)?;
    if let Some(fault) = find_fault(repo, task, &diff)? {
        return Ok(Err(LandingOutcome::Faulty(fault)));
    }
    let protected = protected_files(repo, &diff)?;

    let mut git = repo.git.clone();
    if let Some(holder) = &task.holder
        && !holder.is_human()
    {
        git = git.with_env("GIT_AUTHOR_NAME", holder.as_str());
    }
    let commit = git.commit(&merge.tree, &[parent], &commit_message(repo, task))?;
    Ok(Ok(Candidate {
        commit,
        changed: diff.changed,
        added: diff.added,
        protected,
    }))
}

/// Tells a task's holder that its diff is empty, and what to do about that.
pub(super) fn empty_diff_message(repo: &TeamRepo, task: &Task) -> String {
    let holder = task.holder.as_ref().map_or("", Handle::as_str);
    let dir = repo.team.worktree(holder);
    format!(
        "It changes no file that git tracks or would add, so there is nothing to land. Its worktree is {}. If it needs no change, use block to say so. Its author can then allow that: desk tasks set {} --no-code --reopen",
        text::shell_word(&dir.to_string_lossy()),
        task.id
    )
}

/// The files that differ between a parent commit and the tree that would follow it.
struct TreeDiff<'a> {
    parent: &'a Oid,
    tree: &'a Oid,
    changed: Vec<String>,
    added: Vec<String>,
}

impl<'a> TreeDiff<'a> {
    fn between(git: &Git, parent: &'a Oid, tree: &'a Oid) -> Result<Self> {
        let fields = git.fields(&[
            "diff-tree",
            "-r",
            "-z",
            "--no-renames",
            parent.as_str(),
            tree.as_str(),
        ])?;
        let mut changed = Vec::new();
        let mut added = Vec::new();
        // Each file has two fields. The first ends with a letter, which is `A` for an added file.
        for [status, path] in fields.as_chunks().0 {
            changed.push(path.clone());
            if status.ends_with('A') {
                added.push(path.clone());
            }
        }
        Ok(Self {
            parent,
            tree,
            changed,
            added,
        })
    }

    fn added_where(&self, test: impl Fn(&String) -> bool) -> Vec<String> {
        self.added
            .iter()
            .filter(|path| test(path))
            .cloned()
            .collect()
    }
}

fn conflict_outcome(repo: &TeamRepo, files: &[String]) -> LandingOutcome {
    let message = format!(
        "It conflicts with what has landed on {} meanwhile, in {}. Its holder's worktree gets both sides: resolve them, and use done again.",
        repo.team.file.target,
        git::list(files)
    );
    let paths = files
        .iter()
        .filter_map(|file| file.parse().ok())
        .take(MAX_CONFLICTS)
        .collect();
    LandingOutcome::Conflicting(message, paths)
}

/// Describes the first thing that the task's holder must fix before the change can land.
fn find_fault(repo: &TeamRepo, task: &Task, diff: &TreeDiff<'_>) -> Result<Option<String>> {
    let with_markers = files_with_new_markers(&repo.git, diff)?;
    let side_files = diff.added_where(|path| sides::is_side_file(path));
    // Only a snapshot that was taken before `copy` named the file can have a private file.
    let private_files = diff.added_where(|path| repo.team.copies.contains(path));
    let collisions = case_collisions(&repo.git, diff)?;

    let fault = if !with_markers.is_empty() {
        format!(
            "It leaves conflict markers in {}. Resolve them, and use done again.",
            git::list(&with_markers)
        )
    } else if !side_files.is_empty() {
        format!(
            "It leaves a side of a conflict in {}. Decide what the file beside it is to be, remove that side, and use done again.",
            git::list(&side_files)
        )
    } else if !private_files.is_empty() {
        private_files_message(&private_files)
    } else if !collisions.is_empty() {
        format!(
            "This disk ignores case, and so cannot tell another file from {}. Rename or remove one of them, and use done again.",
            git::list(&collisions)
        )
    } else if diff.changed.is_empty() {
        empty_diff_message(repo, task)
    } else {
        return Ok(None);
    };
    Ok(Some(fault))
}

/// Tells a task's holder that its change would commit these private files.
pub(super) fn private_files_message(files: &[String]) -> String {
    format!(
        "It adds a copy of a private file, {}. Have git ignore that again, and unstage it, and use done again.",
        git::list(files)
    )
}

/// Lists the files that have more conflict markers than they had before. Markers that the target
/// already has, as in a test's fixture, are not the task's fault.
fn files_with_new_markers(git: &Git, diff: &TreeDiff<'_>) -> Result<Vec<String>> {
    let options = [
        "--text",
        "--diff-filter=AM",
        &format!("-G{CONFLICT_MARKER}"),
    ];
    let mut files = Vec::new();
    for file in git.changed(diff.parent, diff.tree, &options)? {
        if count_markers(git, diff.tree, &file)? > count_markers(git, diff.parent, &file)? {
            files.push(file);
        }
    }
    Ok(files)
}

fn count_markers(git: &Git, tree: &Oid, file: &str) -> Result<usize> {
    let pathspec = format!(":(literal){file}");
    let matches = git.ask(&[
        "grep",
        "--text",
        "-h",
        "-E",
        CONFLICT_MARKER,
        tree.as_str(),
        "--",
        &pathspec,
    ])?;
    Ok(matches.stdout.iter().filter(|byte| **byte == b'\n').count())
}

/// On a disk that ignores case, lists the added files whose path, or one of whose folders, differs
/// from another only in case.
fn case_collisions(git: &Git, diff: &TreeDiff<'_>) -> Result<Vec<String>> {
    if diff.added.is_empty() {
        return Ok(Vec::new());
    }
    let ignores_case = git.optional(&["config", "--type=bool", "core.ignoreCase"])?;
    if ignores_case.as_deref() != Some("true") {
        return Ok(Vec::new());
    }

    let files_and_folders = git.fields(&[
        "ls-tree",
        "-r",
        "-t",
        "-z",
        "--name-only",
        "--full-tree",
        diff.tree.as_str(),
    ])?;
    let mut spellings = HashMap::<String, usize>::new();
    for path in &files_and_folders {
        *spellings.entry(fold_case(path)).or_default() += 1;
    }

    let is_ambiguous = |path: &str| {
        spellings
            .get(&fold_case(path))
            .is_some_and(|count| *count > 1)
    };
    Ok(diff.added_where(|file| {
        Path::new(file)
            .ancestors()
            .filter_map(Path::to_str)
            .any(is_ambiguous)
    }))
}

/// Lists the changed files that need a person's approval. Case is ignored, because `.CI/run` is
/// `.ci/run` to whoever checks the target out on a Mac.
fn protected_files(repo: &TeamRepo, diff: &TreeDiff<'_>) -> Result<Vec<String>> {
    let mut patterns = Vec::new();
    for pattern in &repo.team.file.protect {
        patterns.push(pattern.as_str().trim_end_matches('/'));
    }
    patterns.extend([FILE, INCLUDES]);

    let git = repo.git.clone().with_env("GIT_ICASE_PATHSPECS", "1");
    let options = [&["--"], &patterns[..]].concat();
    let matched: HashSet<String> = git
        .changed(diff.parent, diff.tree, &options)?
        .into_iter()
        .collect();

    // Git's match is not enough. It folds only ASCII letters, and it misses a link that replaces
    // a folder above a protected path.
    let mut protected = diff.changed.clone();
    protected.retain(|path| {
        matched.contains(path) || patterns.iter().any(|pattern| overlaps(path, pattern))
    });
    Ok(protected)
}

/// Whether one path is the other or is inside it, ignoring case.
fn overlaps(one: &str, other: &str) -> bool {
    let one = fold_case(one) + "/";
    let other = fold_case(other) + "/";
    one.starts_with(&other) || other.starts_with(&one)
}

fn commit_message(repo: &TeamRepo, task: &Task) -> String {
    let summary = task.summary.as_deref().unwrap_or_default();
    let trailer = format!("Task: {}/{}", repo.team.channel, task.id);
    let first_line = summary.lines().next();
    if first_line.is_some_and(|line| line.chars().count() <= MAX_SUBJECT_CHARS) {
        format!("{summary}\n\n{trailer}")
    } else {
        format!("{}\n\n{summary}\n\n{trailer}", task.spec.title)
    }
}
