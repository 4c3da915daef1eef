//! Puts a worktree's files into git. It uses an index of its own, so an agent's git is not disturbed.

use std::fs::File;

use tempfile::TempPath;

use super::git::{Git, Merge};
use super::trespass;
use super::worktree::{Worktree, remove_path};
use crate::board::{Finding, Task};
use crate::protocol::task::TaskState;
use crate::protocol::team::Oid;
use crate::store::teams::Holding;
use crate::{Error, Result};

impl Worktree<'_> {
    /// A copy of its index.
    pub(super) fn own_index(&self) -> Result<TempPath> {
        let (real, own) = (self.git_dir().join("index"), self.git_dir().join("desk-index"));
        remove_path(&own)?;
        remove_path(&own.with_extension("lock"))?;
        let copy = |mut from: File| {
            let mut to = File::create(&own)?;
            std::io::copy(&mut from, &mut to)?;
            // Git trusts an entry only if it is older than the index.
            to.set_modified(from.metadata()?.modified()?)
        };
        File::open(&real).map_or(Ok(()), copy).map_err(|cause| Error::io("copy", &real, cause))?;
        TempPath::try_from_path(&own).map_err(|cause| Error::io("use", &own, cause))
    }

    /// Takes out of the index what would hide an edit: flags, and links to repositories of the agent's making.
    fn uncover(&self, git: &Git) -> Result<()> {
        for entry in git.paths(&["ls-files", "-z", "-v", "--stage"])? {
            let Some((facts, path)) = entry.split_once('\t') else { continue };
            let is_hidden = facts.starts_with(['h', 's', 'S']) && self.dir.join(path).exists();
            if facts.contains(" 160000 ")
                && git.resolve(&format!("{}:{path}", self.site.tip()?))?.is_none()
            {
                git.run(&["update-index", "--force-remove", "--", path])?;
            } else if is_hidden {
                git.run(&["update-index", "--no-assume-unchanged", "--", path])?;
                git.run(&["update-index", "--no-skip-worktree", "--", path])?;
            }
        }
        Ok(())
    }

    /// The tree of all its files that git does not ignore, and its `HEAD`. Repositories inside are left out.
    pub(super) fn capture(&mut self) -> Result<(Oid, Oid)> {
        self.captured = None;
        self.review_litter()?;
        let index = self.own_index()?;
        let git = self.git().with("GIT_INDEX_FILE", &index);
        self.uncover(&git)?;
        self.nested = git.paths(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        self.nested.retain(|path| path.ends_with('/'));
        let left_out =
            Vec::from_iter(self.nested.iter().map(|path| format!(":(exclude,literal){path}")));
        git.run(&Vec::from_iter(
            ["add", "--all", "--", "."].into_iter().chain(left_out.iter().map(String::as_str)),
        ))?;
        let tree: Oid = git.text(&["write-tree"])?.parse()?;
        self.captured = Some((index, tree.clone()));
        Ok((tree, git.resolve("HEAD")?.map_or_else(|| self.base(), Ok)?))
    }

    /// The commit that desk has last put it on.
    fn base(&self) -> Result<Oid> {
        self.record.base.clone().map_or_else(|| self.site.tip(), Ok)
    }

    /// Puts what [`Self::capture`] has returned on a ref.
    pub(super) fn keep(&self, (tree, head): &(Oid, Oid), name: &str) -> Result<Oid> {
        let (git, base) = (self.git(), self.base()?);
        // An agent may have begun a history that has nothing in common with the target's.
        let is_apart = *head != base && !git.ask(&["merge-base", head.as_str(), base.as_str()])?.0;
        let merging = git.resolve("MERGE_HEAD")?;
        let parents =
            Vec::from_iter([head].into_iter().chain(&merging).chain(is_apart.then_some(&base)));
        let commit =
            git.commit(tree, &parents, &format!("A snapshot of the worktree of {}", self.name))?;
        git.run(&["update-ref", "--create-reflog", name, commit.as_str()]).map(|_| commit)
    }

    /// Takes a snapshot if anything has changed, and returns it.
    pub(super) fn snapshot(&mut self) -> Result<Option<Oid>> {
        // The work is saved whatever has become of the target.
        self.site.home.or_report(trespass::undo(self.site));
        let (now, git) = (self.capture()?, self.repository.clone());
        let Holding { task, work, saved, .. } = self.record.holding.clone();
        if saved.as_ref() == Some(&now) {
            return Ok(None);
        } else if task.is_none()
            && git.tree_of(&now.1)? == now.0
            && git.is_ancestor(&now.1, &self.site.tip()?)?
        {
            (self.record.holding.work, self.record.holding.saved) = (None, Some(now));
            return self.save().map(|()| None);
        }
        let (channel, time) =
            (&self.site.team.channel, jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%3f"));
        let name =
            work.clone().unwrap_or(format!("refs/desk/{channel}/loose/{}-{time}", self.name));
        let commit = self.keep(&now, &name)?;
        if work.is_none() {
            self.record.holding.origin = saved.map(|(tree, _)| tree);
            let note = format!(
                "The worktree of `{}` has edits that belong to no task, and so do not land. They are kept at `{name}`.",
                self.name
            );
            self.site.home.or_report(self.site.announce(&note));
        }
        (self.record.holding.work, self.record.holding.saved) = (Some(name), Some(now));
        self.save().map(|()| Some(commit))
    }

    /// The edits that belong to no task, put on `tip`. What its last task has left is not among them.
    pub(super) fn loose_edits(&self, tip: &Oid) -> Result<Option<Merge>> {
        let Holding {
            task: None, work: Some(_), origin: Some(origin), saved: Some((tree, _)), ..
        } = &self.record.holding
        else {
            return Ok(None);
        };
        let git = &self.repository;
        let base = git.commit(origin, &[], "Before")?;
        git.merge(
            &git.commit(&git.tree_of(tip)?, &[&base], "The target")?,
            &git.commit(tree, &[&base], "Edits")?,
        )
        .map(Some)
    }

    /// Whether a commit changes nothing since it has left the target.
    fn is_empty(&self, commit: &Oid) -> Result<bool> {
        let base =
            self.repository.text(&["merge-base", commit.as_str(), self.site.tip()?.as_str()])?;
        Ok(self.repository.tree_of(&base.parse()?)? == self.repository.tree_of(commit)?)
    }

    /// Takes a snapshot. Returns the ref of any work that has not landed, which its task's thread names.
    pub fn put_away(&mut self) -> Result<Option<String>> {
        self.snapshot()?;
        let (site, Holding { task, work, .. }) = (self.site, &self.record.holding);
        let Some(name) = work else { return Ok(None) };
        let Some(kept) = self.repository.resolve(name)?.filter(|it| self.is_empty(it) != Ok(true))
        else {
            return Ok(None);
        };
        let Some(task) = task.and_then(|id| site.board().ok()?.task(id).ok()) else {
            return Ok(Some(name.clone()));
        };
        let Task { id, state, snapshot, .. } = &task;
        // Work that is on its way to the target needs no note.
        if snapshot.as_ref().map_or(*state == TaskState::Landing, |it| *it == kept) {
            return Ok((*state != TaskState::Done).then(|| name.clone()));
        }
        let late = if *state == TaskState::Done { ", as far as it has not landed," } else { "" };
        site.record(
            &task,
            Finding::Noted(format!(
                "The work of `{}` on {id}{late} is kept at `{name}`.",
                self.name
            )),
        )?;
        Ok(Some(name.clone()))
    }
}
