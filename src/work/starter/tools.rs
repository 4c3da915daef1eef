//! The build tools that `desk init` knows.

use super::project::{Project, ToolCommands};
use super::{node, python};

/// A folder gets the commands of one tool for each of these, and of make only if no other fits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ecosystem {
    Rust,
    JavaScript,
    Python,
    Go,
    Java,
    Make,
}

pub(super) struct BuildTool {
    pub ecosystem: Ecosystem,
    /// A project that uses the tool has one of these files.
    pub markers: &'static [&'static str],
    /// Returns `None` if the project uses another tool after all, or has no tests.
    pub commands: fn(&Project) -> Option<ToolCommands>,
}

const fn tool(
    ecosystem: Ecosystem,
    markers: &'static [&'static str],
    commands: fn(&Project) -> Option<ToolCommands>,
) -> BuildTool {
    BuildTool {
        ecosystem,
        markers,
        commands,
    }
}

/// Within an ecosystem, the first tool that fits is taken.
pub(super) const TOOLS: [BuildTool; 12] = [
    tool(Ecosystem::Rust, &["Cargo.toml"], |project| {
        Some(cargo(project))
    }),
    tool(Ecosystem::JavaScript, &["package.json"], node::bun),
    tool(Ecosystem::JavaScript, &["package.json"], node::pnpm),
    tool(Ecosystem::JavaScript, &["package.json"], node::yarn),
    tool(Ecosystem::JavaScript, &["package.json"], node::npm),
    tool(Ecosystem::Python, &["uv.lock"], |project| {
        Some(python::uv(project))
    }),
    tool(Ecosystem::Python, &["poetry.lock"], |project| {
        Some(python::poetry(project))
    }),
    tool(
        Ecosystem::Python,
        &["pyproject.toml", "setup.py", "requirements.txt"],
        python::pip,
    ),
    tool(Ecosystem::Go, &["go.work", "go.mod"], |project| {
        Some(go(project))
    }),
    tool(Ecosystem::Java, &["pom.xml"], |project| {
        Some(maven(project))
    }),
    tool(
        Ecosystem::Java,
        &[
            "settings.gradle",
            "settings.gradle.kts",
            "build.gradle",
            "build.gradle.kts",
        ],
        |project| Some(gradle(project)),
    ),
    tool(Ecosystem::Make, &MAKEFILES, make),
];

const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];

fn cargo(project: &Project) -> ToolCommands {
    // Without the option, a workspace with a package at its root tests that package alone.
    let check = match project.toml_value("Cargo.toml", "workspace") {
        Some(_) => "cargo test --workspace",
        None => "cargo test",
    };
    ToolCommands::new(&["cargo fetch"], check)
}

fn go(project: &Project) -> ToolCommands {
    // In a workspace, `./...` stops at the first module's border.
    let check = if project.has("go.work") {
        "go test $(go list -m -f '{{.Path}}/...')"
    } else {
        "go test ./..."
    };
    ToolCommands::new(&["go mod download"], check)
}

fn maven(project: &Project) -> ToolCommands {
    let program = if project.has("mvnw") { "./mvnw" } else { "mvn" };
    ToolCommands::new(&[], &format!("{program} --batch-mode test"))
}

fn gradle(project: &Project) -> ToolCommands {
    let program = if project.has("gradlew") {
        "./gradlew"
    } else {
        "gradle"
    };
    ToolCommands::new(&[], &format!("{program} --no-daemon test"))
}

fn make(project: &Project) -> Option<ToolCommands> {
    let name = MAKEFILES.into_iter().find(|name| project.has(name))?;
    let makefile = project.text(name);
    let has_target = |target: &&str| {
        let rules = makefile
            .lines()
            .filter(|line| !line.starts_with(['\t', '#']));
        rules
            .filter_map(|line| line.split_once(':'))
            .any(|(targets, rest)| {
                !rest.starts_with('=')
                    && !targets.contains('=')
                    && targets.split_whitespace().any(|own| own == *target)
            })
    };
    let target = ["test", "tests", "check"].into_iter().find(has_target)?;
    Some(ToolCommands::new(&[], &format!("make {target}")))
}
