//! A dialog that shows a text, and may ask a question about it.

use std::time::{Duration, Instant};

use ratatui::Frame;
use ratatui::crossterm::event::{KeyEvent, KeyModifiers};
use ratatui::layout::Rect;

use crate::tui::field;
use crate::tui::render::RenderContext;
use crate::tui::style::PLAIN;

/// A letter this soon after another is taken for part of a word, and not for an answer. Otherwise a
/// user who types on, unaware of the dialog, could agree to it with the `y` in some word.
const TYPING_GAP: Duration = Duration::from_millis(700);

/// The letters that answer a question, and the hint that explains them.
pub struct AnswerKeys {
    pub letters: &'static [char],
    pub hint: &'static str,
}

struct NoticeQuestion<R> {
    keys: AnswerKeys,
    on_answer: Box<dyn Fn(char) -> R + Send>,
}

/// `R` is what an answer leads to. Its default means that nothing follows.
pub struct NoticeDialog<R> {
    text: String,
    top_line: usize,
    /// The end of the text has been on the screen. Until then, the user cannot agree to it.
    is_read: bool,
    question: Option<NoticeQuestion<R>>,
    last_letter_at: Option<Instant>,
}

impl<R: Default + 'static> NoticeDialog<R> {
    pub fn new(text: String) -> Self {
        Self {
            text,
            top_line: 0,
            is_read: false,
            question: None,
            last_letter_at: None,
        }
    }

    pub fn with_question(
        text: String,
        keys: AnswerKeys,
        on_answer: impl Fn(char) -> R + Send + 'static,
    ) -> Self {
        let on_answer = Box::new(on_answer);
        Self {
            question: Some(NoticeQuestion { keys, on_answer }),
            ..Self::new(text)
        }
    }

    /// Returns `None` while the dialog stays open.
    pub fn handle_key(&mut self, key: KeyEvent) -> Option<R> {
        if self.question.is_none() && field::is_submit(key) {
            return Some(R::default());
        }
        let letter = key.code.as_char()?;

        let is_mid_word = self
            .last_letter_at
            .is_some_and(|at| at.elapsed() <= TYPING_GAP);
        if let Some(question) = &self.question
            && question.keys.letters.contains(&letter)
            && key.modifiers == KeyModifiers::NONE
            && !is_mid_word
        {
            // Refusing is always safe, but the user can agree only to a text that they have seen.
            if !self.is_read && letter != 'n' {
                return None;
            }
            return Some((question.on_answer)(letter));
        }

        self.last_letter_at = Some(Instant::now());
        match letter {
            'j' => self.scroll(1),
            'k' => self.scroll(-1),
            _ => {}
        }
        None
    }

    pub fn scroll(&mut self, lines_down: isize) {
        self.top_line = self.top_line.saturating_add_signed(lines_down);
    }

    pub fn height(&self, cx: RenderContext<'_>) -> usize {
        cx.wrap("", &self.text, PLAIN).len()
    }

    /// Draws the text, and returns the hint that lists the dialog's keys.
    pub fn draw(
        &mut self,
        frame: &mut Frame<'_>,
        cx: RenderContext<'_>,
        area: Rect,
    ) -> &'static str {
        let lines = cx.wrap("", &self.text, PLAIN);
        let max_top_line = lines.len().saturating_sub(area.height.into());
        self.top_line = self.top_line.min(max_top_line);
        let shows_end = self.top_line == max_top_line;
        if shows_end && !area.is_empty() {
            self.is_read = true;
        }

        for (row, line) in area.rows().zip(&lines[self.top_line..]) {
            frame.render_widget(line, row);
        }

        match &self.question {
            Some(question) if self.is_read => question.keys.hint,
            _ if shows_end => "Esc close",
            _ => "↓ there is more · Esc close",
        }
    }
}
