//! Links that the terminal opens on a click (OSC 8).
//!
//! A style has no room for a link. No background is ever shown, so until a frame is complete, the
//! background of a linked cell holds the link's number.

use std::cell::RefCell;
use std::num::NonZeroU16;

use ratatui::buffer::{Buffer, CellDiffOption};
use ratatui::style::{Color, Style};
use reqwest::Url;
use unicode_width::UnicodeWidthStr;

use crate::protocol::text;

/// Terminals drop a longer one, and it would be sent once for each cell.
const MAX_URL_BYTES: usize = 2000;

#[derive(Default)]
pub struct Hyperlinks(RefCell<Vec<Url>>);

impl Hyperlinks {
    pub fn mark(&self, style: Style, url: &Url) -> Style {
        let mut urls = self.0.borrow_mut();
        let known = urls.iter().rposition(|it| it == url);
        let number = u16::try_from(known.unwrap_or(urls.len())).ok();
        let Some(number) = number.filter(|_| url.as_str().len() <= MAX_URL_BYTES) else {
            return style;
        };
        if known.is_none() {
            urls.push(url.clone());
        }
        let [high, low] = number.to_be_bytes();
        style.bg(Color::Rgb(0, high, low))
    }

    /// Each cell opens and closes its link, so that any of them can be drawn alone.
    pub fn write(self, buffer: &mut Buffer) {
        let urls = self.0.into_inner();
        for cell in &mut buffer.content {
            let Color::Rgb(_, high, low) = std::mem::take(&mut cell.bg) else {
                continue;
            };
            let width = NonZeroU16::new(cell.symbol().width() as u16);
            if let Some((url, width)) = urls
                .get(usize::from(u16::from_be_bytes([high, low])))
                .zip(width)
            {
                let id = text::digest(url.as_str().as_bytes()) as u32;
                let linked = format!(
                    "\x1b]8;id={id:x};{url}\x1b\\{}\x1b]8;;\x1b\\",
                    cell.symbol()
                );
                cell.set_symbol(&linked)
                    .set_diff_option(CellDiffOption::ForcedWidth(width));
            }
        }
    }
}
