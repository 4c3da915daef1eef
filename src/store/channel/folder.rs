//! One channel's folder, opened.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::fs::dir::{Dir, OpenMode};
use crate::fs::json::Loaded;
use crate::fs::json::{self, Versioned};
use crate::fs::signature::Signature;
use crate::protocol::Line;
use crate::protocol::{ChannelName, FileName, Handle, Limits, Routing};
use crate::store::Home;
use crate::store::log::scanner::Scanner;
use crate::{Error, Result};

pub const SETTINGS: &str = "_channel.json";
const DAMAGE_HINT: &str = "the channel wakes nobody until you mend or remove that file";
const SAVE_PATIENCE: Duration = Duration::from_millis(500);
const MAX_PLAIN_ENTRIES: usize = 64;
const MAX_PLAIN_BYTES: u64 = 16 * 1024;

/// What we know of a channel that Desk's files have no place for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelSettings {
    #[serde(skip_serializing_if = "Line::is_empty")]
    pub title: Line,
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
        let Some(channels) = home.dir("channels")? else {
            return Ok(None);
        };
        match channels.dir(name.as_str())? {
            Some(dir) if dir.has("root.md")? => Ok(Some(Self {
                home: home.clone(),
                name: name.clone(),
                dir,
            })),
            _ => Ok(None),
        }
    }

    pub fn open(home: &Home, name: &ChannelName) -> Result<Self> {
        let path = home.channels_path().join(name.as_str());
        patiently(&path, || Self::find(home, name))?.ok_or_else(|| no_such_channel(home, name))
    }

    pub fn scanner(&self, file: &FileName, access: OpenMode) -> Result<Option<Scanner>> {
        let name = file.to_string();
        let open = || {
            let opened = self.dir.open(&name, access)?;
            opened
                .map(|opened| Scanner::new(opened, self.dir.path_of(&name)))
                .transpose()
        };
        match if *file == FileName::Root {
            patiently(self.dir.path(), open)?
        } else {
            open()?
        } {
            // We may have opened a file just as a rewrite replaced it and emptied it.
            Some(empty) if empty.end() == 0 => open(),
            found => Ok(found),
        }
    }

    pub fn read(&self, file: &FileName) -> Result<Option<Scanner>> {
        self.scanner(file, OpenMode::Read)
    }

    pub fn root(&self) -> Result<Scanner> {
        self.read(&FileName::Root)?
            .ok_or_else(|| no_such_channel(&self.home, &self.name))
    }

    /// Lists the conversation files: root.md first, then the threads in order of their parents'
    /// ids.
    pub fn files(&self) -> Result<Vec<FileName>> {
        Ok(self
            .dir
            .names()?
            .iter()
            .filter_map(|name| name.parse().ok())
            .collect())
    }

    /// Visits every conversation file. One that cannot be read is reported and passed over.
    pub fn each_file(&self, visit: impl FnMut(FileName, Scanner) -> Result<()>) -> Result<()> {
        self.each_of(self.files()?, visit)
    }

    /// Like [`Self::each_file`], for some of the files.
    pub fn each_of(
        &self,
        files: impl IntoIterator<Item = FileName>,
        mut visit: impl FnMut(FileName, Scanner) -> Result<()>,
    ) -> Result<()> {
        for file in files {
            if let Some(scanner) = self.home.or_report(self.read(&file)).flatten() {
                visit(file, scanner)?;
            }
        }
        Ok(())
    }

    /// The defaults stand in for a damaged file, so that reading and posting go on. Whatever wakes
    /// or spends must ask for [`Self::sound_settings`] first.
    pub fn settings(&self) -> Result<ChannelSettings> {
        match self
            .dir
            .read(SETTINGS, json::MAX_BYTES)?
            .as_deref()
            .map(json::parse)
        {
            None => Ok(ChannelSettings::default()),
            Some(Loaded::Sound(settings)) => Ok(settings),
            Some(Loaded::Newer(version)) => Err(json::newer(&self.dir, SETTINGS, version)),
            Some(Loaded::Damaged(cause)) => {
                self.home
                    .report(&json::damaged(&self.dir, SETTINGS, &cause).hint(DAMAGE_HINT));
                Ok(ChannelSettings::default())
            }
        }
    }

    pub fn sound_settings(&self) -> Result<()> {
        let settings = json::read_strictly::<ChannelSettings>(&self.dir, SETTINGS);
        settings.map(drop).map_err(|error| error.hint(DAMAGE_HINT))
    }

    /// Whether it has so many threads that opening them all would be felt.
    pub fn is_crowded(&self) -> Result<bool> {
        // Listing even the start of a large folder is slow. If the size misleads, the index is just used sooner.
        let is_large = self
            .dir
            .as_file()
            .metadata()
            .is_ok_and(|it| it.len() > MAX_PLAIN_BYTES);
        Ok(is_large || self.dir.has_more_than(MAX_PLAIN_ENTRIES)?)
    }

    /// A hash of what the system says of a file. Every write changes it. `None` if there is no file.
    pub fn signature(&self, file: &FileName) -> Option<Signature> {
        self.dir
            .stat(&file.to_string())
            .ok()?
            .map(|stat| Signature::of(&stat))
    }

    pub fn save_settings(&self, settings: &ChannelSettings) -> Result<()> {
        json::write(&self.dir, SETTINGS, settings)
    }
}

/// git and some editors save a file by removing it first. So a root.md that is missing from a folder
/// that has only just changed is waited for.
fn patiently<T>(folder: &Path, look: impl Fn() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let age = || folder.metadata().ok()?.modified().ok()?.elapsed().ok();
        match look()? {
            None if age().is_some_and(|age| age.max(started.elapsed()) < SAVE_PATIENCE) => {
                std::thread::sleep(Duration::from_millis(1));
            }
            found => return Ok(found),
        }
    }
}

fn no_such_channel(home: &Home, name: &ChannelName) -> Error {
    Error::not_found(format!(
        "there is no channel #{name} in {}",
        home.path().display()
    ))
    .hint(format!(
        "see desk channels list, or create it: desk channels create {name}"
    ))
}
