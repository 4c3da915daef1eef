//! What the server sees of one channel's members, for its board's chores.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::endings;
use crate::Result;
use crate::agents::AgentError;
use crate::board::scheduler::{Availability, MemberProbe, PromptProgress};
use crate::board::{Task, TaskPrompt};
use crate::ops::task::availability;
use crate::protocol::session::presence::Presence;
use crate::protocol::session::queue::{ItemState, Pending, QueueState};
use crate::protocol::team::task::TaskId;
use crate::protocol::{
    Channel, ChannelName, Conversation, Member, Session, SessionName, Via, text,
};
use crate::server::effects::Effects;
use crate::server::jobs::Worker;
use crate::server::terminals::TerminalMonitor;
use crate::store::Ledger;
use crate::store::ledger::{Culprit, Outage, Wake, WakeState};

/// A terminal may look idle for a moment as its turn begins, or between two steps.
const QUIET: Duration = Duration::from_secs(3);

/// A program that desk does not know may look idle while it works.
const UNKNOWN_QUIET: Duration = Duration::from_secs(15);

/// A cue's note is posted just after its event, or may be on its way from another host.
const NOTE_PATIENCE: SignedDuration = SignedDuration::from_secs(5);

/// Since when each session has been idle with a task unmoved. The time is that of the task's cue.
pub type IdleSince = HashMap<(SessionName, TaskId, Timestamp), Instant>;

/// The task of `channel` that a job or a command is at work on, if this record's send is such work.
pub fn worked_on(
    ledger: &Ledger,
    channel: &ChannelName,
    pending: &Pending,
) -> Result<Option<TaskId>> {
    let item = &pending.record.item;
    let is_under_way = pending.state == ItemState::Sending && item.channel() == Some(channel);
    if is_under_way {
        ledger.worked_on_by(item)
    } else {
        Ok(None)
    }
}

pub struct LiveMembers<'a> {
    effects: &'a Effects,
    ledger: &'a Ledger,
    lookout: &'a TerminalMonitor,
    channel: &'a Channel,
    presence: Presence,
    earlier_lulls: IdleSince,
    /// The lulls that go on.
    pub lulls: RefCell<IdleSince>,
    /// A session of this host is to get on with something by itself.
    pub is_expecting: Cell<bool>,
}

impl<'a> LiveMembers<'a> {
    pub fn new(
        effects: &'a Effects,
        ledger: &'a Ledger,
        lookout: &'a TerminalMonitor,
        channel: &'a Channel,
        earlier_lulls: IdleSince,
    ) -> Self {
        let sessions = channel.members.iter().filter_map(Member::wakes);
        let queues = sessions
            .map(|session| effects.engine.summary(session))
            .collect();
        let presence = Presence {
            queues,
            terminals: lookout.sightings(),
        };
        let (lulls, is_expecting) = Default::default();
        Self {
            effects,
            ledger,
            lookout,
            channel,
            presence,
            earlier_lulls,
            lulls,
            is_expecting,
        }
    }

    /// Whether a session has been seen idle for long enough that its turn has surely ended.
    fn is_at_rest(&self, task: &Task, member: &Member, session: &Session) -> bool {
        if !matches!(
            self.availability(member),
            Availability::Idle | Availability::Resting(_)
        ) {
            return false;
        }
        let key = (
            session.name.clone(),
            task.id,
            task.cue.as_ref().map_or(task.since, |cue| cue.at),
        );
        let since = self.earlier_lulls.get(&key).copied().unwrap_or_else(|| {
            // The last sighting may be from before the prompt.
            self.lookout.look_again(&session.name);
            Instant::now()
        });
        self.lulls.borrow_mut().insert(key, since);
        self.is_expecting.set(true);
        since.elapsed()
            > if availability::shows_turns(session) {
                QUIET
            } else {
                UNKNOWN_QUIET
            }
    }

    fn of_terminal(
        &self,
        task: &Task,
        member: &Member,
        session: &Session,
    ) -> Result<PromptProgress> {
        // Where the end of a turn is a guess, the guess may bring a reminder, but costs no attempt.
        let is_doubtful =
            !availability::shows_turns(session) && task.cue.iter().any(|cue| cue.is_reminder);
        if is_doubtful || !self.is_at_rest(task, member, session) {
            return Ok(PromptProgress::Pending);
        }
        let since = task.cue.as_ref().map_or(task.since, |cue| cue.at);
        let failure = endings::failure_of_terminal(&self.effects.worker.home, session, since)?;
        let error = text::excerpt(&failure.unwrap_or_default(), endings::MAX_QUOTED_CHARS);
        if !AgentError::saying(&error).is_outage() {
            return Ok(PromptProgress::Ended(error));
        }
        let reason = format!("the turn of {} has ended with: {error}", session.name);
        let outage = Outage::new(
            Culprit::Provider(session.kind.clone()),
            &session.name,
            &reason,
        );
        // A turn is looked at until its task moves, and must start only one rest.
        if task
            .cue
            .iter()
            .all(|cue| !self.ledger.has_outage_since(&outage, cue.at))
        {
            self.ledger.note_outage(&outage, Timestamp::now())?;
        }
        Ok(endings::excused(&outage))
    }

    fn of_job(&self, wake: &Wake, session: &Session) -> Result<PromptProgress> {
        if wake.is_open()
            || wake.hold().is_some()
            || self.effects.worker.host.has_background_work(session)
        {
            return Ok(PromptProgress::Pending);
        }
        let unknown = || {
            PromptProgress::Ended(
                if wake.was_asked {
                    ""
                } else {
                    "Its job was dropped."
                }
                .into(),
            )
        };
        Ok(self.ledger.outcome_of(wake)?.unwrap_or_else(unknown))
    }

    /// A command that fails has had its turn. The engine would only run it again and again.
    fn of_queued(
        &self,
        Pending { state, reason, .. }: Pending,
        session: &Session,
    ) -> PromptProgress {
        let status = self.effects.engine.summary(&session.name);
        let failure = match state {
            ItemState::SendFailed => reason,
            ItemState::Queued if status.state == QueueState::Retrying => status.reason,
            _ => None,
        };
        let is_command = matches!(session.via, Via::Exec { .. });
        failure
            .filter(|_| is_command)
            .map_or(PromptProgress::Pending, |why| {
                PromptProgress::Ended(format!("It failed: {why}"))
            })
    }
}

impl MemberProbe for LiveMembers<'_> {
    fn is_winding_down(&self, id: TaskId) -> bool {
        let mut items = self.presence.queues.iter().flat_map(|queue| &queue.items);
        let is_under_way = items
            .any(|pending| worked_on(self.ledger, &self.channel.name, pending) == Ok(Some(id)));
        self.is_expecting
            .set(self.is_expecting.get() || is_under_way);
        is_under_way
    }

    fn availability(&self, member: &Member) -> Availability {
        let Worker { home, host, .. } = &self.effects.worker;
        let found =
            availability::availability(home, self.ledger, self.channel, member, &self.presence);
        let mut found = home
            .or_report(found)
            .unwrap_or(Availability::Hindered(String::new()));
        let session = || home.session(member.session.as_ref()?).ok()?;
        if found == Availability::Idle
            && session().is_some_and(|session| host.has_background_work(&session))
        {
            found = Availability::Busy;
        }
        self.is_expecting
            .set(self.is_expecting.get() || (found == Availability::Busy && member.away.is_none()));
        found
    }

    fn turn(
        &self,
        task: &Task,
        cue: Option<&TaskPrompt>,
        member: &Member,
    ) -> Result<PromptProgress> {
        let Worker { home, parts, .. } = &self.effects.worker;
        let Some(session) = member
            .wakes()
            .map(|name| home.session(name))
            .transpose()?
            .flatten()
        else {
            return Ok(PromptProgress::Pending);
        };
        let Some(cue) = cue else {
            // What takes a task under a command's name may be any process, which desk cannot watch.
            let has_ended =
                !matches!(session.via, Via::Exec { .. }) && self.is_at_rest(task, member, &session);
            return Ok(if has_ended {
                PromptProgress::Ended(String::new())
            } else {
                PromptProgress::Pending
            });
        };
        let name = &self.channel.name;
        let place = task.place_of(cue);
        let Some(wake) = self.ledger.wake_of(name, &place, &member.handle)? else {
            let is_missing = cue.at.duration_until(Timestamp::now()).abs() > NOTE_PATIENCE
                && parts
                    .store
                    .message(&Conversation::new(name, place.file), &place.id)?
                    .is_none();
            return Ok(if is_missing {
                PromptProgress::Lost("The last note is missing.".into())
            } else {
                PromptProgress::Pending
            });
        };
        let mut queued = self.effects.engine.task_notices(&session.name);
        if wake.session.as_ref() != Some(&session.name) {
            Ok(PromptProgress::Lost("It has another session now.".into()))
        } else if wake.answer.is_some() {
            self.of_job(&wake, &session)
        } else if let Some(pending) =
            queued.find(|it| it.record.item.message_id() == Some(&cue.note))
        {
            Ok(self.of_queued(pending, &session))
        } else if wake.state != WakeState::Sent {
            Ok(PromptProgress::Pending)
        } else if session.via.is_terminal() {
            self.of_terminal(task, member, &session)
        } else {
            Ok(PromptProgress::Ended(String::new()))
        }
    }
}
