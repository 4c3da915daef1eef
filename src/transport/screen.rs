//! What an agent's terminal interface is showing, as far as it can be recognised.

use std::num::NonZeroU16;

/// They start an input line, and mark the chosen row of a menu.
const MARKERS: [char; 2] = ['❯', '›'];

/// Found near the bottom of a dialog, in lowercase. The next list names busy lines instead.
const DIALOG_WORDS: [&str; 3] = ["esc to ", "enter to confirm", "allow once"];
const BUSY_WORDS: [&str; 2] = ["esc to interrupt", "esc to cancel,"];
const QUESTION_ENDS: [&str; 4] = ["(y/n)", "[y/n]", "(yes/no)", "[yes/no]"];

/// How many of the last lines that are not blank can belong to a dialog's foot, and to its menu.
const FOOT_LINES: usize = 4;
const MENU_LINES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scene {
    Blank,
    /// Enter would choose something.
    Dialog,
    /// Enter would submit what is in the input line.
    Draft,
    Busy,
    /// Idle, or not recognised.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Row {
    text: String,
    /// Whether it has text past the marker that is not styled as a placeholder.
    has_typing: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Screen {
    pub title: String,
    rows: Vec<Row>,
    column: u16,
    row: u16,
}

fn is_option(text: &str) -> bool {
    let rest = text.trim_start().trim_start_matches(|c: char| c.is_ascii_digit());
    rest.len() < text.trim_start().len() && rest.starts_with(". ")
}

impl Screen {
    /// `captured` has one line a row, with colours. Sizes and the cursor are (column, row).
    pub fn new(title: &str, size: (u16, u16), (column, row): (u16, u16), captured: &str) -> Self {
        // A spare row and column keep the emulator from scrolling or wrapping.
        let roomy = |length| NonZeroU16::MIN.saturating_add(length);
        let mut parser = vt100::Parser::new(roomy(size.1), roomy(size.0), 0);
        parser.process(captured.replace('\n', "\r\n").as_bytes());
        let (screen, has_styles) = (parser.screen(), captured.contains('\x1b'));
        let is_typed = |cell: &vt100::Cell| {
            let is_plain =
                cell.fgcolor() == vt100::Color::Default && !cell.dim() && !cell.inverse();
            has_styles && is_plain && !cell.contents().trim().is_empty()
        };
        let rows = (0..size.1).zip(screen.rows(0, size.0)).map(|(at, text)| Row {
            text,
            has_typing: (2..size.0).filter_map(|x| screen.cell(at, x)).any(is_typed),
        });
        Self { title: title.into(), rows: rows.collect(), column, row }
    }

    /// Whether the same is shown, whatever the title.
    pub fn looks_like(&self, other: &Self) -> bool {
        (&self.rows, self.column, self.row) == (&other.rows, other.column, other.row)
    }

    /// From the bottom up, without blank lines and the frames of boxes.
    fn last_lines(&self) -> impl Iterator<Item = &str> {
        let is_frame = |c: char| c.is_whitespace() || ('\u{2500}'..='\u{257f}').contains(&c);
        let lines = self.rows.iter().rev().map(move |row| row.text.trim_matches(is_frame));
        lines.filter(|line| !line.is_empty())
    }

    fn foot_has(&self, word: &str) -> bool {
        self.last_lines().take(FOOT_LINES).any(|line| line.to_lowercase().contains(word))
    }

    /// A numbered list in the history has an input line below it, which a menu replaces.
    fn has_menu(&self) -> bool {
        let lines = || self.last_lines().take(MENU_LINES);
        let chosen = lines().find_map(|line| line.strip_prefix(MARKERS));
        let has_others = || lines().take_while(|line| !line.starts_with(MARKERS)).any(is_option);
        // A draft may start with a number too.
        chosen.is_some_and(|row| {
            is_option(row)
                && (self.input().is_none() || !row.trim_start().starts_with("1.") || has_others())
        })
    }

    fn asks_yes_or_no(&self) -> bool {
        let line = self.rows.get(usize::from(self.row)).map(|row| row.text.to_lowercase());
        let line = line.as_deref().unwrap_or_default().trim_end_matches([' ', ':', '?']);
        QUESTION_ENDS.iter().any(|end| line.ends_with(end))
    }

    /// If the cursor is in an input line, whether anything is typed there.
    fn input(&self) -> Option<bool> {
        let above = self.rows.get(..=usize::from(self.row)).filter(|_| self.column >= 2)?;
        let is_continuation = |row: &Row| row.text.is_empty() || row.text.starts_with("  ");
        let first = above.iter().rposition(|row| !is_continuation(row))?;
        let (line, is_framed) =
            (above.get(first)?, first > 0 && above.get(first - 1)?.text.starts_with('─'));
        match line.text.chars().next()? {
            // In this mode Claude Code runs the line in a shell.
            '!' if is_framed => Some(true),
            marker if MARKERS.contains(&marker) => {
                Some(self.column > 2 || first + 1 < above.len() || line.has_typing)
            }
            _ => None,
        }
    }

    pub fn has_input(&self) -> bool {
        self.input().is_some()
    }

    /// Codex starts its title with a spinner during a turn.
    pub fn has_spinner(&self) -> bool {
        self.title.starts_with(|c| ('\u{2801}'..='\u{28ff}').contains(&c))
    }

    /// Whether the user ended Codex's last turn, which stands between the last two markers.
    pub fn was_interrupted(&self) -> bool {
        let is_plain = |line: &&str| !line.starts_with(MARKERS);
        let mut last_turn = self.last_lines().skip_while(is_plain).skip(1).take_while(is_plain);
        last_turn.any(|line| line.starts_with("■ Conversation interrupted"))
    }

    pub fn scene(&self) -> Scene {
        let is_busy = BUSY_WORDS.iter().any(|word| self.foot_has(word));
        let has_dialog_foot = || !is_busy && DIALOG_WORDS.iter().any(|word| self.foot_has(word));
        match self.input() {
            _ if self.title.contains("Action Required") || self.has_menu() => Scene::Dialog,
            Some(true) => Scene::Draft,
            None if has_dialog_foot() || self.asks_yes_or_no() => Scene::Dialog,
            _ if is_busy || self.has_spinner() => Scene::Busy,
            _ if self.rows.iter().all(|row| row.text.trim().is_empty()) => Scene::Blank,
            _ => Scene::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scenes() {
        use Scene::*;
        for (scene, cursor, shown) in [
            (Blank, (0, 0), "\n\n"),
            (Other, (2, 1), "───\n❯\u{a0}\n───\n  ? for shortcuts"),
            (Other, (2, 0), "\x1b[1m›\x1b[0m \x1b[2mAsk anything\x1b[0m"),
            (Other, (2, 0), "› Ask anything"),
            (Other, (2, 3), "❯ 1. do this\n  2. then that\n───\n❯ \n───"),
            (Other, (0, 2), "❯ python bot.py\n\n"),
            (Draft, (9, 0), "❯ 1. first"),
            (Dialog, (4, 1), " Resume\n  ⌕ Search\n Type to search · Esc to go back"),
            (Dialog, (9, 0), "› 1. Yes\n  2. No"),
            (Draft, (6, 0), "❯ half"),
            (Draft, (2, 0), "\x1b[1m›\x1b[0m the cursor went home"),
            (Draft, (2, 2), "❯ one\n\n  "),
            (Draft, (2, 1), "───\n! \n───"),
            (Draft, (20, 0), "❯ press esc to cancel"),
            (Busy, (2, 0), "❯ \n───\n  esc to interrupt"),
            (Busy, (0, 1), "⠋ Thinking (esc to cancel, 3s)\n"),
            (Dialog, (1, 1), " Proceed?\n ❯ 1. Yes\n   2. No"),
            (Dialog, (0, 4), "│ ● 1. Allow once │\n│   2. No │\n╰────╯"),
            (Dialog, (0, 2), "Trust this folder?\nEnter to confirm"),
            (Dialog, (16, 0), "Run it? [Y/n]: "),
        ] {
            assert_eq!(Screen::new("", (40, 6), cursor, shown).scene(), scene, "{shown}");
        }
        assert_eq!(Screen::new("[ ! ] Action Required", (40, 6), (2, 0), "› ").scene(), Dialog);
    }
}
