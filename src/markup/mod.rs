//! Text as people see it, for every front end. It writes nothing itself.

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

pub fn colour_of(name: &str) -> Style {
    let sum = name.bytes().fold(0_usize, |sum, b| {
        sum.wrapping_mul(31)
            .wrapping_add(b.to_ascii_lowercase().into())
    });
    Ansi256Color(PALETTE[sum % PALETTE.len()])
        .on_default()
        .bold()
}

pub fn local_time(at: jiff::Timestamp) -> String {
    time::stamp(clock::local(at))
}
