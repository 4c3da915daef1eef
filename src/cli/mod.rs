//! The command line. Each verb has one file, which holds its arguments, builds an operation, and
//! prints the reply. The rules are all in the operations.
//!
//! The doc comments on argument types and their fields are the help text. A type that is flattened
//! into a verb may lend that verb its doc comment, so a note for programmers goes in a `//`
//! comment.
//!
//! `#[command(defer = true)]` makes clap build a verb's arguments only when that verb is used,
//! which keeps start-up fast.

mod agent;
mod args;
mod ask;
mod channels;
mod chat;
mod complete;
mod demo;
mod desk;
mod doctor;
mod engine;
mod help;
mod hook;
mod input;
mod invocation;
mod launch;
mod manual;
mod mcp;
mod members;
mod missing_home;
mod models;
mod output;
mod permit;
mod printer;
mod project;
mod providers;
mod recap;
mod resume;
mod run;
mod sandbox;
mod serve;
mod sessions;
mod status;
mod stop;
mod ta;
mod ta_channel;
mod tasks;
mod tell;
mod token;
mod turn;
mod turn_view;
mod turn_watcher;
mod unknown_verb;
mod usage;
mod variables;

pub use launch::{run_desk, run_ta};
