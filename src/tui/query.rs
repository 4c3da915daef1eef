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

const FILTERS: [&str; 6] = ["from", "in", "mentions", "has", "since", "until"];

fn as_filter(word: &str) -> Option<(&str, &str)> {
    word.split_once(':')
        .filter(|(name, _)| FILTERS.contains(name))
}

fn is_escapable(word: &str) -> bool {
    as_filter(word.trim_start_matches('\\')).is_some()
}

pub fn parse(typed: &str, me: &Handle) -> Result<Search> {
    let mut search = Search::default();
    let mut words = Vec::new();
    let member = |name: &str| {
        if name == "me" {
            Ok(me.clone())
        } else {
            name.parse()
        }
    };
    for word in typed.split(' ') {
        match as_filter(word) {
            None => words.push(
                word.strip_prefix('\\')
                    .filter(|it| is_escapable(it))
                    .unwrap_or(word),
            ),
            // Its value has yet to be typed.
            Some((_, "")) => {}
            Some(("from", name)) => search.author = Some(member(name)?),
            Some(("in", name)) => search.channels.push(name.parse()?),
            Some(("mentions", name)) => search.mentions = Some(member(name)?),
            Some(("since", time)) => search.since = Some(moment(time)?),
            Some(("until", time)) => search.until = Some(moment(time)?),
            Some((_, what)) if "thread".starts_with(what) => search.has_thread = true,
            Some(_) => return Err(Error::usage("the only filter with has: is has:thread")),
        }
    }
    let text = words.join(" ");
    search.query = if text.len() < typed.len() {
        text.trim().into()
    } else {
        text
    };
    Ok(search)
}

/// What to type for a saved view.
pub fn of_view(
    ViewFilter {
        text,
        author,
        mentions_me,
        has_thread,
    }: &ViewFilter,
) -> String {
    let escape = |word: &str| format!("{}{word}", if is_escapable(word) { "\\" } else { "" });
    let filters = [
        author
            .as_ref()
            .filter(|it| !it.as_str().is_empty())
            .map(|name| format!("from:@{name}")),
        mentions_me.then(|| "mentions:me".into()),
        has_thread.then(|| "has:thread".into()),
    ];
    let words = text.iter().flat_map(|text| text.split(' ')).map(escape);
    Vec::from_iter(filters.into_iter().flatten().chain(words)).join(" ")
}

/// Fails if the search has a filter that a view cannot keep.
pub fn to_view(typed: &str, me: &Handle) -> Result<ViewFilter> {
    let Search {
        query,
        channels,
        author,
        mentions,
        has_thread,
        since,
        until,
        ..
    } = parse(typed, me)?;
    if !channels.is_empty()
        || since.is_some()
        || until.is_some()
        || mentions.iter().any(|it| it != me)
    {
        return Err(Error::refused(
            "a view keeps only text, from:, mentions:me and has:thread",
        ));
    }
    let text = Some(query).filter(|text| !text.is_empty());
    Ok(ViewFilter {
        text,
        author: author.as_ref().map(Into::into),
        mentions_me: mentions.is_some(),
        has_thread,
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
            assert_eq!(of_view(&to_view(typed, &Handle::human()).unwrap()), typed);
        }
        assert_eq!(
            parse("a from:ci \\in:ops ", &Handle::human())
                .unwrap()
                .query,
            "a in:ops"
        );
    }
}
