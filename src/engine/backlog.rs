//! The jobs that wait for one headless agent.
//!
//! Jobs cannot be folded into counts as notices are, so very many may wait. They are kept in sorted
//! maps, so that finding the next job does not scan them all.

use std::collections::{BTreeMap, HashSet};

use crate::protocol::session::queue::{BudgetHold, Item, Job, Record};
use crate::protocol::{ChannelName, MessageId};

/// A job's place in line, as `(is not urgent, sequence number)`. `false` sorts first, so urgent
/// jobs come first, and then the oldest.
type Rank = (bool, u64);

fn rank(record: &Record) -> Rank {
    (!record.urgent, record.seq)
}

pub fn job_of(record: &Record) -> Option<&Job> {
    if let Item::Job(job) = &record.item {
        Some(job)
    } else {
        None
    }
}

/// The jobs from one channel, which a budget holds together.
#[derive(Debug, Default)]
struct ChannelJobs {
    records: BTreeMap<Rank, Record>,
    hold: Option<BudgetHold>,
}

#[derive(Debug, Default)]
pub struct Backlog {
    /// A channel with no jobs has no entry.
    channels: BTreeMap<ChannelName, ChannelJobs>,
    /// The ids of all the jobs' answers.
    answers: HashSet<MessageId>,
}

impl Backlog {
    /// Keeps a record if it is a job, and otherwise gives it back.
    pub fn insert_if_job(&mut self, record: Record) -> Option<Record> {
        let Some(job) = job_of(&record) else {
            return Some(record);
        };
        self.answers.insert(job.answer_id.clone());
        let jobs = self
            .channels
            .entry(job.conversation.channel.clone())
            .or_default();
        jobs.records.insert(rank(&record), record);
        None
    }

    pub fn has(&self, answer: &MessageId) -> bool {
        self.answers.contains(answer)
    }

    pub fn count(&self) -> u64 {
        self.answers.len() as u64
    }

    pub fn channels(&self) -> impl Iterator<Item = &ChannelName> {
        self.channels.keys()
    }

    /// Returns the hold that the channel's jobs had before.
    pub fn set_hold(
        &mut self,
        channel: &ChannelName,
        hold: Option<BudgetHold>,
    ) -> Option<BudgetHold> {
        std::mem::replace(&mut self.channels.get_mut(channel)?.hold, hold)
    }

    pub fn holds(&self) -> impl Iterator<Item = &BudgetHold> {
        self.channels.values().filter_map(|jobs| jobs.hold.as_ref())
    }

    /// The first job from a channel.
    pub fn first_of(&self, channel: &ChannelName) -> Option<&Record> {
        self.channels.get(channel)?.records.values().next()
    }

    /// The job that is to go next, among the channels that no budget holds.
    pub fn next(&self) -> Option<&Record> {
        let open = self.channels.values().filter(|jobs| jobs.hold.is_none());
        open.filter_map(|jobs| jobs.records.values().next())
            .min_by_key(|record| rank(record))
    }

    pub fn pop(&mut self) -> Option<Record> {
        let next = self.next()?;
        let rank = rank(next);
        let job = job_of(next)?.clone();
        self.answers.remove(&job.answer_id);
        let jobs = self.channels.get_mut(&job.conversation.channel)?;
        let record = jobs.records.remove(&rank);
        self.channels.retain(|_, jobs| !jobs.records.is_empty());
        record
    }

    /// Takes out the jobs that pass `test`.
    pub fn take(&mut self, test: impl Fn(&Record) -> bool) -> Vec<Record> {
        let channels = self.channels.values_mut();
        let taken = channels.flat_map(|jobs| jobs.records.extract_if(.., |_, record| test(record)));
        let taken: Vec<Record> = taken.map(|(_, record)| record).collect();
        for job in taken.iter().filter_map(job_of) {
            self.answers.remove(&job.answer_id);
        }
        self.channels.retain(|_, jobs| !jobs.records.is_empty());
        taken
    }

    /// Every job, with the hold that it is under.
    pub fn records(&self) -> impl Iterator<Item = (&Record, Option<&BudgetHold>)> {
        let channels = self.channels.values();
        channels.flat_map(|jobs| {
            jobs.records
                .values()
                .map(|record| (record, jobs.hold.as_ref()))
        })
    }
}
