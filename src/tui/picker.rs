//! A scrolling list with one selected item.

use ratatui::text::Line;

use super::lines::Lines;
use super::scroll::{Scroll, VisibleLines};
use super::style::DECORATION;

#[derive(Debug)]
pub struct Picker<T> {
    pub items: Vec<T>,
    /// The index of the selected item.
    pub index: usize,
    pub scroll: Scroll,
}

impl<T> Default for Picker<T> {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl<T> Picker<T> {
    pub fn new(items: Vec<T>) -> Self {
        Self {
            items,
            index: 0,
            scroll: Scroll::at_top(),
        }
    }

    pub fn selected(&self) -> Option<&T> {
        self.items.get(self.index)
    }

    /// Selects an item and scrolls to it. An index past the end selects the last item.
    pub fn select(&mut self, index: usize) {
        self.index = index.min(self.items.len().saturating_sub(1));
        self.scroll_to_selected();
    }

    /// Brings the selected item into view in the next frame.
    pub fn scroll_to_selected(&mut self) {
        self.scroll.reveal = Some(self.index);
    }

    pub fn step(&mut self, by: isize) {
        self.select(self.index.saturating_add_signed(by));
    }

    pub fn visible_lines(
        &mut self,
        height: usize,
        render: impl Fn(usize, &T) -> Lines,
    ) -> VisibleLines {
        self.scroll
            .visible_lines(self.items.len(), height, |index| {
                render(index, &self.items[index])
            })
    }

    /// Like [`Self::visible_lines`], with a heading above each run of items that share one.
    pub fn visible_lines_with_headings(
        &mut self,
        height: usize,
        heading_of: impl Fn(&T) -> Option<Line<'static>>,
        render: impl Fn(&T) -> Lines,
    ) -> VisibleLines {
        self.scroll
            .visible_lines(self.items.len(), height, |index| {
                let item = &self.items[index];
                let previous_heading = self.items[..index].last().and_then(&heading_of);

                let mut lines = Vec::new();
                if let Some(heading) = heading_of(item)
                    && previous_heading.as_ref() != Some(&heading)
                {
                    if index > 0 {
                        lines.push(Line::default().style(DECORATION));
                    }
                    lines.push(heading.style(DECORATION));
                }
                lines.extend(render(item));
                lines
            })
    }
}

impl<T: PartialEq> Picker<T> {
    pub fn position(&self, wanted: &T) -> Option<usize> {
        self.items.iter().position(|item| item == wanted)
    }

    /// Replaces the items. The selected item stays selected if it is still among them, and
    /// otherwise the selection keeps its row. The view does not scroll, even if the item has moved.
    pub fn set_items(&mut self, items: Vec<T>) {
        let same_item = items.iter().position(|item| Some(item) == self.selected());
        let same_row = self.index.min(items.len().saturating_sub(1));
        self.index = same_item.unwrap_or(same_row);
        self.items = items;
    }
}

/// A [`Picker`] of any type of item, so that one set of keys can move through every list.
pub trait AnyPicker {
    fn index(&self) -> usize;
    fn select(&mut self, index: usize);
    fn scroll(&mut self) -> &mut Scroll;
}

impl<T> AnyPicker for Picker<T> {
    fn index(&self) -> usize {
        self.index
    }

    fn select(&mut self, index: usize) {
        Picker::select(self, index);
    }

    fn scroll(&mut self) -> &mut Scroll {
        &mut self.scroll
    }
}
