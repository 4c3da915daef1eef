//! The side pane that lists a channel's members.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::protocol::session::queue::QueueStatus;
use crate::protocol::{Channel, Handle, Member};
use crate::tui::canvas::Canvas;
use crate::tui::focus::Focus;
use crate::tui::format;
use crate::tui::lines::{Lines, span};
use crate::tui::picker::Picker;
use crate::tui::render::RenderContext;
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{self, DIM, GOOD, WARN};

/// The members that have a session come first.
pub fn rows(members: &[Member]) -> Vec<Handle> {
    let mut members: Vec<&Member> = members.iter().collect();
    members.sort_by_key(|member| !member.has_session());
    members.iter().map(|member| member.handle.clone()).collect()
}

pub fn draw(canvas: &mut Canvas<'_, '_>, area: Rect, list: &mut Picker<Handle>, channel: &Channel) {
    canvas.draw_list(area, Focus::Side, list, "", |cx, handle| {
        render_member(cx, channel, handle)
    });
}

fn render_member(cx: RenderContext<'_>, channel: &Channel, handle: &Handle) -> Lines {
    let Some(member) = channel.member(handle) else {
        return vec![Line::default()];
    };

    let mut name = vec![cx.member_name(&channel.name, handle.as_str())];
    if let Some(agent) = cx.snapshot.agent_of(member) {
        name.push(format::title_suffix(&agent.named.agent.title));
    }
    if channel.lead() == Some(member) {
        name.push(span(" lead", WARN));
    }

    let kind = if handle.is_human() {
        "the operator"
    } else {
        member.kind.as_str()
    };
    let description = match role_of(cx.snapshot, member) {
        Some(role) => format!("  {kind} · {role}"),
        None => format!("  {kind}"),
    };

    let mut lines = vec![
        cx.justify(name, delivery_state(cx.snapshot, channel, member)),
        cx.clip(vec![span(description, DIM)]),
    ];
    if let Some(queue) = queue_of(cx.snapshot, member)
        && let Some(reason) = &queue.reason
    {
        lines.extend(cx.wrap("  ", reason, DIM));
    }
    lines
}

/// Returns the member's role in this channel, or else its agent's own role.
fn role_of<'a>(snapshot: &'a ChatSnapshot, member: &'a Member) -> Option<&'a str> {
    if let Some(role) = &member.role {
        return Some(role.as_str());
    }
    let role = snapshot.agent_of(member)?.named.agent.role.as_str();
    if role.is_empty() { None } else { Some(role) }
}

fn queue_of<'a>(snapshot: &'a ChatSnapshot, member: &Member) -> Option<&'a QueueStatus> {
    snapshot.queue(member.session.as_ref()?)
}

fn delivery_state(snapshot: &ChatSnapshot, channel: &Channel, member: &Member) -> Span<'static> {
    if member.muted {
        span("muted", WARN)
    } else if snapshot.is_answering_in(member, &channel.name) {
        span("answering…", GOOD)
    } else if let Some(queue) = queue_of(snapshot, member) {
        let text = match queue.queued {
            0 => queue.state.to_string(),
            count => format!("{} · {count} queued", queue.state),
        };
        span(text, style::of_queue(queue.state))
    } else if member.session.is_some() {
        span("not registered", WARN)
    } else if let Some(remote) = &member.away {
        span(format!("on {}", remote.host), DIM)
    } else if member.is_agent() {
        span("no session", DIM)
    } else {
        Span::default()
    }
}
