//! A task's change: what differs between a snapshot and the commit that its worktree was given.
//!
//! A snapshot's message names that commit, its *base*. Git's own merge base is another commit once
//! anyone has rewound or squashed the target.

use super::team_repo::TeamRepo;
use crate::Result;
use crate::git::{Merge, TreeChange};
use crate::protocol::team::Oid;

const BASE_KEY: &str = "Base: ";
const UNSETTLED_KEY: &str = "Unsettled: ";

pub(super) struct TaskChange {
    pub snapshot: Oid,
    pub base: Oid,
    /// The files in which desk has marked a conflict, and which have not been edited since.
    pub unsettled: Vec<String>,
}

pub(super) fn snapshot_message(worktree: &str, base: &Oid, unsettled: &[String]) -> String {
    let mut message = format!("A snapshot of the worktree of {worktree}\n\n{BASE_KEY}{base}");
    if !unsettled.is_empty() {
        message += &format!("\n{UNSETTLED_KEY}{}", serde_json::json!(unsettled));
    }
    message
}

impl TaskChange {
    pub fn of(repo: &TeamRepo, snapshot: &Oid) -> Result<Self> {
        let message = repo.git.objects()?.commit(snapshot)?.message;
        let value = |key: &str| message.lines().find_map(|line| line.strip_prefix(key));
        let base = if let Some(base) = value(BASE_KEY) {
            base.parse()?
        } else {
            // A snapshot of desk 0.2.0 names no base.
            let tip = repo.tip()?;
            let arguments = ["merge-base", tip.as_str(), snapshot.as_str()];
            repo.git.text(&arguments)?.parse()?
        };
        let unsettled = value(UNSETTLED_KEY).and_then(|list| serde_json::from_str(list).ok());
        Ok(Self {
            snapshot: snapshot.clone(),
            base,
            unsettled: unsettled.unwrap_or_default(),
        })
    }

    /// The change on a ref, if there is such a ref.
    pub fn at(repo: &TeamRepo, ref_name: &str) -> Result<Option<Self>> {
        match repo.git.resolve(ref_name)? {
            Some(snapshot) => Self::of(repo, &snapshot).map(Some),
            None => Ok(None),
        }
    }

    pub fn files(&self, repo: &TeamRepo) -> Result<Vec<TreeChange>> {
        repo.git.diff(&self.base, &self.snapshot)
    }

    /// Applies the change to a commit or a tree.
    pub fn apply_to(&self, repo: &TeamRepo, onto: &Oid) -> Result<Merge> {
        repo.git.merge(&self.base, onto, &self.snapshot)
    }
}
