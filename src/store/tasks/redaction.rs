//! Takes the text of an edited or deleted message out of a board's log, which has a copy of it.

use std::cell::Cell;

use memchr::memmem::Finder;

use super::log::{self, FILE};
use crate::Result;
use crate::board::{TaskEvent, TaskStep, notes};
use crate::fs::dir::OpenMode;
use crate::protocol::team::task::TaskId;
use crate::protocol::{Body, Entry};
use crate::store::channel::disk::Locked;

const GONE: &str = "(deleted)";

/// Gives a step the words that its message has now. Returns false if it has none to change.
fn reword(step: &mut TaskStep, now: Option<&Body>) -> Result<bool> {
    let note = notes::text(step);
    // A note begins with words of desk's own, which are not in its step.
    let words = |old: &str| {
        let opening = note.strip_suffix(old).unwrap_or_default();
        now.map_or(GONE, |now| {
            now.as_str().strip_prefix(opening).unwrap_or(now.as_str())
        })
    };
    match &mut step.event {
        TaskEvent::Added { spec, brief } => {
            *brief = now.and_then(|now| notes::brief_in(now.as_str(), spec).parse().ok());
        }
        TaskEvent::Finished { summary, .. } => *summary = words(summary.as_str()).parse()?,
        TaskEvent::Blocked { text, .. }
        | TaskEvent::Released { why: text, .. }
        | TaskEvent::Prompted { why: text, .. }
        | TaskEvent::Escalated { why: text }
        | TaskEvent::Referred { why: text, .. }
        | TaskEvent::Held {
            why: Some(text), ..
        }
        | TaskEvent::Clashed { text, .. }
        | TaskEvent::Noted { text }
        | TaskEvent::Reopened { answer: Some(text) } => *text = words(text).into(),
        _ => return Ok(false),
    }
    Ok(true)
}

/// `was` is the message as it was, and `now` its new text, unless it has been deleted.
pub(super) fn apply(folder: &Locked, was: &Entry, now: Option<&Body>) -> Result<()> {
    let Some(file) = folder.dir.open(FILE, OpenMode::Read)? else {
        return Ok(());
    };
    let Entry {
        conversation,
        message,
        ..
    } = was;
    let brief = conversation.file.parent().unwrap_or(&message.id);
    let finder = Finder::new(brief.as_str());
    let own = Cell::new(None::<TaskId>);
    // A brief's thread is deleted with it.
    let takes_thread = now.is_none() && *brief == message.id;
    let is_copy = |step: &TaskStep| {
        if step.note == *brief && matches!(step.event, TaskEvent::Added { .. }) {
            own.set(Some(step.task));
        }
        let is_its_message = match &step.event {
            TaskEvent::Reopened { answer: Some(it) } => {
                *it == message.body && message.author.is(&step.by)
            }
            _ => step.note == message.id,
        };
        own.get() == Some(step.task) && (is_its_message || takes_thread)
    };
    let mut lines = Vec::new();
    let mut has_changed = false;
    log::each_line(&file, 0, |line| {
        // No line before the one that adds the task can have a copy, and most threads are no task's.
        let is_in_question = own.get().is_some() || finder.find(line).is_some();
        let mut event = is_in_question.then(|| log::parse(line).ok()).flatten();
        let mut is_reworded = false;
        for step in event.iter_mut().flat_map(|event| &mut event.steps) {
            is_reworded |= is_copy(step) && reword(step, now)?;
        }
        match event.filter(|_| is_reworded) {
            Some(event) => lines.extend(log::encode(&event)?.iter().chain(b"\n")),
            None => lines.extend(line),
        }
        has_changed |= is_reworded;
        Ok(true)
    })?;
    if has_changed {
        folder.dir.write(FILE, &lines)?;
        super::snapshot::remove(folder)?;
    }
    Ok(())
}
