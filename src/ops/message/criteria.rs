//! What a message must be like to be found by a search, or to pass a view.

use jiff::Timestamp;
use regex::{Regex, RegexBuilder};

use crate::platform::clock;
use crate::protocol::api::queries::Moment;
use crate::protocol::message::marks::ViewFilter;
use crate::protocol::message::mention;
use crate::protocol::{Entry, Handle, time};
use crate::store::MAX_MATCH_BYTES;
use crate::{Error, Result};

const MAX_QUERY_BYTES: usize = 4096;
const MAX_BYTES_PER_CHAR: usize = 4;

/// Text to find, whatever its case.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub regex: Regex,
    /// A quick first test, which matches the stored bytes of every message that `regex` matches.
    pub(crate) prefilter: Option<regex::bytes::Regex>,
}

impl Pattern {
    pub fn regex(query: &str) -> Result<Self> {
        let built = RegexBuilder::new(query)
            .case_insensitive(true)
            .multi_line(true)
            .build();
        let invalid = |cause: regex::Error| {
            let cause = cause.to_string();
            Error::usage(format!(
                "the pattern is invalid: {}",
                cause.lines().last().unwrap_or_default()
            ))
        };
        Ok(Self {
            regex: built.map_err(invalid)?,
            prefilter: None,
        })
    }

    pub fn literal(query: &str) -> Result<Self> {
        if query.len() > MAX_QUERY_BYTES {
            return Err(Error::usage("the query is over 4 KiB"));
        }
        // The prefilter runs on the file's bytes, where line ends and invalid bytes may differ from
        // the text. So it looks only for the longest piece of the query that has neither.
        let piece = query
            .split(['\n', '\u{fffd}'])
            .max_by_key(|piece| piece.len())
            .unwrap_or_default();
        let piece: String = piece
            .chars()
            .take(MAX_MATCH_BYTES as usize / MAX_BYTES_PER_CHAR)
            .collect();
        let prefilter = regex::bytes::RegexBuilder::new(&regex::escape(&piece))
            .case_insensitive(true)
            .build();
        Ok(Self {
            prefilter: prefilter.ok(),
            ..Self::regex(&regex::escape(query))?
        })
    }
}

/// What a message must be like. Every field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct Criteria {
    pub text: Option<Pattern>,
    pub author: Option<Handle>,
    pub mentions: Option<Handle>,
    pub has_thread: bool,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Criteria {
    /// `me` is whoever is reading.
    pub fn of_view(filter: &ViewFilter, me: Handle) -> Result<Self> {
        let text = filter.text.as_deref().map(Pattern::literal).transpose()?;
        let author = match &filter.author {
            Some(author) if !author.as_str().is_empty() => Some(author.as_str().parse()?),
            _ => None,
        };
        Ok(Self {
            text,
            author,
            mentions: filter.mentions_me.then_some(me),
            has_thread: filter.has_thread,
            since: None,
            until: None,
        })
    }

    pub fn admits(&self, entry: &Entry) -> bool {
        let message = &entry.message;
        if let Some(text) = &self.text
            && !text.regex.is_match(&message.body)
        {
            return false;
        }
        if let Some(author) = &self.author
            && !message.author.is(author)
        {
            return false;
        }
        if let Some(handle) = &self.mentions
            && !mention::names(&message.body, handle)
        {
            return false;
        }
        if self.has_thread && entry.replies == 0 {
            return false;
        }
        if let Some(since) = self.since
            && message.is_before(since)
        {
            return false;
        }
        match (self.until, message.at) {
            (Some(until), Some(at)) => at < until,
            _ => true,
        }
    }
}

/// Reads a time as people type it: a date and time, or how long ago it was.
pub fn moment(text: &str) -> Result<Moment> {
    let at = text
        .parse()
        .ok()
        .or_else(|| parse_local(text))
        .or_else(|| parse_ago(text));
    at.map(Moment::Instant).ok_or_else(|| {
        Error::usage("give a time such as \"2026-12-31 14:00\", or a duration such as 5m")
    })
}

fn parse_local(text: &str) -> Option<Timestamp> {
    let (earliest, _) = clock::instants(text.parse().ok()?)?;
    Some(earliest)
}

/// Reads `5m`, and also `2 hours ago`, `yesterday` and `today` as git does.
fn parse_ago(text: &str) -> Option<Timestamp> {
    if text == "today" {
        return parse_local(&clock::local_time().date().to_string());
    }
    let length = match text {
        "yesterday" => "1d",
        _ => text.strip_suffix(" ago").unwrap_or(text),
    };
    let duration = time::parse_duration(length).ok()?;
    let this_second = Timestamp::from_second(Timestamp::now().as_second()).ok()?;
    this_second.checked_sub(duration).ok()
}

pub fn instant(moment: Moment) -> Timestamp {
    match moment {
        Moment::Instant(at) => at,
        Moment::Local(at) => clock::instants(at).map_or(Timestamp::MIN, |(earliest, _)| earliest),
    }
}
