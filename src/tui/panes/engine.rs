//! The engine's queues, and below them its latest events.

use ratatui::layout::Constraint::Fill;
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::Borders;

use crate::platform::clock;
use crate::protocol::SessionName;
use crate::protocol::session::queue::{EngineEvent, Pending, QueueStatus};
use crate::tui::canvas::{Canvas, subtitle_span};
use crate::tui::focus::Focus;
use crate::tui::format;
use crate::tui::lines::{Lines, span};
use crate::tui::picker::Picker;
use crate::tui::render::RenderContext;
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{self, BOLD, DIM, GOOD, PLAIN, WARN};

#[derive(PartialEq)]
pub struct EngineRow {
    pub session: SessionName,
    /// The queued item that the row shows. With `None`, the row shows the whole queue.
    pub seq: Option<u64>,
}

pub fn rows(snapshot: &ChatSnapshot) -> Vec<EngineRow> {
    let mut rows = Vec::new();
    for queue in &snapshot.queues {
        rows.push(EngineRow {
            session: queue.session_id.clone(),
            seq: None,
        });
        for item in &queue.items {
            rows.push(EngineRow {
                session: queue.session_id.clone(),
                seq: Some(item.record.seq),
            });
        }
    }
    rows
}

pub fn draw(canvas: &mut Canvas<'_, '_>, area: Rect, list: &mut Picker<EngineRow>) {
    let cx = canvas.content_context(area);
    let server = if cx.snapshot.is_server_running == Some(true) {
        span("server running", GOOD)
    } else {
        span("no server", WARN)
    };
    let title = vec![span("Engine", BOLD), subtitle_span("queues and deliveries")];
    let area = canvas.draw_heading(area, title, server);

    let [list_area, events_area] = Layout::vertical([Fill(2), Fill(1)]).areas(area);
    canvas.draw_list(
        list_area,
        Focus::Main,
        list,
        "There are no sessions.",
        render_row,
    );

    let events_area = canvas.draw_border(events_area, Borders::TOP);
    let events = &cx.snapshot.engine_events;
    let first_shown = events.len().saturating_sub(events_area.height.into());
    for (row, event) in events_area.rows().zip(&events[first_shown..]) {
        canvas.draw_line(row, render_event(cx, event));
    }
}

fn render_row(cx: RenderContext<'_>, row: &EngineRow) -> Lines {
    let Some(queue) = cx.snapshot.queue(&row.session) else {
        return vec![Line::default()];
    };
    let item = queue
        .items
        .iter()
        .find(|item| Some(item.record.seq) == row.seq);
    let (line, reason) = match item {
        Some(item) => (render_item(cx, item), &item.reason),
        None => (render_queue(cx, queue), &queue.reason),
    };

    let mut lines = vec![line];
    if let Some(reason) = reason {
        lines.extend(cx.wrap("        ", reason, DIM));
    }
    lines
}

fn render_queue(cx: RenderContext<'_>, queue: &QueueStatus) -> Line<'static> {
    let name = span(format!("{:16} ", queue.session_id.as_str()), BOLD);
    let state = span(
        format!("{:14}", queue.state.to_string()),
        style::of_queue(queue.state),
    );
    let count_style = if queue.queued > 0 { PLAIN } else { DIM };
    let count = span(format!("{} queued", queue.queued), count_style);
    let last_delivery = match queue.last_delivery_at {
        Some(at) => format!("last {}", format::time_or_date(at)),
        None => String::new(),
    };
    cx.justify(vec![name, state, count], span(last_delivery, DIM))
}

fn render_item(cx: RenderContext<'_>, item: &Pending) -> Line<'static> {
    let record = &item.record;
    let channel = match record.item.channel() {
        Some(name) => format!(" in #{name}"),
        None => String::new(),
    };
    let description = format!("  {:>4}  {}{channel}  ", record.seq, record.item.kind());
    let left = vec![span(description, PLAIN), span(item.state, DIM)];
    cx.justify(left, span(format::time_or_date(record.queued_at), DIM))
}

fn render_event(cx: RenderContext<'_>, event: &EngineEvent) -> Line<'static> {
    let mut details = Vec::new();
    details.extend(event.session_id.as_ref().map(ToString::to_string));
    details.extend(event.channel.as_ref().map(|name| format!("#{name}")));
    details.extend(event.reason.clone());

    cx.clip(vec![
        span(clock::local(event.at).strftime("%H:%M:%S  "), DIM),
        span(format!("{:12}", event.kind.to_string()), PLAIN),
        span(details.join("  "), DIM),
    ])
}
