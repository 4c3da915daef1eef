//! This machine's settings, tokens and server.

pub mod server_lock;
pub mod settings;
pub mod tokens;
pub mod watch_state;
