//! A message's markdown, for a terminal.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anstyle::{AnsiColor, Style};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeWithOffset};
use regex::Regex;
use reqwest::Url;

use super::DIM;
use crate::protocol::message::mention;
use crate::protocol::text::inert;

const CODE: Style = AnsiColor::Cyan.on_default();

/// Put before a line such as `[ERROR]: full`, which markdown would hide as a link's definition.
const UNHIDE: char = '\u{e000}';

/// The most passes to make. Each finds the definitions whose labels the last pass did not see.
const UNHIDE_PASSES: usize = 8;

fn definitions(body: &str) -> Vec<usize> {
    Parser::new(body)
        .reference_definitions()
        .iter()
        .map(|(_, link)| link.span.start)
        .collect()
}

/// Returns the body with link definitions made visible, or `None` if some stay hidden.
fn unhidden(body: &str) -> Option<String> {
    let mut body = body.to_owned();
    for _ in 0..UNHIDE_PASSES {
        let mut starts = definitions(&body);
        if starts.is_empty() {
            return Some(body);
        }
        starts.sort_unstable();
        starts.iter().rev().for_each(|&at| body.insert(at, UNHIDE));
    }
    None
}

/// Whether marks of emphasis are part of a name or a glob, as in `__init__` and `a/*.o b/*.d`.
fn is_literal(body: &str, range: &Range<usize>) -> bool {
    let before = body[..range.start].chars().next_back();
    let after = &body[range.end..];
    let joins = |c: char| c.is_ascii_alphanumeric() || c == '/';
    body[range.clone()].starts_with("__")
        || before.is_some_and(|c| joins(c) || c == '.')
        || after.trim_start_matches('.').starts_with(joins)
}

/// Splits off a final `:line`, `:line:column`, `:line-line` or `#Lline`, and returns that line.
fn without_line(target: &str) -> (&str, Option<&str>) {
    static PLACE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?::|#L)([0-9]+)(?:[:C][0-9]+)?(?:-L?[0-9]+)?$").ok());
    let place = target
        .contains('/')
        .then(|| PLACE.as_ref()?.captures(target))
        .flatten();
    match place.map(|found| found.extract()) {
        Some((whole, [line])) => (&target[..target.len() - whole.len()], Some(line)),
        None => (target, None),
    }
}

/// The file that a link or a bare word names. Its line becomes the fragment.
fn file_url(target: &str, channel: &Path) -> Option<Url> {
    let (path, line) = without_line(target);
    let path: PathBuf = match path.split_once('/')? {
        ("", rest) if !rest.is_empty() && !rest.starts_with('/') => path.into(),
        ("~", rest) => std::env::home_dir()?.join(rest),
        ("_files", _) => channel.join(path),
        ("file:", _) => Url::parse(path).ok()?.to_file_path().ok()?,
        _ => return None,
    };
    let mut url = Url::from_file_path(path).ok()?;
    url.set_fragment(line);
    Some(url)
}

/// The files that a message names, each with any line number. `channel` is the folder that `_files/` is in.
pub fn files(body: &str, channel: &Path) -> Vec<(PathBuf, Option<u32>)> {
    let page = Page {
        has_colour: true,
        tint: &|_| DIM,
        channel,
        highlight: None,
    };
    let links = page
        .render(body)
        .into_iter()
        .flat_map(|row| row.pieces)
        .filter_map(|it| it.link);
    let mut files = Vec::new();
    for url in links.filter(|url| url.scheme() == "file") {
        let line = url.fragment().and_then(|line| line.parse().ok());
        let file = url.to_file_path().ok().map(|path| (path, line));
        files.extend(file.filter(|file| !files.contains(file)));
    }
    files
}

/// Inert text in one style.
#[derive(Clone, Debug)]
pub struct Piece {
    pub style: Style,
    pub text: String,
    pub link: Option<Url>,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub margin: String,
    /// The margin of what does not fit on the first line.
    pub hanging: String,
    pub pieces: Vec<Piece>,
}

impl Row {
    /// Any text, with no markdown in it.
    pub fn all_of(text: &str, style: Style) -> Vec<Self> {
        let row = |line: &str| Self {
            pieces: vec![Piece {
                style,
                text: line.into(),
                link: None,
            }],
            ..Self::default()
        };
        inert(&text.replace("\r\n", "\n"))
            .split('\n')
            .map(row)
            .collect()
    }
}

pub struct Page<'a> {
    pub has_colour: bool,
    /// The style of a handle that is mentioned.
    pub tint: &'a dyn Fn(&str) -> Style,
    /// The folder that `_files/` is in.
    pub channel: &'a Path,
    pub highlight: Option<&'a Regex>,
}

struct Pen<'a> {
    page: &'a Page<'a>,
    rows: Vec<Row>,
    /// What starts each line, for each quote, item or code block that is open.
    margins: Vec<String>,
    /// For each open list, whether it is numbered.
    lists: Vec<bool>,
    styles: Vec<Style>,
    /// The open link's target, and its label so far.
    link: Option<(String, String)>,
    in_code: bool,
    /// Line breaks to write before the next text.
    breaks: usize,
}

impl Page<'_> {
    pub fn render(&self, body: &str) -> Vec<Row> {
        let Some(body) = &unhidden(body) else {
            return Row::all_of(body, Style::new());
        };
        let (margins, lists, styles) = Default::default();
        let mut pen = Pen {
            page: self,
            rows: Vec::new(),
            margins,
            lists,
            styles,
            link: None,
            in_code: false,
            breaks: 0,
        };
        // Tables stay as they were typed, which keeps their columns.
        let events = Parser::new_ext(
            body,
            Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS,
        );
        TextMergeWithOffset::new(events.into_offset_iter())
            .for_each(|(event, range)| pen.take(event, body, range));
        pen.rows
    }
}

impl Pen<'_> {
    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    /// Starts a row if one is due, and then adds text that is inert already.
    fn put(&mut self, style: Style, text: &str, link: Option<&Url>) {
        let breaks = std::mem::take(&mut self.breaks);
        let margin = self.margins.concat();
        if breaks > 0 || self.rows.is_empty() {
            let blanks = if self.rows.is_empty() { 0 } else { breaks - 1 };
            self.rows
                .extend(std::iter::repeat_n(Row::default(), blanks));
            self.rows.push(Row {
                margin: margin.clone(),
                ..Row::default()
            });
        }
        if let Some(row) = self.rows.last_mut().filter(|_| !text.is_empty()) {
            row.hanging = margin;
            row.pieces.push(Piece {
                style,
                text: text.into(),
                link: link.cloned(),
            });
        }
    }

    fn highlighted(&mut self, style: Style, text: &str, link: Option<&Url>) {
        let mut done = 0;
        let hits = self
            .page
            .highlight
            .into_iter()
            .flat_map(|regex| regex.find_iter(text));
        for hit in hits.filter(|hit| !hit.is_empty()) {
            self.put(style, &text[done..hit.start()], link);
            self.put(style.invert(), hit.as_str(), link);
            done = hit.end();
        }
        self.put(style, &text[done..], link);
    }

    fn paint(&mut self, style: Style, text: &str) {
        self.highlighted(style, text, None);
    }

    fn linked(&mut self, url: &Url, style: Style, label: &str) {
        self.highlighted(style.underline(), label, Some(url));
    }

    fn prose(&mut self, style: Style, text: &str, has_mentions: bool) {
        let mentions = mention::find(text).into_iter().filter(|_| has_mentions);
        let mut spots: Vec<_> = mentions
            .map(|m| (m.range, (self.page.tint)(m.handle.as_str()), None))
            .collect();
        let mut at = 0;
        for word in text.split(' ') {
            let bare = word.trim_start_matches(['(', '"', '\'']);
            let start = at + word.len() - bare.len();
            let path = bare.trim_end_matches(['.', ',', ';', ':', ')', '"', '\'', '?', '!']);
            spots.extend(
                file_url(path, self.page.channel)
                    .map(|url| (start..start + path.len(), style, Some(url))),
            );
            at += word.len() + 1;
        }
        spots.sort_by_key(|(range, ..)| range.start);
        let mut done = 0;
        for (range, own, url) in spots {
            let Some(before) = text.get(done..range.start) else {
                continue;
            };
            self.paint(style, before);
            done = range.end;
            match url {
                Some(url) => self.linked(&url, own, &text[range]),
                None => self.paint(own, &text[range]),
            }
        }
        self.paint(style, &text[done..]);
    }

    fn write(&mut self, style: Style, text: &str, is_code: bool) {
        if let Some((_, label)) = &mut self.link {
            return label.push_str(&inert(text).replace('\n', " "));
        }
        for (number, line) in inert(text).split('\n').enumerate() {
            self.breaks += usize::from(number > 0);
            if !line.is_empty() {
                self.prose(style, line, !is_code);
            }
        }
    }

    /// The target is shown unless the label gives it, so that no label misleads.
    fn end_link(&mut self) {
        let Some((target, label)) = self.link.take() else {
            return;
        };
        let web = || {
            Url::parse(&target)
                .ok()
                .filter(|url| url.scheme().starts_with("http"))
        };
        match file_url(&target, self.page.channel).or_else(web) {
            Some(url) => self.linked(&url, self.style(), &label),
            None => self.paint(self.style(), &label),
        }
        if label != target {
            self.paint(DIM, &format!(" ({target})"));
        }
    }

    fn part(&mut self, breaks: usize) {
        self.breaks = self.breaks.max(breaks);
    }

    fn take(&mut self, event: Event<'_>, body: &str, range: Range<usize>) {
        let style = self.style();
        let source = &body[range.clone()];
        match event {
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis)
                if is_literal(body, &range) =>
            {
                self.write(style, &source[..1], false);
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) if is_literal(body, &range) => {
                self.write(style, &source[..2], false);
            }
            Event::Start(Tag::Heading { .. }) => self.styles.push(style.bold().underline()),
            Event::Start(Tag::Strong) => self.styles.push(style.bold()),
            Event::Start(Tag::Emphasis) => self.styles.push(style.italic()),
            Event::Start(Tag::Strikethrough) => self.styles.push(style.strikethrough()),
            Event::End(TagEnd::Strong | TagEnd::Emphasis | TagEnd::Strikethrough) => {
                self.styles.pop();
            }
            Event::End(TagEnd::Heading(_)) => {
                self.styles.pop();
                self.part(2);
            }
            Event::Start(tag @ (Tag::BlockQuote(_) | Tag::CodeBlock(_))) => {
                self.in_code = matches!(tag, Tag::CodeBlock(_));
                self.margins
                    .push(if self.in_code { "  " } else { "│ " }.into());
                self.part(1);
            }
            Event::End(TagEnd::BlockQuote(_) | TagEnd::CodeBlock) => {
                self.in_code = false;
                self.margins.pop();
                self.part(2);
            }
            Event::Start(Tag::List(first)) => self.lists.push(first.is_some()),
            Event::End(TagEnd::List(_)) => {
                self.lists.pop();
                self.part(if self.lists.is_empty() { 2 } else { 1 });
            }
            Event::Start(Tag::Item) => {
                let number = source
                    .split_whitespace()
                    .next()
                    .filter(|_| self.lists.last() == Some(&true));
                let bullet = format!("{} ", inert(number.unwrap_or("•")));
                self.part(1);
                self.put(Style::new(), &bullet, None);
                self.margins.push(" ".repeat(bullet.chars().count()));
            }
            Event::End(TagEnd::Item) => drop(self.margins.pop()),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                self.end_link();
                self.link = Some((inert(&dest_url).replace('\n', " "), String::new()));
            }
            Event::End(TagEnd::Link | TagEnd::Image) => self.end_link(),
            Event::End(TagEnd::Paragraph | TagEnd::HtmlBlock) => self.part(2),
            Event::Text(text) if self.in_code => self.write(CODE, &text, true),
            // Text is shown as typed: in a chat, a backslash is more often part of a pattern than
            // an escape.
            Event::Text(_) => {
                let escape = if body[..range.start].ends_with('\\') {
                    "\\"
                } else {
                    ""
                };
                self.write(
                    style,
                    &format!("{escape}{}", source.replace(UNHIDE, "")),
                    false,
                );
            }
            Event::Html(text) | Event::InlineHtml(text) => self.write(style, &text, false),
            // Without colour, the backticks are all that sets it apart.
            Event::Code(text) if !self.page.has_colour => {
                self.write(CODE, &format!("`{text}`"), true);
            }
            Event::Code(text) => self.write(CODE, &text, true),
            Event::SoftBreak | Event::HardBreak => self.write(style, "\n", false),
            Event::TaskListMarker(is_done) => {
                self.put(style, if is_done { "☑ " } else { "☐ " }, None);
            }
            Event::Rule => {
                self.paint(DIM, "────────");
                self.part(2);
            }
            _ => {}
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
            assert_eq!(
                files(body, Path::new("/")),
                [("/a.rs".into(), Some(10))],
                "{body}"
            );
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
