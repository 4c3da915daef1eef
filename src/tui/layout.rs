//! Where everything goes.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Borders, Clear, Padding, Paragraph};

use super::app::{App, Region};
use super::command::Command;
use super::composer::{Composer, Field};
use super::feed::Feed;
use super::keys::KeyBinding;
use super::panes::sidebar::{self, Sidebar};
use super::panes::{Focus, Main, Side, engine, inbox, members, search};
use super::scroll::{Picker, Window};
use super::snapshot::Snapshot;
use super::style::{self, ACCENT, ASIDE, BOLD, Brush, DIM, GOOD, Lines, PLAIN, WARN, span};
use super::workers::MAX_HITS;
use crate::protocol::Member;

const SIDEBAR_WIDTH: u16 = 26;
/// The least that a pane beside another may have.
const PANE_WIDTH: u16 = 38;
const MAX_COMPLETIONS: usize = 8;

const WELCOME: &str = "Channels where your agents talk.\n\nc  create a channel\nn  create an agent\n?  list the keys\nq  quit";

struct Canvas<'a, 'f> {
    frame: &'a mut Frame<'f>,
    snapshot: &'a Snapshot,
    has_colour: bool,
    /// The focused part, or `None` while a dialog has the focus.
    focus: Option<Focus>,
    regions: Vec<Region>,
}

pub fn draw(frame: &mut Frame<'_>, app: &mut App) {
    let focus = app.dialog.is_none().then_some(app.focus);
    let (screen, members) = (frame.area(), app.mentionable());
    let brush =
        Brush { snapshot: &app.snapshot, has_colour: app.has_colour, width: screen.width.into() };
    let status = status(brush, app);
    let [panes, bottom] =
        Layout::vertical([Fill(1), Length(status.len().min(4) as u16)]).areas(screen);
    frame.render_widget(Paragraph::new(status), bottom);

    let mut painter = Canvas {
        frame,
        snapshot: &app.snapshot,
        has_colour: app.has_colour,
        focus,
        regions: Vec::new(),
    };
    let [left, middle, right] = columns(panes, app.focus, app.side.is_some());
    if !left.is_empty() {
        painter.sidebar(left, &mut app.sidebar);
    }
    if !middle.is_empty() {
        painter.main(middle, &mut app.main, &members);
    }
    if let Some((side, overview)) = app
        .side
        .as_mut()
        .zip(app.main.channel().and_then(|name| app.snapshot.channels.get(name)))
        .filter(|_| !right.is_empty())
    {
        let area = painter.ruled(right, Borders::LEFT);
        match side {
            Side::Thread(feed) => {
                let area =
                    painter.heading(area, vec![span("Thread", BOLD)], span("Esc closes", DIM));
                painter.feed(area, feed, [Focus::Side, Focus::SideInput], &members);
            }
            Side::Members(list) => {
                let area =
                    painter.heading(area, vec![span("Members", BOLD)], span("Esc closes", DIM));
                painter.list(area, Focus::Side, list, "", |brush, handle| {
                    members::draw(brush, &overview.channel, handle)
                });
            }
        }
    }
    app.regions = painter.regions;
    for x in [left.right().wrapping_sub(1), right.x] {
        frame
            .buffer_mut()
            .cell_mut((x, 1))
            .filter(|cell| cell.symbol() == "│")
            .map(|cell| cell.set_symbol("┼"));
    }
    app.dialog.iter_mut().for_each(|dialog| dialog.draw(frame, brush));
    if !app.has_colour {
        frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
    }
}

/// The sidebar, the main pane and the side pane. Those without the focus give way when there is no room.
fn columns(area: Rect, focus: Focus, has_side: bool) -> [Rect; 3] {
    let (in_sidebar, in_side) = (
        matches!(focus, Focus::Sidebar | Focus::Filter),
        matches!(focus, Focus::Side | Focus::SideInput),
    );
    let panes = if has_side { 2 } else { 1 };
    let shown = match area.width {
        width if width >= SIDEBAR_WIDTH + panes * PANE_WIDTH => [true, true, has_side],
        width if in_sidebar => [true, width >= SIDEBAR_WIDTH + PANE_WIDTH, false],
        width if width >= 2 * PANE_WIDTH => [false, true, true],
        _ => [false, !in_side, in_side],
    };
    let sizes = [
        if shown[1] {
            Length(SIDEBAR_WIDTH + if area.width >= 120 { 2 } else { 0 })
        } else {
            Fill(1)
        },
        Fill(6),
        Fill(5),
    ];
    Layout::horizontal(
        sizes
            .into_iter()
            .zip(shown)
            .map(|(size, is_shown)| if is_shown { size } else { Length(0) }),
    )
    .areas(area)
}

fn status(brush: Brush<'_>, app: &App) -> Lines {
    if let Some((text, style)) = &app.flash {
        return brush.text(" ", text, *style);
    }
    let alert = match (app.snapshot.permits.first(), app.snapshot.is_served) {
        (Some(permit), _) if !matches!(app.main, Main::Inbox(_)) => {
            format!("{} asks to {}: ^G ", permit.agent, permit.kind)
        }
        (_, Some(false)) if app.is_typing() => "no server: nobody is woken ".into(),
        (_, Some(false)) => "no server: S starts it ".into(),
        _ => String::new(),
    };
    let own = app
        .tables()
        .iter()
        .copied()
        .flatten()
        .filter(|it| !it.0.is_empty() && !matches!(it.2, Command::Step(_)));
    let general: &[_] = match app.focus {
        Focus::MainInput if app.main.channel().is_some() => {
            &[("Esc", "messages"), ("^O", "members"), ("^K", "find"), ("^G", "inbox")]
        }
        Focus::MainInput if matches!(app.main, Main::Agent(_)) => {
            &[("Esc", "actions"), ("^K", "find"), ("^G", "inbox")]
        }
        _ if app.is_typing() => &[("Esc", "back")],
        _ => &[("c", "new channel"), ("n", "new agent"), ("q", "quit")],
    };
    let first: &[_] =
        if app.is_typing() { &[("?", "keys")] } else { &[("?", "keys"), ("Space", "menu")] };
    let hints = first
        .iter()
        .copied()
        .chain(own.map(|it: &KeyBinding| (it.key(), it.1)))
        .chain(general.iter().copied());
    let (alert, mut line) = (span(alert, WARN.bold()), Line::default());
    for (key, label) in hints {
        let hint = Line::from(vec![span(format!(" {key}"), BOLD), span(format!(" {label} "), DIM)]);
        if line.width() + hint.width() + alert.width() >= brush.width {
            break;
        }
        line.extend(hint);
    }
    vec![brush.spread(line.spans, alert)]
}

impl<'a> Canvas<'a, '_> {
    /// Returns the brush for content to the right of a gutter.
    fn brush(&self, area: Rect) -> Brush<'a> {
        Brush {
            snapshot: self.snapshot,
            has_colour: self.has_colour,
            width: area.width.saturating_sub(2).into(),
        }
    }

    fn ruled(&mut self, area: Rect, side: Borders) -> Rect {
        let block = Block::new().borders(side).border_style(DIM);
        self.frame.render_widget(&block, area);
        block.inner(area)
    }

    fn line(&mut self, row: Rect, gutter: Span<'_>, line: Line<'_>) {
        let [left, right] = Layout::horizontal([Length(1), Fill(1)]).areas(row);
        self.frame.render_widget(gutter, left);
        self.frame.render_widget(line, right);
    }

    /// Draws a heading, and returns the rest of the area.
    fn heading(&mut self, area: Rect, left: Vec<Span<'static>>, right: Span<'static>) -> Rect {
        let [top, rest] = Layout::vertical([Length(1), Fill(1)]).areas(area);
        self.line(top, Span::default(), self.brush(area).spread(left, right));
        self.ruled(rest, Borders::TOP)
    }

    fn window(
        &mut self,
        area: Rect,
        focus: Focus,
        window: Window,
        gutter: impl Fn(usize) -> Span<'static>,
    ) {
        self.regions.push(Region { area, focus, item: None });
        for (row, (item, line)) in area.rows().zip(window) {
            let is_own = line.style != ASIDE;
            self.regions.push(Region { area: row, focus, item: is_own.then_some(item) });
            self.line(row, if is_own { gutter(item) } else { Span::default() }, line);
        }
    }

    fn marker(&self, focus: Focus, chosen: usize) -> impl Fn(usize) -> Span<'static> + use<> {
        let has_focus = self.focus == Some(focus)
            || (focus, self.focus) == (Focus::Sidebar, Some(Focus::Filter));
        move |item| match item == chosen {
            true if has_focus => span("▌", ACCENT.bold()),
            true => span("▎", ACCENT),
            false => Span::default(),
        }
    }

    fn list<K: PartialEq>(
        &mut self,
        area: Rect,
        focus: Focus,
        list: &mut Picker<K>,
        if_empty: &str,
        draw: impl Fn(Brush<'_>, &K) -> Lines,
    ) {
        let brush = Brush { width: self.brush(area).width.saturating_sub(1), ..self.brush(area) };
        let indent = |mut line: Line<'static>| {
            line.spans.insert(0, " ".into());
            line
        };
        let window = list.window(area.height.into(), |_, key| {
            draw(brush, key).into_iter().map(indent).collect()
        });
        self.window(area, focus, window, self.marker(focus, list.at));
        if list.keys.is_empty() {
            self.frame.render_widget(Paragraph::new(brush.text(" ", if_empty, DIM)), area);
        }
    }

    fn sidebar(&mut self, area: Rect, sidebar: &mut Sidebar) {
        let [top, rest] =
            Layout::vertical([Length(1), Fill(1)]).areas(self.ruled(area, Borders::RIGHT));
        let [title, filter] = Layout::horizontal([Length(7), Fill(1)]).areas(top);
        self.frame.render_widget(span(" desk", ACCENT.bold()), title);
        sidebar.filter.draw(self.frame, filter, self.focus == Some(Focus::Filter));
        self.regions.push(Region { area: top, focus: Focus::Filter, item: None });
        let rest = self.ruled(rest, Borders::TOP);
        let window = sidebar.window(self.brush(rest), rest.height.into());
        self.window(rest, Focus::Sidebar, window, self.marker(Focus::Sidebar, sidebar.list.at));
    }

    fn boxed(&mut self, area: Rect, field: &Field, focus: Focus, note: Option<Span<'static>>) {
        let has_focus = self.focus == Some(focus);
        let block =
            Block::bordered().border_type(BorderType::Rounded).padding(Padding::horizontal(1));
        let block = block
            .border_style(if has_focus { ACCENT } else { DIM })
            .title(Line::from_iter(note).style(PLAIN.not_dim()));
        self.frame.render_widget(&block, area);
        field.draw(self.frame, block.inner(area), has_focus);
        self.regions.push(Region { area, focus, item: None });
    }

    /// The areas of a conversation and of its composer.
    fn split(area: Rect, composer: &Composer) -> [Rect; 2] {
        let height =
            (composer.field.height(area.width.saturating_sub(4)) + 2).min((area.height / 2).max(3));
        Layout::vertical([Fill(1), Length(height)]).areas(area)
    }

    /// Draws like [`Self::window`], but aligned to the bottom of the area.
    fn settled(
        &mut self,
        area: Rect,
        focus: Focus,
        window: Window,
        gutter: impl Fn(usize) -> Span<'static>,
    ) {
        self.regions.push(Region { area, focus, item: None });
        let [_, used] = Layout::vertical([Fill(1), Length(window.len() as u16)]).areas(area);
        self.window(used, focus, window, gutter);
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
        let (chosen, marker) =
            (feed.selected_at(), self.marker(focus, feed.selected_at().unwrap_or(0)));
        self.settled(above, focus, window, |item| match chosen {
            Some(chosen) if chosen == item => marker(item),
            _ if feed.calls_me(item) => span("▏", WARN),
            _ => Span::default(),
        });
        let activity =
            self.snapshot.activity(&feed.conversation.channel).filter(|_| focus == Focus::Main);
        let note = feed
            .scroll
            .foot
            .map(|_| span(" ↓ more below ", WARN))
            .or(activity.map(|text| span(format!(" {text} "), GOOD)))
            .or(feed.news_above.as_ref().map(|_| {
                span(
                    if self.focus == Some(focus) {
                        " ↑ new above: u "
                    } else {
                        " ↑ new above: ↑, then u "
                    },
                    WARN,
                )
            }));
        self.boxed(below, &feed.composer.field, input, note);
        if let Some((names, chosen)) =
            feed.composer.completions(members).filter(|_| self.focus == Some(input))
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
            self.frame.render_widget(Paragraph::new(lines).block(block), popup);
        }
    }

    fn main(&mut self, area: Rect, main: &mut Main, members: &[Member]) {
        let (snapshot, brush) = (self.snapshot, self.brush(area));
        let title =
            |text: &str, about: String| vec![span(text, BOLD), span(format!("  {about}"), DIM)];
        match main {
            Main::Welcome => {
                let area = self.heading(area, title("Welcome", String::new()), Span::default());
                self.frame.render_widget(Paragraph::new(brush.text(" ", WELCOME, PLAIN)), area);
            }
            Main::Channel(feed) => {
                let name = &feed.conversation.channel;
                let goal = snapshot
                    .channels
                    .get(name)
                    .map(|overview| overview.channel.goal.to_string())
                    .unwrap_or_default();
                let count = format!(
                    "{} member{}",
                    members.len(),
                    if members.len() == 1 { "" } else { "s" }
                );
                let area = self.heading(area, title(&format!("#{name}"), goal), span(count, DIM));
                self.feed(area, feed, [Focus::Main, Focus::MainInput], members);
            }
            Main::Agent(talk) => {
                let (named, overview) = (&talk.named, snapshot.agent(&talk.named.name));
                let about = span(
                    format!("  {} · {}", named.agent.provider, style::folder(&named.dir)),
                    DIM,
                );
                let left = vec![style::badge(named.agent.face, &named.name), about];
                let area =
                    self.heading(area, left, overview.map(sidebar::doing).unwrap_or_default());
                let [above, below] = Self::split(area, &talk.composer);
                let window = talk.window(brush, above.height.into());
                self.settled(above, Focus::Main, window, |_| Span::default());
                self.boxed(
                    below,
                    &talk.composer.field,
                    Focus::MainInput,
                    talk.scroll.foot.map(|_| span(" ↓ more below ", WARN)),
                );
            }
            Main::Inbox(state) => {
                let area = self.heading(
                    area,
                    title("Inbox", "what is waiting for you".into()),
                    Span::default(),
                );
                let if_empty =
                    if state.needs.is_some() { "Nothing is waiting." } else { "Looking…" };
                self.list(area, Focus::Main, &mut state.list, if_empty, inbox::draw);
            }
            Main::Search(state) => {
                let count = match state.hits.keys.len() {
                    0 => String::new(),
                    MAX_HITS => format!("the newest {MAX_HITS}"),
                    count => format!("{count} found"),
                };
                let area = self.heading(area, title("Search", count), Span::default());
                let ([top, rest], pattern) =
                    (Layout::vertical([Length(3), Fill(1)]).areas(area), state.pattern.as_ref());
                self.boxed(top, &state.query, Focus::MainInput, None);
                let if_empty = if pattern.is_some() { "Nothing matches." } else { "" };
                self.list(rest, Focus::MainInput, &mut state.hits, if_empty, |brush, hit| {
                    search::draw(brush, pattern, hit)
                });
            }
            Main::Engine(list) => {
                let (state, style): (_, Style) = if snapshot.is_served == Some(true) {
                    ("server running", GOOD)
                } else {
                    ("no server", WARN)
                };
                let area = self.heading(
                    area,
                    title("Engine", "queues and deliveries".into()),
                    span(state, style),
                );
                let [above, below] = Layout::vertical([Fill(2), Fill(1)]).areas(area);
                self.list(above, Focus::Main, list, "There are no sessions.", engine::draw);
                let below = self.ruled(below, Borders::TOP);
                let newest =
                    &snapshot.events[snapshot.events.len().saturating_sub(below.height.into())..];
                below.rows().zip(newest).for_each(|(row, event)| {
                    self.line(row, Span::default(), engine::event(brush, event))
                });
            }
        }
    }
}
