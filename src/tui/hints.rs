//! The bottom of the screen: what has happened, what waits, and the keys that apply.

use ratatui::text::Line;

use super::app::App;
use super::command::ChatCommand;
use super::keys::KeyBinding;
use super::panes::{Focus, Main, recap};
use super::style::{BOLD, Brush, DIM, Lines, PLAIN, WARN, span};

pub fn draw(brush: Brush<'_>, app: &App) -> Lines {
    news(brush, app)
        .into_iter()
        .chain(status(brush, app))
        .collect()
}

fn news(brush: Brush<'_>, app: &App) -> Option<Line<'static>> {
    let summary = Some(recap::summary(app.away.news.as_ref()?)).filter(|it| !it.is_empty())?;
    let left = [vec![span(" While you were away: ", PLAIN)], summary].concat();
    Some(brush.spread(left, span("^R shows it ", BOLD)))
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
        .into_iter()
        .flatten()
        .filter(|it| !it.0.is_empty() && !matches!(it.2, ChatCommand::Step(_)));
    let general: &[_] = match app.focus {
        Focus::MainInput if app.main.channel().is_some() => &[
            ("Esc", "messages"),
            ("^T", "board"),
            ("^O", "members"),
            ("^K", "find"),
            ("^G", "inbox"),
        ],
        Focus::MainInput if matches!(app.main, Main::Agent(_)) => {
            &[("Esc", "actions"), ("^K", "find"), ("^G", "inbox")]
        }
        Focus::Main if matches!(&app.main, Main::Board(it) if it.page.is_some()) => {
            &[("Esc", "board")]
        }
        Focus::Main if matches!(app.main, Main::Member(_)) => &[("Esc", "back")],
        _ if app.is_typing() => &[("Esc", "back")],
        _ => &[("c", "new channel"), ("n", "new agent"), ("q", "quit")],
    };
    let first: &[_] = if app.is_typing() {
        &[("?", "keys")]
    } else {
        &[("?", "keys"), ("Space", "menu")]
    };
    let hints = first
        .iter()
        .copied()
        .chain(own.map(|it: &KeyBinding| (it.key(), it.1)))
        .chain(general.iter().copied());
    let alert = span(alert, WARN.bold());
    let mut line = Line::default();
    for (key, label) in hints {
        let hint = Line::from(vec![
            span(format!(" {key}"), BOLD),
            span(format!(" {label} "), DIM),
        ]);
        if line.width() + hint.width() + alert.width() >= brush.width {
            break;
        }
        line.extend(hint);
    }
    vec![brush.spread(line.spans, alert)]
}
