//! The command line: arguments, a call, and printing. One file per verb, and no rules.

mod agent;
mod args;
mod ask;
mod channel;
mod channels;
mod complete;
mod context;
mod demo;
pub mod desk;
mod engine;
mod input;
mod launch;
mod manual;
mod mcp;
mod members;
mod models;
mod output;
mod permit;
mod providers;
mod serve;
mod sessions;
pub mod ta;
mod token;
mod transcript;
mod tty;
mod turn;
mod turn_view;
