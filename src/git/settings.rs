//! The user's settings for a repository, and the form in which git reads settings.

use std::path::{Path, PathBuf};

/// These filters are installed programs, which run no script from the folder that they work in.
const STANDALONE_FILTERS: [&str; 2] = ["git-lfs", "git-crypt"];

#[derive(Default)]
pub struct GitSettings {
    entries: Vec<(String, String)>,
    /// The files that the entries have come from.
    pub(super) origins: Vec<PathBuf>,
}

impl GitSettings {
    /// Parses the fields of `git config --list --show-origin -z`, as run in `dir`.
    pub(super) fn parse(fields: &[String], dir: &Path) -> Self {
        let mut settings = Self::default();
        for [origin, entry] in fields.as_chunks().0 {
            // A key with no value means true.
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            settings.entries.push((key.to_owned(), value.to_owned()));
            if let Some(file) = origin.strip_prefix("file:") {
                settings.origins.push(dir.join(file));
            }
        }
        settings.origins.dedup();
        settings
    }

    /// The keys and their values. If a key is repeated, its last value counts.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        let entries = self.entries.iter();
        entries.map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// `key` is in lower case, as git prints it.
    pub fn get(&self, key: &str) -> Option<&str> {
        let (_, value) = self.entries().rfind(|(name, _)| *name == key)?;
        Some(value)
    }

    pub fn is_true(&self, key: &str) -> bool {
        let value = self.get(key).unwrap_or_default().to_ascii_lowercase();
        matches!(value.as_str(), "true" | "yes" | "on" | "1")
    }

    /// The hooks that are defined in the settings, each as `hook.NAME`. Git has those since 2.54.
    pub fn hooks(&self) -> impl Iterator<Item = &str> {
        self.entries()
            .filter_map(|(key, _)| key.strip_suffix(".command"))
            .filter(|name| name.starts_with("hook."))
    }

    /// The filters' commands that may name a script in the repository, each with its key.
    pub(super) fn script_filters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries().filter(|(key, command)| {
            is_filter_command(key) && !command.is_empty() && !is_standalone_filter(command)
        })
    }

    /// The names of the filters that encrypt, as those of git-crypt and transcrypt do.
    pub fn encrypting_filters(&self) -> impl Iterator<Item = &str> {
        self.entries()
            .filter_map(|(key, _)| key.strip_prefix("filter.")?.strip_suffix(".clean"))
            .filter(|name| name.contains("crypt"))
    }

    /// The commands of the user's merge drivers, each with its key.
    pub(super) fn merge_drivers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries()
            .filter(|(key, _)| key.starts_with("merge.") && key.ends_with(".driver"))
    }
}

fn is_filter_command(key: &str) -> bool {
    let suffixes = [".clean", ".smudge", ".process"];
    key.starts_with("filter.") && suffixes.iter().any(|suffix| key.ends_with(suffix))
}

/// Formats keys and values as a git config file.
pub fn config_text<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let mut text = String::new();
    for (key, value) in settings {
        let Some((section, name)) = key.rsplit_once('.') else {
            continue;
        };
        let header = match section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quote(subsection)),
            None => section.to_owned(),
        };
        text += &format!("[{header}]\n\t{name} = {}\n", quote(value));
    }
    text
}

fn quote(text: &str) -> String {
    let escaped = text
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    format!("\"{escaped}\"")
}

/// Whether a filter's command runs one of [`STANDALONE_FILTERS`] and nothing else. A relative path
/// does not count, since it leads into the worktree.
fn is_standalone_filter(command: &str) -> bool {
    if command.contains([';', '&', '|', '$', '`', '<', '>', '(', '\n']) {
        return false;
    }
    let words = shlex::split(command).unwrap_or_default();
    let program = match words.as_slice() {
        [git, verb, ..] if git == "git" => format!("git-{verb}"),
        [program, ..] => program.clone(),
        [] => return false,
    };
    STANDALONE_FILTERS.iter().any(|name| {
        let is_by_full_path = program.starts_with('/') && Path::new(&program).ends_with(name);
        program == *name || is_by_full_path
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_installed_filter_runs_in_the_worktree() {
        for command in [
            "git-lfs clean -- %f",
            "git lfs filter-process",
            "\"git-crypt\" smudge",
            "\"/usr/bin/git-crypt\" clean",
        ] {
            assert!(is_standalone_filter(command), "{command}");
        }
        for command in [
            "./scripts/git-crypt-wrapper.sh",
            "bin/git-lfs clean",
            "sh tools/run.sh git-lfs",
            "./strip.sh | git-lfs clean",
            "git-crypt clean | ./strip.sh",
        ] {
            assert!(!is_standalone_filter(command), "{command}");
        }
    }
}
