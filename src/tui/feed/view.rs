//! Draws a feed: the messages in view, the composer, and the completions of a mention.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Clear, Padding, Paragraph};

use super::{Feed, UnreadDivider};
use crate::ops::Spot;
use crate::protocol::Member;
use crate::tui::canvas::{self, Canvas};
use crate::tui::composer::MentionCompletions;
use crate::tui::focus::Focus;
use crate::tui::lines::span;
use crate::tui::render::RenderContext;
use crate::tui::scroll::VisibleLines;
use crate::tui::style::{ACCENT, DIM, GOOD, WARN};

/// How many lines can be scrolled before more messages may have to be loaded.
const MAX_SCROLL_STEP: isize = 16;

const MAX_VISIBLE_COMPLETIONS: usize = 8;

impl Feed {
    /// `pane` is [`Focus::Main`] or [`Focus::Side`].
    pub fn draw(
        &mut self,
        canvas: &mut Canvas<'_, '_>,
        area: Rect,
        pane: Focus,
        members: &[Member],
    ) {
        let [messages_area, composer_area] = canvas::split_for_composer(area, &self.composer.field);
        self.draw_messages(canvas, messages_area, pane);

        let note = self.composer_note(canvas, pane);
        canvas.draw_field(composer_area, pane.input(), &self.composer.field, note);

        if canvas.has_focus(pane.input())
            && let Some(completions) = self.composer.completions(members)
        {
            self.draw_completions(canvas, messages_area, &completions);
        }
    }

    fn draw_messages(&mut self, canvas: &mut Canvas<'_, '_>, area: Rect, pane: Focus) {
        let lines = self.scroll_in_steps(canvas.content_context(area), area.height.into());

        let selected = self.selected_index();
        // A message that has scrolled out of view is deselected, so no key acts on it unseen.
        let is_selection_visible = lines.iter().any(|(index, _)| Some(*index) == selected);
        if !is_selection_visible {
            self.selected = None;
        }
        let top = lines.first().map_or(0, |(index, _)| *index);
        self.unread_above = self.unread_divider_above(top);

        let marker = canvas.selection_marker(pane);
        canvas.draw_items_at_bottom(area, pane, lines, |index| {
            if Some(index) == selected {
                Some(marker.clone())
            } else if self.is_for_reader(index) {
                Some(span("▏", WARN))
            } else {
                None
            }
        });
    }

    /// Applies the waiting request to scroll, and returns the lines in view. The request may reach
    /// beyond the excerpt, so it is applied in steps, with loading in between.
    fn scroll_in_steps(&mut self, cx: RenderContext<'_>, height: usize) -> VisibleLines {
        let mut remaining = self.scroll.lines_up;
        loop {
            let step = remaining.clamp(-MAX_SCROLL_STEP, MAX_SCROLL_STEP);
            let before = self.scroll.bottom;
            let lines = self.scroll_once(cx, height, step);
            remaining -= step;
            if remaining == 0 || self.scroll.bottom == before {
                return lines;
            }

            if self.should_load_more() {
                let loaded = self.load_around_view();
                self.client.or_report(loaded);
            }
        }
    }

    fn scroll_once(
        &mut self,
        cx: RenderContext<'_>,
        height: usize,
        lines_up: isize,
    ) -> VisibleLines {
        let count = self.excerpt.entries.len();
        // Rendering borrows all of `self`, so the scroll state is moved out meanwhile.
        let mut scroll = std::mem::take(&mut self.scroll);
        scroll.lines_up = lines_up;
        let lines = scroll.visible_lines(count, height, |index| self.render_message(cx, index));
        if !self.excerpt.has_later {
            scroll.follow_if_at_end(count);
        }
        self.scroll = scroll;
        lines
    }

    /// Returns where the NEW divider is, if it is above the message at index `top`.
    fn unread_divider_above(&self, top: usize) -> Option<Spot> {
        match &self.unread_divider {
            UnreadDivider::None => None,
            // In a thread, the parent has index 0 and the divider is drawn with index 1.
            UnreadDivider::AtStart => (top > 1 || self.excerpt.has_earlier).then_some(Spot::Start),
            UnreadDivider::After(id) => {
                let is_above = match self.position(id) {
                    // The divider is drawn with the message that follows `id`.
                    Some(index) => index + 1 < top,
                    // The message is not loaded. If the excerpt reaches the end, it must be above.
                    None => !self.excerpt.has_later,
                };
                is_above.then_some(Spot::At(id.clone()))
            }
        }
    }

    fn is_for_reader(&self, index: usize) -> bool {
        match (self.excerpt.entries.get(index), &self.reader) {
            (Some(entry), Some(reader)) => entry.message.is_for(&reader.handle),
            _ => false,
        }
    }

    /// The note in the top border of the composer's box.
    fn composer_note(&self, canvas: &Canvas<'_, '_>, pane: Focus) -> Option<Span<'static>> {
        if !self.scroll.is_following_end() {
            return Some(span(" ↓ more below ", WARN));
        }

        // The notes below name a letter to press. In the composer that letter would be typed, so
        // the user is told to move up to the messages first.
        let first_key = if canvas.has_focus(pane) {
            ""
        } else {
            "↑, then "
        };
        if pane == Focus::Main {
            let snapshot = canvas.cx.snapshot;
            if let Some(activity) = snapshot.activity(&self.conversation.channel) {
                return Some(span(format!(" {activity} "), GOOD));
            }
            let held = snapshot.held_in(&self.conversation.channel).join(", ");
            if !held.is_empty() {
                return Some(span(format!(" {held} held: {first_key}C continues "), WARN));
            }
        }

        if self.unread_above.is_some() {
            return Some(span(format!(" ↑ new above: {first_key}u "), WARN));
        }
        None
    }

    /// Draws the completions over the bottom of `area`.
    fn draw_completions(
        &self,
        canvas: &mut Canvas<'_, '_>,
        area: Rect,
        completions: &MentionCompletions,
    ) {
        let first = (completions.selected + 1).saturating_sub(MAX_VISIBLE_COMPLETIONS);
        let names = completions.names.iter().enumerate();
        let mut lines = Vec::new();
        for (index, name) in names.skip(first).take(MAX_VISIBLE_COMPLETIONS) {
            let pointer = if index == completions.selected {
                "❯ "
            } else {
                "  "
            };
            let name = canvas.cx.member_name(&self.conversation.channel, name);
            lines.push(Line::from(vec![span(pointer, ACCENT.bold()), name]));
        }

        let [_, popup] = Layout::vertical([Fill(1), Length(lines.len() as u16 + 1)]).areas(area);
        let block = Block::new()
            .borders(Borders::TOP)
            .border_style(DIM)
            .title(span("─ Tab completes ", DIM))
            .padding(Padding::left(1));
        canvas.frame.render_widget(Clear, popup);
        canvas
            .frame
            .render_widget(Paragraph::new(lines).block(block), popup);
    }
}
