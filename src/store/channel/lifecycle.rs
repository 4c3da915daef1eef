//! Creating and destroying channels.

use super::cursor::Cursor;
use super::disk::Disk;
use super::folder::{ChannelSettings, Folder};
use super::locks::{LOCKS, lock_named};
use super::{cursors, members};
use crate::fs::dir::OpenMode;
use crate::platform::clock;
use crate::protocol::message::preamble;
use crate::protocol::{ChannelName, Handle, Line, Member, MemberType, Routing, time};
use crate::store::delivery::adoption;
use crate::store::delivery::queues::EngineFiles;
use crate::store::log::zones;
use crate::{Error, Result};

/// Names the empty file that tells a destroyed channel from one that is only missing for now.
fn destroyed_mark(name: &ChannelName) -> String {
    format!("{name}.destroyed")
}

impl Disk {
    /// Builds the channel under a hidden name and renames it, so it appears whole or not at all.
    pub fn create_channel(&self, name: &ChannelName, goal: &Line, routing: Routing) -> Result<()> {
        let _lock = lock_named(self.home(), name.as_str())?;
        let channels = self.home().ensure_dir("channels")?;
        if Folder::find(self.home(), name)?.is_some() {
            let hint = format!("to change it: desk channels set {name} --goal TEXT");
            return Err(Error::refused(format!("#{name} already exists")).hint(hint));
        }

        self.home().ensure_gitignore()?;
        // An earlier channel of this name may have left records, which the new one must not
        // inherit.
        self.forget_records(name);
        channels.ensure_dir(LOCKS)?.remove(&destroyed_mark(name))?;

        let partial = format!(".creating-{name}");
        channels.remove(&partial)?;
        let dir = channels.ensure_dir(&partial)?;
        let folder = Folder {
            home: self.home().clone(),
            name: name.clone(),
            dir,
        };
        let created = write_first_files(&folder, goal, routing)
            .and_then(|()| channels.rename(&partial, name.as_str()));
        if let Err(error) = created {
            let _ = channels.remove(&partial);
            return Err(error);
        }
        channels.sync()
    }

    /// Whether a missing channel may come back, as after `git stash`. One that desk destroyed does
    /// not. `was_seen` says that the caller has seen the channel exist. Without that, the name
    /// could be a mistake, so at least its folder must be there.
    pub fn may_return(&self, name: &ChannelName, was_seen: bool) -> bool {
        let channels = self.home().channels_path();
        if channels.join(LOCKS).join(destroyed_mark(name)).exists() {
            return false;
        }
        was_seen || channels.join(name.as_str()).is_dir()
    }

    /// Forgets what is recorded about a channel outside its folder.
    fn forget_records(&self, name: &ChannelName) {
        let home = self.home();
        home.forget_rounds(name);
        home.or_report(EngineFiles::new(home.clone()).forget_waits(name, None));
    }

    /// Renames the channel before it is emptied, so it disappears whole or not at all.
    pub fn destroy_channel(&self, name: &ChannelName) -> Result<()> {
        self.open(name)?;
        if self.is_shared(name) {
            let problem = format!("#{name} is shared with other hosts, which would bring it back");
            let hint =
                format!("first stop the server, and start it with: desk serve --unshare {name}");
            return Err(Error::refused(problem).hint(hint));
        }

        let _lock = lock_named(self.home(), name.as_str())?;
        let channels = self.home().ensure_dir("channels")?;
        let hidden = format!(".destroying-{name}");
        channels.remove(&hidden)?;
        channels
            .ensure_dir(LOCKS)?
            .open_or_create(&destroyed_mark(name), OpenMode::Update)?;
        channels.rename(name.as_str(), &hidden)?;
        channels.sync()?;

        self.forget_records(name);
        // The server may be adding a file of its own just as we empty the folder, so we try twice.
        channels
            .remove(&hidden)
            .or_else(|_| channels.remove(&hidden))
    }
}

fn write_first_files(folder: &Folder, goal: &Line, routing: Routing) -> Result<()> {
    let joined = Line::lossy(&time::stamp(clock::local_time()));
    let human = Member {
        joined,
        ..Member::new(Handle::human(), MemberType::human(), None)
    };

    let preamble = preamble::root(&folder.name, goal);
    folder.dir.write("root.md", preamble.as_bytes())?;
    folder.save_settings(&ChannelSettings {
        routing,
        ..ChannelSettings::default()
    })?;
    members::save(folder, &human)?;
    cursors::start(folder, &human.handle, Cursor::default())?;
    zones::record_joining(folder, &human);
    // Mark the channel as desk's own. Otherwise the first lock would adopt it, and count the
    // messages that are there by then as already delivered.
    adoption::adopt(folder, &[])
}
