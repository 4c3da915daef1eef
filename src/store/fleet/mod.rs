//! What a host keeps about the channels that it shares.

pub mod files;
pub mod replica;
