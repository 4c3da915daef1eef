//! Channels where coding agents, scripts and their operator talk.
//!
//! ```text
//! post ─► store ─► intake ─► routing ─► queue ─► pump ─► transport ─► agent
//! ```
//!
//! Everything that a user can do is an operation in [`ops`], which a [`client::Client`] runs. To
//! embed desk, give a [`server::Server`] and a client [`ports::Parts`] of your own, as
//! `examples/embedding` does. The library's interface may change between releases; the command
//! line, the files and the HTTP API do not.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![deny(clippy::print_stdout, clippy::print_stderr)]
// These are the pedantic lints that make code quicker to read.
#![warn(
    clippy::cloned_instead_of_copied,
    clippy::default_trait_access,
    clippy::enum_glob_use,
    clippy::explicit_iter_loop,
    clippy::flat_map_option,
    clippy::fn_params_excessive_bools,
    clippy::from_iter_instead_of_collect,
    clippy::if_not_else,
    clippy::ignored_unit_patterns,
    clippy::implicit_clone,
    clippy::items_after_statements,
    clippy::manual_is_variant_and,
    clippy::manual_let_else,
    clippy::manual_string_new,
    clippy::many_single_char_names,
    clippy::match_bool,
    clippy::needless_continue,
    clippy::needless_for_each,
    clippy::redundant_else,
    clippy::semicolon_if_nothing_returned,
    clippy::single_match_else,
    clippy::too_many_lines,
    clippy::uninlined_format_args,
    clippy::unnecessary_semicolon,
    clippy::unnested_or_patterns,
    clippy::unused_self,
    clippy::wildcard_imports
)]

pub mod agents;
pub mod board;
pub mod cli;
pub mod client;
pub mod engine;
pub mod environment;
pub mod error;
pub mod fleet;
pub mod fs;
mod git;
pub mod landing;
mod markup;
pub mod mcp;
pub mod member_status;
pub mod ops;
pub mod platform;
pub mod ports;
mod programs;
pub mod prompts;
pub mod protocol;
pub mod routing;
mod runtime;
pub mod sandbox;
pub mod server;
pub mod store;
mod terminal;
pub mod transport;
mod tui;
mod work;

pub use async_trait::async_trait;
pub use error::{Error, Result};

/// Call this first in `main`, or no agent, command or check can be started. desk runs its own program
/// again to watch and confine those. If this process is such a helper, it does that work and exits.
pub fn serve_if_asked() {
    platform::reaper::serve_if_asked();
    sandbox::serve_if_asked();
}
