//! What the screen knows of the home, beside the conversation that is open.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use super::destination::Destination;
use crate::Result;
use crate::client::Client;
use crate::error::Kind;
use crate::ops::{
    AgentOverview, BoardOverview, ChannelNames, ChannelOverview, ListAgents, ListEvents,
    ListPermits, ListQueues, ListSessions, ListStars, ListViews, PeekTerminal, ReactionsVersion,
    SessionKind, Starred, StatusRow, SurveyBoard, SurveyChannel, SurveyMembers,
};
use crate::protocol::agent::spending::Spent;
use crate::protocol::agent::turn::Permit;
use crate::protocol::message::marks::View;
use crate::protocol::session::presence::MemberState;
use crate::protocol::session::queue::{EngineEvent, QueueStatus};
use crate::protocol::{ChannelName, Entry, Member, Session, SessionName};

const EVENTS_KEPT: usize = 50;

/// No file changes when a terminal does, so terminals are looked at this often.
const TERMINALS_PACE: Duration = Duration::from_secs(2);
const SCREEN_PACE: Duration = Duration::from_millis(700);

/// What is on the screen of the things that are too costly to look up otherwise.
#[derive(Clone, Default)]
pub struct Shown {
    pub engine: bool,
    pub board: Option<ChannelName>,
    pub terminal: Option<SessionName>,
}

/// The parts of the snapshot to refresh.
#[derive(Default)]
pub struct Refresh {
    pub channels: BTreeSet<ChannelName>,
    pub everything: bool,
    /// With none, it is as before.
    pub shown: Option<Shown>,
    /// It may be put off, and done together with those that follow.
    pub can_wait: bool,
}

impl Refresh {
    pub fn and(mut self, next: Self) -> Self {
        self.channels.extend(next.channels);
        Self {
            channels: self.channels,
            everything: self.everything || next.everything,
            shown: next.shown.or(self.shown),
            can_wait: self.can_wait && next.can_wait,
        }
    }
}

#[derive(Clone, Default)]
pub struct ChatSnapshot {
    channels_dir: PathBuf,
    shown: Shown,
    pub channels: BTreeMap<ChannelName, ChannelOverview>,
    pub agents: Vec<AgentOverview>,
    pub sessions: Vec<Session>,
    /// The rows of `desk status`, by project.
    pub roll: Vec<(Destination, StatusRow)>,
    pub permits: Vec<Permit>,
    pub reactions_version: Option<i64>,
    pub stars: Vec<Starred>,
    pub views: Vec<View>,
    pub statuses: Vec<QueueStatus>,
    pub events: Vec<EngineEvent>,
    pub board: Option<BoardOverview>,
    pub screen: Option<(SessionName, Result<Vec<String>>)>,
    /// Whether a server is running, or `None` until the first survey.
    pub is_served: Option<bool>,
}

/// A script counts as working for as long as it holds a task, whatever it does.
pub fn is_answering(row: &StatusRow) -> bool {
    row.condition.state == MemberState::Working && row.kind != SessionKind::Script
}

impl ChatSnapshot {
    pub fn new(client: &Client) -> Self {
        Self {
            channels_dir: client.channels_path(),
            ..Self::default()
        }
    }

    pub fn update(&mut self, client: &Client, survey: Refresh) {
        let mut names = survey.channels;
        if survey.everything {
            names.extend(std::mem::take(&mut self.channels).into_keys());
            names.extend(
                client
                    .or_report(client.call(ChannelNames))
                    .unwrap_or_default(),
            );
        }
        for name in names {
            match client.call(SurveyChannel(name.clone())) {
                Err(error) if error.kind == Kind::NotFound => drop(self.channels.remove(&name)),
                overview => self
                    .channels
                    .extend(client.or_report(overview).map(|overview| (name, overview))),
            }
        }
        self.agents = client
            .or_report(client.call(ListAgents))
            .unwrap_or_default();
        self.sessions = client
            .or_report(client.call(ListSessions))
            .unwrap_or_default();
        self.sessions.retain(|session| !session.name.is_assistant());
        self.permits = client
            .or_report(client.call(ListPermits))
            .unwrap_or_default();
        self.reactions_version = client.or_report(client.call(ReactionsVersion)).flatten();
        self.stars = client
            .or_report(client.call(ListStars {
                channel: None,
                tag: None,
            }))
            .unwrap_or_default();
        self.views = client.or_report(client.call(ListViews)).unwrap_or_default();
        self.is_served = Some(client.is_served());
        self.shown = survey.shown.unwrap_or(std::mem::take(&mut self.shown));
        if self.shown.engine {
            self.statuses = client
                .or_report(client.call(ListQueues))
                .unwrap_or_default();
            self.events = client
                .or_report(client.call(ListEvents::All))
                .unwrap_or_default();
            self.events
                .drain(..self.events.len().saturating_sub(EVENTS_KEPT));
        }
        let board = self
            .shown
            .board
            .clone()
            .filter(|name| self.channels.contains_key(name));
        self.board = board.and_then(|name| client.or_report(client.call(SurveyBoard(name))));
        client.or_report(self.look_at_members(client));
    }

    /// How soon to call [`Self::look_at_members`], if nothing else happens.
    pub fn time_to_next_look(&self) -> Duration {
        match self.shown.terminal {
            Some(_) => SCREEN_PACE,
            None if self.sessions.iter().any(|it| it.via.is_terminal()) => TERMINALS_PACE,
            None => Duration::MAX,
        }
    }

    /// Returns whether anything has changed.
    pub fn look_at_members(&mut self, client: &Client) -> Result<bool> {
        let screen = self
            .shown
            .terminal
            .clone()
            .map(|name| (name.clone(), client.call(PeekTerminal(name))));
        let has_other_screen = std::mem::replace(&mut self.screen, screen) != self.screen;
        let mut roll = Vec::new();
        let channels = self
            .channels
            .values()
            .map(|it| it.channel.clone())
            .collect();
        for mut row in client.call(SurveyMembers(channels))? {
            let Some(place) = Destination::of_member(&row) else {
                continue;
            };
            // With no server, each look at a terminal is the first.
            let is_as_before = |old: &&StatusRow| {
                (old.condition.state, &old.condition.on) == (row.condition.state, &row.condition.on)
            };
            if let Some(old) = self
                .row(&place)
                .filter(is_as_before)
                .filter(|_| row.kind == SessionKind::Terminal)
            {
                row.condition.since = old.condition.since;
            }
            roll.push((place, row));
        }
        roll.sort_by_cached_key(|(_, row)| {
            (
                row.project.is_none(),
                row.project.clone(),
                row.name.to_lowercase(),
            )
        });
        Ok(std::mem::replace(&mut self.roll, roll) != self.roll || has_other_screen)
    }

    pub fn row(&self, place: &Destination) -> Option<&StatusRow> {
        self.roll
            .iter()
            .find(|(it, _)| it == place)
            .map(|(_, row)| row)
    }

    pub fn place_of(&self, session: &SessionName) -> Option<&Destination> {
        self.roll
            .iter()
            .map(|(place, _)| place)
            .find(|place| place.session() == Some(session))
    }

    pub fn spent_today(&self) -> Spent {
        self.roll.iter().map(|(_, row)| row.spent).sum()
    }

    /// The members that a limit or a budget keeps from answering in a channel.
    pub fn held_in(&self, channel: &ChannelName) -> impl Iterator<Item = &str> {
        let is_held = move |row: &&StatusRow| {
            row.condition.state == MemberState::Held
                && row.condition.channel.as_ref() == Some(channel)
        };
        self.roll
            .iter()
            .map(|(_, row)| row)
            .filter(is_held)
            .map(|row| row.name.as_str())
    }

    pub fn is_starred(&self, entry: &Entry) -> bool {
        let mut addresses = self.stars.iter().map(|it| &it.star.address);
        addresses.any(|it| it.id == entry.message.id && it.conversation == entry.conversation)
    }

    /// The folder that a channel's `_files/` is in.
    pub fn folder_of(&self, channel: Option<&ChannelName>) -> PathBuf {
        self.channels_dir
            .join(channel.map_or("", ChannelName::as_str))
    }

    pub fn session(&self, name: &SessionName) -> Option<&Session> {
        self.sessions.iter().find(|session| session.name == *name)
    }

    pub fn agent(&self, name: &SessionName) -> Option<&AgentOverview> {
        self.agents.iter().find(|agent| agent.named.name == *name)
    }

    pub fn agent_of(&self, member: &Member) -> Option<&AgentOverview> {
        self.agent(member.session.as_ref()?)
    }

    pub fn members(&self, channel: &ChannelName) -> &[Member] {
        self.channels
            .get(channel)
            .map_or(&[], |overview| &overview.channel.members)
    }

    pub fn is_answering(&self, member: &Member, channel: &ChannelName) -> bool {
        self.agent_of(member)
            .is_some_and(|agent| agent.channel.as_ref() == Some(channel))
    }

    /// Describes a channel's activity, such as "alpha, beta answering…".
    pub fn activity(&self, channel: &ChannelName) -> Option<String> {
        let busy = self
            .members(channel)
            .iter()
            .filter(|member| self.is_answering(member, channel));
        let names: Vec<&str> = busy.map(|member| member.handle.as_str()).collect();
        (!names.is_empty()).then(|| format!("{} answering…", names.join(", ")))
    }
}
