//! Lists what a check's worktree has in it, so that all else can be swept out before the next check.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};

use super::paths::remove_path;
use crate::protocol::team::CacheFolder;
use crate::protocol::text::digest;
use crate::{Error, Result};

/// These build caches notice by themselves when their inputs have changed. They may be in any folder.
const CACHE_NAMES: [&str; 5] = [
    ".gradle",
    ".mypy_cache",
    ".ruff_cache",
    ".turbo",
    ".zig-cache",
];

/// Cargo's `target` is such a cache too, and has one of these files. Maven's is not.
const CARGO_MARKS: [&str; 2] = ["CACHEDIR.TAG", ".rustc_info.json"];

/// The caches in a sandbox's home. Each holds downloads, or is keyed by a hash of its inputs.
const HOME_CACHES: &str = ".bun/install/cache .cache/Cypress .cache/bazel .cache/ccache \
    .cache/composer .cache/deno .cache/go-build .cache/ms-playwright .cache/node .cache/node-gyp \
    .cache/pip .cache/pnpm .cache/pre-commit .cache/puppeteer .cache/pypoetry/artifacts \
    .cache/pypoetry/cache .cache/sccache .cache/uv .cache/yarn .cache/zig .cargo/git \
    .cargo/registry .gradle/caches .gradle/wrapper .local/share/pnpm/store .local/share/uv/python \
    .m2/repository .m2/wrapper .npm/_cacache .nuget/packages .yarn/berry/cache Library/Caches \
    Library/pnpm/store go/pkg/mod";

/// What has put a file there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Origin {
    Commit,
    SetUp,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct InventoryItem {
    /// This changes with any write to a file, and with the permissions of a folder.
    stamp: u64,
    origin: Origin,
}

/// Each file and folder, by the hash of its path.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Inventory(HashMap<u64, InventoryItem>);

pub(super) fn key_of(path: &Path) -> u64 {
    digest(path.as_os_str().as_encoded_bytes())
}

fn stamp_of(metadata: &Metadata) -> u64 {
    if metadata.is_dir() {
        return metadata.mode().into();
    }
    let words = [
        metadata.ino(),
        metadata.size(),
        metadata.ctime().unsigned_abs(),
        metadata.ctime_nsec().unsigned_abs(),
    ];
    digest(words.map(u64::to_le_bytes).as_flattened())
}

/// The folders that a check can write, and the caches in them.
pub(super) struct CheckFolders {
    pub worktree: PathBuf,
    home: PathBuf,
    caches: Vec<PathBuf>,
}

impl CheckFolders {
    pub fn new(worktree: PathBuf, home: PathBuf, more_caches: &[CacheFolder]) -> Self {
        let mut caches: Vec<_> = HOME_CACHES
            .split_whitespace()
            .map(|path| home.join(path))
            .collect();
        for cache in more_caches {
            caches.push(match cache.as_str().strip_prefix("~/") {
                Some(path) => home.join(path),
                None => worktree.join(cache.as_str()),
            });
        }
        Self {
            worktree,
            home,
            caches,
        }
    }

    fn is_cache(&self, folder: &Path) -> bool {
        let name = folder.file_name().unwrap_or_default();
        let is_cargos =
            name == "target" && CARGO_MARKS.iter().any(|mark| folder.join(mark).is_file());
        let is_named = is_cargos || CACHE_NAMES.iter().any(|own| name == *own);
        (is_named && folder.starts_with(&self.worktree))
            || self.caches.iter().any(|own| own == folder)
    }

    /// Whether one of these folders of the worktree has a known build cache directly in it.
    pub fn any_has_cache(&self, folders: &[PathBuf]) -> bool {
        let names = || CACHE_NAMES.into_iter().chain(["target"]);
        let mut paths = folders
            .iter()
            .flat_map(|folder| names().map(|name| folder.join(name)));
        paths.any(|path| path.is_dir() && self.is_cache(&path))
    }

    fn is_above_cache(&self, folder: &Path) -> bool {
        self.caches.iter().any(|cache| cache.starts_with(folder))
    }

    /// Visits all that is in `top`, except for the caches and the worktree's own git. `visit`
    /// returns whether to look inside a folder.
    fn walk(
        &self,
        top: &Path,
        mut visit: impl FnMut(&Path, &Metadata) -> Result<bool>,
    ) -> Result<()> {
        let own_git = self.worktree.join(".git");
        let mut pending = vec![top.to_owned()];
        pending.retain(|top| top.is_dir());
        while let Some(folder) = pending.pop() {
            let failed = |cause| Error::io("list", &folder, cause);
            for entry in fs::read_dir(&folder).map_err(failed)? {
                let entry = entry.map_err(failed)?;
                let metadata = entry.metadata().map_err(failed)?;
                let path = entry.path();
                if metadata.is_dir() && (path == own_git || self.is_cache(&path)) {
                    continue;
                }
                if visit(&path, &metadata)? && metadata.is_dir() {
                    pending.push(path);
                }
            }
        }
        Ok(())
    }

    /// The worktree's folders, with its own git, but without the caches.
    pub fn worktree_folders(&self) -> Result<Vec<PathBuf>> {
        let mut folders = vec![self.worktree.clone(), self.worktree.join(".git")];
        self.walk(&self.worktree, |path, metadata| {
            if metadata.is_dir() {
                folders.push(path.to_owned());
            }
            Ok(true)
        })?;
        Ok(folders)
    }
}

impl Inventory {
    pub fn count(&self, origin: Origin) -> usize {
        self.0.values().filter(|item| item.origin == origin).count()
    }

    pub fn origin_of(&self, path: &Path) -> Option<Origin> {
        Some(self.0.get(&key_of(path))?.origin)
    }

    fn intact_item(&self, path: &Path, metadata: &Metadata) -> Option<InventoryItem> {
        let item = self.0.get(&key_of(path))?;
        (item.stamp == stamp_of(metadata)).then_some(*item)
    }

    /// Lists the folders again. What is new or has changed is put down to `origin`.
    pub fn update(&mut self, folders: &CheckFolders, origin: Origin) -> Result<()> {
        let mut items = HashMap::new();
        let mut tops = vec![&folders.worktree];
        if origin == Origin::SetUp {
            tops.push(&folders.home);
        } else {
            // A checkout writes nothing in the home, nor removes what the set-up has made.
            items.clone_from(&self.0);
            items.retain(|_, item| item.origin == Origin::SetUp);
        }
        for top in tops {
            folders.walk(top, |path, metadata| {
                let stamp = stamp_of(metadata);
                let item = self.intact_item(path, metadata);
                items.insert(
                    key_of(path),
                    item.unwrap_or(InventoryItem { stamp, origin }),
                );
                Ok(true)
            })?;
        }
        self.0 = items;
        Ok(())
    }

    /// Lists one path again, which a checkout has written or removed.
    pub fn update_path(&mut self, path: &Path) {
        let Ok(metadata) = path.symlink_metadata() else {
            self.0.remove(&key_of(path));
            return;
        };
        let item = InventoryItem {
            stamp: stamp_of(&metadata),
            origin: Origin::Commit,
        };
        self.0.insert(key_of(path), item);
    }

    /// Removes all from the folders that is not listed, has changed, or has none of these origins.
    /// Afterwards the inventory lists only what is left.
    pub fn sweep(&mut self, folders: &CheckFolders, kept_origins: &[Origin]) -> Result<()> {
        let mut kept = HashMap::with_capacity(self.0.len());
        for top in [&folders.worktree, &folders.home] {
            folders.walk(top, |path, metadata| {
                if let Some(item) = self.intact_item(path, metadata)
                    && kept_origins.contains(&item.origin)
                {
                    kept.insert(key_of(path), item);
                    return Ok(true);
                }
                if metadata.is_dir() && folders.is_above_cache(path) {
                    return Ok(true);
                }
                remove_path(path)?;
                Ok(false)
            })?;
        }
        self.0 = kept;
        Ok(())
    }
}
