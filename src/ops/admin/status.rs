//! What every terminal, headless agent and script is doing.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use super::queues::NO_SERVER;
use super::{presence, usage};
use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::task::view::BoardView;
use crate::protocol::agent::spending::Spent;
use crate::protocol::agent::turn::Permit;
use crate::protocol::inbox::InboxItem;
use crate::protocol::session::presence::{MemberState, Presence, TerminalStatus};
use crate::protocol::session::queue::{Item, QueueState, QueueStatus};
use crate::protocol::{Channel, ChannelName, Handle, Session, SessionName, Via, text};
use crate::store::ledger::{Day, Wake};
use crate::store::teams::TeamRecord;
use crate::store::{Activity, EngineFiles, Ledger, Turns};

const MAX_QUOTED_CHARS: usize = 80;

/// With a channel, only its members.
pub struct ListStatus(pub Option<ChannelName>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SessionKind {
    Terminal,
    Headless,
    Command,
    /// A member with no session.
    Script,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StatusRow {
    pub name: String,
    pub kind: SessionKind,
    #[serde(flatten)]
    pub condition: Condition,
    pub queued: u64,
    /// The task that it holds, as `CHANNEL/ID`.
    pub task: Option<String>,
    pub dir: Option<PathBuf>,
    /// Its folder, or the repository if that is a worktree of a team's.
    #[serde(skip)]
    pub project: Option<PathBuf>,
    /// What it has spent today.
    #[serde(flatten)]
    pub spent: Spent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Condition {
    pub state: MemberState,
    /// What it is working on, or why it is not working.
    pub on: Option<String>,
    /// The channel that this is about, if it is about one.
    pub channel: Option<ChannelName>,
    pub since: Option<Timestamp>,
}

impl Condition {
    fn new(state: MemberState, on: Option<String>, since: Option<Timestamp>) -> Self {
        Self {
            state,
            on,
            channel: None,
            since,
        }
    }

    fn held(wake: &Wake) -> Self {
        Self {
            channel: Some(wake.channel.clone()),
            ..Self::new(MemberState::Held, wake.why_held(), Some(wake.at))
        }
    }
}

struct StatusSources<'a> {
    cx: &'a Context<'a>,
    ledger: std::rc::Rc<Ledger>,
    presence: Presence,
    permits: Vec<Permit>,
    held: Vec<(Wake, u64)>,
    teams: Vec<TeamRecord>,
}

impl Operation for ListStatus {
    type Reply = Vec<StatusRow>;

    fn channels(&self) -> Vec<&ChannelName> {
        self.0.iter().collect()
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let mut sessions = cx.home.sessions()?;
        let channels: Vec<Channel> = if let Some(name) = &self.0 {
            let channel = cx.store.channel(name)?;
            sessions.retain(|session| channel.member_of_session(&session.name).is_some());
            vec![channel]
        } else {
            let names = cx.store.channels()?;
            names
                .iter()
                .filter_map(|name| cx.home.or_report(cx.store.channel(name)))
                .collect()
        };
        rows(cx, &sessions, &channels)
    }
}

/// Like [`ListStatus`] for everyone, from channels that the caller has read already.
pub struct SurveyMembers(pub Vec<Channel>);

impl Operation for SurveyMembers {
    type Reply = Vec<StatusRow>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        rows(cx, &cx.home.sessions()?, &self.0)
    }
}

fn rows(cx: &Context<'_>, sessions: &[Session], channels: &[Channel]) -> Result<Vec<StatusRow>> {
    let presence = presence::of(cx, sessions)?;
    let ledger = cx.ledger_or_empty();
    let mut spent = ledger.spent_by_session(Day::today().start)?;
    let held = ledger.held_members()?;
    let permits = cx.home.permits()?;
    let teams = cx.home.teams()?;
    let survey = StatusSources {
        cx,
        ledger,
        presence,
        permits,
        held,
        teams,
    };
    let mut rows = Vec::new();
    for session in sessions {
        let spent = spent
            .remove(&session.name)
            .unwrap_or_else(|| usage::unrecorded(session));
        rows.push(survey.session(session, spent)?);
    }
    rows.extend(survey.others(channels, sessions));
    for channel in channels {
        cx.home.or_report(add_tasks(cx, channel, &mut rows));
    }
    Ok(rows)
}

impl StatusSources<'_> {
    fn queue(&self, name: &SessionName) -> Option<&QueueStatus> {
        self.presence
            .queues
            .iter()
            .find(|status| status.session_id == *name)
    }

    fn session(&self, session: &Session, spent: Spent) -> Result<StatusRow> {
        let Session { name, via, dir, .. } = session;
        let queue = self.queue(name);
        let (kind, own) = match via {
            Via::Acp(agent) => (
                SessionKind::Headless,
                self.headless(name, Turns::find(self.cx.home, &agent.id)?)?,
            ),
            Via::Exec { .. } => (SessionKind::Command, self.sending(name)),
            _ => (SessionKind::Terminal, self.terminal(name)?),
        };
        let held = self
            .held
            .iter()
            .find(|(wake, _)| wake.session.as_ref() == Some(name));
        let candidates = [
            own,
            queue.and_then(|status| of_queue(status, kind)),
            held.map(|(wake, _)| Condition::held(wake)),
        ];
        let idle = Condition::new(
            MemberState::Idle,
            None,
            queue.and_then(|status| status.last_delivery_at),
        );
        let condition = candidates
            .into_iter()
            .flatten()
            .min_by_key(|it| it.state)
            .unwrap_or(idle);
        let queued = queue.map_or(0, |status| status.queued);
        let team = self
            .teams
            .iter()
            .find(|team| dir.parent() == Some(&team.root));
        Ok(StatusRow {
            name: name.to_string(),
            kind,
            condition,
            queued,
            task: None,
            dir: Some(dir.clone()),
            project: Some(team.map_or(dir, |team| &team.repository).clone()),
            spent,
        })
    }

    /// What the server is running for a session, if anything.
    fn sending(&self, name: &SessionName) -> Option<Condition> {
        let status = self.queue(name)?;
        let item = &status.items.last()?.record.item;
        let quote = |conversation, id| {
            let message = self
                .cx
                .store
                .message_at_hand(conversation, id)
                .ok()??
                .message;
            Some(format!(
                "@{}: {}",
                message.author,
                text::excerpt(&message.body, MAX_QUOTED_CHARS)
            ))
        };
        let on = match item {
            Item::Job(job) => quote(&job.conversation, &job.message_id),
            Item::Message(notice) | Item::Task(notice) => {
                quote(&notice.conversation, &notice.message_id)
            }
            _ => None,
        };
        let since = status.since.filter(|_| status.state == QueueState::Busy);
        let working = Condition::new(
            MemberState::Working,
            on.or(Some(format!("a {}", item.kind()))),
            since,
        );
        Some(Condition {
            channel: item.channel().cloned(),
            ..working
        })
    }

    fn headless(&self, name: &SessionName, turns: Option<Turns>) -> Result<Option<Condition>> {
        let Some(turns) = turns else {
            return Ok(self.sending(name));
        };
        let Activity::Answering(channel) = turns.activity()? else {
            return Ok(self.sending(name));
        };
        let (state, on) = match self.permits.iter().find(|permit| permit.agent == *name) {
            Some(permit) => (
                MemberState::NeedsYou,
                Some(InboxItem::permission(permit).text),
            ),
            None if channel.is_none() => (MemberState::Working, Some("a direct question".into())),
            None => (
                MemberState::Working,
                self.sending(name).and_then(|job| job.on),
            ),
        };
        Ok(Some(Condition {
            state,
            on,
            channel,
            since: turns.started_at(),
        }))
    }

    fn terminal(&self, name: &SessionName) -> Result<Option<Condition>> {
        let Some(seen) = self
            .presence
            .terminals
            .iter()
            .find(|seen| seen.session == *name)
        else {
            return Ok(Some(Condition::new(
                MemberState::Offline,
                Some("it cannot be seen from here".into()),
                None,
            )));
        };
        let TerminalStatus {
            doing,
            reason,
            since,
            typed_at,
            ..
        } = seen;
        let mut condition = Condition::new(*doing, reason.clone(), Some(*since));
        if *doing == MemberState::Working && reason.is_none() {
            condition.channel = self.ledger.channel_of(name, *typed_at)?;
            let what = if condition.channel.is_some() {
                "its messages"
            } else {
                "a prompt in its pane"
            };
            condition.on = Some(what.into());
        }
        Ok(Some(condition))
    }

    /// The members that none of `sessions` stands for: scripts, and those whose session is not registered.
    fn others(
        &self,
        channels: &[Channel],
        sessions: &[Session],
    ) -> impl Iterator<Item = StatusRow> {
        let is_waiting = EngineFiles::new(self.cx.home.clone()).waiters();
        let mut rows = BTreeMap::<String, StatusRow>::new();
        for Channel {
            name: channel,
            members,
            ..
        } in channels
        {
            for member in members
                .iter()
                .filter(|it| it.is_agent() && it.away.is_none() && it.handle != Handle::ta())
            {
                let is_held = |(wake, _): &&(Wake, u64)| {
                    (&wake.channel, &wake.member) == (channel, &member.handle)
                };
                let offline =
                    |why: &str| Condition::new(MemberState::Offline, Some(why.into()), None);
                let (name, kind, condition) =
                    match (&member.session, self.held.iter().find(is_held)) {
                        (Some(name), _) if sessions.iter().any(|session| session.name == *name) => {
                            continue;
                        }
                        (Some(name), _) => (
                            name.to_string(),
                            SessionKind::Terminal,
                            offline("its session is not registered"),
                        ),
                        (None, held) => {
                            let condition = match held {
                                Some((wake, _)) => Condition::held(wake),
                                None if is_waiting(channel, &member.handle) => Condition {
                                    channel: Some(channel.clone()),
                                    ..Condition::new(
                                        MemberState::Idle,
                                        Some("waiting for a message".into()),
                                        None,
                                    )
                                },
                                None => offline("it has no session, and is not waiting"),
                            };
                            (member.handle.to_string(), SessionKind::Script, condition)
                        }
                    };
                // A script may be in several channels, and being there in one of them counts.
                let rank = |state| (state == MemberState::Offline, state);
                if rows
                    .get(&name)
                    .is_none_or(|row| rank(condition.state) < rank(row.condition.state))
                {
                    let queued = member
                        .session
                        .as_ref()
                        .and_then(|it| self.queue(it))
                        .map_or(0, |it| it.queued);
                    rows.insert(
                        name.clone(),
                        StatusRow {
                            name,
                            kind,
                            condition,
                            queued,
                            task: None,
                            dir: None,
                            project: None,
                            spent: Spent::default(),
                        },
                    );
                }
            }
        }
        rows.into_values()
    }
}

/// Says of each member that works on a task which one that is.
fn add_tasks(cx: &Context<'_>, channel: &Channel, rows: &mut [StatusRow]) -> Result<()> {
    let Some(reading) = BoardView::of(cx.store, &channel.name)? else {
        return Ok(());
    };
    for task in reading.board.working()? {
        let Some(holder) = task.holder.as_ref().and_then(|it| channel.member(it)) else {
            continue;
        };
        let name = holder
            .session
            .as_ref()
            .map_or(holder.handle.as_str(), SessionName::as_str);
        let is_script = holder.session.is_none();
        let is_it = |row: &&mut StatusRow| {
            row.name == name && (row.kind == SessionKind::Script) == is_script
        };
        let Some(StatusRow {
            condition,
            task: held,
            ..
        }) = rows.iter_mut().find(is_it)
        else {
            continue;
        };
        *held = Some(format!("{}/{}", channel.name, task.id));
        let is_elsewhere = condition
            .channel
            .as_ref()
            .is_some_and(|it| *it != channel.name);
        let is_at_work =
            is_script || matches!(condition.state, MemberState::Working | MemberState::Idle);
        if is_at_work && !is_elsewhere {
            let state = if is_script {
                MemberState::Working
            } else {
                condition.state
            };
            let on = format!(
                "{}: {}",
                task.id,
                text::excerpt(task.spec.title.as_str(), MAX_QUOTED_CHARS)
            );
            let channel = Some(channel.name.clone());
            *condition = Condition {
                state,
                on: Some(on),
                channel,
                since: Some(task.since),
            };
        }
    }
    Ok(())
}

/// What a session's queue has to say, if it is not moving.
fn of_queue(
    QueueStatus {
        state,
        reason,
        since,
        queued,
        budgets,
        ..
    }: &QueueStatus,
    kind: SessionKind,
) -> Option<Condition> {
    let is_unserved = reason.as_deref() == Some(NO_SERVER);
    let state = match state {
        QueueState::Paused => MemberState::Paused,
        QueueState::SendFailed | QueueState::Stuck | QueueState::Retrying => MemberState::NeedsYou,
        // The ledger knows more of what a limit holds.
        QueueState::Held if since.is_some() || !budgets.is_empty() => MemberState::Held,
        // Only a command can do nothing at all without a server.
        QueueState::Offline if is_unserved && *queued == 0 && kind != SessionKind::Command => {
            return None;
        }
        QueueState::Offline => MemberState::Offline,
        _ => return None,
    };
    let channel = budgets.first().map(|hold| hold.channel.clone());
    Some(Condition {
        state,
        on: reason.clone(),
        channel,
        since: *since,
    })
}
