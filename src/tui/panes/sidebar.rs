use ratatui::text::{Line, Span};

use super::Destination;
use crate::ops::{AgentOverview, AgentState, ChannelOverview};
use crate::platform::clock;
use crate::protocol::text;
use crate::tui::composer::Field;
use crate::tui::scroll::{Picker, Window};
use crate::tui::snapshot::Snapshot;
use crate::tui::style::{self, ACCENT, BOLD, Brush, DIM, GOOD, Lines, PLAIN, WARN, clip, span};

pub struct Sidebar {
    pub filter: Field,
    pub list: Picker<Destination>,
}

pub fn doing(AgentOverview { state, channel, .. }: &AgentOverview) -> Span<'static> {
    match (state, channel) {
        (AgentState::Idle, _) => span("idle", DIM),
        (AgentState::Answering, None) => span("answering…", GOOD),
        (AgentState::Answering, Some(channel)) => span(format!("answering in #{channel}"), GOOD),
    }
}

impl Sidebar {
    pub fn new() -> Self {
        Self { filter: Field::new("", "^K to find"), list: Picker::default() }
    }

    pub fn fill(&mut self, snapshot: &Snapshot) {
        let wanted = self.filter.text().trim_start_matches(['#', '@']).to_lowercase();
        let tools = [
            ("inbox", Destination::Inbox),
            ("search", Destination::Search),
            ("engine", Destination::Engine),
        ];
        let channels = snapshot
            .channels
            .keys()
            .map(|name| (name.as_str(), Destination::Channel(name.clone())));
        let agents = snapshot
            .agents
            .iter()
            .map(|agent| (agent.named.name.as_str(), Destination::Agent(agent.named.name.clone())));
        let all = tools.into_iter().chain(channels).chain(agents);
        self.list.fill(
            all.filter(|(name, _)| name.to_lowercase().contains(&wanted))
                .map(|(_, place)| place)
                .collect(),
        );
    }

    pub fn point_at(&mut self, place: &Destination) {
        if let Some(at) =
            self.list.keys.iter().position(|key| key == place).filter(|at| *at != self.list.at)
        {
            self.list.choose(at);
        }
    }

    pub fn window(&mut self, brush: Brush<'_>, height: usize) -> Window {
        let headings: Vec<_> =
            self.list.keys.iter().map(|place| heading(brush.snapshot, place)).collect();
        self.list.window(height, |at, place| {
            let mut lines = Lines::new();
            if let Some(heading) =
                headings[at].as_ref().filter(|_| at == 0 || headings[at - 1] != headings[at])
            {
                lines.extend(
                    [Line::default(), clip(vec![span(heading, DIM)], brush.width)]
                        .map(|line| line.style(style::ASIDE)),
                );
            }
            lines.extend(entry(brush, place).unwrap_or_else(|| vec![Line::default()]));
            lines
        })
    }
}

fn heading(snapshot: &Snapshot, place: &Destination) -> Option<String> {
    match place {
        Destination::Channel(_) => Some("CHANNELS".into()),
        Destination::Agent(name) => {
            let dir = &snapshot.agent(name)?.named.dir;
            let whole = style::folder(dir);
            let last = dir
                .file_name()
                .filter(|_| whole.chars().count() > 14)
                .map(|last| format!("…/{}", last.display()));
            Some(format!("AGENTS {}", last.unwrap_or(whole)))
        }
        _ => None,
    }
}

fn entry(brush: Brush<'_>, place: &Destination) -> Option<Lines> {
    let snapshot = brush.snapshot;
    let tool = |name: &str, note| Some(vec![brush.spread(vec![span(name, PLAIN)], note)]);
    match place {
        Destination::Inbox if !snapshot.permits.is_empty() => {
            tool("Inbox", span(format!("{} to allow", snapshot.permits.len()), WARN.bold()))
        }
        Destination::Inbox => tool("Inbox", Span::default()),
        Destination::Search => tool("Search", Span::default()),
        Destination::Engine => {
            tool("Engine", span(if snapshot.is_served == Some(false) { "down" } else { "" }, WARN))
        }
        Destination::Channel(name) => {
            snapshot.channels.get(name).map(|overview| channel(brush, overview))
        }
        Destination::Agent(name) => {
            let agent = snapshot.agent(name)?;
            let when = agent
                .summary
                .last_turn_at
                .map(|at| style::when(clock::local(at)))
                .unwrap_or_default();
            let badge = style::badge(agent.named.agent.face, name);
            Some(vec![
                brush.spread(vec![badge], span(when, DIM)),
                clip(vec!["  ".into(), doing(agent)], brush.width),
            ])
        }
    }
}

fn channel(
    brush: Brush<'_>,
    ChannelOverview { channel, last, unread, calls, is_from_ta }: &ChannelOverview,
) -> Lines {
    let mut title =
        vec![span(format!("#{}", channel.name), if unread.is_empty() { PLAIN } else { BOLD })];
    title.extend(channel.lead().into_iter().flat_map(|lead| {
        [" ".into(), brush.name(&channel.name, lead.handle.as_str()).patch_style(PLAIN.not_bold())]
    }));
    let mark = match unread.is_empty() {
        _ if *is_from_ta => span("new", GOOD.bold()),
        false if *calls => span("@", WARN.bold()),
        false => span("●", ACCENT),
        true => Span::default(),
    };
    let last = last.as_ref().map(|message| {
        let text = text::excerpt(&message.body[..message.body.floor_char_boundary(400)], 60);
        span(
            if message.author.is_desk() { text } else { format!("{}: {text}", message.author) },
            DIM,
        )
    });
    let below = brush.snapshot.activity(&channel.name).map(|text| span(text, GOOD)).or(last);
    vec![
        brush.spread(title, mark),
        clip(vec!["  ".into(), below.unwrap_or(span("no messages", DIM))], brush.width),
    ]
}
