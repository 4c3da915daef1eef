use ratatui::text::{Line, Span};

use crate::protocol::{Channel, Handle, Member};
use crate::tui::style::{self, Brush, DIM, GOOD, Lines, WARN, span};

fn delivery(
    brush: Brush<'_>,
    channel: &Channel,
    member: &Member,
) -> (Span<'static>, Option<String>) {
    let status = brush
        .snapshot
        .statuses
        .iter()
        .find(|status| Some(&status.session_id) == member.session.as_ref());
    let state = match (status, &member.session) {
        _ if member.muted => span("muted", WARN),
        _ if brush.snapshot.is_answering(member, &channel.name) => span("answering…", GOOD),
        (Some(status), _) if status.queued > 0 => span(
            format!("{} · {} queued", status.state, status.queued),
            style::of_state(status.state),
        ),
        (Some(status), _) => span(status.state, style::of_state(status.state)),
        (None, Some(_)) => span("not registered", WARN),
        (None, None) => {
            let otherwise = if member.is_agent() { "no session" } else { "" };
            span(
                member
                    .away
                    .as_ref()
                    .map_or(otherwise.into(), |away| format!("on {}", away.host)),
                DIM,
            )
        }
    };
    (state, status.and_then(|status| status.reason.clone()))
}

pub fn draw(brush: Brush<'_>, channel: &Channel, handle: &Handle) -> Lines {
    let Some(member) = channel.member(handle) else {
        return vec![Line::default()];
    };
    let mut name = vec![brush.name(&channel.name, handle.as_str())];
    name.extend(
        brush
            .snapshot
            .agent_of(member)
            .map(|it| style::title(&it.named.agent.title)),
    );
    name.extend((channel.lead() == Some(member)).then(|| span(" lead", WARN)));
    let (state, reason) = delivery(brush, channel, member);
    let kind = if handle.is_human() {
        "the operator"
    } else {
        member.kind.as_str()
    };
    let own_role = brush
        .snapshot
        .agent_of(member)
        .map(|agent| agent.named.agent.role.as_str())
        .filter(|role| !role.is_empty());
    let role = member.role.as_ref().map(|role| role.as_str()).or(own_role);
    let about = role.map_or(kind.to_owned(), |role| format!("{kind} · {role}"));
    let mut lines = vec![
        brush.spread(name, state),
        style::clip(vec![span(format!("  {about}"), DIM)], brush.width),
    ];
    lines.extend(
        reason
            .iter()
            .flat_map(|reason| brush.text("  ", reason, DIM)),
    );
    lines
}
