//! One channel's folder, opened.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::fs::dir::{Dir, OpenMode};
use crate::fs::json::{self, Loaded, Versioned};
use crate::fs::signature::Signature;
use crate::protocol::{ChannelName, FileName, Handle, Limits, Line, Routing, nearest};
use crate::store::Home;
use crate::store::log::scanner::Scanner;
use crate::{Error, Result};

pub const SETTINGS: &str = "_channel.json";
const DAMAGE_HINT: &str = "the channel wakes nobody until you mend or remove that file";

/// How long an editor or git may take to put back a root.md that it has removed.
const SAVE_TIMEOUT: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A folder with more entries than this is crowded, and the index is used for its threads.
const CROWDED_ENTRIES: usize = 64;

/// A folder is crowded too if the file system gives the folder itself a size above this.
const CROWDED_BYTES: u64 = 16 * 1024;

/// The settings of a channel that Desk's files have no place for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelSettings {
    #[serde(skip_serializing_if = "Line::is_empty")]
    pub title: Line,
    pub routing: Routing,
    pub limits: Limits,
    /// The order in which members are shown. Any that are left out come last, in the order in which
    /// they joined.
    pub order: Vec<Handle>,
    pub muted: Vec<Handle>,
}

impl Versioned for ChannelSettings {
    const VERSION: u32 = 2;

    /// In version 1, 0 hops was the strictest limit. Now 0 means no limit, so it becomes 1.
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
    /// Returns `None` unless there is such a folder, with a root.md.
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

    /// Like [`Self::find`], but fails if there is no such channel. It waits briefly for a root.md
    /// that is being saved.
    pub fn open(home: &Home, name: &ChannelName) -> Result<Self> {
        let path = home.channels_path().join(name.as_str());
        let found = retry_during_save(&path, || Self::find(home, name))?;
        found.ok_or_else(|| no_such_channel(home, name))
    }

    /// Opens a conversation file. Returns `None` if there is none.
    pub fn scanner(&self, file: &FileName, mode: OpenMode) -> Result<Option<Scanner>> {
        let name = file.to_string();
        let scanner = match file {
            FileName::Root => {
                retry_during_save(self.dir.path(), || self.open_scanner(&name, mode))?
            }
            FileName::Thread(_) => self.open_scanner(&name, mode)?,
        };

        // A rewrite empties the file that it has replaced. If we opened that one just before the
        // rename, opening the name again gets the new file.
        if scanner.as_ref().is_some_and(|scanner| scanner.end() == 0) {
            return self.open_scanner(&name, mode);
        }
        Ok(scanner)
    }

    fn open_scanner(&self, name: &str, mode: OpenMode) -> Result<Option<Scanner>> {
        let Some(file) = self.dir.open(name, mode)? else {
            return Ok(None);
        };
        Scanner::new(file, self.dir.path_of(name)).map(Some)
    }

    pub fn read(&self, file: &FileName) -> Result<Option<Scanner>> {
        self.scanner(file, OpenMode::Read)
    }

    /// Like [`Self::read`], but a file that cannot be opened is reported, and counts as missing.
    pub fn read_or_report(&self, file: &FileName) -> Option<Scanner> {
        self.home.or_report(self.read(file))?
    }

    pub fn root(&self) -> Result<Scanner> {
        self.read(&FileName::Root)?
            .ok_or_else(|| no_such_channel(&self.home, &self.name))
    }

    /// Lists the conversation files: root.md first, then the threads in order of their parents'
    /// ids.
    pub fn files(&self) -> Result<Vec<FileName>> {
        let names = self.dir.names()?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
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
            if let Some(scanner) = self.read_or_report(&file) {
                visit(file, scanner)?;
            }
        }
        Ok(())
    }

    /// Loads the settings. A damaged file is reported and the defaults stand in, so that reading
    /// and posting go on. The defaults may lack the operator's mutes and limits, so code that wakes
    /// an agent or spends money must call [`Self::require_valid_settings`] first.
    pub fn settings(&self) -> Result<ChannelSettings> {
        let Some(bytes) = self.dir.read(SETTINGS, json::MAX_BYTES)? else {
            return Ok(ChannelSettings::default());
        };
        match json::parse(&bytes) {
            Loaded::Valid(settings) => Ok(settings),
            Loaded::Newer(version) => Err(json::newer(&self.dir, SETTINGS, version)),
            Loaded::Damaged(cause) => {
                let problem = json::damaged(&self.dir, SETTINGS, &cause);
                self.home.report(&problem.hint(DAMAGE_HINT));
                Ok(ChannelSettings::default())
            }
        }
    }

    pub fn require_valid_settings(&self) -> Result<()> {
        json::read_strictly::<ChannelSettings>(&self.dir, SETTINGS)
            .map_err(|error| error.hint(DAMAGE_HINT))?;
        Ok(())
    }

    /// Whether the channel has so many threads that opening them all would be slow.
    pub fn is_crowded(&self) -> Result<bool> {
        // Listing even the start of a large folder is slow, so its size is checked first. If the
        // size misleads, the index is just used sooner.
        let metadata = self.dir.as_file().metadata();
        if metadata.is_ok_and(|metadata| metadata.len() > CROWDED_BYTES) {
            return Ok(true);
        }
        self.dir.has_more_than(CROWDED_ENTRIES)
    }

    /// Returns a file's signature, which every write changes, or `None` if there is no file.
    pub fn signature(&self, file: &FileName) -> Option<Signature> {
        let stat = self.dir.stat(&file.to_string()).ok()??;
        Some(Signature::of(&stat))
    }

    pub fn save_settings(&self, settings: &ChannelSettings) -> Result<()> {
        json::write(&self.dir, SETTINGS, settings)
    }
}

/// Calls `find` until it finds something, for as long as a save may be under way. git and some
/// editors save a file by removing it first. So if `folder` has only just changed, a missing
/// root.md is likely to come back.
fn retry_during_save<T>(folder: &Path, find: impl Fn() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        if let Some(found) = find()? {
            return Ok(Some(found));
        }
        let Some(age) = time_since_change(folder) else {
            return Ok(None);
        };
        if age.max(started.elapsed()) >= SAVE_TIMEOUT {
            return Ok(None);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn time_since_change(path: &Path) -> Option<Duration> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok()
}

fn no_such_channel(home: &Home, name: &ChannelName) -> Error {
    let path = home.path().display();
    let hint = if name.as_str().starts_with("msg-") {
        "give the channel first, and then the message's id".to_owned()
    } else {
        format!("see desk channels list, or create it: desk channels create {name}")
    };
    let meant = nearest(name.as_str(), folder_names(home));
    Error::not_found(format!("there is no channel #{name} in {path}"))
        .hint(hint)
        .or_meant(meant.map(|name| format!("#{name}")))
}

/// The names in `channels/` that a channel could have. A failure gives none.
fn folder_names(home: &Home) -> Vec<ChannelName> {
    let Ok(Some(dir)) = home.dir("channels") else {
        return Vec::new();
    };
    let names = dir.names().unwrap_or_default();
    names.iter().filter_map(|name| name.parse().ok()).collect()
}
