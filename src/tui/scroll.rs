//! A window over items of unknown height, which draws only those in view.

use ratatui::text::Line;

use super::style::{ASIDE, Lines};

/// Each line with the item that it belongs to.
pub type Window = Vec<(usize, Line<'static>)>;

#[derive(Debug, Default)]
pub struct Scroll {
    /// The item on the last line, and how many of its lines lie below. `None` stays at the end.
    pub foot: Option<(usize, usize)>,
    /// The lines to scroll up at the next draw, when heights are known.
    pub lines_up: isize,
    pub reveal: Option<usize>,
    /// The item to put at the top at the next draw.
    pub top: Option<usize>,
    /// Once it shows the start, it stays there while items or the height change.
    pub keeps_top: bool,
}

struct DrawnItems<F> {
    count: usize,
    draw: F,
}

impl<F: Fn(usize) -> Lines> DrawnItems<F> {
    fn height(&self, item: usize) -> isize {
        (self.draw)(item).len().cast_signed()
    }

    /// Turns any number of lines below an item into a foot.
    fn foot(&self, mut item: usize, mut below: isize) -> (usize, usize) {
        while below < 0 && item + 1 < self.count {
            item += 1;
            below += self.height(item);
        }
        while item > 0 && below >= self.height(item) {
            below -= self.height(item);
            item -= 1;
        }
        (item, below.max(0).cast_unsigned())
    }

    fn with_top(&self, item: usize, height: usize) -> (usize, usize) {
        self.foot(item, self.height(item) - height.cast_signed())
    }

    fn above(&self, (foot, below): (usize, usize), height: usize) -> Window {
        let upwards = (0..=foot).rev().flat_map(|item| {
            (self.draw)(item)
                .into_iter()
                .rev()
                .map(move |line| (item, line))
        });
        let mut window: Window = upwards.skip(below).take(height).collect();
        window.reverse();
        window
    }
}

impl Scroll {
    pub fn at_top() -> Self {
        Self {
            foot: Some((0, 0)),
            top: Some(0),
            keeps_top: true,
            ..Self::default()
        }
    }

    pub fn window(&mut self, count: usize, height: usize, draw: impl Fn(usize) -> Lines) -> Window {
        let Some(last) = count.checked_sub(1) else {
            return Vec::new();
        };
        let items = DrawnItems { count, draw };
        let from_top = self
            .top
            .take()
            .map(|top| items.with_top(top.min(last), height));
        let (item, below) = from_top
            .or(self.foot)
            .filter(|(item, _)| *item <= last)
            .unwrap_or((last, 0));
        let mut foot = items.foot(
            item,
            below.cast_signed() + std::mem::take(&mut self.lines_up),
        );
        if let Some(wanted) = self.reveal.take().map(|wanted| wanted.min(last)) {
            if wanted >= foot.0 {
                foot = (wanted, 0);
            }
            let shown = items
                .above(foot, height)
                .iter()
                .filter(|(item, _)| *item == wanted)
                .count();
            if shown.cast_signed() < items.height(wanted) {
                foot = items.with_top(wanted, height);
            }
        }
        let mut window = items.above(foot, height);
        if window.len() < height {
            foot = items.with_top(0, height);
            window = items.above(foot, height);
        }
        let is_at_top =
            window.first().is_some_and(|(item, _)| *item == 0) && foot == items.with_top(0, height);
        self.top = (self.keeps_top && is_at_top).then_some(0);
        // Items that draw nothing do not count as lying below.
        let is_at_end = foot.1 == 0 && (foot.0 + 1..count).all(|item| items.height(item) == 0);
        self.foot = Some(if is_at_end { (last, 0) } else { foot });
        window
    }

    pub fn has_more_below(&self, count: usize) -> bool {
        self.foot
            .zip(count.checked_sub(1))
            .is_some_and(|(foot, last)| foot != (last, 0))
    }

    /// Call after drawing, to go on with whatever is added.
    pub fn follow_if_at_end(&mut self, count: usize) {
        self.foot
            .take_if(|foot| count == 0 || *foot == (count - 1, 0));
    }
}

/// A list with one item chosen, which stays chosen while the list changes.
#[derive(Debug)]
pub struct Picker<K> {
    pub keys: Vec<K>,
    pub at: usize,
    pub scroll: Scroll,
}

impl<K> Default for Picker<K> {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            at: 0,
            scroll: Scroll::at_top(),
        }
    }
}

impl<K: PartialEq> Picker<K> {
    pub fn chosen(&self) -> Option<&K> {
        self.keys.get(self.at)
    }

    pub fn fill(&mut self, keys: Vec<K>) {
        let kept = keys.iter().position(|key| Some(key) == self.chosen());

        (self.at, self.keys) = (
            kept.unwrap_or(self.at.min(keys.len().saturating_sub(1))),
            keys,
        );
    }

    pub fn choose(&mut self, at: usize) {
        self.at = at.min(self.keys.len().saturating_sub(1));
        self.scroll.reveal = Some(self.at);
    }

    pub fn step(&mut self, by: isize) {
        self.choose(self.at.saturating_add_signed(by));
    }

    pub fn window(&mut self, height: usize, draw: impl Fn(usize, &K) -> Lines) -> Window {
        self.scroll
            .window(self.keys.len(), height, |at| draw(at, &self.keys[at]))
    }

    /// Like [`Self::window`], with a heading above each run of items that have the same one.
    pub fn grouped(
        &mut self,
        height: usize,
        heading: impl Fn(&K) -> Option<Line<'static>>,
        draw: impl Fn(&K) -> Lines,
    ) -> Window {
        self.scroll.window(self.keys.len(), height, |at| {
            let before = at.checked_sub(1).map(|at| heading(&self.keys[at]));
            let own = heading(&self.keys[at])
                .filter(|it| before.iter().flatten().all(|other| other != it));
            let gap = own.as_ref().and(before).map(|_| Line::default());
            gap.into_iter()
                .chain(own)
                .map(|line| line.style(ASIDE))
                .chain(draw(&self.keys[at]))
                .collect()
        })
    }
}
