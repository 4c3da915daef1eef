//! Applies the rules of `landing/screen.rs` to files on disk, and to those of a commit.
//!
//! Nothing is objected to that the repository has already, such as a committed `dist/`.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::team_repo::TeamRepo;
use crate::Result;
use crate::git::{self, EntryKind, Git, Objects, TreeChange};
use crate::landing::screen::{self, LARGE_BYTES, Objection};
use crate::protocol::team::Oid;
use crate::sandbox::Secrets;

/// Files and folders, each with what is wrong with it.
pub(super) type Objections = BTreeMap<PathBuf, Objection>;

/// Describes the objections that pass `test`, if there are any.
pub(super) fn explain(objections: &Objections, test: impl Fn(Objection) -> bool) -> Option<String> {
    let mut by_kind = BTreeMap::<Objection, Vec<String>>::new();
    for (path, objection) in objections {
        if test(*objection) {
            let name = path.to_string_lossy().into_owned();
            by_kind.entry(*objection).or_default().push(name);
        }
    }
    let sentences: Vec<String> = by_kind
        .into_iter()
        .map(|(objection, files)| objection.explain(&git::list(&files)))
        .collect();
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

enum FileContent {
    Bytes(Vec<u8>),
    TooLarge,
    /// A large file, of which git will store only a pointer.
    InLfs,
    Link(PathBuf),
    Unreadable,
}

pub(super) struct FileScreen<'a> {
    repo: &'a TeamRepo,
    /// The commit that the files are to be added to.
    base: &'a Oid,
    objects: Arc<Objects>,
    private_files: BTreeSet<&'a Path>,
    secrets: OnceCell<Secrets>,
    /// Whether files pass to which there is only an objection that can be waived.
    is_lenient: bool,
    pub objections: Objections,
}

impl<'a> FileScreen<'a> {
    pub fn new(repo: &'a TeamRepo, base: &'a Oid) -> Result<Self> {
        Ok(Self {
            repo,
            base,
            objects: repo.git.objects()?,
            private_files: repo.team.copies.iter().map(Path::new).collect(),
            secrets: OnceCell::new(),
            is_lenient: false,
            objections: Objections::new(),
        })
    }

    pub fn be_lenient(&mut self) {
        self.is_lenient = true;
    }

    /// Whether a file in the folder that `git` works in may be saved. If not, the objection is noted.
    pub fn admits_file(&mut self, git: &Git, path: &Path) -> Result<bool> {
        self.admits(path, || match read_from_disk(&git.dir().join(path)) {
            FileContent::TooLarge if is_in_lfs(git, path)? => Ok(FileContent::InLfs),
            content => Ok(content),
        })
    }

    /// Notes the objections to the new files and contents among these changes.
    pub fn examine(&mut self, changes: &[TreeChange]) -> Result<()> {
        self.examine_once(changes)?;
        // A folder of build output has not been looked into, and may still hide a secret.
        if self
            .objections
            .values()
            .any(|objection| objection.can_be_waived())
        {
            let was_lenient = std::mem::replace(&mut self.is_lenient, true);
            self.examine_once(changes)?;
            self.is_lenient = was_lenient;
        }
        Ok(())
    }

    fn examine_once(&mut self, changes: &[TreeChange]) -> Result<()> {
        let objects = self.objects.clone();
        for change in changes {
            let Some(new) = &change.new else {
                continue;
            };
            self.admits(&change.path, || match new.kind {
                EntryKind::Link => {
                    let target = objects.content(&new.id)?;
                    Ok(FileContent::Link(OsStr::from_bytes(&target).into()))
                }
                EntryKind::Folder | EntryKind::Repository => Ok(FileContent::Bytes(Vec::new())),
                EntryKind::File | EntryKind::Executable => {
                    let bytes = objects.small_file(Some(new), LARGE_BYTES)?;
                    Ok(bytes.map_or(FileContent::TooLarge, FileContent::Bytes))
                }
            })?;
        }
        Ok(())
    }

    fn admits(&mut self, path: &Path, read: impl FnOnce() -> Result<FileContent>) -> Result<bool> {
        // A folder of build output may have many thousands of files, which need not be read.
        if !self.is_lenient
            && let Some(folder) = screen::output_folder(path)
            && (self.objections.contains_key(folder) || self.is_new(folder)?)
        {
            self.objections.insert(folder.join(""), Objection::Output);
            return Ok(false);
        }

        let mut found = self.objections_to_content(path, &read()?)?;
        let by_name = if self.private_files.contains(path) {
            Some(Objection::PrivateCopy)
        } else {
            screen::objection_to_name(path)
        };
        if by_name.is_some() && self.is_new(path)? {
            found.extend(by_name);
        }
        found.retain(|objection| !(self.is_lenient && objection.can_be_waived()));

        // The objections are in the order of their weight.
        let Some(objection) = found.into_iter().min() else {
            return Ok(true);
        };
        self.objections.insert(path.to_owned(), objection);
        Ok(false)
    }

    fn is_new(&self, path: &Path) -> Result<bool> {
        Ok(self.objects.entry(self.base, path)?.is_none())
    }

    fn objections_to_content(&self, path: &Path, content: &FileContent) -> Result<Vec<Objection>> {
        let bytes = match content {
            FileContent::Bytes(bytes) => bytes,
            FileContent::Unreadable => return Ok(vec![Objection::Unreadable]),
            FileContent::Link(target) if screen::leaves_repository(path, target) => {
                return Ok(vec![Objection::OutsideLink]);
            }
            FileContent::TooLarge if !self.was_large(path)? => {
                return Ok(vec![Objection::Large]);
            }
            FileContent::Link(_) | FileContent::TooLarge | FileContent::InLfs => {
                return Ok(Vec::new());
            }
        };

        let mut found = Vec::new();
        if self.has_any_new(path, screen::private_keys(bytes))? {
            found.push(Objection::PrivateKey);
        }
        let secrets = self
            .secrets
            .get_or_init(|| Secrets::never_committed(&self.repo.team));
        if self.has_any_new(path, secrets.found_in(bytes))? {
            found.push(Objection::PrivateValue);
        }
        if screen::is_program(bytes) && self.is_new(path)? {
            found.push(Objection::Output);
        }
        Ok(found)
    }

    fn was_large(&self, path: &Path) -> Result<bool> {
        let Some(old) = self.objects.entry(self.base, path)? else {
            return Ok(false);
        };
        Ok(old.kind.is_file() && self.objects.size(&old.id)? > LARGE_BYTES)
    }

    /// Whether any of these texts, which are in the file at `path`, is nowhere in the base.
    fn has_any_new<'t>(
        &self,
        path: &Path,
        texts: impl IntoIterator<Item = &'t [u8]>,
    ) -> Result<bool> {
        for text in texts {
            let old = self.objects.file(self.base, path, LARGE_BYTES)?;
            if old.is_some_and(|old| memchr::memmem::find(&old, text).is_some()) {
                continue;
            }
            // The text is not put among git's arguments, where other users could see it.
            let search = ["grep", "-q", "-F", "-f", "-", self.base.as_str(), "--"];
            if self.repo.git.run_with_input(&search, text).is_err() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn is_in_lfs(git: &Git, path: &Path) -> Result<bool> {
    let settings = git.settings()?;
    let mut keys = settings.entries().map(|(key, _)| key);
    if !keys.any(|key| key == "filter.lfs.clean" || key == "filter.lfs.process") {
        return Ok(false);
    }
    let attribute = git.run_on_paths(&["check-attr", "filter"], [&path.to_owned()])?;
    Ok(attribute.ends_with(b"\0lfs\0"))
}

fn read_from_disk(path: &Path) -> FileContent {
    if let Ok(target) = path.read_link() {
        return FileContent::Link(target);
    }
    if path
        .metadata()
        .is_ok_and(|metadata| metadata.len() > LARGE_BYTES)
    {
        return FileContent::TooLarge;
    }
    match fs::read(path) {
        Ok(bytes) => FileContent::Bytes(bytes),
        // The file has been deleted just now, which git copes with.
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {
            FileContent::Bytes(Vec::new())
        }
        Err(_) => FileContent::Unreadable,
    }
}
