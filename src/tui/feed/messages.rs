//! Renders one message of a feed, with the divider above it and the footer below it.

use jiff::civil::DateTime;
use ratatui::text::Line;

use super::{Feed, UnreadDivider};
use crate::platform::clock;
use crate::protocol::message::marks::ReactionKind;
use crate::protocol::{Entry, FileName, text};
use crate::tui::lines::{Lines, span};
use crate::tui::render::RenderContext;
use crate::tui::style::{ACCENT, BAD, DECORATION, DIM, WARN};

/// An author's messages share one header while they are no further apart than this.
const GROUP_GAP_SECONDS: i64 = 5 * 60;

/// After a longer gap than this, a divider gives the date and time.
const TIMESTAMP_GAP_SECONDS: i64 = 30 * 60;

impl Feed {
    pub(super) fn render_message(&self, cx: RenderContext<'_>, index: usize) -> Lines {
        let entry = &self.excerpt.entries[index];
        let previous = self.excerpt.entries[..index].last();
        let divider = self.divider(cx, previous, entry);
        let starts_group =
            divider.is_some() || !previous.is_some_and(|previous| is_same_group(previous, entry));

        let mut lines = Vec::new();
        if starts_group && previous.is_some() {
            lines.push(Line::default().style(DECORATION));
        }
        lines.extend(divider);

        let body = cx.markdown(Some(&entry.conversation.channel), &entry.message.body, None);
        if entry.message.author.is_desk() {
            lines.extend(body.into_iter().map(|line| line.patch_style(DIM.italic())));
        } else {
            if starts_group {
                lines.push(header(cx, entry));
            }
            lines.extend(body);
        }
        lines.extend(self.footer(cx, entry));
        lines
    }

    /// The rule above a message that marks the first unread one, a gap in time, or the first reply.
    fn divider(
        &self,
        cx: RenderContext<'_>,
        previous: Option<&Entry>,
        entry: &Entry,
    ) -> Option<Line<'static>> {
        let follows_parent = previous.is_some_and(|previous| !self.is_in_conversation(previous));
        let has_none_before = previous.is_none() && !self.excerpt.has_earlier;
        let starts_conversation =
            self.is_in_conversation(entry) && (follows_parent || has_none_before);
        let is_first_unread = match &self.unread_divider {
            UnreadDivider::None => false,
            UnreadDivider::AtStart => starts_conversation,
            UnreadDivider::After(id) => previous.is_some_and(|previous| previous.message.id == *id),
        };
        let timestamp = timestamp_after_gap(previous, entry);

        if is_first_unread {
            let label = match timestamp {
                Some(timestamp) => format!("NEW · {timestamp}"),
                None => "NEW".into(),
            };
            Some(cx.rule(span(label, BAD.bold()), BAD))
        } else if let Some(timestamp) = timestamp {
            Some(cx.rule(span(timestamp, DIM), DIM))
        } else if starts_conversation && follows_parent {
            Some(cx.rule(span("replies", DIM), DIM))
        } else {
            None
        }
    }

    /// The line below a message that shows its star, replies and reactions.
    fn footer(&self, cx: RenderContext<'_>, entry: &Entry) -> Option<Line<'static>> {
        let mut notes = Vec::new();
        if cx.snapshot.is_starred(entry) {
            notes.push(span("★", WARN));
        }
        if entry.replies > 0 && self.conversation.file == FileName::Root {
            notes.push(span(format!("↳ {}", text::replies(entry.replies)), ACCENT));
            let thread = FileName::Thread(entry.message.id.clone());
            if let Some(overview) = cx.snapshot.channels.get(&self.conversation.channel)
                && overview.unread.contains(&thread)
            {
                notes.push(span("new", BAD.bold()));
            }
        }
        for reaction in &entry.reactions {
            let symbol = reaction_symbol(reaction.kind);
            notes.push(span(format!("{symbol} {}", reaction.author), DIM));
        }
        if entry.awaits_reply {
            notes.push(span("waits for a reply", WARN));
        }

        if notes.is_empty() {
            return None;
        }
        let spaced = notes.into_iter().flat_map(|note| ["  ".into(), note]);
        Some(spaced.collect())
    }
}

fn header(cx: RenderContext<'_>, entry: &Entry) -> Line<'static> {
    let author = cx.member_name(&entry.conversation.channel, entry.message.author.as_str());
    let mut header = Line::from(author);
    if let Some(time) = local_time(entry) {
        header.push_span(span(time.strftime("  %H:%M"), DIM));
    }
    header
}

fn is_same_group(previous: &Entry, entry: &Entry) -> bool {
    if previous.message.author != entry.message.author {
        return false;
    }
    match (local_time(previous), local_time(entry)) {
        (Some(earlier), Some(later)) => {
            later.duration_since(earlier).as_secs() <= GROUP_GAP_SECONDS
        }
        _ => true,
    }
}

/// Returns the date and time of `entry`, unless it follows `previous` closely on the same day.
fn timestamp_after_gap(previous: Option<&Entry>, entry: &Entry) -> Option<String> {
    let time = local_time(entry)?;
    if let Some(earlier) = previous.and_then(local_time)
        && earlier.date() == time.date()
        && time.duration_since(earlier).as_secs() <= TIMESTAMP_GAP_SECONDS
    {
        return None;
    }
    Some(time.strftime("%a %-d %b %Y · %H:%M").to_string())
}

fn local_time(entry: &Entry) -> Option<DateTime> {
    entry.message.at.map(clock::local)
}

fn reaction_symbol(kind: ReactionKind) -> &'static str {
    match kind {
        ReactionKind::Ack => "ack",
        ReactionKind::Seen => "seen",
        ReactionKind::Done => "✓",
        ReactionKind::ThumbsUp => "+1",
    }
}
