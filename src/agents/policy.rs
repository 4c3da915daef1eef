//! Which permission requests need no person.

use std::path::{Path, PathBuf};

use super::attach::Attached;
use super::plan::AgentPlan;
use super::toolbox::Toolbox;
use super::tools::ToolCall;
use crate::fs::paths::resolve;
use crate::programs::route::{PROOF_COMMAND, SandboxRoute};
use crate::protocol::ChannelName;
use crate::protocol::agent::Policy;
use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::turn::Decider;
use crate::protocol::agent::turn::ToolKind;
use crate::protocol::text::fold_case;
use crate::store::Home;
use crate::terminal::unasked;

/// Settings of agents, shells, editors, build tools and git. Whoever edits one chooses what runs later, unasked.
const SETTINGS: &[&str] = &[
    ".claude",
    ".claude.json",
    ".mcp.json",
    ".codex",
    ".agents",
    ".gemini",
    ".qwen",
    ".codebuddy",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
    ".config",
    ".git",
    ".gitconfig",
    ".ssh",
    ".npmrc",
    ".profile",
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".bash_aliases",
    ".zshrc",
    ".zshenv",
    ".zprofile",
    ".zlogin",
    ".zlogout",
    ".kshrc",
    ".cshrc",
    ".tcshrc",
    "config.fish",
    ".envrc",
    ".tmux.conf",
    ".husky",
    ".githooks",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    ".cargo",
    ".yarnrc",
    ".yarnrc.yml",
    ".vscode",
    ".idea",
    ".devcontainer",
];

/// What the requests of one turn are judged by.
pub struct Judge {
    pub policy: Policy,
    toolbox: Toolbox,
    dir: PathBuf,
    home: PathBuf,
    /// The provider has no mode that accepts edits, so we tell which are harmless.
    checks_paths: bool,
    /// The attachments of the channel that the turn is for.
    attachments: Option<PathBuf>,
    route: Option<SandboxRoute>,
    wants_blanket: bool,
}

impl Judge {
    pub fn new(
        home: &Home,
        plan: &AgentPlan,
        attached: &Attached,
        channel: Option<&ChannelName>,
    ) -> Self {
        Self {
            policy: plan.policy,
            toolbox: plan.toolbox.clone(),
            dir: plan.named.dir.clone(),
            home: home.path().to_owned(),
            checks_paths: attached.needs_path_check(plan),
            route: attached.route.clone(),
            wants_blanket: plan.wants_blanket,
            attachments: channel.map(|channel| home.attachments_path(channel)),
        }
    }

    /// Whether the call is allowed, and by what. `None` if a person is to decide.
    pub fn decide(&self, call: &ToolCall, rules: &[Rule]) -> Option<(bool, Decider)> {
        let by_policy = Decider::Policy(self.policy);
        if let Some(is_allowed) = self.by_sandbox(call) {
            return Some((is_allowed, by_policy));
        }
        // No rule or policy may let a command run that may miss the sandbox.
        let is_unproven = self.route.as_ref().is_some_and(|route| !route.is_proven());
        if is_unproven && call.shell_command().is_some() && self.policy != Policy::Deny {
            return None;
        }
        match self.policy {
            Policy::Allow => Some((true, by_policy)),
            Policy::Deny => Some((false, by_policy)),
            Policy::Edits
                if self.is_ours(call) || (self.checks_paths && self.stays_inside(call)) =>
            {
                Some((true, by_policy))
            }
            // A task's prompt offers the command beside the tool.
            Policy::Edits
                if self.works_on_tasks(call, rules) && !self.is_remembered(call, rules) =>
            {
                Some((true, by_policy))
            }
            Policy::Edits | Policy::Ask => self
                .is_remembered(call, rules)
                .then_some((true, Decider::Rule)),
        }
    }

    /// In a sandbox, whether the call stays inside. `None` if the policy or a person is to decide.
    fn by_sandbox(&self, call: &ToolCall) -> Option<bool> {
        let route = self.route.as_ref()?;
        if route.entrance.require_intact().is_err() {
            return Some(false);
        } else if !self.wants_blanket || self.is_ours(call) {
            return None;
        }
        if let Some(command) = call.shell_command() {
            return (command.trim() == PROOF_COMMAND || route.is_proven()).then_some(true);
        }
        match call.kind {
            ToolKind::Read
            | ToolKind::Search
            | ToolKind::Edit
            | ToolKind::Delete
            | ToolKind::Move => {
                let paths = call.paths(&self.dir);
                if !paths.iter().all(|path| route.entrance.reaches(path)) {
                    return Some(false);
                }
                (!paths.is_empty() || call.kind == ToolKind::Search).then_some(true)
            }
            ToolKind::Fetch => Some(route.entrance.is_network_open()),
            ToolKind::Think => Some(true),
            ToolKind::Execute | ToolKind::Other => None,
        }
    }

    fn runs_at_home(&self, call: &ToolCall) -> bool {
        let is_at_home = |folder: &Path| resolve(&self.dir.join(folder)) == resolve(&self.dir);
        call.folder()
            .filter(|_| call.kind == ToolKind::Execute)
            .is_none_or(is_at_home)
    }

    fn is_remembered(&self, call: &ToolCall, rules: &[Rule]) -> bool {
        self.runs_at_home(call) && Rule::allow(rules, call.kind, &call.target(&self.dir), &self.dir)
    }

    fn works_on_tasks(&self, call: &ToolCall, rules: &[Rule]) -> bool {
        let script = call
            .command()
            .filter(|_| call.kind == ToolKind::Execute && self.runs_at_home(call));
        script.is_some_and(|script| unasked::allows(&script, &["tasks"], rules, &self.dir))
    }

    /// Whether it calls one of our tools, or reads an attachment that its prompt names.
    fn is_ours(&self, call: &ToolCall) -> bool {
        let paths = call.paths(&self.dir);
        let reads_attachment =
            self.attachments
                .as_deref()
                .and_then(resolve)
                .is_some_and(|folder| {
                    let is_inside = |path: &PathBuf| {
                        resolve(path).is_some_and(|real| real.parent() == Some(&folder))
                    };
                    // A sandboxed agent could have put a link in the folder's place.
                    let is_real = self
                        .attachments
                        .as_ref()
                        .is_some_and(|path| !path.ancestors().take(2).any(Path::is_symlink));
                    call.kind == ToolKind::Read
                        && is_real
                        && !paths.is_empty()
                        && paths.iter().all(is_inside)
                });
        (reads_attachment || self.toolbox.owns(call.kind, &call.title))
            && call.command().is_none()
            && !call.changes_files()
    }

    fn stays_inside(&self, call: &ToolCall) -> bool {
        let (Some(dir), Some(home)) = (resolve(&self.dir), resolve(&self.home)) else {
            return false;
        };
        // Only what lies below the folder counts: the folder itself may be in `.claude/worktrees`.
        let is_guarded = |path: &Path| {
            let inner = path
                .strip_prefix(&dir)
                .or(path.strip_prefix(&self.dir))
                .unwrap_or(path);
            inner
                .iter()
                .map(|name| fold_case(&name.to_string_lossy()))
                .any(|name| {
                    is_secret(&name)
                        || (call.kind == ToolKind::Edit && SETTINGS.contains(&name.as_str()))
                })
        };
        let is_harmless = |path: &PathBuf| {
            resolve(path).is_some_and(|real| {
                real.starts_with(&dir)
                    && !real.starts_with(&home)
                    && !is_guarded(path)
                    && !is_guarded(&real)
            })
        };
        let paths = call.paths(&self.dir);
        matches!(
            call.kind,
            ToolKind::Read | ToolKind::Search | ToolKind::Edit
        ) && call.command().is_none()
            && !call.has_wide_pattern()
            && !paths.is_empty()
            && paths.iter().all(is_harmless)
    }
}

/// Whether a file or folder of this name usually holds keys.
fn is_secret(name: &str) -> bool {
    let is_sample = [".example", ".sample"]
        .iter()
        .any(|end| name.ends_with(end));
    let ends = [".env", ".pem", ".key", ".netrc", ".ssh", ".aws"];
    !is_sample && (name.starts_with(".env.") || ends.iter().any(|end| name.ends_with(end)))
}
