//! Whether each member could take a task now. The server, the inbox and every listing ask here.

use jiff::{SignedDuration, Timestamp};

use crate::Result;
use crate::board::next::{PAUSED, Sight};
use crate::board::scheduler::Availability;
use crate::ops::Context;
use crate::ops::admin::budgets;
use crate::protocol::session::presence::{MemberState, Presence, TerminalStatus};
use crate::protocol::session::queue::{QueueState, QueueStatus};
use crate::protocol::{Channel, Member, Session, Via};
use crate::store::host::server_lock;
use crate::store::ledger::Day;
use crate::store::{Activity, Home, Ledger, Turns};

/// A terminal's program may be starting again.
const OFFLINE_GRACE: SignedDuration = SignedDuration::from_secs(3);

/// A dialog, a draft or a failed send is often gone before anyone would need to be told.
const PASSING: SignedDuration = SignedDuration::from_secs(30);

/// Whether desk can tell when a session's turn has ended. Only a program that it knows shows that.
pub fn shows_turns(session: &Session) -> bool {
    let is_known = |pane: &crate::protocol::Pane| {
        pane.hold && crate::programs::of_type(&session.kind).is_some()
    };
    !session.via.is_terminal() || session.via.pane().is_some_and(is_known)
}

fn lasting(
    since: Option<Timestamp>,
    reason: &Option<String>,
    state: impl ToString,
) -> Availability {
    if since.is_some_and(|since| since.duration_until(Timestamp::now()) < PASSING) {
        Availability::Busy
    } else {
        Availability::Hindered(reason.clone().unwrap_or(state.to_string()))
    }
}

fn of_terminal(seen: Option<&TerminalStatus>) -> Availability {
    let Some(TerminalStatus {
        doing,
        reason,
        since,
        ..
    }) = seen
    else {
        return Availability::Busy;
    };
    match doing {
        MemberState::Idle if reason.is_none() => Availability::Idle,
        MemberState::Working => Availability::Busy,
        MemberState::Offline if since.duration_until(Timestamp::now()) > OFFLINE_GRACE => {
            Availability::Gone(reason.clone().unwrap_or("its program has ended".into()))
        }
        _ => lasting(Some(*since), reason, doing),
    }
}

fn of_queue(queue: Option<&QueueStatus>) -> Availability {
    let Some(QueueStatus {
        state,
        queued,
        reason,
        since,
        ..
    }) = queue
    else {
        return Availability::Idle;
    };
    match state {
        QueueState::Paused => Availability::Hindered(PAUSED.into()),
        _ if *queued == 0 => Availability::Idle,
        QueueState::Ready | QueueState::Busy => Availability::Busy,
        _ => lasting(*since, reason, state),
    }
}

pub fn availability(
    home: &Home,
    ledger: &Ledger,
    channel: &Channel,
    member: &Member,
    presence: &Presence,
) -> Result<Availability> {
    if member.away.is_some() {
        return Ok(Availability::Busy);
    }
    let Some(session) = member
        .session
        .as_ref()
        .map(|name| home.session(name))
        .transpose()?
        .flatten()
    else {
        return Ok(Availability::Gone("it has no session".into()));
    };
    let name = &session.name;
    let queue = of_queue(
        presence
            .queues
            .iter()
            .find(|status| status.session_id == *name),
    );
    let own = match &session.via {
        Via::Exec { .. } => Availability::Idle,
        Via::Acp(agent) => {
            if let Some(Activity::Answering(_)) = Turns::find(home, &agent.id)?
                .map(|it| it.activity())
                .transpose()?
            {
                Availability::Busy
            } else {
                let hold =
                    ledger.budget_hold(name, channel, budgets::of_home(home), Day::today())?;
                hold.map_or(Availability::Idle, |hold| {
                    Availability::Hindered(hold.to_string())
                })
            }
        }
        _ => of_terminal(presence.terminals.iter().find(|seen| seen.session == *name)),
    };
    let rest = ledger
        .outage_of(&session, Timestamp::now())?
        .map(Availability::Resting);
    Ok(own.max(queue).max(rest.unwrap_or(Availability::Idle)))
}

fn is_served(home: &Home) -> bool {
    // A sandbox may hide the server's files.
    server_lock::is_taken(home) != Ok(false)
}

/// What is known without asking the server.
pub fn quick(home: &Home) -> Sight {
    Sight {
        is_served: is_served(home),
        ..Sight::default()
    }
}

pub fn given(home: &Home, ledger: &Ledger, channel: &Channel, presence: &Presence) -> Sight {
    let mut sight = quick(home);
    for member in &channel.members {
        let Some(name) = member.wakes() else { continue };
        let found = availability(home, ledger, channel, member, presence);
        let found = found.unwrap_or_else(|error| Availability::Hindered(error.one_line()));
        sight.members.insert(member.handle.clone(), found);
        if home
            .session(name)
            .ok()
            .flatten()
            .is_some_and(|session| !shows_turns(&session))
        {
            sight.unwatched.insert(member.handle.clone());
        }
    }
    sight
}

/// Asks the server, if the channel has a session that it could know of.
pub fn of(cx: &Context<'_>, channel: &Channel) -> Sight {
    let has_sessions = channel
        .members
        .iter()
        .any(|member| member.wakes().is_some());
    match has_sessions.then(|| cx.server.presence()) {
        Some(Ok(presence)) => given(cx.home, &cx.ledger_or_empty(), channel, &presence),
        _ => quick(cx.home),
    }
}
