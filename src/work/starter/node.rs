//! The commands of JavaScript's package managers.

use serde_json::Value;

use super::project::{Project, ToolCommands};

/// A project's `package.json`.
struct Package(Value);

impl Package {
    fn of(project: &Project) -> Self {
        Self(serde_json::from_str(&project.text("package.json")).unwrap_or_default())
    }

    fn has_test_script(&self) -> bool {
        // `npm init` writes a placeholder that always fails.
        let script = self.0["scripts"]["test"].as_str();
        script.is_some_and(|script| !script.contains("no test specified"))
    }

    fn has_workspaces(&self) -> bool {
        !self.0["workspaces"].is_null()
    }

    /// The version of this package manager, if the project names it as its own.
    fn version_of(&self, manager: &str) -> Option<&str> {
        self.0["packageManager"]
            .as_str()?
            .strip_prefix(manager)?
            .strip_prefix('@')
    }

    /// The root's own script knows best how to test a workspace.
    fn commands(&self, setup: &str, own: &str, of_members: Option<&str>) -> Option<ToolCommands> {
        let check = if self.has_test_script() {
            own
        } else {
            of_members?
        };
        Some(ToolCommands::new(&[setup], check))
    }
}

pub(super) fn bun(project: &Project) -> Option<ToolCommands> {
    let package = Package::of(project);
    let setup = if project.has_any(&["bun.lock", "bun.lockb"]) {
        "bun install --frozen-lockfile"
    } else {
        package.version_of("bun")?;
        "bun install --no-save"
    };
    package.commands(setup, "bun run test", Some("bun test"))
}

pub(super) fn pnpm(project: &Project) -> Option<ToolCommands> {
    let package = Package::of(project);
    let is_workspace = project.has("pnpm-workspace.yaml");
    let setup = if project.has("pnpm-lock.yaml") {
        "pnpm install --frozen-lockfile"
    } else if is_workspace || package.version_of("pnpm").is_some() {
        "pnpm install --no-lockfile"
    } else {
        return None;
    };
    package.commands(
        setup,
        "pnpm test",
        is_workspace.then_some("pnpm --recursive --if-present run test"),
    )
}

pub(super) fn yarn(project: &Project) -> Option<ToolCommands> {
    let package = Package::of(project);
    if !project.has("yarn.lock") {
        return None;
    }
    // Yarn 2 has changed both commands. Its lock file is YAML, and begins with this key.
    let has_workspaces = package.has_workspaces();
    if project.text("yarn.lock").contains("__metadata:") {
        let of_members = has_workspaces.then_some("yarn workspaces foreach --all run test");
        return package.commands("yarn install --immutable", "yarn test", of_members);
    }
    let of_members = has_workspaces.then_some("yarn workspaces run test");
    package.commands("yarn install --frozen-lockfile", "yarn test", of_members)
}

pub(super) fn npm(project: &Project) -> Option<ToolCommands> {
    let package = Package::of(project);
    let setup = if project.has_any(&["package-lock.json", "npm-shrinkwrap.json"]) {
        "npm ci"
    } else {
        "npm install --no-package-lock"
    };
    let of_members = package
        .has_workspaces()
        .then_some("npm test --workspaces --if-present");
    package.commands(setup, "npm test", of_members)
}
