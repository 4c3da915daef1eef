//! Searches whole channels, and finds what they have for the operator's inbox.
//!
//! The index narrows both down where it can, and the rest is scanned. A "call" is a message that
//! mentions the operator, and "news" is an unread message that counts towards the inbox.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::disk::Disk;
use super::folder::Folder;
use super::{cursors, members};
use crate::Result;
use crate::protocol::{ChannelName, Conversation, Entry, Handle};
use crate::store::index::{CheckedIndex, Need, SearchHints};
use crate::store::log::matches::{MergedMatches, SearchedFile};
use crate::store::port::IsNews;
use crate::store::queries::{self, Attention};

/// Matches the block of every message that mentions the operator or is by the operator.
static OPERATOR_PREFILTER: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = RegexBuilder::new("[@＠]human")
        .case_insensitive(true)
        .build();
    pattern.ok()
});

impl Disk {
    /// Finds the messages in these channels that pass `is_match`, newest first.
    pub(crate) fn search<'a>(
        &'a self,
        channels: &[ChannelName],
        hints: SearchHints<'a>,
        is_match: &'a dyn Fn(&Entry) -> bool,
    ) -> Result<MergedMatches<'a>> {
        let folders: Vec<Folder> = channels
            .iter()
            .map(|name| self.open(name))
            .collect::<Result<_>>()?;

        let mut narrowed = HashMap::new();
        if let Some(need) = hints.need()
            && let Some(index) = CheckedIndex::open(&folders, need)
        {
            narrowed = index.narrow(hints);
        }

        let mut files = Vec::new();
        for folder in &folders {
            if let Some(candidates) = narrowed.remove(&folder.name) {
                for (file, ranges) in candidates {
                    files.push(SearchedFile::new(
                        Conversation::new(&folder.name, file),
                        ranges,
                    ));
                }
            } else {
                for file in folder.files()? {
                    files.push(SearchedFile::whole(Conversation::new(&folder.name, file)));
                }
            }
        }
        Ok(MergedMatches::new(self, files, hints.prefilter, is_match))
    }

    /// Finds what each of these channels has for the operator.
    pub(crate) fn survey(
        &self,
        channels: &[ChannelName],
        is_news: IsNews<'_>,
    ) -> Vec<Result<Attention>> {
        let folders: Vec<Result<Folder>> = channels.iter().map(|name| self.open(name)).collect();
        let opened = folders.iter().filter_map(|folder| folder.as_ref().ok());
        let mut index = CheckedIndex::open(opened, Need::AllFiles);
        if let Some(index) = &mut index {
            index.check_reactions(self.home());
        }

        folders
            .into_iter()
            .map(|folder| self.survey_one(&folder?, index.as_ref(), is_news))
            .collect()
    }

    fn survey_one(
        &self,
        folder: &Folder,
        index: Option<&CheckedIndex>,
        is_news: IsNews<'_>,
    ) -> Result<Attention> {
        // The stored cursor is read directly. `cursors::load` needs a `Member`, and loading every
        // channel's members would take longer than all the rest.
        let cursor = cursors::stored(folder, &Handle::human())?;
        let indexed_calls = index.and_then(|index| index.calls(folder));
        let indexed_unread = match (index, &cursor) {
            (Some(index), Some(cursor)) => index.count_news(folder, cursor, is_news),
            _ => None,
        };

        let routing = folder.settings()?.routing;
        let calls = match indexed_calls {
            Some(calls) => calls,
            None => self.scan_calls(folder)?,
        };
        let unread = match indexed_unread {
            Some(count) => count,
            None => queries::count_news(self, &members::load_channel(folder)?, is_news)?,
        };
        Ok(Attention {
            routing,
            calls,
            unread,
        })
    }

    /// Lists every message that mentions the operator or is by the operator, and perhaps others.
    fn scan_calls(&self, folder: &Folder) -> Result<Vec<Entry>> {
        let prefilter = OPERATOR_PREFILTER.as_ref();
        let mut calls = Vec::new();
        for file in folder.files()?.into_iter().rev() {
            let file = SearchedFile::whole(Conversation::new(&folder.name, file));
            calls.extend(MergedMatches::new(self, vec![file], prefilter, &|_| true));
        }
        Ok(calls)
    }
}
