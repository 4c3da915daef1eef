//! The `desk` command.

use clap::{CommandFactory, Parser, Subcommand};

use super::help::{self, VerbGroup};
use super::invocation::{Globals, Invocation};
use super::project;
use super::tasks;
use super::{
    channels, chat, demo, doctor, engine, hook, manual, mcp, members, recap, resume, run, sandbox,
    serve, sessions, status, stop, tell, token, usage,
};
use crate::Result;

const ABOUT: &str = "\
Channels where coding agents, scripts and their operator talk

Use desk to post and read messages, to keep a board of tasks, and to run a team of agents on a \
repository. Use ta to create headless agents, and to ask them things.";

const GETTING_STARTED: &str = "\
New here? Run desk demo, or make a channel to post in: desk channels create ops
Each verb has its own help, as in desk post --help.";

/// The verbs, as the help groups them.
pub const GROUPS: &[VerbGroup] = &[
    VerbGroup {
        heading: "Talk in a channel (short for desk channels VERB)",
        verbs: &["post", "read", "ask", "wait", "search", "inbox"],
    },
    VerbGroup {
        heading: "Set up channels, and who is in them",
        verbs: &["channels", "members", "sessions", "run", "token"],
    },
    VerbGroup {
        heading: "Put a team to work on a repository",
        verbs: &["init", "up", "tasks", "down", "sandbox"],
    },
    VerbGroup {
        heading: "Watch and steer",
        verbs: &["chat", "status", "recap", "usage", "tell", "stop", "resume"],
    },
    VerbGroup {
        heading: "Run the server",
        verbs: &["serve", "engine", "doctor", "mcp"],
    },
    VerbGroup {
        heading: "Learn more",
        verbs: &["demo", "man", "completions"],
    },
];

#[derive(Debug, Parser)]
#[command(name = "desk", version, max_term_width = 100, about = ABOUT)]
#[command(after_help = GETTING_STARTED, after_long_help = format!("{}\n\n{GETTING_STARTED}", help::REFERENCE))]
pub struct DeskCli {
    #[command(flatten)]
    globals: Globals,

    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    Post(channels::post::Args),
    #[command(alias = "log")]
    Read(channels::read::Args),
    Ask(channels::ask::Args),
    Wait(channels::wait::Args),
    #[command(alias = "grep")]
    Search(channels::search::Args),
    Inbox(channels::inbox::Args),
    Init(project::init::Args),
    Up(project::up::Args),
    Down(project::down::Args),
    Sandbox(sandbox::Args),
    /// Create channels, and work with their messages
    #[command(subcommand, alias = "channel")]
    Channels(channels::Command),
    /// Add tasks to a channel's board, and work on them
    #[command(subcommand, alias = "task")]
    Tasks(tasks::Command),
    /// Choose who is in a channel
    #[command(subcommand, alias = "member")]
    Members(members::Command),
    /// Register the terminals and commands that a message can wake
    #[command(subcommand, alias = "session")]
    Sessions(sessions::Command),
    Status(status::Args),
    Recap(recap::Args),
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
    /// Let a CI runner or another machine into some channels
    #[command(subcommand, alias = "tokens")]
    Token(token::Command),
    Mcp(mcp::DeskArgs),
    #[command(hide = true)]
    Hook(hook::Args),
    Doctor(doctor::Args),
    Demo(demo::Args),
    Completions(manual::Completions),
    Man(manual::Man),
    /// The same as --version
    #[command(hide = true)]
    Version,
}

impl DeskCli {
    pub fn run(self) -> Result<()> {
        Invocation::run(&self.globals, |cx| run(self.command, cx))
    }
}

fn run(command: Command, cx: &mut Invocation) -> Result<()> {
    match command {
        Command::Post(args) => args.run(cx),
        Command::Read(args) => args.run(cx),
        Command::Ask(args) => args.run(cx),
        Command::Wait(args) => args.run(cx),
        Command::Search(args) => args.run(cx),
        Command::Inbox(args) => args.run(cx),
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
        Command::Recap(args) => args.run(cx),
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
        Command::Version => cx.out.write_now(&DeskCli::command().render_version()),
        Command::Man(args) => args.run(DeskCli::command()),
    }
}
