//! Decides which commit of the user's is to be merged next.

use super::history::{is_rewrite, source_tips};
use super::merge;
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::landing::{EntryId, Submission};
use crate::protocol::team::Oid;
use crate::store::Ledger;
use crate::store::base::{BaseRecord, BaseSource, Incoming};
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
                tips: &tips,
                record: &mut record,
            };
            if let Err(error) = survey.update(ledger, queues_tip != Some(tip)) {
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
    tips: &'a BranchTips,
    record: &'a mut BaseRecord,
}

impl BaseSurvey<'_> {
    fn update(&mut self, ledger: &Ledger, has_someone_moved_target: bool) -> Result<()> {
        if has_someone_moved_target {
            self.forget_what_target_lacks()?;
        }
        self.withdraw_needless_task(ledger)?;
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
        let next = self.next_incoming()?;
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
    fn is_still_needed(&self, incoming: &Incoming) -> Result<bool> {
        let git = &self.repo.git;
        let Some(source_tip) = self.tips.of(incoming.source) else {
            return Ok(false);
        };
        let commit = &incoming.commit;
        if !git.objects()?.has(commit)? || !git.is_ancestor(commit, source_tip)? {
            return Ok(false);
        }
        match &incoming.replaces {
            Some(old) => Ok(self.record.followed.get(&incoming.source) == Some(old)),
            None => Ok(!self.is_on_target(commit)?),
        }
    }

    fn withdraw_needless_task(&mut self, ledger: &Ledger) -> Result<()> {
        let Some((task, incoming)) = merge::open_task(self.repo, ledger, self.record)? else {
            self.record.task = None;
            return Ok(());
        };
        if !self.is_still_needed(&incoming)? {
            withdraw(self.repo, ledger, &task)?;
            self.record.task = None;
            self.record.failed.clear();
        }
        Ok(())
    }

    fn next_incoming(&mut self) -> Result<Option<Incoming>> {
        let mut next = None;
        for (source, commit) in &self.tips.sources {
            let followed = self.record.followed.get(source);
            if followed == Some(commit) || self.record.failed.contains(commit) {
                continue;
            }
            let other = self.tips.of_other_than(*source);
            let mut replaces = None;
            if let Some(old) = followed
                && is_rewrite(self.repo, self.record, old, commit, other)?
            {
                replaces = Some(old.clone());
            }

            if replaces.is_none() && self.is_on_target(commit)? {
                self.record.followed.insert(*source, commit.clone());
            } else if next.is_none() {
                next = Some(Incoming {
                    source: *source,
                    commit: commit.clone(),
                    replaces,
                });
            }
        }
        Ok(next)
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
