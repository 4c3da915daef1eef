//! `state/rounds/<channel>.json`: a channel's ledger. It is outside `channels/`, so that a
//! sandboxed agent cannot reset its limits.

use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::ChannelName;
use crate::routing::ledger::Ledger;
use crate::store::Home;

const DIR: &str = "state/rounds";

impl Versioned for Ledger {}

impl Home {
    pub fn ledger(&self, channel: &ChannelName) -> Result<Ledger> {
        let stored = self.dir(DIR)?.map(|dir| json::read(self, &dir, &format!("{channel}.json")));
        Ok(stored.transpose()?.flatten().unwrap_or_default())
    }

    /// Only the server calls this.
    pub fn save_ledger(&self, channel: &ChannelName, ledger: &Ledger) -> Result<()> {
        json::write(&self.ensure_dir(DIR)?, &format!("{channel}.json"), ledger)
    }

    /// Removes a channel's ledger, so that a new channel with the same name starts afresh.
    pub(crate) fn forget_ledger(&self, channel: &ChannelName) {
        // A sandbox may keep us out, and a stale ledger costs little.
        let _ = self.dir(DIR).map(|dir| dir.map(|dir| dir.remove(&format!("{channel}.json"))));
    }
}
