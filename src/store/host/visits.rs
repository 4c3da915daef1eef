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
        let Some(dir) = self.dir(DIR)? else {
            return Ok(None);
        };
        let visit = json::read::<VisitFile>(self, &dir, FILE)?;
        Ok(visit.map(|visit| visit.at))
    }

    pub fn save_visit(&self, at: Timestamp) -> Result<()> {
        json::write(&self.ensure_dir(DIR)?, FILE, &VisitFile { at })
    }
}
