//! One task on a page of its own: its check, its change by file, its brief and its history.

use jiff::Timestamp;
use ratatui::text::{Line, Span};

use crate::Result;
use crate::client::Client;
use crate::markup::patch::{self, PatchLineKind};
use crate::ops::{HistoryEntry, ShowTask, TaskDetails};
use crate::platform::clock;
use crate::protocol::team::task::{TaskId, TaskState, TaskView};
use crate::tui::scroll::{Scroll, Window};
use crate::tui::style::{self, ACCENT, BAD, BOLD, Brush, DIM, GOOD, Lines, PLAIN, WARN, span};

/// A longer line is cut, so that no frame takes long.
const MAX_LINE_BYTES: usize = 8 * 1024;

const LAST_LINES: usize = 10;

struct FileHead {
    name: String,
    added: usize,
    removed: usize,
    /// Such as that it is new, renamed or binary.
    remark: String,
}

/// A piece of the page. Only those in view are drawn.
enum Part {
    Facts,
    Heading(String),
    Prose(String),
    Problem(String),
    /// A file in the list of files, and at the top of its own change.
    Listed(FileHead),
    File(FileHead),
    Line(PatchLineKind, String),
    Step(HistoryEntry),
}

/// All that the page shows.
pub struct TaskPage {
    pub details: TaskDetails,
    parts: Vec<Part>,
}

fn change(patch: &str) -> Vec<Part> {
    let files = patch::parse(patch);
    let head = |it: &patch::PatchFile| FileHead {
        name: it.name.clone(),
        added: it.added,
        removed: it.removed,
        remark: it.nature().join(", "),
    };
    let mut parts = Vec::new();
    if files.len() > 1 {
        parts.push(Part::Heading(format!("{} FILES", files.len())));
        parts.extend(files.iter().map(head).map(Part::Listed));
    }
    for file in files {
        parts.push(Part::File(head(&file)));
        parts.extend(
            file.lines
                .into_iter()
                .map(|(kind, text)| Part::Line(kind, text)),
        );
    }
    parts
}

/// The start of a long text and its end, which is where a check says what has failed.
fn abridge(text: String) -> String {
    let lines = Vec::from_iter(text.lines());
    match lines
        .len()
        .checked_sub(LAST_LINES)
        .filter(|start| *start > 4)
    {
        Some(start) => [
            &lines[..1],
            &["", "    … the history below has the rest"],
            &lines[start..],
        ]
        .concat()
        .join("\n"),
        None => text,
    }
}

impl TaskPage {
    /// A change that cannot be shown leaves the rest of the page, and says why.
    pub fn fetch(client: &Client, show: ShowTask) -> Result<Self> {
        let (mut details, problem) = match client.call(show.clone()) {
            Ok(details) => (details, None),
            Err(error) => (
                client.call(ShowTask {
                    diff: false,
                    ..show
                })?,
                Some(error.one_line()),
            ),
        };
        let section = |heading: &str, text: Option<String>| {
            let text = text.filter(|text| !text.is_empty());
            text.map(|text| [Part::Heading(heading.into()), Part::Prose(text)])
                .into_iter()
                .flatten()
        };
        let mut parts = vec![Part::Facts];
        parts.extend(section("SUMMARY", details.task.summary.clone()));
        parts.extend(section("LATEST", details.remark.take().map(abridge)));
        parts.extend(problem.map(Part::Problem));
        parts.extend(change(&details.diff.take().unwrap_or_default()));
        parts.extend(section("BRIEF", Some(std::mem::take(&mut details.brief))));
        if !details.history.is_empty() {
            parts.push(Part::Heading("HISTORY".into()));
        }
        parts.extend(details.history.drain(..).map(Part::Step));
        Ok(Self { details, parts })
    }

    fn facts(&self, brush: Brush<'_>) -> Lines {
        let TaskDetails { task, spent, .. } = &self.details;
        let facts = [
            task.holder.as_ref().map(|it| format!("@{it}")),
            task.assignee.as_ref().map(|it| format!("for @{it}")),
            (!task.after.is_empty()).then(|| format!("after {}", TaskId::list(&task.after))),
            (task.attempts > 0).then(|| format!("{} failed", task.attempts)),
            task.commit
                .as_ref()
                .map(|it| format!("landed as {}", it.short())),
            Some(style::spending(spent)).filter(|it| !it.is_empty()),
            Some(format!("added by @{}", task.author)),
        ];
        let facts = Vec::from_iter(facts.into_iter().flatten()).join(" · ");
        let next = task
            .next
            .iter()
            .map(|it| style::clip(vec![span(format!("Next: {it}"), PLAIN)], brush.width));
        brush
            .text("", task.title.as_str(), BOLD)
            .into_iter()
            .chain(brush.text("", &facts, DIM))
            .chain(next)
            .collect()
    }

    fn draw(&self, brush: Brush<'_>, part: &Part) -> Lines {
        let channel = Some(&self.details.task.channel);
        let counts = |it: &FileHead| {
            [
                span(format!("  +{}", it.added), GOOD),
                span(format!(" -{} ", it.removed), BAD),
            ]
        };
        match part {
            Part::Facts => self.facts(brush),
            Part::Heading(text) => vec![Line::default(), span(text, DIM.bold()).into()],
            Part::Prose(text) => brush.markdown(channel, text, None),
            Part::Problem(why) => [vec![Line::default()], brush.text("", why, BAD)].concat(),
            Part::Listed(file) => {
                let [added, removed] = counts(file);
                with_end(
                    brush.text("  ", &file.name, PLAIN),
                    [added, removed, span(format!(" {}", file.remark), WARN)],
                    brush.width,
                )
            }
            Part::File(file) => {
                let mut lines =
                    with_end(brush.text("", &file.name, BOLD), counts(file), brush.width);
                if let Some(last) = lines.last_mut() {
                    last.push_span(span(
                        "─".repeat(brush.width.saturating_sub(last.width())),
                        DIM,
                    ));
                }
                [vec![Line::default()], lines].concat()
            }
            Part::Line(kind, text) => code(brush, *kind, text),
            Part::Step(HistoryEntry { at, text, .. }) => {
                let lines = Brush {
                    width: brush.width.saturating_sub(6),
                    ..brush
                }
                .markdown(channel, text, None);
                beside(
                    span(format!("{:>6}", style::when(clock::local(*at))), DIM),
                    lines,
                )
            }
        }
    }
}

/// Adds spans to the last line, or below it if they do not fit.
fn with_end<const N: usize>(mut lines: Lines, end: [Span<'static>; N], width: usize) -> Lines {
    let end = Line::from_iter(end.map(|it| it.patch_style(PLAIN.not_bold())));
    match lines
        .last_mut()
        .filter(|last| last.width() + end.width() <= width)
    {
        Some(last) => last.extend(end),
        None => lines.push(end),
    }
    lines
}

/// Puts a label before the first line, and as much space before the others.
fn beside(label: Span<'static>, mut lines: Lines) -> Lines {
    let space = Span::raw(" ".repeat(label.width()));
    for (line, start) in lines
        .iter_mut()
        .zip(std::iter::once(label).chain(std::iter::repeat(space)))
    {
        line.spans.insert(0, start);
    }
    lines
}

fn code(brush: Brush<'_>, kind: PatchLineKind, text: &str) -> Lines {
    let (label, style) = match kind {
        PatchLineKind::Remark => return brush.text("  ", text, WARN),
        PatchLineKind::Hunk => return vec![style::clip(vec![span(text, ACCENT)], brush.width)],
        PatchLineKind::Added(number) => (format!("{number:>4} + "), GOOD),
        PatchLineKind::Removed => ("     - ".into(), BAD),
        PatchLineKind::Same(number) => (format!("{number:>4}   "), PLAIN),
    };
    let (shown, rest) = text.split_at(text.floor_char_boundary(MAX_LINE_BYTES));
    let mut lines = Brush {
        width: brush.width.saturating_sub(label.len()),
        ..brush
    }
    .text("", shown, style);
    if !rest.is_empty() {
        lines.push(span(format!("… and {} bytes more", rest.len()), WARN).into());
    }
    beside(span(label, if style == PLAIN { DIM } else { style }), lines)
}

pub struct TaskPane {
    pub id: TaskId,
    /// `None` until it has been looked up.
    dossier: Option<TaskPage>,
    pub scroll: Scroll,
    /// When the first work that the page has shown for review came into review.
    first_review: Option<Timestamp>,
    /// The part at the top of the view.
    top: usize,
}

impl TaskPane {
    pub fn new(id: TaskId) -> Self {
        Self {
            id,
            dossier: None,
            scroll: Scroll::at_top(),
            first_review: None,
            top: 0,
        }
    }

    pub fn task(&self) -> Option<&TaskView> {
        Some(&self.dossier.as_ref()?.details.task)
    }

    fn review(&self) -> Option<Timestamp> {
        self.task()
            .filter(|task| task.state == TaskState::Review)
            .map(|task| task.since)
    }

    pub fn has_changed_in_review(&self) -> bool {
        self.review().is_some() && self.review() != self.first_review
    }

    /// Work that has come into review is read from its start.
    pub fn adopt(&mut self, dossier: TaskPage) {
        let before = self.review();
        self.dossier = Some(dossier);
        if self.review().is_some() && self.review() != before {
            self.scroll = Scroll::at_top();
        }
        self.first_review = self.first_review.or(self.review());
    }

    pub fn has_change(&self) -> bool {
        self.dossier
            .iter()
            .flat_map(|it| &it.parts)
            .any(|part| matches!(part, Part::File(_)))
    }

    /// Goes to the next file, or to the one before.
    pub fn turn(&mut self, by: isize) {
        let parts = self
            .dossier
            .iter()
            .flat_map(|it| it.parts.iter().enumerate());
        let mut files = parts
            .filter(|(_, part)| matches!(part, Part::File(_)))
            .map(|(at, _)| at);
        let wanted = if by > 0 {
            files.find(|at| *at > self.top)
        } else {
            files.rfind(|at| *at < self.top).or(Some(0))
        };
        self.top = wanted.unwrap_or(self.top);
        self.scroll.top = wanted;
    }

    pub fn window(&mut self, brush: Brush<'_>, height: usize) -> Window {
        let Some(dossier) = &self.dossier else {
            return vec![(0, span("Looking…", DIM).into())];
        };
        let window = self.scroll.window(dossier.parts.len(), height, |at| {
            dossier.draw(brush, &dossier.parts[at])
        });
        self.top = window.first().map_or(0, |(at, _)| *at);
        window
    }

    pub fn has_more_below(&self) -> bool {
        self.scroll
            .has_more_below(self.dossier.as_ref().map_or(0, |it| it.parts.len()))
    }
}
