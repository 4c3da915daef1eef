use regex::Regex;

use crate::platform::clock;
use crate::protocol::Entry;
use crate::tui::composer::Field;
use crate::tui::scroll::Picker;
use crate::tui::style::{self, Brush, DIM, Lines, span};

const LINES_OF_A_HIT: usize = 3;

pub struct SearchPane {
    pub query: Field,
    /// The pattern that produced the hits.
    pub pattern: Option<Regex>,
    pub hits: Picker<Entry>,
    /// The query has changed since the hits were found.
    pub is_stale: bool,
}

impl SearchPane {
    pub fn new() -> Self {
        Self {
            query: Field::new("", "Search every channel"),
            pattern: None,
            hits: Picker::default(),
            is_stale: false,
        }
    }
}

pub fn draw(
    brush: Brush<'_>,
    pattern: Option<&Regex>,
    Entry { conversation, message, thread, .. }: &Entry,
) -> Lines {
    let (channel, when) =
        (&conversation.channel, message.at.map(clock::local).map(style::when).unwrap_or_default());
    let place =
        span(format!("  #{channel}{}", if thread.is_some() { ", in a thread" } else { "" }), DIM);
    let title =
        brush.spread(vec![brush.name(channel, message.author.as_str()), place], span(when, DIM));
    let lines = brush.markdown(Some(channel), &message.body, pattern);
    let first = lines
        .iter()
        .position(|line| pattern.is_some_and(|pattern| pattern.is_match(&line.to_string())));
    [title]
        .into_iter()
        .chain(lines.into_iter().skip(first.unwrap_or(0)).take(LINES_OF_A_HIT))
        .collect()
}
