//! Short forms of names, times, amounts and paths.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use ratatui::text::Span;

use super::lines::span;
use super::style::{self, PLAIN};
use crate::platform::clock;
use crate::protocol::agent::Face;
use crate::protocol::agent::spending::Spent;
use crate::protocol::{Line, time};

/// An agent's glyph and name, in its colour.
pub fn badge(face: Face, name: impl Display) -> Span<'static> {
    let style = style::from_ansi(style::of_face(face));
    span(format!("{} {name}", face.glyph()), style)
}

/// A channel's or an agent's title, to follow its name. The span is empty if the title is.
pub fn title_suffix(title: &Line) -> Span<'static> {
    if title.is_empty() {
        return Span::default();
    }
    span(format!(" {title}"), PLAIN)
}

/// Formats dollars, or else tokens, in a few columns. A `+` means that part of it is unknown.
/// Returns an empty string if nothing was spent.
pub fn spending(spent: &Spent) -> String {
    if let Some(cost) = spent.cost
        && cost.0 > 0
    {
        let dollars = f64::from(cost).max(0.01);
        let plus = if spent.cost_partial { "+" } else { "" };
        return format!("${dollars:.2}{plus}");
    }

    let plus = if spent.tokens_partial { "+" } else { "" };
    let tokens = spent.tokens.unwrap_or(0);
    match tokens {
        0 => String::new(),
        1..1000 => format!("{tokens}{plus} tok"),
        1000..1_000_000 => format!("{}k{plus} tok", tokens / 1000),
        _ => format!("{:.1}M{plus} tok", tokens as f64 / 1e6),
    }
}

/// How long ago something was. It is only exact to the minute, so that an idle screen stays still.
pub fn age(at: Timestamp) -> String {
    let age = at.duration_until(Timestamp::now());
    match age.as_mins() {
        ..1 => "now".into(),
        1 => "1 min".into(),
        _ => time::rough(age.unsigned_abs()),
    }
}

/// The local time if `at` is today, and otherwise the date.
pub fn time_or_date(at: Timestamp) -> String {
    let local = clock::local(at);
    let is_today = local.date() == clock::local_time().date();
    let pattern = if is_today { "%H:%M" } else { "%-d %b" };
    local.strftime(pattern).to_string()
}

/// A path, with `~` for the user's home folder.
pub fn folder(path: &Path) -> String {
    if let Some(home) = std::env::home_dir()
        && let Ok(relative) = path.strip_prefix(home)
    {
        // Collecting the components drops the slash that would follow a bare `~`.
        let short: PathBuf = Path::new("~").join(relative).components().collect();
        return short.display().to_string();
    }
    path.display().to_string()
}
