//! An agent's own environment variables: `agents/<id>/env.json`, and the file that the user names.
//!
//! They are kept apart from its description, which commands print.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::fs::json::{self, Versioned};
use crate::protocol::agent::AgentId;
use crate::protocol::agent::variables::{self, Variable};
use crate::protocol::text;
use crate::store::Home;
use crate::{Error, Result};

const FILE: &str = "env.json";
const MAX_FILE_BYTES: u64 = 1024 * 1024;

#[derive(Default, Serialize, Deserialize)]
struct VariablesFile {
    env: BTreeMap<String, String>,
}

impl Versioned for VariablesFile {}

impl Home {
    pub fn variables(&self, agent: &AgentId) -> Result<BTreeMap<String, String>> {
        let Some(dir) = self.dir(&format!("agents/{agent}"))? else {
            return Ok(BTreeMap::new());
        };
        let file = json::read::<VariablesFile>(self, &dir, FILE)?;
        Ok(file.unwrap_or_default().env)
    }

    pub fn save_variables(&self, agent: &AgentId, env: BTreeMap<String, String>) -> Result<()> {
        let dir = self.ensure_dir(&format!("agents/{agent}"))?;
        if env.is_empty() {
            dir.remove(FILE)
        } else {
            json::write(&dir, FILE, &VariablesFile { env })
        }
    }
}

pub fn read_env_file(path: &Path) -> Result<Vec<Variable>> {
    let invalid = |why: String| {
        Error::refused(format!("{}: {why}", path.display()))
            .hint("mend it, or choose another: ta agent set NAME --env-file FILE")
    };

    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| invalid(cause.to_string()))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(invalid("it is over 1 MiB".into()));
    }
    let text = text::decode(&bytes).map_err(|error| invalid(error.message))?;
    variables::parse_file(&text).map_err(|line| invalid(format!("line {line} is not NAME=VALUE")))
}
