//! Writes a repository's first `desk.toml`, and guesses from its files how it is tested.

use std::path::Path;

use crate::protocol::agent::ProviderName;

pub struct StarterCommands {
    pub setup: Option<String>,
    pub check: String,
}

impl StarterCommands {
    fn new(setup: &str, check: &str) -> Self {
        Self {
            setup: Some(setup.into()),
            check: check.into(),
        }
    }

    fn check_only(check: &str) -> Self {
        Self {
            setup: None,
            check: check.into(),
        }
    }
}

/// The files in which Python projects list what they and their tests need.
const REQUIREMENTS: [&str; 8] = [
    "requirements.txt",
    "requirements-dev.txt",
    "requirements-test.txt",
    "requirements_dev.txt",
    "requirements/test.txt",
    "requirements/tests.txt",
    "dev-requirements.txt",
    "test-requirements.txt",
];

/// Guesses the set-up and the check of the project in `dir`. Returns `None` if nothing there says
/// how it is tested.
pub fn commands(dir: &Path) -> Option<StarterCommands> {
    let has = |name: &str| dir.join(name).exists();
    if has("Cargo.toml") {
        Some(StarterCommands::new("cargo fetch", "cargo test"))
    } else if has_npm_test_script(dir) {
        Some(node_commands(dir))
    } else if has("go.mod") {
        Some(StarterCommands::check_only("go test ./..."))
    } else if has("pom.xml") {
        Some(StarterCommands::check_only("mvn --batch-mode test"))
    } else if has("pyproject.toml") || has("setup.py") || has("requirements.txt") {
        Some(python_commands(dir))
    } else {
        make_commands(dir)
    }
}

fn read_or_empty(dir: &Path, name: &str) -> String {
    std::fs::read_to_string(dir.join(name)).unwrap_or_default()
}

fn has_npm_test_script(dir: &Path) -> bool {
    let text = read_or_empty(dir, "package.json");
    let package: serde_json::Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    // `npm init` writes a placeholder that always fails.
    let script = package["scripts"]["test"].as_str();
    script.is_some_and(|script| !script.contains("no test specified"))
}

fn node_commands(dir: &Path) -> StarterCommands {
    if dir.join("pnpm-lock.yaml").exists() {
        StarterCommands::new("pnpm install --frozen-lockfile", "pnpm test")
    } else if dir.join("yarn.lock").exists() {
        StarterCommands::new("yarn install --frozen-lockfile", "yarn test")
    } else if dir.join("package-lock.json").exists() {
        StarterCommands::new("npm ci", "npm test")
    } else {
        StarterCommands::new("npm install --no-package-lock", "npm test")
    }
}

fn python_commands(dir: &Path) -> StarterCommands {
    if dir.join("uv.lock").exists() {
        return StarterCommands::new("uv sync", "uv run pytest");
    }

    let mut setup = String::from("python3 -m venv .venv && .venv/bin/pip install -q pytest");
    for file in REQUIREMENTS {
        if dir.join(file).exists() {
            setup += &format!(" -r {file}");
        }
    }

    let pyproject = read_or_empty(dir, "pyproject.toml");
    let is_package = dir.join("setup.py").exists()
        || pyproject.contains("[project]")
        || pyproject.contains("[build-system]");
    if is_package {
        match test_extra(&pyproject) {
            Some(extra) => setup += &format!(" -e '.[{extra}]'"),
            None => setup += " -e .",
        }
    }
    StarterCommands::new(&setup, ".venv/bin/python -m pytest")
}

/// The group of optional dependencies that a Python package's tests are likely to need.
fn test_extra(pyproject: &str) -> Option<&'static str> {
    let table = pyproject.parse::<toml::Table>().ok()?;
    let extras = table.get("project")?.get("optional-dependencies")?;
    ["test", "tests", "testing", "dev"]
        .into_iter()
        .find(|name| extras.get(name).is_some())
}

fn make_commands(dir: &Path) -> Option<StarterCommands> {
    let makefile = read_or_empty(dir, "Makefile");
    if makefile.lines().any(|line| line.starts_with("test:")) {
        Some(StarterCommands::check_only("make test"))
    } else if makefile.lines().any(|line| line.starts_with("check:")) {
        Some(StarterCommands::check_only("make check"))
    } else {
        None
    }
}

/// The text of a new `desk.toml`. Its agents use `provider`, and a comment names the `others`.
pub fn text(
    commands: Option<&StarterCommands>,
    provider: &ProviderName,
    others: &[ProviderName],
) -> String {
    let setup = match commands.and_then(|commands| commands.setup.as_ref()) {
        Some(setup) => format!("setup = \"{setup}\"\n"),
        None => String::new(),
    };
    let check = match commands {
        Some(commands) => format!("check = \"{}\"\n", commands.check),
        None => "# check = \"make test\"\n".into(),
    };
    let others = if others.is_empty() {
        String::new()
    } else {
        let names: Vec<String> = others.iter().map(ToString::to_string).collect();
        format!("  # also installed: {}", names.join(", "))
    };

    format!(
        "# This repository's team. `desk up` starts it.\n\
         # Work lands on the target once it passes the check. Nothing is pushed.\n\
         target = \"team\"\n\
         {setup}{check}\
         # copy = [\".env\"]     # ignored files that each worktree gets\n\
         # protect = [\".ci/\"]  # a change here needs your approval\n\
         # review = \"human\"    # or an agent's name\n\
         # network = [\"example.com\", \"localhost:5432\"]  # more for the sandbox to reach\n\
         \n\
         [agents.lead]\n\
         role = \"Split goals into tasks\"\n\
         provider = \"{provider}\"\n\
         \n\
         [agents.coder]\n\
         provider = \"{provider}\"{others}\n\
         count = 2\n"
    )
}
