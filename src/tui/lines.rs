//! Builds styled lines, and fits them to a width.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::links::Hyperlinks;
use super::style::{self, DIM};
use crate::markup::markdown::Row;
use crate::protocol::text;

const TAB_AS_SPACES: &str = "    ";

pub type Lines = Vec<Line<'static>>;

/// Makes any text safe to show, and puts it on one line.
pub fn span(text: impl ToString, style: Style) -> Span<'static> {
    let inert = text::inert(&text.to_string()).replace(['\n', '\t'], " ");
    Span::styled(inert, style)
}

/// Cuts spans to a width, and marks the cut with an ellipsis.
pub fn clip(spans: Vec<Span<'static>>, width: usize) -> Line<'static> {
    let full_width: usize = spans.iter().map(Span::width).sum();
    if full_width <= width {
        return spans.into();
    }

    let mut line = Line::default();
    // One column is kept for the ellipsis.
    let mut room = width.saturating_sub(1);
    for Span { content, style } in spans {
        let mut kept = String::new();
        for grapheme in content.graphemes(true) {
            if grapheme.width() > room {
                line.push_span(Span::styled(kept + "…", style));
                return line;
            }
            room -= grapheme.width();
            kept.push_str(grapheme);
        }
        line.push_span(Span::styled(kept, style));
    }
    line
}

/// Pads or cuts spans to exactly a width.
pub fn fit(spans: Vec<Span<'static>>, width: usize) -> Vec<Span<'static>> {
    let mut line = clip(spans, width);
    let padding = width.saturating_sub(line.width());
    line.push_span(" ".repeat(padding));
    line.spans
}

struct StyledGrapheme<'a> {
    text: &'a str,
    style: Style,
}

/// Wraps rows to a width. A line breaks after a space or a wide character, and inside a word only
/// if the word fills the line. Links are clickable only if `links` is given.
pub fn wrap(rows: &[Row], indent: &str, width: usize, links: Option<&Hyperlinks>) -> Lines {
    let mut lines = Vec::new();
    for row in rows {
        let graphemes = graphemes_of(row, links);
        let mut remaining = graphemes.as_slice();
        let mut margin = &row.margin;
        loop {
            // Deep nesting must leave room for the text.
            let prefix: String = indent
                .chars()
                .chain(margin.chars())
                .take(width / 2)
                .collect();
            let room = width.saturating_sub(prefix.width());
            let (fitting, rest) = remaining.split_at(break_point(remaining, room));
            lines.push(join_graphemes(prefix, fitting));
            if rest.is_empty() {
                break;
            }
            remaining = rest;
            margin = &row.hanging_margin;
        }
    }
    lines
}

fn graphemes_of<'a>(row: &'a Row, links: Option<&Hyperlinks>) -> Vec<StyledGrapheme<'a>> {
    let mut graphemes = Vec::new();
    for piece in &row.pieces {
        let mut style = style::from_ansi(piece.style);
        if let Some(links) = links
            && let Some(url) = &piece.link
        {
            style = links.mark(style, url);
        }
        for grapheme in piece.text.graphemes(true) {
            let text = if grapheme == "\t" {
                TAB_AS_SPACES
            } else {
                grapheme
            };
            graphemes.push(StyledGrapheme { text, style });
        }
    }
    graphemes
}

/// Returns how many graphemes go on a line of `room` columns.
fn break_point(graphemes: &[StyledGrapheme<'_>], room: usize) -> usize {
    let mut used = 0;
    let mut last_break = None;
    for (index, StyledGrapheme { text, .. }) in graphemes.iter().enumerate() {
        let is_space = *text == " ";
        used += text.width();
        if used > room {
            // A space may hang over the edge, so that the next line does not start with it.
            if is_space {
                return index + 1;
            }
            // With no place to break, the word is split. At least one grapheme is taken, so that
            // wrapping always ends.
            return last_break.unwrap_or(index.max(1));
        }
        if is_space || text.width() > 1 {
            last_break = Some(index + 1);
        }
    }
    graphemes.len()
}

/// Makes a line with one span for each run of graphemes that share a style.
fn join_graphemes(prefix: String, graphemes: &[StyledGrapheme<'_>]) -> Line<'static> {
    let mut line = Line::from(Span::styled(prefix, DIM));
    for run in graphemes.chunk_by(|a, b| a.style == b.style) {
        let text: String = run.iter().map(|grapheme| grapheme.text).collect();
        line.push_span(Span::styled(text, run[0].style));
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_keeps_every_character_within_the_width() {
        let text = "one two 日本語のテキスト 👩‍👩‍👧 averyveryverylongword\tend";
        for width in 6..30 {
            let lines = wrap(&Row::from_plain_text(text), "", width, None);
            let shown: Vec<String> = lines.iter().map(ToString::to_string).collect();
            assert!(
                shown.iter().all(|line| line.trim_end().width() <= width),
                "{shown:?}"
            );
            assert_eq!(shown.concat(), text.replace('\t', "    "));
        }
    }
}
