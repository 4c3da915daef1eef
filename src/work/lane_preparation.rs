//! Makes the check's worktree ready while the snapshot that it is to check is being taken.

use std::sync::mpsc::{self, Sender};

use super::team_repo::TeamRepo;
use super::worktree::Worktree;
use crate::protocol::team::Oid;
use crate::runtime;

pub(super) enum LanePreparation {
    Unwanted,
    Wanted,
    /// The check's worktree is being swept, and then gets the files of the commit that is sent.
    Begun(Sender<Oid>),
}

impl LanePreparation {
    pub fn begin_if_wanted(&mut self, repo: &TeamRepo) {
        if !matches!(self, Self::Wanted) {
            return;
        }
        let (sender, commits) = mpsc::channel();
        let repo = repo.clone();
        // The check does all this for itself if it fails.
        let prepare = move || drop(Worktree::prepare_lane(&repo, &commits));
        let _ = runtime::spawn_thread("sweep", prepare);
        *self = Self::Begun(sender);
    }
}
