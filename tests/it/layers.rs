//! The shape of the source: imports point down, and front ends only call operations.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use desk::protocol::api::operations::OPERATIONS;
use regex::Regex;

use crate::support::read;

/// From the top down, as in docs/architecture.md. A module may import only those after it.
const LAYERS: &str = "bin cli mcp tui markup client server fleet ops ports work git transport agents \
                      programs terminal sandbox environment engine store landing routing prompts board member_status fs runtime \
                      platform protocol error";
const FRONT_ENDS: [&str; 5] = ["bin", "cli", "mcp", "tui", "markup"];

struct Source {
    path: PathBuf,
    layer: String,
    code: String,
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut all) = (vec![root.clone()], Vec::new());
    while let Some(path) = pending.pop() {
        let top = path
            .strip_prefix(&root)
            .unwrap()
            .iter()
            .next()
            .unwrap_or_default();
        let layer = top.to_str().unwrap().trim_end_matches(".rs").to_owned();
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "rs")
            && layer != "lib"
            && layer != "build"
        {
            let text = read(&path);
            let lines = text
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            all.push(Source {
                path,
                layer,
                code: lines.collect::<Vec<_>>().join("\n"),
            });
        }
    }
    assert!(all.len() > 100);
    all
}

/// The top-level modules that a file names.
fn imports(code: &str) -> BTreeSet<String> {
    let paths = Regex::new(r"crate::(\w+|\{[^;]*\})").unwrap();
    let starts = Regex::new(r"(?:^|[{,])\s*([a-z_]+)").unwrap();
    let named = paths
        .captures_iter(code)
        .map(|found| found.get(1).unwrap().as_str());
    named
        .flat_map(|path| starts.captures_iter(path))
        .map(|found| found[1].to_owned())
        .collect()
}

#[test]
fn both_forms_of_import_are_seen() {
    let code = "use crate::{Error, fs, ops};\nlet x = crate::store::Disk::new();";
    assert_eq!(Vec::from_iter(imports(code)), ["fs", "ops", "store"]);
}

#[test]
fn imports_point_down_the_layers() {
    let rank = |name: &str| LAYERS.split_whitespace().position(|layer| layer == name);
    for Source { path, layer, code } in sources() {
        let own = rank(&layer).unwrap_or_else(|| panic!("{layer} is in no layer"));
        assert!(
            !code.contains("super::super"),
            "{path:?} hides an import from this test"
        );
        for other in imports(&code) {
            assert!(
                rank(&other).is_none_or(|rank| rank >= own),
                "{path:?} imports {other}"
            );
        }
    }
}

#[test]
fn no_front_end_imports_the_store() {
    for Source { path, layer, code } in sources() {
        let mut forbidden = imports(&code);
        forbidden.retain(|other| ["store", "fs", "ports"].contains(&other.as_str()));
        assert!(
            !FRONT_ENDS.contains(&&*layer) || forbidden.is_empty(),
            "{path:?}: {forbidden:?}"
        );
    }
}

#[test]
fn only_the_platform_layer_knows_the_operating_system() {
    for Source { path, layer, code } in sources() {
        let found = ["/proc/", "libc::", "target_os"]
            .into_iter()
            .find(|it| code.contains(it));
        assert!(
            layer == "platform" || found.is_none(),
            "{path:?} has {found:?}"
        );
    }
}

#[test]
fn every_operation_has_an_access_rule() {
    let implementations = Regex::new(r"impl (?:Operation|Stream) for (\w+)").unwrap();
    let code: String = sources().into_iter().map(|source| source.code).collect();
    let written: BTreeSet<&str> = implementations
        .captures_iter(&code)
        .map(|it| it.get(1).unwrap().as_str())
        .collect();
    assert_eq!(
        written,
        OPERATIONS.iter().map(|row| row.operation).collect()
    );
    let names: BTreeSet<&str> = OPERATIONS.iter().map(|row| row.name).collect();
    assert_eq!(names.len(), OPERATIONS.len(), "two operations share a name");
}

/// clap's convention gives each subcommand an `Args`, and each group a `Command`.
#[test]
fn no_two_types_have_one_name() {
    let definition = Regex::new(r"(?m)^(?:pub\S* )?(?:struct|enum|trait|type) (\w+)").unwrap();
    let mut files_by_name = BTreeMap::<String, Vec<PathBuf>>::new();
    for Source { path, layer, code } in sources() {
        // Each system's module, and the stand-in for a missing feature, repeat the names on purpose.
        if path.ends_with("macos.rs") || path.ends_with("without_nats.rs") {
            continue;
        }
        for found in definition.captures_iter(&code) {
            if layer == "cli" && ["Args", "Command"].contains(&&found[1]) {
                continue;
            }
            let files = files_by_name.entry(found[1].to_owned()).or_default();
            files.push(path.clone());
        }
    }
    files_by_name.retain(|_, files| files.len() > 1);
    assert!(files_by_name.is_empty(), "{files_by_name:#?}");
}
