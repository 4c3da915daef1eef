//! Finds the folders of the user's compilers and interpreters, which a command may read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::environment::Environment;
use crate::platform::system::SYSTEM_FOLDERS;

/// What version managers and installers keep in a home folder. None of these holds credentials.
const MANAGED_PATHS: &[&str] = &[
    ".asdf",
    ".ghcup",
    ".jenv",
    ".local/lib",
    ".local/pipx/shared",
    ".local/pipx/venvs",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx/shared",
    ".local/share/pipx/venvs",
    ".local/share/pypoetry",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".nodenv",
    ".nvm",
    ".pyenv",
    ".python-version",
    ".rbenv",
    ".rustup",
    ".sdkman/candidates",
    ".tool-versions",
    ".volta",
];

/// Each of these variables names a toolchain, or certificates to trust.
const PATH_VARIABLES: &[&str] = &[
    "ASDF_DATA_DIR",
    "ASDF_DIR",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GOROOT",
    "JAVA_HOME",
    "NODE_EXTRA_CA_CERTS",
    "NVM_DIR",
    "PIP_CERT",
    "PYENV_ROOT",
    "REQUESTS_CA_BUNDLE",
    "RUSTUP_HOME",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "VOLTA_HOME",
];

/// A program's installation has one of these beside its `bin`.
const LIBRARY_FOLDERS: [&str; 3] = ["lib", "libexec", "pkg/tool"];

/// Collects the paths that a command must read to run the user's tools, and none of the user's own
/// files with them.
pub(super) struct ToolchainFinder {
    user_home: PathBuf,
    /// Folders that must stay hidden, such as desk's home. A path that is inside one of them, or
    /// contains one, is never added.
    private: Vec<PathBuf>,
    found: BTreeSet<PathBuf>,
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or(path.to_owned())
}

impl ToolchainFinder {
    pub fn new(user_home: &Path, private: &[&Path]) -> Self {
        let private = private.iter().map(|path| real_path(path)).collect();
        Self {
            user_home: real_path(user_home),
            private,
            found: BTreeSet::new(),
        }
    }

    /// Returns the paths that were found, except those inside another of them.
    pub fn finish(self) -> BTreeSet<PathBuf> {
        let outermost = self
            .found
            .iter()
            .filter(|path| !self.is_inside_another(path));
        outermost.cloned().collect()
    }

    /// A link that leads out of a folder does not count as inside it.
    fn is_inside_another(&self, path: &Path) -> bool {
        let mut folders = path.ancestors().skip(1);
        folders.any(|folder| self.found.contains(folder) && real_path(path).starts_with(folder))
    }

    pub fn add_toolchains(&mut self, env: &Environment) {
        for name in MANAGED_PATHS {
            self.add(&self.user_home.join(name));
        }
        for path in PATH_VARIABLES.iter().filter_map(|name| env.path(name)) {
            self.add(&path);
        }
        for folder in std::env::split_paths(env.get("PATH").unwrap_or_default()) {
            self.add_folder_of_programs(&folder);
        }
    }

    /// Adds a folder on the `PATH`, and the programs that its links lead to.
    fn add_folder_of_programs(&mut self, folder: &Path) {
        if !self.add(folder) {
            return;
        }
        self.add_installation(&real_path(folder));

        let Ok(entries) = folder.read_dir() else {
            return;
        };
        for entry in entries.flatten() {
            let path = entry.path();
            if path.is_symlink() {
                self.add_program(&path);
            }
        }
    }

    /// Adds a program, and the libraries that were installed with it.
    pub fn add_program(&mut self, path: &Path) {
        let program = real_path(path);
        if !program.is_file() || !self.add(path) {
            return;
        }
        // A Node program loads other packages from anywhere in its outermost `node_modules`.
        let packages = program
            .ancestors()
            .filter(|folder| folder.ends_with("node_modules"))
            .last();
        if let Some(packages) = packages {
            self.add(packages);
        } else if let Some(folder) = program.parent() {
            self.add_installation(folder);
        }
    }

    /// Adds the folder above `bin`, if it looks like the installation of one toolchain.
    fn add_installation(&mut self, bin: &Path) {
        let Some(prefix) = bin.parent() else { return };
        let has_libraries = LIBRARY_FOLDERS
            .iter()
            .any(|name| prefix.join(name).is_dir());
        // A checkout has its owner's own files, and ~/.local has those of every program.
        let is_personal = prefix.join(".git").exists() || prefix == self.user_home.join(".local");
        if bin.ends_with("bin") && has_libraries && !is_personal {
            self.add(prefix);
        }
    }

    /// Adds a path, and returns true, unless the path is missing, relative, private, or readable
    /// anyway as part of the system.
    fn add(&mut self, path: &Path) -> bool {
        let Ok(real) = path.canonicalize() else {
            return false;
        };
        let is_already_readable =
            is_system(path) && is_system(&real) && !real.starts_with(&self.user_home);
        if path.is_relative() || self.is_private(&real) || is_already_readable {
            return false;
        }
        self.found.insert(path.to_owned());
        true
    }

    /// Whether granting this path would open the user's whole home, or any of a private folder.
    fn is_private(&self, real: &Path) -> bool {
        let overlaps = |folder: &PathBuf| folder.starts_with(real) || real.starts_with(folder);
        self.user_home.starts_with(real) || self.private.iter().any(overlaps)
    }
}

fn is_system(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_toolchain_is_found_whole_and_nothing_personal_with_it() {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let folders = ".cargo/bin .rustup .local/bin .local/lib node/bin node/lib jdk/bin jdk/lib \
                       dotfiles/bin dotfiles/lib dotfiles/.git shop/.venv/bin .ssh";
        for name in folders.split(' ') {
            fs::create_dir_all(home.join(name)).unwrap();
        }
        fs::write(home.join("jdk/bin/java"), "").unwrap();
        symlink(home.join("jdk/bin/java"), home.join(".local/bin/java")).unwrap();
        let path = [
            ".cargo/bin",
            ".local/bin",
            "node/bin",
            "dotfiles/bin",
            "shop/.venv/bin",
            "",
        ];
        let mut env = Environment::default();
        env.set(
            "PATH",
            std::env::join_paths(path.map(|name| home.join(name))).unwrap(),
        );

        let mut finder = ToolchainFinder::new(&home, &[&home.join("shop")]);
        finder.add_toolchains(&env);
        let expected =
            ".cargo/bin .local/bin .local/bin/java .local/lib .rustup dotfiles/bin jdk node";
        assert_eq!(
            finder.finish(),
            expected.split(' ').map(|name| home.join(name)).collect()
        );
    }
}
