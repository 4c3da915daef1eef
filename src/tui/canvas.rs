//! Draws the pieces that panes are made of: headings, lists and text fields.
//!
//! The first column of a pane is its gutter, which holds the marker of the selected item.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Borders, Padding, Paragraph};

use super::field::Field;
use super::focus::Focus;
use super::format;
use super::lines::{Lines, span};
use super::picker::Picker;
use super::render::RenderContext;
use super::scroll::VisibleLines;
use super::style::{ACCENT, BOLD, DECORATION, DIM, PLAIN};
use crate::protocol::ChannelName;

/// A heading is one line of text with a rule below it.
pub const HEADING_HEIGHT: u16 = 2;

/// The columns that a box takes from its content: a border and one of padding, on each side.
pub const BOX_FRAME_COLUMNS: u16 = 4;

/// The rows that a box takes from its content: its top and bottom borders.
pub const BOX_FRAME_ROWS: u16 = 2;

/// The height of a box around one line of text.
pub const MIN_BOX_HEIGHT: u16 = BOX_FRAME_ROWS + 1;

const GUTTER_WIDTH: u16 = 1;
const RIGHT_MARGIN: u16 = 1;

/// A part of the screen that the mouse can point at. Later regions lie on top of earlier ones.
#[derive(Clone, Copy)]
pub struct Region {
    pub area: Rect,
    pub focus: Focus,
    /// The index of the item that is drawn there.
    pub item: Option<usize>,
}

/// The frame that is being drawn. It records where each part and item goes, for the mouse.
pub struct Canvas<'a, 'f> {
    pub frame: &'a mut Frame<'f>,
    pub cx: RenderContext<'a>,
    /// This is `None` while a dialog has the focus.
    pub focus: Option<Focus>,
    pub regions: Vec<Region>,
}

impl<'a> Canvas<'a, '_> {
    /// The context for lines that go between the gutter and the right margin.
    pub fn content_context(&self, area: Rect) -> RenderContext<'a> {
        self.cx
            .with_width(area.width.saturating_sub(GUTTER_WIDTH + RIGHT_MARGIN))
    }

    /// The context for the lines of [`Self::draw_indented`].
    pub fn indented_context(&self, area: Rect) -> RenderContext<'a> {
        self.content_context(area).narrowed_by(1)
    }

    pub fn has_focus(&self, part: Focus) -> bool {
        self.focus == Some(part)
    }

    /// Makes a click in `area` move the focus to `part`.
    pub fn add_region(&mut self, area: Rect, part: Focus) {
        self.regions.push(Region {
            area,
            focus: part,
            item: None,
        });
    }

    /// The gutter's marker for the selected item of `part`. It is bolder while `part` has the
    /// focus.
    pub fn selection_marker(&self, part: Focus) -> Span<'static> {
        let is_filtering = part == Focus::Sidebar && self.has_focus(Focus::Filter);
        if self.has_focus(part) || is_filtering {
            span("▌", ACCENT.bold())
        } else {
            span("▎", ACCENT)
        }
    }

    /// Draws a border on one side, and returns the rest of the area.
    pub fn draw_border(&mut self, area: Rect, side: Borders) -> Rect {
        let block = Block::new().borders(side).border_style(DIM);
        self.frame.render_widget(&block, area);
        block.inner(area)
    }

    /// Draws a line to the right of an empty gutter.
    pub fn draw_line(&mut self, row: Rect, line: Line<'_>) {
        self.draw_with_gutter(row, Span::default(), line);
    }

    fn draw_with_gutter(&mut self, row: Rect, gutter: Span<'_>, line: Line<'_>) {
        let [left, right] = Layout::horizontal([Length(GUTTER_WIDTH), Fill(1)]).areas(row);
        self.frame.render_widget(gutter, left);
        self.frame.render_widget(line, right);
    }

    /// Draws a heading with a rule below it, and returns the rest of the area.
    pub fn draw_heading(
        &mut self,
        area: Rect,
        left: Vec<Span<'static>>,
        right: Span<'static>,
    ) -> Rect {
        let [top, rest] = Layout::vertical([Length(1), Fill(1)]).areas(area);
        let heading = self.content_context(area).justify(left, right);
        self.draw_line(top, heading);
        self.draw_border(rest, Borders::TOP)
    }

    /// Draws a heading that has only a title and a subtitle, and returns the rest of the area.
    pub fn draw_title(&mut self, area: Rect, title: &str, subtitle: &str) -> Rect {
        let left = vec![span(title, BOLD), subtitle_span(subtitle)];
        self.draw_heading(area, left, Span::default())
    }

    /// Draws a heading that names a channel, and returns the rest of the area.
    pub fn draw_channel_heading(
        &mut self,
        area: Rect,
        name: &ChannelName,
        subtitle: &str,
        right: &str,
    ) -> Rect {
        let mut left = vec![span(format!("#{name}"), BOLD)];
        if let Some(overview) = self.cx.snapshot.channels.get(name) {
            left.push(format::title_suffix(&overview.channel.title));
        }
        left.push(subtitle_span(subtitle));
        self.draw_heading(area, left, span(right, DIM))
    }

    /// Draws the lines of items, and makes them clickable. `gutter` gives an item's marker, if any.
    pub fn draw_items(
        &mut self,
        area: Rect,
        part: Focus,
        lines: VisibleLines,
        gutter: impl Fn(usize) -> Option<Span<'static>>,
    ) {
        self.add_region(area, part);
        for (row, (index, line)) in area.rows().zip(lines) {
            // A heading or a divider is not part of its item, so it gets no marker and a click on
            // it selects nothing.
            let item = if line.style == DECORATION {
                None
            } else {
                Some(index)
            };
            self.regions.push(Region {
                area: row,
                focus: part,
                item,
            });
            let marker = item.and_then(&gutter).unwrap_or_default();
            self.draw_with_gutter(row, marker, line);
        }
    }

    /// Like [`Self::draw_items`], but aligned to the bottom of the area.
    pub fn draw_items_at_bottom(
        &mut self,
        area: Rect,
        part: Focus,
        lines: VisibleLines,
        gutter: impl Fn(usize) -> Option<Span<'static>>,
    ) {
        self.add_region(area, part);
        let [_, bottom] = Layout::vertical([Fill(1), Length(lines.len() as u16)]).areas(area);
        self.draw_items(bottom, part, lines, gutter);
    }

    /// Like [`Self::draw_items`], with a marker beside only the selected item.
    pub fn draw_with_selection(
        &mut self,
        area: Rect,
        part: Focus,
        lines: VisibleLines,
        selected: Option<usize>,
    ) {
        let marker = self.selection_marker(part);
        self.draw_items(area, part, lines, |item| {
            if Some(item) == selected {
                Some(marker.clone())
            } else {
                None
            }
        });
    }

    /// Like [`Self::draw_with_selection`], with a space after the gutter.
    pub fn draw_indented(
        &mut self,
        area: Rect,
        part: Focus,
        mut lines: VisibleLines,
        selected: Option<usize>,
    ) {
        for (_, line) in &mut lines {
            line.spans.insert(0, " ".into());
        }
        self.draw_with_selection(area, part, lines, selected);
    }

    /// Draws a list, or `placeholder` if the list is empty.
    pub fn draw_list<T>(
        &mut self,
        area: Rect,
        part: Focus,
        list: &mut Picker<T>,
        placeholder: &str,
        render: impl Fn(RenderContext<'_>, &T) -> Lines,
    ) {
        self.draw_grouped_list(area, part, list, placeholder, |_| None, render);
    }

    /// Like [`Self::draw_list`], with a heading above each run of items that share one.
    pub fn draw_grouped_list<T>(
        &mut self,
        area: Rect,
        part: Focus,
        list: &mut Picker<T>,
        placeholder: &str,
        heading_of: impl Fn(&T) -> Option<Line<'static>>,
        render: impl Fn(RenderContext<'_>, &T) -> Lines,
    ) {
        let cx = self.indented_context(area);
        let lines = list
            .visible_lines_with_headings(area.height.into(), heading_of, |item| render(cx, item));
        self.draw_indented(area, part, lines, Some(list.index));
        if list.items.is_empty() {
            let placeholder = Paragraph::new(cx.wrap(" ", placeholder, DIM));
            self.frame.render_widget(placeholder, area);
        }
    }

    /// Draws a text field in a box, with `note` in its top border.
    pub fn draw_field(
        &mut self,
        area: Rect,
        part: Focus,
        field: &Field,
        note: Option<Span<'static>>,
    ) {
        let has_focus = self.has_focus(part);
        let title = note.map(Line::from).unwrap_or_default();
        let block = Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(if has_focus { ACCENT } else { DIM })
            .padding(Padding::horizontal(1))
            .title(title.style(PLAIN.not_dim()));
        self.frame.render_widget(&block, area);
        if has_focus {
            field.draw_with_cursor(self.frame, block.inner(area));
        } else {
            field.draw(self.frame, block.inner(area));
        }
        self.add_region(area, part);
    }
}

/// The dim text that follows a heading's title.
pub fn subtitle_span(text: &str) -> Span<'static> {
    span(format!("  {text}"), DIM)
}

/// Splits a pane into the area of a conversation and, below it, the area of its composer's box.
pub fn split_for_composer(area: Rect, field: &Field) -> [Rect; 2] {
    let wanted = field.height(area.width.saturating_sub(BOX_FRAME_COLUMNS)) + BOX_FRAME_ROWS;
    let limit = (area.height / 2).max(MIN_BOX_HEIGHT);
    Layout::vertical([Fill(1), Length(wanted.min(limit))]).areas(area)
}
