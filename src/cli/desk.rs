//! The `desk` command.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::invocation::{Globals, Invocation};
use super::project;
use super::tasks;
use super::{
    channels, chat, demo, doctor, engine, hook, launch, manual, mcp, members, resume, run, sandbox,
    serve, sessions, status, stop, tell, token, usage,
};
use crate::Result;

/// Channels where coding agents, scripts and their operator talk
#[derive(Debug, Parser)]
#[command(
    name = "desk",
    version,
    max_term_width = 100,
    after_help = "New here? Run: desk demo"
)]
#[command(after_long_help = launch::REFERENCE)]
struct DeskCli {
    #[command(flatten)]
    globals: Globals,

    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    Init(project::init::Args),
    Up(project::up::Args),
    Down(project::down::Args),
    Sandbox(sandbox::Args),
    /// Create, read and post to channels
    #[command(subcommand)]
    Channels(channels::Command),
    /// Add tasks to a channel's board, and work on them
    #[command(subcommand)]
    Tasks(tasks::Command),
    /// Choose who is in a channel
    #[command(subcommand)]
    Members(members::Command),
    /// Register the terminals and commands that a message can wake
    #[command(subcommand)]
    Sessions(sessions::Command),
    Status(status::Args),
    Usage(usage::Args),
    Tell(tell::Args),
    Stop(stop::Args),
    Resume(resume::Args),
    Chat(chat::Args),
    Run(run::Args),
    Serve(serve::Args),
    /// Inspect and control message deliveries
    #[command(subcommand)]
    Engine(engine::Command),
    /// Manage tokens for the HTTP API
    #[command(subcommand)]
    Token(token::Command),
    Mcp(mcp::DeskArgs),
    #[command(hide = true)]
    Hook(hook::Args),
    Doctor(doctor::Args),
    Demo(demo::Args),
    Completions(manual::Completions),
    Man(manual::Man),
}

pub fn main() -> ExitCode {
    launch::main(|cli: DeskCli| Invocation::run(&cli.globals, |cx| run(cli.command, cx)))
}

fn run(command: Command, cx: &mut Invocation) -> Result<()> {
    match command {
        Command::Init(_) => project::init::run(cx),
        Command::Up(args) => args.run(cx),
        Command::Down(args) => args.run(cx),
        Command::Sandbox(args) => args.run(cx),
        Command::Channels(command) => command.run(cx),
        Command::Tasks(command) => command.run(cx),
        Command::Members(command) => command.run(cx),
        Command::Sessions(command) => command.run(cx),
        Command::Serve(args) => args.run(cx),
        Command::Engine(command) => command.run(cx),
        Command::Token(command) => command.run(cx),
        Command::Mcp(args) => args.run(cx),
        Command::Status(args) => args.run(cx),
        Command::Usage(args) => args.run(cx),
        Command::Tell(args) => args.run(cx),
        Command::Stop(args) => args.run(cx),
        Command::Resume(args) => args.run(cx),
        Command::Chat(args) => args.run(cx),
        Command::Run(args) => args.run(cx),
        Command::Hook(args) => args.run(cx),
        Command::Doctor(_) => doctor::run(cx),
        Command::Demo(_) => demo::run(cx),
        Command::Completions(args) => args.run(cx, &DeskCli::command()),
        Command::Man(args) => args.run(DeskCli::command()),
    }
}
