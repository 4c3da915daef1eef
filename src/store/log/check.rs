//! Finds what is amiss in a channel's files, by file and line.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::Serialize;

use super::scanner::Scanner;
use super::threads;
use crate::Result;
use crate::protocol::message::block;
use crate::protocol::{ChannelName, FileName, MessageId, text};
use crate::store::Disk;
use crate::store::channel::folder::Folder;
use crate::store::channel::folder::SETTINGS;
use crate::store::channel::members;
use crate::store::host::server_lock;

const COUNTING_STEP: u64 = 128 * 1024;

#[derive(Clone, Debug, Serialize)]
pub struct Flaw {
    pub file: PathBuf,
    pub line: u64,
    pub problem: String,
    /// Whether mending it loses nothing.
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

/// Gives line numbers to offsets that come in order.
#[derive(Default)]
struct LineCounter {
    offset: u64,
    breaks: u64,
}

impl LineCounter {
    fn flaw(&mut self, scanner: &mut Scanner, at: u64, problem: String) -> Result<Flaw> {
        while self.offset < at {
            let end = at.min(self.offset + COUNTING_STEP);
            self.breaks +=
                memchr::memchr_iter(b'\n', scanner.bytes(self.offset..end)?).count() as u64;
            self.offset = end;
        }
        Ok(Flaw::new(scanner.path().into(), self.breaks + 1, problem))
    }
}

#[derive(Default)]
struct Findings {
    flaws: Vec<Flaw>,
    stale: HashSet<MessageId>,
    /// A server is running, and will refresh the thread lines that are marked for it.
    trusts_marks: bool,
}

impl Findings {
    /// Returns the file's ids.
    fn scan(
        &mut self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<HashSet<MessageId>> {
        let mut ids = HashSet::new();
        let mut lines = LineCounter::default();
        let mut from = 0;
        let mut replies = threads::Counter::default();
        loop {
            let span = scanner.next(from)?;
            let gap_end = span.as_ref().map_or(scanner.end(), |span| span.start);
            while let Some((at, id)) = scanner.header_in(from..gap_end)? {
                self.flaws.push(lines.flaw(
                    scanner,
                    at,
                    format!("{id} is unfinished: it has no end marker"),
                )?);
                from = at + 1;
            }
            let Some(span) = span else { return Ok(ids) };
            from = span.end;
            if !ids.insert(span.id.clone()) {
                self.flaws.push(lines.flaw(
                    scanner,
                    span.start,
                    format!("the id {} is repeated", span.id),
                )?);
            } else if *file == FileName::Root {
                let count = replies.count(folder, &span.id)?;
                let range = scanner.thread_line(&span)?;
                let wanted = block::encode_thread_line(&span.id, count);
                if scanner.bytes(range.clone())?.trim_ascii() != wanted.trim_end().as_bytes()
                    && !(self.trusts_marks && threads::is_marked_stale(folder, &span.id)?)
                {
                    let problem = format!(
                        "the thread line is stale: {} has {}",
                        span.id,
                        text::replies(count)
                    );
                    self.flaws.push(Flaw {
                        fixable: true,
                        ..lines.flaw(scanner, range.start, problem)?
                    });
                    self.stale.insert(span.id);
                }
            }
        }
    }
}

impl Disk {
    pub fn check(&self, channel: &ChannelName, fix: bool) -> Result<Vec<Flaw>> {
        let folder = self.open(channel)?;
        let mut findings = Findings::default();
        let mut parents = None;
        findings.trusts_marks =
            !fix && matches!(server_lock::live_server(self.home()), Ok(Some(_)));
        let mut is_all_readable = true;
        for file in folder.files()? {
            let whole = |problem| Flaw::new(folder.dir.path_of(&file.to_string()), 1, problem);
            let ids = match folder.read(&file) {
                Ok(scanner) => scanner
                    .map(|mut scanner| findings.scan(&folder, &file, &mut scanner))
                    .transpose()?,
                Err(error) => {
                    findings.flaws.push(whole(error.one_line()));
                    is_all_readable = false;
                    continue;
                }
            };
            match file.parent() {
                None => parents = ids,
                Some(parent) if parents.as_ref().is_some_and(|ids| !ids.contains(parent)) => {
                    findings
                        .flaws
                        .push(whole(format!("its parent {parent} is not in root.md")));
                }
                Some(_) => {}
            }
        }
        // A thread that cannot be read counts as empty, and its line is all that still tells of it.
        if fix && is_all_readable && !findings.stale.is_empty() {
            threads::write_lines(&*self.lock(channel)?, findings.stale)?;
            findings
                .flaws
                .iter_mut()
                .for_each(|flaw| flaw.fixed = flaw.fixable);
        }
        let manifests = members::damage(&folder)?.into_iter();
        findings
            .flaws
            .extend(manifests.map(|(file, line, cause)| {
                Flaw::new(file, line, format!("bad manifest: {cause}"))
            }));
        if let Err(error) = folder.sound_settings() {
            findings
                .flaws
                .push(Flaw::new(folder.dir.path_of(SETTINGS), 1, error.one_line()));
        }
        Ok(findings.flaws)
    }
}
