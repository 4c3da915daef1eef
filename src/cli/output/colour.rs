//! Codes in the terminal's 256-colour palette, for the first cell of a table's row.

pub const BLUE: u8 = 33;
pub const GREEN: u8 = 35;
pub const RED: u8 = 160;
pub const ORANGE: u8 = 166;
