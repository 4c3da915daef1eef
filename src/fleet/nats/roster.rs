//! A channel's goal, rules and members, as the hosts have them in common.
//!
//! Each host keeps what the stream has said so far. Where its own files differ from that, it has a
//! change to send, and leaves that part alone until the change has come round. So the last wins.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::platform::clock;
use crate::protocol::{
    Channel, ChannelName, Handle, HostName, Limits, Line, Member, MemberType, RemoteLocation,
    Routing, time,
};
use crate::store::Storage;
use crate::store::{Disk, change_channel};
use crate::{Error, Result};

/// A member, without the session that only its own host knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedMember {
    kind: MemberType,
    seat: Option<RemoteLocation>,
    role: Option<Line>,
    functions: Option<Line>,
    supervisor: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_idle: Option<Duration>,
    muted: bool,
}

/// A change to the roster. The same type also holds the sum of all patches so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Patch {
    title: Option<Line>,
    goal: Option<Line>,
    rules: Option<(Routing, Limits)>,
    order: Option<Vec<Handle>>,
    /// The changed members, with `None` for one that has left.
    members: BTreeMap<Handle, Option<SharedMember>>,
}

/// This home's side of a comparison with the shared roster.
#[derive(Clone, Copy)]
pub struct Here<'a> {
    pub disk: &'a Disk,
    pub host: &'a HostName,
}

fn handles(channel: &Channel) -> Vec<Handle> {
    channel
        .members
        .iter()
        .map(|member| member.handle.clone())
        .collect()
}

/// Whether those that both lists have stand in the same order.
fn agree(a: &[Handle], b: &[Handle]) -> bool {
    a.iter()
        .filter(|handle| b.contains(handle))
        .eq(b.iter().filter(|handle| a.contains(handle)))
}

impl Here<'_> {
    fn card(self, member: &Member) -> SharedMember {
        let own = member.session.as_ref().map(|_| RemoteLocation {
            host: self.host.clone(),
            headless: self.disk.home().is_headless(member),
        });
        let Member {
            kind,
            away,
            role,
            functions,
            supervisor,
            max_idle,
            muted,
            ..
        } = member.clone();
        SharedMember {
            kind,
            seat: own.or(away),
            role,
            functions,
            supervisor,
            max_idle,
            muted,
        }
    }

    fn take_card(self, channel: &mut Channel, handle: &Handle, card: SharedMember) {
        if channel.member(handle).is_none() {
            let joined = Line::lossy(&time::stamp(clock::local_time()));
            channel.members.push(Member {
                joined,
                ..Member::new(handle.clone(), card.kind.clone(), None)
            });
        }
        let Some(member) = channel
            .members
            .iter_mut()
            .find(|member| member.handle == *handle)
        else {
            return;
        };
        let SharedMember {
            kind,
            seat,
            role,
            functions,
            supervisor,
            max_idle,
            muted,
        } = card;
        let is_ours = seat.as_ref().is_some_and(|seat| seat.host == *self.host);
        if let Some(session) = member.session.take_if(|_| !is_ours) {
            let taken = format!(
                "another host has taken over @{handle} in #{}, so session {session} is no longer woken",
                channel.name
            );
            self.disk.home().report(
                &Error::failed(taken).hint("give each host's members handles of their own"),
            );
        }
        *member = Member {
            kind,
            away: seat.filter(|_| !is_ours),
            role,
            functions,
            supervisor,
            max_idle,
            muted,
            ..member.clone()
        };
    }
}

impl Patch {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, later: Self) {
        self.title = later.title.or(self.title.take());
        self.goal = later.goal.or(self.goal.take());
        self.rules = later.rules.or(self.rules);
        self.order = later.order.or(self.order.take());
        self.members.extend(later.members);
        self.members.retain(|_, card| card.is_some());
    }

    /// Returns the other hosts' members and their order. They go from the channel when this host
    /// leaves.
    pub fn of_other_hosts(&self, own: &HostName) -> Self {
        let mut members = self.members.clone();
        members.retain(|_, card| {
            card.as_ref()
                .and_then(|card| card.seat.as_ref())
                .is_some_and(|seat| seat.host != *own)
        });
        Self {
            members,
            order: self.order.clone(),
            ..Self::default()
        }
    }

    /// What `channel` has changed since this.
    pub fn changes(&self, here: Here<'_>, channel: &Channel) -> Self {
        let sound = channel
            .members
            .iter()
            .filter(|member| !member.handle.is_reserved() && !member.damaged);
        let mut members: BTreeMap<_, _> = sound
            .map(|member| (member.handle.clone(), Some(here.card(member))))
            .collect();
        members.retain(|handle, card| self.members.get(handle) != Some(card));
        members.extend(
            self.members
                .keys()
                .filter(|handle| channel.member(handle).is_none())
                .map(|handle| (handle.clone(), None)),
        );
        let rules = (channel.routing, channel.limits);
        let order = handles(channel);
        let is_told = |known: &Vec<Handle>| {
            agree(known, &order) && order.iter().all(|handle| known.contains(handle))
        };
        Self {
            title: Some(channel.title.clone())
                .filter(|it| self.title.clone().unwrap_or_default() != *it),
            goal: Some(channel.goal.clone()).filter(|goal| self.goal.as_ref() != Some(goal)),
            rules: Some(rules).filter(|rules| self.rules != Some(*rules)),
            order: (!self.order.as_ref().is_some_and(is_told)).then_some(order),
            members,
        }
    }

    /// Writes `patch` to the channel, but for what has changed here since `self`. Where the stream has
    /// said nothing yet, only a session of our own counts as such a change.
    pub fn apply(&self, here: Here<'_>, name: &ChannelName, patch: &Self) -> Result<()> {
        let disk = here.disk;
        let channel = here.disk.channel(name)?;
        let own = self.changes(here, &channel);
        if let Some(goal) = patch
            .goal
            .as_ref()
            .filter(|goal| **goal != channel.goal && (own.goal.is_none() || self.goal.is_none()))
        {
            change_channel(disk, name, |change| {
                change.channel.goal = goal.clone();
                Ok(())
            })?;
        }
        if let Some(title) = patch
            .title
            .as_ref()
            .filter(|it| **it != channel.title && own.title.is_none())
        {
            change_channel(disk, name, |change| {
                change.channel.title = title.clone();
                Ok(())
            })?;
        }
        if let Some(rules) = patch
            .rules
            .filter(|_| own.rules.is_none() || self.rules.is_none())
        {
            change_channel(disk, name, |change| {
                (change.channel.routing, change.channel.limits) = rules;
                Ok(())
            })?;
        }
        change_channel(disk, name, |roster| {
            let channel = &mut roster.channel;
            let own = self.changes(here, channel);
            let is_reordered = self
                .order
                .as_ref()
                .is_some_and(|known| !agree(known, &handles(channel)));
            for (handle, card) in patch
                .members
                .iter()
                .filter(|(handle, _)| !handle.is_reserved())
            {
                let counts = self.members.contains_key(handle)
                    || channel
                        .member(handle)
                        .is_some_and(|member| member.session.is_some());
                match card.clone() {
                    _ if counts && own.members.contains_key(handle) => {}
                    Some(card) => here.take_card(channel, handle, card),
                    None => channel.members.retain(|member| member.handle != *handle),
                }
            }
            if let Some(order) = patch.order.as_ref().filter(|_| !is_reordered) {
                channel.members.sort_by_key(|member| {
                    order
                        .iter()
                        .position(|handle| *handle == member.handle)
                        .unwrap_or(usize::MAX)
                });
            }
            Ok(())
        })
    }
}
