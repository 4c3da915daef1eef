//! A headless agent's transcripts, turns and permission requests.

pub mod models;
pub mod permits;
pub mod saved_files;
pub mod topics;
pub mod transcripts;
pub mod turns;
pub mod variables;
