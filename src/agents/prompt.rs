//! Builds a prompt: the role and the history that a session lacks, and ACP's content blocks.

use serde_json::{Value, json};

use super::request::Image;
use crate::Result;
use crate::programs::Facts;
use crate::protocol::agent::Role;
use crate::protocol::agent::turn::TurnStep;
use crate::store::Transcript;

/// The size limit of the history, including the text around it.
const MAX_HISTORY_CHARS: usize = 30_000;

const NEW_SESSION_HEADER: &str = "You are continuing a conversation from another session. This is \
    its record; do not repeat what was already done.\n<earlier-conversation>\n";
const RETURNING_SESSION_HEADER: &str = "Since your last turn, this conversation has gone on in \
    another session. This is its record; do not repeat what was already done.\n\
    <earlier-conversation>\n";
const HISTORY_FOOTER: &str = "</earlier-conversation>\n\n";
const TRUNCATION_MARK: &str = "[the start is left out]\n";

/// The text that tells a session of its role, if that is no longer the one that it was `given`.
pub fn role_change(given: &Role, wanted: &Role) -> String {
    if given == wanted {
        String::new()
    } else if given.is_empty() {
        format!("Your role:\n{wanted}\n\n")
    } else if wanted.is_empty() {
        "The role that you were given no longer applies.\n\n".into()
    } else {
        format!("Your role has changed. It is now:\n{wanted}\n\n")
    }
}

/// The newest part of the transcript after the byte offset `start`, for a session that has not seen
/// it. The result is empty if the agent has said and done nothing in that part.
pub fn history(transcript: &Transcript, start: u64) -> Result<String> {
    let opening = if start == 0 {
        NEW_SESSION_HEADER
    } else {
        RETURNING_SESSION_HEADER
    };
    let room = MAX_HISTORY_CHARS - opening.len() - HISTORY_FOOTER.len() - TRUNCATION_MARK.len();

    let mut lines = String::new();
    let mut is_cut = false;
    let mut has_agent_acted = false;
    transcript.read(start, |recorded| {
        has_agent_acted |= matches!(recorded.step, TurnStep::Text { .. } | TurnStep::Tool(_));
        if let Some(line) = history_line(&recorded.step) {
            lines += &line;
        }
        // Trimming now and then bounds the memory that a long transcript takes.
        if lines.len() > 8 * room {
            is_cut |= keep_last_chars(&mut lines, room);
        }
        Ok(())
    })?;
    is_cut |= keep_last_chars(&mut lines, room);

    if !has_agent_acted {
        return Ok(String::new());
    }
    let cut = if is_cut { TRUNCATION_MARK } else { "" };
    Ok(format!("{opening}{cut}{lines}{HISTORY_FOOTER}"))
}

fn history_line(step: &TurnStep) -> Option<String> {
    match step {
        TurnStep::Prompt { text: Some(text) } | TurnStep::Steer { text } => {
            Some(format!("User: {text}\n"))
        }
        TurnStep::Text { text } => Some(format!("Assistant: {}\n", text.trim())),
        TurnStep::Tool(tool) => Some(format!("Tool: {tool}\n")),
        _ => None,
    }
}

/// Returns whether anything was removed.
fn keep_last_chars(text: &mut String, count: usize) -> bool {
    let Some((start, _)) = text.char_indices().nth_back(count - 1) else {
        return false;
    };
    text.drain(..start);
    start > 0
}

/// The content of a prompt, with nothing added. A slash command must be sent like this, because the
/// agent looks for the command in the last block of text.
pub fn plain_blocks(text: &str, images: &[Image]) -> Vec<Value> {
    let mut blocks = vec![text_block(text)];
    for image in images {
        blocks.push(json!({"type": "image", "mimeType": image.media_type, "data": image.base64}));
    }
    blocks
}

/// The content of a prompt that is not a slash command.
pub fn message_blocks(text: &str, images: &[Image], facts: &Facts) -> Vec<Value> {
    let mut blocks = plain_blocks(text, images);
    // Some programs read `@deploy` in the last block as a file to attach. An extra block after the
    // message prevents that, and leaves the message's own text unchanged.
    if facts.expands_last_block && text.contains('@') {
        blocks.push(text_block("(End of the message.)"));
    }
    blocks
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}
