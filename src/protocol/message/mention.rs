//! Finds `@handle` in a body, outside code and URLs.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use crate::protocol::Handle;

/// This leaves room in a body for a comment beside the quote.
const MAX_QUOTED_BYTES: usize = 12 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mention {
    pub handle: Handle,
    /// Its bytes in the body, `@` included.
    pub range: Range<usize>,
}

pub fn find(body: &str) -> Vec<Mention> {
    sort(body).0
}

/// Returns what looks like a mention, but stands in code.
pub fn in_code(body: &str) -> Vec<Mention> {
    sort(body).1
}

/// A text as a markdown quote, in which nobody is mentioned.
pub fn quote(text: &str) -> String {
    let mut text = crate::protocol::text::inert(text)
        .replace(super::block::END_MARKER, "&lt;!-- END_TURN -->");
    for Mention { range, .. } in find(&text).into_iter().rev() {
        text.replace_range(range.clone(), &format!("`{}`", &text[range]));
    }
    let mut quoted = format!("> {}", text.replace('\n', "\n> "));
    if quoted.len() > MAX_QUOTED_BYTES {
        quoted.truncate(quoted.floor_char_boundary(MAX_QUOTED_BYTES));
        quoted += "…";
    }
    // A backtick in the text may have paired with one of ours, and left a mention outside code.
    if find(&quoted).is_empty() {
        quoted
    } else {
        quoted.replace('@', "＠")
    }
}

/// Sorts the candidates into mentions, and those that stand in code.
fn sort(body: &str) -> (Vec<Mention>, Vec<Mention>) {
    let mut all = candidates(body);
    if all.is_empty() {
        return (Vec::new(), Vec::new());
    }
    let masks = Masks::of(body);
    let covers = |ranges: &[Range<usize>], mention: &Mention| {
        ranges
            .iter()
            .any(|range| range.contains(&mention.range.start))
    };
    all.retain(|mention| !covers(&masks.links, mention));
    all.into_iter().partition(|mention| {
        !covers(&masks.code, mention)
            && (!covers(&masks.indented, mention) || opens_line(body, mention))
    })
}

/// Whether a mention starts its line and is followed by words, which a decorator is not.
fn opens_line(body: &str, Mention { range, .. }: &Mention) -> bool {
    let before = body[..range.start].rsplit('\n').next().unwrap_or_default();
    let is_address = |word: &str| word.starts_with('@');
    before.split_whitespace().all(is_address)
        && body[range.end..]
            .chars()
            .next()
            .is_none_or(|c| c.is_whitespace() || ":,".contains(c))
}

pub fn names(body: &str, handle: &Handle) -> bool {
    find(body).iter().any(|mention| mention.handle == *handle)
}

fn candidates(body: &str) -> Vec<Mention> {
    let mut mentions = Vec::new();
    if !body.contains('@') {
        return mentions;
    }
    let mut in_url = false;
    let mut in_word = false;
    let mut has_emphasis = false;
    for (at, c) in body.char_indices() {
        let rest = &body[at..];
        let starts_url = if in_word {
            rest.starts_with("://")
        } else {
            rest.starts_with("www.")
        };
        in_url = starts_url || (in_url && continues_url(c));
        if c == '@' && !in_word && !in_url {
            let name = &rest[1..];
            let mut len = name
                .find(|c| !Handle::is_inner_char(c))
                .unwrap_or(name.len());
            // In `_@beta_` the underscores are emphasis, and no part of the handle.
            if has_emphasis {
                len = name[..len].trim_end_matches('_').len();
            }
            if let Ok(handle) = name[..len].parse() {
                mentions.push(Mention {
                    handle,
                    range: at..at + 1 + len,
                });
            }
        }
        has_emphasis |= c == '_' && !in_word;
        in_word = c.is_ascii_alphanumeric() || (in_word && c == '_');
    }
    mentions
}

fn continues_url(c: char) -> bool {
    c.is_alphanumeric() || (c.is_ascii_graphic() && !"<>\"`)]|".contains(c))
}

/// The parts of a body that are not prose.
#[derive(Default)]
struct Masks {
    code: Vec<Range<usize>>,
    /// Markdown takes indented lines for code, though their writer may not have meant that.
    indented: Vec<Range<usize>>,
    /// The destinations of links.
    links: Vec<Range<usize>>,
}

impl Masks {
    fn of(body: &str) -> Self {
        let events = Parser::new(body).into_offset_iter();
        let definitions = events.reference_definitions().iter();
        let links = definitions.map(|(_, link)| link.span.clone()).collect();
        let mut masks = Self {
            links,
            ..Self::default()
        };
        let mut label_end = 0;
        for (event, range) in events {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => {
                    masks.indented.push(range.clone());
                }
                Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => masks.code.push(range.clone()),
                Event::End(TagEnd::Link | TagEnd::Image) => masks.links.push(label_end..range.end),
                _ => {}
            }
            label_end = if matches!(event, Event::Start(_)) {
                range.start
            } else {
                range.end
            };
        }
        masks
    }
}

#[cfg(test)]
mod tests {
    fn handles(body: &str) -> Vec<String> {
        super::find(body)
            .into_iter()
            .map(|mention| mention.handle.to_string())
            .collect()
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
            "_@beta_",
            "__@beta__, please",
            "_ask @beta_",
            "    @beta look at this",
            "Done.\n\n\t@beta: your turn",
        ] {
            assert_eq!(handles(body), ["beta"], "{body:?}");
        }
        assert_eq!(handles("@lead_dev-2, @Beta"), ["lead_dev-2", "Beta"]);
    }

    #[test]
    fn code_addresses_and_urls_do_not() {
        for body in [
            "x@beta.com",
            "a_@beta",
            "@9beta",
            "`@beta`",
            "`` ` @beta ``",
            "```\n@beta\n```",
            "~~~\n@beta",
            "    @beta.setter",
            "    x = a @beta",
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
