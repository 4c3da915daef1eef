//! `sessions/<name>.terminal`: how a terminal was started, so that it can be brought back as it was.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::SessionName;
use crate::protocol::agent::rule::Rule;
use crate::store::Home;

const DIR: &str = "sessions";

/// A conversation that a terminal's program can take up again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resumable {
    pub id: String,
    /// The file that it is in, if that is known. The program may delete old ones.
    pub record: Option<PathBuf>,
}

/// All that is needed to start a terminal again as it was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recall {
    pub command: Vec<OsString>,
    pub dir: PathBuf,
    /// If this is false, desk types into the terminal whatever its screen shows.
    pub hold: bool,
    /// The variables of a team's file. Those of the shell are never stored.
    pub env: BTreeMap<String, String>,
    /// In a team, the commands that the agent may run unasked. It may then also edit its folder.
    pub allow: Option<Vec<Rule>>,
    /// In a team, a hash of how the agent is confined. The terminal is outdated once that changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<u64>,
    pub conversation: Option<Resumable>,
}

impl Versioned for Recall {}

impl Recall {
    pub fn new(command: Vec<OsString>, dir: PathBuf, hold: bool) -> Self {
        Self {
            command,
            dir,
            hold,
            env: BTreeMap::new(),
            allow: None,
            sandbox: None,
            conversation: None,
        }
    }
}

pub(super) fn file_name(name: &SessionName) -> String {
    format!("{name}.terminal")
}

impl Home {
    pub fn recall(&self, name: &SessionName) -> Result<Option<Recall>> {
        let Some(dir) = self.dir(DIR)? else {
            return Ok(None);
        };
        json::read(self, &dir, &file_name(name))
    }

    pub fn save_recall(&self, name: &SessionName, recall: &Recall) -> Result<()> {
        json::write(&self.ensure_dir(DIR)?, &file_name(name), recall)
    }
}
