//! Takes the text of an edited or deleted message out of a board's log, which has a copy of it.

use std::ops::ControlFlow;

use memchr::memmem::Finder;

use super::log::{self, FILE};
use super::snapshot;
use crate::Result;
use crate::board::notes::DELETED;
use crate::board::{BoardCommit, TaskEvent, TaskStep, notes};
use crate::fs::dir::OpenMode;
use crate::protocol::team::task::TaskId;
use crate::protocol::{Body, Entry, Line, Message, MessageId};
use crate::store::channel::disk::Locked;

/// `old` is the message as it was. With no `new_body`, it has been deleted.
pub(super) fn apply(folder: &Locked, old: &Entry, new_body: Option<&Body>) -> Result<bool> {
    let Some(file) = folder.dir.open(FILE, OpenMode::Read)? else {
        return Ok(false);
    };
    let mut redactor = LogRedactor::new(old, new_body);
    let mut new_log = Vec::new();
    let mut has_changed = false;
    log::each_line(&file, 0, |line| {
        if let Some(commit) = redactor.redact_line(line)? {
            new_log.extend(log::encode(&commit)?);
            new_log.push(b'\n');
            has_changed = true;
        } else {
            new_log.extend(line);
        }
        Ok(ControlFlow::Continue(()))
    })?;

    if has_changed {
        folder.dir.write(FILE, &new_log)?;
        snapshot::remove(folder)?;
    }
    Ok(has_changed)
}

/// Is given the log's lines in order, and rewrites those that have a copy of one message.
struct LogRedactor<'a> {
    old: &'a Message,
    new_body: Option<&'a Body>,
    /// The message itself, or the parent of its thread. It may be some task's brief.
    brief: &'a MessageId,
    brief_finder: Finder<'a>,
    /// The task with that brief, once the line that adds it has been seen.
    task: Option<TaskId>,
}

impl<'a> LogRedactor<'a> {
    fn new(old: &'a Entry, new_body: Option<&'a Body>) -> Self {
        let brief = old.conversation.file.parent().unwrap_or(&old.message.id);
        Self {
            old: &old.message,
            new_body,
            brief,
            brief_finder: Finder::new(brief.as_str()),
            task: None,
        }
    }

    /// `None` if the line stays as it is.
    fn redact_line(&mut self, line: &[u8]) -> Result<Option<BoardCommit>> {
        // No line before the one that adds the task can have a copy, and most threads are no task's.
        if self.task.is_none() && self.brief_finder.find(line).is_none() {
            return Ok(None);
        }
        let Ok(mut commit) = log::parse(line) else {
            return Ok(None);
        };

        let mut has_changed = false;
        for step in &mut commit.steps {
            if step.note == *self.brief && matches!(step.event, TaskEvent::Added { .. }) {
                self.task = Some(step.task);
            }
            if self.has_copy(step) {
                has_changed |= replace_text(step, self.new_body)?;
            }
        }
        Ok(has_changed.then_some(commit))
    }

    fn has_copy(&self, step: &TaskStep) -> bool {
        if self.task != Some(step.task) {
            return false;
        }
        // A brief's thread is deleted with it.
        if self.new_body.is_none() && *self.brief == self.old.id {
            return true;
        }
        if let TaskEvent::Reopened {
            answer: Some(text), ..
        } = &step.event
        {
            return *text == self.old.body && self.old.author.is(&step.by);
        }
        step.note == self.old.id
    }
}

/// Gives a step the text that its message has now. Returns false if the step has no text.
fn replace_text(step: &mut TaskStep, new_body: Option<&Body>) -> Result<bool> {
    let old_note = notes::text(step);
    let new_text = |old_text: &str| {
        let Some(body) = new_body else {
            return DELETED;
        };
        // A note begins with words of desk's own, which are not in its step.
        let opening = old_note.strip_suffix(old_text).unwrap_or_default();
        body.as_str().strip_prefix(opening).unwrap_or(body.as_str())
    };

    match &mut step.event {
        TaskEvent::Added { spec, brief, .. } => {
            spec.title = match new_body {
                Some(body) => notes::title_in(body.as_str(), step.task, &spec.title),
                None => Line::lossy(DELETED),
            };
            *brief = new_body.and_then(|body| notes::brief_in(body.as_str(), spec).parse().ok());
        }
        TaskEvent::Finished { summary, .. } => *summary = new_text(summary.as_str()).parse()?,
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
        | TaskEvent::Reopened {
            why: Some(text), ..
        }
        | TaskEvent::Reopened {
            answer: Some(text), ..
        } => *text = new_text(text).into(),
        _ => return Ok(false),
    }
    Ok(true)
}
