//! Whether a program really sends its shell commands into the sandbox, and so may run them unasked.
//!
//! Most programs fall back to the system's shell in silence. So a version gets no blanket approval
//! until it is known to use the wrapper, and the wrapper reports each command.
//!
//! A program's *route* is the way by which its commands enter the sandbox. A *report* is the mark
//! that a command leaves as it enters. A route is *proven* for the version that the tests run, and
//! for any version that has left a report on this machine. *Blanket approval* means that all
//! commands then run unasked.

use std::path::{Path, PathBuf};

use super::program::Facts;
pub use super::program::RouteFacts;
use crate::environment::Environment;
use crate::sandbox::SandboxWrappers;
use crate::store::Home;
use crate::{Error, Result};

/// The one command that a program may run before its route is proven. It does no harm outside.
pub const PROOF_COMMAND: &str = "true";

/// What a model is told while its program's route is unproven.
pub const PROOF_REQUEST: &str = "Before any other shell command, run `true` by itself. That shows desk \
    that your commands run in its sandbox, and they then need no approval.";

/// The way of one running program into its member's sandbox.
#[derive(Clone)]
pub struct SandboxRoute {
    home: Home,
    pub wrappers: SandboxWrappers,
    /// The program's title and version.
    pub program: String,
    is_tested: bool,
    reports_each_command: bool,
}

impl SandboxRoute {
    pub fn of_headless(
        home: &Home,
        wrappers: SandboxWrappers,
        facts: &Facts,
        version: &str,
    ) -> Self {
        let route = facts.route;
        Self {
            home: home.clone(),
            wrappers,
            program: format!("headless {} {version}", facts.title),
            is_tested: route.is_some_and(|route| route.tested_headless == version),
            reports_each_command: route.is_some_and(|route| route.reports_each_command),
        }
    }

    pub fn of_terminal(
        home: &Home,
        wrappers: SandboxWrappers,
        facts: &Facts,
        version: &str,
    ) -> Self {
        let route = facts.route;
        Self {
            home: home.clone(),
            wrappers,
            program: format!("{} {version}", facts.title),
            is_tested: route.is_some_and(|route| route.tested_terminal == version),
            reports_each_command: route.is_some_and(|route| route.reports_each_command),
        }
    }

    /// Whether this version is known to send its commands into the sandbox. The first report from a
    /// new version proves that, and the proof is saved.
    pub fn is_proven(&self) -> bool {
        if self.wrappers.has_been_bypassed() {
            return false;
        }
        if self.is_tested || self.home.has_proof(&self.program) {
            return true;
        }
        let has_reported = self.wrappers.reports() > 0;
        if has_reported {
            self.home.or_report(self.home.save_proof(&self.program));
        }
        has_reported
    }

    /// Fails if the program may be running commands outside the sandbox. The program has completed
    /// `commands` commands since the count of reports was `reports_before`. If reports are missing,
    /// this also records the bypass, which ends the blanket approval.
    pub fn verify(&self, reports_before: u64, commands: u64) -> Result<()> {
        self.wrappers.require_intact()?;
        if commands == 0 {
            return Ok(());
        }
        let expected_reports = if self.reports_each_command {
            reports_before + commands
        } else {
            // All its commands share one connection, which is reported once.
            1
        };
        if self.wrappers.reports() >= expected_reports {
            return Ok(());
        }

        self.wrappers.mark_bypassed()?;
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
    let user_home = env
        .user_home()
        .and_then(|path| path.canonicalize().ok())
        .unwrap_or_default();
    dir.ancestors()
        .filter(|folder| !user_home.starts_with(folder))
        .flat_map(|folder| facts.folder_files.iter().map(|name| folder.join(name)))
        .filter(|path| path.symlink_metadata().is_ok())
        .collect()
}
