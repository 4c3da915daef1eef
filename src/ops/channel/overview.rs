//! A channel as a list of channels shows it to one member.

use crate::Result;
use crate::ops::identity;
use crate::protocol::wire::Identity;
use crate::protocol::{Channel, ChannelName, Conversation, FileName, Handle, Message, mention};
use crate::store::{Disk, Spot, Store};

/// How many of each file's newest messages are looked at.
const RECENT: usize = 20;

#[derive(Clone, Debug)]
pub struct ChannelOverview {
    pub channel: Channel,
    pub last: Option<Message>,
    pub unread: Vec<FileName>,
    /// A recent unread message mentions the member.
    pub calls: bool,
    /// Ta has made it or joined it, and the member has never looked.
    pub is_from_ta: bool,
}

pub fn of(disk: &Disk, name: &ChannelName, identity: &Identity) -> Result<ChannelOverview> {
    let channel = disk.channel(name)?;
    let recent =
        disk.excerpt(&Conversation::root(name), &Spot::End, 1)?.unwrap_or_default().entries;
    let (mut unread, mut calls, mut is_from_ta) = (Vec::new(), false, false);
    if let Ok(me) = identity::resolve(&channel, identity) {
        is_from_ta = channel.member(&Handle::ta()).is_some()
            && disk.cursor(name, me)?.last_read(&FileName::Root).is_none();
        disk.recent_unread(name, me, RECENT, |file, message| {
            calls = calls || mention::names(&message.body, &me.handle);
            unread.extend((unread.last() != Some(file)).then(|| file.clone()));
        })?;
    }
    let last = recent.into_iter().next_back().map(|entry| entry.message);
    Ok(ChannelOverview { channel, last, unread, calls, is_from_ta })
}
