//! Finds the folders of the user's compilers and interpreters, which a command may read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::environment::Environment;
use crate::platform::system::SYSTEM_FOLDERS;

/// What version managers and installers keep in a home folder. None holds a sign-in.
const MANAGED: &[&str] = &[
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

pub(super) struct Finder {
    user_home: PathBuf,
    /// No toolchain is in one of these, or has one of them inside.
    private: Vec<PathBuf>,
    found: BTreeSet<PathBuf>,
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or(path.to_owned())
}

impl Finder {
    pub fn new(user_home: &Path, private: &[&Path]) -> Self {
        let private = private.iter().map(|path| real(path)).collect();
        Self {
            user_home: real(user_home),
            private,
            found: BTreeSet::new(),
        }
    }

    /// Leaves out what is inside another of the paths.
    pub fn finish(self) -> BTreeSet<PathBuf> {
        let is_inner = |path: &Path| {
            path.ancestors()
                .skip(1)
                .any(|it| self.found.contains(it) && real(path).starts_with(it))
        };
        self.found
            .iter()
            .filter(|path| !is_inner(path))
            .cloned()
            .collect()
    }

    pub fn add_toolchains(&mut self, env: &Environment) {
        for name in MANAGED {
            self.add(&self.user_home.join(name));
        }
        for path in PATH_VARIABLES.iter().filter_map(|name| env.path(name)) {
            self.add(&path);
        }
        for folder in std::env::split_paths(env.get("PATH").unwrap_or_default()) {
            if !self.add(&folder) {
                continue;
            }
            self.add_installation(&real(&folder));
            let entries = folder.read_dir().into_iter().flatten().flatten();
            for link in entries
                .map(|entry| entry.path())
                .filter(|path| path.is_symlink())
            {
                self.add_program(&link);
            }
        }
    }

    /// Adds a program, with what it has been installed with.
    pub fn add_program(&mut self, path: &Path) {
        let program = real(path);
        if !program.is_file() || !self.add(path) {
            return;
        }
        let packages = program
            .ancestors()
            .filter(|it| it.ends_with("node_modules"))
            .last();
        if let Some(packages) = packages {
            self.add(packages);
        } else if let Some(folder) = program.parent() {
            self.add_installation(folder);
        }
    }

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

    /// Returns false if the path is missing, private, or the system's.
    fn add(&mut self, path: &Path) -> bool {
        let Ok(real) = path.canonicalize() else {
            return false;
        };
        let is_system = |path: &Path| SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        let is_private = self.user_home.starts_with(&real)
            || self
                .private
                .iter()
                .any(|it| it.starts_with(&real) || real.starts_with(it));
        let is_granted = is_system(path) && is_system(&real) && !real.starts_with(&self.user_home);
        if path.is_relative() || is_private || is_granted {
            return false;
        }
        self.found.insert(path.to_owned());
        true
    }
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
        folders
            .split(' ')
            .for_each(|name| fs::create_dir_all(home.join(name)).unwrap());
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

        let mut finder = Finder::new(&home, &[&home.join("shop")]);
        finder.add_toolchains(&env);
        let expected =
            ".cargo/bin .local/bin .local/bin/java .local/lib .rustup dotfiles/bin jdk node";
        assert_eq!(
            finder.finish(),
            expected.split(' ').map(|name| home.join(name)).collect()
        );
    }
}
