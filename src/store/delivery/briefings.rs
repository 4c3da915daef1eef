//! `state/briefings/<session>.json`: what a session was last told about each of its channels.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::{ChannelName, SessionName};
use crate::store::Home;

const DIR: &str = "state/briefings";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Briefed {
    /// A hash of the goal and the role that it was given.
    pub facts: u64,
    /// The agent's conversation at the time, if its transport can tell.
    pub conversation: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Briefings {
    pub channels: BTreeMap<ChannelName, Briefed>,
}

impl Versioned for Briefings {}

impl Home {
    pub fn briefings(&self, session: &SessionName) -> Briefings {
        let dir = self.dir(DIR).ok().flatten();
        dir.and_then(|dir| json::read_cache(&dir, &format!("{session}.json")))
            .unwrap_or_default()
    }

    pub fn save_briefings(&self, session: &SessionName, briefings: &Briefings) -> Result<()> {
        json::write(
            &self.ensure_dir(DIR)?,
            &format!("{session}.json"),
            briefings,
        )
    }
}
