//! The jobs that wait for one agent. No step costs more when more of them wait.

use std::collections::{BTreeMap, HashSet};

use crate::protocol::session::queue::{BudgetHold, Item, Job, Record};
use crate::protocol::{ChannelName, MessageId};

/// Urgent jobs sort first, and then the oldest.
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
    /// No lane is empty.
    lanes: BTreeMap<ChannelName, ChannelJobs>,
    answers: HashSet<MessageId>,
}

impl Backlog {
    /// Keeps a record if it is a job, and otherwise gives it back.
    pub fn offer(&mut self, record: Record) -> Option<Record> {
        let Some(job) = job_of(&record) else {
            return Some(record);
        };
        self.answers.insert(job.answer_id.clone());
        let lane = self
            .lanes
            .entry(job.conversation.channel.clone())
            .or_default();
        lane.records.insert(rank(&record), record);
        None
    }

    pub fn has(&self, answer: &MessageId) -> bool {
        self.answers.contains(answer)
    }

    pub fn count(&self) -> u64 {
        self.answers.len() as u64
    }

    pub fn channels(&self) -> impl Iterator<Item = &ChannelName> {
        self.lanes.keys()
    }

    /// Returns the hold that the channel's jobs had before.
    pub fn set_hold(
        &mut self,
        channel: &ChannelName,
        hold: Option<BudgetHold>,
    ) -> Option<BudgetHold> {
        std::mem::replace(&mut self.lanes.get_mut(channel)?.hold, hold)
    }

    pub fn holds(&self) -> impl Iterator<Item = &BudgetHold> {
        self.lanes.values().filter_map(|lane| lane.hold.as_ref())
    }

    /// The first job from a channel.
    pub fn first_of(&self, channel: &ChannelName) -> Option<&Record> {
        self.lanes.get(channel)?.records.values().next()
    }

    /// The job that is to go next.
    pub fn next(&self) -> Option<&Record> {
        let open = self.lanes.values().filter(|lane| lane.hold.is_none());
        open.filter_map(|lane| lane.records.values().next())
            .min_by_key(|record| rank(record))
    }

    pub fn pop(&mut self) -> Option<Record> {
        let next = self.next()?;
        let rank = rank(next);
        let job = job_of(next)?.clone();
        self.answers.remove(&job.answer_id);
        let lane = self.lanes.get_mut(&job.conversation.channel)?;
        let record = lane.records.remove(&rank);
        self.lanes.retain(|_, lane| !lane.records.is_empty());
        record
    }

    /// Takes out the jobs that pass `test`.
    pub fn take(&mut self, test: impl Fn(&Record) -> bool) -> Vec<Record> {
        let lanes = self.lanes.values_mut();
        let taken = lanes.flat_map(|lane| lane.records.extract_if(.., |_, record| test(record)));
        let taken: Vec<Record> = taken.map(|(_, record)| record).collect();
        for job in taken.iter().filter_map(job_of) {
            self.answers.remove(&job.answer_id);
        }
        self.lanes.retain(|_, lane| !lane.records.is_empty());
        taken
    }

    /// Every job, with the hold that it is under.
    pub fn records(&self) -> impl Iterator<Item = (&Record, Option<&BudgetHold>)> {
        let lanes = self.lanes.values();
        lanes.flat_map(|lane| {
            lane.records
                .values()
                .map(|record| (record, lane.hold.as_ref()))
        })
    }
}
