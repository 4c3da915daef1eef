use crate::protocol::agent::turn::Permit;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::text;
use crate::tui::scroll::Picker;
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{ACCENT, BAD, BOLD, Brush, DIM, Lines, PLAIN, WARN, span};

#[derive(Clone, PartialEq)]
pub enum InboxRow {
    Permit(Permit),
    Other(InboxItem),
}

#[derive(Default)]
pub struct Inbox {
    /// The inbox items, or `None` until they are found, which may mean reading every channel.
    pub needs: Option<Vec<InboxItem>>,
    pub list: Picker<InboxRow>,
}

impl Inbox {
    pub fn fill(&mut self, snapshot: &ChatSnapshot) {
        let others = self
            .needs
            .iter()
            .flatten()
            .filter(|need| need.kind != InboxKind::Permission);
        self.list.fill(
            snapshot
                .permits
                .iter()
                .cloned()
                .map(InboxRow::Permit)
                .chain(others.cloned().map(InboxRow::Other))
                .collect(),
        );
    }
}

fn has_key(kind: InboxKind) -> bool {
    matches!(
        kind,
        InboxKind::Task | InboxKind::Dialog | InboxKind::Stalled
    )
}

pub fn draw(brush: Brush<'_>, row: &InboxRow) -> Lines {
    let (kind, place, detail) = match row {
        InboxRow::Permit(Permit {
            agent,
            kind,
            target,
            ..
        }) => (
            InboxKind::Permission,
            format!("{agent} asks to {kind}"),
            text::excerpt(target, 200),
        ),
        InboxRow::Other(item @ InboxItem { kind, channel, .. }) => (
            *kind,
            channel
                .as_ref()
                .map(|name| format!("#{name}"))
                .unwrap_or_default(),
            // What a key can do needs no command.
            if has_key(*kind) {
                item.what()
            } else {
                &item.text
            }
            .to_owned(),
        ),
    };
    let style = match kind {
        InboxKind::Permission | InboxKind::Dialog | InboxKind::Hold | InboxKind::Task => {
            WARN.bold()
        }
        InboxKind::Mention | InboxKind::Reply | InboxKind::Result => ACCENT.bold(),
        InboxKind::Unfinished
        | InboxKind::Delivery
        | InboxKind::Outage
        | InboxKind::Stalled
        | InboxKind::Failure
        | InboxKind::Expired => BAD.bold(),
        InboxKind::Unread => DIM,
    };
    let title = vec![span(format!("{kind}  "), style), span(place, BOLD)].into();
    [title]
        .into_iter()
        .chain(brush.text("  ", &detail, PLAIN))
        .collect()
}
