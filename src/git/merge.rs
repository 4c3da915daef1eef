//! Applies a change to a commit, and touches no checkout.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::commit::Signing;
use super::tree::{EntryKind, TreeChange};
use super::{Git, IN_CHECKOUT, prose, split_fields};
use crate::protocol::team::Oid;
use crate::protocol::text::shell_word;
use crate::{Error, Result};

const ATTRIBUTES: &str = ".gitattributes";
const MAX_ATTRIBUTES_BYTES: u64 = 1024 * 1024;

#[derive(Clone, Debug)]
pub struct Merge {
    pub tree: Oid,
    /// The files in conflict, or `None` for a clean merge. The list is empty for some conflicts
    /// between folders, where git names no file.
    pub conflicts: Option<Vec<String>>,
}

impl Merge {
    pub fn clean(tree: Oid) -> Self {
        Self {
            tree,
            conflicts: None,
        }
    }
}

impl Git {
    /// Applies what differs between `base` and `theirs` to `ours`, whatever history the three have.
    /// Each is a commit or a tree. With conflicts, the tree has their markers.
    pub fn merge(&self, base: &Oid, ours: &Oid, theirs: &Oid) -> Result<Merge> {
        let base_tree = self.tree_of(base)?;
        let our_tree = self.tree_of(ours)?;
        let their_tree = self.tree_of(theirs)?;
        if our_tree == base_tree || our_tree == their_tree {
            return Ok(Merge::clean(their_tree));
        }
        if their_tree == base_tree {
            return Ok(Merge::clean(our_tree));
        }

        // Git reads attributes from the folder that it runs in. That must not be the user's
        // checkout, which may be on any branch.
        let failed = |cause| Error::io("write in", &std::env::temp_dir(), cause);
        let folder = tempfile::tempdir().map_err(failed)?;
        for (path, text) in self.attribute_files(base, ours, theirs)? {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap_or(&path)).map_err(failed)?;
            fs::write(path, text).map_err(failed)?;
        }

        let [ours, theirs] = self.branching_from(base, ours, theirs)?;
        self.merging_in(folder.path())?
            .merge_tree(&[], &ours, &theirs)
    }

    /// Puts the versions that a base, our side and theirs have of these files in the index.
    pub fn mark_unmerged(&self, files: &[String], sides: [&Oid; 3]) -> Result<()> {
        let objects = self.objects()?;
        let no_id = "0".repeat(sides[0].as_str().len());
        let mut lines = String::new();
        for file in files {
            let mut stages = String::new();
            for (stage, side) in (1..).zip(sides) {
                if let Some(entry) = objects.entry(side, file.as_ref())?
                    && entry.kind != EntryKind::Folder
                {
                    stages += &format!("{} {} {stage}\t{file}\0", entry.kind.mode(), entry.id);
                }
            }
            // The mode 0 removes the merged entry, which must go first.
            if !stages.is_empty() {
                lines += &format!("0 {no_id}\t{file}\0{stages}");
            }
        }
        self.run_with_input(&["update-index", "-z", "--index-info"], lines.as_bytes())?;
        Ok(())
    }

    /// Merges two commits from the base that their history gives.
    pub(super) fn merge_tree(&self, options: &[&str], ours: &Oid, theirs: &Oid) -> Result<Merge> {
        let command = [
            "merge-tree",
            "--write-tree",
            "-z",
            "--name-only",
            "--no-messages",
        ];
        let answer = self.ask(&[&command, options, &[ours.as_str(), theirs.as_str()]].concat())?;
        let mut fields = split_fields(&answer.stdout).into_iter();
        let Some(tree) = fields.next() else {
            let message = format!("git cannot merge {} with {}", theirs.short(), ours.short());
            return Err(Error::failed(message));
        };
        let has_conflicts = !answer.is_yes;
        Ok(Merge {
            tree: tree.parse()?,
            conflicts: has_conflicts.then(|| fields.collect()),
        })
    }

    /// Returns commits with the files of `ours` and of `theirs`, whose merge base has the files of
    /// `base`. Git 2.39 cannot be told which base to use.
    fn branching_from(&self, base: &Oid, ours: &Oid, theirs: &Oid) -> Result<[Oid; 2]> {
        let objects = self.objects()?;
        let stand_in = |files: &Oid, parents: &[&Oid]| {
            self.commit(&self.tree_of(files)?, parents, "A merge", Signing::Unsigned)
        };
        let base = match objects.find_commit(base)? {
            Some(_) => base.clone(),
            None => stand_in(base, &[])?,
        };

        let theirs = match objects.find_commit(theirs)? {
            Some(commit) if commit.parents == [base.clone()] => theirs.clone(),
            _ => stand_in(theirs, &[&base])?,
        };
        let ours = if objects.is_recent_ancestor(&base, ours)? {
            ours.clone()
        } else {
            stand_in(ours, &[&base])?
        };
        Ok([ours, theirs])
    }

    /// The `.gitattributes` files of `ours` that bear on the merge. The one at the root first has
    /// a rule for each prose file in which both sides are kept, so that any rule of the project's
    /// own overrides it.
    fn attribute_files(
        &self,
        base: &Oid,
        ours: &Oid,
        theirs: &Oid,
    ) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let objects = self.objects()?;
        let our_changes = self.diff(base, ours)?;
        let mut root_text = String::new();
        let mut folders = BTreeSet::from([PathBuf::new()]);
        for change in self.diff(base, theirs)? {
            let Some(our_change) = change_at(&our_changes, &change.path) else {
                continue;
            };
            folders.extend(change.path.ancestors().skip(1).map(PathBuf::from));
            // A file that one side has moved is merged in its new folder.
            if our_change.new.is_none() {
                folders.extend(folders_of_new_files(&our_changes));
            }
            if prose::is_only_added_to(&objects, our_change, &change)? {
                root_text += &format!("{} merge=union\n", literal_pattern(&change.name()));
            }
        }

        let mut files = Vec::new();
        for folder in folders {
            let path = folder.join(ATTRIBUTES);
            let own = objects.file(ours, &path, MAX_ATTRIBUTES_BYTES)?;
            if folder.as_os_str().is_empty() {
                files.push((
                    path,
                    [root_text.as_bytes(), &own.unwrap_or_default()].concat(),
                ));
            } else if let Some(own) = own {
                files.push((path, own));
            }
        }
        Ok(files)
    }

    /// Makes git take `folder` for its checkout. The user's merge drivers still run in the real
    /// one, where their scripts are, and so get their three files by full path.
    pub(super) fn merging_in(&self, folder: &Path) -> Result<Self> {
        let mut git = self.on_files(folder, &folder.join(".no-index"))?;
        let prefix = shell_word(&folder.to_string_lossy());
        for (key, command) in self.settings()?.merge_drivers() {
            let mut command = command.to_owned();
            for file in ["%O", "%A", "%B"] {
                command = command.replace(file, &format!("{prefix}/{file}"));
            }
            git = git.with_config(format!("{key}={IN_CHECKOUT}; {command}"));
        }
        Ok(git)
    }
}

/// `changes` are in the order of their paths.
fn change_at<'a>(changes: &'a [TreeChange], path: &Path) -> Option<&'a TreeChange> {
    let position = changes.binary_search_by(|change| change.path.as_path().cmp(path));
    changes.get(position.ok()?)
}

fn folders_of_new_files(changes: &[TreeChange]) -> impl Iterator<Item = PathBuf> {
    let added = changes.iter().filter(|change| change.old.is_none());
    added.flat_map(|change| change.path.ancestors().skip(1).map(PathBuf::from))
}

/// Makes a pattern of `.gitattributes` for one path. A wildcard stands for each character that such
/// a pattern cannot have.
fn literal_pattern(path: &str) -> String {
    let is_special = |c: char| c.is_ascii_whitespace() || "\\*[\"".contains(c);
    format!("/{}", path.replace(is_special, "?"))
}
