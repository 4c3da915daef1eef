//! Text that is being typed: one field, and the composer with its draft and completion.

use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Rect;
use ratatui_textarea::{CursorMove, DataCursor, TextArea, WrapMode};
use unicode_width::UnicodeWidthStr;

use super::style::{DIM, PLAIN};
use crate::Result;
use crate::client::Client;
use crate::ops::{DraftTarget, LoadDraft, SaveDraft};
use crate::protocol::agent::turn::Ask;
use crate::protocol::{Member, text};

const MAX_LINES: usize = 8;

pub struct Field(TextArea<'static>);

impl Field {
    pub fn new(content: &str, placeholder: &str) -> Self {
        let mut area = TextArea::from(text::inert(content).split('\n'));
        area.set_placeholder_text(placeholder);
        area.set_placeholder_style(DIM);
        area.set_cursor_line_style(PLAIN);
        // The terminal's own cursor shows the place, as input methods need.
        area.set_cursor_style(PLAIN);
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        area.move_cursor(CursorMove::Bottom);
        area.move_cursor(CursorMove::End);
        Self(area)
    }

    pub fn text(&self) -> String {
        self.0.lines().join("\n")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn put_before(&mut self, text: &str) {
        let whole = format!("{text}\n{}", self.text());
        self.clear();
        self.0.insert_str(whole.trim_end());
    }

    /// Adds a paragraph at the end, and leaves the cursor below it.
    pub fn add_paragraph(&mut self, text: &str) {
        self.0.move_cursor(CursorMove::Bottom);
        self.0.move_cursor(CursorMove::End);
        let gap = if self.is_empty() { "" } else { "\n\n" };
        self.0.insert_str(format!("{gap}{text}\n\n"));
    }

    pub fn is_line_break(key: KeyEvent) -> bool {
        (key.code == KeyCode::Enter && !key.modifiers.is_empty())
            || (key.code, key.modifiers) == (KeyCode::Char('j'), KeyModifiers::CONTROL)
    }

    pub fn key(&mut self, key: KeyEvent) {
        match (key.code, key.modifiers) {
            _ if Self::is_line_break(key) => self.0.insert_newline(),
            (KeyCode::Char('u'), KeyModifiers::CONTROL) => _ = self.0.delete_line_by_head(),
            (KeyCode::Char(c), _) if text::is_active(c) => {}
            _ => _ = self.0.input(key),
        }
    }

    pub fn paste(&mut self, pasted: &str) -> Result<()> {
        if pasted.len() + self.text().len() > Ask::MAX_TEXT_BYTES {
            return Err(Ask::too_large());
        }
        // Terminals send a line's end as CR.
        self.0.insert_str(text::inert(
            &text::strip_colour(pasted)
                .replace("\r\n", "\n")
                .replace('\r', "\n"),
        ));
        Ok(())
    }

    /// Returns the field's height. Wrapped words can need more rows, and then the field scrolls.
    pub fn height(&self, width: u16) -> u16 {
        let lines = self.0.lines().iter().take(MAX_LINES);
        let rows = lines.map(|line| match (line.width(), usize::from(width.max(16))) {
            (used, room) if used < room => 1,
            (used, room) => used.div_ceil(room - 8),
        });
        rows.sum::<usize>().min(MAX_LINES) as u16
    }

    pub fn draw(&self, frame: &mut Frame<'_>, area: Rect, has_focus: bool) {
        if area.is_empty() {
            return;
        }
        frame.render_widget(&self.0, area);
        let (cursor, (top, _)) = (self.0.screen_cursor(), self.0.scroll_offset());
        if has_focus {
            let column = (cursor.col as u16).min(area.width - 1);
            frame.set_cursor_position((
                area.x + column,
                area.y + (cursor.row as u16).saturating_sub(top).min(area.height - 1),
            ));
        }
    }

    /// What stands between an `@` and the cursor.
    fn mention_so_far(&self) -> Option<String> {
        let DataCursor(row, column) = self.0.cursor();
        let before: String = self.0.lines().get(row)?.chars().take(column).collect();
        let (earlier, typed) = before.rsplit_once('@')?;
        (!earlier.ends_with(|c: char| c.is_ascii_alphanumeric()))
            .then(|| typed.to_ascii_lowercase())
    }
}

/// The message editor. Its text is kept as a draft when it is dropped.
pub struct Composer {
    pub field: Field,
    pub to: DraftTarget,
    /// The position of the chosen completion, which wraps around the list.
    pub choice: isize,
    /// The user has closed the completions, until the next key.
    pub is_declined: bool,
    client: Client,
    saved: String,
}

impl Composer {
    pub fn new(client: &Client, to: DraftTarget, placeholder: &str) -> Self {
        let saved = client
            .or_report(client.call(LoadDraft(to.clone())))
            .unwrap_or_default();
        Self {
            field: Field::new(&saved, placeholder),
            to,
            choice: 0,
            is_declined: false,
            client: client.clone(),
            saved,
        }
    }

    /// Returns the completions, and which of them is chosen.
    pub fn completions(&self, members: &[Member]) -> Option<(Vec<String>, usize)> {
        let typed = self
            .field
            .mention_so_far()
            .filter(|_| !self.is_declined && !members.is_empty())?;
        let mut members: Vec<&Member> = members.iter().collect();
        members.sort_by_key(|member| !member.is_agent());
        let mut names: Vec<String> = members
            .iter()
            .map(|member| member.handle.to_string())
            .chain(["channel".into()])
            .collect();
        names.retain(|name| name.to_ascii_lowercase().starts_with(&typed));
        let chosen = self.choice.checked_rem_euclid(names.len().cast_signed())?;
        Some((names, chosen.cast_unsigned()))
    }

    pub fn is_typed_in_full(&self, name: &str) -> bool {
        self.field
            .mention_so_far()
            .is_some_and(|typed| typed.eq_ignore_ascii_case(name))
    }

    pub fn complete(&mut self, name: &str) {
        self.field
            .mention_so_far()
            .unwrap_or_default()
            .chars()
            .for_each(|_| _ = self.field.0.delete_char());
        self.field.0.insert_str(format!("{name} "));
    }

    pub fn save(&mut self) {
        let text = self.field.text();
        let save = SaveDraft {
            to: self.to.clone(),
            text: text.clone(),
        };
        if text != self.saved && self.client.or_report(self.client.call(save)).is_some() {
            self.saved = text;
        }
    }
}

impl Drop for Composer {
    fn drop(&mut self) {
        self.save();
    }
}
