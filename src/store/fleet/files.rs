//! `state/fleet/`: a host's own records. They are outside `channels/`, so that a sandboxed agent
//! cannot forge a hop count.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::ChannelName;
use crate::store::Home;

const DIR: &str = "state/fleet";

/// Wraps any value in an object, so that its file can have a version.
#[derive(Serialize, Deserialize)]
struct Stored<T> {
    content: T,
}

impl<T: Serialize + DeserializeOwned> Versioned for Stored<T> {}

#[derive(Clone, Debug)]
pub struct FleetFiles {
    home: Home,
    folder: String,
}

impl FleetFiles {
    /// This file exists from leaving a channel until joining it again.
    pub const HAS_LEFT: &str = "left.json";

    pub fn of_home(home: &Home) -> Self {
        Self {
            home: home.clone(),
            folder: DIR.into(),
        }
    }

    pub fn of_channel(home: &Home, channel: &ChannelName) -> Self {
        Self {
            home: home.clone(),
            folder: format!("{DIR}/{channel}"),
        }
    }

    pub fn read<T: Serialize + DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(dir) = self.home.dir(&self.folder)? else {
            return Ok(None);
        };
        let stored = json::read::<Stored<T>>(&self.home, &dir, name)?;
        Ok(stored.map(|stored| stored.content))
    }

    pub fn write<T: Serialize + DeserializeOwned>(&self, name: &str, content: T) -> Result<()> {
        let dir = self.home.ensure_dir(&self.folder)?;
        json::write(&dir, name, &Stored { content })
    }

    /// Lists the JSON files whose names start with `prefix`, sorted.
    pub fn names(&self, prefix: &str) -> Result<Vec<String>> {
        let Some(dir) = self.home.dir(&self.folder)? else {
            return Ok(Vec::new());
        };
        let mut names = dir.names()?;
        names.retain(|name| name.starts_with(prefix) && name.ends_with(".json"));
        Ok(names)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        if let Some(dir) = self.home.dir(&self.folder)? {
            dir.remove(name)?;
        }
        Ok(())
    }

    /// Removes leftover temporary files. Call this only while nothing is writing in the folder.
    pub fn remove_drafts(&self) -> Result<()> {
        if let Some(dir) = self.home.dir(&self.folder)? {
            dir.remove_drafts()?;
        }
        Ok(())
    }
}
