//! One channel's folder, opened.

use serde::{Deserialize, Serialize};

use crate::fs::dir::{Dir, OpenMode};
use crate::fs::json::{self, Versioned};
use crate::protocol::{ChannelName, FileName, Handle, Limits, Routing};
use crate::store::Home;
use crate::store::log::scanner::Scanner;
use crate::{Error, Result};

const SETTINGS: &str = "_channel.json";

/// What we know of a channel that Desk's files have no place for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelSettings {
    pub routing: Routing,
    pub limits: Limits,
    /// Members that are not listed follow, in the order in which they joined.
    pub order: Vec<Handle>,
    pub muted: Vec<Handle>,
}

impl Versioned for ChannelSettings {
    const VERSION: u32 = 2;

    /// In version 1, 0 hops was the strictest limit. Now it is none, so the strictest is kept.
    fn upgrade(mut self, version: u32) -> Self {
        if version == 1 {
            self.limits.max_hops = self.limits.max_hops.max(1);
        }
        self
    }
}

#[derive(Debug)]
pub struct Folder {
    pub home: Home,
    pub name: ChannelName,
    pub dir: Dir,
}

impl Folder {
    /// `None` unless there is such a folder, with a root.md.
    pub fn find(home: &Home, name: &ChannelName) -> Result<Option<Self>> {
        let Some(channels) = home.dir("channels")? else { return Ok(None) };
        match channels.dir(name.as_str())? {
            Some(dir) if dir.has("root.md")? => {
                Ok(Some(Self { home: home.clone(), name: name.clone(), dir }))
            }
            _ => Ok(None),
        }
    }

    pub fn open(home: &Home, name: &ChannelName) -> Result<Self> {
        Self::find(home, name)?.ok_or_else(|| no_such_channel(home, name))
    }

    pub fn scanner(&self, file: &FileName, access: OpenMode) -> Result<Option<Scanner>> {
        let name = file.to_string();
        let opened = self.dir.open(&name, access)?;
        opened.map(|opened| Scanner::new(opened, self.dir.path_of(&name))).transpose()
    }

    pub fn read(&self, file: &FileName) -> Result<Option<Scanner>> {
        self.scanner(file, OpenMode::Read)
    }

    pub fn root(&self) -> Result<Scanner> {
        self.read(&FileName::Root)?.ok_or_else(|| no_such_channel(&self.home, &self.name))
    }

    /// Lists the conversation files: root.md first, then the threads in order of their parents'
    /// ids.
    pub fn files(&self) -> Result<Vec<FileName>> {
        Ok(self.dir.names()?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Visits every conversation file. One that cannot be read is reported and passed over.
    pub fn each_file(&self, mut visit: impl FnMut(FileName, Scanner) -> Result<()>) -> Result<()> {
        for file in self.files()? {
            if let Some(scanner) = self.home.or_report(self.read(&file)).flatten() {
                visit(file, scanner)?;
            }
        }
        Ok(())
    }

    pub fn settings(&self) -> Result<ChannelSettings> {
        Ok(json::read(&self.home, &self.dir, SETTINGS)?.unwrap_or_default())
    }

    pub fn save_settings(&self, settings: &ChannelSettings) -> Result<()> {
        json::write(&self.dir, SETTINGS, settings)
    }
}

fn no_such_channel(home: &Home, name: &ChannelName) -> Error {
    Error::not_found(format!("there is no channel #{name} in {}", home.path().display()))
        .hint(format!("see desk channels list, or create it: desk channels create {name}"))
}
