//! Everything that a command prints. Results go to stdout, and all else goes to stderr.
//!
//! Text from users and agents is made *inert* before it is printed: its control characters are
//! replaced, so that it cannot move the cursor or otherwise drive the terminal.

mod cells;
pub mod colour;
mod painter;
mod stderr;
mod stdout;

pub use cells::{cell, channel_cell, channel_list, joined, short_path};
pub use painter::Painter;
pub use stderr::{
    be_quiet, error, hint, index_progress, is_quiet, progress, spinner, warning, write_stderr,
};
pub use stdout::{Mode, Out};

pub use crate::markup::{BOLD, DIM, local_time};
