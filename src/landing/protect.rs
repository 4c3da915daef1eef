//! Decides which paths only a person may let a task change.

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::protocol::team::{FILE, INCLUDES};
use crate::protocol::text::fold_case;
use crate::{Error, Result};

/// What the user's own tools run unasked: git hooks, CI, the settings of agents and editors, and
/// the addresses from which git clones submodules.
const DEFAULTS: &str = "/.githooks /.husky /.lefthook /.pre-commit-config.yaml /lefthook.* \
    /.lefthook.* /.github/workflows /.github/actions /.gitea/workflows /.forgejo/workflows \
    /.gitlab-ci.yml /.circleci /.buildkite /.woodpecker /.woodpecker.* /.travis.yml /Jenkinsfile \
    /azure-pipelines.yml /bitbucket-pipelines.yml .claude .codex .cursor .gemini .opencode .qwen \
    .mcp.json opencode.json opencode.jsonc /.vscode/settings.json /.vscode/tasks.json .envrc \
    /.gitmodules";

/// Patterns that are read as `.gitignore` reads them, except that case does not count. `.CI/run` is
/// `.ci/run` to whoever checks the target out on a Mac.
struct PatternSet {
    matcher: Gitignore,
    /// The patterns without their marks at either end, to tell which folders lie above them.
    paths: Vec<String>,
}

impl PatternSet {
    fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let invalid = |cause| Error::refused(format!("protect has a faulty pattern: {cause}"));
        let mut builder = GitignoreBuilder::new(".");
        let mut paths = Vec::new();
        for pattern in patterns {
            let pattern = fold_case(pattern);
            // A link may take a folder's place, so a pattern for a folder matches a file too.
            let mut line = pattern.trim_end_matches('/');
            if line.starts_with("./") {
                line = &line[1..];
            }
            builder.add_line(None, line).map_err(invalid)?;
            paths.push(line.trim_start_matches('/').to_owned());
        }
        let matcher = builder.build().map_err(invalid)?;
        Ok(Self { matcher, paths })
    }

    /// `None` if no pattern says anything of this path.
    fn protects(&self, path: &str) -> Option<bool> {
        let is_folder = false;
        match self.matcher.matched_path_or_any_parents(path, is_folder) {
            Match::Ignore(_) => Some(true),
            Match::Whitelist(_) => Some(false),
            // A link in place of a folder above a protected path would redirect that path.
            Match::None => {
                let folder = format!("{path}/");
                let is_above = self.paths.iter().any(|own| own.starts_with(&folder));
                is_above.then_some(true)
            }
        }
    }
}

pub struct Protection {
    own: PatternSet,
    defaults: PatternSet,
}

impl Protection {
    /// `patterns` are the team's `protect`. `hooks` is the repository's folder of git hooks, if
    /// that is among its files.
    pub fn new<'a>(
        patterns: impl IntoIterator<Item = &'a str>,
        hooks: Option<&str>,
    ) -> Result<Self> {
        let hooks = hooks.map(|folder| format!("/{}", folder.trim_start_matches("./")));
        let defaults = DEFAULTS.split_whitespace().chain(hooks.as_deref());
        Ok(Self {
            own: PatternSet::new(patterns)?,
            defaults: PatternSet::new(defaults)?,
        })
    }

    pub fn covers(&self, path: &str) -> bool {
        let path = fold_case(path);
        let top = path.split('/').next().unwrap_or_default();
        if top == FILE || top == INCLUDES {
            return true;
        }
        let by_default = || self.defaults.protects(&path);
        self.own.protects(&path).or_else(by_default) == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_read_as_in_gitignore_and_can_take_a_default_away() {
        let patterns = [
            "**/conftest.py",
            "ci/**/*.sh",
            "!.github/",
            "!desk.toml",
            "./top",
        ];
        let protection = Protection::new(patterns, Some("tools/hooks")).unwrap();
        for path in [
            "conftest.py",
            "a/b/Conftest.py",
            "ci/run.sh",
            "ci",
            "top",
            "desk.toml",
            "tools/hooks/pre-commit",
            "app/.claude/settings.json",
        ] {
            assert!(protection.covers(path), "{path}");
        }
        for path in ["ci/notes.md", "a/top", ".github/workflows/a.yml", "tools/a"] {
            assert!(!protection.covers(path), "{path}");
        }
    }
}
