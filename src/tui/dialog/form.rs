//! A dialog of labelled text fields.

use ratatui::Frame;
use ratatui::crossterm::event::KeyEvent;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Position, Rect};

use crate::Result;
use crate::tui::field::{self, Field};
use crate::tui::lines::span;
use crate::tui::style::{ACCENT, DIM};

const LABEL_WIDTH: u16 = 10;

/// Describes one field of a form.
pub struct FormField<'a> {
    label: &'static str,
    text: &'a str,
    placeholder: &'a str,
}

impl<'a> FormField<'a> {
    pub fn new(label: &'static str) -> Self {
        Self {
            label,
            text: "",
            placeholder: "",
        }
    }

    /// Sets the text that the field starts with.
    pub fn text(self, text: &'a str) -> Self {
        Self { text, ..self }
    }

    /// Sets what the field shows while it is empty.
    pub fn placeholder(self, placeholder: &'a str) -> Self {
        Self {
            placeholder,
            ..self
        }
    }
}

struct FormRow {
    label: &'static str,
    field: Field,
    /// Where the row was last drawn.
    area: Rect,
}

/// `R` is what an answer leads to. Its default means that nothing follows.
pub struct FormDialog<R> {
    rows: Vec<FormRow>,
    focused: usize,
    on_submit: Box<dyn Fn(Vec<String>) -> Result<R> + Send>,
}

impl<R: Default + 'static> FormDialog<R> {
    pub fn new<const N: usize>(
        fields: [FormField<'_>; N],
        on_submit: impl Fn([String; N]) -> Result<R> + Send + 'static,
    ) -> Self {
        let rows = fields.map(|field| FormRow {
            label: field.label,
            field: Field::new(field.text, field.placeholder),
            area: Rect::ZERO,
        });
        Self {
            rows: rows.into(),
            focused: 0,
            // There is one text for each of the `N` rows, so the conversion cannot fail.
            on_submit: Box::new(move |texts| match texts.try_into() {
                Ok(texts) => on_submit(texts),
                Err(_) => Ok(R::default()),
            }),
        }
    }

    pub fn has_one_field(&self) -> bool {
        self.rows.len() == 1
    }

    /// Returns the callback's result if the key submits the form.
    pub fn handle_key(&mut self, key: KeyEvent) -> Option<Result<R>> {
        if field::is_submit(key) {
            let texts = self.rows.iter().map(|row| row.field.text()).collect();
            return Some((self.on_submit)(texts));
        }
        self.rows[self.focused].field.handle_key(key);
        None
    }

    /// Moves to the next field, or to the previous one if `direction` is negative. It wraps around.
    pub fn step(&mut self, direction: isize) {
        let next = self.focused.cast_signed() + direction.signum();
        self.focused = next
            .rem_euclid(self.rows.len().cast_signed())
            .cast_unsigned();
    }

    pub fn click(&mut self, position: Position) {
        if let Some(index) = self.rows.iter().position(|row| row.area.contains(position)) {
            self.focused = index;
        }
    }

    pub fn paste(&mut self, text: &str) -> Result<()> {
        self.rows[self.focused].field.paste(text)
    }

    pub fn height(&self, width: u16) -> usize {
        self.row_heights(width).map(usize::from).sum()
    }

    fn row_heights(&self, width: u16) -> impl Iterator<Item = u16> {
        let field_width = width.saturating_sub(LABEL_WIDTH);
        self.rows
            .iter()
            .map(move |row| row.field.height(field_width))
    }

    /// Draws the form, and returns the hint that lists its keys.
    pub fn draw(&mut self, frame: &mut Frame<'_>, area: Rect) -> &'static str {
        let row_areas = Layout::vertical(self.row_heights(area.width)).split(area);
        for (index, row) in self.rows.iter_mut().enumerate() {
            row.area = row_areas[index];
            let [label_area, field_area] =
                Layout::horizontal([Length(LABEL_WIDTH), Fill(1)]).areas(row.area);
            if index == self.focused {
                frame.render_widget(span(row.label, ACCENT.bold()), label_area);
                row.field.draw_with_cursor(frame, field_area);
            } else {
                frame.render_widget(span(row.label, DIM), label_area);
                row.field.draw(frame, field_area);
            }
        }

        if self.has_one_field() {
            "Enter done · Esc cancel"
        } else {
            "Tab next field · Enter done · Esc cancel"
        }
    }
}
