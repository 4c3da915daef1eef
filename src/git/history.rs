//! Compares the histories of commits.

use super::{Git, Merge, Signing};
use crate::protocol::team::Oid;
use crate::{Error, Result};

impl Git {
    /// Runs a command that prints one id on each line, and that may exit with 1 for none.
    fn ids(&self, arguments: &[&str]) -> Result<Vec<Oid>> {
        let output = self.optional(arguments)?.unwrap_or_default();
        output.lines().map(str::parse).collect()
    }

    /// Lists the commits that `has` has and `lacks` does not, newest first.
    pub fn commits_between(&self, lacks: &Oid, has: &Oid, options: &[&str]) -> Result<Vec<Oid>> {
        let range = format!("{lacks}..{has}");
        self.ids(&[&["rev-list", "--topo-order"], options, &[&range, "--"]].concat())
    }

    /// The newest commits that `one` shares with any of `others`.
    pub fn merge_bases(&self, one: &Oid, others: &[&Oid]) -> Result<Vec<Oid>> {
        let mut arguments = vec!["merge-base", "--all", one.as_str()];
        arguments.extend(others.iter().map(|other| other.as_str()));
        self.ids(&arguments)
    }

    /// A commit with all that `one` shares with `other`.
    pub fn common_base(&self, one: &Oid, other: &Oid) -> Result<Oid> {
        self.join(self.merge_bases(one, &[other])?)
    }

    /// Merges several merge bases into one commit, as git itself does.
    pub fn join(&self, bases: Vec<Oid>) -> Result<Oid> {
        let mut bases = bases.into_iter();
        let Some(mut joined) = bases.next() else {
            return Err(Error::failed("the two branches have no commit in common"));
        };
        for base in bases {
            if self.is_ancestor(&base, &joined)? {
                continue;
            }
            let tree = self.merge_by_history(&joined, &base)?.tree;
            joined = self.commit(&tree, &[&joined, &base], "A merge base", Signing::Unsigned)?;
        }
        Ok(joined)
    }

    /// Whether `git merge` of `theirs` would leave the files of `ours` as they are, with no conflict.
    pub fn has_changes_of(&self, ours: &Oid, theirs: &Oid) -> Result<bool> {
        let merge = self.merge_by_history(ours, theirs)?;
        Ok(merge.conflicts.is_none() && merge.tree == self.tree_of(ours)?)
    }

    /// This obeys no `.gitattributes`, since a merge driver may drop a side.
    fn merge_by_history(&self, ours: &Oid, theirs: &Oid) -> Result<Merge> {
        let folder = tempfile::tempdir()
            .map_err(|cause| Error::io("write in", &std::env::temp_dir(), cause))?;
        self.merging_in(folder.path())?
            .merge_tree(&["--allow-unrelated-histories"], ours, theirs)
    }
}
