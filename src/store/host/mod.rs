//! This machine's settings, tokens and server.

pub mod foreign_lease;
pub mod home_token;
pub mod server_lock;
pub mod settings;
pub mod tokens;
pub mod uploads;
pub mod visits;
pub mod watch_state;
