//! Decides which commit of the user's is to be merged next.

use super::history::{restored_by, source_tips};
use super::merge;
use super::rewrite::{DroppedCommits, RewriteVerdict};
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::fs::ids;
use crate::landing::{EntryId, Submission};
use crate::protocol::inbox::InboxKind;
use crate::protocol::team::Oid;
use crate::store::Ledger;
use crate::store::base::{BaseRecord, BaseSource, IncomingCommit, Rewrite};
use crate::store::ledger::Alert;
use crate::work::TeamRepo;

/// The commits that the target and the sources are at.
#[derive(PartialEq, Eq)]
struct BranchTips {
    target: Oid,
    sources: Vec<(BaseSource, Oid)>,
}

impl BranchTips {
    fn of(&self, wanted: BaseSource) -> Option<&Oid> {
        let (_, commit) = self.sources.iter().find(|(source, _)| *source == wanted)?;
        Some(commit)
    }

    fn of_other_than(&self, own: BaseSource) -> Option<&Oid> {
        let (_, commit) = self.sources.iter().find(|(source, _)| *source != own)?;
        Some(commit)
    }
}

/// Remembers its last look, so that git runs only when something has changed.
#[derive(Default)]
pub struct BaseFollower {
    seen: Option<(BranchTips, BaseRecord)>,
}

/// Starts the record anew if the base has changed, and lets a merge that has failed be tried again.
pub fn bring_up(repo: &TeamRepo) -> Result<()> {
    let base = repo.team.base().cloned();
    repo.home.change_base_record(&repo.team.channel, |record| {
        if record.branch != base {
            *record = BaseRecord {
                branch: base,
                task: record.task,
                ..BaseRecord::default()
            };
        }
        record.hold = None;
        record.failed.clear();
    })
}

impl BaseFollower {
    /// The merge that is to be in the queue now. `queues_tip` is where the queue has last seen the
    /// target. An error holds only the merge, so that tasks go on landing.
    pub fn submission(
        &mut self,
        repo: &TeamRepo,
        ledger: &Ledger,
        tip: &Oid,
        queues_tip: Option<&Oid>,
    ) -> Result<Option<Submission>> {
        let channel = &repo.team.channel;
        let tips = BranchTips {
            target: tip.clone(),
            sources: source_tips(repo)?,
        };
        let mut record = repo.home.base_record(channel)?;
        let is_unchanged = self
            .seen
            .as_ref()
            .is_some_and(|(old_tips, old_record)| *old_tips == tips && *old_record == record);
        if !is_unchanged {
            let mut survey = BaseSurvey {
                repo,
                ledger,
                has_someone_moved_target: queues_tip != Some(tip),
                tips: &tips,
                record: &mut record,
            };
            if let Err(error) = survey.update() {
                record.queued = None;
                record.hold = Some(error.one_line());
            }
            save(repo, &record)?;
        }

        let submission = record.queued.as_ref().map(|incoming| Submission {
            task: EntryId::BaseMerge,
            claim: None,
            snapshot: incoming.commit.clone(),
            reviewer: None,
            is_in_review: false,
            is_held: record.hold.is_some(),
        });
        self.seen = Some((tips, record));
        Ok(submission)
    }
}

/// A fetch or a `desk up` may have changed the record meanwhile. What they have written stays.
fn save(repo: &TeamRepo, record: &BaseRecord) -> Result<()> {
    repo.home.change_base_record(&repo.team.channel, |saved| {
        if saved.branch == record.branch && saved.upstream == record.upstream {
            let fetch_failure = saved.fetch_failure.take();
            *saved = BaseRecord {
                fetch_failure,
                ..record.clone()
            };
        }
    })
}

/// Brings the record in line with the branches.
struct BaseSurvey<'a> {
    repo: &'a TeamRepo,
    ledger: &'a Ledger,
    has_someone_moved_target: bool,
    tips: &'a BranchTips,
    record: &'a mut BaseRecord,
}

impl BaseSurvey<'_> {
    fn update(&mut self) -> Result<()> {
        if self.has_someone_moved_target {
            self.forget_what_target_lacks()?;
        }
        self.withdraw_needless_task()?;
        let sources = &self.tips.sources;
        self.record
            .failed
            .retain(|failed| sources.iter().any(|(_, commit)| commit == failed));

        // If each new commit started the check again, a busy user would keep the tasks from landing.
        if let Some(queued) = &self.record.queued
            && self.record.hold.is_none()
            && self.is_still_needed(queued)?
        {
            return Ok(());
        }
        let mut next = None;
        for (source, commit) in sources {
            if self.record.followed.get(source) == Some(commit)
                || self.record.failed.contains(commit)
            {
                continue;
            }
            let incoming = self.incoming(*source, commit)?;
            if !incoming.goes_against_history() && self.is_on_target(commit)? {
                self.record.followed.insert(*source, commit.clone());
            } else if next.is_none() {
                next = Some(incoming);
            }
        }
        if next.is_none() || next != self.record.queued {
            self.record.hold = None;
        }
        self.record.queued = next;
        Ok(())
    }

    fn is_on_target(&self, commit: &Oid) -> Result<bool> {
        let git = &self.repo.git;
        Ok(git.objects()?.has(commit)? && git.is_ancestor(commit, &self.tips.target)?)
    }

    fn forget_what_target_lacks(&mut self) -> Result<()> {
        for (source, commit) in self.record.followed.clone() {
            if !self.is_on_target(&commit)? {
                self.record.followed.remove(&source);
            }
        }
        self.record.failed.clear();
        self.record.queued = None;
        Ok(())
    }

    /// Whether the source still has this commit, and the target has yet to follow it.
    fn is_still_needed(&self, incoming: &IncomingCommit) -> Result<bool> {
        let git = &self.repo.git;
        let Some(source_tip) = self.tips.of(incoming.source) else {
            return Ok(false);
        };
        let commit = &incoming.commit;
        if !git.objects()?.has(commit)? || !git.is_ancestor(commit, source_tip)? {
            return Ok(false);
        }
        if let Some(old) = &incoming.replaces {
            return Ok(self.record.followed.get(&incoming.source) == Some(old));
        }
        let mut restores = incoming.restores.iter();
        Ok(
            restores.any(|rewrite| self.record.rewrites.contains(rewrite))
                || !self.is_on_target(commit)?,
        )
    }

    fn withdraw_needless_task(&mut self) -> Result<()> {
        let Some((task, incoming)) = merge::open_task(self.repo, self.ledger, self.record)? else {
            self.record.task = None;
            return Ok(());
        };
        if !self.is_still_needed(&incoming)? {
            withdraw(self.repo, self.ledger, &task)?;
            self.record.task = None;
            self.record.failed.clear();
        }
        Ok(())
    }

    fn incoming(&self, source: BaseSource, commit: &Oid) -> Result<IncomingCommit> {
        Ok(IncomingCommit {
            source,
            commit: commit.clone(),
            replaces: self.replaced_by(source, commit)?,
            restores: restored_by(self.repo, self.record, &self.tips.target, commit)?,
        })
    }

    /// The commit that the target has followed, if the user has rewritten that into `commit`, and
    /// the target is to do the same.
    fn replaced_by(&self, source: BaseSource, commit: &Oid) -> Result<Option<Oid>> {
        let Some(old) = self.record.followed.get(&source) else {
            return Ok(None);
        };
        let rewrite = Rewrite {
            old: old.clone(),
            new: commit.clone(),
        };
        let dropped = DroppedCommits::of(self.repo, &rewrite)?;
        match dropped.judge(
            self.record,
            &self.tips.target,
            self.tips.of_other_than(source),
        )? {
            RewriteVerdict::Undo => return Ok(Some(rewrite.old)),
            RewriteVerdict::Entangled => self.tell_of_kept_commit(source, old)?,
            RewriteVerdict::NothingToUndo => {}
        }
        Ok(None)
    }

    fn tell_of_kept_commit(&self, source: BaseSource, commit: &Oid) -> Result<()> {
        let team = &self.repo.team;
        let text = format!(
            "{} no longer has {}, but {} keeps its changes, since desk cannot tell them from those of tasks. If they must go, add a task.",
            merge::name_of(self.record, source),
            commit.short(),
            team.file.target
        );
        let alert = Alert {
            id: ids::message_id()?,
            kind: InboxKind::Landing,
            channel: Some(team.channel.clone()),
            session: None,
            text,
        };
        self.ledger.alert_once(&format!("kept {commit}"), &alert)
    }
}

fn withdraw(repo: &TeamRepo, ledger: &Ledger, task: &Task) -> Result<()> {
    let why = format!(
        "{} is no longer needed, since the branches have moved on.",
        task.id
    );
    repo.change(|transaction| {
        ledger.finish_team_task(&repo.team.channel, task.id)?;
        ledger.sync()?;
        transaction.record(task, LandingOutcome::Withdrawn(why))
    })
}
