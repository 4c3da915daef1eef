//! The list of all keys.

use super::dialog::Dialog;
use super::keys::{self, KeyTable};

const COLUMN_WIDTH: usize = 34;

const TYPING: &str = "Typing
Enter    send                     Alt-Enter, ^J  new line
@        mention; Tab completes   ↑, when empty  to the messages";

const SECTIONS: [(&str, &[KeyTable]); 11] = [
    ("Anywhere (^ is Ctrl)", &[keys::ALWAYS]),
    ("When not typing", &[keys::NOT_TYPING]),
    (
        "On a board",
        &[
            keys::BOARD,
            keys::TASK,
            keys::UNFINISHED,
            keys::REOPEN,
            keys::ANY_TASK,
        ],
    ),
    ("On a task's page", &[keys::REVIEW, keys::DIFF]),
    ("On a message", &[keys::MESSAGE]),
    ("In a channel", &[keys::CHANNEL]),
    ("On a member", &[keys::MEMBER, keys::SESSION]),
    ("On an agent", &[keys::SESSION, keys::AGENT]),
    ("On a terminal", &[keys::TERMINAL, keys::SESSION]),
    (
        "In the inbox",
        &[keys::INBOX, keys::HOLD, keys::DISMISSIBLE, keys::MENTION],
    ),
    ("In the engine", &[keys::ENGINE]),
];

pub fn dialog() -> Dialog {
    let mut sections = vec![TYPING.to_owned()];
    for (title, tables) in SECTIONS {
        sections.push(section(title, tables));
    }
    Dialog::notice("Keys", sections.join("\n\n"))
}

/// Lists the keys in two columns, below a title.
fn section(title: &str, tables: &[KeyTable]) -> String {
    let mut cells = Vec::new();
    for binding in tables.iter().copied().flatten() {
        if binding.has_key() {
            let cell = format!("{:8} {}", binding.keys, binding.label);
            cells.push(format!("{cell:COLUMN_WIDTH$}"));
        }
    }

    let mut lines = vec![title.to_owned()];
    for row in cells.chunks(2) {
        lines.push(row.concat().trim_end().to_owned());
    }
    lines.join("\n")
}
