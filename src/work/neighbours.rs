//! Folders beside the repository that the project depends on, by a path such as `../lib`.
//!
//! From a worktree, that path leads into the folder of the worktrees. So desk puts a link there for
//! each neighbour that the team's file lets the sandbox read.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::paths::remove_path;
use super::repository::Repository;
use crate::sandbox::neighbours_of;
use crate::store::Dir;
use crate::store::teams::TeamRecord;
use crate::{Error, Result};

static UPWARD_PATH: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?:\.\./)+[\w.-]+").ok());

/// Makes the links, and removes those that the team's file no longer asks for.
pub fn link(team: &TeamRecord) -> Result<()> {
    let neighbours = neighbours_of(team);
    unlink_all_but(team, &neighbours)?;
    for neighbour in neighbours {
        let link = team.root.join(neighbour.file_name().unwrap_or_default());
        // A worktree of that name comes first.
        let is_members = team
            .sessions
            .keys()
            .any(|handle| link.ends_with(handle.as_str()));
        if is_members || link.symlink_metadata().is_ok() {
            continue;
        }
        Dir::ensure_at(&team.root)?;
        symlink(&neighbour, &link).map_err(|cause| Error::io("create", &link, cause))?;
    }
    Ok(())
}

pub fn unlink_all_but(team: &TeamRecord, kept: &[PathBuf]) -> Result<()> {
    for entry in team.root.read_dir().into_iter().flatten().flatten() {
        let neighbour = team.repository.with_file_name(entry.file_name());
        let is_link = entry
            .path()
            .read_link()
            .is_ok_and(|target| target == neighbour);
        if is_link && !kept.contains(&neighbour) {
            remove_path(&entry.path())?;
        }
    }
    Ok(())
}

/// The name of the neighbour that `path` leads to from a file of the repository, if it does.
fn neighbour_name<'a>(file: &str, path: &'a str) -> Option<&'a str> {
    let depth = Path::new(file).components().count();
    let parts = Path::new(path).components();
    let steps_up = parts.filter(|part| *part == Component::ParentDir).count();
    let (_, name) = path.rsplit_once('/')?;
    (steps_up == depth && !name.starts_with('.')).then_some(name)
}

impl Repository {
    /// One line for each neighbour that a tracked file names, and that the worktrees lack.
    pub fn missing_neighbours(&self, team: &TeamRecord) -> Result<Vec<String>> {
        let Some(pattern) = &*UPWARD_PATH else {
            return Ok(Vec::new());
        };
        let search = [
            "grep",
            "-I",
            "-z",
            "-F",
            "--no-color",
            "--no-line-number",
            "--no-column",
            "-e",
            "../",
            "--",
            ":!*.md",
            ":!*.rst",
        ];
        let output = self.git.optional(&search)?.unwrap_or_default();
        let linked = neighbours_of(team);

        let mut found = BTreeMap::<PathBuf, String>::new();
        for (file, line) in output.lines().filter_map(|line| line.split_once('\0')) {
            for path in pattern.find_iter(line) {
                let Some(name) = neighbour_name(file, path.as_str()) else {
                    continue;
                };
                let neighbour = self.dir.with_file_name(name);
                let is_other = neighbour != self.dir && neighbour != team.root;
                if is_other && neighbour.is_dir() && !linked.contains(&neighbour) {
                    let line = format!(
                        "{file} names {}, which the worktrees lack. If they need it, add readable = [{:?}] to desk.toml.",
                        path.as_str(),
                        neighbour.to_string_lossy()
                    );
                    found.entry(neighbour).or_insert(line);
                }
            }
        }
        Ok(found.into_values().collect())
    }
}
