//! What goes around a prompt's text: the role and history that a session lacks, and ACP's blocks.

use serde_json::{Value, json};

use super::request::Image;
use crate::Result;
use crate::programs::Facts;
use crate::protocol::agent::Role;
use crate::protocol::agent::turn::TurnStep;
use crate::store::Transcript;

/// The size limit of the whole hand-over, including the text that introduces it.
const MAX_HANDOVER_CHARS: usize = 30_000;

const OPENING: &str = "You are continuing a conversation from another session. This is its record; \
                       do not repeat what was already done.\n<earlier-conversation>\n";
const RETURNING: &str = "Since your last turn, this conversation has gone on in another session. This is \
                         its record; do not repeat what was already done.\n<earlier-conversation>\n";
const CLOSING: &str = "</earlier-conversation>\n\n";
const CUT: &str = "[the start is left out]\n";

/// `given` is the role that the session has been told of.
pub fn role(given: &Role, wanted: &Role) -> String {
    match (given.is_empty(), wanted.is_empty()) {
        _ if given == wanted => String::new(),
        (true, _) => format!("Your role:\n{wanted}\n\n"),
        (false, false) => format!("Your role has changed. It is now:\n{wanted}\n\n"),
        (false, true) => "The role that you were given no longer applies.\n\n".into(),
    }
}

/// The newest part of the transcript after `start`. Empty if the agent has never said or done anything in it.
pub fn handover(transcript: &Transcript, start: u64) -> Result<String> {
    let opening = if start == 0 { OPENING } else { RETURNING };
    let room = MAX_HANDOVER_CHARS - opening.len() - CLOSING.len() - CUT.len();
    let mut record = String::new();
    let mut is_cut = false;
    let mut has_substance = false;
    let mut trim = |record: &mut String| {
        if let Some((start, _)) = record
            .char_indices()
            .nth_back(room - 1)
            .filter(|(start, _)| *start > 0)
        {
            record.drain(..start);
            is_cut = true;
        }
    };
    transcript.read(start, |recorded| {
        has_substance |= matches!(recorded.step, TurnStep::Text { .. } | TurnStep::Tool(_));
        record += &match recorded.step {
            TurnStep::Prompt { text: Some(text) } | TurnStep::Steer { text } => {
                format!("User: {text}\n")
            }
            TurnStep::Text { text } => format!("Assistant: {}\n", text.trim()),
            TurnStep::Tool(tool) => format!("Tool: {tool}\n"),
            _ => return Ok(()),
        };
        if record.len() > 8 * room {
            trim(&mut record);
        }
        Ok(())
    })?;
    trim(&mut record);
    let cut = if is_cut { CUT } else { "" };
    Ok(if has_substance {
        format!("{opening}{cut}{record}{CLOSING}")
    } else {
        String::new()
    })
}

/// The content of a prompt. A slash command goes alone, since the agent looks for it at the end.
pub fn blocks(text: &str, images: &[Image], facts: &Facts, is_command: bool) -> Vec<Value> {
    let words = |text: &str| json!({"type": "text", "text": text});
    let image = |it: &Image| json!({"type": "image", "mimeType": it.media_type, "data": it.base64});
    let mut blocks = vec![words(text)];
    blocks.extend(images.iter().map(image));
    // A last block of our own keeps `@deploy` from being read as a file, and changes no text.
    if facts.expands_last_block && !is_command && text.contains('@') {
        blocks.push(words("(End of the message.)"));
    }
    blocks
}
