use regex::Regex;

use crate::ops::Pattern;
use crate::platform::clock;
use crate::protocol::message::marks::View;
use crate::protocol::{Entry, Handle, Line};
use crate::tui::composer::Field;
use crate::tui::query;
use crate::tui::scroll::Picker;
use crate::tui::style::{self, Brush, DIM, Lines, WARN, span};
use crate::{Error, Result};

const LINES_OF_A_HIT: usize = 3;

pub struct SearchPane {
    pub query: Field,
    /// The pattern that produced the hits.
    pub pattern: Option<Regex>,
    pub hits: Picker<Entry>,
    /// The query has changed since the hits were found.
    pub is_stale: bool,
    /// Why the query finds nothing.
    pub problem: Option<String>,
    /// The saved view that it has started from.
    pub view: Option<Line>,
}

impl SearchPane {
    pub fn new(view: Option<&View>) -> Self {
        let typed = view
            .map(|view| query::of_view(&view.filter))
            .unwrap_or_default();
        Self {
            query: Field::new(&typed, "Search every channel"),
            pattern: None,
            hits: Picker::default(),
            is_stale: view.is_some(),
            problem: None,
            view: view.map(|view| view.name.clone()),
        }
    }

    pub fn adopt(&mut self, hits: Result<Vec<Entry>>, me: &Handle) {
        let text = query::parse(&self.query.text(), me)
            .ok()
            .map(|search| search.query);
        let pattern = text
            .filter(|text| !text.is_empty())
            .and_then(|text| Pattern::literal(&text).ok());
        self.pattern = pattern.map(|pattern| pattern.regex);
        self.problem = hits.as_ref().err().map(Error::one_line);
        (self.hits, self.is_stale) = (
            Picker {
                keys: hits.unwrap_or_default(),
                ..Picker::default()
            },
            false,
        );
    }

    /// What stands in place of the hits while there are none.
    pub fn if_empty(&self) -> &str {
        match &self.problem {
            _ if self.query.is_empty() && self.view.is_none() => query::HELP,
            Some(problem) => problem,
            None if self.is_stale => "",
            None => "Nothing matches.",
        }
    }
}

/// Like a hit, with the star's tag and note.
pub fn draw_starred(brush: Brush<'_>, entry: &Entry) -> Lines {
    let star = brush
        .snapshot
        .stars
        .iter()
        .find(|it| it.message == *entry)
        .map(|it| &it.star);
    let words = Vec::from_iter(
        star.iter()
            .flat_map(|it| it.tag.iter().chain(&it.note))
            .map(String::as_str),
    );
    let note =
        (!words.is_empty()).then(|| brush.text("  ", &format!("★ {}", words.join(" · ")), WARN));
    [draw(brush, None, entry), note.unwrap_or_default()].concat()
}

pub fn draw(
    brush: Brush<'_>,
    pattern: Option<&Regex>,
    Entry {
        conversation,
        message,
        thread,
        ..
    }: &Entry,
) -> Lines {
    let channel = &conversation.channel;
    let when = message
        .at
        .map(clock::local)
        .map(style::when)
        .unwrap_or_default();
    let place = span(
        format!(
            "  #{channel}{}",
            if thread.is_some() {
                ", in a thread"
            } else {
                ""
            }
        ),
        DIM,
    );
    let title = brush.spread(
        vec![brush.name(channel, message.author.as_str()), place],
        span(when, DIM),
    );
    let lines = brush.markdown(Some(channel), &message.body, pattern);
    let first = lines
        .iter()
        .position(|line| pattern.is_some_and(|pattern| pattern.is_match(&line.to_string())));
    [title]
        .into_iter()
        .chain(
            lines
                .into_iter()
                .skip(first.unwrap_or(0))
                .take(LINES_OF_A_HIT),
        )
        .collect()
}
