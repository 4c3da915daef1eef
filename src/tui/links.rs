//! Links that the terminal opens on a click (OSC 8).
//!
//! A ratatui style has no room for a link. The chat never shows a background colour, so until a
//! frame is complete, the background of a linked cell holds the link's number.

use std::cell::RefCell;
use std::num::NonZeroU16;

use ratatui::buffer::{Buffer, Cell, CellDiffOption};
use ratatui::style::{Color, Style};
use reqwest::Url;
use unicode_width::UnicodeWidthStr;

use crate::protocol::text;

/// Terminals drop a longer URL, and we would send it once for each cell.
const MAX_URL_BYTES: usize = 2000;

/// The links of one frame.
#[derive(Default)]
pub struct Hyperlinks {
    urls: RefCell<Vec<Url>>,
}

impl Hyperlinks {
    /// Returns `style` with a mark that [`Self::apply`] turns into a link.
    pub fn mark(&self, style: Style, url: &Url) -> Style {
        let Some(number) = self.number_of(url) else {
            return style;
        };
        let [high, low] = number.to_be_bytes();
        style.bg(Color::Rgb(0, high, low))
    }

    /// Returns `None` if the URL is too long, or if the frame has too many.
    fn number_of(&self, url: &Url) -> Option<u16> {
        if url.as_str().len() > MAX_URL_BYTES {
            return None;
        }
        let mut urls = self.urls.borrow_mut();
        if let Some(index) = urls.iter().rposition(|known| known == url) {
            return u16::try_from(index).ok();
        }
        let number = u16::try_from(urls.len()).ok()?;
        urls.push(url.clone());
        Some(number)
    }

    /// Replaces the marks in a complete frame with links.
    pub fn apply(self, buffer: &mut Buffer) {
        let urls = self.urls.into_inner();
        for cell in &mut buffer.content {
            let Color::Rgb(_, high, low) = std::mem::take(&mut cell.bg) else {
                continue;
            };
            let number = u16::from_be_bytes([high, low]);
            if let Some(url) = urls.get(usize::from(number)) {
                link_cell(cell, url);
            }
        }
    }
}

/// Each cell opens and closes its own link, so that ratatui can redraw any cell alone.
fn link_cell(cell: &mut Cell, url: &Url) {
    let symbol = cell.symbol();
    let Some(width) = NonZeroU16::new(symbol.width() as u16) else {
        return;
    };
    // Cells with the same id are one link to the terminal, which highlights them together.
    let id = text::digest(url.as_str().as_bytes()) as u32;
    let linked = format!("\x1b]8;id={id:x};{url}\x1b\\{symbol}\x1b]8;;\x1b\\");
    // ratatui would count the escape sequences as text, so it is told the cell's real width.
    cell.set_symbol(&linked)
        .set_diff_option(CellDiffOption::ForcedWidth(width));
}
