//! Turns a task's change into the one commit that would land, or turns the task away.

use super::base::history;
use super::change::TaskChange;
use super::faults::Proposed;
use super::team_repo::TeamRepo;
use super::{publish, team_tasks};
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::fs::signature::WatchedPaths;
use crate::git;
use crate::landing::message::{self, Provenance};
use crate::landing::{BuildResult, Candidate, EntryId, Submission};
use crate::protocol::team::Oid;
use crate::protocol::{Handle, text};
use crate::store::Ledger;
use crate::store::ledger::{HandIn, TeamTask};

/// How many conflicting paths the board records for a task.
const MAX_CONFLICTS: usize = 100;

/// A task that comes back with a conflict is told of this many commits, and this much of each.
const MAX_QUOTED_COMMITS: usize = 5;
const MAX_QUOTED_CHARS: usize = 1000;

/// A candidate in the queue's stack.
#[derive(Clone)]
pub struct StackedWork {
    pub id: EntryId,
    /// The task as it was when the queue last looked. A merge of the user's commits has none.
    pub task: Option<Task>,
    pub commit: Oid,
}

/// The work of one task, as it is to be put on the target.
pub struct CandidateBuilder<'a> {
    repo: &'a TeamRepo,
    task: &'a Task,
    submission: &'a Submission,
    record: TeamTask,
    hand_in: HandIn,
    change: TaskChange,
    /// The commits of the user's that the work merges.
    merged: Vec<Oid>,
}

impl<'a> CandidateBuilder<'a> {
    pub fn new(
        repo: &'a TeamRepo,
        ledger: &Ledger,
        task: &'a Task,
        submission: &'a Submission,
    ) -> Result<Self> {
        let (record, hand_in) = team_tasks::require_hand_in(repo, ledger, task)?;
        let change = TaskChange::of(repo, &submission.snapshot)?;
        let mut merged = history::merged_by_holder(repo, &change.snapshot, &change.base)?;
        if let Some(commit) = record.merged_commit()
            && !merged.contains(commit)
        {
            merged.push(commit.clone());
        }
        Ok(Self {
            repo,
            task,
            submission,
            record,
            hand_in,
            change,
            merged,
        })
    }

    /// Commits the change on `parent`, which is `tip` or a candidate above it. If the user's own work
    /// is in its way, the paths that will show when that is over are added to `watched`.
    pub fn build(
        &self,
        tip: &Oid,
        parent: &Oid,
        watched: &mut WatchedPaths,
    ) -> Result<BuildResult> {
        let tree = match self.fit(parent)? {
            Ok(tree) => tree,
            Err(outcome) if parent == tip => return self.turn_away(outcome),
            // Only what is wrong on the tip itself counts against the task.
            Err(_) => match self.fit(tip)? {
                Ok(_) => return Ok(BuildResult::Crowded),
                Err(outcome) => return self.turn_away(outcome),
            },
        };

        // Looking at the checkout takes time, so that is done early only for a task that is held.
        if self.submission.is_held && self.submission.reviewer.is_none() {
            let changes = self.repo.git.diff(parent, &tree)?;
            if let Some(why) = publish::watch_obstacle(self.repo, &changes, watched)? {
                return Ok(BuildResult::Obstructed(why));
            }
        }
        let message = commit_message(self.repo, self.task, &self.record, &self.hand_in);
        let mut parents = vec![parent];
        for commit in &self.merged {
            if !self.repo.git.is_ancestor(commit, parent)? {
                parents.push(commit);
            }
        }
        let author = &self.hand_in.holder;
        let commit = self
            .repo
            .commit_to_land(author, &tree, &parents, &message)?;
        let task = self.task.id.into();
        Ok(BuildResult::Built(Candidate { task, commit, tree }))
    }

    fn turn_away(&self, outcome: LandingOutcome) -> Result<BuildResult> {
        self.repo.record(self.task, outcome)?;
        Ok(BuildResult::TurnedAway)
    }

    /// The tree of `parent` with the change. The inner `Err` says why the task cannot land there.
    fn fit(&self, parent: &Oid) -> Result<Result<Oid, LandingOutcome>> {
        let merge = self.change.apply_to(self.repo, parent)?;
        if let Some(files) = &merge.conflicts {
            let landed = landed_in(self.repo, &self.change.base, parent, files)?;
            return Ok(Err(conflict_outcome(self.repo, files, &landed)));
        }

        let proposed = Proposed::new(self.repo, parent, &merge.tree, &self.merged)?;
        let objections = proposed.objections()?;
        if let Some(fault) = proposed.find_fault(self.task, &objections, &self.change.unsettled)? {
            return Ok(Err(LandingOutcome::Faulty(fault)));
        }
        if !self.hand_in.has_persons_approval
            && let Some(why) = proposed.reason_to_ask(&objections)?
        {
            return Ok(Err(LandingOutcome::Referred(Handle::human(), why)));
        }
        Ok(Ok(merge.tree))
    }
}

/// The messages of the last commits after `base` that have changed these files. A task's commit has
/// its summary.
fn landed_in(repo: &TeamRepo, base: &Oid, tip: &Oid, files: &[String]) -> Result<String> {
    let range = format!("{base}..{tip}");
    let count = format!("--max-count={MAX_QUOTED_COMMITS}");
    let mut arguments = vec!["rev-list", "--no-merges", &count, &range, "--"];
    arguments.extend(files.iter().take(MAX_CONFLICTS).map(String::as_str));
    let git = repo.git.clone().with_env("GIT_LITERAL_PATHSPECS", "1");

    let mut text = String::new();
    for commit in git.text(&arguments)?.lines() {
        let commit: Oid = commit.parse()?;
        let message = git.objects()?.commit(&commit)?.message;
        let message = text::whole_words(&message, MAX_QUOTED_CHARS);
        text += &format!("\n- {}: {message}", commit.short());
    }
    Ok(text)
}

fn conflict_outcome(repo: &TeamRepo, files: &[String], landed: &str) -> LandingOutcome {
    let message = format!(
        "It conflicts with what has landed on {} meanwhile, in {}. Its holder's worktree gets both sides: resolve them, and use done again.{landed}",
        repo.team.file.target,
        git::list(files)
    );
    let paths = files
        .iter()
        .filter_map(|file| file.parse().ok())
        .take(MAX_CONFLICTS)
        .collect();
    LandingOutcome::Conflicting(message, paths)
}

pub(super) fn provenance<'a>(repo: &'a TeamRepo, record: &'a TeamTask) -> Provenance<'a> {
    Provenance {
        channel: &repo.team.channel,
        task: record.id,
        requester: record.requester.as_ref(),
    }
}

pub(super) fn commit_message(
    repo: &TeamRepo,
    task: &Task,
    record: &TeamTask,
    hand_in: &HandIn,
) -> String {
    let summary = hand_in.reworded.as_ref().or(task.summary.as_ref());
    let title = task.spec.title.as_str();
    message::compose(
        summary.map_or(title, String::as_str),
        title,
        &provenance(repo, record),
    )
}
