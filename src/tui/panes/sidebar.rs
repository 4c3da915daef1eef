//! The list of destinations on the left, and the field that narrows it.

use std::path::Path;

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::Borders;

use crate::ops::{ChannelOverview, StatusRow};
use crate::protocol::session::presence::MemberState;
use crate::protocol::{ChannelName, Message, text};
use crate::tui::canvas::Canvas;
use crate::tui::destination::Destination;
use crate::tui::field::Field;
use crate::tui::focus::Focus;
use crate::tui::format;
use crate::tui::lines::{Lines, span};
use crate::tui::picker::Picker;
use crate::tui::render::RenderContext;
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{self, ACCENT, BOLD, DIM, GOOD, PLAIN, WARN};

const LOGO_WIDTH: u16 = 7;

/// A project with a longer path is shown by its last folder.
const MAX_PROJECT_CHARS: usize = 14;

/// Only this much of a channel's last message is looked at for its preview.
const PREVIEW_SOURCE_BYTES: usize = 400;
const MAX_PREVIEW_CHARS: usize = 60;

pub struct Sidebar {
    pub filter: Field,
    pub list: Picker<Destination>,
}

impl Sidebar {
    pub fn new() -> Self {
        Self {
            filter: Field::new("", "^K to find"),
            list: Picker::default(),
        }
    }

    /// Lists the destinations that match the filter. `open` is the one in the main pane.
    pub fn sync(&mut self, snapshot: &ChatSnapshot, open: Option<&Destination>) {
        let wanted = self
            .filter
            .text()
            .trim_start_matches(['#', '@'])
            .to_lowercase();
        let mut matches = Vec::new();
        // A name that starts with the typed text is the likeliest one to be meant.
        let mut best_match = None;
        for (keywords, destination) in destinations(snapshot, open) {
            let keywords = keywords.to_lowercase();
            if best_match.is_none() && keywords.starts_with(&wanted) {
                best_match = Some(matches.len());
            }
            if keywords.contains(&wanted) {
                matches.push(destination);
            }
        }

        // The list is emptied whenever the filter is edited, and only then does the selection jump
        // to the best match. A refresh leaves the selection on the item that the user has chosen.
        let was_empty = self.list.items.is_empty();
        let old_index = self.list.index;
        self.list.set_items(matches);
        let index = match best_match {
            Some(best) if was_empty => best,
            _ => self.list.index,
        };
        if index != old_index {
            self.list.select(index);
        }
    }

    /// Leaves the view alone if the destination is already selected.
    pub fn select(&mut self, destination: &Destination) {
        if let Some(index) = self.list.position(destination)
            && index != self.list.index
        {
            self.list.select(index);
        }
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_, '_>, area: Rect) {
        let inner = canvas.draw_border(area, Borders::RIGHT);
        let [top, rest] = Layout::vertical([Length(1), Fill(1)]).areas(inner);
        self.draw_filter(canvas, top);

        let list_area = canvas.draw_border(rest, Borders::TOP);
        let cx = canvas.content_context(list_area);
        let lines = self.list.visible_lines_with_headings(
            list_area.height.into(),
            |destination| heading(cx, destination),
            |destination| {
                render_entry(cx, destination, &self.filter).unwrap_or_else(|| vec![Line::default()])
            },
        );
        canvas.draw_with_selection(list_area, Focus::Sidebar, lines, Some(self.list.index));

        if self.list.scroll.has_more_below(self.list.items.len()) {
            let corner = Rect::new(area.right() - 1, area.bottom() - 1, 1, 1);
            canvas
                .frame
                .render_widget(span("↓", BOLD.not_dim()), corner);
        }
    }

    fn draw_filter(&self, canvas: &mut Canvas<'_, '_>, area: Rect) {
        let [logo_area, field_area] = Layout::horizontal([Length(LOGO_WIDTH), Fill(1)]).areas(area);
        canvas
            .frame
            .render_widget(span(" desk", ACCENT.bold()), logo_area);
        if canvas.has_focus(Focus::Filter) {
            self.filter.draw_with_cursor(canvas.frame, field_area);
        } else {
            self.filter.draw(canvas.frame, field_area);
        }
        canvas.add_region(area, Focus::Filter);
    }
}

/// Returns each destination with the words that find it. The stars and the boards are left out
/// while they are empty, unless they are open.
fn destinations(snapshot: &ChatSnapshot, open: Option<&Destination>) -> Vec<(String, Destination)> {
    let mut all = vec![
        ("recap while you were away".into(), Destination::Recap),
        ("inbox".into(), Destination::Inbox),
        ("search".into(), Destination::Search),
    ];
    if !snapshot.stars.is_empty() || open == Some(&Destination::Stars) {
        all.push(("stars".into(), Destination::Stars));
    }
    all.push(("engine".into(), Destination::Engine));

    for (name, overview) in &snapshot.channels {
        let title = &overview.channel.title;
        all.push((
            format!("{name} {title}"),
            Destination::Channel(name.clone()),
        ));
        let board = Destination::Board(name.clone());
        if overview.tasks.events > 0 || open == Some(&board) {
            all.push((format!("{name} board {title}"), board));
        }
    }
    for (member, status) in &snapshot.statuses {
        let title = agent_title(snapshot, member);
        all.push((format!("{}{title}", status.name), member.clone()));
    }
    for view in &snapshot.views {
        all.push((view.name.to_string(), Destination::View(view.name.clone())));
    }
    all
}

fn agent_title(snapshot: &ChatSnapshot, member: &Destination) -> Span<'static> {
    match snapshot.agent_at(member) {
        Some(agent) => format::title_suffix(&agent.named.agent.title),
        None => Span::default(),
    }
}

fn heading(cx: RenderContext<'_>, destination: &Destination) -> Option<Line<'static>> {
    let text = match destination {
        Destination::Channel(_) | Destination::Board(_) => "CHANNELS".into(),
        Destination::View(_) => "VIEWS".into(),
        Destination::Script(_) => "SCRIPTS".into(),
        Destination::Agent(_) | Destination::Session(_) => {
            let project = cx.snapshot.status(destination)?.project.as_deref();
            format!("AGENTS {}", project.map(project_label).unwrap_or_default())
        }
        _ => return None,
    };
    Some(cx.clip(vec![span(text, DIM)]))
}

fn project_label(dir: &Path) -> String {
    let path = format::folder(dir);
    match dir.file_name() {
        Some(last) if path.chars().count() > MAX_PROJECT_CHARS => format!("…/{}", last.display()),
        _ => path,
    }
}

/// Returns `None` if the snapshot no longer has the destination.
fn render_entry(cx: RenderContext<'_>, destination: &Destination, filter: &Field) -> Option<Lines> {
    let snapshot = cx.snapshot;
    let (label, note) = match destination {
        Destination::Channel(name) => {
            return Some(render_channel(cx, snapshot.channels.get(name)?));
        }
        Destination::Agent(_) | Destination::Session(_) | Destination::Script(_) => {
            return Some(render_member(
                cx,
                destination,
                snapshot.status(destination)?,
            ));
        }
        Destination::Board(name) => (
            board_label(name, filter),
            board_note(snapshot.channels.get(name)?),
        ),
        Destination::View(name) => (name.as_str().into(), Span::default()),
        Destination::Recap => ("Recap".into(), recap_note(snapshot)),
        Destination::Inbox => ("Inbox".into(), inbox_note(snapshot)),
        Destination::Search => ("Search".into(), Span::default()),
        Destination::Stars => ("Stars".into(), span(snapshot.stars.len(), DIM)),
        Destination::Engine => ("Engine".into(), engine_note(snapshot)),
    };
    Some(vec![cx.justify(vec![span(label, PLAIN)], note)])
}

/// A board is listed below its channel, and so needs no name. A filter may hide the channel's row,
/// so then the label names the channel.
fn board_label(channel: &ChannelName, filter: &Field) -> String {
    if filter.is_empty() {
        "  Board".into()
    } else {
        format!("#{channel} board")
    }
}

fn board_note(overview: &ChannelOverview) -> Span<'static> {
    match overview.tasks.counts.first() {
        Some(&(state, count)) => span(format!("{count} {state}"), style::of_task(state)),
        None => Span::default(),
    }
}

fn recap_note(snapshot: &ChatSnapshot) -> Span<'static> {
    let spent = format::spending(&snapshot.spent_today());
    if spent.is_empty() {
        return Span::default();
    }
    span(format!("{spent} today"), DIM)
}

fn inbox_note(snapshot: &ChatSnapshot) -> Span<'static> {
    match snapshot.permits.len() {
        0 => Span::default(),
        count => span(format!("{count} to allow"), WARN.bold()),
    }
}

fn engine_note(snapshot: &ChatSnapshot) -> Span<'static> {
    match snapshot.is_server_running {
        Some(false) => span("down", WARN),
        _ => Span::default(),
    }
}

/// A member that is at rest takes one line, if that fits. Any other takes two.
fn render_member(cx: RenderContext<'_>, member: &Destination, status: &StatusRow) -> Lines {
    let name = vec![
        cx.animated_name(member, status),
        agent_title(cx.snapshot, member),
    ];
    let spent = format::spending(&status.spent);
    let state = status.condition.state;
    let state_style = style::of_member(state);

    if matches!(
        state,
        MemberState::Idle | MemberState::Offline | MemberState::Paused
    ) {
        let right = span(format!("{state} {spent}").trim_end(), state_style);
        let name_width: usize = name.iter().map(Span::width).sum();
        if name_width + right.width() < cx.width {
            return vec![cx.justify(name, right)];
        }
    }
    vec![
        cx.justify(name, span(spent, DIM)),
        cx.clip(vec![
            "   ".into(),
            span(describe_activity(status), state_style),
        ]),
    ]
}

/// Gives a member's state, and then its task, its channel or whatever else it is busy with.
fn describe_activity(status: &StatusRow) -> String {
    let condition = &status.condition;
    let state = condition.state;
    if let Some(detail) = &condition.on
        && (status.task.is_some() || condition.channel.is_none())
    {
        format!("{state} · {detail}")
    } else if let Some(channel) = &condition.channel {
        format!("{state} in #{channel}")
    } else {
        state.to_string()
    }
}

fn render_channel(cx: RenderContext<'_>, overview: &ChannelOverview) -> Lines {
    let channel = &overview.channel;
    let name_style = if overview.unread.is_empty() {
        PLAIN
    } else {
        BOLD
    };
    let mut title = vec![
        span(format!("#{}", channel.name), name_style),
        format::title_suffix(&channel.title),
    ];
    if channel.title.is_empty()
        && let Some(lead) = channel.lead()
    {
        let lead = cx.member_name(&channel.name, lead.handle.as_str());
        title.extend([" ".into(), lead.patch_style(PLAIN.not_bold())]);
    }

    let detail = if let Some(activity) = cx.snapshot.activity(&channel.name) {
        span(activity, GOOD)
    } else if let Some(message) = &overview.last {
        span(preview(message), DIM)
    } else {
        span("no messages", DIM)
    };
    vec![
        cx.justify(title, unread_mark(overview)),
        cx.clip(vec!["  ".into(), detail]),
    ]
}

/// Returns `new` for an unopened channel that Ta has made or joined, `@` for an unread mention, and
/// a dot for any other unread message.
fn unread_mark(overview: &ChannelOverview) -> Span<'static> {
    if overview.is_from_ta {
        span("new", GOOD.bold())
    } else if overview.unread.is_empty() {
        Span::default()
    } else if overview.calls {
        span("@", WARN.bold())
    } else {
        span("●", ACCENT)
    }
}

fn preview(message: &Message) -> String {
    let start = &message.body[..message.body.floor_char_boundary(PREVIEW_SOURCE_BYTES)];
    let excerpt = text::excerpt(start, MAX_PREVIEW_CHARS);
    if message.author.is_desk() {
        return excerpt;
    }
    format!("{}: {excerpt}", message.author)
}
