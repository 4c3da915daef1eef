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
    let title = history.title()?;
    write(&format!(
        "# {name}{}",
        title.map(|title| format!(": {title}")).unwrap_or_default()
    ))?;
    let mut turn = 0;
    let paragraph = |recorded| {
        markdown(name, &recorded, &mut turn)
            .map_or(Ok(()), |text| write(&format!("\n{}", inert(&text))))
    };
    history.read(0, paragraph).map(drop)
}

fn markdown(name: &str, Recorded { at, step, .. }: &Recorded, turn: &mut u64) -> Option<String> {
    let language = Language::current();
    let quoted = |text: &str| format!("> {}", text.trim().replace('\n', "\n> "));
    *turn += u64::from(matches!(step, TurnStep::Prompt { .. }));
    Some(match step {
        TurnStep::Prompt { text: Some(text) } => {
            format!("## Turn {turn} · {}\n\n{}", local_time(*at), quoted(text))
        }
        TurnStep::Prompt { text: None } => {
            format!("## Turn {turn} · {} · started by {name}", local_time(*at))
        }
        TurnStep::Steer { text } => quoted(text),
        TurnStep::Text { text } => text.trim().to_owned(),
        TurnStep::Thinking { text } => format!("*Thinking:* {}", text.trim()),
        TurnStep::Tool(tool) => format!("- {tool}"),
        TurnStep::Permission(decision) => format!("- {}", language.decision(decision)),
        TurnStep::Note(note) => format!("*Note:* {}", language.note(note)),
        TurnStep::Result(result) => {
            let cause = (result.ending != Ending::Answered)
                .then(|| language.cause(name, &result.ending))?;
            format!("**Incomplete:** {cause}")
        }
        TurnStep::ToolStart(_) | TurnStep::Asking(_) => return None,
    })
}
