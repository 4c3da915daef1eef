//! The content of one task's page: its summary, its diff by file, its brief and its history.

use ratatui::text::{Line, Span};

use crate::Result;
use crate::client::Client;
use crate::markup::patch::{self, PatchFile, PatchLineKind};
use crate::ops::{HistoryEntry, ShowTask, TaskDetails};
use crate::protocol::team::task::TaskId;
use crate::tui::format;
use crate::tui::lines::{Lines, span};
use crate::tui::render::RenderContext;
use crate::tui::style::{ACCENT, BAD, BOLD, DIM, GOOD, PLAIN, WARN};

/// A longer line is cut, so that no frame takes long.
const MAX_LINE_BYTES: usize = 8 * 1024;

/// A remark is what the check, a reviewer or the holder last said of the task. A remark with more
/// lines than this is abridged to its first line and its last [`REMARK_TAIL_LINES`].
const MAX_REMARK_LINES: usize = 14;
const REMARK_TAIL_LINES: usize = 10;

const TIME_WIDTH: usize = 6;

pub struct TaskPage {
    /// The remark, the diff, the brief and the history have been moved from here into `parts`.
    pub details: TaskDetails,
    parts: Vec<TaskPagePart>,
}

/// One item of the scrolling page. Each line of the diff is a part of its own, so that a frame
/// renders only the lines in view, however long the diff is.
enum TaskPagePart {
    Facts,
    Heading(String),
    Markdown(String),
    Error(String),
    /// A row of the list of changed files.
    ListedFile(FileSummary),
    /// The header above one file's diff.
    FileHeader(FileSummary),
    DiffLine(PatchLineKind, String),
    History(HistoryEntry),
}

struct FileSummary {
    name: String,
    added: usize,
    removed: usize,
    /// Says that the file is new, renamed or binary, for example.
    labels: String,
}

impl FileSummary {
    fn new(file: &PatchFile) -> Self {
        Self {
            name: file.name.clone(),
            added: file.added,
            removed: file.removed,
            labels: file.labels().join(", "),
        }
    }

    fn line_counts(&self) -> Vec<Span<'static>> {
        vec![
            span(format!("  +{}", self.added), GOOD),
            span(format!(" -{} ", self.removed), BAD),
        ]
    }
}

impl TaskPage {
    /// If the diff cannot be loaded, the page shows the error in its place.
    pub fn fetch(client: &Client, mut show: ShowTask) -> Result<Self> {
        match client.call(show.clone()) {
            Ok(details) => Ok(Self::new(details, None)),
            Err(error) => {
                show.diff = false;
                Ok(Self::new(client.call(show)?, Some(error.one_line())))
            }
        }
    }

    fn new(mut details: TaskDetails, diff_error: Option<String>) -> Self {
        let mut parts = vec![TaskPagePart::Facts];
        if let Some(summary) = &details.task.summary {
            push_section(&mut parts, "SUMMARY", summary.clone());
        }
        if let Some(remark) = details.remark.take() {
            push_section(&mut parts, "LATEST", abridge(remark));
        }
        if let Some(error) = diff_error {
            parts.push(TaskPagePart::Error(error));
        }
        if let Some(diff) = details.diff.take() {
            push_diff(&mut parts, &diff);
        }
        push_section(&mut parts, "BRIEF", std::mem::take(&mut details.brief));
        if !details.history.is_empty() {
            parts.push(TaskPagePart::Heading("HISTORY".into()));
            parts.extend(details.history.drain(..).map(TaskPagePart::History));
        }
        Self { details, parts }
    }

    pub fn part_count(&self) -> usize {
        self.parts.len()
    }

    /// The indexes of the parts at which each file's diff starts.
    pub fn file_starts(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.parts.len())
            .filter(|&index| matches!(self.parts[index], TaskPagePart::FileHeader(_)))
    }

    pub fn render_part(&self, cx: RenderContext<'_>, index: usize) -> Lines {
        let channel = Some(&self.details.task.channel);
        match &self.parts[index] {
            TaskPagePart::Facts => self.render_facts(cx),
            TaskPagePart::Heading(text) => vec![Line::default(), span(text, DIM.bold()).into()],
            TaskPagePart::Markdown(text) => cx.markdown(channel, text, None),
            TaskPagePart::Error(text) => {
                let mut lines = vec![Line::default()];
                lines.extend(cx.wrap("", text, BAD));
                lines
            }
            TaskPagePart::ListedFile(file) => {
                let mut suffix = file.line_counts();
                suffix.push(span(format!(" {}", file.labels), WARN));
                with_suffix(cx.wrap("  ", &file.name, PLAIN), suffix, cx.width)
            }
            TaskPagePart::FileHeader(file) => render_file_header(cx, file),
            TaskPagePart::DiffLine(kind, text) => render_diff_line(cx, *kind, text),
            TaskPagePart::History(entry) => {
                let time = format!("{:>TIME_WIDTH$}", format::time_or_date(entry.at));
                let lines = cx
                    .narrowed_by(TIME_WIDTH)
                    .markdown(channel, &entry.text, None);
                with_label(span(time, DIM), lines)
            }
        }
    }

    fn render_facts(&self, cx: RenderContext<'_>) -> Lines {
        let task = &self.details.task;
        let mut lines = cx.wrap("", &task.title, BOLD);
        lines.extend(cx.wrap("", &self.facts().join(" · "), DIM));
        if let Some(next) = &task.next {
            lines.push(cx.clip(vec![span(format!("Next: {next}"), PLAIN)]));
        }
        lines
    }

    fn facts(&self) -> Vec<String> {
        let task = &self.details.task;
        let mut facts = Vec::new();
        if let Some(holder) = &task.holder {
            facts.push(format!("@{holder}"));
        }
        if let Some(assignee) = &task.assignee {
            facts.push(format!("for @{assignee}"));
        }
        if !task.after.is_empty() {
            facts.push(format!("after {}", TaskId::list(&task.after)));
        }
        if task.attempts > 0 {
            facts.push(format!("{} failed", task.attempts));
        }
        if let Some(commit) = &task.commit {
            facts.push(format!("landed as {}", commit.short()));
        }
        let spent = format::spending(&self.details.spent);
        if !spent.is_empty() {
            facts.push(spent);
        }
        facts.push(format!("added by @{}", task.author));
        facts
    }
}

/// Adds nothing if the text is empty.
fn push_section(parts: &mut Vec<TaskPagePart>, heading: &str, text: String) {
    if !text.is_empty() {
        parts.push(TaskPagePart::Heading(heading.into()));
        parts.push(TaskPagePart::Markdown(text));
    }
}

fn push_diff(parts: &mut Vec<TaskPagePart>, diff: &str) {
    let files = patch::parse(diff);
    if files.len() > 1 {
        parts.push(TaskPagePart::Heading(format!("{} FILES", files.len())));
        for file in &files {
            parts.push(TaskPagePart::ListedFile(FileSummary::new(file)));
        }
    }
    for file in files {
        parts.push(TaskPagePart::FileHeader(FileSummary::new(&file)));
        for (kind, text) in file.lines {
            parts.push(TaskPagePart::DiffLine(kind, text));
        }
    }
}

/// Keeps the start of a long remark and its end, which is where a check says what has failed.
fn abridge(remark: String) -> String {
    let lines: Vec<&str> = remark.lines().collect();
    if lines.len() <= MAX_REMARK_LINES {
        return remark;
    }
    let first = lines[0];
    let tail = lines[lines.len() - REMARK_TAIL_LINES..].join("\n");
    format!("{first}\n\n    … the history below has the rest\n{tail}")
}

fn render_file_header(cx: RenderContext<'_>, file: &FileSummary) -> Lines {
    let mut lines = with_suffix(cx.wrap("", &file.name, BOLD), file.line_counts(), cx.width);
    if let Some(last) = lines.last_mut() {
        let rule = "─".repeat(cx.width.saturating_sub(last.width()));
        last.push_span(span(rule, DIM));
    }
    lines.insert(0, Line::default());
    lines
}

fn render_diff_line(cx: RenderContext<'_>, kind: PatchLineKind, text: &str) -> Lines {
    let (label, style) = match kind {
        PatchLineKind::Remark => return cx.wrap("  ", text, WARN),
        PatchLineKind::Hunk => return vec![cx.clip(vec![span(text, ACCENT)])],
        PatchLineKind::Added(number) => (span(format!("{number:>4} + "), GOOD), GOOD),
        PatchLineKind::Removed => (span("     - ", BAD), BAD),
        PatchLineKind::Context(number) => (span(format!("{number:>4}   "), DIM), PLAIN),
    };

    let (shown, cut_off) = text.split_at(text.floor_char_boundary(MAX_LINE_BYTES));
    let mut lines = cx.narrowed_by(label.width()).wrap("", shown, style);
    if !cut_off.is_empty() {
        lines.push(span(format!("… and {} bytes more", cut_off.len()), WARN).into());
    }
    with_label(label, lines)
}

/// Adds spans to the last line, or below it if they do not fit.
fn with_suffix(mut lines: Lines, suffix: Vec<Span<'static>>, width: usize) -> Lines {
    let suffix: Line<'static> = suffix
        .into_iter()
        .map(|span| span.patch_style(PLAIN.not_bold()))
        .collect();
    match lines.last_mut() {
        Some(last) if last.width() + suffix.width() <= width => last.extend(suffix),
        _ => lines.push(suffix),
    }
    lines
}

/// Puts a label before the first line, and indents the others by as much.
fn with_label(label: Span<'static>, mut lines: Lines) -> Lines {
    let indent = Span::raw(" ".repeat(label.width()));
    if let Some((first, others)) = lines.split_first_mut() {
        first.spans.insert(0, label);
        for line in others {
            line.spans.insert(0, indent.clone());
        }
    }
    lines
}
