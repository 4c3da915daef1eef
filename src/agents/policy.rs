//! Decides the permission requests that need no person.

use std::path::{Path, PathBuf};

use super::mcp_server::AgentMcpServer;
use super::plan::AgentPlan;
use super::session::LiveSession;
use super::tool_call::ToolCall;
use crate::fs::paths::resolve;
use crate::programs::route::{PROOF_COMMAND, SandboxRoute};
use crate::protocol::ChannelName;
use crate::protocol::agent::Policy;
use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::turn::{Decider, ToolKind};
use crate::protocol::text::fold_case;
use crate::store::Home;
use crate::terminal::unasked;

/// The settings of agents, shells, editors, build tools and git. Whoever edits one chooses what
/// runs later without approval.
const SETTINGS_FILES: &[&str] = &[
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

/// Whether a request is allowed, and who or what decided that.
pub struct PermissionVerdict {
    pub is_allowed: bool,
    pub by: Decider,
}

impl PermissionVerdict {
    pub fn allow(by: Decider) -> Self {
        Self {
            is_allowed: true,
            by,
        }
    }

    pub fn deny(by: Decider) -> Self {
        Self {
            is_allowed: false,
            by,
        }
    }
}

/// An agent's policy, with all else that the requests of one turn are judged by.
pub struct PermissionPolicy {
    pub policy: Policy,
    mcp_server: AgentMcpServer,
    /// The agent's folder.
    dir: PathBuf,
    /// desk's own home.
    home: PathBuf,
    /// The provider has no mode that accepts edits, so desk decides by their paths which file
    /// accesses are harmless.
    checks_paths: bool,
    /// The folder of attachments of the channel that the turn is for.
    attachments: Option<PathBuf>,
    /// In a team, the way by which the agent's commands enter the sandbox.
    route: Option<SandboxRoute>,
    wants_blanket_approval: bool,
}

impl PermissionPolicy {
    pub fn new(
        home: &Home,
        plan: &AgentPlan,
        session: &LiveSession,
        channel: Option<&ChannelName>,
    ) -> Self {
        Self {
            policy: plan.policy,
            mcp_server: plan.mcp_server.clone(),
            dir: plan.named.dir.clone(),
            home: home.path().to_owned(),
            checks_paths: session.needs_path_check(plan),
            attachments: channel.map(|channel| home.attachments_path(channel)),
            route: session.route.clone(),
            wants_blanket_approval: plan.wants_blanket_approval,
        }
    }

    /// Returns `None` if a person is to decide.
    pub fn decide(&self, call: &ToolCall, rules: &[Rule]) -> Option<PermissionVerdict> {
        let by = Decider::Policy(self.policy);
        if let Some(is_allowed) = self.sandbox_allows(call) {
            return Some(PermissionVerdict { is_allowed, by });
        }

        // Until the route is proven, a command might run outside the sandbox. So no rule or policy
        // may approve it, and a person decides.
        let is_unproven = self.route.as_ref().is_some_and(|route| !route.is_proven());
        if is_unproven && call.shell_command().is_some() && self.policy != Policy::Deny {
            return None;
        }

        match self.policy {
            Policy::Allow => Some(PermissionVerdict::allow(by)),
            Policy::Deny => Some(PermissionVerdict::deny(by)),
            Policy::Edits if self.edits_policy_allows(call, rules) => {
                Some(PermissionVerdict::allow(by))
            }
            Policy::Edits | Policy::Ask if self.rule_allows(call, rules) => {
                Some(PermissionVerdict::allow(Decider::Rule))
            }
            Policy::Edits | Policy::Ask => None,
        }
    }

    /// The sandbox's verdict on a call: allowed if the call stays inside, and denied if it reaches
    /// outside or the wrappers are broken. Returns `None` if the policy or a person is to decide.
    fn sandbox_allows(&self, call: &ToolCall) -> Option<bool> {
        let route = self.route.as_ref()?;
        if route.wrappers.require_intact().is_err() {
            return Some(false);
        }
        if !self.wants_blanket_approval || self.only_uses_desk(call) {
            return None;
        }

        if let Some(command) = call.shell_command() {
            let is_safe = command.trim() == PROOF_COMMAND || route.is_proven();
            return if is_safe { Some(true) } else { None };
        }
        match call.kind {
            ToolKind::Read
            | ToolKind::Search
            | ToolKind::Edit
            | ToolKind::Delete
            | ToolKind::Move => {
                let paths = call.paths(&self.dir);
                if paths.is_empty() && call.kind != ToolKind::Search {
                    return None;
                }
                Some(paths.iter().all(|path| route.wrappers.reaches(path)))
            }
            ToolKind::Fetch => Some(route.wrappers.is_network_open()),
            ToolKind::Think => Some(true),
            ToolKind::Execute | ToolKind::Other => None,
        }
    }

    fn edits_policy_allows(&self, call: &ToolCall, rules: &[Rule]) -> bool {
        if self.only_uses_desk(call) || (self.checks_paths && self.is_harmless_file_access(call)) {
            return true;
        }
        // A task's prompt tells the agent that it may run `desk tasks` in place of the MCP tool, so
        // that command needs no approval either. A command that one of the user's rules allows is
        // left to that rule, so that the transcript credits the rule.
        self.runs_task_command(call, rules) && !self.rule_allows(call, rules)
    }

    fn rule_allows(&self, call: &ToolCall, rules: &[Rule]) -> bool {
        !self.runs_in_other_folder(call)
            && Rule::allow(rules, call.kind, &call.target(&self.dir), &self.dir)
    }

    fn runs_in_other_folder(&self, call: &ToolCall) -> bool {
        match call.folder() {
            Some(folder) if call.kind == ToolKind::Execute => {
                resolve(&self.dir.join(folder)) != resolve(&self.dir)
            }
            _ => false,
        }
    }

    fn runs_task_command(&self, call: &ToolCall, rules: &[Rule]) -> bool {
        let Some(script) = call.command() else {
            return false;
        };
        call.kind == ToolKind::Execute
            && !self.runs_in_other_folder(call)
            && unasked::allows(&script, &["tasks"], rules, &self.dir)
    }

    /// Whether the call is to one of desk's tools, or reads an attachment that the prompt names.
    fn only_uses_desk(&self, call: &ToolCall) -> bool {
        if call.command().is_some() || call.changes_files() {
            return false;
        }
        self.reads_attachments(call) || self.mcp_server.is_called_by(call.kind, &call.title)
    }

    fn reads_attachments(&self, call: &ToolCall) -> bool {
        let Some(folder) = &self.attachments else {
            return false;
        };
        let paths = call.paths(&self.dir);
        if call.kind != ToolKind::Read || paths.is_empty() {
            return false;
        }

        let Some(real_folder) = resolve(folder) else {
            return false;
        };
        // A sandboxed agent could have put a link in the place of the folder or of its parent.
        if folder.ancestors().take(2).any(Path::is_symlink) {
            return false;
        }
        paths
            .iter()
            .all(|path| resolve(path).is_some_and(|real| real.parent() == Some(&real_folder)))
    }

    /// Whether the call only reads, searches or edits ordinary files in the agent's folder.
    fn is_harmless_file_access(&self, call: &ToolCall) -> bool {
        let is_file_tool = matches!(
            call.kind,
            ToolKind::Read | ToolKind::Search | ToolKind::Edit
        );
        if !is_file_tool || call.command().is_some() || call.has_escaping_pattern() {
            return false;
        }
        let (Some(real_dir), Some(real_home)) = (resolve(&self.dir), resolve(&self.home)) else {
            return false;
        };

        let paths = call.paths(&self.dir);
        for path in &paths {
            let Some(real) = resolve(path) else {
                return false;
            };
            let is_harmless = real.starts_with(&real_dir)
                && !real.starts_with(&real_home)
                && !self.is_sensitive(path, &real_dir, call.kind)
                && !self.is_sensitive(&real, &real_dir, call.kind);
            if !is_harmless {
                return false;
            }
        }
        !paths.is_empty()
    }

    /// Whether the path leads to a secret, or an edit of it would change settings.
    fn is_sensitive(&self, path: &Path, real_dir: &Path, kind: ToolKind) -> bool {
        // Only what lies below the folder counts: the folder itself may be in `.claude/worktrees`.
        let relative = path
            .strip_prefix(real_dir)
            .or(path.strip_prefix(&self.dir))
            .unwrap_or(path);
        relative.iter().any(|name| {
            let name = fold_case(&name.to_string_lossy());
            is_secret(&name) || (kind == ToolKind::Edit && SETTINGS_FILES.contains(&name.as_str()))
        })
    }
}

/// Whether a file or folder of this name usually holds keys.
fn is_secret(name: &str) -> bool {
    const SUFFIXES: [&str; 6] = [".env", ".pem", ".key", ".netrc", ".ssh", ".aws"];

    if name.ends_with(".example") || name.ends_with(".sample") {
        return false;
    }
    name.starts_with(".env.") || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
