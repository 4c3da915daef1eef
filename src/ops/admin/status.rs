//! What every terminal, headless agent and script is doing.
//!
//! `member_status.rs` decides each session's state. This file puts that into rows and words.

mod team_rows;

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use super::{presence, usage};
use crate::Result;
use crate::board::Task;
use crate::member_status::{ActiveHold, MemberStatus, Work};
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::survey::MemberSurvey;
use crate::ops::task::view::BoardView;
use crate::protocol::agent::spending::Spent;
use crate::protocol::hold::{Hold, HoldSubject};
use crate::protocol::hold_view::HoldView;
use crate::protocol::inbox::InboxItem;
use crate::protocol::session::presence::{MemberState, Presence};
use crate::protocol::session::queue::Item;
use crate::protocol::{Channel, ChannelName, Handle, Member, Session, SessionName, Via, text};
use crate::store::ledger::Day;
use crate::store::teams::TeamRecord;
use crate::store::{EngineFiles, Ledger};
use crate::work::base::standing::BaseStanding;

const MAX_QUOTED_CHARS: usize = 80;

/// With a channel, only its members.
pub struct ListStatus(pub Option<ChannelName>);

/// Like [`ListStatus`] for everyone, from channels that the caller has read already.
pub struct SurveyMembers(pub Vec<Channel>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SessionKind {
    Terminal,
    Headless,
    Command,
    /// A member with no session.
    Script,
    /// A team's check, which has a row only while it is flaky.
    Check,
    /// A team's target, which has a row unless it is level with the user's branch.
    Target,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StatusRow {
    pub name: String,
    pub kind: SessionKind,
    #[serde(flatten)]
    pub condition: Condition,
    /// Everything that holds the session, of which `condition` tells only the first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<HoldView>,
    pub queued: u64,
    /// For a team's check, how many of its runs in the last seven days have failed by chance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flakes: Option<usize>,
    /// For a team's target, how it stands to the user's branch.
    #[serde(flatten)]
    pub standing: Option<BaseStanding>,
    /// The task that it holds, as `CHANNEL/ID`.
    pub task: Option<String>,
    pub dir: Option<PathBuf>,
    /// Its folder, or the repository if that folder is a team's worktree.
    #[serde(skip)]
    pub project: Option<PathBuf>,
    /// What it has spent today.
    #[serde(flatten)]
    pub spent: Spent,
}

/// What a member is doing, as the columns of its row show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Condition {
    pub state: MemberState,
    /// What it is working on, or why it is not working.
    pub on: Option<String>,
    /// The channel that this is about, if it is about one.
    pub channel: Option<ChannelName>,
    pub since: Option<Timestamp>,
}

impl Operation for ListStatus {
    type Reply = Vec<StatusRow>;

    fn channels(&self) -> Vec<&ChannelName> {
        self.0.iter().collect()
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let mut sessions = cx.home.sessions()?;
        if let Some(name) = &self.0 {
            let channel = cx.store.channel(name)?;
            sessions.retain(|session| channel.member_of_session(&session.name).is_some());
            return rows_with_teams(cx, &sessions, &[channel]);
        }

        let mut channels = Vec::new();
        for name in cx.store.channels()? {
            channels.extend(cx.home.or_report(cx.store.channel(&name)));
        }
        rows_with_teams(cx, &sessions, &channels)
    }
}

impl Operation for SurveyMembers {
    type Reply = Vec<StatusRow>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        rows(cx, &cx.home.sessions()?, &self.0, &cx.home.teams()?)
    }
}

/// The members' rows, and then those of each team's check and target.
fn rows_with_teams(
    cx: &Context<'_>,
    sessions: &[Session],
    channels: &[Channel],
) -> Result<Vec<StatusRow>> {
    let teams = cx.home.teams()?;
    let mut rows = rows(cx, sessions, channels, &teams)?;
    for team in teams {
        if channels.iter().any(|channel| channel.name == team.channel) {
            rows.extend(team_rows::of(cx, team));
        }
    }
    Ok(rows)
}

fn rows(
    cx: &Context<'_>,
    sessions: &[Session],
    channels: &[Channel],
    teams: &[TeamRecord],
) -> Result<Vec<StatusRow>> {
    let presence = presence::of(cx, sessions)?;
    let ledger = cx.ledger_or_empty();
    let sources = StatusSources {
        cx,
        ledger: &ledger,
        presence: &presence,
        survey: MemberSurvey::new(cx.home, &ledger, &presence),
        channels,
        teams,
    };

    let mut spent_today = ledger.spent_by_session(Day::today().start)?;
    let mut rows = Vec::new();
    for session in sessions {
        let spent = spent_today
            .remove(&session.name)
            .unwrap_or_else(|| usage::unrecorded(session));
        rows.push(sources.session_row(session, spent)?);
    }
    rows.extend(sources.other_rows(sessions)?);
    for channel in channels {
        cx.home.or_report(add_tasks(cx, channel, &mut rows));
    }
    Ok(rows)
}

/// All that is read once, and then used for every row.
struct StatusSources<'a> {
    cx: &'a Context<'a>,
    ledger: &'a Ledger,
    presence: &'a Presence,
    survey: MemberSurvey<'a>,
    channels: &'a [Channel],
    teams: &'a [TeamRecord],
}

impl StatusSources<'_> {
    fn session_row(&self, session: &Session, spent: Spent) -> Result<StatusRow> {
        let Session { name, via, dir, .. } = session;
        let kind = match via {
            Via::Acp(_) => SessionKind::Headless,
            Via::Exec { .. } => SessionKind::Command,
            _ => SessionKind::Terminal,
        };
        let status = self.survey.status(session, self.channels)?;

        let mut row = StatusRow::new(name.to_string(), kind, self.condition(name, &status)?);
        for active in &status.holds {
            let subject = HoldSubject::session(name, Some(via));
            row.holds.push(active.hold.view(subject));
        }
        row.queued = self.queued(name);
        row.dir = Some(dir.clone());
        let team = self
            .teams
            .iter()
            .find(|team| dir.parent() == Some(&team.root));
        row.project = Some(team.map_or(dir, |team| &team.repository).clone());
        row.spent = spent;
        Ok(row)
    }

    fn queued(&self, name: &SessionName) -> u64 {
        self.presence.queue(name).map_or(0, |queue| queue.queued)
    }

    fn condition(&self, name: &SessionName, status: &MemberStatus) -> Result<Condition> {
        if let Some(active) = status.shown_hold() {
            let mut condition = Condition::of_hold(status.state(), active);
            // A request for permission names no channel, but the turn that has made it may.
            if let Hold::Permission(_) = active.hold
                && let Some(Work::Turn { channel, .. }) = &status.work
            {
                condition.channel.clone_from(channel);
            }
            return Ok(condition);
        }
        match &status.work {
            Some(work) => self.condition_at_work(name, work),
            None => Ok(Condition {
                state: MemberState::Idle,
                on: None,
                channel: None,
                since: status.idle_since,
            }),
        }
    }

    fn condition_at_work(&self, name: &SessionName, work: &Work) -> Result<Condition> {
        let mut condition = Condition {
            state: MemberState::Working,
            on: None,
            channel: None,
            since: None,
        };
        match work {
            Work::Turn {
                channel,
                item,
                since,
            } => {
                condition.on = match channel {
                    Some(_) => item.as_ref().map(|item| self.describe(item)),
                    None => Some("a direct question".into()),
                };
                condition.channel.clone_from(channel);
                condition.since = *since;
            }
            Work::Delivery { item, since } => {
                condition.on = Some(self.describe(item));
                condition.channel = item.channel().cloned();
                condition.since = *since;
            }
            Work::Background => condition.on = Some("its background work".into()),
            Work::Terminal { since, typed_at } => {
                condition.channel = self.ledger.channel_of(name, *typed_at)?;
                condition.on = match condition.channel {
                    Some(_) => Some("its messages".into()),
                    None => Some("a prompt in its pane".into()),
                };
                condition.since = Some(*since);
            }
            Work::Starting { reason, since } => {
                condition.on = Some(reason.clone());
                condition.since = Some(*since);
            }
        }
        Ok(condition)
    }

    /// Quotes the item's message, or else names the kind of item.
    fn describe(&self, item: &Item) -> String {
        self.quote(item).unwrap_or(format!("a {}", item.kind()))
    }

    fn quote(&self, item: &Item) -> Option<String> {
        let (conversation, id) = match item {
            Item::Job(job) => (&job.conversation, &job.message_id),
            Item::Message(notice) | Item::Task(notice) => {
                (&notice.conversation, &notice.message_id)
            }
            _ => return None,
        };
        let Ok(Some(entry)) = self.cx.store.find_message_quickly(conversation, id) else {
            return None;
        };
        let excerpt = text::excerpt(&entry.message.body, MAX_QUOTED_CHARS);
        Some(format!("@{}: {excerpt}", entry.message.author))
    }

    /// The members that none of `sessions` stands for: scripts, and those whose session is not
    /// registered.
    fn other_rows(&self, sessions: &[Session]) -> Result<Vec<StatusRow>> {
        let is_waiting = EngineFiles::new(self.cx.home.clone()).waiters();
        let mut rows = BTreeMap::<String, StatusRow>::new();
        for channel in self.channels {
            for member in &channel.members {
                if !member.is_agent() || member.away.is_some() || member.handle == Handle::ta() {
                    continue;
                }
                let row = match &member.session {
                    Some(name) if sessions.iter().any(|session| session.name == *name) => continue,
                    Some(name) => self.unregistered_row(name),
                    None => self.script_row(&channel.name, member, &is_waiting)?,
                };
                // A script may be in several channels, and being present in one of them counts.
                if rows.get(&row.name).is_none_or(|known| row.outranks(known)) {
                    rows.insert(row.name.clone(), row);
                }
            }
        }
        Ok(rows.into_values().collect())
    }

    fn unregistered_row(&self, name: &SessionName) -> StatusRow {
        let condition = Condition::offline("its session is not registered");
        let mut row = StatusRow::new(name.to_string(), SessionKind::Terminal, condition);
        row.queued = self.queued(name);
        row
    }

    fn script_row(
        &self,
        channel: &ChannelName,
        member: &Member,
        is_waiting: &impl Fn(&ChannelName, &Handle) -> bool,
    ) -> Result<StatusRow> {
        let handle = &member.handle;
        let limit = self
            .survey
            .limit_hold(|wake| wake.channel == *channel && wake.member == *handle)?;
        let condition = if let Some(active) = limit {
            Condition::of_hold(MemberState::Held, &active)
        } else if is_waiting(channel, handle) {
            Condition {
                state: MemberState::Idle,
                on: Some("waiting for a message".into()),
                channel: Some(channel.clone()),
                since: None,
            }
        } else {
            Condition::offline("it has no session, and is not waiting")
        };
        Ok(StatusRow::new(
            handle.to_string(),
            SessionKind::Script,
            condition,
        ))
    }
}

impl Condition {
    fn offline(why: &str) -> Self {
        Self {
            state: MemberState::Offline,
            on: Some(why.into()),
            channel: None,
            since: None,
        }
    }

    fn of_hold(state: MemberState, active: &ActiveHold) -> Self {
        let on = match &active.hold {
            // The state says all that there is to say.
            Hold::Paused { reason: None } => None,
            Hold::Permission(permit) => Some(InboxItem::permission(permit).text),
            hold => Some(hold.text()),
        };
        Self {
            state,
            on,
            channel: active.hold.channel().cloned(),
            since: active.since,
        }
    }
}

impl StatusRow {
    fn new(name: String, kind: SessionKind, condition: Condition) -> Self {
        Self {
            name,
            kind,
            condition,
            holds: Vec::new(),
            queued: 0,
            flakes: None,
            standing: None,
            task: None,
            dir: None,
            project: None,
            spent: Spent::default(),
        }
    }

    /// Whether this row says more of a member than `other` does. Being offline says the least.
    fn outranks(&self, other: &Self) -> bool {
        let rank = |state| (state == MemberState::Offline, state);
        rank(self.condition.state) < rank(other.condition.state)
    }

    fn stands_for(&self, member: &Member) -> bool {
        match &member.session {
            Some(name) => self.kind != SessionKind::Script && self.name == name.as_str(),
            None => self.kind == SessionKind::Script && self.name == member.handle.as_str(),
        }
    }

    /// Shows the task in place of the member's condition, unless that tells of a hold or of work in
    /// another channel.
    fn show_task(&mut self, channel: &ChannelName, task: &Task) {
        self.task = Some(format!("{channel}/{}", task.id));

        let condition = &mut self.condition;
        if condition.channel.as_ref().is_some_and(|own| own != channel) {
            return;
        }
        if self.kind == SessionKind::Script {
            // desk cannot watch a script, so one that holds a task is taken to be at work.
            condition.state = MemberState::Working;
        } else if !matches!(condition.state, MemberState::Working | MemberState::Idle) {
            return;
        }
        let title = text::excerpt(task.spec.title.as_str(), MAX_QUOTED_CHARS);
        condition.on = Some(format!("{}: {title}", task.id));
        condition.channel = Some(channel.clone());
        condition.since = Some(task.since);
    }
}

/// Says of each member that works on a task which one that is.
fn add_tasks(cx: &Context<'_>, channel: &Channel, rows: &mut [StatusRow]) -> Result<()> {
    let Some(view) = BoardView::of(cx.store, &channel.name)? else {
        return Ok(());
    };
    for task in view.board.working()? {
        if let Some(handle) = &task.holder
            && let Some(holder) = channel.member(handle)
            && let Some(row) = rows.iter_mut().find(|row| row.stands_for(holder))
        {
            row.show_task(&channel.name, &task);
        }
    }
    Ok(())
}
