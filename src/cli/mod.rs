//! The command line: arguments, a call, and printing. One file per verb, and no rules.

mod args;
mod channels;
mod complete;
mod context;
mod demo;
pub mod desk;
mod engine;
mod input;
mod launch;
mod manual;
mod members;
mod output;
mod serve;
mod sessions;
mod token;
mod transcript;
