//! The agent programs that desk knows. All that is particular to one of them is in its own module.
//!
//! To add one, implement [`Program`] in a new file and list it in [`ALL`].

pub mod claude;
mod codebuddy;
pub mod codex;
mod config;
mod gemini;
mod gemini_family;
mod opencode;
mod program;
mod qwen;
pub mod records;
pub mod route;
mod setup;

use crate::protocol::MemberType;

pub use program::{DeliveryMethod, Facts, Program};
pub use setup::{HeadlessSetup, Modes, TerminalSetup};

/// The known programs, in the order in which providers are offered.
pub const ALL: [&dyn Program; 6] = [
    &claude::Claude,
    &codex::CodexCli,
    &codebuddy::CodeBuddy,
    &gemini::Gemini,
    &opencode::OpenCode,
    &qwen::Qwen,
];

pub fn of_command(name: &str) -> Option<&'static dyn Program> {
    ALL.into_iter()
        .find(|program| program.facts().commands.contains(&name))
}

pub fn of_provider(name: &str) -> Option<&'static dyn Program> {
    ALL.into_iter()
        .find(|program| program.facts().provider == name)
}

pub fn of_type(kind: &MemberType) -> Option<&'static dyn Program> {
    let has_type = |command: &&str| MemberType::of_program(command).as_ref() == Some(kind);
    ALL.into_iter()
        .find(|program| program.facts().commands.iter().any(has_type))
}

/// Whether this process was started by a model's shell tool.
pub fn is_in_shell_tool() -> bool {
    ALL.into_iter()
        .filter_map(|program| program.facts().shell_marker)
        .any(|variable| std::env::var_os(variable).is_some())
}
