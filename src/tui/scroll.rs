//! Scrolling over items of varying height, which renders only the items in view.
//!
//! An item's height is known only once it has been rendered. So the position is kept as the item at
//! the bottom of the view, and requests to scroll wait until the next frame.

use ratatui::text::Line;

use super::lines::Lines;

/// The lines in view, each with the index of the item that it belongs to.
pub type VisibleLines = Vec<(usize, Line<'static>)>;

/// Where the bottom of the view is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScrollAnchor {
    /// The item on the last visible line.
    pub item: usize,
    /// How many of that item's lines are below the view.
    pub lines_below: usize,
}

impl ScrollAnchor {
    fn end_of(item: usize) -> Self {
        Self {
            item,
            lines_below: 0,
        }
    }
}

#[derive(Debug, Default)]
pub struct Scroll {
    /// `None` follows the end as items are added.
    pub bottom: Option<ScrollAnchor>,
    /// How far to scroll up in the next frame. A negative number scrolls down.
    pub lines_up: isize,
    /// The item to bring into view in the next frame.
    pub reveal: Option<usize>,
    /// The item to put at the top in the next frame.
    pub top: Option<usize>,
    /// A view that shows the start stays there when the items or its height change.
    sticks_to_top: bool,
}

impl Scroll {
    /// A view of the end, which follows the items that are added.
    pub fn at_end() -> Self {
        Self::default()
    }

    /// A view of the start, which stays there until the user scrolls.
    pub fn at_top() -> Self {
        Self {
            bottom: Some(ScrollAnchor::end_of(0)),
            top: Some(0),
            sticks_to_top: true,
            ..Self::default()
        }
    }

    /// Applies the waiting requests, and returns what a view of `height` lines shows of `count`
    /// items.
    pub fn visible_lines(
        &mut self,
        count: usize,
        height: usize,
        render: impl Fn(usize) -> Lines,
    ) -> VisibleLines {
        if count == 0 {
            return Vec::new();
        }
        let view = Viewport {
            last: count - 1,
            height,
            render,
        };

        let mut bottom = self.apply_requests(&view);
        let mut lines = view.lines(bottom);
        if lines.len() < height {
            // Too few lines lie above the anchor to fill the view, so show the start instead.
            bottom = view.starting_at(0);
            lines = view.lines(bottom);
        }

        // The anchor is at the bottom, so a view of the start would drift if items were added or
        // grew. Asking for the top again in the next frame holds it there.
        let shows_first_item = matches!(lines.first(), Some((0, _)));
        if self.sticks_to_top && shows_first_item && bottom == view.starting_at(0) {
            self.top = Some(0);
        }
        if view.is_at_end(bottom) {
            bottom = ScrollAnchor::end_of(view.last);
        }
        self.bottom = Some(bottom);
        lines
    }

    /// Returns the bottom of the view after the waiting requests, which apply in this order: an
    /// item to put at the top, lines to scroll, and an item to reveal.
    fn apply_requests(&mut self, view: &Viewport<impl Fn(usize) -> Lines>) -> ScrollAnchor {
        let start = match (self.top.take(), self.bottom) {
            (Some(top), _) => view.starting_at(top.min(view.last)),
            (None, Some(bottom)) if bottom.item <= view.last => bottom,
            (None, _) => ScrollAnchor::end_of(view.last),
        };

        let lines_up = std::mem::take(&mut self.lines_up);
        let scrolled = view.anchor_above(start.item, start.lines_below.cast_signed() + lines_up);

        match self.reveal.take() {
            Some(item) => view.revealing(item.min(view.last), scrolled),
            None => scrolled,
        }
    }

    /// Whether the view shows the end, and moves with it as items are added.
    pub fn is_following_end(&self) -> bool {
        self.bottom.is_none()
    }

    pub fn has_more_below(&self, count: usize) -> bool {
        match self.bottom {
            Some(bottom) if count > 0 => bottom != ScrollAnchor::end_of(count - 1),
            _ => false,
        }
    }

    /// Makes a view that shows the end follow the items that are added. Call it after each frame.
    pub fn follow_if_at_end(&mut self, count: usize) {
        if !self.has_more_below(count) {
            self.bottom = None;
        }
    }
}

/// The geometry of one frame: a view of some height, over at least one item.
struct Viewport<F> {
    /// The index of the last item.
    last: usize,
    height: usize,
    render: F,
}

impl<F: Fn(usize) -> Lines> Viewport<F> {
    fn item_height(&self, item: usize) -> isize {
        (self.render)(item).len().cast_signed()
    }

    /// Finds the point `lines_up` lines above the end of `item`, which may be in another item. A
    /// negative number leads below the end.
    fn anchor_above(&self, mut item: usize, mut lines_up: isize) -> ScrollAnchor {
        while lines_up < 0 && item < self.last {
            item += 1;
            lines_up += self.item_height(item);
        }
        while item > 0 && lines_up >= self.item_height(item) {
            lines_up -= self.item_height(item);
            item -= 1;
        }
        ScrollAnchor {
            item,
            lines_below: lines_up.max(0).cast_unsigned(),
        }
    }

    /// Returns the anchor that puts `item` at the top of the view.
    fn starting_at(&self, item: usize) -> ScrollAnchor {
        self.anchor_above(item, self.item_height(item) - self.height.cast_signed())
    }

    /// Moves `bottom` just far enough to show all of `item`, or its start if it is too tall.
    fn revealing(&self, item: usize, mut bottom: ScrollAnchor) -> ScrollAnchor {
        if item >= bottom.item {
            bottom = ScrollAnchor::end_of(item);
        }
        let lines = self.lines(bottom);
        let shown = lines.iter().filter(|(owner, _)| *owner == item).count();
        if shown.cast_signed() < self.item_height(item) {
            return self.starting_at(item);
        }
        bottom
    }

    /// Items that have no lines do not count as lying below the view.
    fn is_at_end(&self, bottom: ScrollAnchor) -> bool {
        let mut later_items = bottom.item + 1..=self.last;
        bottom.lines_below == 0 && later_items.all(|item| self.item_height(item) == 0)
    }

    /// Renders items upwards from `bottom` until the view is full.
    fn lines(&self, bottom: ScrollAnchor) -> VisibleLines {
        let upwards = (0..=bottom.item).rev().flat_map(|item| {
            let lines = (self.render)(item);
            lines.into_iter().rev().map(move |line| (item, line))
        });
        let mut lines: VisibleLines = upwards.skip(bottom.lines_below).take(self.height).collect();
        lines.reverse();
        lines
    }
}
