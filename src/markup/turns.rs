//! An agent's conversation as a markdown document.

use super::local_time;
use crate::Result;
use crate::ops::{History, Recorded};
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ending, TurnStep};
use crate::protocol::text::inert;

/// Exports the history, passing one paragraph at a time to `write`.
pub fn export(history: &History, mut write: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let name = history.named.name.as_str();
    match history.title()? {
        Some(title) => write(&format!("# {name}: {title}"))?,
        None => write(&format!("# {name}"))?,
    }

    let mut turn = 0;
    history.read(0, |recorded| {
        if matches!(recorded.step, TurnStep::Prompt { .. }) {
            turn += 1;
        }
        if let Some(text) = paragraph(name, turn, &recorded) {
            write(&format!("\n{}", inert(&text)))?;
        }
        Ok(())
    })?;
    Ok(())
}

/// Returns `None` for a step that the export leaves out.
fn paragraph(name: &str, turn: u64, recorded: &Recorded) -> Option<String> {
    let language = Language::current();
    let at = recorded.at;
    Some(match &recorded.step {
        TurnStep::Prompt { text: Some(text) } => {
            format!("## Turn {turn} · {}\n\n{}", local_time(at), quoted(text))
        }
        TurnStep::Prompt { text: None } => {
            format!("## Turn {turn} · {} · started by {name}", local_time(at))
        }
        TurnStep::Steer { text } => quoted(text),
        TurnStep::Text { text } => text.trim().to_owned(),
        TurnStep::Thinking { text } => format!("*Thinking:* {}", text.trim()),
        TurnStep::Tool(tool) => format!("- {tool}"),
        TurnStep::Permission(decision) => format!("- {}", language.decision(decision)),
        TurnStep::Note(note) => format!("*Note:* {}", language.note(note)),
        TurnStep::Result(result) if result.ending != Ending::Answered => {
            format!("**Incomplete:** {}", language.cause(name, &result.ending))
        }
        TurnStep::Result(_) | TurnStep::ToolStart(_) | TurnStep::Asking(_) => return None,
    })
}

fn quoted(text: &str) -> String {
    format!("> {}", text.trim().replace('\n', "\n> "))
}
