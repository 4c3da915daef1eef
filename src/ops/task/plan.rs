//! Reads a plan: a markdown list whose open items become tasks.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::board::notes::MAX_TITLE_CHARS;
use crate::error::Kind;
use crate::protocol::team::task::{TaskCommand, TaskSpec};
use crate::protocol::{Body, Line, text};
use crate::{Error, Result};

const MAX_BYTES: usize = 1024 * 1024;
const MAX_ITEMS: usize = 1000;

/// What the first line of a task's message may take besides its title.
const HEADING_BYTES: usize = 400;

struct ListItem {
    /// From its bullet to the end of all that is nested in it.
    whole: Range<usize>,
    /// Where its text starts, after its bullet and its box.
    text_start: Option<usize>,
    /// `None` if it has no box.
    is_checked: Option<bool>,
    is_struck: bool,
}

/// One command for each open item. Each has a key, so that it adds its task only once. `spec` has
/// what all the tasks share. If any item cannot be a task, this fails.
pub fn commands(name: &str, file: impl Read, spec: &TaskSpec) -> Result<Vec<TaskCommand>> {
    let plan = read(name, file)?;
    let items = list_items(&plan);
    let has_boxes = items.iter().any(|item| item.is_checked.is_some());

    let mut commands = Vec::new();
    let mut times_seen = HashMap::<String, u32>::new();
    let mut last_task_end = 0;
    for item in items {
        let Some(start) = item.text_start else {
            continue;
        };
        let is_step_of_task = item.whole.start < last_task_end;
        if is_step_of_task || (has_boxes && item.is_checked.is_none()) {
            continue;
        }
        last_task_end = item.whole.end;

        // An item that is ticked off still counts, so that a later one of its title keeps its key.
        let (title, brief) = split(&plan[start..item.whole.end]);
        let times = times_seen.entry(title.clone()).or_default();
        *times += 1;
        if item.is_checked == Some(true) || item.is_struck || title.is_empty() {
            continue;
        }
        let hash = text::digest(format!("{name}\n{title}\n{times}").as_bytes());
        let spec = TaskSpec {
            key: Some(format!("plan-{hash:016x}").parse()?),
            plan: Some(Line::lossy(name)),
            ..spec.clone()
        };
        let command = add_command(spec, &title, brief).map_err(|mut error| {
            let line = plan[..start].matches('\n').count() + 1;
            error.message = format!("{name}:{line}: {}", error.message);
            error
        });
        commands.push(command?);
    }
    if commands.len() > MAX_ITEMS {
        let message = format!("{name} has over {MAX_ITEMS} open items, which is the limit");
        return Err(Error::new(Kind::TooLarge, message));
    }
    Ok(commands)
}

fn read(name: &str, file: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    let read = file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|cause| Error::failed(format!("cannot read {name}: {cause}")))?;
    if bytes.len() > MAX_BYTES {
        return Err(Error::new(
            Kind::TooLarge,
            format!("{name} is over the limit of 1 MiB"),
        ));
    }
    let (plan, _, is_lossy) = encoding_rs::UTF_8.decode(&bytes);
    if is_lossy || plan.contains('\0') {
        return Err(Error::refused(format!("{name} is not text in UTF-8")).hint("save it as UTF-8"));
    }
    // A list that is pasted from a page or a terminal would otherwise lose items in silence.
    let plan = text::strip_colour(&plan).replace('\u{a0}', " ");
    Ok(plan.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Every item of every list, outer ones first. A list in a quotation is no part of the plan.
fn list_items(plan: &str) -> Vec<ListItem> {
    let options = Options::ENABLE_TASKLISTS | Options::ENABLE_STRIKETHROUGH;
    let mut items: Vec<ListItem> = Vec::new();
    let mut quotations = 0;
    for (event, range) in Parser::new_ext(plan, options).into_offset_iter() {
        match event {
            Event::Start(Tag::BlockQuote(_)) => quotations += 1,
            Event::End(TagEnd::BlockQuote(_)) => quotations -= 1,
            Event::Start(Tag::Item) if quotations == 0 => items.push(ListItem {
                whole: range,
                text_start: None,
                is_checked: None,
                is_struck: false,
            }),
            Event::Start(Tag::Paragraph | Tag::List(_)) | Event::End(_) => {}
            event => {
                if let Some(item) = items.last_mut()
                    && item.text_start.is_none()
                    && item.whole.contains(&range.start)
                {
                    item.begin_with(&event, range.start);
                }
            }
        }
    }
    let start = end_of_front_matter(plan);
    items.retain(|item| item.whole.start >= start);
    items
}

/// The parser would take the text between any two rules for metadata, and only the first is that.
fn end_of_front_matter(plan: &str) -> usize {
    let parser = Parser::new_ext(plan, Options::ENABLE_YAML_STYLE_METADATA_BLOCKS);
    match parser.into_offset_iter().next() {
        Some((Event::Start(Tag::MetadataBlock(_)), range)) => range.end,
        _ => 0,
    }
}

impl ListItem {
    fn begin_with(&mut self, event: &Event<'_>, start: usize) {
        if let Event::TaskListMarker(is_checked) = event {
            self.is_checked = Some(*is_checked);
            return;
        }
        self.is_struck = matches!(event, Event::Start(Tag::Strikethrough));
        self.text_start = Some(start);
    }
}

/// An item's first line, and the rest of it without the list's indentation.
fn split(item: &str) -> (String, String) {
    let (first, rest) = item.split_once('\n').unwrap_or((item, ""));
    let indent_of = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let filled = rest.lines().filter(|line| !line.trim().is_empty());
    let indent = filled.map(indent_of).min().unwrap_or(0);
    let lines: Vec<&str> = rest
        .lines()
        .map(|line| line[indent.min(indent_of(line))..].trim_end())
        .collect();
    let title = first.split_whitespace().collect::<Vec<_>>().join(" ");
    (title, lines.join("\n").trim_matches('\n').into())
}

/// A first line that is too long for a title goes into the brief whole.
fn add_command(mut spec: TaskSpec, first_line: &str, mut brief: String) -> Result<TaskCommand> {
    let title = text::whole_words(first_line, MAX_TITLE_CHARS - 1);
    if title != first_line {
        brief = format!("{first_line}\n{brief}");
    }
    if title.len() + brief.len() + HEADING_BYTES > Body::MAX_BYTES {
        return Err(Body::too_large());
    }
    spec.title = title.parse()?;
    if brief.is_empty() {
        return Ok(TaskCommand::Add { spec, brief: None });
    }
    let brief = Some(brief.parse()?);
    Ok(TaskCommand::Add { spec, brief })
}
