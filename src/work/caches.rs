//! The package caches that a confined command may write. None holds a setting, or a program on the path.

use std::fs;
use std::path::PathBuf;

use crate::environment::Environment;
use crate::platform::system;

/// A tool, the variable and the default of a folder, and the tool's caches in it. Files have no final `/`.
const CACHES: [(&str, &str, &str, &str); 15] = [
    (
        "cargo",
        "CARGO_HOME",
        ".cargo",
        "registry/ git/ .package-cache .package-cache-mutate .global-cache",
    ),
    ("npm", "", ".npm", "_cacache/ _logs/"),
    ("node", "XDG_CACHE_HOME", ".cache", "node/ node-gyp/"),
    ("yarn", "XDG_CACHE_HOME", ".cache", "yarn/"),
    ("yarn", "", ".yarn", "berry/"),
    ("pnpm", "XDG_CACHE_HOME", ".cache", "pnpm/"),
    ("pnpm", "XDG_DATA_HOME", ".local/share", "pnpm/store/"),
    ("bun", "", ".bun", "install/cache/"),
    ("python3", "XDG_CACHE_HOME", ".cache", "pip/"),
    ("uv", "XDG_CACHE_HOME", ".cache", "uv/"),
    ("poetry", "XDG_CACHE_HOME", ".cache", "pypoetry/"),
    ("go", "XDG_CACHE_HOME", ".cache", "go-build/"),
    ("go", "GOPATH", "go", "pkg/"),
    ("mvn", "", ".m2", "repository/"),
    ("ccache", "XDG_CACHE_HOME", ".cache", "ccache/"),
];

/// Those of the tools that are installed. Each is made if it is missing, since the tool cannot make it.
pub fn writable(env: &Environment) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for (_, variable, default, names) in
        CACHES.iter().filter(|(tool, ..)| env.find_program(tool, "/".as_ref()).is_some())
    {
        let own = system::OWN_CACHE_FOLDER.filter(|_| *variable == "XDG_CACHE_HOME");
        let folders = [Some(env.path_or(variable, default)), own.map(|own| env.path_or("", own))];
        let places = |name| folders.iter().flatten().map(move |folder| (folder.join(name), name));
        for (path, name) in names.split(' ').flat_map(places) {
            // A cache that cannot be made is one that the tool could not have used anyway.
            let _ = match name.ends_with('/') {
                true => fs::create_dir_all(&path),
                false => fs::File::create_new(&path).map(drop),
            };
            paths.push(path);
        }
    }
    paths
}
