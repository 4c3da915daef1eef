//! Recognises the files that are no part of anyone's work: secrets, and what tools leave behind.

use std::path::{Component, Path};
use std::sync::LazyLock;

use regex::bytes::Regex;

/// A larger file is neither read nor saved unless its holder insists.
pub const LARGE_BYTES: u64 = 10 * 1024 * 1024;

const OUTPUT_FOLDERS: [&str; 12] = [
    "__pycache__",
    ".gradle",
    ".mypy_cache",
    ".next",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".venv",
    "dist",
    "htmlcov",
    "node_modules",
    "venv",
];

/// Cargo and Maven make these inside `target`, which by itself is a fair name for source.
const INSIDE_TARGET: [&str; 3] = ["classes", "debug", "release"];

const OUTPUT_EXTENSIONS: [&str; 7] = ["class", "o", "profraw", "pyc", "pyo", "rlib", "rmeta"];

/// An `.env` file with one of these endings is an example, and is meant to be committed.
const EXAMPLE_ENDINGS: [&str; 6] = [
    "defaults", "dist", "example", "sample", "schema", "template",
];

/// How programs and core dumps begin: ELF, and Mach-O.
const PROGRAM_MAGIC: [&[u8]; 2] = [b"\x7fELF", b"\xcf\xfa\xed\xfe"];

/// A key's first line, and then the start of the key itself. Code that only names that line is fine.
static PRIVATE_KEY: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let header = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----";
    let line_break = r"(?:[ \t]*\r?\n|(?:\\r)?\\n)";
    let key_header = r"[A-Za-z-]+: [^\r\n\\]*";
    let body = r"[ \t]*([A-Za-z0-9+/][A-Za-z0-9+/-]{7,})";
    let pattern = format!("(?-u){header}{line_break}+(?:{key_header}{line_break}+)*{body}");
    Regex::new(&pattern).ok()
});

/// Why a file is left out of a task's change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Objection {
    /// It is a git repository of its own.
    Repository,
    /// It is a submodule, with a change inside.
    InSubmodule,
    Unreadable,
    /// It is the worktree's copy of a private file.
    PrivateCopy,
    EnvFile,
    PrivateKey,
    /// It has a value from a private file.
    PrivateValue,
    /// A build or a crash has made it.
    Output,
    Large,
    /// It is a link that leads out of the repository.
    OutsideLink,
}

impl Objection {
    /// Whether the file may land after all, if its holder insists and a person approves.
    pub fn can_be_waived(self) -> bool {
        matches!(self, Self::Output | Self::Large | Self::OutsideLink)
    }

    /// Tells a task's holder what is wrong with `files`, which is a list of their names.
    pub fn explain(self, files: &str) -> String {
        match self {
            Self::Repository => format!(
                "{files} is a git repository of its own, whose files would not land. Remove it or its `.git`."
            ),
            Self::InSubmodule => format!(
                "It has a change inside the submodule {files}, which is another repository, so that cannot land here. Undo it there, or use block if the task needs it."
            ),
            Self::Unreadable => {
                format!("desk cannot read {files}. Make it readable, or remove it.")
            }
            Self::PrivateCopy => format!(
                "It adds a copy of a private file, {files}. Have git ignore that again, and unstage it."
            ),
            Self::EnvFile => format!(
                "It adds a file of private settings, {files}. Remove it, or have git ignore it. An example can be called `.env.example`."
            ),
            Self::PrivateKey => format!(
                "It adds a private key, in {files}. Take the key out. A test can make one as it runs."
            ),
            Self::PrivateValue => format!(
                "It copies a value from a private file into {files}. Take the value out, and read it from that file as the code runs."
            ),
            Self::Output => format!("It adds the output of a build or a crash: {files}."),
            Self::Large => format!("It adds a file of over 10 MiB: {files}."),
            Self::OutsideLink => format!("It adds a link that leaves the repository: {files}."),
        }
    }
}

/// The outermost folder above a file that is named as build output is.
pub fn output_folder(path: &Path) -> Option<&Path> {
    let is_output = |folder: &&Path| {
        let name = file_name(folder);
        OUTPUT_FOLDERS.contains(&name)
            || name.ends_with(".egg-info")
            || (INSIDE_TARGET.contains(&name) && folder.parent().map(file_name) == Some("target"))
    };
    path.ancestors().skip(1).filter(is_output).last()
}

fn file_name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or("")
}

/// Judges a new file by its name.
pub fn objection_to_name(path: &Path) -> Option<Objection> {
    let name = file_name(path);
    let (stem, ending) = name.rsplit_once('.').unwrap_or((name, ""));
    if (name == ".env" || name.starts_with(".env.")) && !EXAMPLE_ENDINGS.contains(&ending) {
        return Some(Objection::EnvFile);
    }
    let is_core_dump = stem == "core" && ending.parse::<u32>().is_ok_and(|pid| pid > 9);
    (is_core_dump || OUTPUT_EXTENSIONS.contains(&ending)).then_some(Objection::Output)
}

pub fn is_named_as_output(path: &Path) -> bool {
    output_folder(path).is_some() || objection_to_name(path) == Some(Objection::Output)
}

pub fn is_program(content: &[u8]) -> bool {
    PROGRAM_MAGIC.iter().any(|magic| content.starts_with(magic))
}

/// Finds the private keys in a file, and returns a line of each by which it can be told from others.
pub fn private_keys(content: &[u8]) -> Vec<&[u8]> {
    let Some(pattern) = &*PRIVATE_KEY else {
        return Vec::new();
    };
    let mut keys = Vec::new();
    for first_line in pattern
        .captures_iter(content)
        .filter_map(|found| found.get(1))
    {
        // All OpenSSH keys of one type begin alike, so the longest of the next lines is taken.
        let rest = content[first_line.start()..].split(|byte| b"\r\n\\".contains(byte));
        let lines = rest.take_while(|line| memchr::memmem::find(line, b"-----").is_none());
        let line = lines.take(8).max_by_key(|line| line.len());
        keys.push(line.unwrap_or(first_line.as_bytes()));
    }
    keys
}

/// Whether a link at `path` leads out of the repository, or into its `.git`.
pub fn leaves_repository(path: &Path, target: &Path) -> bool {
    let mut depth = path.components().count().saturating_sub(1);
    for part in target.components() {
        match part {
            Component::CurDir => {}
            Component::Normal(name) if name == ".git" => return true,
            Component::Normal(_) => depth += 1,
            Component::ParentDir if depth > 0 => depth -= 1,
            _ => return true,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_but_code_that_names_its_first_line_is_not() {
        let begin = concat!("-----BEGIN RSA PRIVATE", " KEY-----");
        for text in [
            format!("{begin}\r\nMADEUPKEY0\r\n-----END"),
            format!("{begin}\nProc-Type: 4,ENCRYPTED\n\nMADEUPKEY0\n-----END"),
            format!(r#"{{"key": "{begin}\nMADEUPKEY0\n-----END"}}"#),
        ] {
            assert_eq!(private_keys(text.as_bytes()), [b"MADEUPKEY0"], "{text}");
        }
        let code = format!("if line == \"{begin}\" {{\n    parse_private_key();");
        assert!(private_keys(code.as_bytes()).is_empty());
    }

    #[test]
    fn names_and_links_are_judged() {
        let judge = |name: &str| objection_to_name(name.as_ref());
        assert_eq!(judge("app/.env.local"), Some(Objection::EnvFile));
        assert_eq!(judge("core.4711"), Some(Objection::Output));
        assert_eq!(
            [".env.example", "core.py", "man/core.1"].map(judge),
            [None; 3]
        );

        let folder = |path: &'static str| output_folder(path.as_ref());
        assert_eq!(
            folder("a/node_modules/b/dist/c"),
            Some("a/node_modules".as_ref())
        );
        assert_eq!(["src/target/x86.rs", "dist"].map(folder), [None; 2]);

        let leaves = |target: &str| leaves_repository("a/link".as_ref(), target.as_ref());
        assert_eq!(["../b", "../../b", "/etc"].map(leaves), [false, true, true]);
    }
}
