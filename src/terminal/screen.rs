//! A pane's screen, and the shapes on it that many terminal programs share.

use std::num::NonZeroU16;

/// The characters that start an input line.
const MARKERS: [char; 2] = ['❯', '›'];

/// The characters that mark the chosen row of a menu.
const MENU_MARKERS: [char; 3] = ['❯', '›', '●'];

/// One of these ends a plain prompt, such as `>>>` or `bot>`.
const PROMPT_ENDS: [char; 7] = ['>', '❯', '›', '»', '$', '#', '%'];

/// Lowercase phrases found near the bottom of a dialog. The next list names busy lines instead.
const DIALOG_WORDS: [&str; 4] = ["esc to ", "enter to confirm", "enter confirm", "allow once"];
const BUSY_WORDS: [&str; 3] = ["esc to interrupt", "esc to cancel,", "esc to cancel)"];

/// In the line above a prompt, and in the prompt itself, these show that a program wants an answer.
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
const ASKING_PROMPTS: [&str; 7] = [
    "pass", "token", "secret", "confirm", "continue", "choice", "select",
];
const QUESTION_ENDS: [&str; 4] = ["(y/n)", "[y/n]", "(yes/no)", "[yes/no]"];

/// How many of the last lines that are not blank can belong to a dialog's foot, and to its menu.
const FOOT_LINES: usize = 4;
const MENU_LINES: usize = 20;

/// What a program is showing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scene {
    /// Its prompt is empty, has the focus, and waits.
    Prompt,
    /// Enter would submit this text.
    Draft(String),
    Busy,
    /// The user stopped its last turn, and has not said what to do instead.
    Interrupted,
    /// Enter would choose something.
    Dialog,
    /// Nothing that is recognised.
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

fn is_option(text: &str) -> bool {
    let rest = text
        .trim_start()
        .trim_start_matches(|c: char| c.is_ascii_digit());
    rest.len() < text.trim_start().len() && (rest.starts_with(". ") || rest.starts_with(") "))
}

/// Spaces, and the characters that boxes and scroll bars are drawn with.
pub fn is_frame(c: char) -> bool {
    c.is_whitespace() || c == '\u{200b}' || ('\u{2500}'..='\u{259f}').contains(&c)
}

/// The text without what a program's wrapping and framing can add to it.
pub fn squeeze(text: &str) -> String {
    text.chars().filter(|&c| !is_frame(c)).collect()
}

/// Whether a row is a horizontal line, or the top or bottom of a box.
fn is_rule(row: &str) -> bool {
    row.trim()
        .chars()
        .take(8)
        .filter(|&c| "─▄▀╭╰".contains(c))
        .count()
        == 8
}

impl Screen {
    /// `captured` has one line a row, with colours. `size` is (columns, rows).
    pub fn new(title: &str, (columns, rows): (u16, u16), cursor: Caret, captured: &str) -> Self {
        // A spare row and column keep the emulator from scrolling or wrapping.
        let roomy = |length| NonZeroU16::MIN.saturating_add(length);
        let mut parser = vt100::Parser::new(roomy(rows), roomy(columns), 0);
        parser.process(captured.replace('\n', "\r\n").as_bytes());
        let screen = parser.screen();
        let is_typed = |cell: &vt100::Cell| {
            let is_plain =
                cell.fgcolor() == vt100::Color::Default && !cell.dim() && !cell.inverse();
            is_plain && !cell.contents().trim_matches(is_frame).is_empty()
        };
        let mut ahead = (cursor.column..columns).filter_map(|x| screen.cell(cursor.row, x));
        Self {
            title: title.into(),
            rows: screen.rows(0, columns).take(rows.into()).collect(),
            left_of_cursor: screen.contents_between(cursor.row, 0, cursor.row, cursor.column),
            has_text_ahead: ahead.any(is_typed),
            cursor,
        }
    }

    pub fn is_blank(&self) -> bool {
        self.rows.iter().all(|row| row.trim().is_empty())
    }

    /// Returns the lines from the bottom up, without blank lines and the frames of boxes.
    pub fn last_lines(&self) -> impl Iterator<Item = &str> {
        Self::upwards(&self.rows)
    }

    fn upwards(rows: &[String]) -> impl Iterator<Item = &str> {
        rows.iter()
            .rev()
            .map(|row| row.trim_matches(is_frame))
            .filter(|line| !line.is_empty())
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
        !self.has_text_ahead && squeeze(&before).ends_with(&squeeze(text))
    }

    /// Whether one of the last `lines` lines says how to interrupt a turn.
    pub fn shows_work(&self, lines: usize) -> bool {
        let mut lines = self.last_lines().take(lines).map(str::to_lowercase);
        lines.any(|line| BUSY_WORDS.iter().any(|word| line.contains(word)))
    }

    /// A numbered list in the history has an input line below it, which a menu replaces.
    fn has_menu(&self) -> bool {
        let lines = || self.last_lines().take(MENU_LINES);
        let has_others = || {
            lines()
                .take_while(|line| !line.starts_with(MENU_MARKERS))
                .any(is_option)
        };
        // A draft may start with a number too.
        lines()
            .find_map(|line| line.strip_prefix(MENU_MARKERS))
            .is_some_and(|row| {
                is_option(row)
                    && (self.marked_input().is_none()
                        || !row.trim_start().starts_with("1.")
                        || has_others())
            })
    }

    fn asks_yes_or_no(&self) -> bool {
        let rows = self.rows.get(..=self.cursor.row.into()).unwrap_or_default();
        let line = Self::upwards(rows)
            .next()
            .unwrap_or_default()
            .to_lowercase();
        QUESTION_ENDS
            .iter()
            .any(|end| line.trim_end_matches([' ', ':', '?']).ends_with(end))
    }

    /// What an open dialog asks: the last lines above its choices, which have the command in question.
    pub fn question(&self) -> Option<String> {
        let trim = |row| str::trim_matches(row, |c: char| is_frame(c) || "❯›●>".contains(c));
        let mut lines = Vec::from_iter(
            self.rows
                .iter()
                .map(|row| trim(row))
                .filter(|it| !it.is_empty()),
        );
        if let Some(first_choice) = lines.iter().rposition(|line| line.starts_with("1. ")) {
            lines.truncate(first_choice);
        }
        let question = lines[lines.len().saturating_sub(QUESTION_LINES)..].join(" ");
        let question = Vec::from_iter(question.split_whitespace()).join(" ");
        let start = question.ceil_char_boundary(question.len().saturating_sub(MAX_QUESTION_BYTES));
        Some(question[start..].to_owned()).filter(|question| !question.is_empty())
    }

    /// The scene of a screen on which no input line is found.
    pub fn without_input(&self) -> Scene {
        let mut foot = self.last_lines().take(FOOT_LINES).map(str::to_lowercase);
        let has_dialog_foot = !self.shows_work(FOOT_LINES)
            && foot.any(|line| DIALOG_WORDS.iter().any(|word| line.contains(word)));
        if has_dialog_foot || self.has_menu() || self.asks_yes_or_no() {
            Scene::Dialog
        } else {
            Scene::Unknown
        }
    }

    /// The input line that starts with `❯` or `›`, if the cursor is in one.
    fn marked_input(&self) -> Option<Scene> {
        let rows = self
            .rows
            .get(..=self.cursor.row.into())
            .filter(|_| self.cursor.column >= 2)?;
        let first = rows
            .iter()
            .rposition(|row| !row.is_empty() && !row.starts_with("  "))?;
        let typed = rows.get(first..)?.concat();
        let typed = typed.strip_prefix(MARKERS)?;
        let continues = self.below_cursor().first().is_some_and(|row| {
            first > 0 && rows.get(first - 1).is_some_and(|top| is_rule(top)) && !is_rule(row)
        });
        let is_empty = self.cursor.column == 2 && first + 1 == rows.len() && !self.has_text_ahead;
        Some(if is_empty && !continues {
            Scene::Prompt
        } else {
            Scene::Draft(typed.into())
        })
    }

    /// The scene of a program whose input line starts with `❯` or `›` and holds the cursor.
    pub fn at_marker(&self) -> Scene {
        match self.marked_input() {
            Some(_) if self.has_menu() => Scene::Dialog,
            Some(scene) => scene,
            None => self.without_input(),
        }
    }

    /// The text between the last two horizontal lines, if at most `foot_lines` lines follow it,
    /// and the lines above it from the bottom up.
    pub fn last_box(&self, foot_lines: usize) -> Option<(String, impl Iterator<Item = &str>)> {
        let bottom = self.rows.iter().rposition(|row| is_rule(row))?;
        let (upper, foot) = self.rows.split_at(bottom);
        let (above, inside) = upper.split_at(upper.iter().rposition(|row| is_rule(row))?);
        let lines: Vec<&str> = inside
            .iter()
            .skip(1)
            .map(|row| row.trim_matches(is_frame))
            .collect();
        (Self::upwards(foot).count() <= foot_lines)
            .then(|| (lines.join("\n"), Self::upwards(above)))
    }

    /// The scene of a program that we do not know. Its prompt may be there for an answer.
    pub fn of_any_program(&self) -> Scene {
        match self.at_any_prompt() {
            Scene::Prompt if self.follows_question() => Scene::Dialog,
            scene => scene,
        }
    }

    /// Whether the prompt, or what was written just before it, asks for something.
    fn follows_question(&self) -> bool {
        let above: Vec<&str> = Self::upwards(self.above_cursor()).take(2).collect();
        let last = above.first().copied().unwrap_or_default();
        let prompt = self.left_of_cursor.to_lowercase();
        let words = last.to_lowercase();
        last.ends_with(['?', ':', '？', '：'])
            || ASKING_WORDS.iter().any(|word| words.contains(word))
            || ASKING_PROMPTS.iter().any(|word| prompt.contains(word))
            || matches!(above[..], [lower, upper] if is_option(lower) && is_option(upper))
    }

    /// Classifies the screen by the cursor's line alone.
    fn at_any_prompt(&self) -> Scene {
        let marked = self.at_marker();
        if marked != Scene::Unknown {
            return marked;
        }
        let line = self.left_of_cursor.trim_matches(is_frame);
        let name = line.trim_end_matches(PROMPT_ENDS);
        let is_prompt = name.len() < line.len()
            && name
                .chars()
                .all(|c| c.is_alphabetic() || "_-.()".contains(c));
        if self.has_text_ahead || !(is_prompt || self.cursor.column == 0) {
            Scene::Draft(line.into())
        } else if is_prompt || self.cursor.is_visible {
            Scene::Prompt
        } else {
            Scene::Unknown
        }
    }
}

#[cfg(test)]
impl Screen {
    /// A screen from its text, in which `▮` stands for the cursor. With none, it is hidden.
    pub fn sketch(text: &str) -> Self {
        let (before, is_visible) = text
            .split_once('▮')
            .map_or((text, false), |(a, _)| (a, true));
        let line = before
            .rsplit('\n')
            .next()
            .filter(|_| is_visible)
            .unwrap_or_default();
        let column = crate::protocol::text::strip_colour(line).chars().count() as u16;
        let row = before.matches('\n').count() as u16 + u16::from(!is_visible);
        Self::new(
            "",
            (80, 24),
            Caret {
                column,
                row,
                is_visible,
            },
            &text.replace('▮', ""),
        )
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
                Screen::sketch(shown).of_any_program(),
                Scene::Prompt,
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
                matches!(Screen::sketch(shown).of_any_program(), Scene::Draft(_)),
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
                Screen::sketch(shown).of_any_program(),
                Scene::Dialog,
                "{shown}"
            );
        }
        assert_eq!(
            Screen::sketch("Pick one\n  apple\n  pear").of_any_program(),
            Scene::Unknown
        );
    }
}
