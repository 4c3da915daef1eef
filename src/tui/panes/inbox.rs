//! Everything that waits for the operator, with permission requests first.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use crate::protocol::agent::turn::Permit;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::text;
use crate::tui::canvas::Canvas;
use crate::tui::focus::Focus;
use crate::tui::lines::{Lines, span};
use crate::tui::picker::Picker;
use crate::tui::render::RenderContext;
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{ACCENT, BAD, BOLD, DIM, PLAIN, WARN};

const MAX_PERMIT_TARGET_CHARS: usize = 200;

#[derive(Clone, PartialEq)]
pub enum InboxRow {
    Permit(Permit),
    Other(InboxItem),
}

#[derive(Default)]
pub struct InboxPane {
    /// This is `None` until the items are loaded, which may mean reading every channel.
    pub items: Option<Vec<InboxItem>>,
    pub list: Picker<InboxRow>,
}

impl InboxPane {
    /// Permission requests are taken from the snapshot, so they need not wait for the items.
    pub fn sync(&mut self, snapshot: &ChatSnapshot) {
        let mut rows: Vec<InboxRow> = snapshot
            .permits
            .iter()
            .cloned()
            .map(InboxRow::Permit)
            .collect();
        for item in self.items.iter().flatten() {
            if item.kind != InboxKind::Permission {
                rows.push(InboxRow::Other(item.clone()));
            }
        }
        self.list.set_items(rows);
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_, '_>, area: Rect) {
        let area = canvas.draw_title(area, "Inbox", "what is waiting for you");
        let placeholder = if self.items.is_some() {
            "Nothing is waiting."
        } else {
            "Looking…"
        };
        canvas.draw_list(
            area,
            Focus::Main,
            &mut self.list,
            placeholder,
            |cx, row| match row {
                InboxRow::Permit(permit) => render_permit(cx, permit),
                InboxRow::Other(item) => render_item(cx, item),
            },
        );
    }
}

fn render_permit(cx: RenderContext<'_>, permit: &Permit) -> Lines {
    let title = format!("{} asks to {}", permit.agent, permit.kind);
    let target = text::excerpt(&permit.target, MAX_PERMIT_TARGET_CHARS);
    render_row(cx, InboxKind::Permission, &title, &target)
}

fn render_item(cx: RenderContext<'_>, item: &InboxItem) -> Lines {
    let title = match &item.channel {
        Some(name) => format!("#{name}"),
        None => String::new(),
    };
    let detail = match item.kind {
        // The full text of these ends by suggesting a command. In the chat a key does the same, so
        // the suggestion is left out.
        InboxKind::Task | InboxKind::Dialog | InboxKind::Stalled => item.what(),
        _ => &item.text,
    };
    render_row(cx, item.kind, &title, detail)
}

fn render_row(cx: RenderContext<'_>, kind: InboxKind, title: &str, detail: &str) -> Lines {
    let label = span(format!("{kind}  "), style_of(kind));
    let mut lines = vec![Line::from(vec![label, span(title, BOLD)])];
    lines.extend(cx.wrap("  ", detail, PLAIN));
    lines
}

fn style_of(kind: InboxKind) -> Style {
    match kind {
        InboxKind::Permission
        | InboxKind::Dialog
        | InboxKind::Hold
        | InboxKind::Task
        | InboxKind::Landing => WARN.bold(),
        InboxKind::Mention | InboxKind::Reply | InboxKind::Result => ACCENT.bold(),
        InboxKind::Unfinished
        | InboxKind::Delivery
        | InboxKind::Outage
        | InboxKind::Stalled
        | InboxKind::Failure
        | InboxKind::Expired => BAD.bold(),
        InboxKind::Unread => DIM,
    }
}
