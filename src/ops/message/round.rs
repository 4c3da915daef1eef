//! How the round that a post has set off is going.

use serde::{Deserialize, Serialize};

use crate::error::Kind;
use crate::ops::channel::teams;
use crate::ops::context::{Context, Scope};
use crate::ops::operation::Operation;
use crate::platform::clock;
use crate::protocol::turn::Permit;
use crate::protocol::{ChannelName, Conversation, Entry, Handle, Member};
use crate::routing::ledger::{Ledger, Place, Round, Wake};
use crate::store::EngineFiles;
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
            && self.wakes.iter().filter_map(|handle| channel.member(handle)).any(is_agent))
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
        let ledger = cx.home.ledger(&self.channel)?;
        // A terminal that was woken in a round posts into it, and sees the rest.
        let Some(round) = ledger.round_of(&self.opener).map(|round| round.since(&self.opener))
        else {
            return Ok(RoundState::Unknown);
        };
        let is_posted = |place: &&Place| ledger.due_notes.iter().all(|note| note.place != **place);
        let find = |place: &Place| {
            cx.store.message(&Conversation::new(&self.channel, place.file.clone()), &place.id)
        };
        let new = round.posts.iter().skip(self.shown).take_while(is_posted);
        let entries: Vec<_> = new.map(find).collect::<Result<_>>()?;
        if !entries.is_empty() {
            return Ok(RoundState::Posted { entries });
        }
        let is_over = !round.is_open() && (round.cut.is_none() || round.is_noted);
        if is_over && self.shown >= round.posts.len() {
            return verdict(&round).map(|()| RoundState::Over);
        }
        progress(cx, &self.channel, &ledger, &round)
    }
}

fn progress(
    cx: &Context<'_>,
    name: &ChannelName,
    ledger: &Ledger,
    round: &Round,
) -> Result<RoundState> {
    let channel = cx.store.channel(name)?;
    let working =
        members(round, |wake| wake.is_open && teams::is_answering(cx.home, &wake.session, name));
    let queued = members(round, |wake| wake.is_open && !working.contains(&wake.member));
    if working.is_empty() && !queued.is_empty() && ledger.due_notes.is_empty() {
        let pauses = EngineFiles::new(cx.home.clone()).pauses()?;
        let is_paused = |wake: &Wake| pauses.iter().any(|pause| pause.session_id == wake.session);
        let all_paused = round.wakes.iter().filter(|wake| wake.is_open).all(is_paused);
        let hold =
            ledger.hold(&channel.limits, clock::local_time().date()).map(|hold| hold.reason(name));
        if let Some(why) = hold.or(all_paused.then(|| "paused; see desk engine status".into())) {
            let message = format!("the work of {} is held: {why}", Handle::list(&queued));
            return Err(Error::new(Kind::NoAnswer, message));
        }
    }
    // An agent's request may come from its work in another channel, which a token must not see.
    let mut permits = if matches!(cx.scope, Scope::Home) { cx.home.permits()? } else { Vec::new() };
    permits.retain(|permit| {
        round.wakes.iter().any(|wake| wake.is_open && wake.session == permit.agent)
    });
    Ok(RoundState::Working { working, queued, permits })
}

fn members(round: &Round, test: impl Fn(&Wake) -> bool) -> Vec<Handle> {
    let mut handles: Vec<Handle> =
        round.wakes.iter().filter(|wake| test(wake)).map(|wake| wake.member.clone()).collect();
    handles.sort();
    handles.dedup();
    handles
}

fn verdict(round: &Round) -> Result<()> {
    let failed = members(round, |wake| wake.failure.is_some());
    if !failed.is_empty() {
        let only_timeouts =
            round.wakes.iter().filter_map(|wake| wake.failure).all(|kind| kind == Kind::TimedOut);
        let kind = if only_timeouts { Kind::TimedOut } else { Kind::NoAnswer };
        let error = Error::new(kind, format!("no complete answer from {}", Handle::list(&failed)));
        return Err(if round.posts.is_empty() {
            error.hint("the job was dropped; see: desk engine events")
        } else {
            error
        });
    }
    if round.wakes.is_empty() {
        return Err(Error::new(
            Kind::NoAnswer,
            "nobody was asked: the round is at its relay limit",
        )
        .hint("a post by the operator starts a new one"));
    }
    Ok(())
}
