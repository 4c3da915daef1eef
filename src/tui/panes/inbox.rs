use crate::protocol::inbox_item::{Need, NeedKind};
use crate::protocol::text;
use crate::protocol::turn::Permit;
use crate::tui::scroll::Picker;
use crate::tui::snapshot::World;
use crate::tui::style::{ACCENT, BAD, BOLD, Brush, DIM, Lines, PLAIN, WARN, span};

#[derive(Clone, PartialEq)]
pub enum Row {
    Permit(Permit),
    Other(Need),
}

#[derive(Default)]
pub struct Inbox {
    /// `None` until they have been found, which may take a reading of every channel.
    pub needs: Option<Vec<Need>>,
    pub list: Picker<Row>,
}

impl Inbox {
    pub fn fill(&mut self, world: &World) {
        let others = self.needs.iter().flatten().filter(|need| need.kind != NeedKind::Permission);
        self.list.fill(
            world
                .permits
                .iter()
                .cloned()
                .map(Row::Permit)
                .chain(others.cloned().map(Row::Other))
                .collect(),
        );
    }
}

pub fn draw(brush: Brush<'_>, row: &Row) -> Lines {
    let (kind, place, detail) = match row {
        Row::Permit(Permit { agent, kind, target, .. }) => {
            (NeedKind::Permission, format!("{agent} asks to {kind}"), text::excerpt(target, 200))
        }
        Row::Other(Need { kind, channel, text, .. }) => (
            *kind,
            channel.as_ref().map(|name| format!("#{name}")).unwrap_or_default(),
            text.clone(),
        ),
    };
    let style = match kind {
        NeedKind::Permission => WARN.bold(),
        NeedKind::Mention => ACCENT.bold(),
        NeedKind::Delivery | NeedKind::Stalled => BAD.bold(),
        NeedKind::Unread => DIM,
    };
    let title = vec![span(format!("{kind}  "), style), span(place, BOLD)].into();
    [title].into_iter().chain(brush.text("  ", &detail, PLAIN)).collect()
}
