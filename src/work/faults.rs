//! Finds what keeps a change from landing, and what a person must know of it.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::base::history;
use super::screen::{self, FileScreen, Objections};
use super::team_repo::TeamRepo;
use super::{hooks, sides};
use crate::Result;
use crate::board::Task;
use crate::git::{self, Objects, TreeChange, TreeEntry};
use crate::landing::protect::Protection;
use crate::landing::screen::{LARGE_BYTES, Objection};
use crate::landing::weakening::{self, Recipe};
use crate::protocol::Handle;
use crate::protocol::team::{IgnorePattern, Oid};
use crate::protocol::text::{self, fold_case};

/// What a commit would change in its parent.
pub(super) struct Proposed<'a> {
    repo: &'a TeamRepo,
    objects: Arc<Objects>,
    parent: &'a Oid,
    tree: &'a Oid,
    changes: Vec<TreeChange>,
    merged: &'a [Oid],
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

impl<'a> Proposed<'a> {
    /// `merged` are the commits of the user's that it merges. A file that only they have changed is not
    /// judged.
    pub fn new(
        repo: &'a TeamRepo,
        parent: &'a Oid,
        tree: &'a Oid,
        merged: &'a [Oid],
    ) -> Result<Self> {
        let mut changes = repo.git.diff(parent, tree)?;
        for commit in merged {
            let mut differences = repo.git.diff(commit, tree)?;
            differences.extend(
                repo.git
                    .diff(&repo.git.common_base(parent, commit)?, parent)?,
            );
            let own: HashSet<_> = differences.iter().map(|change| &change.path).collect();
            changes.retain(|change| own.contains(&change.path));
        }
        Ok(Self {
            repo,
            objects: repo.git.objects()?,
            parent,
            tree,
            changes,
            merged,
        })
    }

    /// Reads each new file and content, and finds those that may not simply land.
    pub fn objections(&self) -> Result<Objections> {
        let mut screen = FileScreen::new(self.repo, self.parent)?;
        screen.examine(&self.changes)?;
        Ok(screen.objections)
    }

    fn names_where(&self, test: impl Fn(&TreeChange) -> bool) -> Vec<String> {
        let changes = self.changes.iter().filter(|change| test(change));
        changes.map(TreeChange::name).collect()
    }

    /// A file that is missing or very large counts as empty.
    fn content(&self, entry: Option<&TreeEntry>) -> Result<Vec<u8>> {
        Ok(self
            .objects
            .small_file(entry, LARGE_BYTES)?
            .unwrap_or_default())
    }

    /// Describes the first thing that the task's holder must fix before the change can land.
    /// `unsettled` are the files whose conflicts the holder has not touched.
    pub fn find_fault(
        &self,
        task: &Task,
        objections: &Objections,
        unsettled: &[String],
    ) -> Result<Option<String>> {
        let mut with_markers = self.files_with_new_markers()?;
        with_markers.extend_from_slice(unsettled);
        with_markers.sort();
        with_markers.dedup();
        let side_files =
            self.names_where(|change| change.old.is_none() && sides::is_side_file(&change.name()));
        let secrets = screen::explain(objections, |objection| !objection.can_be_waived());
        let collisions = self.case_collisions()?;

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
        } else if let Some(secrets) = secrets {
            format!("{secrets} Then use done again.")
        } else if !collisions.is_empty() {
            format!(
                "This disk ignores case, and so cannot tell another file from {}. Rename or remove one of them, and use done again.",
                git::list(&collisions)
            )
        } else if self.changes.is_empty() && self.merged.is_empty() {
            empty_diff_message(self.repo, task)
        } else {
            return Ok(None);
        };
        Ok(Some(fault))
    }

    /// Says why a person must approve the change before it is even checked, if one must.
    pub fn reason_to_ask(&self, objections: &Objections) -> Result<Option<String>> {
        let patterns = self
            .repo
            .team
            .file
            .protect
            .iter()
            .map(IgnorePattern::as_str);
        let hooks = hooks::folder_in_checkout(self.repo)?;
        let protection = Protection::new(patterns, hooks.as_deref())?;
        let protected = self.names_where(|change| protection.covers(&change.name()));

        let mut reasons = Vec::new();
        if !protected.is_empty() {
            let files = git::list(&protected);
            reasons.push(format!(
                "It changes {files}, which only a person may approve."
            ));
        }
        if let Some(doubts) = screen::explain(objections, Objection::can_be_waived) {
            reasons.push(format!("{doubts} Its holder insists on that."));
        }
        // One file may be the very conflict or fault that the holder was to settle.
        let undone = self.undone_files()?;
        if undone.len() > 1 {
            reasons.push(format!("It {}.", describe_undone(&undone)));
        }
        Ok((!reasons.is_empty()).then(|| reasons.join(" ")))
    }

    /// The files in which a merge drops the user's change.
    fn undone_files(&self) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for theirs in self.merged {
            files.extend(history::undone_files(
                self.repo,
                self.tree,
                self.parent,
                theirs,
            )?);
        }
        Ok(files)
    }

    /// Says what a person should know of a change that has landed, in words that follow "it".
    pub fn remarks(&self) -> Result<Option<String>> {
        let mut parts = Vec::from_iter(self.weakening()?);
        let undone = self.undone_files()?;
        if !undone.is_empty() {
            parts.push(describe_undone(&undone));
        }
        Ok((!parts.is_empty()).then(|| parts.join(", and ")))
    }

    /// Says how the change makes the check easier to pass, in words that follow "it".
    pub fn weakening(&self) -> Result<Option<String>> {
        let recipe = Recipe::of(self.repo.team.file.check.as_str());
        let mut recipe_files = Vec::new();
        let mut with_fewer_tests = Vec::new();
        let mut old_total = 0;
        let mut new_total = 0;
        for change in &self.changes {
            let old = self.content(change.old.as_ref())?;
            let new = self.content(change.new.as_ref())?;
            if change.old.is_some() && recipe.is_changed_by(&change.path, &old, &new) {
                recipe_files.push(change.name());
            }
            let old_count = weakening::count_tests(&old);
            let new_count = weakening::count_tests(&new);
            if new_count < old_count {
                with_fewer_tests.push(change.name());
            }
            old_total += old_count;
            new_total += new_count;
        }

        // Tests that have only moved to another file leave the total as it was.
        let mut test_files = self.names_where(|change| self.deletes_test_file(change));
        if new_total < old_total {
            test_files.extend(with_fewer_tests);
            test_files.sort();
            test_files.dedup();
        }
        let mut parts = Vec::new();
        if !test_files.is_empty() {
            parts.push(format!("deletes tests, in {}", git::list(&test_files)));
        }
        if !recipe_files.is_empty() {
            parts.push(format!(
                "changes the check's own recipe, in {}",
                git::list(&recipe_files)
            ));
        }
        Ok((!parts.is_empty()).then(|| parts.join(", and ")))
    }

    fn deletes_test_file(&self, deleted: &TreeChange) -> bool {
        let is_its_new_place = |added: &TreeChange| {
            let is_same_file =
                added.new == deleted.old || added.path.file_name() == deleted.path.file_name();
            added.old.is_none() && is_same_file && weakening::is_test_file(&added.path)
        };
        deleted.new.is_none()
            && weakening::is_test_file(&deleted.path)
            && !self.changes.iter().any(is_its_new_place)
    }

    /// Lists the files that have more conflict markers than they had before. Markers that the
    /// target already has, as in a test's fixture, are not the task's fault.
    fn files_with_new_markers(&self) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for change in &self.changes {
            let count = count_markers(&self.content(change.new.as_ref())?);
            if count > 0 && count > count_markers(&self.content(change.old.as_ref())?) {
                files.push(change.name());
            }
        }
        Ok(files)
    }

    /// On a disk that ignores case, lists the added files whose path, or one of whose folders,
    /// differs from another only in case.
    fn case_collisions(&self) -> Result<Vec<String>> {
        let git = &self.repo.git;
        let adds_files = self.changes.iter().any(|change| change.old.is_none());
        if !adds_files || !git.settings()?.is_true("core.ignorecase") {
            return Ok(Vec::new());
        }

        let list = [
            "ls-tree",
            "-r",
            "-t",
            "-z",
            "--name-only",
            "--full-tree",
            self.tree.as_str(),
        ];
        let mut spellings = HashMap::<String, usize>::new();
        for path in git.fields(&list)? {
            *spellings.entry(fold_case(&path)).or_default() += 1;
        }
        let is_ambiguous = |path: &Path| {
            let count = spellings.get(&fold_case(&path.to_string_lossy()));
            count.is_some_and(|count| *count > 1)
        };
        Ok(self.names_where(|change| {
            change.old.is_none() && change.path.ancestors().any(is_ambiguous)
        }))
    }
}

fn describe_undone(files: &[String]) -> String {
    format!("undoes your branch's changes to {}", git::list(files))
}

fn count_markers(content: &[u8]) -> usize {
    let is_marker = |line: &&[u8]| {
        let rest = line
            .strip_prefix(b"<<<<<<<")
            .or(line.strip_prefix(b">>>>>>>"));
        rest.is_some_and(|rest| matches!(rest, [] | [b' ' | b'\r', ..]))
    };
    content
        .split(|byte| *byte == b'\n')
        .filter(is_marker)
        .count()
}
