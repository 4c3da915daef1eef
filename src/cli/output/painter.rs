//! Styles text for a terminal that wants colour, and leaves it plain otherwise.

use std::fmt::{self, Display};
use std::io::IsTerminal;

use anstyle::Style;

use crate::cli::variables::variable;
use crate::markup::DIM;
use crate::markup::markdown::{Piece, Row};

#[derive(Clone, Copy, Debug)]
pub struct Painter {
    has_colour: bool,
}

impl Painter {
    pub fn for_stream(stream: &impl IsTerminal) -> Self {
        let has_colour = stream.is_terminal()
            && variable("NO_COLOR").is_none()
            && variable("TERM").as_deref() != Some("dumb");
        Self { has_colour }
    }

    pub fn has_colour(self) -> bool {
        self.has_colour
    }

    pub fn paint(self, style: Style, text: impl Display) -> impl Display {
        let style = if self.has_colour { style } else { Style::new() };
        Painted { style, text }
    }

    /// Renders a row of markdown, with its links clickable.
    pub fn row(self, row: &Row) -> String {
        let mut line = String::new();
        if !row.margin.is_empty() {
            line = self.paint(DIM, &row.margin).to_string();
        }
        for piece in &row.pieces {
            line.push_str(&self.piece(piece));
        }
        line
    }

    fn piece(self, piece: &Piece) -> String {
        let text = self.paint(piece.style, &piece.text);
        match &piece.link {
            // This is the OSC 8 sequence for a hyperlink.
            Some(url) if self.has_colour => format!("\x1b]8;;{url}\x1b\\{text}\x1b]8;;\x1b\\"),
            _ => text.to_string(),
        }
    }
}

struct Painted<T> {
    style: Style,
    text: T,
}

impl<T: Display> Display for Painted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { style, text } = self;
        write!(f, "{style}{text}{style:#}")
    }
}
