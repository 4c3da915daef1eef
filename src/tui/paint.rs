//! Draws each pane into the area that it has been given.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Clear, Padding, Paragraph};

use super::canvas::{Canvas, Region};
use super::destination::Destination;
use super::feed::Feed;
use super::panes::agent::{self, AgentPane};
use super::panes::board::{self, BoardPane};
use super::panes::engine::{self, EngineRow};
use super::panes::recap::{self, RecapPane};
use super::panes::search::{self, SearchPane};
use super::panes::sidebar::Sidebar;
use super::panes::task::TaskPane;
use super::panes::{Focus, Main, Side, inbox, member, members};
use super::scroll::Picker;
use super::style::{self, ACCENT, BOLD, DIM, GOOD, Lines, PLAIN, WARN, clip, span};
use super::workers::MAX_HITS;
use crate::platform::clock;
use crate::protocol::{Channel, ChannelName, Member};

const MAX_COMPLETIONS: usize = 8;

const WELCOME: &str = "Channels where your agents talk.\n\nc  create a channel\nn  create an agent\n?  list the keys\nq  quit";

fn title(text: &str, about: &str) -> Vec<Span<'static>> {
    vec![span(text, BOLD), span(format!("  {about}"), DIM)]
}

impl Canvas<'_, '_> {
    pub fn sidebar(&mut self, area: Rect, sidebar: &mut Sidebar) {
        let [top, rest] =
            Layout::vertical([Length(1), Fill(1)]).areas(self.ruled(area, Borders::RIGHT));
        let [title, filter] = Layout::horizontal([Length(7), Fill(1)]).areas(top);
        self.frame
            .render_widget(span(" desk", ACCENT.bold()), title);
        sidebar
            .filter
            .draw(self.frame, filter, self.focus == Some(Focus::Filter));
        self.regions.push(Region {
            area: top,
            focus: Focus::Filter,
            item: None,
        });
        let rest = self.ruled(rest, Borders::TOP);
        let window = sidebar.window(self.brush(rest), rest.height.into());
        self.window(
            rest,
            Focus::Sidebar,
            window,
            self.marker(Focus::Sidebar, sidebar.list.at),
        );
        if sidebar.list.scroll.has_more_below(sidebar.list.keys.len()) {
            let corner = Rect::new(area.right() - 1, area.bottom() - 1, 1, 1);
            self.frame.render_widget(span("↓", BOLD.not_dim()), corner);
        }
    }

    pub fn side(&mut self, area: Rect, side: &mut Side, channel: &Channel) {
        let area = self.ruled(area, Borders::LEFT);
        let closing = span("Esc closes", DIM);
        match side {
            Side::Thread(feed) => {
                let area = self.heading(area, vec![span("Thread", BOLD)], closing);
                self.feed(
                    area,
                    feed,
                    [Focus::Side, Focus::SideInput],
                    &channel.members,
                );
            }
            Side::Members(list) => {
                let area = self.heading(area, vec![span("Members", BOLD)], closing);
                self.list(area, Focus::Side, list, "", |brush, it| {
                    members::draw(brush, channel, it)
                });
            }
        }
    }

    pub fn main(&mut self, area: Rect, main: &mut Main, members: &[Member]) {
        match main {
            Main::Welcome => {
                let area = self.heading(area, title("Welcome", ""), Span::default());
                self.frame.render_widget(
                    Paragraph::new(self.brush(area).text(" ", WELCOME, PLAIN)),
                    area,
                );
            }
            Main::Channel(feed) => {
                let name = &feed.conversation.channel;
                let goal = self
                    .brush
                    .snapshot
                    .channels
                    .get(name)
                    .map_or("", |it| it.channel.goal.as_str());
                let count = format!(
                    "{} member{}",
                    members.len(),
                    if members.len() == 1 { "" } else { "s" }
                );
                let area = self.heading(area, self.channel_title(name, goal), span(count, DIM));
                self.feed(area, feed, [Focus::Main, Focus::MainInput], members);
            }
            Main::Board(pane) => self.board(area, pane),
            Main::Agent(talk) => self.agent(area, talk),
            Main::Member(place) => self.member(area, place),
            Main::Recap(pane) => self.recap(area, pane),
            Main::Inbox(state) => {
                let area = self.heading(
                    area,
                    title("Inbox", "what is waiting for you"),
                    Span::default(),
                );
                let if_empty = if state.needs.is_some() {
                    "Nothing is waiting."
                } else {
                    "Looking…"
                };
                self.list(area, Focus::Main, &mut state.list, if_empty, inbox::draw);
            }
            Main::Search(state) => self.search(area, state),
            Main::Stars(list) => {
                let area = self.heading(
                    area,
                    title("Stars", "messages kept at hand"),
                    Span::default(),
                );
                self.list(
                    area,
                    Focus::Main,
                    list,
                    "Press * on a message to star it.",
                    search::draw_starred,
                );
            }
            Main::Engine(list) => self.engine(area, list),
        }
    }

    fn channel_title(&self, name: &ChannelName, about: &str) -> Vec<Span<'static>> {
        let mut spans = title(&format!("#{name}"), about);
        spans.splice(
            1..1,
            self.brush
                .snapshot
                .channels
                .get(name)
                .map(|it| style::title(&it.channel.title)),
        );
        spans
    }

    fn board(
        &mut self,
        area: Rect,
        BoardPane {
            overview,
            list,
            page,
            ..
        }: &mut BoardPane,
    ) {
        if let Some(page) = page {
            return self.task(area, &overview.channel, page);
        }
        let target = overview
            .target
            .as_ref()
            .map(|branch| format!("lands on {branch}"));
        let area = self.heading(
            area,
            self.channel_title(&overview.channel, "board"),
            span(target.unwrap_or_default(), DIM),
        );
        self.grouped(
            (area, Focus::Main),
            list,
            "There are no tasks yet. Press a to add one.",
            |id| board::heading(overview, *id),
            |brush, id| board::draw(brush, overview, *id),
        );
    }

    fn task(&mut self, area: Rect, channel: &ChannelName, page: &mut TaskPane) {
        let [_, below] = Layout::vertical([Length(2), Fill(1)]).areas(area);
        let window = page.window(self.inner_brush(below), below.height.into());
        let mut left = vec![span(format!("#{channel} {}  ", page.id), BOLD)];
        left.extend(
            page.task()
                .map(|it| span(it.state, style::of_task(it.state).bold())),
        );
        left.extend(
            page.task()
                .map(|it| span(format!("  {}", style::age(it.since)), DIM)),
        );
        if page.has_changed_in_review() {
            left.push(span("  changed since you opened it", WARN.bold()));
        }
        self.heading(
            area,
            left,
            span(
                if page.has_more_below() {
                    "↓ more below"
                } else {
                    ""
                },
                DIM,
            ),
        );
        self.indented(below, Focus::Main, window, None);
    }

    fn agent(&mut self, area: Rect, talk: &mut AgentPane) {
        let named = &talk.named;
        let place = Destination::Agent(talk.named.name.clone());
        let row = self.brush.snapshot.row(&place);
        let name = row.map_or_else(
            || style::badge(named.agent.face, &named.name),
            |row| self.brush.portrait(&place, row),
        );
        let state = row.map(|it| span(it.condition.state, style::of_doing(it.condition.state)));
        let left = vec![name, style::title(&named.agent.title), agent::about(named)];
        let area = self.heading(area, left, state.unwrap_or_default());
        let [above, below] = Self::split(area, &talk.composer);
        let window = talk.window(self.brush(area), above.height.into());
        self.settled(above, Focus::Main, window, |_| Span::default());
        let note = talk.scroll.foot.map(|_| span(" ↓ more below ", WARN));
        self.boxed(below, &talk.composer.field, Focus::MainInput, note);
    }

    fn member(&mut self, area: Rect, place: &Destination) {
        let Some(row) = self.brush.snapshot.row(place) else {
            return;
        };
        let state = span(row.condition.state, style::of_doing(row.condition.state));
        let area = self.heading(
            area,
            vec![self.brush.portrait(place, row), member::about(row)],
            state,
        );
        let brush = style::Brush {
            width: area.width.into(),
            ..self.brush
        };
        self.frame.render_widget(
            Paragraph::new(member::draw(brush, place, row, area.height.into())),
            area,
        );
        self.regions.push(Region {
            area,
            focus: Focus::Main,
            item: None,
        });
    }

    fn recap(&mut self, area: Rect, RecapPane { recap, list, .. }: &mut RecapPane) {
        let since = recap
            .as_ref()
            .map(|it| format!("since {}", style::when(clock::local(it.since))));
        let area = self.heading(
            area,
            title("While you were away", &since.unwrap_or_default()),
            Span::default(),
        );
        let summary = recap.as_ref().map(recap::summary).unwrap_or_default();
        let [top, rest] =
            Layout::vertical([Length(if summary.is_empty() { 0 } else { 2 }), Fill(1)]).areas(area);
        self.line(
            top,
            Span::default(),
            clip([vec![" ".into()], summary].concat(), self.brush(area).width),
        );
        let if_empty = if recap.is_some() {
            "Nothing has happened, and nothing waits."
        } else {
            "Looking…"
        };
        self.grouped(
            (rest, Focus::Main),
            list,
            if_empty,
            recap::heading,
            recap::draw,
        );
    }

    fn search(&mut self, area: Rect, state: &mut SearchPane) {
        let count = match state.hits.keys.len() {
            0 => String::new(),
            MAX_HITS => format!("the newest {MAX_HITS}"),
            count => format!("{count} found"),
        };
        let name = state.view.as_ref().map_or("Search", |name| name.as_str());
        let area = self.heading(area, title(name, &count), Span::default());
        let [top, rest] = Layout::vertical([Length(3), Fill(1)]).areas(area);
        self.boxed(top, &state.query, Focus::MainInput, None);
        let if_empty = state.if_empty().to_owned();
        let pattern = state.pattern.as_ref();
        self.list(
            rest,
            Focus::MainInput,
            &mut state.hits,
            &if_empty,
            |brush, hit| search::draw(brush, pattern, hit),
        );
    }

    fn engine(&mut self, area: Rect, list: &mut Picker<EngineRow>) {
        let snapshot = self.brush.snapshot;
        let brush = self.brush(area);

        let (state, style): (_, Style) = if snapshot.is_served == Some(true) {
            ("server running", GOOD)
        } else {
            ("no server", WARN)
        };
        let area = self.heading(
            area,
            title("Engine", "queues and deliveries"),
            span(state, style),
        );
        let [above, below] = Layout::vertical([Fill(2), Fill(1)]).areas(area);
        self.list(
            above,
            Focus::Main,
            list,
            "There are no sessions.",
            engine::draw,
        );
        let below = self.ruled(below, Borders::TOP);
        let newest = &snapshot.events[snapshot.events.len().saturating_sub(below.height.into())..];
        below
            .rows()
            .zip(newest)
            .for_each(|(row, event)| self.line(row, Span::default(), engine::event(brush, event)));
    }

    /// What stands in the top of the message field's frame.
    fn note(&self, feed: &Feed, focus: Focus) -> Option<Span<'static>> {
        let snapshot = self.brush.snapshot;
        let channel = &feed.conversation.channel;
        let first = if self.focus == Some(focus) {
            ""
        } else {
            "↑, then "
        };
        let held = Vec::from_iter(snapshot.held_in(channel)).join(", ");
        let (text, style) = match snapshot.activity(channel).filter(|_| focus == Focus::Main) {
            _ if feed.scroll.foot.is_some() => ("↓ more below".into(), WARN),
            Some(activity) => (activity, GOOD),
            None if !held.is_empty() && focus == Focus::Main => {
                (format!("{held} held: {first}C continues"), WARN)
            }
            None if feed.news_above.is_some() => (format!("↑ new above: {first}u"), WARN),
            None => return None,
        };
        Some(span(format!(" {text} "), style))
    }

    fn feed(
        &mut self,
        area: Rect,
        feed: &mut Feed,
        [focus, input]: [Focus; 2],
        members: &[Member],
    ) {
        let [above, below] = Self::split(area, &feed.composer);
        let window = feed.window(self.brush(above), above.height.into());
        let chosen = feed.selected_at();
        let marker = self.marker(focus, feed.selected_at().unwrap_or(0));
        self.settled(above, focus, window, |item| match chosen {
            Some(chosen) if chosen == item => marker(item),
            _ if feed.calls_me(item) => span("▏", WARN),
            _ => Span::default(),
        });
        let note = self.note(feed, focus);
        self.boxed(below, &feed.composer.field, input, note);
        if let Some((names, chosen)) = feed
            .composer
            .completions(members)
            .filter(|_| self.focus == Some(input))
        {
            let brush = self.brush(above);
            let line = |(at, name): (usize, &String)| {
                Line::from(vec![
                    span(if at == chosen { "❯ " } else { "  " }, ACCENT.bold()),
                    brush.name(&feed.conversation.channel, name),
                ])
            };
            let shown = names
                .iter()
                .enumerate()
                .skip((chosen + 1).saturating_sub(MAX_COMPLETIONS))
                .take(MAX_COMPLETIONS);
            let lines: Lines = shown.map(line).collect();
            let [_, popup] =
                Layout::vertical([Fill(1), Length(lines.len() as u16 + 1)]).areas(above);
            let block = Block::new()
                .borders(Borders::TOP)
                .border_style(DIM)
                .title(span("─ Tab completes ", DIM))
                .padding(Padding::left(1));
            self.frame.render_widget(Clear, popup);
            self.frame
                .render_widget(Paragraph::new(lines).block(block), popup);
        }
    }
}
