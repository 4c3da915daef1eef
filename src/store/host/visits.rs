//! `state/visit.json`: when the operator was last at the chat.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::store::Home;

const DIR: &str = "state";
const FILE: &str = "visit.json";

#[derive(Serialize, Deserialize)]
struct VisitFile {
    at: Timestamp,
}

impl Versioned for VisitFile {}

impl Home {
    pub fn last_visit(&self) -> Result<Option<Timestamp>> {
        let stored = self
            .dir(DIR)?
            .map(|dir| json::read::<VisitFile>(self, &dir, FILE));
        Ok(stored.transpose()?.flatten().map(|visit| visit.at))
    }

    pub fn save_visit(&self, at: Timestamp) -> Result<()> {
        json::write(&self.ensure_dir(DIR)?, FILE, &VisitFile { at })
    }
}
