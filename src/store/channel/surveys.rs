//! Questions about whole channels. The index narrows them down where it can, and the rest is scanned.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::disk::Disk;
use super::folder::Folder;
use super::{cursors, members};
use crate::Result;
use crate::protocol::{ChannelName, Conversation, Entry, Handle, Message};
use crate::store::index::{Checked, Clues, Need};
use crate::store::log::hits::Hits;
use crate::store::{Attention, generic};

impl Disk {
    pub(crate) fn hits<'a>(
        &'a self,
        channels: &[ChannelName],
        clues: Clues<'a>,
        admits: &'a dyn Fn(&Entry) -> bool,
    ) -> Result<Hits<'a>> {
        let folders = channels
            .iter()
            .map(|name| self.open(name))
            .collect::<Result<Vec<_>>>()?;
        let need = clues.need();
        let checked = need.and_then(|need| Checked::of(&Vec::from_iter(&folders), need));
        let mut narrowed = checked
            .map(|checked| checked.narrow(clues))
            .unwrap_or_default();
        let mut sources = Vec::new();
        for folder in &folders {
            let files = match narrowed.remove(&folder.name) {
                Some(files) => files,
                None => folder
                    .files()?
                    .into_iter()
                    .map(|file| (file, None))
                    .collect(),
            };
            let name = &folder.name;
            sources.extend(
                files
                    .into_iter()
                    .map(|(file, at)| (Conversation::new(name, file), at)),
            );
        }
        Ok(Hits::new(self, sources, clues.sieve, admits))
    }

    /// Every message that mentions the operator or is by the operator, and perhaps others.
    fn scan_calls(&self, folder: &Folder) -> Result<Vec<Entry>> {
        static SIEVE: LazyLock<Option<Regex>> = LazyLock::new(|| {
            RegexBuilder::new("@human")
                .case_insensitive(true)
                .build()
                .ok()
        });
        let mut calls = Vec::new();
        for file in folder.files()?.into_iter().rev() {
            let source = (Conversation::new(&folder.name, file), None);
            calls.extend(Hits::new(self, vec![source], SIEVE.as_ref(), &|_| true));
        }
        Ok(calls)
    }

    pub(crate) fn survey(
        &self,
        channels: &[ChannelName],
        counts: &dyn Fn(&Message, bool) -> bool,
    ) -> Vec<Result<Attention>> {
        let folders = Vec::from_iter(channels.iter().map(|name| self.open(name)));
        let checked = Checked::of(&Vec::from_iter(folders.iter().flatten()), Need::Outline);
        let for_calls = checked.as_ref().filter(|it| it.has_reactions(self.home()));
        let survey = |folder: Result<Folder>| {
            let folder = folder?;
            // Loading every channel's members would take longer than all the rest.
            let cursor = cursors::stored(&folder, &Handle::human())?;
            let calls = for_calls.and_then(|checked| checked.calls(&folder));
            let unread = checked
                .as_ref()
                .zip(cursor)
                .and_then(|(it, cursor)| it.count_news(&folder, &cursor, counts));
            let scan = || generic::news(self, &members::load_channel(&folder)?, counts);
            Ok(Attention {
                routing: folder.settings()?.routing,
                calls: calls.map_or_else(|| self.scan_calls(&folder), Ok)?,
                unread: unread.map_or_else(scan, Ok)?,
            })
        };
        folders.into_iter().map(survey).collect()
    }
}
