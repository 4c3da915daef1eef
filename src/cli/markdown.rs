//! A message's markdown, for a terminal.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anstyle::{AnsiColor, Style};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeWithOffset};
use regex::Regex;
use reqwest::Url;

use super::output::{DIM, Painter};
use crate::protocol::mention;
use crate::protocol::text::inert;

/// Readable on light and dark themes alike.
const PALETTE: [AnsiColor; 5] =
    [AnsiColor::Cyan, AnsiColor::Green, AnsiColor::Magenta, AnsiColor::Blue, AnsiColor::Yellow];

const CODE: Style = AnsiColor::Cyan.on_default();

/// Put before a line such as `[ERROR]: full`, which markdown would hide as a link's definition.
const UNHIDE: char = '\u{e000}';

/// Each finds the definitions whose labels the last one has not seen.
const UNHIDE_PASSES: usize = 8;

fn definitions(body: &str) -> Vec<usize> {
    Parser::new(body).reference_definitions().iter().map(|(_, link)| link.span.start).collect()
}

/// `None` if some stay hidden.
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
    let (before, after) = (body[..range.start].chars().next_back(), &body[range.end..]);
    let joins = |c: char| c.is_ascii_alphanumeric() || c == '/';
    body[range.clone()].starts_with("__")
        || before.is_some_and(|c| joins(c) || c == '.')
        || after.trim_start_matches('.').starts_with(joins)
}

pub fn colour_of(name: &str) -> Style {
    let sum = name
        .bytes()
        .fold(0_usize, |sum, b| sum.wrapping_mul(31).wrapping_add(b.to_ascii_lowercase().into()));
    PALETTE[sum % PALETTE.len()].on_default().bold()
}

/// The file that a link or a bare word names. A final `:line` or `:line:column` becomes the fragment.
fn file_url(target: &str, channel: &Path) -> Option<Url> {
    let mut numbers: Vec<&str> =
        target.rsplit(':').take(2).take_while(|n| n.parse::<u32>().is_ok()).collect();
    let path =
        target.get(..target.len().checked_sub(numbers.iter().map(|n| n.len() + 1).sum())?)?;
    let path: PathBuf = match path.split_once('/')? {
        ("", rest) if !rest.is_empty() && !rest.starts_with('/') => path.into(),
        ("~", rest) => std::env::home_dir()?.join(rest),
        ("_files", _) => channel.join(path),
        ("file:", _) => Url::parse(path).ok()?.to_file_path().ok()?,
        _ => return None,
    };
    let mut url = Url::from_file_path(path).ok()?;
    url.set_fragment(numbers.pop());
    Some(url)
}

pub struct Page<'a> {
    pub painter: Painter,
    /// The folder that `_files/` is in.
    pub channel: &'a Path,
    pub highlight: Option<&'a Regex>,
}

struct Pen<'a> {
    page: &'a Page<'a>,
    text: String,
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
    pub fn render(&self, body: &str) -> String {
        let Some(body) = &unhidden(body) else { return inert(body).into_owned() };
        let (margins, lists, styles) = Default::default();
        let mut pen = Pen {
            page: self,
            text: String::new(),
            margins,
            lists,
            styles,
            link: None,
            in_code: false,
            breaks: 0,
        };
        // Tables stay as they were typed, which keeps their columns.
        let events =
            Parser::new_ext(body, Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS);
        TextMergeWithOffset::new(events.into_offset_iter())
            .for_each(|(event, range)| pen.take(event, body, range));
        pen.text
    }
}

impl Pen<'_> {
    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    /// Starts a line if one is due, and then adds what is already safe and styled.
    fn put(&mut self, piece: impl std::fmt::Display) {
        let margin = self.page.painter.paint(DIM, self.margins.concat()).to_string();
        let breaks = std::mem::take(&mut self.breaks);
        if breaks > 0 && !self.text.is_empty() {
            self.text += &"\n".repeat(breaks);
        }
        if (breaks > 0 || self.text.is_empty()) && !self.margins.is_empty() {
            self.text += &margin;
        }
        self.text += &piece.to_string();
    }

    fn paint(&mut self, style: Style, text: &str) {
        let (painter, mut done) = (self.page.painter, 0);
        let hits = self.page.highlight.into_iter().flat_map(|regex| regex.find_iter(text));
        for hit in hits.filter(|hit| !hit.is_empty()) {
            self.put(painter.paint(style, &text[done..hit.start()]));
            self.put(painter.paint(style.invert(), hit.as_str()));
            done = hit.end();
        }
        self.put(painter.paint(style, &text[done..]));
    }

    fn linked(&mut self, url: &Url, style: Style, label: &str) {
        self.put(self.page.painter.link(url.as_str()));
        self.paint(style.underline(), label);
        self.put(self.page.painter.link(""));
    }

    fn prose(&mut self, style: Style, text: &str, has_mentions: bool) {
        let mentions = mention::find(text).into_iter().filter(|_| has_mentions);
        let mut spots: Vec<_> =
            mentions.map(|m| (m.range, colour_of(m.handle.as_str()), None)).collect();
        let mut at = 0;
        for word in text.split(' ') {
            let bare = word.trim_start_matches(['(', '"', '\'']);
            let (start, path) = (
                at + word.len() - bare.len(),
                bare.trim_end_matches(['.', ',', ';', ':', ')', '"', '\'', '?', '!']),
            );
            spots.extend(
                file_url(path, self.page.channel)
                    .map(|url| (start..start + path.len(), style, Some(url))),
            );
            at += word.len() + 1;
        }
        spots.sort_by_key(|(range, ..)| range.start);
        let mut done = 0;
        for (range, own, url) in spots {
            let Some(before) = text.get(done..range.start) else { continue };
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
        let Some((target, label)) = self.link.take() else { return };
        let web = || Url::parse(&target).ok().filter(|url| url.scheme().starts_with("http"));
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
        let (style, source) = (self.style(), &body[range.clone()]);
        match event {
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis)
                if is_literal(body, &range) =>
            {
                self.write(style, &source[..1], false)
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) if is_literal(body, &range) => {
                self.write(style, &source[..2], false)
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
                self.margins.push(if self.in_code { "  " } else { "│ " }.into());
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
                let number =
                    source.split_whitespace().next().filter(|_| self.lists.last() == Some(&true));
                let bullet = format!("{} ", inert(number.unwrap_or("•")));
                self.part(1);
                self.put(&bullet);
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
            // As typed: in a chat, a backslash is more often a pattern's than an escape.
            Event::Text(_) => {
                let escape = if body[..range.start].ends_with('\\') { "\\" } else { "" };
                self.write(style, &format!("{escape}{}", source.replace(UNHIDE, "")), false);
            }
            Event::Html(text) | Event::InlineHtml(text) => self.write(style, &text, false),
            // Without colour, the backticks are all that sets it apart.
            Event::Code(text) if !self.page.painter.has_colour() => {
                self.write(CODE, &format!("`{text}`"), true)
            }
            Event::Code(text) => self.write(CODE, &text, true),
            Event::SoftBreak | Event::HardBreak => self.write(style, "\n", false),
            Event::TaskListMarker(is_done) => self.put(if is_done { "☑ " } else { "☐ " }),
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
    fn nothing_that_was_typed_is_lost() {
        let painter = Painter::of(&tempfile::tempfile().unwrap());
        for body in [
            "edit src/__init__.py, rm build/*.o tmp/*.d; 2*3*4; grep 'a\\.b' \\*x 日*本*語 é",
            "[ERROR]: disk-full\n\n[ERROR]: /var/log \"again\"",
            "5. a\n9. b\n2. c",
            "Vec<String> &amp; <b>x</b>",
        ] {
            let shown = Page { painter, channel: Path::new("/"), highlight: None }.render(body);
            assert_eq!(shown, body.replace("*本*", "本"));
        }
    }
}
