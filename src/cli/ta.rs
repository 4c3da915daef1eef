//! The `ta` command.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::invocation::{Globals, Invocation};
use super::project;
use super::{agent, ask, launch, manual, mcp, models, permit, providers, serve, team};
use crate::Result;

/// Headless coding agents that you can name, keep, and put in teams
#[derive(Debug, Parser)]
#[command(
    name = "ta",
    version,
    max_term_width = 100,
    after_help = "New here? Run: ta providers"
)]
#[command(after_long_help = launch::REFERENCE)]
struct TaCli {
    #[command(flatten)]
    globals: Globals,

    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    Providers(providers::Args),
    Models(models::Args),
    /// Create agents and talk to them
    #[command(subcommand)]
    Agent(agent::Command),
    /// Put agents in teams, and give them work
    #[command(subcommand)]
    Channel(team::Command),
    Init(project::init::Args),
    Up(project::up::Args),
    Down(project::down::Args),
    Ask(ask::Args),
    Permit(permit::Args),
    Mcp(mcp::TaArgs),
    Serve(serve::Args),
    Completions(manual::Completions),
    Man(manual::Man),
}

pub fn main() -> ExitCode {
    launch::main(|cli: TaCli| Invocation::run(&cli.globals, |cx| run(cli.command, cx)))
}

fn run(command: Command, cx: &mut Invocation) -> Result<()> {
    match command {
        Command::Providers(_) => providers::run(cx),
        Command::Models(args) => args.run(cx),
        Command::Agent(command) => command.run(cx),
        Command::Channel(command) => command.run(cx),
        Command::Init(_) => project::init::run(cx),
        Command::Up(args) => args.run(cx),
        Command::Down(args) => args.run(cx),
        Command::Ask(args) => args.run(cx),
        Command::Mcp(args) => args.run(cx),
        Command::Permit(args) => args.run(cx),
        Command::Serve(args) => args.run(cx),
        Command::Completions(args) => args.run(cx, &TaCli::command()),
        Command::Man(args) => args.run(TaCli::command()),
    }
}
