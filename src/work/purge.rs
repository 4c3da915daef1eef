//! Removes a team's target and refs from the repository, except for those with unmerged work.

use super::repository::{CREATION_MESSAGE, Repository};
use super::team_repo::{own_refs_folder, upstream_ref};
use crate::Result;
use crate::git::target::TargetBranch;
use crate::protocol::ChannelName;
use crate::protocol::team::{Branch, Oid};

/// The refs that desk has made for a team, each with its commit.
#[derive(Default)]
pub struct TeamRefs {
    pub merged: Vec<(String, Oid)>,
    pub unmerged: Vec<(String, Oid)>,
    /// The target, if it is not `base` and yet may be a branch of the user's.
    pub doubtful_target: Option<Branch>,
}

impl Repository {
    /// The target counts as merged if it adds nothing to the user's present branch, or to `base`.
    pub fn team_refs(
        &self,
        channel: &ChannelName,
        target: &Branch,
        base: Option<&Branch>,
    ) -> Result<TeamRefs> {
        let mut keepers = Vec::new();
        for branch in self.current_branch()?.iter().chain(base) {
            keepers.extend(self.git.resolve(&branch.full_name())?);
        }

        let mut refs = TeamRefs::default();
        if let Some(tip) = self.git.resolve(&target.full_name())? {
            if base != Some(target) && self.is_desks_alone(target)? {
                let list = if self.adds_nothing(&tip, &keepers)? {
                    &mut refs.merged
                } else {
                    &mut refs.unmerged
                };
                list.push((target.full_name(), tip.clone()));
            } else if base != Some(target) {
                refs.doubtful_target = Some(target.clone());
            }
            // A snapshot is work on the target. One that undoes a task there may add nothing to the base.
            keepers = vec![tip];
        }
        for (name, commit) in self.git.refs_in(&own_refs_folder(channel))? {
            if name == upstream_ref(channel) || self.adds_nothing(&commit, &keepers)? {
                refs.merged.push((name, commit));
            } else {
                refs.unmerged.push((name, commit));
            }
        }
        Ok(refs)
    }

    /// Whether desk has made this branch, and the user has not checked it out.
    fn is_desks_alone(&self, branch: &Branch) -> Result<bool> {
        let reflog =
            self.git
                .text(&["reflog", "show", "--format=%gs", &branch.full_name(), "--"])?;
        let is_made_by_desk = reflog.lines().last() == Some(CREATION_MESSAGE);
        Ok(is_made_by_desk && !TargetBranch::inspect(&self.git, branch)?.is_in_use())
    }

    fn adds_nothing(&self, commit: &Oid, keepers: &[Oid]) -> Result<bool> {
        for keeper in keepers {
            if self.git.is_ancestor(commit, keeper)? || self.git.has_changes_of(keeper, commit)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn delete_refs(&self, refs: &[(String, Oid)]) -> Result<()> {
        self.git.delete_refs(refs)
    }
}
