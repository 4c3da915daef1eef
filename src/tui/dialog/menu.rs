//! A dialog that picks one or several items from a list, which typing narrows.

use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Position, Rect};
use ratatui::text::{Line, Span};

use crate::Result;
use crate::tui::field::{self, Field};
use crate::tui::lines::span;
use crate::tui::picker::Picker;
use crate::tui::render::RenderContext;
use crate::tui::style::{ACCENT, BOLD, PLAIN};

#[derive(Clone)]
pub struct MenuItem<T> {
    pub label: Vec<Span<'static>>,
    pub value: T,
}

/// An item is identified by its index in `labels`.
///
/// `R` is what an answer leads to. Its default means that nothing follows.
pub struct MenuDialog<R> {
    filter: Field,
    labels: Vec<Vec<Span<'static>>>,
    /// The items that match the filter.
    matches: Picker<usize>,
    /// The ticked items, in the order of ticking. It is `None` if only one can be picked.
    ticked: Option<Vec<usize>>,
    /// Where each line was last drawn, and its position in `matches`.
    drawn_rows: Vec<(Rect, usize)>,
    on_pick: Box<dyn Fn(Vec<usize>) -> Result<R> + Send>,
}

impl<R: Default + 'static> MenuDialog<R> {
    pub fn multiple<T: Clone + Send + 'static>(
        items: Vec<MenuItem<T>>,
        on_pick: impl Fn(Vec<T>) -> Result<R> + Send + 'static,
    ) -> Self {
        let (labels, values): (Vec<_>, Vec<T>) = items
            .into_iter()
            .map(|item| (item.label, item.value))
            .unzip();
        Self {
            filter: Field::new("", "Type to narrow"),
            matches: Picker::new((0..labels.len()).collect()),
            labels,
            ticked: Some(Vec::new()),
            drawn_rows: Vec::new(),
            on_pick: Box::new(move |picked| {
                let picked = picked.into_iter().map(|item| values[item].clone());
                on_pick(picked.collect())
            }),
        }
    }

    pub fn single<T: Clone + Send + 'static>(
        items: Vec<MenuItem<T>>,
        on_pick: impl Fn(T) -> Result<R> + Send + 'static,
    ) -> Self {
        let mut menu = Self::multiple(items, move |mut picked| match picked.pop() {
            Some(value) => on_pick(value),
            None => Ok(R::default()),
        });
        menu.ticked = None;
        menu
    }

    fn allows_several(&self) -> bool {
        self.ticked.is_some()
    }

    pub fn select(&mut self, index: usize) {
        self.matches.select(index);
    }

    pub fn step(&mut self, rows: isize) {
        self.matches.step(rows);
    }

    /// Returns the callback's result if the key answers the dialog.
    pub fn handle_key(&mut self, key: KeyEvent) -> Option<Result<R>> {
        if field::is_submit(key) {
            return self.submit();
        }
        if self.allows_several() && key.code == KeyCode::Char(' ') {
            self.toggle_tick();
        } else {
            self.filter.handle_key(key);
            self.apply_filter();
        }
        None
    }

    /// Returns the callback's result if the click answers the dialog.
    pub fn click(&mut self, position: Position) -> Option<Result<R>> {
        let &(_, index) = self
            .drawn_rows
            .iter()
            .find(|(area, _)| area.contains(position))?;
        self.select(index);
        if !self.allows_several() {
            return self.submit();
        }
        self.toggle_tick();
        None
    }

    pub fn paste(&mut self, text: &str) -> Result<()> {
        self.filter.paste(text)?;
        self.apply_filter();
        Ok(())
    }

    fn submit(&self) -> Option<Result<R>> {
        let picked = match &self.ticked {
            Some(ticked) => ticked.clone(),
            None => vec![*self.matches.selected()?],
        };
        Some((self.on_pick)(picked))
    }

    fn toggle_tick(&mut self) {
        let (Some(ticked), Some(item)) = (&mut self.ticked, self.matches.selected()) else {
            return;
        };
        if ticked.contains(item) {
            ticked.retain(|other| other != item);
        } else {
            ticked.push(*item);
        }
    }

    fn apply_filter(&mut self) {
        let wanted = self.filter.text().to_lowercase();
        let mut matches = Vec::new();
        for (item, label) in self.labels.iter().enumerate() {
            let text = Line::from(label.clone()).to_string();
            if text.to_lowercase().contains(&wanted) {
                matches.push(item);
            }
        }
        self.matches = Picker::new(matches);
    }

    /// One row for the filter, and one for each item. The height does not shrink as the filter
    /// narrows the list.
    pub fn height(&self) -> usize {
        1 + self.labels.len().max(1)
    }

    /// Draws the menu, and returns the hint that lists its keys.
    pub fn draw(
        &mut self,
        frame: &mut Frame<'_>,
        cx: RenderContext<'_>,
        area: Rect,
    ) -> &'static str {
        let [filter_area, list_area] = Layout::vertical([Length(1), Fill(1)]).areas(area);
        self.filter.draw_with_cursor(frame, filter_area);

        let selected = self.matches.index;
        let lines = self
            .matches
            .visible_lines(list_area.height.into(), |index, &item| {
                let pointer = if index == selected { "❯ " } else { "  " };
                let style = if index == selected { BOLD } else { PLAIN };
                let mut spans = vec![span(pointer, ACCENT.bold())];
                if let Some(ticked) = &self.ticked {
                    spans.push(checkbox(ticked, item));
                }
                spans.extend_from_slice(&self.labels[item]);
                vec![cx.clip(spans).patch_style(style)]
            });

        self.drawn_rows.clear();
        for (row, (index, line)) in list_area.rows().zip(lines) {
            self.drawn_rows.push((row, index));
            frame.render_widget(line, row);
        }

        if self.allows_several() {
            "Space tick · Enter done · Esc cancel"
        } else {
            "Enter choose · Esc cancel"
        }
    }
}

/// A ticked item's box shows its place in the order of ticking.
fn checkbox(ticked: &[usize], item: usize) -> Span<'static> {
    match ticked.iter().position(|&other| other == item) {
        Some(rank) => format!("[{}] ", rank + 1).into(),
        None => "[ ] ".into(),
    }
}
