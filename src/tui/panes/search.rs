//! A search of every channel, which runs as the user types.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use regex::Regex;

use crate::ops::Pattern;
use crate::protocol::message::marks::View;
use crate::protocol::{Entry, Handle, Line};
use crate::tui::canvas::{Canvas, MIN_BOX_HEIGHT};
use crate::tui::field::Field;
use crate::tui::focus::Focus;
use crate::tui::format;
use crate::tui::lines::{Lines, span};
use crate::tui::picker::Picker;
use crate::tui::query::{self, MAX_HITS};
use crate::tui::render::RenderContext;
use crate::tui::style::DIM;
use crate::{Error, Result};

const BODY_LINES_PER_HIT: usize = 3;

pub struct SearchPane {
    pub query: Field,
    pub hits: Picker<Entry>,
    /// The query has changed since the hits were found.
    pub is_stale: bool,
    /// The saved view that the search started from.
    pub view: Option<Line>,
    /// Matches the text that the hits were found by.
    highlight: Option<Regex>,
    error: Option<String>,
}

impl SearchPane {
    pub fn new(view: Option<&View>) -> Self {
        let typed = view
            .map(|view| query::from_view(&view.filter))
            .unwrap_or_default();
        Self {
            query: Field::new(&typed, "Search every channel"),
            hits: Picker::default(),
            is_stale: view.is_some(),
            view: view.map(|view| view.name.clone()),
            highlight: None,
            error: None,
        }
    }

    pub fn set_results(&mut self, hits: Result<Vec<Entry>>, me: &Handle) {
        self.highlight = highlight_for(&self.query.text(), me);
        self.error = hits.as_ref().err().map(Error::one_line);
        self.hits = Picker::new(hits.unwrap_or_default());
        self.is_stale = false;
    }

    pub fn clear_results(&mut self) {
        self.hits = Picker::default();
        self.highlight = None;
        self.error = None;
    }

    /// Returns `None` while the hits are those of an earlier query.
    pub fn selected_hit(&self) -> Option<&Entry> {
        if self.is_stale {
            None
        } else {
            self.hits.selected()
        }
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_, '_>, area: Rect) {
        let title = self.view.as_ref().map_or("Search", Line::as_str);
        let count = match self.hits.items.len() {
            0 => String::new(),
            MAX_HITS => format!("the newest {MAX_HITS}"),
            count => format!("{count} found"),
        };
        let area = canvas.draw_title(area, title, &count);

        let [query_area, hits_area] =
            Layout::vertical([Length(MIN_BOX_HEIGHT), Fill(1)]).areas(area);
        canvas.draw_field(query_area, Focus::MainInput, &self.query, None);

        let placeholder = self.placeholder().to_owned();
        let highlight = self.highlight.as_ref();
        canvas.draw_list(
            hits_area,
            Focus::MainInput,
            &mut self.hits,
            &placeholder,
            |cx, hit| render_hit(cx, hit, highlight),
        );
    }

    /// The text that is shown while there are no hits.
    fn placeholder(&self) -> &str {
        if self.query.is_empty() && self.view.is_none() {
            query::HELP
        } else if let Some(error) = &self.error {
            error
        } else if self.is_stale {
            ""
        } else {
            "Nothing matches."
        }
    }
}

fn highlight_for(typed: &str, me: &Handle) -> Option<Regex> {
    let text = query::parse(typed, me).ok()?.query;
    if text.is_empty() {
        return None;
    }
    Some(Pattern::literal(&text).ok()?.regex)
}

/// Renders a message's header, and a few lines of its body from the first match on.
pub fn render_hit(cx: RenderContext<'_>, entry: &Entry, highlight: Option<&Regex>) -> Lines {
    let channel = &entry.conversation.channel;
    let message = &entry.message;
    let author = cx.member_name(channel, message.author.as_str());
    let location = match entry.thread {
        Some(_) => format!("  #{channel}, in a thread"),
        None => format!("  #{channel}"),
    };
    let time = message.at.map(format::time_or_date).unwrap_or_default();
    let mut lines = vec![cx.justify(vec![author, span(location, DIM)], span(time, DIM))];

    let body = cx.markdown(Some(channel), &message.body, highlight);
    let first_match = highlight.and_then(|regex| {
        body.iter()
            .position(|line| regex.is_match(&line.to_string()))
    });
    lines.extend(
        body.into_iter()
            .skip(first_match.unwrap_or(0))
            .take(BODY_LINES_PER_HIT),
    );
    lines
}
