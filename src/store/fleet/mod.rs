//! What a host keeps about the channels that it shares.

pub mod config;
pub mod files;
pub mod replica;
pub mod revisions;
