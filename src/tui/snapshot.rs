//! What the chat knows about the home, apart from the messages of the open conversation.
//!
//! A worker keeps a [`ChatSnapshot`] up to date, and sends a copy to the main thread after each
//! [`Refresh`]. Panes draw from that copy, so they need not read the home for each frame.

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

const MAX_ENGINE_EVENTS: usize = 50;

/// No file changes when a terminal does, so terminals are polled.
const TERMINAL_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A terminal whose screen is shown is polled more often.
const VISIBLE_TERMINAL_POLL_INTERVAL: Duration = Duration::from_millis(700);

/// The parts of the snapshot that are costly, and so are loaded only while they are on the screen.
#[derive(Clone, Default)]
pub struct VisibleParts {
    /// The engine's queues and events.
    pub queues: bool,
    pub board: Option<ChannelName>,
    pub terminal: Option<SessionName>,
}

/// A request to refresh the snapshot. The parts that belong to no channel are always refreshed.
#[derive(Default)]
pub struct Refresh {
    pub channels: BTreeSet<ChannelName>,
    pub all_channels: bool,
    /// `None` keeps the parts that the last request named.
    pub visible: Option<VisibleParts>,
    /// The refresh may be put off, and merged with those that follow.
    pub can_wait: bool,
}

impl Refresh {
    pub fn merge(&mut self, next: Self) {
        self.channels.extend(next.channels);
        self.all_channels |= next.all_channels;
        self.can_wait &= next.can_wait;
        if next.visible.is_some() {
            self.visible = next.visible;
        }
    }

    pub fn covers(&self, channel: &ChannelName) -> bool {
        self.all_channels || self.channels.contains(channel)
    }
}

/// What a terminal showed when it was last polled.
#[derive(Clone, PartialEq)]
pub struct PolledScreen {
    pub session: SessionName,
    pub rows: Result<Vec<String>>,
}

#[derive(Clone, Default)]
pub struct ChatSnapshot {
    channels_dir: PathBuf,
    visible: VisibleParts,
    pub channels: BTreeMap<ChannelName, ChannelOverview>,
    pub agents: Vec<AgentOverview>,
    pub sessions: Vec<Session>,
    /// The rows of `desk status`, sorted by project.
    pub statuses: Vec<(Destination, StatusRow)>,
    pub permits: Vec<Permit>,
    /// Changes whenever any reaction does, which tells the feeds to reload.
    pub reactions_version: Option<i64>,
    pub stars: Vec<Starred>,
    pub views: Vec<View>,
    pub queues: Vec<QueueStatus>,
    pub engine_events: Vec<EngineEvent>,
    /// The board that is on the screen. The app moves it from here into the board's pane.
    pub board: Option<BoardOverview>,
    /// The screen of the terminal that the main pane shows.
    pub screen: Option<PolledScreen>,
    /// This is `None` until the first refresh.
    pub is_server_running: Option<bool>,
}

impl ChatSnapshot {
    pub fn new(client: &Client) -> Self {
        Self {
            channels_dir: client.channels_path(),
            ..Self::default()
        }
    }

    /// Reports each part that cannot be loaded, and goes on with the others.
    pub fn refresh(&mut self, client: &Client, request: Refresh) {
        let mut channels = request.channels;
        if request.all_channels {
            channels.extend(std::mem::take(&mut self.channels).into_keys());
            channels.extend(or_empty(client, client.call(ChannelNames)));
        }
        for name in channels {
            self.refresh_channel(client, name);
        }

        self.refresh_lists(client);
        if let Some(visible) = request.visible {
            self.visible = visible;
        }
        self.refresh_visible_parts(client);
        client.or_report(self.poll_members(client));
    }

    fn refresh_channel(&mut self, client: &Client, name: ChannelName) {
        let result = client.call(SurveyChannel(name.clone()));
        if matches!(&result, Err(error) if error.kind == Kind::NotFound) {
            self.channels.remove(&name);
        } else if let Some(overview) = client.or_report(result) {
            self.channels.insert(name, overview);
        }
    }

    fn refresh_lists(&mut self, client: &Client) {
        let all_stars = ListStars {
            channel: None,
            tag: None,
        };
        self.agents = or_empty(client, client.call(ListAgents));
        self.sessions = or_empty(client, client.call(ListSessions));
        self.sessions.retain(|session| !session.name.is_assistant());
        self.permits = or_empty(client, client.call(ListPermits));
        self.reactions_version = or_empty(client, client.call(ReactionsVersion));
        self.stars = or_empty(client, client.call(all_stars));
        self.views = or_empty(client, client.call(ListViews));
        self.is_server_running = Some(client.is_served());
    }

    fn refresh_visible_parts(&mut self, client: &Client) {
        if self.visible.queues {
            self.queues = or_empty(client, client.call(ListQueues));
            self.engine_events = or_empty(client, client.call(ListEvents::All));
            let excess = self.engine_events.len().saturating_sub(MAX_ENGINE_EVENTS);
            self.engine_events.drain(..excess);
        }

        self.board = None;
        if let Some(name) = &self.visible.board
            && self.channels.contains_key(name)
        {
            self.board = client.or_report(client.call(SurveyBoard(name.clone())));
        }
    }

    /// How soon to call [`Self::poll_members`], if no refresh comes first.
    pub fn poll_interval(&self) -> Duration {
        if self.visible.terminal.is_some() {
            VISIBLE_TERMINAL_POLL_INTERVAL
        } else if self
            .sessions
            .iter()
            .any(|session| session.via.is_terminal())
        {
            TERMINAL_POLL_INTERVAL
        } else {
            Duration::MAX
        }
    }

    /// Reloads the members' statuses and the visible terminal. Returns whether either has changed.
    pub fn poll_members(&mut self, client: &Client) -> Result<bool> {
        let screen = self.visible.terminal.as_ref().map(|session| PolledScreen {
            session: session.clone(),
            rows: client.call(PeekTerminal(session.clone())),
        });
        let has_screen_changed = screen != self.screen;
        self.screen = screen;

        let statuses = self.load_statuses(client)?;
        let has_status_changed = statuses != self.statuses;
        self.statuses = statuses;

        Ok(has_screen_changed || has_status_changed)
    }

    fn load_statuses(&self, client: &Client) -> Result<Vec<(Destination, StatusRow)>> {
        let channels = self
            .channels
            .values()
            .map(|overview| overview.channel.clone())
            .collect();

        let mut statuses = Vec::new();
        for mut row in client.call(SurveyMembers(channels))? {
            let Some(destination) = Destination::of_member(&row) else {
                continue;
            };
            // Without a server, nothing else remembers since when a terminal has been in its state.
            // So the time is carried over from the last poll while the state stays the same.
            if row.kind == SessionKind::Terminal
                && let Some(old) = self.status(&destination)
                && old.condition.state == row.condition.state
                && old.condition.on == row.condition.on
            {
                row.condition.since = old.condition.since;
            }
            statuses.push((destination, row));
        }

        // Members with no project come last.
        statuses.sort_by_cached_key(|(_, row)| {
            (
                row.project.is_none(),
                row.project.clone(),
                row.name.to_lowercase(),
            )
        });
        Ok(statuses)
    }

    pub fn status_rows(&self) -> impl Iterator<Item = &StatusRow> {
        self.statuses.iter().map(|(_, row)| row)
    }

    pub fn status(&self, member: &Destination) -> Option<&StatusRow> {
        let (_, row) = self
            .statuses
            .iter()
            .find(|(destination, _)| destination == member)?;
        Some(row)
    }

    pub fn destination_of(&self, session: &SessionName) -> Option<&Destination> {
        self.statuses
            .iter()
            .map(|(destination, _)| destination)
            .find(|destination| destination.session() == Some(session))
    }

    pub fn spent_today(&self) -> Spent {
        self.status_rows().map(|row| row.spent).sum()
    }

    /// The names of the members that a limit or a budget keeps from answering in a channel.
    pub fn held_in(&self, channel: &ChannelName) -> Vec<&str> {
        self.status_rows()
            .filter(|row| row.condition.state == MemberState::Held)
            .filter(|row| row.condition.channel.as_ref() == Some(channel))
            .map(|row| row.name.as_str())
            .collect()
    }

    pub fn is_starred(&self, entry: &Entry) -> bool {
        self.stars.iter().any(|starred| {
            let address = &starred.star.address;
            address.id == entry.message.id && address.conversation == entry.conversation
        })
    }

    /// The folder that holds a channel's `_files/`. With no channel, it is the folder of all
    /// channels.
    pub fn channel_dir(&self, channel: Option<&ChannelName>) -> PathBuf {
        let name = channel.map_or("", ChannelName::as_str);
        self.channels_dir.join(name)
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

    pub fn agent_at(&self, destination: &Destination) -> Option<&AgentOverview> {
        self.agent(destination.session()?)
    }

    pub fn view(&self, name: &crate::protocol::Line) -> Option<&View> {
        self.views.iter().find(|view| view.name == *name)
    }

    pub fn queue(&self, session: &SessionName) -> Option<&QueueStatus> {
        self.queues
            .iter()
            .find(|queue| queue.session_id == *session)
    }

    pub fn members(&self, channel: &ChannelName) -> &[Member] {
        match self.channels.get(channel) {
            Some(overview) => &overview.channel.members,
            None => &[],
        }
    }

    pub fn is_answering_in(&self, member: &Member, channel: &ChannelName) -> bool {
        self.agent_of(member)
            .is_some_and(|agent| agent.channel.as_ref() == Some(channel))
    }

    /// Describes a channel's activity, such as "alpha, beta answering…".
    pub fn activity(&self, channel: &ChannelName) -> Option<String> {
        let names: Vec<&str> = self
            .members(channel)
            .iter()
            .filter(|member| self.is_answering_in(member, channel))
            .map(|member| member.handle.as_str())
            .collect();
        if names.is_empty() {
            return None;
        }
        Some(format!("{} answering…", names.join(", ")))
    }
}

/// Scripts are left out, because a script counts as working for as long as it holds a task.
pub fn is_answering(row: &StatusRow) -> bool {
    row.condition.state == MemberState::Working && row.kind != SessionKind::Script
}

/// Reports a failure, and returns an empty value in its place.
fn or_empty<T: Default>(client: &Client, result: Result<T>) -> T {
    client.or_report(result).unwrap_or_default()
}
