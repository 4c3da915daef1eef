//! The commands that `desk init` writes for each kind of project.

use crate::support::shop::Shop;
use crate::support::{Desk, assert_has, read};

const NPM_TEST: &str = r#"{"scripts": {"test": "jest"}}"#;
const WORKSPACES: &str = r#"{"workspaces": ["a"]}"#;

/// The name and the text of each.
type Files<'a> = &'a [(&'a str, &'a str)];

/// Returns the set-up and the check, for `desk init` in this folder.
fn commands(files: Files, folder: &str) -> (String, String) {
    let shop = Shop::of(Desk::new());
    for (name, text) in files {
        shop.write(shop.path(&format!("shop/{name}")), text);
    }
    let said = shop.sh(&format!("cd {folder}; desk init 2>&1"));
    assert_has(&said, "no provider is installed");
    let file: toml::Table = read(shop.path("shop/desk.toml")).parse().unwrap();
    let key = |name| {
        file.get(name)
            .map_or("", |it| it.as_str().unwrap())
            .trim()
            .to_owned()
    };
    (key("setup"), key("check"))
}

#[test]
fn each_tool_installs_what_the_tests_need_and_runs_them_all() {
    let extra = "[project.optional-dependencies]\ndev = ['pytest']";
    let groups = "[project]\n[dependency-groups]\nbase = ['mock>=4']\ntest = ['pytest', {include-group = 'base'}]";
    let tox = "[testenv]\ndeps =\n  freezegun\n  py38: old\ncommands = pytest";
    let cases: &[(Files, &str, &str)] = &[
        (
            &[("Cargo.toml", "[package]\n[workspace]")],
            "cargo fetch",
            "cargo test --workspace",
        ),
        (
            &[("package.json", WORKSPACES)],
            "npm install",
            "npm test --workspaces --if-present",
        ),
        (
            &[("package.json", "{}"), ("pnpm-workspace.yaml", "")],
            "pnpm install",
            "pnpm --recursive --if-present run test",
        ),
        (
            &[("package.json", NPM_TEST), ("yarn.lock", "")],
            "--frozen-lockfile",
            "yarn test",
        ),
        (
            &[("package.json", WORKSPACES), ("yarn.lock", "__metadata:")],
            "--immutable",
            "yarn workspaces foreach --all run test",
        ),
        (
            &[("package.json", NPM_TEST), ("bun.lock", "")],
            "bun install",
            "bun run test",
        ),
        (
            &[("pyproject.toml", extra), ("uv.lock", "")],
            "uv sync --extra dev && uv pip install",
            "uv run --no-sync pytest",
        ),
        (
            &[
                ("pyproject.toml", "[tool.poetry.group.test]"),
                ("poetry.lock", ""),
            ],
            "poetry install --with test",
            ".venv/bin/python -m pytest",
        ),
        (
            &[("pyproject.toml", groups)],
            "pytest 'mock>=4' -e .",
            ".venv/bin/python -m pytest",
        ),
        (
            &[("setup.py", ""), ("tox.ini", tox)],
            "pytest freezegun -e .",
            ".venv/bin/python -m pytest",
        ),
        (
            &[("setup.py", ""), ("requirements/tests.txt", "")],
            "-r requirements/tests.txt",
            ".venv/bin/python -m pytest",
        ),
        (
            &[("go.work", "")],
            "go mod download",
            "go test $(go list -m -f '{{.Path}}/...')",
        ),
        (
            &[("pom.xml", ""), ("mvnw", "")],
            "",
            "./mvnw --batch-mode test",
        ),
        (
            &[("build.gradle.kts", ""), ("gradlew", "")],
            "",
            "./gradlew --no-daemon test",
        ),
        (
            &[("Makefile", "test := x\r\nall check: a\r\n")],
            "",
            "make check",
        ),
        (
            &[
                ("Cargo.toml", ""),
                ("package.json", NPM_TEST),
                ("Makefile", "test:"),
            ],
            "cargo fetch\nnpm",
            "cargo test\nnpm test",
        ),
    ];
    for (files, in_setup, expected_check) in cases {
        let (setup, check) = commands(files, ".");
        assert_has(&setup, in_setup);
        assert_eq!(check, *expected_check);
    }
}

#[test]
fn a_project_in_a_subfolder_is_found() {
    let files = [
        ("services/my api/Makefile", "test:"),
        ("web/go.mod", ""),
        ("examples/Cargo.toml", ""),
    ];
    let api = "(cd './services/my api' && make test)";
    assert_eq!(commands(&files, "services/my*").1, api);
    assert_eq!(
        commands(&files, ".").1,
        format!("{api}\n(cd ./web && go test ./...)")
    );

    let workspace = [("Cargo.toml", "[workspace]"), ("part/Cargo.toml", "")];
    assert_eq!(commands(&workspace, "part").1, "cargo test --workspace");
}
