//! An editable text field.

use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Rect;
use ratatui_textarea::{CursorMove, DataCursor, TextArea, WrapMode};
use unicode_width::UnicodeWidthStr;

use super::style::{DIM, PLAIN};
use crate::Result;
use crate::protocol::agent::turn::Ask;
use crate::protocol::text;

/// A field with more rows than this scrolls.
const MAX_HEIGHT: usize = 8;

/// A guess at how many columns of each row word wrapping leaves empty.
const WRAP_SLACK: usize = 8;

pub struct Field {
    editor: TextArea<'static>,
}

impl Field {
    pub fn new(content: &str, placeholder: &str) -> Self {
        let mut editor = TextArea::from(text::inert(content).split('\n'));
        editor.set_placeholder_text(placeholder);
        editor.set_placeholder_style(DIM);
        editor.set_cursor_line_style(PLAIN);
        // We show the terminal's own cursor instead, because input methods need it.
        editor.set_cursor_style(PLAIN);
        editor.set_wrap_mode(WrapMode::WordOrGlyph);

        let mut field = Self { editor };
        field.move_to_end();
        field
    }

    pub fn text(&self) -> String {
        self.editor.lines().join("\n")
    }

    pub fn is_empty(&self) -> bool {
        self.editor.is_empty()
    }

    pub fn clear(&mut self) {
        self.editor.clear();
    }

    fn move_to_end(&mut self) {
        self.editor.move_cursor(CursorMove::Bottom);
        self.editor.move_cursor(CursorMove::End);
    }

    /// Puts `text` on a line of its own, before what has been typed.
    pub fn prepend(&mut self, text: &str) {
        let whole = format!("{text}\n{}", self.text());
        self.clear();
        self.editor.insert_str(whole.trim_end());
    }

    /// Adds a paragraph at the end, and leaves the cursor below it.
    pub fn append_paragraph(&mut self, text: &str) {
        self.move_to_end();
        let gap = if self.is_empty() { "" } else { "\n\n" };
        self.editor.insert_str(format!("{gap}{text}\n\n"));
    }

    /// Edits the text. Ctrl-U deletes to the start of the line, as in a shell. A character that a
    /// terminal would act on, such as a control character, is ignored.
    pub fn handle_key(&mut self, key: KeyEvent) {
        if is_line_break(key) {
            self.editor.insert_newline();
        } else if is_ctrl(key, 'u') {
            self.editor.delete_line_by_head();
        } else if !key.code.as_char().is_some_and(text::is_active) {
            self.editor.input(key);
        }
    }

    pub fn paste(&mut self, pasted: &str) -> Result<()> {
        if pasted.len() + self.text().len() > Ask::MAX_TEXT_BYTES {
            return Err(Ask::too_large());
        }
        // Terminals send the end of a line as CR.
        let plain = text::strip_colour(pasted)
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        self.editor.insert_str(text::inert(&plain));
        Ok(())
    }

    /// Estimates how many rows the text needs. If wrapped words need more, the field scrolls.
    pub fn height(&self, width: u16) -> u16 {
        // The lower limit keeps `width - WRAP_SLACK` positive, however narrow the field is.
        let width = usize::from(width).max(2 * WRAP_SLACK);
        let mut rows = 0;
        for line in self.editor.lines().iter().take(MAX_HEIGHT) {
            let line_width = line.width();
            if line_width < width {
                rows += 1;
            } else {
                rows += line_width.div_ceil(width - WRAP_SLACK);
            }
        }
        rows.min(MAX_HEIGHT) as u16
    }

    pub fn draw(&self, frame: &mut Frame<'_>, area: Rect) {
        if !area.is_empty() {
            frame.render_widget(&self.editor, area);
        }
    }

    pub fn draw_with_cursor(&self, frame: &mut Frame<'_>, area: Rect) {
        if area.is_empty() {
            return;
        }
        self.draw(frame, area);

        let cursor = self.editor.screen_cursor();
        let (top_row, _) = self.editor.scroll_offset();
        let column = (cursor.col as u16).min(area.width - 1);
        let row = (cursor.row as u16)
            .saturating_sub(top_row)
            .min(area.height - 1);
        frame.set_cursor_position((area.x + column, area.y + row));
    }

    /// Returns what stands between an `@` and the cursor, in lowercase.
    pub fn partial_mention(&self) -> Option<String> {
        let DataCursor(row, column) = self.editor.cursor();
        let line = self.editor.lines().get(row)?;
        let before_cursor: String = line.chars().take(column).collect();
        let (before_at, typed) = before_cursor.rsplit_once('@')?;

        // An `@` inside a word, as in an email address, starts no mention.
        if before_at.ends_with(|c: char| c.is_ascii_alphanumeric()) {
            return None;
        }
        Some(typed.to_ascii_lowercase())
    }

    /// Replaces the partial mention with `name` and a space.
    pub fn complete_mention(&mut self, name: &str) {
        let typed = self.partial_mention().unwrap_or_default();
        for _ in typed.chars() {
            self.editor.delete_char();
        }
        self.editor.insert_str(format!("{name} "));
    }
}

/// Whether a key starts a new line. Enter alone submits the field instead.
pub fn is_line_break(key: KeyEvent) -> bool {
    let is_modified_enter = key.code == KeyCode::Enter && !key.modifiers.is_empty();
    is_modified_enter || is_ctrl(key, 'j')
}

pub fn is_submit(key: KeyEvent) -> bool {
    key.code == KeyCode::Enter && !is_line_break(key)
}

fn is_ctrl(key: KeyEvent, letter: char) -> bool {
    key.code == KeyCode::Char(letter) && key.modifiers == KeyModifiers::CONTROL
}
