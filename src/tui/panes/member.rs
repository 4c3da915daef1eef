//! A terminal, a command or a script: what it is doing, and what its pane shows.

use ratatui::text::Span;

use crate::ops::{SessionKind, StatusRow};
use crate::tui::destination::Destination;
use crate::tui::style::{self, BAD, Brush, DIM, Lines, PLAIN, clip, span};

/// Its state, and then what it is on.
pub fn doing(
    StatusRow {
        condition, task, ..
    }: &StatusRow,
) -> Span<'static> {
    let state = condition.state;
    let text = match (task, &condition.channel, &condition.on) {
        (Some(_), _, Some(on)) | (_, None, Some(on)) => format!("{state} · {on}"),
        (_, Some(channel), _) => format!("{state} in #{channel}"),
        (_, None, None) => state.to_string(),
    };
    span(text, style::of_doing(state))
}

pub fn about(row: &StatusRow) -> Span<'static> {
    let kind = match row.kind {
        SessionKind::Terminal => "terminal",
        SessionKind::Headless => "headless",
        SessionKind::Command => "command",
        SessionKind::Script => "script",
    };
    let folder = row
        .dir
        .as_deref()
        .map(|dir| format!(" · {}", style::folder(dir)));
    span(format!("  {kind}{}", folder.unwrap_or_default()), DIM)
}

pub fn draw(brush: Brush<'_>, place: &Destination, row: &StatusRow, height: usize) -> Lines {
    let spent = Some(style::spending(&row.spent)).filter(|it| !it.is_empty());
    let command = place
        .session()
        .and_then(|name| brush.snapshot.session(name))
        .filter(|_| row.kind == SessionKind::Command);
    let facts = [
        row.condition.on.clone(),
        command.map(|it| format!("it runs: {}", it.via)),
        (row.queued > 0).then(|| format!("{} queued", row.queued)),
        spent.map(|spent| format!("{spent} today")),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten()).join(" · ");
    let mut lines = if facts.is_empty() {
        Vec::new()
    } else {
        brush.text("", &facts, PLAIN)
    };
    match brush
        .snapshot
        .screen
        .as_ref()
        .filter(|(name, _)| place.session() == Some(name))
    {
        Some((_, Ok(rows))) => {
            lines.push(brush.rule(span("its screen", DIM), DIM));
            // A prompt or a dialog is at the bottom, so the top gives way.
            let hidden = rows
                .len()
                .saturating_sub(height.saturating_sub(lines.len()));
            lines.extend(
                rows[hidden..]
                    .iter()
                    .map(|row| clip(vec![span(row.trim_end(), PLAIN)], brush.width)),
            );
        }
        Some((_, Err(error))) if row.condition.on.as_ref() != Some(&error.message) => {
            lines.extend(brush.text("", &error.one_line(), BAD));
        }
        _ => {}
    }
    lines
}
