//! How the round that a post has set off is going.

use serde::{Deserialize, Serialize};

use super::absence;
use crate::error::Kind;
use crate::ops::admin::budgets;
use crate::ops::channel::teams;
use crate::ops::context::{Context, Scope};
use crate::ops::operation::Operation;
use crate::protocol::agent::turn::Permit;
use crate::protocol::channel::limits::Limit;
use crate::protocol::{Channel, ChannelName, Conversation, Entry, Handle, Member, Place};
use crate::store::ledger::{Day, Round, Wake, WakeState};
use crate::store::{EngineFiles, Ledger};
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
        let is_agent = |member: &Member| cx.home.is_headless(member);
        // An agent never waits: an answer that mentions it would queue behind its own turn.
        Ok(!cx.member(&channel).is_ok_and(is_agent)
            && self
                .wakes
                .iter()
                .filter_map(|handle| channel.member(handle))
                .any(is_agent))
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
        let away = || RoundState::Working {
            working: Vec::new(),
            queued: Vec::new(),
            permits: Vec::new(),
        };
        Ok(absence::outlast(cx.store, &self.channel, true, self.look(cx))?.unwrap_or_else(away))
    }
}

impl RoundProgress {
    fn look(&self, cx: &Context<'_>) -> Result<RoundState> {
        let ledger = cx.ledger()?;
        let Some(round) = ledger.round_from(&self.channel, &self.opener)? else {
            return Ok(RoundState::Unknown);
        };
        let find = |place: &Place| {
            cx.store.message(
                &Conversation::new(&self.channel, place.file.clone()),
                &place.id,
            )
        };
        let entries: Vec<_> = round
            .posts
            .iter()
            .skip(self.shown)
            .map(find)
            .collect::<Result<_>>()?;
        if !entries.is_empty() {
            return Ok(RoundState::Posted { entries });
        }
        if !round.has_note_due && !round.wakes.iter().any(Wake::is_awaited) {
            return verdict(&self.channel, &round).map(|()| RoundState::Over);
        }
        progress(cx, &self.channel, &ledger, &round)
    }
}

/// Why a job cannot start without the operator, if that is so.
fn obstacle(
    cx: &Context<'_>,
    ledger: &Ledger,
    channel: &Channel,
    job: &Wake,
) -> Result<Option<String>> {
    let Some((session, _)) = job.item() else {
        return Ok(None);
    };
    let pauses = EngineFiles::new(cx.home.clone()).pauses();
    let is_paused = pauses.is_err()
        || pauses
            .iter()
            .flatten()
            .any(|pause| pause.session_id == session);
    if !is_paused
        && ledger
            .budget_hold(&session, channel, budgets::of_home(cx.home), Day::today())?
            .is_none()
    {
        return Ok(None);
    }
    // A turn ends just before its job is closed, so only the engine knows what is held.
    let queues = cx
        .server
        .presence()
        .map(|presence| presence.queues)
        .unwrap_or_default();
    let own = queues.iter().find(|status| status.session_id == session);
    if own.is_some_and(|status| !status.items.is_empty()) {
        return Ok(None);
    }
    let budget = own
        .iter()
        .flat_map(|status| &status.budgets)
        .find(|hold| hold.channel == channel.name);
    let hold = is_paused
        .then(|| "paused; see desk status".into())
        .or(budget.map(ToString::to_string));
    let is_open = ledger
        .wake_of(&channel.name, &job.question, &job.member)?
        .is_some_and(|it| it.is_open());
    Ok(hold.filter(|_| is_open))
}

fn progress(
    cx: &Context<'_>,
    name: &ChannelName,
    ledger: &Ledger,
    round: &Round,
) -> Result<RoundState> {
    let is_answering = |wake: &Wake| {
        wake.session
            .as_ref()
            .is_some_and(|session| teams::is_answering(cx.home, session, name))
    };
    let working = members(round, |wake| wake.is_open() && is_answering(wake));
    let queued = members(round, |wake| {
        wake.is_awaited() && !working.contains(&wake.member)
    });
    if working.is_empty() && !round.has_note_due {
        let channel = cx.store.channel(name)?;
        let open = round.wakes.iter().filter(|wake| wake.is_open());
        let reasons: Result<Option<Vec<String>>> = open
            .map(|job| obstacle(cx, ledger, &channel, job))
            .collect();
        if let Some(why) = reasons?.and_then(|mut all| all.pop()) {
            let message = format!("the work of {} is held: {why}", Handle::list(&queued));
            return Err(Error::new(Kind::NoAnswer, message));
        }
    }
    // An agent's request may come from its work in another channel, which a token must not see.
    let mut permits = if matches!(cx.scope, Scope::Home) {
        cx.home.permits()?
    } else {
        Vec::new()
    };
    permits.retain(|permit| {
        round
            .wakes
            .iter()
            .any(|wake| wake.is_open() && wake.session.as_ref() == Some(&permit.agent))
    });
    Ok(RoundState::Working {
        working,
        queued,
        permits,
    })
}

fn members(round: &Round, test: impl Fn(&Wake) -> bool) -> Vec<Handle> {
    let mut handles: Vec<Handle> = round
        .wakes
        .iter()
        .filter(|wake| test(wake))
        .map(|wake| wake.member.clone())
        .collect();
    handles.sort();
    handles.dedup();
    handles
}

fn verdict(channel: &ChannelName, round: &Round) -> Result<()> {
    let failed = members(round, |wake| wake.failure.is_some());
    if !failed.is_empty() {
        let only_timeouts = round
            .wakes
            .iter()
            .filter_map(|wake| wake.failure)
            .all(|kind| kind == Kind::TimedOut);
        let kind = if only_timeouts {
            Kind::TimedOut
        } else {
            Kind::NoAnswer
        };
        let error = Error::new(
            kind,
            format!("no complete answer from {}", Handle::list(&failed)),
        );
        return Err(if round.posts.is_empty() {
            error.hint("the job was dropped; see: desk engine events")
        } else {
            error
        });
    }
    let is_asked = |wake: &Wake| !matches!(wake.state, WakeState::Held | WakeState::Dropped);
    let has_asked = round.wakes.iter().any(is_asked);
    // A team's round that has had its answers ends well at a relay limit.
    let is_relay = |limit: &Limit| {
        matches!(
            limit,
            Limit::Hops(_) | Limit::Answers(_) | Limit::PerAgent(_)
        )
    };
    let limit = round
        .wakes
        .iter()
        .filter_map(Wake::hold)
        .find(|limit| !(has_asked && is_relay(limit)));
    if let Some(limit) = limit {
        let held = Handle::list(&members(round, |wake| wake.hold().is_some()));
        return Err(Error::new(
            Kind::NoAnswer,
            format!("the work of {held} is held: {limit}"),
        )
        .hint(format!(
            "the operator goes on with: desk channels continue {channel}"
        )));
    }
    if has_asked {
        Ok(())
    } else {
        Err(Error::new(Kind::NoAnswer, "nobody was asked"))
    }
}
