//! Finds `@handle` in a body, outside code and URLs.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

use super::Handle;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mention {
    pub handle: Handle,
    /// Its bytes in the body, `@` included.
    pub range: Range<usize>,
}

pub fn find(body: &str) -> Vec<Mention> {
    let mut mentions = candidates(body);
    if !mentions.is_empty() {
        let masked = masked_ranges(body);
        mentions.retain(|mention| !masked.iter().any(|range| range.contains(&mention.range.start)));
    }
    mentions
}

pub fn names(body: &str, handle: &Handle) -> bool {
    find(body).iter().any(|mention| mention.handle == *handle)
}

fn candidates(body: &str) -> Vec<Mention> {
    let mut mentions = Vec::new();
    if !body.contains('@') {
        return mentions;
    }
    let (mut in_url, mut in_word) = (false, false);
    for (at, c) in body.char_indices() {
        let rest = &body[at..];
        let starts_url = if in_word { rest.starts_with("://") } else { rest.starts_with("www.") };
        in_url = starts_url || (in_url && continues_url(c));
        if c == '@' && !in_word && !in_url {
            let name = &rest[1..];
            let len = name.find(|c| !Handle::is_inner_char(c)).unwrap_or(name.len());
            if let Ok(handle) = name[..len].parse() {
                mentions.push(Mention { handle, range: at..at + 1 + len });
            }
        }
        in_word = c.is_ascii_alphanumeric() || c == '_';
    }
    mentions
}

fn continues_url(c: char) -> bool {
    c.is_alphanumeric() || (c.is_ascii_graphic() && !"<>\"`)]|".contains(c))
}

/// Returns the ranges in which a mention does not count: all code, and link destinations.
fn masked_ranges(body: &str) -> Vec<Range<usize>> {
    let events = Parser::new(body).into_offset_iter();
    let definitions = events.reference_definitions().iter();
    let mut masked: Vec<_> = definitions.map(|(_, link)| link.span.clone()).collect();
    let mut label_end = 0;
    for (event, range) in events {
        match event {
            Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => masked.push(range.clone()),
            Event::End(TagEnd::Link | TagEnd::Image) => masked.push(label_end..range.end),
            _ => {}
        }
        label_end = if matches!(event, Event::Start(_)) { range.start } else { range.end };
    }
    masked
}

#[cfg(test)]
mod tests {
    fn handles(body: &str) -> Vec<String> {
        super::find(body).into_iter().map(|mention| mention.handle.to_string()).collect()
    }

    #[test]
    fn prose_counts() {
        for body in [
            "@beta.",
            "**@beta**",
            "請@beta看",
            "(@beta)",
            "> @beta",
            "`x` @beta `y`",
            "an odd ` tick @beta",
            "[ask @beta](/a/b)",
            "https://example.com/a @beta",
            "https://example.com/a，請@beta看",
            "- item\n\n    @beta continues the item",
            "@beta\n---",
        ] {
            assert_eq!(handles(body), ["beta"], "{body:?}");
        }
        assert_eq!(handles("@lead_dev-2, @Beta"), ["lead_dev-2", "Beta"]);
    }

    #[test]
    fn code_addresses_and_urls_do_not() {
        for body in [
            "x@beta.com",
            "_@beta",
            "@9beta",
            "`@beta`",
            "`` ` @beta ``",
            "```\n@beta\n```",
            "~~~\n@beta",
            "    @beta",
            "> ```\n> @beta",
            "https://example.com/@beta",
            "www.example.com/?to=@beta",
            "<https://example.com/@beta>",
            "[package](/src/node_modules/@beta/x.ts)",
            "[a]: /x/@beta",
        ] {
            assert_eq!(handles(body), [""; 0], "{body:?}");
        }
    }
}
