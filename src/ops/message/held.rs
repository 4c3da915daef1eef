//! Finds out whether a limit holds a message, for its author and for a script that waits for it.
//!
//! A channel's limits stop agents from waking each other without end. The server applies them as it
//! takes a message in, which is after the post has landed. So a command that wants to know the
//! result waits for the server's entry in the ledger.

use std::collections::BTreeSet;

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::addressees::Addressees;
use crate::Result;
use crate::ops::context::Context;
use crate::protocol::api::wire::Posted;
use crate::protocol::{Channel, ChannelName, Conversation, Entry, Handle, Member, Place, text};
use crate::routing::limits::RoundCounts;
use crate::store::host::server_lock;
use crate::store::ledger::{AuthorTriggers, Wake, WakeState};
use crate::store::{EngineFiles, Ledger};

/// A server takes a message in within milliseconds, unless it has been stopped.
const DECISION_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

fn is_server_running(cx: &Context<'_>) -> bool {
    server_lock::is_taken(cx.home) == Ok(true)
}

/// Whether a message can wake this member: it has a session, or it has used `wait`. The posts of
/// such a member can continue a round. Those of people and of cron jobs always start a new one.
pub fn can_be_woken(cx: &Context<'_>, channel: &Channel, member: &Member) -> bool {
    let files = EngineFiles::new(cx.home.clone());
    let waits = || files.wait_record(&channel.name, &member.handle).is_some();
    member.is_agent() && (member.has_session() || waits() || files.taken(member).is_some())
}

/// Whether a post for `count` members is near enough to a limit that it may be held. The ledger is
/// opened only for an author that can be woken, while a server is running.
pub fn may_be_held(cx: &Context<'_>, channel: &Channel, author: &Member, count: usize) -> bool {
    let count = u32::try_from(count).unwrap_or(u32::MAX);
    if count == 0 {
        return false;
    }
    // These are the counts as the last recipient is reached, if the post starts a new round.
    let opening = RoundCounts {
        answers: count - 1,
        is_opening: true,
        ..RoundCounts::default()
    };
    let may_reach_limit = opening.limit(channel).is_some() || can_be_woken(cx, channel, author);
    if !may_reach_limit || !is_server_running(cx) {
        return false;
    }

    let prompts = AuthorTriggers {
        waited: EngineFiles::new(cx.home.clone()).taken(author),
        ..AuthorTriggers::default()
    };
    let Ok(ledger) = cx.ledger() else {
        return false;
    };
    ledger.may_hold(channel, author, &prompts, count) == Ok(true)
}

/// Whether `wait` must skip this message in the ordinary run of unread ones, because a limit has
/// held it for this member.
///
/// If the operator continues the round, a session gets a notice of the message. A script gets it
/// from `wait` by another path, so it stays withheld here.
pub fn was_withheld(addressees: &Addressees<'_>, entry: &Entry, member: &Member) -> Result<bool> {
    if !member.is_agent() {
        return Ok(false);
    }
    let channel = &entry.conversation.channel;
    let ledger = addressees.ledger();
    let Some(wake) = ledger.wake_of(channel, &entry.place(), &member.handle)? else {
        return Ok(false);
    };
    let was_held_for_script = wake.held_by.is_some() && wake.session.is_none();
    Ok(matches!(wake.state, WakeState::Held | WakeState::Dropped) || was_held_for_script)
}

/// Waits until a running server has decided on a message. Returns false if it takes too long.
pub fn await_decision(
    cx: &Context<'_>,
    ledger: &Ledger,
    at: &Conversation,
    place: &Place,
) -> Result<bool> {
    let started = Instant::now();
    while !ledger.has_post(&at.channel, place)?
        && is_server_running(cx)
        && cx.store.has_unseen(at)?
    {
        if started.elapsed() > DECISION_TIMEOUT {
            return Ok(false);
        }
        sleep(POLL_INTERVAL);
    }
    Ok(true)
}

fn held_wakes(cx: &Context<'_>, at: &Conversation, place: &Place) -> Result<Vec<Wake>> {
    let ledger = cx.ledger()?;
    await_decision(cx, &ledger, at, place)?;
    let mut wakes = ledger.wakes_of(&at.channel, place)?;
    wakes.retain(|wake| wake.hold().is_some());
    Ok(wakes)
}

/// If a limit holds the post, moves those members from `posted.wakes` to `posted.held`, and adds a
/// warning for the author.
pub fn warn(cx: &Context<'_>, at: &Conversation, posted: &mut Posted) {
    if !posted.may_be_held {
        return;
    }
    // The post has landed, so nothing here may look like a reason to send it again.
    let Ok(wakes) = held_wakes(cx, at, &Place::new(&at.file, &posted.id)) else {
        return;
    };
    let Some(limit) = wakes.first().and_then(Wake::hold) else {
        return;
    };

    posted.held = wakes.into_iter().map(|wake| wake.member).collect();
    posted.wakes.retain(|handle| !posted.held.contains(handle));
    posted.warnings.push(format!(
        "this is posted, but held for {}, because {limit}. Do not post it again: the operator goes \
         on with desk channels continue {}",
        Handle::list(&posted.held),
        at.channel
    ));
}

/// Tells the author of an urgent post which of its recipients are paused, and so do not get it yet.
pub fn warn_of_pauses(cx: &Context<'_>, channel: &ChannelName, posted: &mut Posted) {
    let pauses = EngineFiles::new(cx.home.clone())
        .pauses()
        .unwrap_or_default();
    let Ok(channel) = cx.store.channel(channel) else {
        return;
    };
    let paused: BTreeSet<_> = pauses.into_iter().map(|pause| pause.session_id).collect();
    for session in paused {
        if let Some(member) = channel.member_of_session(&session)
            && posted.wakes.contains(&member.handle)
        {
            let handle = &member.handle;
            let name = text::shell_word(session.as_str());
            posted.warnings.push(format!(
                "@{handle} is paused, and gets this after: desk resume {name}"
            ));
        }
    }
}
