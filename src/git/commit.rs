//! Makes commits, and moves the refs that only desk writes.

use std::path::Path;
use std::time::Duration;

use super::{Git, trimmed_text};
use crate::Result;
use crate::protocol::team::Oid;

/// Git holds a ref's lock for milliseconds, so an older lock was left by a crash.
const STALE_LOCK_AGE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signing {
    Unsigned,
    /// With the user's own key and program.
    Signed,
}

impl Git {
    /// Makes a commit as the user, or as desk if git does not know the user.
    pub fn commit(
        &self,
        tree: &Oid,
        parents: &[&Oid],
        message: &str,
        signing: Signing,
    ) -> Result<Oid> {
        let signing = match signing {
            Signing::Unsigned => "--no-gpg-sign",
            Signing::Signed => "--gpg-sign",
        };
        let mut arguments = vec!["commit-tree", signing, tree.as_str()];
        for parent in parents {
            arguments.extend(["-p", parent.as_str()]);
        }

        let settings = self.settings()?;
        let mut git = self.clone();
        for (key, fallback) in [("user.name", "desk"), ("user.email", "desk@localhost")] {
            if settings.get(key).is_none_or(str::is_empty) {
                git = git.with_config(format!("{key}={fallback}"));
            }
        }
        let message = format!("{}\n", message.trim_end());
        trimmed_text(&git.run_with_input(&arguments, message.as_bytes())?).parse()
    }

    /// Points a ref under `refs/desk/` at a commit, even if a crash has left that ref locked.
    pub fn set_own_ref(&self, git_dir: &Path, name: &str, commit: &Oid) -> Result<()> {
        let lock = git_dir.join(format!("{name}.lock"));
        if let Ok(metadata) = lock.metadata()
            && let Ok(made) = metadata.modified()
            && made.elapsed().is_ok_and(|age| age > STALE_LOCK_AGE)
        {
            let _ = std::fs::remove_file(lock);
        }
        self.run(&["update-ref", "--create-reflog", name, commit.as_str()])?;
        Ok(())
    }

    /// Lists the refs whose names begin with `folder`, each with its commit.
    pub fn refs_in(&self, folder: &str) -> Result<Vec<(String, Oid)>> {
        let format = "--format=%(refname) %(objectname)";
        let mut refs = Vec::new();
        for line in self.text(&["for-each-ref", format, folder])?.lines() {
            if let Some((name, commit)) = line.split_once(' ') {
                refs.push((name.to_owned(), commit.parse()?));
            }
        }
        Ok(refs)
    }

    /// Deletes refs, each of which must still be at the commit beside it.
    pub fn delete_refs(&self, refs: &[(String, Oid)]) -> Result<()> {
        if refs.is_empty() {
            return Ok(());
        }
        let mut input = String::new();
        for (name, commit) in refs {
            input += &format!("delete {name} {commit}\n");
        }
        self.run_with_input(&["update-ref", "--stdin"], input.as_bytes())?;
        Ok(())
    }
}
