//! What the author of a message should know about whom it reaches.

use crate::protocol::message::mention;
use crate::protocol::message::mention::Mention;
use crate::protocol::{Channel, Handle, Member, Message, Routing};

const MAX_NAMED: usize = 5;

/// `recipients` are the members that the message addresses. In a task's thread, the board reads it.
pub fn of(
    channel: &Channel,
    message: &Message,
    recipients: &[&Member],
    is_on_task: bool,
) -> Vec<String> {
    let mentioned = distinct(mention::find(&message.body));
    let mut warnings = match channel.routing {
        Routing::Direct => Vec::new(),
        _ => doubts(channel, &message.body, &mentioned, recipients),
    };
    let is_heard = recipients
        .iter()
        .any(|member| member.is_wakeable() || !member.is_agent());
    if !is_heard && !is_on_task && !mentioned.iter().any(Handle::is_human) {
        warnings.push(unheard(channel, recipients));
    }
    warnings
}

fn distinct(mentions: Vec<mention::Mention>) -> Vec<Handle> {
    let mut handles: Vec<Handle> = mentions.into_iter().map(|mention| mention.handle).collect();
    handles.sort();
    handles.dedup();
    handles
}

/// Tells of mentions that may not do what their author meant.
fn doubts(
    channel: &Channel,
    body: &str,
    mentioned: &[Handle],
    recipients: &[&Member],
) -> Vec<String> {
    let name = &channel.name;
    let is_known = |handle: &Handle| {
        handle.is_reserved() || channel.means_everyone(handle) || channel.member(handle).is_some()
    };
    // With no mention that counts, the routing decides, which the author may not expect.
    let instead = || {
        let woken = recipients.iter().filter(|member| member.is_wakeable());
        let woken: Vec<Handle> = woken.map(|member| member.handle.clone()).collect();
        match woken.len() {
            0 => String::new(),
            1..=MAX_NAMED => format!(", so this goes to {}", Handle::list(&woken)),
            count => format!(", so this goes to {count} agents"),
        }
    };
    let is_addressed = mentioned
        .iter()
        .any(|it| is_known(it) || nearest(channel, it).is_some());
    let mut warnings = Vec::new();
    for typed in mentioned.iter().filter(|handle| !is_known(handle)) {
        if let Some(member) = nearest(channel, typed) {
            warnings.push(format!(
                "@{typed} is not a member of #{name}; did you mean @{member}?"
            ));
        } else if !is_addressed {
            warnings.push(format!("@{typed} is not a member of #{name}{}", instead()));
        }
    }
    if !is_addressed {
        // A quote puts its mentions in code on purpose.
        let is_quoted = |it: &Mention| {
            body[..it.range.start]
                .rsplit('\n')
                .next()
                .is_some_and(|line| line.starts_with('>'))
        };
        let hidden = distinct(
            mention::in_code(body)
                .into_iter()
                .filter(|it| !is_quoted(it))
                .collect(),
        );
        for handle in hidden
            .iter()
            .filter(|handle| channel.member(handle).is_some())
        {
            warnings.push(format!(
                "@{handle} stands in code and is no mention{}",
                instead()
            ));
        }
    }
    warnings.truncate(MAX_NAMED);
    warnings
}

/// The member's handle that a mention seems to be a typo of.
fn nearest<'a>(channel: &'a Channel, stranger: &Handle) -> Option<&'a Handle> {
    let typed = stranger.lowercase();
    let allowed = if typed.as_str().len() < 6 { 1 } else { 2 };
    let distance = |h: &Handle| strsim::osa_distance(typed.as_str(), h.lowercase().as_str());
    let handles = channel.members.iter().map(|member| &member.handle);
    handles
        .min_by_key(|handle| distance(handle))
        .filter(|handle| distance(handle) <= allowed)
}

fn unheard(channel: &Channel, recipients: &[&Member]) -> String {
    let Channel { name, members, .. } = channel;
    let why = |member: &&Member| {
        format!(
            "@{} {}",
            member.handle,
            if member.muted {
                "is muted"
            } else {
                "has no session"
            }
        )
    };
    let reasons: Vec<String> = recipients.iter().take(MAX_NAMED).map(why).collect();
    if !reasons.is_empty() {
        format!("this message wakes nobody: {}", reasons.join(", "))
    } else if members.iter().any(|m| m.muted) && members.iter().all(|m| !m.is_wakeable()) {
        format!("this message wakes nobody: every session in #{name} is muted")
    } else {
        format!("this message reaches nobody: it addresses no other member of #{name}")
    }
}
