//! Turns a task's snapshot into the one commit that would land, and finds what is wrong with it.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::git::{self, Git};
use super::team_repo::TeamRepo;
use super::{sides, worktree_jobs};
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::protocol::Handle;
use crate::protocol::team::{FILE, INCLUDES, Oid};
use crate::protocol::text::fold_case;

/// A longer first line of a summary would make a poor subject, so the task's title goes before it.
const MAX_SUBJECT_CHARS: usize = 72;

const MAX_CONFLICTS: usize = 100;

const MARKER: &str = "^(<{7}|>{7})( |$)";

#[derive(Clone)]
pub struct Candidate {
    pub commit: Oid,
    pub changed: Vec<String>,
    pub added: Vec<String>,
    /// The changed files that need a person's approval.
    pub protected: Vec<String>,
}

fn message(site: &TeamRepo, task: &Task) -> String {
    let summary = task.summary.as_deref().unwrap_or_default();
    let is_long = summary
        .lines()
        .next()
        .is_none_or(|line| line.chars().count() > MAX_SUBJECT_CHARS);
    let title = if is_long {
        format!("{}\n\n", task.spec.title)
    } else {
        String::new()
    };
    format!(
        "{title}{summary}\n\nTask: {}/{}",
        site.team.channel, task.id
    )
}

/// Case does not count, since whoever checks the target out on a Mac has `.CI/run` as `.ci/run`.
fn protected(
    site: &TeamRepo,
    git: &Git,
    (from, to): (&Oid, &Oid),
    changed: &[String],
) -> Result<Vec<String>> {
    let own = site
        .team
        .file
        .protect
        .iter()
        .map(|it| it.as_str().trim_end_matches('/'));
    let patterns = Vec::from_iter(own.chain([FILE, INCLUDES]));
    let caseless = git.clone().with("GIT_ICASE_PATHSPECS", "1");
    let options = [&["--"], &patterns[..]].concat();
    let matched = HashSet::<String>::from_iter(caseless.changed(from, to, &options)?);
    // A link in the place of a folder above a protected path changes what is there. Also, git folds
    // only ASCII letters.
    let is_related = |path: &str, pattern: &str| {
        let [path, pattern] = [path, pattern].map(|it| fold_case(it) + "/");
        path.starts_with(&pattern) || pattern.starts_with(&path)
    };

    let is_protected =
        |path: &&String| matched.contains(*path) || patterns.iter().any(|it| is_related(path, it));
    Ok(changed.iter().filter(is_protected).cloned().collect())
}

/// The added files that this disk would take for others, or put in a folder of another spelling.
fn twins(git: &Git, tree: &Oid, added: &[String]) -> Result<Vec<String>> {
    let setting = || git.optional(&["config", "--type=bool", "core.ignoreCase"]);
    if added.is_empty() || setting()?.is_none_or(|value| value != "true") {
        return Ok(Vec::new());
    }
    let files = git.paths(&[
        "ls-tree",
        "-r",
        "-t",
        "-z",
        "--name-only",
        "--full-tree",
        tree.as_str(),
    ])?;
    let mut counts = HashMap::<String, usize>::new();
    files
        .iter()
        .for_each(|path| *counts.entry(fold_case(path)).or_default() += 1);
    let has_twin = |path: &&String| {
        let mut places = Path::new(path).ancestors().filter_map(Path::to_str);
        places.any(|place| {
            counts
                .get(&fold_case(place))
                .is_some_and(|count| *count > 1)
        })
    };
    Ok(added.iter().filter(has_twin).cloned().collect())
}

/// The files to which the change adds a conflict marker.
fn marked(git: &Git, parent: &Oid, tree: &Oid) -> Result<Vec<String>> {
    let touched = git.changed(
        parent,
        tree,
        &["--text", "--diff-filter=AM", &format!("-G{MARKER}")],
    )?;
    let count = |tree: &Oid, file: &str| -> Result<usize> {
        let lines = git
            .ask(&[
                "grep",
                "--text",
                "-h",
                "-E",
                MARKER,
                tree.as_str(),
                "--",
                &format!(":(literal){file}"),
            ])?
            .1;
        Ok(lines.iter().filter(|byte| **byte == b'\n').count())
    };
    let has_more = |file: String| Ok((count(tree, &file)? > count(parent, &file)?).then_some(file));
    touched
        .into_iter()
        .filter_map(|file| Result::<_>::transpose(has_more(file)))
        .collect()
}

/// `Err` says why the snapshot cannot follow `parent`.
pub fn make(
    site: &TeamRepo,
    task: &Task,
    snapshot: &Oid,
    parent: &Oid,
) -> Result<Result<Candidate, LandingOutcome>> {
    let git = &site.git;
    let file = &site.team.file;
    let git::Merge { tree, conflicts } = git.merge(parent, snapshot)?;
    if let Some(files) = conflicts {
        let paths = files
            .iter()
            .filter_map(|file| file.parse().ok())
            .take(MAX_CONFLICTS)
            .collect();
        return Ok(Err(LandingOutcome::Conflicting(
            format!(
                "It conflicts with what has landed on {} meanwhile, in {}. Its holder's worktree gets both sides: resolve them, and use done again.",
                file.target,
                git::list(&files)
            ),
            paths,
        )));
    }
    let lines = git.paths(&[
        "diff-tree",
        "-r",
        "-z",
        "--no-renames",
        parent.as_str(),
        tree.as_str(),
    ])?;
    let those = |test: fn(&str) -> bool| {
        Vec::from_iter(
            lines
                .as_chunks()
                .0
                .iter()
                .filter(|[how, _]| test(how))
                .map(|[_, path]| path.clone()),
        )
    };
    let changed = those(|_| true);
    let added = those(|how| how.ends_with('A'));
    let among_added = |test: &dyn Fn(&String) -> bool| {
        Vec::from_iter(added.iter().filter(|path| test(path)).cloned())
    };
    let faults = [
        (
            marked(git, parent, &tree)?,
            "It leaves conflict markers in",
            "Resolve them",
        ),
        (
            among_added(&|path| sides::is_unresolved(path)),
            "It leaves a side of a conflict in",
            "Decide what the file beside it is to be, remove that side",
        ),
        // Only a snapshot that was taken before `copy` named the file can have one.
        (
            among_added(&|path| site.team.copies.contains(path)),
            "It adds a copy of a private file,",
            "Have git ignore that again, and unstage it",
        ),
        (
            twins(git, &tree, &added)?,
            "This disk ignores case, and so cannot tell another file from",
            "Rename or remove one of them",
        ),
    ];
    let found = faults.iter().find(|(files, ..)| !files.is_empty());
    let fault = found.map(|(files, what, remedy)| {
        format!("{what} {}. {remedy}, and use done again.", git::list(files))
    });
    let fault = fault.or(changed
        .is_empty()
        .then(|| worktree_jobs::unchanged(site, task)));
    if let Some(why) = fault {
        return Ok(Err(LandingOutcome::Faulty(why)));
    }
    let protected = protected(site, git, (parent, &tree), &changed)?;
    let author = task
        .holder
        .as_ref()
        .filter(|holder| !holder.is_human())
        .map(Handle::as_str);
    let writer = author.map_or(git.clone(), |name| {
        git.clone().with("GIT_AUTHOR_NAME", name)
    });
    Ok(Ok(Candidate {
        commit: writer.commit(&tree, &[parent], &message(site, task))?,
        added,
        protected,
        changed,
    }))
}
