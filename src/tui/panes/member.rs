//! A terminal, a command or a script: what it is doing and, for a terminal, what its screen shows.

use ratatui::layout::Rect;
use ratatui::widgets::Paragraph;

use crate::ops::{SessionKind, StatusRow};
use crate::tui::canvas::{Canvas, subtitle_span};
use crate::tui::destination::Destination;
use crate::tui::focus::Focus;
use crate::tui::format;
use crate::tui::lines::{Lines, span};
use crate::tui::render::RenderContext;
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{self, BAD, DIM, PLAIN};

pub fn draw(canvas: &mut Canvas<'_, '_>, area: Rect, member: &Destination) {
    let cx = canvas.cx;
    let Some(status) = cx.snapshot.status(member) else {
        return;
    };
    let state = status.condition.state;
    let left = vec![
        cx.animated_name(member, status),
        subtitle_span(&kind_and_folder(status)),
    ];
    let area = canvas.draw_heading(area, left, span(state, style::of_member(state)));

    let lines = render(
        cx.with_width(area.width),
        member,
        status,
        area.height.into(),
    );
    canvas.frame.render_widget(Paragraph::new(lines), area);
    canvas.add_region(area, Focus::Main);
}

fn kind_and_folder(status: &StatusRow) -> String {
    let kind = match status.kind {
        SessionKind::Terminal => "terminal",
        SessionKind::Headless => "headless",
        SessionKind::Command => "command",
        SessionKind::Script => "script",
        SessionKind::Check => "check",
        SessionKind::Target => "target",
    };
    match &status.dir {
        Some(dir) => format!("{kind} · {}", format::folder(dir)),
        None => kind.into(),
    }
}

fn render(cx: RenderContext<'_>, member: &Destination, status: &StatusRow, height: usize) -> Lines {
    let mut lines = Vec::new();
    let facts = facts(cx.snapshot, member, status);
    if !facts.is_empty() {
        lines.extend(cx.wrap("", &facts, PLAIN));
    }

    let Some(screen) = &cx.snapshot.screen else {
        return lines;
    };
    if member.session() != Some(&screen.session) {
        return lines;
    }
    match &screen.rows {
        Ok(rows) => {
            lines.push(cx.rule(span("its screen", DIM), DIM));
            // A prompt or a dialog is at the bottom of the screen, so the top gives way.
            let room = height.saturating_sub(lines.len());
            let first_shown = rows.len().saturating_sub(room);
            for row in &rows[first_shown..] {
                lines.push(cx.clip(vec![span(row.trim_end(), PLAIN)]));
            }
        }
        Err(error) => {
            // The member's status may already give this error as its reason, in the first line.
            let is_among_facts = status.condition.on.as_ref() == Some(&error.message);
            if !is_among_facts {
                lines.extend(cx.wrap("", &error.one_line(), BAD));
            }
        }
    }
    lines
}

fn facts(snapshot: &ChatSnapshot, member: &Destination, status: &StatusRow) -> String {
    let mut facts = Vec::new();
    facts.extend(status.condition.on.clone());
    if status.kind == SessionKind::Command
        && let Some(name) = member.session()
        && let Some(session) = snapshot.session(name)
    {
        facts.push(format!("it runs: {}", session.via));
    }
    if status.queued > 0 {
        facts.push(format!("{} queued", status.queued));
    }
    let spent = format::spending(&status.spent);
    if !spent.is_empty() {
        facts.push(format!("{spent} today"));
    }
    facts.join(" · ")
}
