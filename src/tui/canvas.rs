//! The pieces that panes are made of: headings, lists, windows and fields.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Borders, Padding, Paragraph};

use super::composer::{Composer, Field};
use super::panes::Focus;
use super::scroll::{Picker, Window};
use super::style::{ACCENT, ASIDE, Brush, DIM, Lines, PLAIN, span};

/// A part of the screen, for the mouse. Later ones lie on top.
pub struct Region {
    pub area: Rect,
    pub focus: Focus,
    pub item: Option<usize>,
}

pub struct Canvas<'a, 'f> {
    pub frame: &'a mut Frame<'f>,
    pub brush: Brush<'a>,
    /// The focused part, or `None` while a dialog has the focus.
    pub focus: Option<Focus>,
    pub regions: Vec<Region>,
}

impl<'a> Canvas<'a, '_> {
    /// Returns the brush for content to the right of a gutter.
    pub fn brush(&self, area: Rect) -> Brush<'a> {
        Brush {
            width: area.width.saturating_sub(2).into(),
            ..self.brush
        }
    }

    pub fn ruled(&mut self, area: Rect, side: Borders) -> Rect {
        let block = Block::new().borders(side).border_style(DIM);
        self.frame.render_widget(&block, area);
        block.inner(area)
    }

    pub fn line(&mut self, row: Rect, gutter: Span<'_>, line: Line<'_>) {
        let [left, right] = Layout::horizontal([Length(1), Fill(1)]).areas(row);
        self.frame.render_widget(gutter, left);
        self.frame.render_widget(line, right);
    }

    /// Draws a heading, and returns the rest of the area.
    pub fn heading(&mut self, area: Rect, left: Vec<Span<'static>>, right: Span<'static>) -> Rect {
        let [top, rest] = Layout::vertical([Length(1), Fill(1)]).areas(area);
        self.line(top, Span::default(), self.brush(area).spread(left, right));
        self.ruled(rest, Borders::TOP)
    }

    pub fn window(
        &mut self,
        area: Rect,
        focus: Focus,
        window: Window,
        gutter: impl Fn(usize) -> Span<'static>,
    ) {
        self.regions.push(Region {
            area,
            focus,
            item: None,
        });
        for (row, (item, line)) in area.rows().zip(window) {
            let is_own = line.style != ASIDE;
            self.regions.push(Region {
                area: row,
                focus,
                item: is_own.then_some(item),
            });
            self.line(
                row,
                if is_own {
                    gutter(item)
                } else {
                    Span::default()
                },
                line,
            );
        }
    }

    pub fn marker(&self, focus: Focus, chosen: usize) -> impl Fn(usize) -> Span<'static> + use<> {
        let has_focus = self.focus == Some(focus)
            || (focus, self.focus) == (Focus::Sidebar, Some(Focus::Filter));
        move |item| match item == chosen {
            true if has_focus => span("▌", ACCENT.bold()),
            true => span("▎", ACCENT),
            false => Span::default(),
        }
    }

    /// The brush for what [`Self::indented`] is to draw.
    pub fn inner_brush(&self, area: Rect) -> Brush<'a> {
        Brush {
            width: area.width.saturating_sub(3).into(),
            ..self.brush
        }
    }

    /// Like [`Self::window`], with a space after the gutter.
    pub fn indented(
        &mut self,
        area: Rect,
        focus: Focus,
        mut window: Window,
        chosen: Option<usize>,
    ) {
        window
            .iter_mut()
            .for_each(|(_, line)| line.spans.insert(0, " ".into()));
        let marker = chosen.map(|chosen| self.marker(focus, chosen));
        self.window(area, focus, window, |item| {
            marker.as_ref().map(|it| it(item)).unwrap_or_default()
        });
    }

    pub fn grouped<K: PartialEq>(
        &mut self,
        (area, focus): (Rect, Focus),
        list: &mut Picker<K>,
        if_empty: &str,
        heading: impl Fn(&K) -> Option<Line<'static>>,
        draw: impl Fn(Brush<'_>, &K) -> Lines,
    ) {
        let brush = self.inner_brush(area);
        let window = list.grouped(area.height.into(), heading, |key| draw(brush, key));
        self.indented(area, focus, window, Some(list.at));
        if list.keys.is_empty() {
            self.frame
                .render_widget(Paragraph::new(brush.text(" ", if_empty, DIM)), area);
        }
    }

    pub fn list<K: PartialEq>(
        &mut self,
        area: Rect,
        focus: Focus,
        list: &mut Picker<K>,
        if_empty: &str,
        draw: impl Fn(Brush<'_>, &K) -> Lines,
    ) {
        self.grouped((area, focus), list, if_empty, |_| None, draw);
    }

    pub fn boxed(&mut self, area: Rect, field: &Field, focus: Focus, note: Option<Span<'static>>) {
        let has_focus = self.focus == Some(focus);
        let block = Block::bordered()
            .border_type(BorderType::Rounded)
            .padding(Padding::horizontal(1));
        let block = block
            .border_style(if has_focus { ACCENT } else { DIM })
            .title(Line::from_iter(note).style(PLAIN.not_dim()));
        self.frame.render_widget(&block, area);
        field.draw(self.frame, block.inner(area), has_focus);
        self.regions.push(Region {
            area,
            focus,
            item: None,
        });
    }

    /// The areas of a conversation and of its composer.
    pub fn split(area: Rect, composer: &Composer) -> [Rect; 2] {
        let height =
            (composer.field.height(area.width.saturating_sub(4)) + 2).min((area.height / 2).max(3));
        Layout::vertical([Fill(1), Length(height)]).areas(area)
    }

    /// Draws like [`Self::window`], but aligned to the bottom of the area.
    pub fn settled(
        &mut self,
        area: Rect,
        focus: Focus,
        window: Window,
        gutter: impl Fn(usize) -> Span<'static>,
    ) {
        self.regions.push(Region {
            area,
            focus,
            item: None,
        });
        let [_, used] = Layout::vertical([Fill(1), Length(window.len() as u16)]).areas(area);
        self.window(used, focus, window, gutter);
    }
}
