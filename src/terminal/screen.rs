//! A pane's screen, and the shapes on it that many terminal programs share.

use std::num::NonZeroU16;

/// The characters that start an input line.
const INPUT_MARKERS: [char; 2] = ['❯', '›'];

/// The column at which the text of such a line starts, after the marker and a space.
const INPUT_COLUMN: u16 = 2;

/// The characters that mark the chosen row of a menu.
const MENU_MARKERS: [char; 3] = ['❯', '›', '●'];

/// One of these ends a plain prompt, such as `>>>` or `bot>`.
const PROMPT_ENDS: [char; 7] = ['>', '❯', '›', '»', '$', '#', '%'];

/// Lowercase phrases found near the bottom of a dialog.
const DIALOG_WORDS: [&str; 4] = ["esc to ", "enter to confirm", "enter confirm", "allow once"];

/// Lowercase phrases with which a program says how to interrupt its turn.
const BUSY_WORDS: [&str; 3] = ["esc to interrupt", "esc to cancel,", "esc to cancel)"];

/// In the line above a prompt, these show that a program wants an answer.
const ASKING_WORDS: [&str; 8] = [
    "y/n",
    "yes/no",
    "? (",
    "? [",
    "press enter",
    "press return",
    "hit enter",
    "any key",
];

/// In a prompt itself, these show that a program wants an answer.
const ASKING_PROMPTS: [&str; 7] = [
    "pass", "token", "secret", "confirm", "continue", "choice", "select",
];

const QUESTION_ENDS: [&str; 4] = ["(y/n)", "[y/n]", "(yes/no)", "[yes/no]"];

/// How many of the last lines that are not blank can belong to a dialog's footer, and to its menu.
const FOOTER_LINES: usize = 4;
const MENU_LINES: usize = 20;

/// What a program is showing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScreenState {
    /// Its prompt is empty, has the focus, and waits.
    Prompt,
    /// Enter would submit this text.
    Draft(String),
    Busy,
    /// The user stopped its last turn, and has not said what to do instead.
    Interrupted,
    /// Enter would choose something.
    Dialog,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caret {
    pub column: u16,
    pub row: u16,
    pub is_visible: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Screen {
    pub title: String,
    pub rows: Vec<String>,
    pub cursor: Caret,
    /// The cursor's row, up to the cursor.
    pub left_of_cursor: String,
    /// Whether text that is not styled as a placeholder stands at or after the cursor.
    has_text_ahead: bool,
}

/// How much of a dialog is quoted.
const QUESTION_LINES: usize = 7;
const MAX_QUESTION_BYTES: usize = 500;

/// Whether the text starts like `1. ` or `1) `.
fn is_numbered_option(text: &str) -> bool {
    let text = text.trim_start();
    let after_number = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let has_number = after_number.len() < text.len();
    has_number && (after_number.starts_with(". ") || after_number.starts_with(") "))
}

fn contains_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Spaces, and the characters that boxes and scroll bars are drawn with.
pub fn is_frame(c: char) -> bool {
    c.is_whitespace() || c == '\u{200b}' || ('\u{2500}'..='\u{259f}').contains(&c)
}

/// The text without any spaces or box-drawing characters, so that it can be compared however a
/// program has wrapped and framed it.
pub fn without_layout(text: &str) -> String {
    text.chars().filter(|&c| !is_frame(c)).collect()
}

/// Whether a row is a horizontal line, or the top or bottom of a box.
fn is_rule(row: &str) -> bool {
    const MIN_WIDTH: usize = 8;

    let start = row.trim().chars().take(MIN_WIDTH);
    start.filter(|&c| "─▄▀╭╰".contains(c)).count() == MIN_WIDTH
}

/// Whether the text is a prompt with nothing after it, such as `>>>` or `bot>`.
fn is_bare_prompt(text: &str) -> bool {
    let name = text.trim_end_matches(PROMPT_ENDS);
    let has_prompt_end = name.len() < text.len();
    has_prompt_end
        && name
            .chars()
            .all(|c| c.is_alphabetic() || "_-.()".contains(c))
}

/// Whether a cell holds text that a user may have typed. A placeholder is dim or coloured.
fn holds_plain_text(cell: &vt100::Cell) -> bool {
    let is_plain = cell.fgcolor() == vt100::Color::Default && !cell.dim() && !cell.inverse();
    is_plain && !cell.contents().trim_matches(is_frame).is_empty()
}

/// The rows from the bottom up, without blank ones and the frames of boxes.
fn lines_upwards(rows: &[String]) -> impl Iterator<Item = &str> {
    rows.iter()
        .rev()
        .map(|row| row.trim_matches(is_frame))
        .filter(|line| !line.is_empty())
}

impl Screen {
    /// `captured` has one line a row, with colours.
    pub fn new(title: &str, (columns, rows): (u16, u16), cursor: Caret, captured: &str) -> Self {
        // A spare row and column keep the emulator from scrolling or wrapping.
        let plus_one = |length| NonZeroU16::MIN.saturating_add(length);
        let mut parser = vt100::Parser::new(plus_one(rows), plus_one(columns), 0);
        parser.process(captured.replace('\n', "\r\n").as_bytes());
        let screen = parser.screen();

        let has_text_ahead = (cursor.column..columns)
            .filter_map(|column| screen.cell(cursor.row, column))
            .any(holds_plain_text);
        Self {
            title: title.into(),
            rows: screen.rows(0, columns).take(rows.into()).collect(),
            left_of_cursor: screen.contents_between(cursor.row, 0, cursor.row, cursor.column),
            has_text_ahead,
            cursor,
        }
    }

    pub fn is_blank(&self) -> bool {
        self.rows.iter().all(|row| row.trim().is_empty())
    }

    /// Returns the lines from the bottom up, without blank lines and the frames of boxes.
    pub fn last_lines(&self) -> impl Iterator<Item = &str> {
        lines_upwards(&self.rows)
    }

    /// The rows down to the cursor's, including that one.
    fn through_cursor(&self) -> &[String] {
        self.rows.get(..=self.cursor.row.into()).unwrap_or_default()
    }

    pub fn above_cursor(&self) -> &[String] {
        self.rows.get(..self.cursor.row.into()).unwrap_or_default()
    }

    pub fn below_cursor(&self) -> &[String] {
        self.rows
            .get(usize::from(self.cursor.row) + 1..)
            .unwrap_or_default()
    }

    /// Whether the last thing written before the cursor is `text`, however it is wrapped.
    pub fn has_at_cursor(&self, text: &str) -> bool {
        let before = self.above_cursor().concat() + &self.left_of_cursor;
        !self.has_text_ahead && without_layout(&before).ends_with(&without_layout(text))
    }

    /// Whether one of the last `count` lines says how to interrupt a turn.
    pub fn shows_interrupt_hint(&self, count: usize) -> bool {
        self.last_lines_contain(count, &BUSY_WORDS)
    }

    fn last_lines_contain(&self, count: usize, lowercase_phrases: &[&str]) -> bool {
        self.last_lines()
            .take(count)
            .any(|line| contains_any(&line.to_lowercase(), lowercase_phrases))
    }

    /// Whether the lowest line with a marker is the selected option of a menu. A numbered list in
    /// the history does not count, because the input line and its marker are below it.
    fn has_menu(&self) -> bool {
        let mut has_options_below = false;
        for line in self.last_lines().take(MENU_LINES) {
            let Some(selected) = line.strip_prefix(MENU_MARKERS) else {
                has_options_below |= is_numbered_option(line);
                continue;
            };
            if !is_numbered_option(selected) {
                return false;
            }
            // A draft may start with "1." too. Unlike a menu, it holds the cursor and has no
            // further options below it.
            let is_draft = selected.trim_start().starts_with("1.")
                && !has_options_below
                && self.marked_input().is_some();
            return !is_draft;
        }
        false
    }

    fn asks_yes_or_no(&self) -> bool {
        let Some(line) = lines_upwards(self.through_cursor()).next() else {
            return false;
        };
        let line = line.trim_end_matches([' ', ':', '?']).to_lowercase();
        QUESTION_ENDS.iter().any(|end| line.ends_with(end))
    }

    /// What an open dialog asks. That is the last lines above its choices, which hold the command
    /// that it asks about.
    pub fn question(&self) -> Option<String> {
        let is_decoration = |c: char| is_frame(c) || "❯›●>".contains(c);
        let mut lines: Vec<&str> = self
            .rows
            .iter()
            .map(|row| row.trim_matches(is_decoration))
            .filter(|line| !line.is_empty())
            .collect();
        if let Some(first_choice) = lines.iter().rposition(|line| line.starts_with("1. ")) {
            lines.truncate(first_choice);
        }

        let last_lines = &lines[lines.len().saturating_sub(QUESTION_LINES)..];
        let words: Vec<&str> = last_lines
            .iter()
            .flat_map(|line| line.split_whitespace())
            .collect();
        if words.is_empty() {
            return None;
        }
        let question = words.join(" ");
        let start = question.ceil_char_boundary(question.len().saturating_sub(MAX_QUESTION_BYTES));
        Some(question[start..].to_owned())
    }

    /// The state of a screen on which no input line is found.
    pub fn state_without_input(&self) -> ScreenState {
        let has_dialog_footer = !self.shows_interrupt_hint(FOOTER_LINES)
            && self.last_lines_contain(FOOTER_LINES, &DIALOG_WORDS);
        if has_dialog_footer || self.has_menu() || self.asks_yes_or_no() {
            ScreenState::Dialog
        } else {
            ScreenState::Unknown
        }
    }

    /// The state of the input that starts with `❯` or `›`, if the cursor is in one.
    fn marked_input(&self) -> Option<ScreenState> {
        if self.cursor.column < INPUT_COLUMN {
            return None;
        }
        // The later rows of an input are blank or indented.
        let rows = self.through_cursor();
        let first_row = rows
            .iter()
            .rposition(|row| !row.is_empty() && !row.starts_with("  "))?;
        let input = rows[first_row..].concat();
        let typed = input.strip_prefix(INPUT_MARKERS)?;

        // In a box, the input goes on to the bottom rule, so a row between the cursor and that rule
        // is more of a draft.
        let is_boxed = rows[..first_row].last().is_some_and(|row| is_rule(row));
        let continues_below =
            is_boxed && self.below_cursor().first().is_some_and(|row| !is_rule(row));
        let is_at_start = self.cursor.column == INPUT_COLUMN && first_row + 1 == rows.len();
        if is_at_start && !self.has_text_ahead && !continues_below {
            Some(ScreenState::Prompt)
        } else {
            Some(ScreenState::Draft(typed.into()))
        }
    }

    /// The state of a program whose input line starts with `❯` or `›` and holds the cursor.
    pub fn state_at_marker(&self) -> ScreenState {
        match self.marked_input() {
            Some(_) if self.has_menu() => ScreenState::Dialog,
            Some(state) => state,
            None => self.state_without_input(),
        }
    }

    /// Returns the text between the last two horizontal lines, and the lines above them from the
    /// bottom up. Returns `None` if more than `max_footer_lines` lines follow the box.
    pub fn last_box(
        &self,
        max_footer_lines: usize,
    ) -> Option<(String, impl Iterator<Item = &str>)> {
        let bottom = self.rows.iter().rposition(|row| is_rule(row))?;
        let top = self.rows[..bottom].iter().rposition(|row| is_rule(row))?;
        if lines_upwards(&self.rows[bottom..]).count() > max_footer_lines {
            return None;
        }

        let inside: Vec<&str> = self.rows[top + 1..bottom]
            .iter()
            .map(|row| row.trim_matches(is_frame))
            .collect();
        Some((inside.join("\n"), lines_upwards(&self.rows[..top])))
    }

    /// The state of a program that desk does not know. Its prompt may be waiting for an answer.
    pub fn state_of_unknown_program(&self) -> ScreenState {
        match self.state_of_cursor_line() {
            ScreenState::Prompt if self.follows_question() => ScreenState::Dialog,
            state => state,
        }
    }

    /// Whether the prompt, or what was written just before it, asks for something.
    fn follows_question(&self) -> bool {
        let mut above = lines_upwards(self.above_cursor());
        let last = above.next().unwrap_or_default();
        let before_last = above.next().unwrap_or_default();

        last.ends_with(['?', ':', '？', '：'])
            || contains_any(&last.to_lowercase(), &ASKING_WORDS)
            || contains_any(&self.left_of_cursor.to_lowercase(), &ASKING_PROMPTS)
            || (is_numbered_option(last) && is_numbered_option(before_last))
    }

    /// Classifies the screen by the cursor's line alone.
    fn state_of_cursor_line(&self) -> ScreenState {
        let marked = self.state_at_marker();
        if marked != ScreenState::Unknown {
            return marked;
        }
        let line = self.left_of_cursor.trim_matches(is_frame);
        let is_prompt = is_bare_prompt(line);
        let has_text_behind = !is_prompt && self.cursor.column > 0;
        if self.has_text_ahead || has_text_behind {
            ScreenState::Draft(line.into())
        } else if is_prompt || self.cursor.is_visible {
            ScreenState::Prompt
        } else {
            ScreenState::Unknown
        }
    }
}

#[cfg(test)]
impl Screen {
    /// A screen from its text, in which `▮` stands for the cursor. With none, it is hidden.
    pub fn sketch(text: &str) -> Self {
        let cursor = match text.split_once('▮') {
            Some((before, _)) => {
                let line = before.rsplit('\n').next().unwrap_or_default();
                Caret {
                    column: crate::protocol::text::strip_colour(line).chars().count() as u16,
                    row: before.matches('\n').count() as u16,
                    is_visible: true,
                }
            }
            None => Caret {
                column: 0,
                row: text.matches('\n').count() as u16 + 1,
                is_visible: false,
            },
        };
        Self::new("", (80, 24), cursor, &text.replace('▮', ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_empty_line_or_a_bare_prompt_takes_text() {
        for shown in [
            "▮",
            "hello\n▮",
            ">>> ▮",
            "bot> ▮",
            "│ > ▮      │",
            "───────────\n❯\u{a0}▮\n───────────\n  ? for shortcuts",
            "› ▮\x1b[2mAsk anything\x1b[0m",
            "❯ 1. do this\n  2. then that\n───\n❯ ▮\n───",
        ] {
            assert_eq!(
                Screen::sketch(shown).state_of_unknown_program(),
                ScreenState::Prompt,
                "{shown}"
            );
        }
    }

    #[test]
    fn text_on_the_line_is_a_draft() {
        for shown in [
            "half▮",
            "100%▮",
            "> a ->▮",
            "> ▮the cursor went home",
            "Password: ▮",
            "❯ 1. first▮",
            "❯ one\n\n  ▮",
            "───────────\n❯ ▮\n  second line\n───────────",
            "❯ press esc to cancel▮",
        ] {
            assert!(
                matches!(
                    Screen::sketch(shown).state_of_unknown_program(),
                    ScreenState::Draft(_)
                ),
                "{shown}"
            );
        }
    }

    #[test]
    fn menus_and_questions_are_dialogs() {
        for shown in [
            " Resume\n  ⌕ ▮Search\n Type to search · Esc to go back",
            "› 1. Yes▮\n  2. No",
            "│ ● 1. Trust folder │\n│   2. No │\n╰────╯\n▮",
            "Trust this folder?\nEnter to confirm\n▮",
            "Run it? [Y/n]: ▮",
            "Run it? (y/n)\n▮",
            "Drop table users? (Y/n)\n> ▮",
            "Continue? [Y/n] (default: yes)\n▮",
            "Delete all. Press Enter to go on, or Ctrl-C\n▮",
            "Which database?\n> ▮",
            "1) wipe\n2) keep\n> ▮",
            "Password> ▮",
        ] {
            assert_eq!(
                Screen::sketch(shown).state_of_unknown_program(),
                ScreenState::Dialog,
                "{shown}"
            );
        }
        assert_eq!(
            Screen::sketch("Pick one\n  apple\n  pear").state_of_unknown_program(),
            ScreenState::Unknown
        );
    }
}
