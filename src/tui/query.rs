//! What is typed into the search field: text, with filters such as `from:alpha` among its words.

use crate::ops::{Search, moment};
use crate::protocol::Handle;
use crate::protocol::message::marks::ViewFilter;
use crate::{Error, Result};

pub const HELP: &str = "Type some text, filters, or both:

from:NAME       written by that member
in:CHANNEL      only in that channel
mentions:NAME   mentions that member, or me
has:thread      has replies
since:2h        or a date, as in 2026-12-31
until:1d        likewise

A \\ before such a word makes it text.";

/// A search shows only so many of the newest hits.
pub const MAX_HITS: usize = 200;

const FILTERS: [&str; 6] = ["from", "in", "mentions", "has", "since", "until"];

/// Splits a word such as `from:alpha` into the filter's name and its value.
fn as_filter(word: &str) -> Option<(&str, &str)> {
    word.split_once(':')
        .filter(|(name, _)| FILTERS.contains(name))
}

/// Whether a word of text would be read as a filter, or as an escaped one.
fn needs_escape(word: &str) -> bool {
    as_filter(word.trim_start_matches('\\')).is_some()
}

fn unescape(word: &str) -> &str {
    match word.strip_prefix('\\') {
        Some(rest) if needs_escape(rest) => rest,
        _ => word,
    }
}

pub fn parse(typed: &str, me: &Handle) -> Result<Search> {
    let mut search = Search::default();
    let mut words = Vec::new();
    for word in typed.split(' ') {
        let Some((filter, value)) = as_filter(word) else {
            words.push(unescape(word));
            continue;
        };
        match filter {
            // The user has yet to type the value.
            _ if value.is_empty() => {}
            "from" => search.author = Some(parse_member(value, me)?),
            "in" => search.channels.push(value.parse()?),
            "mentions" => search.mentions = Some(parse_member(value, me)?),
            "since" => search.since = Some(moment(value)?),
            "until" => search.until = Some(moment(value)?),
            // The search runs at each key, so a half-typed `has:thr` must not be an error.
            "has" if "thread".starts_with(value) => search.has_thread = true,
            _ => return Err(Error::usage("the only filter with has: is has:thread")),
        }
    }

    // Spaces at either end are part of the text to find. But if a filter or an escape has been
    // taken out, they may only have separated it from the text, so they are trimmed.
    let text = words.join(" ");
    let is_all_text = text.len() == typed.len();
    search.query = if is_all_text {
        text
    } else {
        text.trim().into()
    };
    Ok(search)
}

fn parse_member(name: &str, me: &Handle) -> Result<Handle> {
    if name == "me" {
        Ok(me.clone())
    } else {
        name.parse()
    }
}

/// Returns what the user would type to get a saved view.
pub fn from_view(filter: &ViewFilter) -> String {
    let mut words = Vec::new();
    if let Some(author) = &filter.author
        && !author.as_str().is_empty()
    {
        words.push(format!("from:@{author}"));
    }
    if filter.mentions_me {
        words.push("mentions:me".into());
    }
    if filter.has_thread {
        words.push("has:thread".into());
    }
    if let Some(text) = &filter.text {
        for word in text.split(' ') {
            let escape = if needs_escape(word) { "\\" } else { "" };
            words.push(format!("{escape}{word}"));
        }
    }
    words.join(" ")
}

/// Fails if the search has a filter that a view cannot keep.
pub fn to_view(typed: &str, me: &Handle) -> Result<ViewFilter> {
    let search = parse(typed, me)?;
    let has_time_filter = search.since.is_some() || search.until.is_some();
    let mentions_other = search.mentions.as_ref().is_some_and(|member| member != me);
    if !search.channels.is_empty() || has_time_filter || mentions_other {
        return Err(Error::refused(
            "a view keeps only text, from:, mentions:me and has:thread",
        ));
    }

    Ok(ViewFilter {
        text: if search.query.is_empty() {
            None
        } else {
            Some(search.query)
        },
        author: search.author.as_ref().map(Into::into),
        mentions_me: search.mentions.is_some(),
        has_thread: search.has_thread,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_is_the_same_once_it_has_been_typed() {
        for typed in [
            "two  spaces ",
            "from:@me mentions:me has:thread \\in:ops http://x \\n",
        ] {
            assert_eq!(from_view(&to_view(typed, &Handle::human()).unwrap()), typed);
        }
        assert_eq!(
            parse("a from:ci \\in:ops ", &Handle::human())
                .unwrap()
                .query,
            "a in:ops"
        );
    }
}
