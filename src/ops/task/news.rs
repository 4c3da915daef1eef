//! Finds what the holder of a task has yet to be shown: notes in its thread, and a changed brief.
//!
//! The holder is shown such news by its next prompt, by text that is added to its turn, or at the
//! latest by `done`, which is then refused.

use super::duty;
use crate::board::Task;
use crate::error::Kind;
use crate::prompts::HolderNews;
use crate::protocol::{ChannelName, Conversation, Entry, Handle, Member, MessageId, text};
use crate::store::tasks::{Boards, Shown};
use crate::store::{Cursor, Filter, ReadStatus, Since, Store};
use crate::{Error, Result, prompts};

pub struct Unseen {
    pub news: HolderNews,
    /// The holder has been given the task's present prompt.
    pub has_had_prompt: bool,
    channel: ChannelName,
    holder: Handle,
    /// What to record once the holder has been shown the news.
    shown: Shown,
}

impl Unseen {
    pub fn of(
        store: &dyn Store,
        channel: &ChannelName,
        holder: &Member,
        task: &Task,
    ) -> Result<Self> {
        let Some(taken) = &task.taken else {
            return Err(Error::failed(format!("nobody has taken {}", task.id)));
        };
        let mut before = Boards::of(store)?.shown_to(channel, &holder.handle);
        before.take_if(|before| before.taken != *taken);

        let mut news = HolderNews::default();
        let mut last_note = before
            .as_ref()
            .map_or(taken, |before| &before.last_note)
            .clone();
        let thread = Conversation::new(channel, task.file());
        for entry in messages_after(store, &thread, &last_note, task)? {
            let message = &entry.message;
            last_note = message.id.clone();
            let is_by_other = !message.author.is_desk() && !message.author.is(&holder.handle);
            if is_by_other && store.read_status(&thread, holder, &message.id)? != ReadStatus::Read {
                news.notes.push(entry);
            }
        }

        let added = duty::original_message(store, channel, task)?;
        let brief = text::digest(added.as_bytes());
        if before.as_ref().is_some_and(|before| before.brief != brief) {
            news.brief = Some(added);
        }
        let prompt = task.prompt.as_ref().map(|prompt| prompt.note.clone());
        Ok(Self {
            news,
            has_had_prompt: before.is_some_and(|before| before.prompt == prompt),
            channel: channel.clone(),
            holder: holder.handle.clone(),
            shown: Shown {
                taken: taken.clone(),
                prompt,
                last_note,
                brief,
            },
        })
    }

    pub fn mark_shown(&self, store: &dyn Store) {
        if let Ok(boards) = Boards::of(store) {
            boards.mark_shown(&self.channel, &self.holder, &self.shown);
        }
    }
}

fn messages_after(
    store: &dyn Store,
    thread: &Conversation,
    last_note: &MessageId,
    task: &Task,
) -> Result<Vec<Entry>> {
    let read = |since| {
        let filter = Filter {
            since: Some(since),
            last: None,
        };
        let mut entries = Vec::new();
        store.read(thread, &filter, &mut Cursor::default(), &mut |entry| {
            entries.push(entry);
            Ok(())
        })?;
        Ok(entries)
    };
    let is_missing = |found: &Result<Vec<Entry>>| {
        found
            .as_ref()
            .is_err_and(|error| error.kind == Kind::NotFound)
    };

    let mut found = read(Since::Id(last_note.clone()));
    // That note has been deleted, or has yet to be posted.
    if is_missing(&found) {
        found = read(Since::Time(task.since));
    }
    if is_missing(&found) {
        return Ok(Vec::new());
    }
    found
}

/// Refuses a `done` if the task has news for its holder. The refusal shows that news, so the next
/// `done` passes.
pub(super) fn require_none(
    store: &dyn Store,
    channel: &ChannelName,
    holder: &Member,
    task: &Task,
) -> Result<()> {
    let unseen = Unseen::of(store, channel, holder, task)?;
    if unseen.news.is_empty() {
        return Ok(());
    }
    unseen.mark_shown(store);
    let message = format!(
        "{} is not finished, since you have not seen this.\n{}",
        task.id,
        prompts::quote_news(&unseen.news)
    );
    Err(Error::new(Kind::Conflict, message).hint("act on it, and then use done again, or block"))
}
