//! The starred messages, newest first.

use ratatui::layout::Rect;

use super::search;
use crate::protocol::Entry;
use crate::tui::canvas::Canvas;
use crate::tui::focus::Focus;
use crate::tui::lines::Lines;
use crate::tui::picker::Picker;
use crate::tui::render::RenderContext;
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::WARN;

pub fn rows(snapshot: &ChatSnapshot) -> Vec<Entry> {
    let newest_first = snapshot.stars.iter().rev();
    newest_first
        .map(|starred| starred.message.clone())
        .collect()
}

pub fn draw(canvas: &mut Canvas<'_, '_>, area: Rect, list: &mut Picker<Entry>) {
    let area = canvas.draw_title(area, "Stars", "messages kept at hand");
    let placeholder = "Press * on a message to star it.";
    canvas.draw_list(area, Focus::Main, list, placeholder, render_starred);
}

/// Renders a message like a search hit, followed by its star's tag and note.
fn render_starred(cx: RenderContext<'_>, entry: &Entry) -> Lines {
    let mut lines = search::render_hit(cx, entry, None);
    let Some(starred) = cx
        .snapshot
        .stars
        .iter()
        .find(|starred| starred.message == *entry)
    else {
        return lines;
    };

    let mut labels = Vec::new();
    labels.extend(starred.star.tag.as_deref());
    labels.extend(starred.star.note.as_deref());
    if !labels.is_empty() {
        lines.extend(cx.wrap("  ", &format!("★ {}", labels.join(" · ")), WARN));
    }
    lines
}
