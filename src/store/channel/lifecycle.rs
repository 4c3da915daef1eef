//! Creating and destroying channels.

use super::cursor::Cursor;
use super::disk::{Disk, LOCKS, lock_name};
use super::folder::{ChannelSettings, Folder};
use super::{cursors, members};
use crate::fs::dir::OpenMode;
use crate::platform::clock;
use crate::protocol::message::preamble;
use crate::protocol::{ChannelName, Handle, Line, Member, MemberType, Routing, time};
use crate::store::delivery::adoption;
use crate::store::delivery::queues::EngineFiles;
use crate::store::log::zones;
use crate::{Error, Result};

/// The name of the empty file that tells a destroyed channel from one that is away.
fn destroyed_mark(name: &ChannelName) -> String {
    format!("{name}.destroyed")
}

impl Disk {
    /// The channel appears whole or not at all.
    pub fn create_channel(&self, name: &ChannelName, goal: &Line, routing: Routing) -> Result<()> {
        let _lock = lock_name(self.home(), name.as_str())?;
        let channels = self.home().ensure_dir("channels")?;
        if Folder::find(self.home(), name)?.is_some() {
            return Err(
                Error::refused(format!("#{name} already exists")).hint(format!(
                    "to change it: desk channels set {name} --goal TEXT"
                )),
            );
        }
        self.home().ensure_gitignore()?;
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
        let created =
            fill(&folder, goal, routing).and_then(|()| channels.rename(&partial, name.as_str()));
        if created.is_err() {
            let _ = channels.remove(&partial);
        }
        created.and_then(|()| channels.sync())
    }

    /// Whether a channel that is missing may come back, as after `git stash`. One that the caller
    /// has never seen must have left its folder.
    pub fn may_return(&self, name: &ChannelName, was_seen: bool) -> bool {
        let channels = self.home().channels_path();
        !channels.join(LOCKS).join(destroyed_mark(name)).exists()
            && (was_seen || channels.join(name.as_str()).is_dir())
    }

    fn forget_records(&self, name: &ChannelName) {
        self.home().forget_rounds(name);
        self.home()
            .or_report(EngineFiles::new(self.home().clone()).forget_waits(name, None));
    }

    pub fn destroy_channel(&self, name: &ChannelName) -> Result<()> {
        self.open(name)?;
        if self.is_shared(name) {
            return Err(Error::refused(format!(
                "#{name} is shared with other hosts, which would bring it back"
            ))
            .hint(format!(
                "first stop the server, and start it with: desk serve --unshare {name}"
            )));
        }
        let _lock = lock_name(self.home(), name.as_str())?;
        let channels = self.home().ensure_dir("channels")?;
        let doomed = format!(".destroying-{name}");
        channels.remove(&doomed)?;
        channels
            .ensure_dir(LOCKS)?
            .open_or_create(&destroyed_mark(name), OpenMode::Update)?;
        channels.rename(name.as_str(), &doomed)?;
        channels.sync()?;
        self.forget_records(name);
        // The server may be adding a file of its own just as we empty the folder.
        channels
            .remove(&doomed)
            .or_else(|_| channels.remove(&doomed))
    }
}

fn fill(folder: &Folder, goal: &Line, routing: Routing) -> Result<()> {
    let joined = Line::lossy(&time::stamp(clock::local_time()));
    let human = Member {
        joined,
        ..Member::new(Handle::human(), MemberType::human(), None)
    };
    folder
        .dir
        .write("root.md", preamble::root(&folder.name, goal).as_bytes())?;
    folder.save_settings(&ChannelSettings {
        routing,
        ..ChannelSettings::default()
    })?;
    members::save(folder, &human)?;
    cursors::start(folder, &human.handle, Cursor::default())?;
    zones::note_joining(folder, &human);
    adoption::adopt(folder, &[])
}
