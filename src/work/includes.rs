//! Lists the untracked files of the user's checkout that each worktree is to have a copy of.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::repository::Repository;
use super::setup::collapse_to_cache;
use crate::protocol::team::{INCLUDES, TeamFile};
use crate::protocol::text;
use crate::{Error, Result, git};

const MAX_COPIES: usize = 10_000;
const MAX_INCLUDES_BYTES: u64 = 256 * 1024;

/// The files of instructions that agents read, and that a user may keep out of git.
const NOTES: [&str; 11] = [
    "AGENTS.md",
    "AGENTS.local.md",
    "AGENTS.override.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "GEMINI.md",
    "QWEN.md",
    ".claude/CLAUDE.md",
    ".claude/rules",
    ".qwen/QWEN.local.md",
    ".qwen/rules",
];

#[derive(Default)]
pub struct Includes {
    /// The files that `copy` and `.worktreeinclude` name.
    pub private: Vec<String>,
    /// The user's local notes for agents. Unlike those of a private file, their words may land.
    pub notes: Vec<String>,
    pub warnings: Vec<Error>,
}

impl Repository {
    /// The patterns of `.worktreeinclude`.
    pub fn include_patterns(&self) -> Result<Vec<String>> {
        let path = self.dir.join(INCLUDES);
        let Ok(metadata) = path.metadata() else {
            return Ok(Vec::new());
        };
        let refused = |why: &str| Error::refused(format!("cannot read {}: {why}", path.display()));
        if !metadata.is_file() || metadata.len() > MAX_INCLUDES_BYTES {
            return Err(refused("it must be a file of at most 256 KiB"));
        }
        let bytes = fs::read(&path).map_err(|cause| Error::io("read", &path, cause))?;
        let text = text::decode(&bytes).map_err(|error| refused(&error.message))?;
        if text.contains('\0') {
            return Err(refused("it is not UTF-8, and has no byte order mark"));
        }
        Ok(text
            .split(['\r', '\n'])
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(Into::into)
            .collect())
    }

    pub fn includes(&self, file: &TeamFile) -> Result<Includes> {
        let mut includes = Includes::default();
        let mut private = BTreeSet::new();
        for pattern in &file.copy {
            let files = self.untracked(&["--", pattern.as_str()])?;
            // Git lists no pipe, such as the one by which a secret manager serves an `.env`.
            if files.is_empty() && is_special(&self.dir.join(pattern.as_str())) {
                let problem =
                    format!("{pattern} is no plain file, so the worktrees get no copy of it");
                includes.warnings.push(
                    Error::failed(problem)
                        .hint("save its content as a file, or use env in desk.toml"),
                );
            }
            private.extend(files);
        }
        private.extend(self.files_of_include_patterns(&mut includes.warnings)?);

        includes.private = self.with_outside_folders_listed(private)?;
        let mut notes = BTreeSet::from_iter(self.untracked(&[&["--"], &NOTES[..]].concat())?);
        notes.retain(|path| !includes.private.contains(path));
        includes.notes = self.with_outside_folders_listed(notes)?;
        Ok(includes)
    }

    /// The ignored files that `.worktreeinclude` names.
    fn files_of_include_patterns(&self, warnings: &mut Vec<Error>) -> Result<Vec<String>> {
        let patterns = self.include_patterns()?;
        if patterns.is_empty() {
            return Ok(Vec::new());
        }

        // Git lists the files that match these patterns if it is told to ignore just those.
        let excludes: Vec<String> = patterns
            .iter()
            .map(|pattern| format!("--exclude={pattern}"))
            .collect();
        let mut options: Vec<&str> = excludes.iter().map(String::as_str).collect();
        options.push("--ignored");
        let mut files = self.untracked(&options)?;
        let not_ignored = self.untracked(&["--exclude-standard"])?;
        files.retain(|path| not_ignored.binary_search(path).is_err());
        if files.len() <= MAX_COPIES {
            return Ok(files);
        }

        // The file may have been written for a tool that has no set-up.
        let mut caches = BTreeSet::new();
        files.retain(|path| {
            let outermost = collapse_to_cache(path.clone());
            let is_plain = outermost == *path;
            if !is_plain {
                caches.insert(outermost);
            }
            is_plain
        });
        if !caches.is_empty() {
            let caches = git::list(&Vec::from_iter(caches));
            let problem = format!(
                "{INCLUDES} names over {MAX_COPIES} files, so the worktrees get no copy of {caches}"
            );
            warnings.push(Error::failed(problem).hint("have the set-up make that"));
        }
        Ok(files)
    }

    /// Puts the files of a folder outside the checkout in the place of a link to it, since the
    /// sandbox could not follow that link.
    fn with_outside_folders_listed(&self, paths: BTreeSet<String>) -> Result<Vec<String>> {
        let mut files = Vec::new();
        let mut pending = Vec::from_iter(paths);
        let mut seen = BTreeSet::new();
        while let Some(path) = pending.pop() {
            if files.len() + pending.len() >= MAX_COPIES {
                let problem = format!("over {MAX_COPIES} files are to be copied to each worktree");
                return Err(Error::refused(problem).hint("have the set-up make them"));
            }
            let Ok(real) = self.dir.join(&path).canonicalize() else {
                continue;
            };
            if !real.is_dir() || real.starts_with(&self.dir) {
                files.push(path);
            } else if seen.insert(real.clone()) {
                for entry in real.read_dir().into_iter().flatten().flatten() {
                    let name = entry.file_name().to_string_lossy().into_owned();
                    if name != ".git" {
                        pending.push(format!("{path}/{name}"));
                    }
                }
            }
        }
        files.sort();
        Ok(files)
    }

    fn untracked(&self, options: &[&str]) -> Result<Vec<String>> {
        self.git
            .fields(&[&["ls-files", "-z", "--others"], options].concat())
    }
}

fn is_special(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}
