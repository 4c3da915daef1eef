//! A transaction on a channel's folder: its lock, and the appends that have yet to be synced.

use super::cursor::Cursor;
use super::disk::{Disk, Locked};
use super::{cursors, members, roster};
use crate::Result;
use crate::error::{Error, Kind};
use crate::protocol::api::wire::Conditions;
use crate::protocol::{
    Body, ChannelName, Conversation, Entry, Handle, Member, Message, MessageId, Place,
};
use crate::store::fleet::revisions::{self, Revision};
use crate::store::log::messages::{self, Written};
use crate::store::log::post_keys::{self, Admitted};
use crate::store::log::rescue;
use crate::store::log::scanner::Scanner;
use crate::store::port::{Attempt, ChannelChange, Transaction};

pub struct DiskTransaction<'a> {
    disk: &'a Disk,
    folder: Locked,
    unsynced: Vec<Written>,
}

impl<'a> DiskTransaction<'a> {
    pub fn begin(disk: &'a Disk, channel: &ChannelName) -> Result<Self> {
        Ok(Self {
            disk,
            folder: disk.lock(channel)?,
            unsynced: Vec::new(),
        })
    }

    /// Checks a post's conditions, and writes nothing.
    fn admit(
        &self,
        to: &Conversation,
        message: &Message,
        attempt: Attempt<'_>,
        conditions: &Conditions,
    ) -> Result<Admitted> {
        if !conditions.is_agreed && self.disk.is_shared(&to.channel) {
            let why = format!(
                "#{} is shared, and a key or --if-latest needs the other hosts' agreement",
                to.channel
            );
            return Err(Error::new(Kind::NoServer, why)
                .hint("start the server, then try again: desk serve --detach"));
        }
        post_keys::admit(&self.folder, to, message, attempt, conditions)
    }
}

impl Transaction for DiskTransaction<'_> {
    fn has_member(&self, handle: &Handle) -> Result<bool> {
        Ok(handle.is_human() || members::has_manifest(&self.folder, handle)?)
    }

    fn message(&self, at: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        messages::find(&self.folder, &at.file, id, Scanner::find)
    }

    fn check(
        &self,
        to: &Conversation,
        message: &Message,
        attempt: Attempt<'_>,
        conditions: &Conditions,
    ) -> Result<()> {
        self.admit(to, message, attempt, conditions)?;
        Ok(())
    }

    fn append(
        &mut self,
        to: &Conversation,
        message: &Message,
        attempt: Attempt<'_>,
        conditions: &Conditions,
    ) -> Result<MessageId> {
        // A plain post is synced at the commit, after the lock is released. A post with conditions
        // is synced at once, because its key may be marked as landed only when the message is
        // durable.
        if *conditions == Conditions::default() {
            let written = messages::append(&self.folder, &to.file, message, attempt)?;
            self.unsynced.push(written);
            return Ok(message.id.clone());
        }

        match self.admit(to, message, attempt, conditions)? {
            Admitted::Landed(id) => Ok(id),
            Admitted::New { id, after } => {
                let message = Message {
                    id,
                    ..message.clone()
                };
                let key = conditions.key.as_ref();
                post_keys::append(&self.folder, &to.file, &message, after.as_ref(), key)?;
                Ok(message.id)
            }
        }
    }

    fn edit(&mut self, at: &Conversation, id: &MessageId, body: &Body) -> Result<()> {
        let revision = Revision {
            file: at.file.clone(),
            id: id.clone(),
            is_delete: false,
        };
        revisions::note(&self.folder, revision)?;
        messages::edit(&self.folder, &at.file, id, body)
    }

    fn delete(&mut self, at: &Conversation, id: &MessageId) -> Result<()> {
        // Other hosts must keep any reply that we have not seen. So each reply gets a revision of
        // its own, and they delete just those.
        for Place { file, id } in messages::with_replies(&self.folder, &at.file, id)? {
            let revision = Revision {
                file,
                id,
                is_delete: true,
            };
            revisions::note(&self.folder, revision)?;
        }
        messages::delete(&self.folder, &at.file, id)
    }

    fn save(&mut self, change: &ChannelChange) -> Result<()> {
        let before = members::load_channel(&self.folder)?;
        roster::save(&self.folder, &before, change)
    }

    fn save_cursor(&mut self, member: &Member, cursor: &Cursor) -> Result<()> {
        cursors::start(&self.folder, &member.handle, cursor.clone())
    }

    fn commit(self: Box<Self>) -> Result<()> {
        // A rewrite cannot empty the file that it replaced, because it still has that file open. It
        // is closed by now, so this frees the space and erases any deleted text.
        self.folder.home.or_report(rescue::collect(&self.folder));

        // Syncing outside the lock lets concurrent posts share one flush.
        drop(self.folder);
        for written in self.unsynced {
            written.sync()?;
        }
        Ok(())
    }
}
