//! A channel's goal, rules and members, as the hosts have them in common.
//!
//! Each host keeps the sum of the patches in the stream. Where its own files differ from that sum,
//! it has a change to send. It ignores other hosts' patches to that part until it has received its
//! own change back. So the last change in the stream wins on every host.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::platform::clock;
use crate::protocol::{
    Channel, ChannelName, Handle, HostName, Limits, Line, Member, MemberType, RemoteLocation,
    Routing, time,
};
use crate::store::{Disk, Storage, change_channel};
use crate::{Error, Result};

/// A member, without the session that only its own host knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedMember {
    kind: MemberType,
    /// The host of the member's session, if it has one.
    #[serde(rename = "seat")]
    location: Option<RemoteLocation>,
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
pub struct RosterPatch {
    title: Option<Line>,
    goal: Option<Line>,
    rules: Option<(Routing, Limits)>,
    order: Option<Vec<Handle>>,
    /// The changed members, with `None` for one that has left.
    members: BTreeMap<Handle, Option<SharedMember>>,
}

/// This host's name, and its files.
#[derive(Clone, Copy)]
pub struct LocalHost<'a> {
    pub disk: &'a Disk,
    pub name: &'a HostName,
}

fn handles(channel: &Channel) -> Vec<Handle> {
    channel
        .members
        .iter()
        .map(|member| member.handle.clone())
        .collect()
}

/// Whether the handles that both lists have stand in the same order.
fn is_same_order(first: &[Handle], second: &[Handle]) -> bool {
    let common_in_first = first.iter().filter(|handle| second.contains(handle));
    let common_in_second = second.iter().filter(|handle| first.contains(handle));
    common_in_first.eq(common_in_second)
}

/// Members that `order` does not name go last.
fn sort_members(channel: &mut Channel, order: &[Handle]) {
    channel.members.sort_by_key(|member| {
        let position = order.iter().position(|handle| *handle == member.handle);
        position.unwrap_or(usize::MAX)
    });
}

impl LocalHost<'_> {
    /// Describes a member for the other hosts.
    fn share(self, member: &Member) -> SharedMember {
        let location = if member.session.is_some() {
            Some(RemoteLocation {
                host: self.name.clone(),
                headless: self.disk.home().is_headless(member),
            })
        } else {
            member.away.clone()
        };
        SharedMember {
            kind: member.kind.clone(),
            location,
            role: member.role.clone(),
            functions: member.functions.clone(),
            supervisor: member.supervisor,
            max_idle: member.max_idle,
            muted: member.muted,
        }
    }

    /// Adds or updates a member, as another host has described it. If the member had a session here
    /// and is no longer this host's, it loses that session, and the operator is told.
    fn update_member(self, channel: &mut Channel, handle: &Handle, shared: SharedMember) {
        if channel.member(handle).is_none() {
            let joined = Line::lossy(&time::stamp(clock::local_time()));
            channel.members.push(Member {
                joined,
                ..Member::new(handle.clone(), shared.kind.clone(), None)
            });
        }
        let Some(member) = channel
            .members
            .iter_mut()
            .find(|member| member.handle == *handle)
        else {
            return;
        };

        member.kind = shared.kind;
        member.role = shared.role;
        member.functions = shared.functions;
        member.supervisor = shared.supervisor;
        member.max_idle = shared.max_idle;
        member.muted = shared.muted;

        let is_ours = shared
            .location
            .as_ref()
            .is_some_and(|location| location.host == *self.name);
        if is_ours {
            member.away = None;
            return;
        }
        member.away = shared.location;
        if let Some(session) = member.session.take() {
            let problem = format!(
                "another host has taken over @{handle} in #{}, so session {session} is no longer woken",
                channel.name
            );
            let error =
                Error::failed(problem).hint("give each host's members handles of their own");
            self.disk.home().report(&error);
        }
    }
}

impl RosterPatch {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds a later patch to this sum of patches.
    pub fn add(&mut self, later: Self) {
        self.title = later.title.or(self.title.take());
        self.goal = later.goal.or(self.goal.take());
        self.rules = later.rules.or(self.rules);
        self.order = later.order.or(self.order.take());
        self.members.extend(later.members);
        // `None` marks a member that has left, and the sum lists only those that remain.
        self.members.retain(|_, member| member.is_some());
    }

    /// Returns a patch with only the other hosts' members and the order. Those members are removed
    /// from the channel when this host leaves it, and this patch brings them back.
    pub fn of_other_hosts(&self, own: &HostName) -> Self {
        let mut members = self.members.clone();
        members.retain(|_, member| {
            let location = member.as_ref().and_then(|member| member.location.as_ref());
            location.is_some_and(|location| location.host != *own)
        });
        Self {
            members,
            order: self.order.clone(),
            ..Self::default()
        }
    }

    /// Returns how this host's `channel` differs from this sum of patches.
    pub fn changes(&self, local: LocalHost<'_>, channel: &Channel) -> Self {
        let mut changes = Self {
            members: self.changed_members(local, channel),
            ..Self::default()
        };
        if channel.title != self.title.clone().unwrap_or_default() {
            changes.title = Some(channel.title.clone());
        }
        if self.goal.as_ref() != Some(&channel.goal) {
            changes.goal = Some(channel.goal.clone());
        }

        let rules = (channel.routing, channel.limits);
        if self.rules != Some(rules) {
            changes.rules = Some(rules);
        }

        let order = handles(channel);
        let is_order_known = self.order.as_ref().is_some_and(|known| {
            is_same_order(known, &order) && order.iter().all(|handle| known.contains(handle))
        });
        if !is_order_known {
            changes.order = Some(order);
        }
        changes
    }

    fn changed_members(
        &self,
        local: LocalHost<'_>,
        channel: &Channel,
    ) -> BTreeMap<Handle, Option<SharedMember>> {
        let mut changed = BTreeMap::new();
        for member in &channel.members {
            if member.handle.is_reserved() || member.damaged {
                continue;
            }
            let shared = Some(local.share(member));
            if self.members.get(&member.handle) != Some(&shared) {
                changed.insert(member.handle.clone(), shared);
            }
        }
        for handle in self.members.keys() {
            if channel.member(handle).is_none() {
                changed.insert(handle.clone(), None);
            }
        }
        changed
    }

    /// Writes another host's `patch` to the channel, except for the parts that this host has
    /// changed since this sum of patches.
    pub fn apply(&self, local: LocalHost<'_>, name: &ChannelName, patch: &Self) -> Result<()> {
        self.apply_settings(local, name, patch)?;
        change_channel(local.disk, name, |change| {
            self.apply_members(local, &mut change.channel, patch);
            Ok(())
        })
    }

    fn apply_settings(&self, local: LocalHost<'_>, name: &ChannelName, patch: &Self) -> Result<()> {
        let channel = local.disk.channel(name)?;
        let unsent = self.changes(local, &channel);
        // A setting that differs from the sum is a local change, which the patch must not undo. But
        // if the stream has had no goal or rules yet, ours are only what this host began with, and
        // the stream's first ones replace them.
        let keeps_own_goal = unsent.goal.is_some() && self.goal.is_some();
        let keeps_own_rules = unsent.rules.is_some() && self.rules.is_some();
        let keeps_own_title = unsent.title.is_some();

        if let Some(goal) = &patch.goal
            && *goal != channel.goal
            && !keeps_own_goal
        {
            change_channel(local.disk, name, |change| {
                change.channel.goal = goal.clone();
                Ok(())
            })?;
        }
        if let Some(title) = &patch.title
            && *title != channel.title
            && !keeps_own_title
        {
            change_channel(local.disk, name, |change| {
                change.channel.title = title.clone();
                Ok(())
            })?;
        }
        if let Some((routing, limits)) = patch.rules
            && !keeps_own_rules
        {
            change_channel(local.disk, name, |change| {
                change.channel.routing = routing;
                change.channel.limits = limits;
                Ok(())
            })?;
        }
        Ok(())
    }

    fn apply_members(&self, local: LocalHost<'_>, channel: &mut Channel, patch: &Self) {
        let unsent = self.changed_members(local, channel);
        let keeps_own_order = self
            .order
            .as_ref()
            .is_some_and(|known| !is_same_order(known, &handles(channel)));

        for (handle, shared) in &patch.members {
            // A member with an unsent local change keeps it. But if the stream has never named the
            // member, two hosts have each added that handle, and ours wins only if it has a
            // session.
            let has_session = channel
                .member(handle)
                .is_some_and(|member| member.session.is_some());
            let keeps_own_member =
                unsent.contains_key(handle) && (self.members.contains_key(handle) || has_session);
            if handle.is_reserved() || keeps_own_member {
                continue;
            }
            match shared {
                Some(shared) => local.update_member(channel, handle, shared.clone()),
                None => channel.members.retain(|member| member.handle != *handle),
            }
        }

        if let Some(order) = &patch.order
            && !keeps_own_order
        {
            sort_members(channel, order);
        }
    }
}
