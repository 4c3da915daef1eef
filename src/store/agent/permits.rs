//! Permission requests that wait for a person: `state/permits/`.
//!
//! The turn that asks writes `ID.json`, and holds a lock on it. Whoever answers creates
//! `ID.answer`, for which the turn polls. So the two may be in different processes.

use jiff::Timestamp;

use crate::Result;
use crate::fs::dir::Dir;
use crate::fs::json::{self, Versioned};
use crate::fs::lock::Lock;
use crate::protocol::agent::PermitId;
use crate::protocol::agent::turn::Permit;
use crate::store::Home;

const DIR: &str = "state/permits";

/// An answer is the word `allow` or `deny`.
const MAX_ANSWER_BYTES: u64 = 16;

impl Versioned for Permit {}

fn request_file(id: &PermitId) -> String {
    format!("{id}.json")
}

fn answer_file(id: &PermitId) -> String {
    format!("{id}.answer")
}

/// A request stays listed while this lives. Its lock shows that the turn is still there.
#[derive(Debug)]
pub struct OpenPermit {
    dir: Dir,
    id: PermitId,
    _lock: Lock,
}

impl OpenPermit {
    pub fn new(home: &Home, permit: &Permit) -> Result<Self> {
        let dir = home.ensure_dir(DIR)?;
        let name = request_file(&permit.id);
        json::write(&dir, &name, permit)?;
        Ok(Self {
            _lock: Lock::take(&dir, &name)?,
            dir,
            id: permit.id.clone(),
        })
    }

    /// Returns whether the request was allowed, or `None` if nobody has answered yet.
    pub fn answer(&self) -> Option<bool> {
        let name = answer_file(&self.id);
        let answer = self.dir.read(&name, MAX_ANSWER_BYTES).ok()??;
        Some(answer == b"allow")
    }
}

impl Drop for OpenPermit {
    fn drop(&mut self) {
        let _ = self.dir.remove(&request_file(&self.id));
        let _ = self.dir.remove(&answer_file(&self.id));
    }
}

impl Home {
    /// Lists the unanswered requests, soonest to expire first. This also removes the expired
    /// requests of turns that were killed.
    pub fn permits(&self) -> Result<Vec<Permit>> {
        let Some(dir) = self.dir(DIR)? else {
            return Ok(Vec::new());
        };
        let mut permits = Vec::new();
        for name in dir.names()?.iter().filter(|name| name.ends_with(".json")) {
            let Some(permit) = json::read::<Permit>(self, &dir, name)? else {
                continue;
            };
            if Lock::is_held(&dir, name)? {
                if !dir.has(&answer_file(&permit.id))? {
                    permits.push(permit);
                }
            } else if permit.expires_at < Timestamp::now() {
                // The turn that asked has been killed. A free lock alone would not show that, since
                // a new request is written just before it is locked.
                let _ = dir.remove(name);
            }
        }
        permits.sort_by_key(|permit| permit.expires_at);
        Ok(permits)
    }

    /// Answers a request. Returns false if someone else answered first.
    pub fn answer_permit(&self, id: &PermitId, allow: bool) -> Result<bool> {
        let dir = self.ensure_dir(DIR)?;
        let mut draft = dir.draft()?;
        draft.write(if allow { b"allow" } else { b"deny" })?;
        draft.create(&answer_file(id))
    }
}
