//! Renders a message's markdown as styled rows for a terminal.
//!
//! People and agents type globs, patterns and log lines into messages, so the renderer takes care
//! to hide nothing that was typed.

use std::ops::Range;
use std::path::Path;

use anstyle::{AnsiColor, Style};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeWithOffset};
use regex::Regex;
use reqwest::Url;

use super::DIM;
use super::file_links::{FileLink, file_url};
use crate::protocol::message::mention;
use crate::protocol::text::inert;

const CODE: Style = AnsiColor::Cyan.on_default();

/// Markdown reads a line such as `[ERROR]: full` as the definition of a link, and hides it. Putting
/// this private-use character first makes the line plain text. It is removed again on output.
const UNHIDE: char = '\u{e000}';

/// The parser reports one definition for each label, so a repeated label takes several passes.
const MAX_UNHIDE_PASSES: usize = 8;

/// The number of line breaks that start a new line, and that leave a blank line.
const LINE_BREAK: usize = 1;
const PARAGRAPH_BREAK: usize = 2;

/// Text in one style, with nothing in it that a terminal would act on.
#[derive(Clone, Debug)]
pub struct Piece {
    pub style: Style,
    pub text: String,
    pub link: Option<Url>,
}

/// One line of a message, before it is wrapped.
#[derive(Clone, Debug, Default)]
pub struct Row {
    /// What goes before the text, such as a quote's bar or a list's indent.
    pub margin: String,
    /// The margin of the lines that follow if the row is wrapped.
    pub hanging_margin: String,
    pub pieces: Vec<Piece>,
}

impl Row {
    /// Makes one row of each line, and reads no markdown.
    pub fn from_plain_text(text: &str) -> Vec<Self> {
        let text = text.replace("\r\n", "\n");
        let mut rows = Vec::new();
        for line in inert(&text).split('\n') {
            let piece = Piece {
                style: Style::new(),
                text: line.into(),
                link: None,
            };
            rows.push(Self {
                pieces: vec![piece],
                ..Self::default()
            });
        }
        rows
    }
}

/// The settings with which markdown is rendered.
pub struct Page<'a> {
    pub has_colour: bool,
    /// Gives the style of a handle that is mentioned.
    pub tint: &'a dyn Fn(&str) -> Style,
    /// The folder that holds `_files/`.
    pub channel: &'a Path,
    pub highlight: Option<&'a Regex>,
}

impl Page<'_> {
    pub fn render(&self, body: &str) -> Vec<Row> {
        let Some(body) = unhide_definitions(body) else {
            return Row::from_plain_text(body);
        };

        // Tables stay as they were typed, which keeps their columns.
        let options = Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
        let events = Parser::new_ext(&body, options).into_offset_iter();
        let mut writer = RowWriter::new(self, &body);
        for (event, range) in TextMergeWithOffset::new(events) {
            writer.handle_event(event, range);
        }
        writer.rows
    }
}

/// Returns each file that a message names, once. `channel_dir` is the folder that holds `_files/`.
pub fn linked_files(body: &str, channel_dir: &Path) -> Vec<FileLink> {
    let page = Page {
        has_colour: true,
        tint: &|_| DIM,
        channel: channel_dir,
        highlight: None,
    };
    let mut files = Vec::new();
    for piece in page.render(body).into_iter().flat_map(|row| row.pieces) {
        if let Some(url) = &piece.link
            && let Some(file) = FileLink::from_url(url)
            && !files.contains(&file)
        {
            files.push(file);
        }
    }
    files
}

/// Returns the body with link definitions made visible, or `None` if some stay hidden.
fn unhide_definitions(body: &str) -> Option<String> {
    let mut body = body.to_owned();
    for _ in 0..MAX_UNHIDE_PASSES {
        let mut starts = definition_starts(&body);
        if starts.is_empty() {
            return Some(body);
        }
        // Inserting from the end keeps the other offsets valid.
        starts.sort_unstable();
        for start in starts.into_iter().rev() {
            body.insert(start, UNHIDE);
        }
    }
    None
}

fn definition_starts(body: &str) -> Vec<usize> {
    let parser = Parser::new(body);
    let definitions = parser.reference_definitions().iter();
    definitions.map(|(_, link)| link.span.start).collect()
}

/// Whether marks of emphasis are part of a name or a glob, as in `__init__` and `a/*.o b/*.d`.
fn is_literal_emphasis(body: &str, range: &Range<usize>) -> bool {
    let before = &body[..range.start];
    let after = &body[range.end..];
    body[range.clone()].starts_with("__")
        || before.ends_with(|c| is_path_char(c) || c == '.')
        || after.trim_start_matches('.').starts_with(is_path_char)
}

fn is_path_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '/'
}

fn web_url(target: &str) -> Option<Url> {
    Url::parse(target)
        .ok()
        .filter(|url| url.scheme().starts_with("http"))
}

/// Mentions are not looked for in code.
#[derive(Clone, Copy)]
enum InlineKind {
    Prose,
    Code,
}

#[derive(Clone, Copy, PartialEq)]
enum ListKind {
    Bulleted,
    Numbered,
}

/// A mention or a file's path within a line.
struct InlineToken {
    range: Range<usize>,
    style: Style,
    link: Option<Url>,
}

/// A link whose label is still being collected.
struct OpenLink {
    target: String,
    label: String,
}

/// Turns the parser's events into rows.
struct RowWriter<'a> {
    page: &'a Page<'a>,
    body: &'a str,
    rows: Vec<Row>,
    /// What starts each line, for each quote, item or code block that is open.
    margins: Vec<String>,
    /// The open lists, with the innermost last.
    lists: Vec<ListKind>,
    styles: Vec<Style>,
    link: Option<OpenLink>,
    is_in_code_block: bool,
    /// The number of line breaks to write before the next text.
    pending_breaks: usize,
}

impl<'a> RowWriter<'a> {
    fn new(page: &'a Page<'a>, body: &'a str) -> Self {
        Self {
            page,
            body,
            rows: Vec::new(),
            margins: Vec::new(),
            lists: Vec::new(),
            styles: Vec::new(),
            link: None,
            is_in_code_block: false,
            pending_breaks: 0,
        }
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    fn request_breaks(&mut self, count: usize) {
        self.pending_breaks = self.pending_breaks.max(count);
    }

    fn handle_event(&mut self, event: Event<'_>, range: Range<usize>) {
        let body = self.body;
        let source = &body[range.clone()];
        match event {
            // The marks belong to a name or a glob, so they are written out: one character at each
            // end for emphasis, and two for strong emphasis.
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis)
                if is_literal_emphasis(body, &range) =>
            {
                self.write_prose(&source[..1]);
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong)
                if is_literal_emphasis(body, &range) =>
            {
                self.write_prose(&source[..2]);
            }
            Event::Start(tag) => self.start_tag(tag, source),
            Event::End(tag) => self.end_tag(tag),
            Event::Text(text) if self.is_in_code_block => self.write_code(&text),
            Event::Text(_) => {
                // Text is shown as typed. In a chat, a backslash is more often part of a pattern
                // than an escape. The parser leaves such a backslash out of the text's range, so it
                // is put back.
                let backslash = if body[..range.start].ends_with('\\') {
                    "\\"
                } else {
                    ""
                };
                self.write_prose(&format!("{backslash}{}", source.replace(UNHIDE, "")));
            }
            Event::Html(text) | Event::InlineHtml(text) => self.write_prose(&text),
            // Without colour, only the backticks set code apart.
            Event::Code(text) if !self.page.has_colour => self.write_code(&format!("`{text}`")),
            Event::Code(text) => self.write_code(&text),
            Event::SoftBreak | Event::HardBreak => self.write_prose("\n"),
            Event::TaskListMarker(is_done) => {
                let checkbox = if is_done { "☑ " } else { "☐ " };
                self.push_piece(self.style(), checkbox, None);
            }
            Event::Rule => {
                self.push_text(DIM, "────────", None);
                self.request_breaks(PARAGRAPH_BREAK);
            }
            _ => {}
        }
    }

    fn start_tag(&mut self, tag: Tag<'_>, source: &str) {
        let style = self.style();
        match tag {
            Tag::Heading { .. } => self.styles.push(style.bold().underline()),
            Tag::Strong => self.styles.push(style.bold()),
            Tag::Emphasis => self.styles.push(style.italic()),
            Tag::Strikethrough => self.styles.push(style.strikethrough()),
            Tag::BlockQuote(_) => {
                self.margins.push("│ ".into());
                self.request_breaks(LINE_BREAK);
            }
            Tag::CodeBlock(_) => {
                self.is_in_code_block = true;
                self.margins.push("  ".into());
                self.request_breaks(LINE_BREAK);
            }
            Tag::List(Some(_first_number)) => self.lists.push(ListKind::Numbered),
            Tag::List(None) => self.lists.push(ListKind::Bulleted),
            Tag::Item => self.start_item(source),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                // An image can be inside a link, and only one label is collected at a time.
                self.end_link();
                self.link = Some(OpenLink {
                    target: inert(&dest_url).replace('\n', " "),
                    label: String::new(),
                });
            }
            _ => {}
        }
    }

    fn end_tag(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Strong | TagEnd::Emphasis | TagEnd::Strikethrough => {
                self.styles.pop();
            }
            TagEnd::Heading(_) => {
                self.styles.pop();
                self.request_breaks(PARAGRAPH_BREAK);
            }
            TagEnd::BlockQuote(_) | TagEnd::CodeBlock => {
                self.is_in_code_block = false;
                self.margins.pop();
                self.request_breaks(PARAGRAPH_BREAK);
            }
            TagEnd::List(_) => {
                self.lists.pop();
                let is_nested = !self.lists.is_empty();
                self.request_breaks(if is_nested {
                    LINE_BREAK
                } else {
                    PARAGRAPH_BREAK
                });
            }
            TagEnd::Item => {
                self.margins.pop();
            }
            TagEnd::Link | TagEnd::Image => self.end_link(),
            TagEnd::Paragraph | TagEnd::HtmlBlock => self.request_breaks(PARAGRAPH_BREAK),
            _ => {}
        }
    }

    /// A numbered item keeps the number that was typed.
    fn start_item(&mut self, source: &str) {
        let is_numbered = self.lists.last() == Some(&ListKind::Numbered);
        let marker = match source.split_whitespace().next() {
            Some(number) if is_numbered => number,
            _ => "•",
        };
        let bullet = format!("{} ", inert(marker));

        self.request_breaks(LINE_BREAK);
        self.push_piece(Style::new(), &bullet, None);
        self.margins.push(" ".repeat(bullet.chars().count()));
    }

    /// Writes the open link's label, and then its target unless the two are the same. A label
    /// therefore cannot hide where the link leads.
    fn end_link(&mut self) {
        let Some(OpenLink { target, label }) = self.link.take() else {
            return;
        };
        let url = file_url(&target, self.page.channel).or_else(|| web_url(&target));
        self.push_text(self.style(), &label, url.as_ref());
        if label != target {
            self.push_text(DIM, &format!(" ({target})"), None);
        }
    }

    fn write_prose(&mut self, text: &str) {
        self.write(self.style(), text, InlineKind::Prose);
    }

    fn write_code(&mut self, text: &str) {
        self.write(CODE, text, InlineKind::Code);
    }

    /// Writes any text, which may have several lines and control characters.
    fn write(&mut self, style: Style, text: &str, kind: InlineKind) {
        let text = inert(text);
        if let Some(link) = &mut self.link {
            link.label.push_str(&text.replace('\n', " "));
            return;
        }
        for (index, line) in text.split('\n').enumerate() {
            if index > 0 {
                self.pending_breaks += 1;
            }
            if !line.is_empty() {
                self.write_line(style, line, kind);
            }
        }
    }

    /// Writes a line, with its mentions coloured and its paths linked.
    fn write_line(&mut self, style: Style, line: &str, kind: InlineKind) {
        let mut tokens = match kind {
            InlineKind::Prose => self.find_mentions(line),
            InlineKind::Code => Vec::new(),
        };
        tokens.extend(self.find_paths(line, style));
        tokens.sort_by_key(|token| token.range.start);

        let mut written = 0;
        for token in tokens {
            // A token that overlaps the previous one is skipped.
            let Some(before) = line.get(written..token.range.start) else {
                continue;
            };
            written = token.range.end;
            self.push_text(style, before, None);
            self.push_text(token.style, &line[token.range], token.link.as_ref());
        }
        self.push_text(style, &line[written..], None);
    }

    fn find_mentions(&self, line: &str) -> Vec<InlineToken> {
        let tokens = mention::find(line).into_iter().map(|mention| InlineToken {
            style: (self.page.tint)(mention.handle.as_str()),
            range: mention.range,
            link: None,
        });
        tokens.collect()
    }

    fn find_paths(&self, line: &str, style: Style) -> Vec<InlineToken> {
        let mut tokens = Vec::new();
        let mut word_start = 0;
        for word in line.split(' ') {
            let unquoted = word.trim_start_matches(['(', '"', '\'']);
            let path = unquoted.trim_end_matches(['.', ',', ';', ':', ')', '"', '\'', '?', '!']);
            if let Some(url) = file_url(path, self.page.channel) {
                let start = word_start + word.len() - unquoted.len();
                tokens.push(InlineToken {
                    range: start..start + path.len(),
                    style,
                    link: Some(url),
                });
            }
            word_start += word.len() + 1;
        }
        tokens
    }

    /// Adds text that has been through [`inert`], and so has no control characters. The text is
    /// underlined if it is a link, and inverted where it matches the search.
    fn push_text(&mut self, style: Style, text: &str, link: Option<&Url>) {
        let style = if link.is_some() {
            style.underline()
        } else {
            style
        };
        let mut written = 0;
        if let Some(highlight) = self.page.highlight {
            for hit in highlight.find_iter(text).filter(|hit| !hit.is_empty()) {
                self.push_piece(style, &text[written..hit.start()], link);
                self.push_piece(style.invert(), hit.as_str(), link);
                written = hit.end();
            }
        }
        self.push_piece(style, &text[written..], link);
    }

    /// Starts a row if one is due, and then adds inert text to the last row.
    fn push_piece(&mut self, style: Style, text: &str, link: Option<&Url>) {
        let breaks = std::mem::take(&mut self.pending_breaks);
        let margin = self.margins.concat();
        if breaks > 0 || self.rows.is_empty() {
            let blank_rows = if self.rows.is_empty() { 0 } else { breaks - 1 };
            self.rows
                .extend(std::iter::repeat_n(Row::default(), blank_rows));
            self.rows.push(Row {
                margin: margin.clone(),
                ..Row::default()
            });
        }

        if !text.is_empty()
            && let Some(row) = self.rows.last_mut()
        {
            row.hanging_margin = margin;
            row.pieces.push(Piece {
                style,
                text: text.into(),
                link: link.cloned(),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_found_with_its_line_in_each_usual_form() {
        for body in [
            "/a.rs:10",
            "/a.rs:10:2",
            "/a.rs:10-20",
            "[a](/a.rs#L10)",
            "/a.rs#L10-L20.",
        ] {
            let expected = FileLink {
                path: "/a.rs".into(),
                line: Some(10),
            };
            assert_eq!(linked_files(body, Path::new("/")), [expected], "{body}");
        }
    }

    #[test]
    fn nothing_that_was_typed_is_lost() {
        let page = Page {
            has_colour: false,
            tint: &|_| DIM,
            channel: Path::new("/"),
            highlight: None,
        };
        let text = |row: Row| {
            row.pieces
                .into_iter()
                .map(|piece| piece.text)
                .collect::<String>()
        };
        for body in [
            "edit src/__init__.py, rm build/*.o tmp/*.d; 2*3*4; grep 'a\\.b' \\*x 日*本*語 é",
            "[ERROR]: disk-full\n\n[ERROR]: /var/log \"again\"",
            "5. a\n9. b\n2. c",
            "Vec<String> &amp; <b>x</b>",
        ] {
            let shown = page
                .render(body)
                .into_iter()
                .map(text)
                .collect::<Vec<_>>()
                .join("\n");
            assert_eq!(shown, body.replace("*本*", "本"));
        }
    }
}
