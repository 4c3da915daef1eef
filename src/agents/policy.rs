//! Which permission requests need no person.

use std::path::{Component, Path, PathBuf};

use super::toolbox::Toolbox;
use super::tools::Call;
use crate::protocol::agent::Policy;
use crate::protocol::turn::ToolKind;

/// Settings of agents, shells and git. Whoever edits one chooses what runs later, unasked.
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
];

/// Whether the call is allowed, or `None` if a person is to decide.
pub fn decide(
    policy: Policy,
    call: &Call,
    toolbox: &Toolbox,
    dir: &Path,
    home: &Path,
) -> Option<bool> {
    match policy {
        Policy::Allow => Some(true),
        Policy::Deny => Some(false),
        Policy::Ask => None,
        Policy::Edits => {
            let is_ours = toolbox.owns(call.kind, &call.title)
                && call.command().is_none()
                && !call.changes_files();
            (is_ours || stays_inside(call, dir, home)).then_some(true)
        }
    }
}

fn stays_inside(call: &Call, dir: &Path, home: &Path) -> bool {
    let (Some(real_dir), Some(home)) = (resolve(dir), resolve(home)) else { return false };
    let is_settings = |path: &Path| {
        path.iter().any(|name| SETTINGS.iter().any(|settings| name.eq_ignore_ascii_case(settings)))
    };
    let is_harmless = |path: &PathBuf| {
        resolve(path).is_some_and(|real| {
            let is_guarded =
                call.kind == ToolKind::Edit && (is_settings(path) || is_settings(&real));
            real.starts_with(&real_dir) && !real.starts_with(&home) && !is_guarded
        })
    };
    let paths = call.paths(dir);
    matches!(call.kind, ToolKind::Read | ToolKind::Search | ToolKind::Edit)
        && call.command().is_none()
        && !call.has_wide_pattern()
        && !paths.is_empty()
        && paths.iter().all(is_harmless)
}

/// Where a path leads, though its end may not exist yet. `None` if that cannot be told.
fn resolve(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    let is_plain = rest.components().all(|part| matches!(part, Component::Normal(_)));
    Some(existing.canonicalize().ok().filter(|_| is_plain)?.join(rest))
}
