//! Writes a repository's first `desk.toml`, and guesses from its files how it is tested.

mod node;
mod project;
mod python;
mod tools;

use std::path::{Path, PathBuf};

use project::Project;
use tools::{Ecosystem, TOOLS};

use super::repository::Repository;
use crate::Result;
use crate::protocol::agent::ProviderName;
use crate::protocol::text::shell_word;

/// If neither the root nor the current folder has a project, folders this deep are searched.
const MAX_DEPTH: usize = 2;

/// What is in these folders is not the repository's own project.
const SKIPPED_FOLDERS: &str =
    "doc docs example examples fixtures samples test testdata tests third_party vendor";

/// Each project has one line of each.
#[derive(Default)]
pub struct StarterCommands {
    pub setup: Vec<String>,
    pub check: Vec<String>,
    /// The projects that these commands cover, each with its folder.
    covered: Vec<(Ecosystem, PathBuf)>,
}

impl StarterCommands {
    /// Guesses the commands of the projects at the repository's root, and on the way to `current`.
    pub fn guess(repository: &Repository, current: &Path) -> Result<Self> {
        let current = current.strip_prefix(&repository.dir).unwrap_or("".as_ref());
        let mut folders: Vec<&Path> = current.ancestors().collect();
        folders.reverse();

        let mut commands = Self::default();
        for folder in folders {
            commands.add_projects(&repository.dir, folder);
        }
        if commands.check.is_empty() {
            for folder in shallow_folders(repository)? {
                commands.add_projects(&repository.dir, &folder);
            }
        }
        Ok(commands)
    }

    fn add_projects(&mut self, top: &Path, folder: &Path) {
        let project = Project::at(top.join(folder));
        for tool in &TOOLS {
            let is_covered = self.covered.iter().any(|(ecosystem, outer)| {
                let is_alike = *ecosystem == tool.ecosystem || tool.ecosystem == Ecosystem::Make;
                is_alike && folder.starts_with(outer)
            });
            if is_covered || !project.has_any(tool.markers) {
                continue;
            }
            if let Some(commands) = (tool.commands)(&project) {
                self.setup
                    .extend(commands.setup.map(|line| in_folder(folder, &line)));
                self.check.push(in_folder(folder, &commands.check));
                self.covered.push((tool.ecosystem, folder.to_owned()));
            }
        }
    }
}

fn in_folder(folder: &Path, command: &str) -> String {
    if folder.as_os_str().is_empty() {
        return command.to_owned();
    }
    format!(
        "(cd {} && {command})",
        shell_word(&format!("./{}", folder.display()))
    )
}

/// The folders near the root that have a file which git does not ignore, each before those in it.
fn shallow_folders(repository: &Repository) -> Result<Vec<PathBuf>> {
    let list = [
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-standard",
    ];
    let mut folders = Vec::new();
    for file in repository.git.fields(&list)? {
        let folder = Path::new(&file).parent().unwrap_or("".as_ref());
        let is_skipped = folder.iter().any(|name| {
            let name = name.to_string_lossy();
            name.starts_with('.') || SKIPPED_FOLDERS.split(' ').any(|skipped| skipped == name)
        });
        if !is_skipped && (1..=MAX_DEPTH).contains(&folder.iter().count()) {
            folders.push(folder.to_owned());
        }
    }
    folders.sort();
    folders.dedup();
    Ok(folders)
}

/// A key of `desk.toml` whose value is these lines.
fn script_key(key: &str, lines: &[String]) -> String {
    let escaped = lines.join("\n").replace('\\', "\\\\").replace('"', "\\\"");
    match lines {
        [] => String::new(),
        [_] => format!("{key} = \"{escaped}\"\n"),
        _ => format!("{key} = \"\"\"\n{escaped}\n\"\"\"\n"),
    }
}

/// The text of a new `desk.toml`. Its agents use `provider`, and a comment names the `others`.
pub fn text(
    commands: &StarterCommands,
    provider: Option<&ProviderName>,
    others: &[ProviderName],
) -> String {
    let setup = script_key("setup", &commands.setup);
    let mut check = script_key("check", &commands.check);
    if check.is_empty() {
        check = "# check = \"make test\"\n".into();
    }
    let provider = match provider {
        Some(name) => format!("provider = \"{name}\""),
        None => "# provider = \"claude-code\"".into(),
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
         # base = \"main\"       # your branch, whose commits the target gets\n\
         # copy = [\".env\"]     # ignored files that each worktree gets\n\
         # protect = [\".ci/\"]  # a change here needs your approval\n\
         # review = \"human\"    # or an agent's name\n\
         # network = [\"example.com\", \"localhost:5432\"]  # more for the sandbox to reach\n\
         \n\
         [agents.lead]\n\
         role = \"Split goals into tasks\"\n\
         {provider}\n\
         \n\
         [agents.coder]\n\
         {provider}{others}\n\
         count = 2\n"
    )
}
