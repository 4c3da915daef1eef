//! Decides whether a member is idle, at work or held.
//!
//! [`member_status`] is the only rule for that. The server asks it before it hands out a task, and
//! `desk status`, `desk doctor`, the inbox and the chat show its answer. It does no I/O:
//! `ops/session/survey.rs` gathers the facts.

use jiff::{SignedDuration, Timestamp};

use crate::protocol::ChannelName;
use crate::protocol::agent::turn::Permit;
use crate::protocol::hold::Hold;
use crate::protocol::session::presence::{MemberState, TerminalStatus};
use crate::protocol::session::queue::{Item, QueueState, QueueStatus};

/// A terminal whose program has ended may be starting it again for this long.
const RESTART_GRACE: SignedDuration = SignedDuration::from_secs(3);

/// A dialog, a draft or a failed send often clears by itself within this time.
const TRANSIENT_GRACE: SignedDuration = SignedDuration::from_secs(30);

/// All that is known of one session.
pub struct MemberFacts<'a> {
    pub program: ProgramFacts<'a>,
    pub queue: Option<&'a QueueStatus>,
    /// The limits, budgets and outages that the ledger has for it.
    pub ledger_holds: Vec<ActiveHold>,
}

/// What the session's own program is doing.
pub enum ProgramFacts<'a> {
    /// With `None`, nobody has looked at the terminal.
    Terminal(Option<&'a TerminalStatus>),
    Headless {
        turn: Option<TurnFacts>,
        has_background_work: bool,
    },
    /// A command runs only while the server delivers a prompt to it.
    Command,
}

/// The turn that a headless agent is in.
pub struct TurnFacts {
    /// With none, someone has asked the agent directly.
    pub channel: Option<ChannelName>,
    pub since: Option<Timestamp>,
    /// The request for permission that the turn waits on.
    pub permit: Option<Permit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActiveHold {
    pub hold: Hold,
    pub since: Option<Timestamp>,
}

/// What a member is at work on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    /// A headless agent is in a turn, which `item` has started if the server is running it.
    Turn {
        channel: Option<ChannelName>,
        item: Option<Item>,
        since: Option<Timestamp>,
    },
    /// The server is running a command, or is starting a headless agent's turn.
    Delivery {
        item: Item,
        since: Option<Timestamp>,
    },
    /// A headless agent has left a job running, and goes on when that ends.
    Background,
    /// A terminal is in a turn. `typed_at` is when a person last typed a prompt into it.
    Terminal {
        since: Timestamp,
        typed_at: Option<Timestamp>,
    },
    /// A terminal's program is starting.
    Starting { reason: String, since: Timestamp },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberStatus {
    pub work: Option<Work>,
    pub holds: Vec<ActiveHold>,
    /// A prompt is queued for it, and nothing stands in the way.
    pub has_prompt_coming: bool,
    pub idle_since: Option<Timestamp>,
}

/// Whether a member can be handed a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Availability {
    Idle,
    /// It will become idle with no help, or another host looks after it.
    Busy,
    /// Its provider fails for now, for this reason, and is tried again later.
    BackingOff(String),
    /// It stays unavailable until a person acts.
    NeedsPerson(Hold),
    /// Its session has ended, for this reason.
    Gone(String),
}

pub fn member_status(facts: MemberFacts<'_>) -> MemberStatus {
    let mut status = MemberStatus {
        idle_since: facts.queue.and_then(|queue| queue.last_delivery_at),
        ..MemberStatus::default()
    };
    let is_command = matches!(facts.program, ProgramFacts::Command);

    match facts.program {
        ProgramFacts::Terminal(None) => status.hold(Hold::Unseen, None),
        ProgramFacts::Terminal(Some(terminal)) => status.add_terminal(terminal),
        ProgramFacts::Headless {
            turn: Some(turn), ..
        } => status.add_turn(turn, facts.queue),
        ProgramFacts::Headless {
            has_background_work: true,
            ..
        } => status.work = delivery(facts.queue).or(Some(Work::Background)),
        ProgramFacts::Headless { .. } | ProgramFacts::Command => {
            status.work = delivery(facts.queue);
        }
    }

    if let Some(queue) = facts.queue {
        let holds = queue_holds(queue);
        status.has_prompt_coming = queue.queued > 0 && holds.is_empty();
        for ActiveHold { hold, since } in holds {
            status.hold(hold, since);
        }
        // A terminal or an agent can still be used directly, but only a server runs a command.
        if queue.is_unserved && is_command {
            status.hold(Hold::NoServer, queue.since);
        }
    }

    for ActiveHold { hold, since } in facts.ledger_holds {
        status.hold(hold, since);
    }
    status
}

/// What keeps a terminal from taking a prompt, other than its own work.
pub fn terminal_hold(terminal: &TerminalStatus) -> Option<Hold> {
    let reason = terminal.reason.clone()?;
    match terminal.state {
        MemberState::Working => None,
        MemberState::Idle => Some(Hold::InUse { reason }),
        MemberState::NeedsYou => Some(Hold::Dialog { reason }),
        MemberState::Held | MemberState::Paused => Some(Hold::NotAccepting { reason }),
        MemberState::Offline => Some(Hold::Ended { reason }),
    }
}

/// What keeps a session's queue from moving. The hold that gives the queue its state comes first.
pub fn queue_holds(queue: &QueueStatus) -> Vec<ActiveHold> {
    let mut holds = Vec::new();
    for pause in &queue.pauses {
        holds.push(ActiveHold {
            hold: pause.into(),
            since: Some(pause.paused_at),
        });
    }
    if let Some(hold) = delivery_hold(queue) {
        holds.push(ActiveHold {
            hold,
            since: queue.since,
        });
    }
    for budget in &queue.budgets {
        holds.push(ActiveHold {
            hold: Hold::Budget(budget.clone()),
            since: None,
        });
    }
    holds
}

/// Why the prompts that are queued have not been delivered, unless a pause, a limit or a budget
/// explains that.
fn delivery_hold(queue: &QueueStatus) -> Option<Hold> {
    if queue.queued == 0 {
        return None;
    }
    if queue.is_unserved {
        return Some(Hold::NoServer);
    }
    let reason = queue.reason.clone().unwrap_or(queue.state.to_string());
    match queue.state {
        QueueState::Retrying => Some(Hold::Retrying { reason }),
        QueueState::SendFailed => Some(Hold::SendFailed { reason }),
        QueueState::Stuck => Some(Hold::Stuck { reason }),
        QueueState::Offline => Some(Hold::Unreachable { reason }),
        QueueState::Booting => Some(Hold::Starting { reason }),
        // Only a send that was turned away has a time. A limit or a budget has none.
        QueueState::Held if queue.since.is_some() => Some(Hold::NotAccepting { reason }),
        QueueState::Held
        | QueueState::Paused
        | QueueState::Ready
        | QueueState::Busy
        | QueueState::EmptyCapture
        | QueueState::Unobservable => None,
    }
}

/// What the server is delivering at this moment.
fn delivery(queue: Option<&QueueStatus>) -> Option<Work> {
    let queue = queue?;
    let item = queue.item_being_sent()?.clone();
    let since = match queue.state {
        QueueState::Busy => queue.since,
        _ => None,
    };
    Some(Work::Delivery { item, since })
}

impl MemberStatus {
    fn hold(&mut self, hold: Hold, since: Option<Timestamp>) {
        if !self.holds.iter().any(|known| known.hold == hold) {
            self.holds.push(ActiveHold { hold, since });
        }
    }

    fn add_turn(&mut self, turn: TurnFacts, queue: Option<&QueueStatus>) {
        if let Some(permit) = turn.permit {
            self.hold(Hold::Permission(permit), turn.since);
        }
        self.work = Some(Work::Turn {
            channel: turn.channel,
            item: queue.and_then(QueueStatus::item_being_sent).cloned(),
            since: turn.since,
        });
    }

    fn add_terminal(&mut self, terminal: &TerminalStatus) {
        let since = terminal.since;
        if let Some(hold) = terminal_hold(terminal) {
            self.hold(hold, Some(since));
        } else if let Some(reason) = terminal.reason.clone() {
            self.work = Some(Work::Starting { reason, since });
        } else if terminal.state == MemberState::Working {
            let typed_at = terminal.typed_at;
            self.work = Some(Work::Terminal { since, typed_at });
        } else {
            self.idle_since = Some(since);
        }
    }

    /// The one word that `desk status` shows.
    pub fn state(&self) -> MemberState {
        match self.shown_hold() {
            Some(active) => shown_state(&active.hold),
            None if self.work.is_some() => MemberState::Working,
            None => MemberState::Idle,
        }
    }

    /// The hold that gives the member its state. `None` if its work does, or if it has no hold.
    pub fn shown_hold(&self) -> Option<&ActiveHold> {
        let foremost = self
            .holds
            .iter()
            .min_by_key(|active| shown_state(&active.hold))?;
        let is_behind_work =
            self.work.is_some() && shown_state(&foremost.hold) >= MemberState::Working;
        if is_behind_work { None } else { Some(foremost) }
    }

    pub fn is_busy(&self) -> bool {
        self.work.is_some() || self.has_prompt_coming
    }

    /// Whether it is doing nothing, and nothing at all is in its way.
    pub fn is_at_rest(&self) -> bool {
        !self.is_busy() && self.holds.is_empty()
    }

    /// A member is idle if it is not busy, and no hold keeps tasks from it.
    pub fn availability(&self, now: Timestamp) -> Availability {
        let mut worst = if self.is_busy() {
            Availability::Busy
        } else {
            Availability::Idle
        };
        for active in &self.holds {
            // A budget holds only the next turn.
            if self.work.is_some() && matches!(active.hold, Hold::Budget(_)) {
                continue;
            }
            let availability = availability_under(active, now);
            if availability.severity() > worst.severity() {
                worst = availability;
            }
        }
        worst
    }
}

fn shown_state(hold: &Hold) -> MemberState {
    match hold {
        Hold::Paused { .. } | Hold::TeamDown => MemberState::Paused,
        Hold::Permission(_)
        | Hold::Dialog { .. }
        | Hold::Retrying { .. }
        | Hold::SendFailed { .. }
        | Hold::Stuck { .. }
        | Hold::Damaged { .. } => MemberState::NeedsYou,
        Hold::Starting { .. } => MemberState::Working,
        Hold::Limit { .. }
        | Hold::Budget(_)
        | Hold::Outage { .. }
        | Hold::NotAccepting { .. }
        | Hold::RedTarget { .. }
        | Hold::Workspace { .. } => MemberState::Held,
        Hold::NoServer | Hold::Unreachable { .. } | Hold::Ended { .. } | Hold::Unseen => {
            MemberState::Offline
        }
        Hold::InUse { .. } => MemberState::Idle,
    }
}

/// What one hold means for handing out tasks.
fn availability_under(active: &ActiveHold, now: Timestamp) -> Availability {
    let is_younger_than = |grace| {
        active
            .since
            .is_some_and(|since| since.duration_until(now) < grace)
    };
    match &active.hold {
        // A limit holds only its own round, and a board says itself that it has no server.
        Hold::Limit { .. } | Hold::NoServer => Availability::Idle,
        // A request for permission expires, and an unseen terminal is about to be looked at.
        Hold::Permission(_) | Hold::Unseen => Availability::Busy,
        Hold::Outage { reason } => Availability::BackingOff(reason.clone()),
        Hold::Ended { .. } if is_younger_than(RESTART_GRACE) => Availability::Busy,
        Hold::Ended { reason } => Availability::Gone(reason.clone()),
        Hold::Paused { .. } | Hold::TeamDown => Availability::NeedsPerson(active.hold.clone()),
        _ if is_younger_than(TRANSIENT_GRACE) => Availability::Busy,
        hold => Availability::NeedsPerson(hold.clone()),
    }
}

impl Availability {
    /// Where several apply to a member, the most severe one counts.
    fn severity(&self) -> u8 {
        match self {
            Self::Idle => 0,
            Self::Busy => 1,
            Self::BackingOff(_) => 2,
            Self::NeedsPerson(_) => 3,
            Self::Gone(_) => 4,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn after(seconds: i64) -> Timestamp {
        START + SignedDuration::from_secs(seconds)
    }

    fn status_of(program: ProgramFacts<'_>, holds: &[Hold]) -> MemberStatus {
        let active = |hold: &Hold| ActiveHold {
            hold: hold.clone(),
            since: None,
        };
        member_status(MemberFacts {
            program,
            queue: None,
            ledger_holds: holds.iter().map(active).collect(),
        })
    }

    fn terminal(state: MemberState, reason: &str) -> MemberStatus {
        let seen = TerminalStatus {
            session: "alpha".parse().unwrap(),
            state,
            reason: Some(reason.into()),
            since: START,
            typed_at: None,
            question: None,
        };
        status_of(ProgramFacts::Terminal(Some(&seen)), &[])
    }

    #[test]
    fn background_work_is_shown_as_work_and_keeps_tasks_away() {
        let program = ProgramFacts::Headless {
            turn: None,
            has_background_work: true,
        };
        let status = status_of(program, &[]);
        assert_eq!(status.state(), MemberState::Working);
        assert_eq!(status.availability(START), Availability::Busy);
    }

    #[test]
    fn an_outage_is_shown_as_a_hold_and_keeps_tasks_away() {
        let reason = String::from("at its limit");
        let outage = Hold::Outage {
            reason: reason.clone(),
        };
        let status = status_of(ProgramFacts::Command, &[outage]);
        assert_eq!(status.state(), MemberState::Held);
        assert_eq!(status.availability(START), Availability::BackingOff(reason));
    }

    #[test]
    fn a_dialog_needs_a_person_only_once_it_has_lasted() {
        let status = terminal(MemberState::NeedsYou, "a dialog");
        assert_eq!(status.availability(after(29)), Availability::Busy);
        let dialog = Hold::Dialog {
            reason: "a dialog".into(),
        };
        assert_eq!(
            status.availability(after(30)),
            Availability::NeedsPerson(dialog)
        );
    }

    #[test]
    fn a_terminal_is_gone_only_once_it_has_had_time_to_restart() {
        let status = terminal(MemberState::Offline, "no pane");
        assert_eq!(status.availability(after(2)), Availability::Busy);
        assert_eq!(
            status.availability(after(3)),
            Availability::Gone("no pane".into())
        );
    }
}
