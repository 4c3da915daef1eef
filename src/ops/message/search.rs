//! Finding messages in every channel, newest first.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::criteria::{self, Criteria, Pattern};
use crate::ops::context::Context;
use crate::ops::operation::Stream;
use crate::ops::sink::Sink;
use crate::protocol::api::queries::Moment;
use crate::protocol::nearest;
use crate::protocol::{ChannelName, Entry, Handle};
use crate::store::SearchHints;
use crate::{Error, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Search {
    pub query: String,
    pub regex: bool,
    /// With none, all that the caller may reach.
    pub channels: Vec<ChannelName>,
    pub author: Option<Handle>,
    pub mentions: Option<Handle>,
    pub has_thread: bool,
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    pub last: Option<usize>,
}

impl Search {
    pub fn pattern(&self) -> Result<Pattern> {
        if self.regex {
            Pattern::regex(&self.query)
        } else {
            Pattern::literal(&self.query)
        }
    }
}

impl Stream for Search {
    fn channels(&self) -> Vec<&ChannelName> {
        self.channels.iter().collect()
    }

    fn run(self, cx: &Context<'_>, sink: &mut dyn Sink) -> Result<()> {
        let text = self.pattern()?;
        let Self {
            query,
            regex,
            mut channels,
            author,
            mentions,
            has_thread,
            since,
            until,
            last,
        } = self;
        if channels.is_empty() {
            channels = cx.channels()?;
        }
        channels.sort();
        channels.dedup();
        channels.reverse();

        let since = since.map(criteria::instant);
        let until = until.map(criteria::instant);
        let prefilter = text.prefilter.clone();
        let hints = SearchHints {
            text: (!regex).then_some(&query),
            prefilter: prefilter.as_ref(),
            since,
        };
        let criteria = Criteria {
            text: Some(text),
            author,
            mentions,
            has_thread,
            since,
            until,
        };
        let mut left = last.unwrap_or(usize::MAX);
        if left == 0 {
            return Ok(());
        }
        let mut has_hits = false;
        let mut show = |hit: Entry| {
            has_hits = true;
            sink.show(&hit)?;
            left -= 1;
            if left == 0 {
                return Ok(ControlFlow::Break(()));
            }
            Ok(ControlFlow::Continue(()))
        };
        let admits = |entry: &Entry| criteria.admits(entry);
        cx.store
            .newest_first(&channels, hints, &admits, &mut show)?;

        if !has_hits {
            for handle in criteria.author.iter().chain(&criteria.mentions) {
                warn_of_typo(cx, &channels, handle);
            }
        }
        Ok(())
    }
}

/// Warns if a handle is no member's, and is close to one. Any other handle may be that of a member
/// who has left.
fn warn_of_typo(cx: &Context<'_>, channels: &[ChannelName], handle: &Handle) {
    let mut handles = Vec::new();
    for channel in channels.iter().flat_map(|name| cx.store.channel(name)) {
        handles.extend(channel.members.into_iter().map(|member| member.handle));
    }
    if !handle.is_reserved()
        && !handles.contains(handle)
        && let Some(meant) = nearest(handle.as_str(), handles)
    {
        let problem = Error::not_found(format!("@{handle} is no member"));
        cx.home
            .report(&problem.hint(format!("did you mean @{meant}?")));
    }
}
