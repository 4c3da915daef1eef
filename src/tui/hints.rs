//! The bottom of the screen: the news banner, the keys that apply, and any alert.

use ratatui::text::Line;

use super::app::App;
use super::command::ChatCommand;
use super::focus::Focus;
use super::lines::{Lines, span};
use super::panes::{MainPane, recap};
use super::render::RenderContext;
use super::style::{BOLD, DIM, PLAIN, WARN};

/// A key's name, and what it does.
type KeyHint = (&'static str, &'static str);

pub fn render(cx: RenderContext<'_>, app: &App) -> Lines {
    let mut lines = Vec::new();
    lines.extend(news_banner(cx, app));
    match &app.flash {
        Some(flash) => lines.extend(cx.wrap(" ", &flash.text, flash.style)),
        None => lines.push(hint_line(cx, app)),
    }
    lines
}

fn news_banner(cx: RenderContext<'_>, app: &App) -> Option<Line<'static>> {
    let summary = recap::summary(app.away.news.as_ref()?);
    if summary.is_empty() {
        return None;
    }
    let mut left = vec![span(" While you were away: ", PLAIN)];
    left.extend(summary);
    Some(cx.justify(left, span("^R shows it ", BOLD)))
}

/// Shows as many hints as fit to the left of the alert.
fn hint_line(cx: RenderContext<'_>, app: &App) -> Line<'static> {
    let alert = span(alert(app).unwrap_or_default(), WARN.bold());
    let mut line = Line::default();
    for (key, label) in hints(app) {
        let hint = Line::from(vec![
            span(format!(" {key}"), BOLD),
            span(format!(" {label} "), DIM),
        ]);
        if line.width() + hint.width() + alert.width() >= cx.width {
            break;
        }
        line.extend(hint);
    }
    cx.justify(line.spans, alert)
}

fn alert(app: &App) -> Option<String> {
    if let Some(permit) = app.snapshot.permits.first()
        && !matches!(app.main, MainPane::Inbox(_))
    {
        return Some(format!("{} asks to {}: ^G ", permit.agent, permit.kind));
    }
    if app.snapshot.is_server_running != Some(false) {
        return None;
    }
    if app.is_typing() {
        Some("no server: nobody is woken ".into())
    } else {
        Some("no server: S starts it ".into())
    }
}

/// Returns the hints, with the most useful first.
fn hints(app: &App) -> Vec<KeyHint> {
    let mut hints = vec![("?", "keys")];
    if !app.is_typing() {
        hints.push(("Space", "menu"));
    }
    for binding in app.local_bindings().into_iter().flatten() {
        if binding.has_key() && !matches!(binding.command, ChatCommand::Step(_)) {
            hints.push((binding.first_key(), binding.label));
        }
    }
    hints.extend_from_slice(general_hints(app));
    hints
}

fn general_hints(app: &App) -> &'static [KeyHint] {
    match app.focus {
        Focus::MainInput if app.main.channel().is_some() => &[
            ("Esc", "messages"),
            ("^T", "board"),
            ("^O", "members"),
            ("^K", "find"),
            ("^G", "inbox"),
        ],
        Focus::MainInput if matches!(app.main, MainPane::Agent(_)) => {
            &[("Esc", "actions"), ("^K", "find"), ("^G", "inbox")]
        }
        Focus::Main if app.main.shows_task() => &[("Esc", "board")],
        Focus::Main if matches!(app.main, MainPane::Member(_)) => &[("Esc", "back")],
        _ if app.is_typing() => &[("Esc", "back")],
        _ => &[("c", "new channel"), ("n", "new agent"), ("q", "quit")],
    }
}
