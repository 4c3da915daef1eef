//! How the round that a post has set off is going.
//!
//! A *round* is all that one post sets off: the jobs of the agents that it wakes, their answers,
//! and whatever those wake in turn. A caller that waits for a round polls [`RoundProgress`].

use serde::{Deserialize, Serialize};

use super::absence;
use crate::error::Kind;
use crate::ops::admin::budgets;
use crate::ops::channel::with_lead;
use crate::ops::context::{Context, Scope};
use crate::ops::operation::Operation;
use crate::protocol::agent::turn::Permit;
use crate::protocol::channel::limits::Limit;
use crate::protocol::{Channel, ChannelName, Conversation, Entry, Handle, Member, Place};
use crate::store::EngineFiles;
use crate::store::ledger::{Day, Round, Wake, WakeState};
use crate::{Error, Result};

/// Whether a post that has woken these members gets answers that its author can wait for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExpectsAnswers {
    pub channel: ChannelName,
    pub wakes: Vec<Handle>,
}

impl Operation for ExpectsAnswers {
    type Reply = bool;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let channel = cx.store.channel(&self.channel)?;
        let is_headless = |member: &Member| cx.home.is_headless(member);
        // An agent never waits: an answer that mentions it would queue behind its own turn.
        if cx.member(&channel).is_ok_and(is_headless) {
            return Ok(false);
        }
        let mut woken = self
            .wakes
            .iter()
            .filter_map(|handle| channel.member(handle));
        Ok(woken.any(is_headless))
    }
}

/// One look at a round. It fails if the round has ended with an answer missing, or cannot move
/// without the operator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoundProgress {
    pub channel: ChannelName,
    /// The post that is being waited for.
    pub opener: Place,
    /// How many of the round's posts the caller has had.
    pub shown: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum RoundState {
    /// No server has entered the post in its ledger.
    Unknown,
    /// These have been posted since. One that has been deleted is `None`.
    Posted {
        entries: Vec<Option<Entry>>,
    },
    Working {
        working: Vec<Handle>,
        queued: Vec<Handle>,
        permits: Vec<Permit>,
    },
    Over,
}

impl Operation for RoundProgress {
    type Reply = RoundState;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let state = absence::unless_away_since_seen(cx.store, &self.channel, self.state(cx))?;
        // While the channel is missing for a moment, the caller is to go on waiting.
        Ok(state.unwrap_or(RoundState::Working {
            working: Vec::new(),
            queued: Vec::new(),
            permits: Vec::new(),
        }))
    }
}

impl RoundProgress {
    fn state(&self, cx: &Context<'_>) -> Result<RoundState> {
        let Some(round) = cx.ledger()?.round_from(&self.channel, &self.opener)? else {
            return Ok(RoundState::Unknown);
        };

        let mut entries = Vec::new();
        for place in round.posts.iter().skip(self.shown) {
            let conversation = Conversation::new(&self.channel, place.file.clone());
            entries.push(cx.store.message(&conversation, &place.id)?);
        }
        if !entries.is_empty() {
            return Ok(RoundState::Posted { entries });
        }

        if round.has_note_due || round.wakes.iter().any(Wake::is_awaited) {
            return state_under_way(cx, &self.channel, &round);
        }
        require_no_failure(&round)?;
        require_asked(&self.channel, &round)?;
        Ok(RoundState::Over)
    }
}

fn state_under_way(cx: &Context<'_>, name: &ChannelName, round: &Round) -> Result<RoundState> {
    let working = members_where(round, |wake| match &wake.session {
        Some(session) => wake.is_open() && with_lead::is_answering(cx.home, session, name),
        None => false,
    });
    let queued = members_where(round, |wake| {
        wake.is_awaited() && !working.contains(&wake.member)
    });
    if working.is_empty()
        && !round.has_note_due
        && let Some(why) = why_all_held(cx, name, round)?
    {
        let message = format!("the work of {} is held: {why}", Handle::list(&queued));
        return Err(Error::new(Kind::NoAnswer, message));
    }
    Ok(RoundState::Working {
        working,
        queued,
        permits: permits_of(cx, round)?,
    })
}

/// The permission requests of the agents that have open jobs in the round.
fn permits_of(cx: &Context<'_>, round: &Round) -> Result<Vec<Permit>> {
    // An agent's request may come from its work in another channel, which a token must not see.
    if !matches!(cx.scope, Scope::Home) {
        return Ok(Vec::new());
    }
    let mut permits = cx.home.permits()?;
    permits.retain(|permit| {
        let mut wakes = round.wakes.iter();
        wakes.any(|wake| wake.is_open() && wake.session.as_ref() == Some(&permit.agent))
    });
    Ok(permits)
}

/// Why the round's last open job is held. `None` if any can start without the operator.
fn why_all_held(cx: &Context<'_>, name: &ChannelName, round: &Round) -> Result<Option<String>> {
    let channel = cx.store.channel(name)?;
    let mut reason = None;
    for job in round.wakes.iter().filter(|wake| wake.is_open()) {
        reason = why_held(cx, &channel, job)?;
        if reason.is_none() {
            break;
        }
    }
    Ok(reason)
}

/// Why a job cannot start without the operator, if that is so.
fn why_held(cx: &Context<'_>, channel: &Channel, job: &Wake) -> Result<Option<String>> {
    let Some(session) = job.local_session() else {
        return Ok(None);
    };
    let ledger = cx.ledger()?;
    let is_paused = match EngineFiles::new(cx.home.clone()).pauses() {
        Ok(pauses) => pauses.iter().any(|pause| pause.session_id == *session),
        // A damaged file of pauses holds every session.
        Err(_) => true,
    };
    if !is_paused {
        let home_budget = budgets::of_home(cx.home);
        let hold = ledger.budget_hold(session, channel, home_budget, Day::today())?;
        if hold.is_none() {
            return Ok(None);
        }
    }

    // A pause or a spent budget does not stop a turn that has begun, and a turn ends just before
    // its job is closed. So the job counts as held only if the engine is sending nothing to the
    // session, and the ledger still has the job open after that.
    let presence = cx.server.presence();
    let queues = presence.map(|presence| presence.queues).unwrap_or_default();
    let queue = queues.iter().find(|queue| queue.session_id == *session);
    if queue.is_some_and(|queue| !queue.items.is_empty()) {
        return Ok(None);
    }
    let job_now = ledger.wake_of(&channel.name, &job.question, &job.member)?;
    if !job_now.is_some_and(|job| job.is_open()) {
        return Ok(None);
    }

    if is_paused {
        return Ok(Some("paused; see desk status".into()));
    }
    let mut holds = queue.into_iter().flat_map(|queue| &queue.budgets);
    let hold = holds.find(|hold| hold.channel == channel.name);
    Ok(hold.map(ToString::to_string))
}

fn members_where(round: &Round, test: impl Fn(&Wake) -> bool) -> Vec<Handle> {
    let wakes = round.wakes.iter().filter(|wake| test(wake));
    let mut handles: Vec<Handle> = wakes.map(|wake| wake.member.clone()).collect();
    handles.sort();
    handles.dedup();
    handles
}

fn require_no_failure(round: &Round) -> Result<()> {
    let failed = members_where(round, |wake| wake.failure.is_some());
    if failed.is_empty() {
        return Ok(());
    }

    let mut failures = round.wakes.iter().filter_map(|wake| wake.failure);
    let kind = if failures.all(|kind| kind == Kind::TimedOut) {
        Kind::TimedOut
    } else {
        Kind::NoAnswer
    };
    let message = format!("no complete answer from {}", Handle::list(&failed));
    let error = Error::new(kind, message);
    if round.posts.is_empty() {
        return Err(error.hint("the job was dropped; see: desk engine events"));
    }
    Err(error)
}

/// Fails if a limit has cut the round short, or nobody was asked.
fn require_asked(channel: &ChannelName, round: &Round) -> Result<()> {
    let was_sent = |wake: &Wake| !matches!(wake.state, WakeState::Held | WakeState::Dropped);
    let has_asked = round.wakes.iter().any(was_sent);

    for limit in round.wakes.iter().filter_map(Wake::hold) {
        // A round that has had its answers ends well at a relay limit.
        if has_asked
            && matches!(
                limit,
                Limit::Hops(_) | Limit::Answers(_) | Limit::PerAgent(_)
            )
        {
            continue;
        }
        let held = Handle::list(&members_where(round, |wake| wake.hold().is_some()));
        let message = format!("the work of {held} is held: {limit}");
        let hint = format!("the operator goes on with: desk channels continue {channel}");
        return Err(Error::new(Kind::NoAnswer, message).hint(hint));
    }
    if !has_asked {
        return Err(Error::new(Kind::NoAnswer, "nobody was asked"));
    }
    Ok(())
}
