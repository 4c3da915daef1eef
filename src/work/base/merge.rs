//! Turns the user's new commits into a candidate, or into a task if their merge needs work.

use super::history::MergeBase;
use crate::Result;
use crate::board::Task;
use crate::fs::signature::WatchedPaths;
use crate::git::{self, Merge};
use crate::landing::message::MERGE_KEY;
use crate::landing::{BuildResult, Candidate, EntryId, TaskNews};
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskSpec;
use crate::protocol::{Handle, Line, text};
use crate::store::Ledger;
use crate::store::base::{BaseRecord, BaseSource, IncomingCommit, Rewrite, Squash};
use crate::store::ledger::TaskSeed;
use crate::work::{TeamRepo, publish, team_tasks};

/// Until the merge has landed, every other task is built on an outdated target.
const TASK_PRIORITY: i32 = 100;

/// The record keeps this many squashes, and as many rewrites.
const REMEMBERED: usize = 20;

/// The merge that is in the landing queue.
pub struct QueuedMerge<'a> {
    repo: &'a TeamRepo,
    ledger: &'a Ledger,
    record: BaseRecord,
    incoming: IncomingCommit,
}

/// What the user calls a source, as in `main` or `origin/main`.
pub(super) fn name_of(record: &BaseRecord, source: BaseSource) -> String {
    let name = match source {
        BaseSource::Branch => record.branch.as_ref().map(ToString::to_string),
        BaseSource::Upstream => record.upstream.clone(),
    };
    text::inert_line(&name.unwrap_or_default())
}

/// The unfinished task that is to settle a merge, with the commit that it merges.
pub(super) fn open_task(
    repo: &TeamRepo,
    ledger: &Ledger,
    record: &BaseRecord,
) -> Result<Option<(Task, IncomingCommit)>> {
    let Some(id) = record.task else {
        return Ok(None);
    };
    let board = repo.board()?;
    if board.state(id).is_none_or(|state| state.is_finished()) {
        return Ok(None);
    }
    let task = board.task(id)?;
    let task_record = team_tasks::record_of(ledger, &repo.team.channel, &task)?;
    match task_record.and_then(|record| record.seed) {
        Some(TaskSeed::Merge(incoming)) => Ok(Some((task, incoming))),
        _ => Ok(None),
    }
}

/// Records that the target has followed this commit.
pub(in crate::work) fn note_landed(repo: &TeamRepo, incoming: &IncomingCommit) -> Result<()> {
    repo.home.change_base_record(&repo.team.channel, |record| {
        record
            .followed
            .insert(incoming.source, incoming.commit.clone());
        for rewrite in &mut record.rewrites {
            if incoming.restores.contains(rewrite) {
                rewrite.new = incoming.commit.clone();
            }
        }
        if let Some(old) = incoming.replaces.clone() {
            let new = incoming.commit.clone();
            remember(&mut record.rewrites, Rewrite { old, new });
        }
        record.queued.take_if(|queued| queued == incoming);
        record.hold = None;
        record.failed.clear();
    })
}

/// Remembers a squash, since the tasks' work would go if it were taken for a commit of the user's own.
fn note_squash(repo: &TeamRepo, squash: Option<Squash>) -> Result<()> {
    let Some(squash) = squash else {
        return Ok(());
    };
    repo.home.change_base_record(&repo.team.channel, |record| {
        remember(&mut record.squashes, squash);
    })
}

fn remember<T: PartialEq>(list: &mut Vec<T>, item: T) {
    list.retain(|known| *known != item);
    list.push(item);
    list.drain(..list.len().saturating_sub(REMEMBERED));
}

impl<'a> QueuedMerge<'a> {
    /// Returns `None` if the queue's news of it has been recorded already.
    pub fn find(repo: &'a TeamRepo, ledger: &'a Ledger) -> Result<Option<Self>> {
        let record = repo.home.base_record(&repo.team.channel)?;
        let Some(incoming) = record.queued.clone() else {
            return Ok(None);
        };
        Ok(Some(Self {
            repo,
            ledger,
            record,
            incoming,
        }))
    }

    fn subject(&self) -> String {
        let source = name_of(&self.record, self.incoming.source);
        format!("Merge {source} into {}", self.repo.team.file.target)
    }

    /// Like [`CandidateBuilder::build`](crate::work::candidate::CandidateBuilder::build).
    pub fn build(
        &self,
        tip: &Oid,
        parent: &Oid,
        watched: &mut WatchedPaths,
    ) -> Result<BuildResult> {
        let git = &self.repo.git;
        let theirs = &self.incoming.commit;
        let has_commits = git.is_ancestor(theirs, parent)?;
        if has_commits && !self.incoming.goes_against_history() {
            // A task below it in the stack has merged them.
            return Ok(BuildResult::Crowded);
        }

        let commit = if !has_commits && git.is_ancestor(parent, theirs)? {
            theirs.clone()
        } else {
            let merge = self.merge_onto(parent)?;
            if merge.conflicts.is_some() {
                return self.turn_away_if_conflicting(tip);
            }
            let mut parents = vec![parent];
            if !has_commits {
                parents.push(theirs);
            }
            let message = format!(
                "{}\n\n{MERGE_KEY}: {}",
                self.subject(),
                self.repo.team.channel
            );
            self.repo
                .commit_to_land(&Handle::desk(), &merge.tree, &parents, &message)?
        };

        let changes = git.diff(parent, &commit)?;
        if self.record.hold.is_some()
            && let Some(why) = publish::watch_obstacle(self.repo, &changes, watched)?
        {
            return Ok(BuildResult::Obstructed(why));
        }
        let candidate = Candidate {
            task: EntryId::BaseMerge,
            tree: git.tree_of(&commit)?,
            commit,
        };
        if changes.is_empty() {
            return Ok(BuildResult::SameFiles(candidate));
        }
        Ok(BuildResult::Built(candidate))
    }

    fn merge_onto(&self, onto: &Oid) -> Result<Merge> {
        let base = MergeBase::find(self.repo, onto, &self.incoming)?;
        note_squash(self.repo, base.squash)?;
        // Only the files count, since git would take a commit that is restored for merged.
        let theirs = self.repo.git.tree_of(&self.incoming.commit)?;
        self.repo.git.merge(&base.commit, onto, &theirs)
    }

    /// Only a conflict with the tip itself needs a task.
    fn turn_away_if_conflicting(&self, tip: &Oid) -> Result<BuildResult> {
        let Some(files) = self.merge_onto(tip)?.conflicts else {
            return Ok(BuildResult::Crowded);
        };
        self.become_task(&format!("It conflicts in {}.", git::list(&files)))?;
        Ok(BuildResult::TurnedAway)
    }

    /// Records what the landing queue has found out.
    pub fn record(&self, news: TaskNews) -> Result<()> {
        let target = &self.repo.team.file.target;
        let hold = match news {
            TaskNews::Landed(_) => return note_landed(self.repo, &self.incoming),
            TaskNews::Red(failure) => {
                return self.become_task(&format!("It fails the check. {}", failure.report));
            }
            TaskNews::Flaked(_) | TaskNews::Passed { .. } => return Ok(()),
            TaskNews::Refused(failure) => {
                let refusal = failure.refusal.unwrap_or_default();
                Some(format!("the check fails because {refusal}"))
            }
            TaskNews::TargetIsRed(_) => Some(format!("the check fails on {target} itself")),
            TaskNews::Held(why) => Some(why),
            TaskNews::HoldEnded => None,
        };
        self.change_record(|record| record.hold = hold)
    }

    fn change_record(&self, change: impl FnOnce(&mut BaseRecord)) -> Result<()> {
        self.repo
            .home
            .change_base_record(&self.repo.team.channel, change)
    }

    /// There is one such task at a time. Once it has landed, any later commits are tried again.
    fn become_task(&self, problem: &str) -> Result<()> {
        if open_task(self.repo, self.ledger, &self.record)?.is_none() {
            self.add_task(problem)?;
        }
        self.change_record(|record| {
            record.failed.push(self.incoming.commit.clone());
            record.queued = None;
            record.hold = None;
        })
    }

    fn add_task(&self, problem: &str) -> Result<()> {
        let source = name_of(&self.record, self.incoming.source);
        let brief = format!(
            "desk cannot merge {source}, at {}, by itself. {problem}\n\n\
             The task's worktree has both sides merged already. Settle any conflict and make the check pass, \
             and keep what both sides mean. The work then lands as a merge commit.",
            self.incoming.commit.short()
        );
        let brief = brief.parse()?;
        let spec = TaskSpec {
            title: Line::lossy(&self.subject()),
            priority: TASK_PRIORITY,
            ..TaskSpec::default()
        };
        self.repo.change(|transaction| {
            let task = transaction.add_for_desk(spec, brief)?;
            let mut record = team_tasks::new_record(&task);
            record.seed = Some(TaskSeed::Merge(self.incoming.clone()));
            self.ledger
                .save_team_task(&self.repo.team.channel, &record)?;
            self.ledger.sync()?;
            self.change_record(|record| record.task = Some(task.id))
        })
    }
}
