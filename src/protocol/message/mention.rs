//! Finds `@handle` in a body, outside code and URLs.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use super::markers::{END_MARKER, ESCAPED_END_MARKER};
use crate::protocol::{Handle, text};

/// This limit leaves room in a body for a comment beside the quote.
const MAX_QUOTED_BYTES: usize = 12 * 1024;

/// The signs that start a mention. Japanese and Chinese input methods type the second.
pub const SIGNS: [char; 2] = ['@', '＠'];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mention {
    pub handle: Handle,
    /// In `@beta--look` and `@beta- look` the hyphens are taken for a dash, so `handle` is `beta`.
    /// This is the word with them, which counts if a member has that very handle.
    pub with_dashes: Option<Handle>,
    /// The mention's bytes in the body, `@` included.
    pub range: Range<usize>,
}

impl Mention {
    /// The word after the sign, as it was written.
    pub fn word(&self) -> &Handle {
        self.with_dashes.as_ref().unwrap_or(&self.handle)
    }
}

pub fn find(body: &str) -> Vec<Mention> {
    classify(body).in_prose
}

/// Finds what would be a mention if it were not in code or in a path.
pub fn in_code(body: &str) -> Vec<Mention> {
    classify(body).in_code
}

/// Whether a body mentions this handle.
pub fn names(body: &str, handle: &Handle) -> bool {
    find(body)
        .iter()
        .any(|mention| mention.handle == *handle || mention.word() == handle)
}

/// Replaces each sign with one that only looks like `@`, so that the text mentions nobody.
pub fn defuse(text: &str) -> String {
    text.replace(SIGNS, "﹫")
}

/// Formats text as a markdown quote that mentions nobody.
pub fn quote(original: &str) -> String {
    let mut escaped = text::inert(original).replace(END_MARKER, ESCAPED_END_MARKER);
    // Going backwards keeps the earlier ranges valid.
    for Mention { range, .. } in find(&escaped).into_iter().rev() {
        let as_code = format!("`{}`", &escaped[range.clone()]);
        escaped.replace_range(range, &as_code);
    }

    let mut quoted = format!("> {}", escaped.replace('\n', "\n> "));
    if quoted.len() > MAX_QUOTED_BYTES {
        quoted.truncate(quoted.floor_char_boundary(MAX_QUOTED_BYTES));
        quoted += "…";
    }
    // A backtick in the text may have paired with one of ours, and left a mention outside code.
    if find(&quoted).is_empty() {
        quoted
    } else {
        defuse(&quoted)
    }
}

#[derive(Default)]
struct ClassifiedMentions {
    in_prose: Vec<Mention>,
    in_code: Vec<Mention>,
}

fn classify(body: &str) -> ClassifiedMentions {
    let mut classified = ClassifiedMentions::default();
    let candidates = candidates(body);
    // Most bodies have no candidate, and so need not be parsed as markdown.
    if candidates.is_empty() {
        return classified;
    }

    let non_prose = NonProse::find(body);
    for mention in candidates {
        if is_inside(&non_prose.links, &mention) {
            continue;
        }
        // Markdown takes any indented line for code. A mention that starts such a line still
        // counts, since its writer more likely indented a message than quoted a program.
        let is_code = is_inside(&non_prose.code, &mention)
            || starts_path(body, &mention)
            || (is_inside(&non_prose.indented, &mention) && !opens_line(body, &mention));
        if is_code {
            classified.in_code.push(mention);
        } else {
            classified.in_prose.push(mention);
        }
    }
    classified
}

fn is_inside(ranges: &[Range<usize>], mention: &Mention) -> bool {
    let start = mention.range.start;
    ranges.iter().any(|range| range.contains(&start))
}

/// Whether the word is the start of a package's name or a path, as in `@types/node`.
fn starts_path(body: &str, mention: &Mention) -> bool {
    let after_slash = body[mention.range.end..].strip_prefix('/');
    after_slash
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '*'))
}

/// Whether a mention starts its line as an address does, and unlike a decorator such as
/// `@x.setter`.
fn opens_line(body: &str, mention: &Mention) -> bool {
    let before = &body[..mention.range.start];
    let line_start = before.rsplit('\n').next().unwrap_or_default();
    let follows_only_mentions = line_start
        .split_whitespace()
        .all(|word| word.starts_with(SIGNS));

    let next = body[mention.range.end..].chars().next();
    follows_only_mentions && next.is_none_or(|c| c.is_whitespace() || ":,".contains(c))
}

/// Finds each `@handle` that is outside words and bare URLs. This ignores markdown's code and
/// links.
fn candidates(body: &str) -> Vec<Mention> {
    let mut mentions = Vec::new();
    if !SIGNS.iter().any(|sign| body.contains(*sign)) {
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

        if SIGNS.contains(&c) && !in_word && !in_url {
            let word_start = at + c.len_utf8();
            let mut word = leading_name(&body[word_start..]);
            // In `_@beta_` the underscores are emphasis, and no part of the handle.
            if has_emphasis {
                word = word.trim_end_matches('_');
            }
            let name = before_dash(word);
            if let Ok(handle) = name.parse() {
                mentions.push(Mention {
                    handle,
                    with_dashes: if name == word {
                        None
                    } else {
                        word.parse().ok()
                    },
                    range: at..word_start + name.len(),
                });
            }
        }

        has_emphasis |= c == '_' && !in_word;
        in_word = c.is_ascii_alphanumeric() || (in_word && c == '_');
    }
    mentions
}

/// The start of `text`, up to the first character that no handle can have.
fn leading_name(text: &str) -> &str {
    match text.find(|c| !Handle::is_inner_char(c)) {
        Some(end) => &text[..end],
        None => text,
    }
}

/// The word up to a double hyphen, or without the hyphen that it ends in.
fn before_dash(word: &str) -> &str {
    match word.split_once("--") {
        Some((before, _)) => before,
        None => word.trim_end_matches('-'),
    }
}

fn continues_url(c: char) -> bool {
    c.is_alphanumeric() || (c.is_ascii_graphic() && !"<>\"`)]|".contains(c))
}

/// The parts of a body that are not prose.
#[derive(Default)]
struct NonProse {
    code: Vec<Range<usize>>,
    /// Markdown takes indented lines for code, though their writer may not have meant that.
    indented: Vec<Range<usize>>,
    /// The destinations of links.
    links: Vec<Range<usize>>,
}

impl NonProse {
    fn find(body: &str) -> Self {
        let events = Parser::new(body).into_offset_iter();
        let definitions = events.reference_definitions().iter();
        let links = definitions.map(|(_, link)| link.span.clone()).collect();
        let mut non_prose = Self {
            links,
            ..Self::default()
        };

        // A link's destination lies between the end of its label and the end of the link.
        let mut label_end = 0;
        for (event, range) in events {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => {
                    non_prose.indented.push(range.clone());
                }
                Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => {
                    non_prose.code.push(range.clone());
                }
                Event::End(TagEnd::Link | TagEnd::Image) => {
                    non_prose.links.push(label_end..range.end);
                }
                _ => {}
            }
            label_end = if matches!(event, Event::Start(_)) {
                range.start
            } else {
                range.end
            };
        }
        non_prose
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
            "＠beta 見て",
            "@beta--look at it",
            "@beta- look",
            "@beta/ look",
            "@beta bump @types/node and @babel/*",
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
