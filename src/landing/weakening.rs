//! Recognises changes that make the check easier to pass: deleted tests, and edits to its recipe.

use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

const TEST_FOLDERS: [&str; 5] = ["__tests__", "spec", "specs", "test", "tests"];
const TEST_NAME_PARTS: [&str; 6] = ["_test.", "_spec.", ".test.", ".spec.", "Test.", "Tests."];

/// The word after one of these is a script.
const INTERPRETERS: [&str; 10] = [
    ".", "bash", "dash", "node", "perl", "python", "python3", "ruby", "sh", "source",
];

/// The words that make the next word a command.
const SEPARATORS: [&str; 9] = ["&&", "||", "|", ";", "!", "do", "then", "else", "exec"];

/// The files that tell a program which tests to run, and how.
const RECIPES: [(&str, &str); 8] = [
    ("make", "Makefile makefile GNUmakefile"),
    ("just", "justfile Justfile .justfile"),
    ("task", "Taskfile.yml Taskfile.yaml"),
    ("rake", "Rakefile"),
    ("pytest", "pytest.ini conftest.py"),
    ("tox", "tox.ini"),
    ("nox", "noxfile.py"),
    ("cargo", ".cargo/config.toml .config/nextest.toml"),
];

/// These run the `scripts` of `package.json`.
const PACKAGE_RUNNERS: [&str; 4] = ["bun", "npm", "pnpm", "yarn"];
const PACKAGE_FILE: &str = "package.json";

/// The start of a test in Rust, Python, Go, Java and JavaScript.
static TEST_CASE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let starts = r"#\[(\w+::)?test\b|(async )?def test|func Test|@Test\b|(it|test)\(";
    Regex::new(&format!(r"(?m-u)^[ \t]*({starts})")).ok()
});

pub fn is_test_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut folders = path.parent().into_iter().flatten();
    name.starts_with("test_")
        || TEST_NAME_PARTS.iter().any(|part| name.contains(part))
        || folders.any(|folder| TEST_FOLDERS.iter().any(|own| folder == *own))
}

pub fn count_tests(content: &[u8]) -> usize {
    let pattern = TEST_CASE.as_ref();
    pattern.map_or(0, |pattern| pattern.find_iter(content).count())
}

/// The files that decide what a check's command does.
pub struct Recipe {
    /// Each is a whole path, or the end of one, since the command may change its folder.
    files: Vec<String>,
    runs_package_scripts: bool,
}

impl Recipe {
    pub fn of(script: &str) -> Self {
        let mut recipe = Self {
            files: Vec::new(),
            runs_package_scripts: false,
        };
        let script = script.replace([';', '\n', '(', ')'], " ; ");
        let mut previous = ";";
        for word in script.split_whitespace() {
            let word = word.trim_matches(['"', '\'']);
            if word.starts_with('-') {
                continue;
            }
            let is_run_by_path = SEPARATORS.contains(&previous) && word.contains('/');
            if is_run_by_path || INTERPRETERS.contains(&program_name(previous)) {
                recipe.files.push(word.trim_start_matches("./").to_owned());
            }
            recipe.add_program(program_name(word));
            previous = word;
        }
        recipe
    }

    fn add_program(&mut self, program: &str) {
        self.runs_package_scripts |= PACKAGE_RUNNERS.contains(&program);
        for (name, files) in RECIPES {
            if name == program {
                self.files.extend(files.split(' ').map(String::from));
            }
        }
    }

    /// Whether this edit to an existing file changes the recipe. A deleted file is empty.
    pub fn is_changed_by(&self, path: &Path, old: &[u8], new: &[u8]) -> bool {
        if self.runs_package_scripts && path.ends_with(PACKAGE_FILE) {
            let new_scripts = package_scripts(new);
            let mut old_scripts = package_scripts(old).into_iter();
            return old_scripts.any(|(name, command)| new_scripts.get(&name) != Some(&command));
        }
        self.files.iter().any(|file| path.ends_with(file))
    }
}

fn program_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

fn package_scripts(content: &[u8]) -> serde_json::Map<String, serde_json::Value> {
    let package: serde_json::Value = serde_json::from_slice(content).unwrap_or_default();
    package["scripts"].as_object().cloned().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recipe_is_what_the_command_runs_and_not_what_it_reads() {
        let recipe = Recipe::of("make -j4 test && .ci/run; sh -e lint.sh src/a.c\nnpm test");
        let is_changed = |path: &str| recipe.is_changed_by(path.as_ref(), b"a", b"b");
        assert_eq!(
            ["Makefile", ".ci/run", "lint.sh"].map(is_changed),
            [true; 3]
        );
        assert_eq!(
            ["src/a.c", "test", "package.json"].map(is_changed),
            [false; 3]
        );

        let old = br#"{"scripts": {"test": "jest"}}"#;
        let edit = |new: &[u8]| recipe.is_changed_by("package.json".as_ref(), old, new);
        assert!(edit(br#"{"scripts": {"test": "true"}}"#));
        assert!(!edit(
            br#"{"scripts": {"test": "jest", "dev": "vite"}, "version": "2"}"#
        ));
    }

    #[test]
    fn tests_are_counted_in_each_language() {
        let text = b"#[test]\n  #[tokio::test]\ndef test_a():\n  it('b')\nsplit(c)\n  it.skip('d')";
        assert_eq!(count_tests(text), 4);
    }
}
