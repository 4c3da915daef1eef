//! The `ta` command.

use clap::{CommandFactory, Parser, Subcommand};

use super::help::{self, VerbGroup};
use super::invocation::{Globals, Invocation};
use super::project;
use super::{agent, ask, manual, mcp, models, permit, providers, serve, ta_channel};
use crate::Result;

const ABOUT: &str = "\
Headless coding agents that you can name, keep and ask

Use ta to create agents that run with no terminal, and to ask one of them or a whole channel of \
them. Use desk to post and read messages, to keep a board of tasks, and to run a team on a \
repository.";

const GETTING_STARTED: &str = "\
New here? Run ta providers. Each verb has its own help, as in ta agent ask --help.";

/// The verbs, as the help groups them.
pub const GROUPS: &[VerbGroup] = &[
    VerbGroup {
        heading: "Work with headless agents",
        verbs: &["agent", "channel", "ask", "permit"],
    },
    VerbGroup {
        heading: "See what they can run on",
        verbs: &["providers", "models"],
    },
    VerbGroup {
        heading: "The same as in desk",
        verbs: &["init", "up", "down", "serve"],
    },
    VerbGroup {
        heading: "Use ta from other programs",
        verbs: &["mcp", "man", "completions"],
    },
];

#[derive(Debug, Parser)]
#[command(name = "ta", version, max_term_width = 100, about = ABOUT)]
#[command(after_help = GETTING_STARTED, after_long_help = format!("{}\n\n{GETTING_STARTED}", help::REFERENCE))]
pub struct TaCli {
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
    /// Create headless agents, and talk to them
    #[command(subcommand, alias = "agents")]
    Agent(agent::Command),
    /// Put agents in a channel with a lead, and give them work
    #[command(subcommand, alias = "channels")]
    Channel(ta_channel::Command),
    Init(project::init::Args),
    Up(project::up::Args),
    Down(project::down::Args),
    Ask(ask::Args),
    Permit(permit::Args),
    Mcp(mcp::TaArgs),
    Serve(serve::Args),
    Completions(manual::Completions),
    Man(manual::Man),
    /// The same as --version
    #[command(hide = true)]
    Version,
}

impl TaCli {
    pub fn run(self) -> Result<()> {
        Invocation::run(&self.globals, |cx| run(self.command, cx))
    }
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
        Command::Version => cx.out.write_now(&TaCli::command().render_version()),
        Command::Man(args) => args.run(TaCli::command()),
    }
}
