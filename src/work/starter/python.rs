//! The commands of Python's package managers.
//!
//! A project may list what its tests need as an extra, as a dependency group, in a file of
//! requirements, or for tox.

use super::project::{Project, ToolCommands};
use crate::protocol::text::shell_word;

const PYPROJECT: &str = "pyproject.toml";

/// The names of the extras and groups that are for tests.
const FOR_TESTS: [&str; 3] = ["test", "tests", "testing"];
/// These have the tests' tools too, but also many that the tests do not need.
const FOR_DEVELOPMENT: [&str; 3] = ["dev", "develop", "development"];

/// The files of requirements for tests, the most specific first. `*` stands for one of the names above.
const REQUIREMENTS: [&str; 6] = [
    "requirements/*.txt",
    "requirements-*.txt",
    "requirements_*.txt",
    "*-requirements.txt",
    "*_requirements.txt",
    "*/requirements.txt",
];

/// Groups may include each other, but not deeper than this.
const MAX_GROUP_DEPTH: usize = 8;

/// The names for tests that `exists`, or else those for development.
fn names_for_tests(exists: impl Fn(&str) -> bool) -> Vec<&'static str> {
    let mut names = Vec::from(FOR_TESTS);
    names.retain(|name| exists(name));
    if names.is_empty() {
        names.extend(FOR_DEVELOPMENT.into_iter().filter(|name| exists(name)));
    }
    names
}

/// The keys of a table of `pyproject.toml` that are for tests.
fn keys_for_tests(project: &Project, table: &str) -> Vec<&'static str> {
    let Some(table) = project.toml_value(PYPROJECT, table) else {
        return Vec::new();
    };
    names_for_tests(|name| table.get(name).is_some())
}

fn extras(project: &Project) -> Vec<&'static str> {
    let mut extras = keys_for_tests(project, "project.optional-dependencies");
    if extras.is_empty() {
        extras = keys_for_tests(project, "tool.poetry.extras");
    }
    if !extras.is_empty() {
        return extras;
    }
    // pip only warns of an extra that a package lacks, so a rough search is enough.
    let setuptools = project.text("setup.py") + &project.text("setup.cfg");
    let Some((_, declared)) = setuptools.split_once("extras_require") else {
        return Vec::new();
    };
    names_for_tests(|name| {
        let forms = [
            format!("\"{name}\":"),
            format!("'{name}':"),
            format!("\n{name} ="),
        ];
        forms.iter().any(|form| declared.contains(form))
    })
}

fn options(flag: &str, values: &[&str]) -> String {
    let options: Vec<_> = values
        .iter()
        .map(|value| format!(" {flag} {value}"))
        .collect();
    options.concat()
}

fn locks_pytest(project: &Project, lock_file: &str) -> bool {
    project.text(lock_file).contains("name = \"pytest\"")
}

pub(super) fn uv(project: &Project) -> ToolCommands {
    let mut setup = String::from("uv sync");
    if project.toml_value(PYPROJECT, "tool.uv.workspace").is_some() {
        setup += " --all-packages";
    }
    setup += &options("--extra", &extras(project));
    setup += &options("--group", &keys_for_tests(project, "dependency-groups"));
    let check = "uv run --no-sync pytest";
    if locks_pytest(project, "uv.lock") {
        return ToolCommands::new(&[&setup], check);
    }
    ToolCommands::new(&[&setup, "uv pip install --quiet pytest"], check)
}

pub(super) fn poetry(project: &Project) -> ToolCommands {
    let mut groups = keys_for_tests(project, "tool.poetry.group");
    groups.extend(keys_for_tests(project, "dependency-groups"));
    // The check's home is emptied, so the environment must be in the project.
    let poetry = "POETRY_VIRTUALENVS_IN_PROJECT=true poetry";
    let setup = format!(
        "{poetry} install{}{}",
        options("--with", &groups),
        options("--extras", &extras(project))
    );
    let check = ".venv/bin/python -m pytest";
    if locks_pytest(project, "poetry.lock") {
        return ToolCommands::new(&[&setup], check);
    }
    ToolCommands::new(
        &[&setup, ".venv/bin/python -m pip install -q pytest"],
        check,
    )
}

pub(super) fn pip(project: &Project) -> Option<ToolCommands> {
    let pyproject = project.text(PYPROJECT);
    let is_package = project.has("setup.py")
        || pyproject.contains("[project]")
        || pyproject.contains("[build-system]");
    // A project in another language may have such files for its tools alone.
    let has_other_project = project.has_any(&["Cargo.toml", "package.json", "go.mod", "pom.xml"]);
    let uses_pytest =
        pyproject.contains("[tool.pytest") || project.has_any(&["pytest.ini", "conftest.py"]);
    if has_other_project && !is_package && !uses_pytest {
        return None;
    }

    let extras = extras(project);
    let mut arguments = vec!["pytest".to_owned()];
    arguments.extend(test_requirements(project, !extras.is_empty()));
    if project.has("requirements.txt") {
        arguments.push("-r requirements.txt".into());
    }
    if is_package && extras.is_empty() {
        arguments.push("-e .".into());
    } else if is_package {
        arguments.push(format!("-e '.[{}]'", extras.join(",")));
    }
    let setup = format!(
        "python3 -m venv .venv && .venv/bin/pip install -q {}",
        arguments.join(" ")
    );
    Some(ToolCommands::new(&[&setup], ".venv/bin/python -m pytest"))
}

/// pip's arguments for what the tests need, from the first place that says.
fn test_requirements(project: &Project, has_extra: bool) -> Vec<String> {
    let mut requirements = Vec::new();
    for group in keys_for_tests(project, "dependency-groups") {
        add_group(project, group, MAX_GROUP_DEPTH, &mut requirements);
    }
    for group in keys_for_tests(project, "tool.poetry.group") {
        let table = project.toml_value(
            PYPROJECT,
            &format!("tool.poetry.group.{group}.dependencies"),
        );
        let packages = table.iter().filter_map(toml::Value::as_table).flatten();
        requirements.extend(packages.map(|(name, _)| name.clone()));
    }
    if requirements.is_empty() && !has_extra {
        let files = requirement_files(project);
        if !files.is_empty() {
            return files.iter().map(|file| format!("-r {file}")).collect();
        }
        requirements = tox_requirements(project);
    }
    requirements.retain(|requirement| requirement != "pytest");
    requirements
        .iter()
        .map(|requirement| shell_word(requirement))
        .collect()
}

/// Only pip 25.1 and later can install a group, so its members are named one by one.
fn add_group(project: &Project, group: &str, depth_left: usize, requirements: &mut Vec<String>) {
    let members = project.toml_value(PYPROJECT, &format!("dependency-groups.{group}"));
    for member in members.iter().filter_map(toml::Value::as_array).flatten() {
        if let Some(requirement) = member.as_str() {
            requirements.push(requirement.to_owned());
        } else if let Some(included) = member.get("include-group").and_then(toml::Value::as_str)
            && depth_left > 0
        {
            add_group(project, included, depth_left - 1, requirements);
        }
    }
}

fn requirement_files(project: &Project) -> Vec<String> {
    let file_for = |name: &str| {
        let mut files = REQUIREMENTS
            .iter()
            .map(|pattern| pattern.replace('*', name));
        files.find(|file| project.has(file))
    };
    let names = names_for_tests(|name| file_for(name).is_some());
    names.into_iter().filter_map(file_for).collect()
}

/// The plain entries of `deps` in the `[testenv]` of `tox.ini`.
fn tox_requirements(project: &Project) -> Vec<String> {
    let text = project.text("tox.ini");
    let section = text
        .lines()
        .skip_while(|line| line.trim_end() != "[testenv]");
    let mut lines = section
        .skip(1)
        .take_while(|line| !line.starts_with('['))
        .skip_while(|line| !line.starts_with("deps"));
    let first = lines.next().and_then(|line| line.split_once('='));
    let rest = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));

    let mut requirements = Vec::new();
    for line in first.map(|(_, value)| value).into_iter().chain(rest) {
        let entry = line.split('#').next().unwrap_or_default().trim();
        // An entry with a colon or a brace is for some of tox's environments only.
        if entry.starts_with(char::is_alphanumeric) && !entry.contains([':', '{']) {
            requirements.push(entry.to_owned());
        }
    }
    requirements
}
