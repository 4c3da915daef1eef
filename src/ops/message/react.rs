//! Reactions, stars and saved views.

use jiff::Timestamp;

use super::lookup;
use crate::ops::identity;
use crate::protocol::marks::{Address, Reaction, ReactionKind, Star, View, ViewFilter};
use crate::protocol::wire::Target;
use crate::protocol::{Author, Conversation, Entry, Handle, Line};
use crate::store::{Disk, Home, Store};
use crate::{Error, Result};

fn address(disk: &Disk, Target { channel, thread, id, .. }: &Target) -> Result<Address> {
    Ok((&lookup::message(disk, &Conversation::new(channel, thread.clone()), id)?).into())
}

/// Desk leaves the operator's name out.
pub fn reactor(reaction: &Reaction) -> Author {
    reaction.author.clone().unwrap_or_else(|| (&Handle::human()).into())
}

/// Adds or removes one, and returns all that the message has now. With no kind it only looks.
pub fn react(
    disk: &Disk,
    target: &Target,
    kind: Option<ReactionKind>,
    is_on: bool,
) -> Result<Vec<Reaction>> {
    let (address, home) = (address(disk, target)?, disk.home());
    if let Some(kind) = kind {
        let me =
            identity::resolve(&disk.channel(&target.channel)?, &target.identity)?.handle.clone();
        let new = Reaction {
            address: address.clone(),
            kind,
            author: Some((&me).into()),
            created_at: Timestamp::now(),
        };
        let is_it =
            |old: &Reaction| (&old.address, old.kind) == (&address, kind) && reactor(old).is(&me);
        home.replace_mark(is_it, is_on.then_some(&new))?;
    }
    Ok(home
        .marks::<Reaction>()?
        .into_iter()
        .filter(|reaction| reaction.address == address)
        .collect())
}

/// A note or tag that is not given stays as it was.
pub fn star(
    disk: &Disk,
    target: &Target,
    note: Option<Line>,
    tag: Option<Line>,
    is_on: bool,
) -> Result<Star> {
    let (address, home) = (address(disk, target)?, disk.home());
    let is_it = |star: &Star| star.address == address;
    let (old_note, old_tag) =
        home.marks()?.into_iter().find(is_it).map_or((None, None), |old| (old.note, old.tag));
    let text = |new: Option<Line>, old| {
        new.map(|line| line.to_string()).or(old).filter(|text: &String| !text.is_empty())
    };
    let new = Star {
        address: address.clone(),
        note: text(note, old_note),
        tag: text(tag, old_tag),
        saved_at: Timestamp::now(),
    };
    home.replace_mark(is_it, is_on.then_some(&new)).map(|_| new)
}

/// Those whose message is still there.
pub fn stars(disk: &Disk) -> Result<Vec<(Star, Entry)>> {
    let with_entry = |star: Star| {
        let entry = disk.message(&star.address.conversation, &star.address.id).ok()??;
        Some((star, entry))
    };
    Ok(disk.home().marks()?.into_iter().filter_map(with_entry).collect())
}

fn is_named(view: &View, name: &Line) -> bool {
    view.name.as_str().to_lowercase() == name.as_str().to_lowercase()
}

fn no_such_view(name: &Line) -> Error {
    Error::not_found(format!("there is no view \"{name}\"")).hint("see desk channels views")
}

pub fn view(home: &Home, name: &Line) -> Result<View> {
    home.marks()?.into_iter().find(|view| is_named(view, name)).ok_or_else(|| no_such_view(name))
}

pub fn save_view(home: &Home, name: Line, filter: ViewFilter) -> Result<View> {
    if name.is_empty() {
        return Err(Error::usage("a view needs a name"));
    }
    let view = View { name, filter, created_at: Timestamp::now() };
    home.replace_mark(|old| is_named(old, &view.name), Some(&view)).map(|_| view)
}

pub fn remove_view(home: &Home, name: &Line) -> Result<View> {
    let view = view(home, name)?;
    home.replace_mark(|old| is_named(old, name), None).map(|_| view)
}
