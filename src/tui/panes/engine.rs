use ratatui::text::Line;

use crate::platform::clock;
use crate::protocol::SessionName;
use crate::protocol::session::queue::{EngineEvent, Pending, QueueStatus};
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{self, BOLD, Brush, DIM, Lines, PLAIN, clip, span};

/// A session, or one of its items.
pub type EngineRow = (SessionName, Option<u64>);

pub fn rows(snapshot: &ChatSnapshot) -> Vec<EngineRow> {
    let of = |status: &QueueStatus| {
        let seqs = status.items.iter().map(|item| Some(item.record.seq));
        [None]
            .into_iter()
            .chain(seqs)
            .map(|seq| (status.session_id.clone(), seq))
            .collect::<Vec<_>>()
    };
    snapshot.statuses.iter().flat_map(of).collect()
}

pub fn status<'a>(snapshot: &'a ChatSnapshot, (session, _): &EngineRow) -> Option<&'a QueueStatus> {
    snapshot
        .statuses
        .iter()
        .find(|status| status.session_id == *session)
}

pub fn draw(brush: Brush<'_>, row: &EngineRow) -> Lines {
    let Some(status) = status(brush.snapshot, row) else {
        return vec![Line::default()];
    };
    let (line, reason) = if let Some(Pending {
        record,
        state,
        reason,
    }) = status
        .items
        .iter()
        .find(|item| Some(item.record.seq) == row.1)
    {
        let channel = record
            .item
            .channel()
            .map(|name| format!(" in #{name}"))
            .unwrap_or_default();
        let what = span(
            format!("  {:>4}  {}{channel}  ", record.seq, record.item.kind()),
            PLAIN,
        );
        (
            brush.spread(
                vec![what, span(state, DIM)],
                span(style::when(clock::local(record.queued_at)), DIM),
            ),
            reason,
        )
    } else {
        let name = span(format!("{:16} ", status.session_id.as_str()), BOLD);
        let state = span(
            format!("{:14}", status.state.to_string()),
            style::of_state(status.state),
        );
        let queued = span(
            format!("{} queued", status.queued),
            if status.queued > 0 { PLAIN } else { DIM },
        );
        let last = status
            .last_delivery_at
            .map(|at| format!("last {}", style::when(clock::local(at))));
        (
            brush.spread(
                vec![name, state, queued],
                span(last.unwrap_or_default(), DIM),
            ),
            &status.reason,
        )
    };
    [line]
        .into_iter()
        .chain(
            reason
                .iter()
                .flat_map(|reason| brush.text("        ", reason, DIM)),
        )
        .collect()
}

pub fn event(
    brush: Brush<'_>,
    EngineEvent {
        at,
        kind,
        session_id,
        channel,
        reason,
        ..
    }: &EngineEvent,
) -> Line<'static> {
    let details = [
        session_id.as_ref().map(ToString::to_string),
        channel.as_ref().map(|name| format!("#{name}")),
        reason.clone(),
    ];
    let details = details.into_iter().flatten().collect::<Vec<_>>().join("  ");
    let time = span(clock::local(*at).strftime("%H:%M:%S  "), DIM);
    clip(
        vec![
            time,
            span(format!("{:12}", kind.to_string()), PLAIN),
            span(details, DIM),
        ],
        brush.width,
    )
}
