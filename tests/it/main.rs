//! Tests of the built commands and of the library, as one binary so that it links once.
//!
//! Those that need another program are ignored by plain `cargo test`; `tests/run` installs the
//! programs and runs them all.

mod adoption;
mod agents;
mod answers;
mod channels;
mod chat;
mod console;
mod conversations;
mod damage;
mod delivery;
mod dialects;
mod embedding;
mod engine;
mod environments;
mod faults;
mod finding;
#[cfg(feature = "nats")]
mod fleet_faults;
#[cfg(feature = "nats")]
mod fleets;
mod generated;
mod hardships;
mod http;
mod kills;
mod limits;
mod mcp;
mod members;
mod permissions;
mod properties;
mod reading;
mod real_agents;
mod real_safeguards;
mod real_terminals;
mod recovery;
mod released_homes;
mod remote;
mod screens;
mod scripts;
mod serving;
mod simulation;
mod support;
mod teams;
mod text;
mod tmux;
mod turns;
