use ratatui::text::{Line, Span};

use super::member;
use crate::ops::{ChannelOverview, StatusRow};
use crate::protocol::session::presence::MemberState;
use crate::protocol::text;
use crate::tui::composer::Field;
use crate::tui::destination::Destination;
use crate::tui::scroll::{Picker, Window};
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{self, ACCENT, BOLD, Brush, DIM, GOOD, Lines, PLAIN, WARN, clip, span};

pub struct Sidebar {
    pub filter: Field,
    pub list: Picker<Destination>,
}

/// Each place, with the words that find it. An empty one is listed only while it is open.
fn places(snapshot: &ChatSnapshot, open: Option<&Destination>) -> Vec<(String, Destination)> {
    let is_listed = |place: &Destination, has_any: bool| has_any || open == Some(place);
    let mut all = vec![
        ("recap while you were away".into(), Destination::Recap),
        ("inbox".into(), Destination::Inbox),
        ("search".into(), Destination::Search),
    ];
    if is_listed(&Destination::Stars, !snapshot.stars.is_empty()) {
        all.push(("stars".into(), Destination::Stars));
    }
    all.push(("engine".into(), Destination::Engine));
    for (name, ChannelOverview { channel, tasks, .. }) in &snapshot.channels {
        all.push((
            format!("{name} {}", channel.title),
            Destination::Channel(name.clone()),
        ));
        let board = Destination::Board(name.clone());
        if is_listed(&board, tasks.events > 0) {
            all.push((format!("{name} board {}", channel.title), board));
        }
    }
    for (place, row) in &snapshot.roll {
        let title = title_of(snapshot, place);
        all.push((format!("{}{title}", row.name), place.clone()));
    }
    all.extend(
        snapshot
            .views
            .iter()
            .map(|view| (view.name.to_string(), Destination::View(view.name.clone()))),
    );
    all
}

fn title_of(snapshot: &ChatSnapshot, place: &Destination) -> Span<'static> {
    let agent = place.session().and_then(|name| snapshot.agent(name));
    agent
        .map(|it| style::title(&it.named.agent.title))
        .unwrap_or_default()
}

impl Sidebar {
    pub fn new() -> Self {
        Self {
            filter: Field::new("", "^K to find"),
            list: Picker::default(),
        }
    }

    pub fn fill(&mut self, snapshot: &ChatSnapshot, open: Option<&Destination>) {
        let wanted = self
            .filter
            .text()
            .trim_start_matches(['#', '@'])
            .to_lowercase();
        let mut found = places(snapshot, open);
        found.retain(|(words, _)| words.to_lowercase().contains(&wanted));
        // A name that starts with what is typed is the likeliest one to be meant.
        let best = found
            .iter()
            .position(|(words, _)| words.to_lowercase().starts_with(&wanted));
        let is_new = self.list.keys.is_empty();
        let before = self.list.at;
        self.list
            .fill(found.into_iter().map(|(_, place)| place).collect());
        let at = best.filter(|_| is_new).unwrap_or(self.list.at);
        if at != before {
            self.list.choose(at);
        }
    }

    pub fn point_at(&mut self, place: &Destination) {
        if let Some(at) = self
            .list
            .keys
            .iter()
            .position(|key| key == place)
            .filter(|at| *at != self.list.at)
        {
            self.list.choose(at);
        }
    }

    pub fn window(&mut self, brush: Brush<'_>, height: usize) -> Window {
        let heading = |place: &_| heading(brush, place);
        let is_finding = !self.filter.is_empty();
        self.list.grouped(height, heading, |place| {
            entry(brush, place, is_finding).unwrap_or_else(|| vec![Line::default()])
        })
    }
}

fn heading(brush: Brush<'_>, place: &Destination) -> Option<Line<'static>> {
    let text = match place {
        Destination::Channel(_) | Destination::Board(_) => "CHANNELS".into(),
        Destination::View(_) => "VIEWS".into(),
        Destination::Script(_) => "SCRIPTS".into(),
        Destination::Agent(_) | Destination::Session(_) => {
            let dir = brush.snapshot.row(place)?.project.as_deref();
            let whole = dir.map(style::folder).unwrap_or_default();
            let last = dir
                .and_then(|dir| dir.file_name())
                .filter(|_| whole.chars().count() > 14);
            format!(
                "AGENTS {}",
                last.map_or(whole, |last| format!("…/{}", last.display()))
            )
        }
        _ => return None,
    };
    Some(clip(vec![span(text, DIM)], brush.width))
}

/// One line, and another if it is at something.
fn member(brush: Brush<'_>, place: &Destination, row: &StatusRow) -> Lines {
    let name = vec![brush.portrait(place, row), title_of(brush.snapshot, place)];
    let spent = style::spending(&row.spent);
    let state = row.condition.state;
    if matches!(
        state,
        MemberState::Idle | MemberState::Offline | MemberState::Paused
    ) {
        let right = span(
            format!("{state} {spent}").trim_end(),
            style::of_doing(state),
        );
        if Line::from(name.clone()).width() + right.width() < brush.width {
            return vec![brush.spread(name, right)];
        }
    }
    vec![
        brush.spread(name, span(spent, DIM)),
        clip(vec!["   ".into(), member::doing(row)], brush.width),
    ]
}

fn entry(brush: Brush<'_>, place: &Destination, is_finding: bool) -> Option<Lines> {
    let snapshot = brush.snapshot;
    let tool = |name: &str, note| Some(vec![brush.spread(vec![span(name, PLAIN)], note)]);
    match place {
        Destination::Recap => {
            let spent = style::spending(&snapshot.spent_today());
            tool(
                "Recap",
                span(
                    if spent.is_empty() {
                        spent
                    } else {
                        format!("{spent} today")
                    },
                    DIM,
                ),
            )
        }
        Destination::Inbox if !snapshot.permits.is_empty() => tool(
            "Inbox",
            span(format!("{} to allow", snapshot.permits.len()), WARN.bold()),
        ),
        Destination::Inbox => tool("Inbox", Span::default()),
        Destination::Search => tool("Search", Span::default()),
        Destination::Stars => tool("Stars", span(snapshot.stars.len(), DIM)),
        Destination::Engine => tool(
            "Engine",
            span(
                if snapshot.is_served == Some(false) {
                    "down"
                } else {
                    ""
                },
                WARN,
            ),
        ),
        Destination::View(name) => tool(name.as_str(), Span::default()),
        Destination::Channel(name) => snapshot
            .channels
            .get(name)
            .map(|overview| channel(brush, overview)),
        Destination::Board(name) => {
            let first = snapshot.channels.get(name)?.tasks.counts.first();
            let count = first
                .map(|(state, count)| span(format!("{count} {state}"), style::of_task(*state)));
            tool(
                &if is_finding {
                    format!("#{name} board")
                } else {
                    "  Board".into()
                },
                count.unwrap_or_default(),
            )
        }
        Destination::Agent(_) | Destination::Session(_) | Destination::Script(_) => {
            snapshot.row(place).map(|row| member(brush, place, row))
        }
    }
}

fn channel(
    brush: Brush<'_>,
    ChannelOverview {
        channel,
        last,
        unread,
        calls,
        is_from_ta,
        ..
    }: &ChannelOverview,
) -> Lines {
    let mut title = vec![span(
        format!("#{}", channel.name),
        if unread.is_empty() { PLAIN } else { BOLD },
    )];
    title.push(style::title(&channel.title));
    title.extend(
        channel
            .lead()
            .filter(|_| channel.title.is_empty())
            .into_iter()
            .flat_map(|lead| {
                [
                    " ".into(),
                    brush
                        .name(&channel.name, lead.handle.as_str())
                        .patch_style(PLAIN.not_bold()),
                ]
            }),
    );
    let mark = match unread.is_empty() {
        _ if *is_from_ta => span("new", GOOD.bold()),
        false if *calls => span("@", WARN.bold()),
        false => span("●", ACCENT),
        true => Span::default(),
    };
    let last = last.as_ref().map(|message| {
        let text = text::excerpt(&message.body[..message.body.floor_char_boundary(400)], 60);
        span(
            if message.author.is_desk() {
                text
            } else {
                format!("{}: {text}", message.author)
            },
            DIM,
        )
    });
    let below = brush
        .snapshot
        .activity(&channel.name)
        .map(|text| span(text, GOOD))
        .or(last);
    vec![
        brush.spread(title, mark),
        clip(
            vec!["  ".into(), below.unwrap_or(span("no messages", DIM))],
            brush.width,
        ),
    ]
}
