//! Warns the author of a message that may not reach whom they meant.

use crate::protocol::message::mention;
use crate::protocol::message::mention::Mention;
use crate::protocol::{Channel, Handle, Member, Message, Routing};

/// The most members that one warning names, and the most warnings about one message's mentions.
const MAX_NAMED: usize = 5;

/// Lists the warnings about a message that addresses `recipients`. A message in a task's thread
/// (`is_on_task`) needs no recipient, since the board reads it. `is_waiting` says whether a member
/// is in `wait`, and so hears the message although nothing wakes it.
pub fn of(
    channel: &Channel,
    message: &Message,
    recipients: &[&Member],
    is_on_task: bool,
    is_waiting: impl Fn(&Member) -> bool,
) -> Vec<String> {
    let mentioned = distinct(channel.mentioned_in(&message.body));
    let mut warnings = match channel.routing {
        Routing::Direct => Vec::new(),
        _ => mention_warnings(channel, &message.body, &mentioned, recipients),
    };
    let is_heard = recipients
        .iter()
        .any(|member| member.is_wakeable() || !member.is_agent() || is_waiting(member));
    if !is_heard && !is_on_task && !mentioned.iter().any(Handle::is_human) {
        warnings.push(why_nobody_wakes(channel, recipients));
    }
    warnings
}

fn distinct(mut handles: Vec<Handle>) -> Vec<Handle> {
    handles.sort();
    handles.dedup();
    handles
}

/// Warns of mentions that may not do what their author meant.
fn mention_warnings(
    channel: &Channel,
    body: &str,
    mentioned: &[Handle],
    recipients: &[&Member],
) -> Vec<String> {
    let name = &channel.name;
    let names_member = mentioned.iter().any(|handle| is_known(channel, handle));
    let consequence = if names_member {
        String::new()
    } else {
        who_gets_it_instead(recipients)
    };
    // If the author has named a member, or has plainly tried to, any other `@word` is probably not
    // meant as a mention. Only a likely typo then gets a warning.
    let has_typo = mentioned
        .iter()
        .any(|handle| channel.nearest_handle(handle).is_some());
    let is_addressed = names_member || has_typo;

    let mut warnings = Vec::new();
    for typed in mentioned {
        if is_known(channel, typed) {
            continue;
        }
        let problem = format!("@{typed} is not a member of #{name}{consequence}");
        if let Some(meant) = channel.nearest_handle(typed) {
            warnings.push(format!("{problem}; did you mean @{meant}?"));
        } else if !is_addressed {
            warnings.push(problem);
        }
    }

    if !is_addressed {
        for handle in members_named_in_code(channel, body) {
            warnings.push(format!(
                "@{handle} stands in code or a path, and is no mention{consequence}"
            ));
        }
    }
    warnings.truncate(MAX_NAMED);
    warnings
}

fn is_known(channel: &Channel, handle: &Handle) -> bool {
    handle.is_reserved() || channel.means_everyone(handle) || channel.member(handle).is_some()
}

/// Returns the end of a warning, such as ", so this goes to @lead". With no valid mention the
/// channel's routing picks the recipients, which the author may not expect.
fn who_gets_it_instead(recipients: &[&Member]) -> String {
    let woken: Vec<Handle> = recipients
        .iter()
        .filter(|member| member.is_wakeable())
        .map(|member| member.handle.clone())
        .collect();
    match woken.len() {
        0 => String::new(),
        1..=MAX_NAMED => format!(", so this goes to {}", Handle::list(&woken)),
        count => format!(", so this goes to {count} members"),
    }
}

fn members_named_in_code(channel: &Channel, body: &str) -> Vec<Handle> {
    let mut mentions = mention::in_code(body);
    // A quote puts its mentions in code on purpose.
    mentions.retain(|mention| !is_in_quote(body, mention));
    let mut handles = distinct(mentions.into_iter().map(|mention| mention.handle).collect());
    handles.retain(|handle| channel.member(handle).is_some());
    handles
}

fn is_in_quote(body: &str, mention: &Mention) -> bool {
    let before = &body[..mention.range.start];
    let line = before.rsplit('\n').next().unwrap_or_default();
    line.starts_with('>')
}

fn why_nobody_wakes(channel: &Channel, recipients: &[&Member]) -> String {
    let mut reasons = Vec::new();
    for member in recipients.iter().take(MAX_NAMED) {
        if member.muted {
            reasons.push(format!("@{} is muted", member.handle));
        } else {
            reasons.push(format!("@{} has no session", member.handle));
        }
    }
    if !reasons.is_empty() {
        return format!("this message wakes nobody: {}", reasons.join(", "));
    }

    let Channel { name, members, .. } = channel;
    if members.iter().any(|member| member.muted) && !members.iter().any(Member::is_wakeable) {
        format!("this message wakes nobody: every session in #{name} is muted")
    } else {
        format!(
            "this message reaches nobody: it addresses no other member of #{name}; mention one, or @human for the inbox"
        )
    }
}
