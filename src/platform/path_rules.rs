//! Which files a confined command may reach.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::protocol::team::sandbox::Isolation;

/// The kernel has the same limit on a chain of links.
const MAX_LINKS: usize = 40;

/// The variants are ordered: each allows all that the one before it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PathAccess {
    Hidden,
    Read,
    Write,
}

/// A rule covers a path and all that is in it. Of several rules that cover a path, the deepest
/// wins. A path that no rule covers is hidden.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathRules {
    pub isolation: Isolation,
    /// The command uses the machine's own network, whatever the isolation could do.
    pub shares_network: bool,
    /// The rules are sorted by real path, so a folder comes before all that is in it.
    rules: BTreeMap<PathBuf, PathAccess>,
    /// The symbolic links that lead to the granted paths, each with its content. A sandbox with a
    /// file system of its own recreates them, so that a path works as the user spelled it.
    links: BTreeMap<PathBuf, PathBuf>,
}

impl PathRules {
    pub fn new(isolation: Isolation) -> Self {
        Self {
            isolation,
            shares_network: false,
            rules: BTreeMap::new(),
            links: BTreeMap::new(),
        }
    }

    /// Adds a rule, in the place of any earlier one for the same path. Does nothing if the path is
    /// missing, or leads through a link that commands may write.
    pub fn set(&mut self, path: &Path, access: PathAccess) {
        let mut links = BTreeMap::new();
        let Some(real) = resolve(path, &mut links) else {
            return;
        };
        // A command could point a link in a writable folder elsewhere, and so choose what the next
        // sandbox is granted.
        if links
            .keys()
            .any(|link| self.access_to(link) == PathAccess::Write)
        {
            return;
        }
        if access != PathAccess::Hidden {
            self.links.append(&mut links);
        }
        self.rules.insert(real, access);
    }

    /// Hides a folder, and takes back every rule for what is in it.
    pub fn hide_whole(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else {
            return;
        };
        self.rules.retain(|path, _| !path.starts_with(&real));
        self.rules.insert(real, PathAccess::Hidden);
    }

    /// Returns the access that the rules give to `path`. Links are not followed, so only the last
    /// part of the path may be one.
    pub fn access_to(&self, path: &Path) -> PathAccess {
        let deepest = path.ancestors().find_map(|folder| self.rules.get(folder));
        deepest.copied().unwrap_or(PathAccess::Hidden)
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Path, PathAccess)> {
        self.rules
            .iter()
            .map(|(path, access)| (path.as_path(), *access))
    }

    pub fn links(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.links
            .iter()
            .map(|(link, content)| (link.as_path(), content.as_path()))
    }

    /// Expresses the rules as grants alone, for a mechanism that cannot hide a part of a granted
    /// folder.
    pub fn grants(&self) -> Vec<(PathBuf, PathAccess)> {
        let mut grants = Vec::new();
        for (path, access) in self.rules() {
            if access != PathAccess::Hidden {
                self.grant_around(path, access, &mut grants);
            }
        }
        grants
    }

    /// Grants `path` as a whole or, if something in it is hidden, each of its entries that has no
    /// rule.
    fn grant_around(
        &self,
        path: &Path,
        access: PathAccess,
        grants: &mut Vec<(PathBuf, PathAccess)>,
    ) {
        let has_hidden_part = self
            .rules()
            .any(|(inner, access)| access == PathAccess::Hidden && inner.starts_with(path));
        if !has_hidden_part {
            grants.push((path.to_owned(), access));
            return;
        }

        let Ok(entries) = path.read_dir() else {
            return;
        };
        for entry in entries.flatten() {
            let inner = entry.path();
            // A link is covered by whatever covers the place that it leads to.
            if !inner.is_symlink() && !self.rules.contains_key(&inner) {
                self.grant_around(&inner, access, grants);
            }
        }
    }
}

/// The real path, if it exists. Each link on the way is added to `links`.
fn resolve(path: &Path, links: &mut BTreeMap<PathBuf, PathBuf>) -> Option<PathBuf> {
    let mut real = PathBuf::new();
    let mut rest = path.to_owned();
    let mut followed = 0;
    while let Some(part) = rest.components().next() {
        let mut after: PathBuf = rest.components().skip(1).collect();
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
        }
        if real.symlink_metadata().ok()?.is_symlink() {
            followed += 1;
            if followed > MAX_LINKS {
                return None;
            }
            let content = real.read_link().ok()?;
            after = content.join(after);
            links.insert(real.clone(), content);
            real.pop();
        }
        rest = after;
    }
    if !real.is_absolute() {
        return None;
    }
    Some(real.components().collect())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_deepest_rule_wins_and_no_link_in_a_writable_folder_is_followed() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["open", "home/tools", "home/keys", "work"] {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        symlink("./home/../home/tools", root.join("alias")).unwrap();
        symlink("../home/keys", root.join("work/cache")).unwrap();
        let mut rules = PathRules::new(Isolation::Landlock);
        rules.set(&root, PathAccess::Read);
        rules.set(&root.join("home"), PathAccess::Hidden);
        rules.set(&root.join("alias"), PathAccess::Read);
        rules.set(&root.join("work"), PathAccess::Write);
        rules.set(&root.join("work/cache"), PathAccess::Write);

        assert_eq!(
            rules.access_to(&root.join("home/keys/id")),
            PathAccess::Hidden
        );
        let mut grants = rules.grants();
        grants.sort();
        let expected = [
            ("home/tools", PathAccess::Read),
            ("open", PathAccess::Read),
            ("work", PathAccess::Write),
        ];
        assert_eq!(
            grants,
            expected.map(|(name, access)| (root.join(name), access))
        );
        assert!(rules.links().any(|(link, _)| link == root.join("alias")));
    }
}
