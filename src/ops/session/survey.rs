//! Gathers the facts from which [`member_status`] decides what each member is doing.

use std::cell::OnceCell;

use jiff::Timestamp;

use crate::Result;
use crate::member_status::{
    ActiveHold, Availability, MemberFacts, MemberStatus, ProgramFacts, TurnFacts, Work,
    member_status,
};
use crate::ops::admin::budgets;
use crate::protocol::agent::AgentId;
use crate::protocol::agent::turn::Permit;
use crate::protocol::channel::limits::Budget;
use crate::protocol::hold::Hold;
use crate::protocol::session::presence::Presence;
use crate::protocol::team::task::TaskId;
use crate::protocol::{Channel, ChannelName, Member, Session, SessionName, Via};
use crate::store::ledger::{Day, Wake};
use crate::store::{Activity, Home, Ledger, Turns};

/// Answers for any number of sessions. What they share is read once, and only if it is needed.
pub struct MemberSurvey<'a> {
    home: &'a Home,
    ledger: &'a Ledger,
    presence: &'a Presence,
    permits: OnceCell<Result<Vec<Permit>>>,
    held_wakes: OnceCell<Result<Vec<(Wake, u64)>>>,
    home_budget: OnceCell<Budget>,
}

impl<'a> MemberSurvey<'a> {
    pub fn new(home: &'a Home, ledger: &'a Ledger, presence: &'a Presence) -> Self {
        Self {
            home,
            ledger,
            presence,
            permits: OnceCell::new(),
            held_wakes: OnceCell::new(),
            home_budget: OnceCell::new(),
        }
    }

    /// Whether desk can tell when this member's turn has ended.
    pub fn can_watch(&self, name: &SessionName) -> bool {
        match self.home.session(name) {
            Ok(Some(session)) => shows_turns(&session),
            _ => true,
        }
    }

    /// A budget is counted for those of `channels` that the session is a member of.
    pub fn status(&self, session: &Session, channels: &[Channel]) -> Result<MemberStatus> {
        let mut facts = self.own_facts(session)?;
        facts.ledger_holds = self.ledger_holds(session, channels)?;
        Ok(member_status(facts))
    }

    /// What the session is at work on. This reads nothing from the ledger.
    pub fn work(&self, session: &Session) -> Result<Option<Work>> {
        Ok(member_status(self.own_facts(session)?).work)
    }

    pub fn is_paused(&self, name: &SessionName) -> bool {
        self.presence.queue(name).is_some_and(|queue| queue.paused)
    }

    /// The facts about a session's program and its queue. The ledger's holds are left empty.
    fn own_facts(&self, session: &Session) -> Result<MemberFacts<'a>> {
        let name = &session.name;
        let program = match &session.via {
            Via::Acp(agent) => ProgramFacts::Headless {
                turn: self.running_turn(name, &agent.id)?,
                has_background_work: self.presence.background.contains(&agent.id),
            },
            Via::Exec { .. } => ProgramFacts::Command,
            _ => ProgramFacts::Terminal(self.presence.terminal(name)),
        };
        Ok(MemberFacts {
            program,
            queue: self.presence.queue(name),
            ledger_holds: Vec::new(),
        })
    }

    /// Whether a member of `channel` could be handed a task now.
    pub fn availability(&self, channel: &Channel, member: &Member) -> Result<Availability> {
        // A member on another host gets its tasks from that host's server, and never from this one.
        if member.away.is_some() {
            return Ok(Availability::Busy);
        }
        let session = match &member.session {
            Some(name) => self.home.session(name)?,
            None => None,
        };
        let Some(session) = session else {
            return Ok(Availability::Gone("it has no session".into()));
        };
        let status = self.status(&session, std::slice::from_ref(channel))?;
        Ok(status.availability(Timestamp::now()))
    }

    /// The hold that a limit has put on the first wake-up that passes `test`.
    pub fn limit_hold(&self, test: impl Fn(&Wake) -> bool) -> Result<Option<ActiveHold>> {
        let held = self.held_wakes.get_or_init(|| self.ledger.held_members());
        for (wake, _) in held.as_ref().map_err(Clone::clone)? {
            if test(wake)
                && let Some(limit) = wake.hold()
            {
                let channel = wake.channel.clone();
                return Ok(Some(ActiveHold {
                    hold: Hold::Limit { limit, channel },
                    since: Some(wake.at),
                }));
            }
        }
        Ok(None)
    }

    /// The first task of each request that a limit holds.
    pub fn held_requests(&self, channel: &ChannelName) -> Vec<TaskId> {
        self.home
            .or_report(self.ledger.held_requests(channel))
            .unwrap_or_default()
    }

    fn running_turn(&self, name: &SessionName, agent: &AgentId) -> Result<Option<TurnFacts>> {
        let Some(turns) = Turns::find(self.home, agent)? else {
            return Ok(None);
        };
        let Activity::Answering(channel) = turns.activity()? else {
            return Ok(None);
        };
        let permits = self.permits.get_or_init(|| self.home.permits());
        let permits = permits.as_ref().map_err(Clone::clone)?;
        Ok(Some(TurnFacts {
            channel,
            since: turns.started_at(),
            permit: permits.iter().find(|permit| permit.agent == *name).cloned(),
        }))
    }

    fn ledger_holds(&self, session: &Session, channels: &[Channel]) -> Result<Vec<ActiveHold>> {
        let name = &session.name;
        let mut holds = Vec::new();
        holds.extend(self.limit_hold(|wake| wake.session.as_ref() == Some(name))?);

        // Budgets hold only headless agents.
        if matches!(session.via, Via::Acp(_)) {
            let budget = *self.home_budget.get_or_init(|| budgets::of_home(self.home));
            for channel in channels {
                if channel.member_of_session(name).is_some()
                    && let Some(spent) =
                        self.ledger
                            .budget_hold(name, channel, budget, Day::today())?
                {
                    holds.push(ActiveHold {
                        hold: Hold::Budget(spent),
                        since: None,
                    });
                }
            }
        }

        if let Some(reason) = self.ledger.outage_of(session, Timestamp::now())? {
            holds.push(ActiveHold {
                hold: Hold::Outage { reason },
                since: None,
            });
        }
        Ok(holds)
    }
}

/// Whether desk can tell when a session's turn has ended. A terminal shows that only if desk knows
/// its program.
pub fn shows_turns(session: &Session) -> bool {
    if !session.via.is_terminal() {
        return true;
    }
    let reads_screen = session.via.pane().is_some_and(|pane| pane.hold);
    reads_screen && crate::programs::of_type(&session.kind).is_some()
}
