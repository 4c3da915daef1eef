//! Finds what is wrong in a channel's files, by file and line.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

use super::scanner::{Scanner, Span};
use super::threads::{self, ReplyCounter};
use crate::Result;
use crate::protocol::message::block;
use crate::protocol::{ChannelName, FileName, MessageId, text};
use crate::store::Disk;
use crate::store::channel::folder::{Folder, SETTINGS};
use crate::store::channel::members;
use crate::store::host::server_lock;

/// How much of a file is read at once to count its lines.
const COUNTING_STEP_BYTES: u64 = 128 * 1024;

#[derive(Clone, Debug, Serialize)]
pub struct Flaw {
    pub file: PathBuf,
    pub line: u64,
    pub problem: String,
    /// Whether it can be fixed without losing anything.
    pub fixable: bool,
    pub fixed: bool,
}

impl Flaw {
    fn new(file: PathBuf, line: u64, problem: String) -> Self {
        Self {
            file,
            line,
            problem,
            fixable: false,
            fixed: false,
        }
    }
}

/// A conversation file that is being checked. It gives line numbers to offsets that come in order.
struct CheckedFile {
    scanner: Scanner,
    /// The offset up to which `newlines` has been counted.
    counted_to: u64,
    newlines: u64,
}

impl CheckedFile {
    fn new(scanner: Scanner) -> Self {
        Self {
            scanner,
            counted_to: 0,
            newlines: 0,
        }
    }

    fn flaw_at(&mut self, offset: u64, problem: String) -> Result<Flaw> {
        while self.counted_to < offset {
            let end = offset.min(self.counted_to + COUNTING_STEP_BYTES);
            let bytes = self.scanner.bytes(self.counted_to..end)?;
            self.newlines += memchr::memchr_iter(b'\n', bytes).count() as u64;
            self.counted_to = end;
        }
        let path = self.scanner.path().into();
        Ok(Flaw::new(path, self.newlines + 1, problem))
    }
}

/// Checks one channel, and collects what it finds.
struct ChannelChecker<'a> {
    folder: &'a Folder,
    /// Whether a thread line that is marked as stale goes unreported, because a running server is
    /// about to refresh it.
    skips_marked_lines: bool,
    replies: ReplyCounter,
    flaws: Vec<Flaw>,
    /// The messages whose thread lines are wrong.
    stale_parents: HashSet<MessageId>,
    has_unreadable_file: bool,
}

impl ChannelChecker<'_> {
    fn check_conversations(&mut self) -> Result<()> {
        // root.md is listed first, so its ids are known when the threads are checked.
        let mut root_ids = None;
        for file in self.folder.files()? {
            let ids = match self.folder.read(&file) {
                Ok(Some(scanner)) => Some(self.check_blocks(&file, CheckedFile::new(scanner))?),
                Ok(None) => None,
                Err(error) => {
                    self.add_file_flaw(&file.to_string(), error.one_line());
                    self.has_unreadable_file = true;
                    continue;
                }
            };

            let Some(parent) = file.parent() else {
                root_ids = ids;
                continue;
            };
            if let Some(root_ids) = &root_ids
                && !root_ids.contains(parent)
            {
                let problem = format!("its parent {parent} is not in root.md");
                self.add_file_flaw(&file.to_string(), problem);
            }
        }
        Ok(())
    }

    /// Checks each block of a file. Returns their ids.
    fn check_blocks(
        &mut self,
        name: &FileName,
        mut file: CheckedFile,
    ) -> Result<HashSet<MessageId>> {
        let mut ids = HashSet::new();
        let mut from = 0;
        while let Some(span) = file.scanner.next(from)? {
            self.check_gap(&mut file, from..span.start)?;
            from = span.end;

            if !ids.insert(span.id.clone()) {
                let problem = format!("the id {} is repeated", span.id);
                self.flaws.push(file.flaw_at(span.start, problem)?);
            } else if *name == FileName::Root {
                self.check_thread_line(&mut file, span)?;
            }
        }

        let end = file.scanner.end();
        self.check_gap(&mut file, from..end)?;
        Ok(ids)
    }

    /// Reports each header between two finalised blocks. Such a header starts a block that has no
    /// end marker.
    fn check_gap(&mut self, file: &mut CheckedFile, gap: Range<u64>) -> Result<()> {
        let mut from = gap.start;
        while let Some((start, id)) = file.scanner.header_in(from..gap.end)? {
            let problem = format!("{id} is unfinished: it has no end marker");
            self.flaws.push(file.flaw_at(start, problem)?);
            from = start + 1;
        }
        Ok(())
    }

    fn check_thread_line(&mut self, root: &mut CheckedFile, span: Span) -> Result<()> {
        let count = self.replies.count(self.folder, &span.id)?;
        let line = root.scanner.thread_line(&span)?;
        let expected = block::encode_thread_line(&span.id, count);
        if root.scanner.bytes(line.clone())?.trim_ascii() == expected.trim_end().as_bytes() {
            return Ok(());
        }
        if self.skips_marked_lines && threads::is_marked_stale(self.folder, &span.id)? {
            return Ok(());
        }

        let replies = text::replies(count);
        let problem = format!("the thread line is stale: {} has {replies}", span.id);
        let mut flaw = root.flaw_at(line.start, problem)?;
        flaw.fixable = true;
        self.flaws.push(flaw);
        self.stale_parents.insert(span.id);
        Ok(())
    }

    fn fix_thread_lines(&mut self, disk: &Disk) -> Result<()> {
        // A thread that cannot be read counts as having no replies. Fixing its parent's line would
        // then remove the only sign that the thread exists.
        if self.has_unreadable_file || self.stale_parents.is_empty() {
            return Ok(());
        }
        let locked = disk.lock(&self.folder.name)?;
        threads::write_lines(&locked, std::mem::take(&mut self.stale_parents))?;
        for flaw in &mut self.flaws {
            flaw.fixed = flaw.fixable;
        }
        Ok(())
    }

    fn check_manifests(&mut self) -> Result<()> {
        for manifest in members::damaged_manifests(self.folder)? {
            let problem = format!("bad manifest: {}", manifest.cause);
            self.flaws
                .push(Flaw::new(manifest.path, manifest.line, problem));
        }
        Ok(())
    }

    fn check_settings(&mut self) {
        if let Err(error) = self.folder.require_valid_settings() {
            self.add_file_flaw(SETTINGS, error.one_line());
        }
    }

    /// Adds a flaw of a whole file.
    fn add_file_flaw(&mut self, name: &str, problem: String) {
        let path = self.folder.dir.path_of(name);
        self.flaws.push(Flaw::new(path, 1, problem));
    }
}

impl Disk {
    /// Lists a channel's flaws. With `fix`, it also rewrites the thread lines that are stale.
    pub fn check(&self, channel: &ChannelName, fix: bool) -> Result<Vec<Flaw>> {
        let folder = self.open(channel)?;
        let mut checker = ChannelChecker {
            folder: &folder,
            skips_marked_lines: !fix
                && matches!(server_lock::live_server(self.home()), Ok(Some(_))),
            replies: ReplyCounter::default(),
            flaws: Vec::new(),
            stale_parents: HashSet::new(),
            has_unreadable_file: false,
        };

        checker.check_conversations()?;
        if fix {
            checker.fix_thread_lines(self)?;
        }
        checker.check_manifests()?;
        checker.check_settings();
        Ok(checker.flaws)
    }
}
