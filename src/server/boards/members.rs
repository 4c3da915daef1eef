//! What the server sees of one channel's members, and so when a turn on a task counts as ended.
//!
//! | Member | Its turn has ended once |
//! |---|---|
//! | A headless agent | The ledger has closed its job, and it has no background work. `agents/turn_end.rs` decides when the agent's turn is over |
//! | A command | It has exited, whether it has succeeded or failed |
//! | A terminal | It has taken the prompt, and has then been idle for [`QUIET`], or for [`UNKNOWN_QUIET`] if desk does not know its program |
//! | An agent that has taken the task itself | It has been idle for that long |
//!
//! `member_status.rs` decides what idle means, and `board/turns.rs` what follows from an ended turn.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::endings;
use crate::Result;
use crate::board::turns::{PromptProgress, TurnProbe};
use crate::board::{AvailabilityProbe, Task, TaskPrompt};
use crate::member_status::Availability;
use crate::ops::session::survey::{MemberSurvey, shows_turns};
use crate::protocol::channel::limits::Limit;
use crate::protocol::hold::Hold;
use crate::protocol::session::presence::Presence;
use crate::protocol::session::queue::{ItemState, Pending, QueueState};
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{
    Channel, ChannelName, Conversation, Handle, Member, Session, SessionName, Via, text,
};
use crate::server::effects::Effects;
use crate::server::presence;
use crate::server::terminals::TerminalMonitor;
use crate::store::ledger::{Wake, WakeState};
use crate::store::{Home, Ledger};

/// A terminal may look idle for a moment as its turn begins, or between two steps.
const QUIET: Duration = Duration::from_secs(3);

/// A program that desk does not know may look idle while it works.
const UNKNOWN_QUIET: Duration = Duration::from_secs(15);

/// A prompt's note is posted just after its step, or may be on its way from another host. After this
/// long, it counts as missing.
const NOTE_TIMEOUT: SignedDuration = SignedDuration::from_secs(5);

/// Since when each session has been idle without moving its task. The key has the time of the task's
/// prompt, so that a new prompt starts the count again.
pub type IdleSince = HashMap<(SessionName, TaskId, Timestamp), Instant>;

/// The task of `channel` that this queue item is being run for, if there is one.
pub fn worked_on(
    ledger: &Ledger,
    channel: &ChannelName,
    pending: &Pending,
) -> Result<Option<TaskId>> {
    let item = &pending.record.item;
    if pending.state != ItemState::Sending || item.channel() != Some(channel) {
        return Ok(None);
    }
    ledger.worked_on_by(item)
}

pub struct LiveMembers<'a> {
    effects: &'a Effects,
    home: &'a Home,
    ledger: &'a Ledger,
    monitor: &'a TerminalMonitor,
    channel: &'a Channel,
    presence: Presence,
    /// What the scheduler's last run has left in `idle_since`.
    were_idle: IdleSince,
    held_requests: OnceCell<Vec<TaskId>>,
    /// The members whose worktrees desk keeps failing to prepare.
    pub broken_worktrees: Vec<Handle>,
    /// The sessions that are still idle, and since when.
    pub idle_since: RefCell<IdleSince>,
    /// A member on this host is going to finish or become idle with no help. A server that runs
    /// until it is idle must then stay.
    pub expects_progress: Cell<bool>,
}

impl TurnProbe for LiveMembers<'_> {
    fn progress(&self, task: &Task, member: &Member) -> Result<PromptProgress> {
        let Some(name) = member.wakes() else {
            return Ok(PromptProgress::Pending);
        };
        let Some(session) = self.home.session(name)? else {
            return Ok(PromptProgress::Pending);
        };
        let Some(prompt) = &task.prompt else {
            return Ok(self.progress_without_prompt(task, member, &session));
        };
        let place = task.place_of(prompt);
        let Some(wake) = self
            .ledger
            .wake_of(&self.channel.name, &place, &member.handle)?
        else {
            return self.progress_before_wake(task, prompt);
        };

        if wake.session.as_ref() != Some(name) {
            return Ok(PromptProgress::Lost("It has another session now.".into()));
        }
        if matches!(wake.held_by, Some(Limit::NoProgress(_))) {
            // The member is free for other requests while this one is held.
            if wake.state == WakeState::Held && task.state == TaskState::Working {
                return Ok(PromptProgress::Excused("Its request is held.".into()));
            }
            if wake.state == WakeState::Dropped {
                return Ok(PromptProgress::Unanswered("Its prompt was dropped.".into()));
            }
        }
        // Only a headless agent's job has an answer.
        if wake.answer.is_some() {
            return self.progress_of_job(&wake, &session);
        }
        for pending in self.effects.engine.task_notices(name) {
            if pending.record.item.message_id() == Some(&prompt.note) {
                return Ok(self.progress_while_queued(pending, &session));
            }
        }
        if wake.state != WakeState::Sent {
            return Ok(PromptProgress::Pending);
        }
        if session.via.is_terminal() {
            return self.progress_of_terminal(task, prompt, member, &session);
        }
        // A command's prompt counts as sent only once the command has exited.
        Ok(PromptProgress::Ended(String::new()))
    }
}

impl AvailabilityProbe for LiveMembers<'_> {
    fn availability(&self, member: &Member) -> Availability {
        let survey = MemberSurvey::new(self.home, self.ledger, &self.presence);
        let availability = match survey.availability(self.channel, member) {
            Ok(availability) => availability,
            Err(error) => {
                self.home.report(&error);
                let reason = error.one_line();
                Availability::NeedsPerson(Hold::Damaged { reason })
            }
        };
        if availability == Availability::Busy && member.away.is_none() {
            self.expects_progress.set(true);
        }
        availability
    }

    fn is_request_held(&self, first: TaskId) -> bool {
        let held = self.held_requests.get_or_init(|| {
            MemberSurvey::new(self.home, self.ledger, &self.presence)
                .held_requests(&self.channel.name)
        });
        held.contains(&first)
    }

    fn has_broken_worktree(&self, member: &Member) -> bool {
        self.broken_worktrees.contains(&member.handle)
    }

    fn is_winding_down(&self, id: TaskId) -> bool {
        for pending in self.presence.queues.iter().flat_map(|queue| &queue.items) {
            if worked_on(self.ledger, &self.channel.name, pending) == Ok(Some(id)) {
                self.expects_progress.set(true);
                return true;
            }
        }
        false
    }
}

impl<'a> LiveMembers<'a> {
    pub fn new(
        effects: &'a Effects,
        ledger: &'a Ledger,
        monitor: &'a TerminalMonitor,
        channel: &'a Channel,
        were_idle: IdleSince,
    ) -> Self {
        let sessions = channel.members.iter().filter_map(Member::wakes);
        Self {
            effects,
            home: &effects.worker.home,
            ledger,
            monitor,
            channel,
            presence: presence::of(effects, sessions, monitor.statuses()),
            were_idle,
            held_requests: OnceCell::new(),
            broken_worktrees: Vec::new(),
            idle_since: RefCell::default(),
            expects_progress: Cell::new(false),
        }
    }

    /// The member has taken the task itself, so there is no prompt to follow. Only a long idle time
    /// shows that its turn has ended.
    fn progress_without_prompt(
        &self,
        task: &Task,
        member: &Member,
        session: &Session,
    ) -> PromptProgress {
        // Any process may take a task under a command's name, and desk cannot watch that process.
        let is_command = matches!(session.via, Via::Exec { .. });
        if !is_command && self.has_stayed_idle(task, member, session) {
            return PromptProgress::Ended(String::new());
        }
        PromptProgress::Pending
    }

    /// The ledger has no wake-up for the prompt yet. The prompt is pending, unless its note is
    /// still missing after [`NOTE_TIMEOUT`].
    fn progress_before_wake(&self, task: &Task, prompt: &TaskPrompt) -> Result<PromptProgress> {
        if prompt.at.duration_until(Timestamp::now()).abs() <= NOTE_TIMEOUT {
            return Ok(PromptProgress::Pending);
        }
        let thread = Conversation::new(&self.channel.name, task.file());
        match self
            .effects
            .worker
            .parts
            .store
            .message(&thread, &prompt.note)?
        {
            Some(_) => Ok(PromptProgress::Pending),
            None => Ok(PromptProgress::Lost("The last note is missing.".into())),
        }
    }

    fn progress_of_job(&self, wake: &Wake, session: &Session) -> Result<PromptProgress> {
        let has_background_work = self.effects.worker.host.has_background_work(session);
        if wake.is_open() || wake.hold().is_some() || has_background_work {
            return Ok(PromptProgress::Pending);
        }
        if let Some(outcome) = self.ledger.outcome_of(wake)? {
            return Ok(outcome);
        }
        if wake.has_had_turn {
            return Ok(PromptProgress::Ended(String::new()));
        }
        Ok(PromptProgress::Ended("Its job was dropped.".into()))
    }

    /// A prompt that is still queued is pending, unless its command has failed. The engine would only
    /// run that command again and again.
    fn progress_while_queued(&self, pending: Pending, session: &Session) -> PromptProgress {
        if !matches!(session.via, Via::Exec { .. }) {
            return PromptProgress::Pending;
        }
        let queue = self.effects.engine.summary(&session.name);
        let failure = match pending.state {
            ItemState::SendFailed => pending.reason,
            ItemState::Queued if queue.state == QueueState::Retrying => queue.reason,
            _ => None,
        };
        match failure {
            Some(why) => PromptProgress::Ended(format!("It failed: {why}")),
            None => PromptProgress::Pending,
        }
    }

    fn progress_of_terminal(
        &self,
        task: &Task,
        prompt: &TaskPrompt,
        member: &Member,
        session: &Session,
    ) -> Result<PromptProgress> {
        // If the program does not show its turns, idleness is only a guess that the turn has ended.
        // That guess may bring a reminder. After the reminder it would cost the attempt, so it is
        // not trusted a second time.
        let is_doubtful = !shows_turns(session) && prompt.is_reminder;
        if is_doubtful || !self.has_stayed_idle(task, member, session) {
            return Ok(PromptProgress::Pending);
        }

        let failure = endings::failure_of_terminal(self.home, session, prompt.at)?;
        let error = text::excerpt(&failure.unwrap_or_default(), endings::MAX_QUOTED_CHARS);
        let Some(outage) = endings::outage_of_terminal(session, &error) else {
            return Ok(PromptProgress::Ended(error));
        };
        // This runs again and again until the task moves, but one turn must start only one back-off.
        if !self.ledger.has_outage_since(&outage, prompt.at) {
            self.ledger.note_outage(&outage, Timestamp::now())?;
        }
        Ok(endings::excused(&outage))
    }

    /// Whether the session has been idle for so long that its turn has surely ended.
    fn has_stayed_idle(&self, task: &Task, member: &Member, session: &Session) -> bool {
        let availability = self.availability(member);
        if !matches!(
            availability,
            Availability::Idle | Availability::BackingOff(_)
        ) {
            return false;
        }

        let key = (session.name.clone(), task.id, task.prompted_at());
        let since = if let Some(since) = self.were_idle.get(&key) {
            *since
        } else {
            // The last look at the terminal may be from before the prompt.
            self.monitor.look_again(&session.name);
            Instant::now()
        };
        self.idle_since.borrow_mut().insert(key, since);
        self.expects_progress.set(true);

        let quiet = if shows_turns(session) {
            QUIET
        } else {
            UNKNOWN_QUIET
        };
        since.elapsed() > quiet
    }
}
