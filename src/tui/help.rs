//! The list of all keys.

use super::keys::{self, KeyBinding, Table};

const COLUMN: usize = 34;

const TYPING: &str = "Typing
Enter    send                     Alt-Enter, ^J  new line
@        mention; Tab completes   ↑, when empty  to the messages";

const SECTIONS: [(&str, &[Table]); 11] = [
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
    ("On a task's page", &[keys::REVIEW, keys::CHANGE]),
    ("On a message", &[keys::MESSAGE]),
    ("In a channel", &[keys::CHANNEL]),
    ("On a member", &[keys::MEMBER, keys::SESSION]),
    ("On an agent", &[keys::SESSION, keys::AGENT]),
    ("On a terminal", &[keys::TERMINAL, keys::SESSION]),
    (
        "In the inbox",
        &[keys::INBOX, keys::HOLD, keys::FAILURE, keys::CALL],
    ),
    ("In the engine", &[keys::ENGINE]),
];

pub fn text() -> String {
    let section = |(title, tables): (&str, &[Table])| {
        let bindings = tables
            .iter()
            .copied()
            .flatten()
            .filter(|it| !it.0.is_empty());
        let cells =
            Vec::from_iter(bindings.map(|KeyBinding(keys, label, _)| format!("{keys:8} {label}")));
        let rows = cells
            .chunks(2)
            .map(|pair| String::from_iter(pair.iter().map(|it| format!("{it:COLUMN$}"))));
        rows.fold(format!("\n\n{title}"), |text, row| {
            format!("{text}\n{}", row.trim_end())
        })
    };
    SECTIONS
        .into_iter()
        .map(section)
        .fold(TYPING.to_owned(), |all, section| all + &section)
}
