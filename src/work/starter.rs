//! The first `desk.toml` of a repository, from what its files say of how it is tested.

use std::path::Path;

use crate::protocol::agent::ProviderName;

pub struct StarterCommands {
    pub setup: Option<String>,
    pub check: String,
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

fn of_python(dir: &Path, read: &dyn Fn(&str) -> String) -> StarterCommands {
    let project = read("pyproject.toml");
    let has = |name: &str| dir.join(name).exists();
    if has("uv.lock") {
        return StarterCommands {
            setup: Some("uv sync".into()),
            check: "uv run pytest".into(),
        };
    }
    let lists = REQUIREMENTS.into_iter().filter(|it| has(it));
    let mut wanted = String::from_iter(lists.map(|list| format!(" -r {list}")));
    if has("setup.py") || project.contains("[project]") || project.contains("[build-system]") {
        let table = project.parse::<toml::Table>().unwrap_or_default();
        let extras = table
            .get("project")
            .and_then(|it| it.get("optional-dependencies"));
        let extra = ["test", "tests", "testing", "dev"]
            .into_iter()
            .find(|name| extras.is_some_and(|it| it.get(name).is_some()));
        wanted += &extra.map_or(" -e .".into(), |name| format!(" -e '.[{name}]'"));
    }
    StarterCommands {
        setup: Some(format!(
            "python3 -m venv .venv && .venv/bin/pip install -q pytest{wanted}"
        )),
        check: ".venv/bin/python -m pytest".into(),
    }
}

/// `None` if nothing in the folder says how it is tested.
pub fn commands(dir: &Path) -> Option<StarterCommands> {
    let read = |name: &str| std::fs::read_to_string(dir.join(name)).unwrap_or_default();
    let has = |name: &str| dir.join(name).exists();
    let package: serde_json::Value =
        serde_json::from_str(read("package.json").trim_start_matches('\u{feff}'))
            .unwrap_or_default();
    let has_script = package["scripts"]["test"]
        .as_str()
        .is_some_and(|it| !it.contains("no test specified"));
    let (setup, check) = match () {
        () if has("Cargo.toml") => (Some("cargo fetch"), "cargo test"),
        () if has_script && has("pnpm-lock.yaml") => {
            (Some("pnpm install --frozen-lockfile"), "pnpm test")
        }
        () if has_script && has("yarn.lock") => {
            (Some("yarn install --frozen-lockfile"), "yarn test")
        }
        () if has_script && has("package-lock.json") => (Some("npm ci"), "npm test"),
        () if has_script => (Some("npm install --no-package-lock"), "npm test"),
        () if has("go.mod") => (None, "go test ./..."),
        () if has("pom.xml") => (None, "mvn --batch-mode test"),
        () if ["pyproject.toml", "setup.py", "requirements.txt"]
            .into_iter()
            .any(has) =>
        {
            return Some(of_python(dir, &read));
        }
        () if read("Makefile")
            .lines()
            .any(|line| line.starts_with("test:")) =>
        {
            (None, "make test")
        }
        () if read("Makefile")
            .lines()
            .any(|line| line.starts_with("check:")) =>
        {
            (None, "make check")
        }
        () => return None,
    };
    Some(StarterCommands {
        setup: setup.map(Into::into),
        check: check.into(),
    })
}

pub fn text(
    commands: Option<&StarterCommands>,
    provider: &ProviderName,
    others: &[ProviderName],
) -> String {
    let setup = commands
        .and_then(|it| it.setup.as_ref())
        .map(|it| format!("setup = \"{it}\"\n"))
        .unwrap_or_default();
    let check = commands.map_or("# check = \"make test\"\n".into(), |it| {
        format!("check = \"{}\"\n", it.check)
    });
    let others = Vec::from_iter(others.iter().map(ToString::to_string)).join(", ");
    let others = if others.is_empty() {
        others
    } else {
        format!("  # also installed: {others}")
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
