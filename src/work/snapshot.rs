//! Keeps a worktree's files on a ref of the repository. An agent's own git is not disturbed.

use super::git::Merge;
use super::worktree::Worktree;
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskState;
use crate::store::teams::Holding;

impl Worktree<'_> {
    /// Puts what [`Self::capture`] has returned on a ref.
    pub(super) fn keep(&self, (tree, head): &(Oid, Oid), name: &str) -> Result<Oid> {
        let git = &self.repository;
        let base = self.base()?;
        // An agent may have begun a history that has nothing in common with the target's.
        let is_apart = *head != base && !git.ask(&["merge-base", head.as_str(), base.as_str()])?.0;
        let merging = self.own_commit("MERGE_HEAD")?;
        let parents = Vec::from_iter(
            [head]
                .into_iter()
                .chain(&merging)
                .chain(is_apart.then_some(&base)),
        );
        let commit = git.commit(
            tree,
            &parents,
            &format!("A snapshot of the worktree of {}", self.name),
        )?;
        git.run(&["update-ref", "--create-reflog", name, commit.as_str()])
            .map(|_| commit)
    }

    /// Takes a snapshot if anything has changed, and returns it.
    pub(super) fn snapshot(&mut self) -> Result<Option<Oid>> {
        let now = self.capture()?;
        let git = self.repository.clone();
        let Holding {
            task, work, saved, ..
        } = self.record.holding.clone();
        if saved.as_ref() == Some(&now) {
            return Ok(None);
        } else if task.is_none()
            && git.tree_of(&now.1)? == now.0
            && git.is_ancestor(&now.1, &self.site.tip()?)?
        {
            (self.record.holding.work, self.record.holding.saved) = (None, Some(now));
            return self.save().map(|()| None);
        }
        let channel = &self.site.team.channel;
        let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%3f");
        let name = work
            .clone()
            .unwrap_or(format!("refs/desk/{channel}/loose/{}-{time}", self.name));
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
            task: None,
            work: Some(_),
            origin: Some(origin),
            saved: Some((tree, _)),
            ..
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
            self.repository
                .text(&["merge-base", commit.as_str(), self.site.tip()?.as_str()])?;
        Ok(self.repository.tree_of(&base.parse()?)? == self.repository.tree_of(commit)?)
    }

    /// Takes a snapshot. Returns the ref of any work that has not landed, which its task's thread names.
    pub fn put_away(&mut self) -> Result<Option<String>> {
        self.snapshot()?;
        let (site, Holding { task, work, .. }) = (self.site, &self.record.holding);
        let Some(name) = work else { return Ok(None) };
        let Some(kept) = self
            .repository
            .resolve(name)?
            .filter(|it| self.is_empty(it) != Ok(true))
        else {
            return Ok(None);
        };
        let Some(task) = task.and_then(|id| site.board().ok()?.task(id).ok()) else {
            return Ok(Some(name.clone()));
        };
        let Task {
            id,
            state,
            snapshot,
            ..
        } = &task;
        // Work that is on its way to the target needs no note.
        if snapshot
            .as_ref()
            .map_or(*state == TaskState::Landing, |it| *it == kept)
        {
            return Ok((*state != TaskState::Done).then(|| name.clone()));
        }
        let late = if *state == TaskState::Done {
            ", as far as it has not landed,"
        } else {
            ""
        };
        site.record(
            &task,
            LandingOutcome::Noted(format!(
                "The work of `{}` on {id}{late} is kept at `{name}`.",
                self.name
            )),
        )?;
        Ok(Some(name.clone()))
    }
}
