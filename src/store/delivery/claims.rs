//! Keeps two `wait` commands of one member from showing the same message, without making either
//! wait while the other prints.
//!
//! Before a wait prints, it *claims* its messages: it writes their hashes to a file that it keeps
//! locked. Normally it then moves the cursor and removes the file. If the cursor cannot move yet,
//! the wait appends a separator and the hashes of what it has printed, and leaves the file. Of an
//! unlocked file, only the part after the separator counts, so a killed wait claims nothing.

use std::collections::HashSet;
use std::io::Write;
use std::time::Instant;

use super::queues::EngineFiles;
use super::waits;
use crate::Result;
use crate::error::Kind;
use crate::fs::dir::Dir;
use crate::fs::ids;
use crate::fs::lock::{self, Lock};
use crate::protocol::{ChannelName, Entry, Handle, text};
use crate::store::channel::locks::{BriefLock, lock_named};

const SEPARATOR: u64 = 0;

/// What the member's other waits have claimed. No other wait can claim while this lasts.
#[derive(Default)]
pub struct Claims {
    /// The lock that keeps other waits from claiming, and the folder of the claims.
    guard: Option<(BriefLock, Dir)>,
    /// How the names of this member's claim files begin.
    prefix: String,
    /// What a running wait has yet to confirm.
    pending: HashSet<u64>,
    /// What a wait has shown, though it could not move the cursor past it.
    shown: HashSet<u64>,
    /// The files of waits that have ended.
    finished: Vec<String>,
}

/// One wait's claim. Dropping it gives up the messages.
#[derive(Default)]
pub struct Claim {
    file: Option<(Dir, String, Lock)>,
    finished: Vec<String>,
    shown: Vec<u64>,
}

fn encode(hashes: impl IntoIterator<Item = u64>) -> Vec<u8> {
    hashes.into_iter().flat_map(u64::to_le_bytes).collect()
}

impl EngineFiles {
    fn lock_claims(&self, channel: &ChannelName, member: &Handle) -> Result<(BriefLock, Dir)> {
        let name = format!("{channel}.wait.{}", member.lowercase());
        let lock = lock::until(Some(Instant::now()), || lock_named(&self.home, &name))?;
        Ok((lock, self.ensure_waits()?))
    }

    /// Returns `None` if another wait was stopped while it held the lock. A home that cannot be
    /// written has no claims.
    pub fn claims(&self, channel: &ChannelName, member: &Handle) -> Result<Option<Claims>> {
        let (lock, dir) = match self.lock_claims(channel, member) {
            Ok(guard) => guard,
            Err(error) if error.kind == Kind::TimedOut => return Ok(None),
            Err(_) => return Ok(Some(Claims::default())),
        };
        let mut claims = Claims {
            prefix: waits::name(channel, member, "claim-"),
            ..Claims::default()
        };
        for name in dir.names()? {
            if !name.starts_with(&claims.prefix) {
                continue;
            }
            let is_running = Lock::is_held(&dir, &name)?;
            let bytes = dir.read(&name, u32::MAX.into())?.unwrap_or_default();
            let hashes = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            if is_running {
                claims.pending.extend(hashes);
            } else {
                claims
                    .shown
                    .extend(hashes.skip_while(|hash| *hash != SEPARATOR));
                claims.finished.push(name);
            }
        }
        claims.guard = Some((lock, dir));
        Ok(Some(claims))
    }
}

impl Claims {
    pub fn is_pending(&self, entry: &Entry) -> bool {
        !self.pending.is_empty() && self.pending.contains(&Self::key(entry))
    }

    pub fn was_shown(&self, entry: &Entry) -> bool {
        !self.shown.is_empty() && self.shown.contains(&Self::key(entry))
    }

    /// Stands for a message in a claim.
    pub fn key(entry: &Entry) -> u64 {
        text::digest(format!("{} {}", entry.conversation.file, entry.message.id).as_bytes())
    }

    /// Claims messages, and releases the lock for the next wait.
    pub fn claim(&mut self, keys: &HashSet<u64>) -> Result<Claim> {
        let mut claim = Claim::default();
        if let Some((_lock, dir)) = self.guard.take() {
            let name = format!("{}{}", self.prefix, ids::hex(1)?);
            let lock = Lock::take(&dir, &name)?;
            let written = lock.file().write_all(&encode(keys.iter().copied()));
            written.map_err(|cause| dir.error("write", &name, cause))?;
            claim.file = Some((dir, name, lock));
            claim.finished = self.finished.clone();
        }
        Ok(claim)
    }
}

impl Claim {
    pub fn note_shown(&mut self, entry: &Entry) {
        self.shown.push(Claims::key(entry));
    }

    /// Leaves the claim's file behind with what was shown, so that later waits do not show it
    /// again. Call this if the cursor cannot move past those messages yet.
    pub fn keep(mut self) {
        if let Some((_, _, lock)) = self.file.take() {
            let _ = lock
                .file()
                .write_all(&encode([SEPARATOR].into_iter().chain(self.shown.drain(..))));
        }
    }

    /// Removes the files that earlier waits have left. Call this once the cursor has passed all
    /// that they have shown.
    pub fn forget_earlier(&self) {
        if let Some((dir, ..)) = &self.file {
            for name in &self.finished {
                let _ = dir.remove(name);
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some((dir, name, _)) = &self.file {
            let _ = dir.remove(name);
        }
    }
}
