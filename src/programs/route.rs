//! Whether a program really sends its shell commands into the sandbox, and so may run them unasked.
//!
//! Most programs fall back to the system's shell in silence. So a version gets no blanket approval
//! until it is known to use the wrapper, and the wrapper reports each command.

use std::path::{Path, PathBuf};

use super::program::Facts;
use crate::environment::Environment;
use crate::sandbox::Entrance;
use crate::store::Home;
use crate::{Error, Result};

/// The one command that a program may run before its route is proven. It does no harm outside.
pub const PROOF_COMMAND: &str = "true";

/// What a model is told while its program's route is unproven.
pub const PROOF_REQUEST: &str = "Before any other shell command, run `true` by itself. That shows desk \
    that your commands run in its sandbox, and they then need no approval.";

/// What is known of a program's way into the sandbox.
#[derive(Clone, Copy)]
pub struct RouteFacts {
    /// The versions that the tests run: as it names itself over ACP, and as a terminal.
    pub tested_headless: &'static str,
    pub tested_terminal: &'static str,
    /// With false, there is one report for a connection, which then carries every command.
    pub reports_each_command: bool,
    /// With false, it starts no MCP server in a team's sandbox, and so has none of desk's tools.
    pub starts_servers: bool,
    /// The files of project notes that it leaves out along with a worktree's settings.
    pub unread_notes: &'static [&'static str],
}

/// The way of one running program into its member's sandbox.
#[derive(Clone)]
pub struct SandboxRoute {
    home: Home,
    pub entrance: Entrance,
    /// The program's title and version.
    pub program: String,
    is_tested: bool,
    reports_each_command: bool,
}

impl SandboxRoute {
    pub fn of_headless(home: &Home, entrance: Entrance, facts: &Facts, version: &str) -> Self {
        let is_tested = facts.route.is_some_and(|it| it.tested_headless == version);
        Self::new(
            home,
            entrance,
            facts,
            format!("headless {} {version}", facts.title),
            is_tested,
        )
    }

    pub fn of_terminal(home: &Home, entrance: Entrance, facts: &Facts, version: &str) -> Self {
        let is_tested = facts.route.is_some_and(|it| it.tested_terminal == version);
        Self::new(
            home,
            entrance,
            facts,
            format!("{} {version}", facts.title),
            is_tested,
        )
    }

    fn new(
        home: &Home,
        entrance: Entrance,
        facts: &Facts,
        program: String,
        is_tested: bool,
    ) -> Self {
        let reports_each_command = facts.route.is_some_and(|it| it.reports_each_command);
        Self {
            home: home.clone(),
            entrance,
            program,
            is_tested,
            reports_each_command,
        }
    }

    pub fn is_proven(&self) -> bool {
        if self.entrance.has_been_bypassed() {
            return false;
        }
        if self.is_tested || self.home.has_proof(&self.program) {
            return true;
        }
        let has_reported = self.entrance.reports() > 0;
        if has_reported {
            self.home.or_report(self.home.save_proof(&self.program));
        }
        has_reported
    }

    /// Fails if the program may be running commands outside. It has completed `commands` of them
    /// since it had made `reports_before` reports.
    pub fn verify(&self, reports_before: u64, commands: u64) -> Result<()> {
        self.entrance.require_intact()?;
        let due = if self.reports_each_command {
            reports_before + commands
        } else {
            commands.min(1)
        };
        if commands == 0 || self.entrance.reports() >= due {
            return Ok(());
        }
        self.entrance.note_bypass()?;
        Err(Error::failed(format!(
            "{} has run a command outside the sandbox",
            self.program
        ))
        .hint("it asks before each command from now on, until the next desk up"))
    }
}

/// The files in and above `dir` that could make a program run commands. The user's own, in their
/// home folder, do not count.
pub fn folder_files(facts: &Facts, dir: &Path, env: &Environment) -> Vec<PathBuf> {
    let user = env
        .user_home()
        .and_then(|user| user.canonicalize().ok())
        .unwrap_or_default();
    let folders = dir.ancestors().filter(|folder| !user.starts_with(folder));
    let paths = folders.flat_map(|folder| facts.folder_files.iter().map(|name| folder.join(name)));
    paths
        .filter(|path| path.symlink_metadata().is_ok())
        .collect()
}
