//! Finds out whether a limit holds a message, for its author and for a script that waits for it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Result;
use crate::ops::context::Context;
use crate::protocol::api::wire::Posted;
use crate::protocol::session::queue::Pause;
use crate::protocol::{Channel, Conversation, Handle, Member, Place};
use crate::protocol::{ChannelName, text};
use crate::routing::limits::RoundCounts;
use crate::store::host::server_lock;
use crate::store::ledger::Prompts;
use crate::store::{EngineFiles, Ledger};

/// A server takes a message in within milliseconds, unless it has been stopped.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(1);

fn is_served(cx: &Context<'_>) -> bool {
    server_lock::is_taken(cx.home) == Ok(true)
}

/// Whether a member's posts can continue a round. Those of people and of cron jobs start one.
pub fn can_be_woken(cx: &Context<'_>, channel: &Channel, member: &Member) -> bool {
    let files = EngineFiles::new(cx.home.clone());
    let waits = || files.wait_record(&channel.name, &member.handle).is_some();
    member.is_agent() && (member.has_session() || waits() || files.taken(member).is_some())
}

/// Whether a post for `count` members is near enough to a limit that it may be held. The ledger is
/// opened only for an author that can be woken, while a server is running.
pub fn is_likely(cx: &Context<'_>, channel: &Channel, author: &Member, count: usize) -> bool {
    let count = u32::try_from(count).unwrap_or(u32::MAX);
    let opening = RoundCounts {
        answers: count.saturating_sub(1),
        is_opening: true,
        ..RoundCounts::default()
    };
    if count == 0
        || !(opening.limit(channel).is_some() || can_be_woken(cx, channel, author))
        || !is_served(cx)
    {
        return false;
    }
    let waited = EngineFiles::new(cx.home.clone()).taken(author);
    let prompts = Prompts {
        waited,
        ..Prompts::default()
    };
    cx.ledger()
        .and_then(|ledger| ledger.may_hold(channel, author, &prompts, count))
        == Ok(true)
}

/// Waits until a running server has decided on a message. Returns false if it takes too long.
pub fn await_decision(
    cx: &Context<'_>,
    ledger: &Ledger,
    at: &Conversation,
    place: &Place,
) -> Result<bool> {
    let started = Instant::now();
    while !ledger.has_post(&at.channel, place)? && is_served(cx) && cx.store.has_unseen(at)? {
        if started.elapsed() > PATIENCE {
            return Ok(false);
        }
        sleep(POLL);
    }
    Ok(true)
}

/// Tells the author of a post for whom it is held.
pub fn warn(cx: &Context<'_>, at: &Conversation, posted: &mut Posted) {
    let place = Place::new(&at.file, &posted.id);
    let decided = || {
        let ledger = cx.ledger()?;
        await_decision(cx, &ledger, at, &place)?;
        ledger.wakes_of(&at.channel, &place)
    };
    // The post has landed, so nothing here may look like a reason to send it again.
    let Some(Ok(mut wakes)) = posted.may_be_held.then(decided) else {
        return;
    };
    wakes.retain(|wake| wake.hold().is_some());
    let Some(limit) = wakes.first().and_then(|wake| wake.hold()) else {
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
    for Pause { session_id, .. } in pauses {
        let member = channel.member_of_session(&session_id);
        if let Some(Member { handle, .. }) = member.filter(|it| posted.wakes.contains(&it.handle)) {
            let name = text::shell_word(session_id.as_str());
            posted.warnings.push(format!(
                "@{handle} is paused, and gets this after: desk resume {name}"
            ));
        }
    }
}
