//! Formats text for people to read. Every front end uses this, and it does no output itself.

pub mod file_links;
pub mod markdown;
pub mod patch;
pub mod turns;

use anstyle::{Ansi256Color, Style};

use crate::platform::clock;
use crate::protocol::time;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// These colours are readable on light and dark themes alike.
const PALETTE: [u8; 6] = [31, 64, 133, 68, 136, 167];

/// Gives a name the same colour every time, whatever its case.
pub fn colour_of(name: &str) -> Style {
    let mut hash = 0_usize;
    for byte in name.bytes() {
        hash = hash
            .wrapping_mul(31)
            .wrapping_add(byte.to_ascii_lowercase().into());
    }
    Ansi256Color(PALETTE[hash % PALETTE.len()])
        .on_default()
        .bold()
}

pub fn local_time(at: jiff::Timestamp) -> String {
    time::stamp(clock::local(at))
}
