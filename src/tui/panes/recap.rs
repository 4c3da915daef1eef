//! "While you were away": what waits, what has failed, what has landed, and what it has cost.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};

use crate::ops::{FailedAttempt, Recap};
use crate::protocol::agent::spending::Spent;
use crate::protocol::inbox::InboxItem;
use crate::protocol::team::task::TaskView;
use crate::protocol::{SessionName, text};
use crate::tui::canvas::Canvas;
use crate::tui::focus::Focus;
use crate::tui::format;
use crate::tui::lines::{Lines, span};
use crate::tui::picker::Picker;
use crate::tui::render::RenderContext;
use crate::tui::style::{BAD, BOLD, DIM, GOOD, PLAIN, WARN};

const MAX_QUOTED_CHARS: usize = 300;

/// A long section is folded to this many rows, so that it does not push the others out of view.
const FOLDED_ROWS: usize = 4;

/// The summary is one line, with a blank line below it.
const SUMMARY_HEIGHT: u16 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum RecapSection {
    Waiting,
    Failed,
    Landed,
    Done,
    Cost,
}

#[derive(Clone, PartialEq)]
pub enum RecapRow {
    Waiting(InboxItem),
    Failed(FailedAttempt),
    Done(TaskView),
    Cost(SessionName, Spent),
    /// Stands for this many rows that are folded away.
    More(RecapSection, usize),
}

impl RecapRow {
    fn section(&self) -> RecapSection {
        match self {
            Self::Waiting(_) => RecapSection::Waiting,
            Self::Failed(_) => RecapSection::Failed,
            Self::Done(task) if task.commit.is_some() => RecapSection::Landed,
            Self::Done(_) => RecapSection::Done,
            Self::Cost(..) => RecapSection::Cost,
            Self::More(section, _) => *section,
        }
    }
}

#[derive(Default)]
pub struct RecapPane {
    pub list: Picker<RecapRow>,
    recap: Option<Recap>,
    unfolded: Vec<RecapSection>,
}

impl RecapPane {
    pub fn is_loaded(&self) -> bool {
        self.recap.is_some()
    }

    pub fn set_recap(&mut self, recap: Recap) {
        self.recap = Some(recap);
        self.rebuild_list();
    }

    pub fn unfold(&mut self, section: RecapSection) {
        self.unfolded.push(section);
        self.rebuild_list();
    }

    fn rebuild_list(&mut self) {
        let Some(recap) = &self.recap else {
            return;
        };
        let mut shown = Vec::new();
        for rows in all_rows(recap).chunk_by(|a, b| a.section() == b.section()) {
            let section = rows[0].section();
            // The "more" row takes a line itself, so folding away one row would save no room.
            if rows.len() <= FOLDED_ROWS + 1 || self.unfolded.contains(&section) {
                shown.extend_from_slice(rows);
            } else {
                shown.extend_from_slice(&rows[..FOLDED_ROWS]);
                shown.push(RecapRow::More(section, rows.len() - FOLDED_ROWS));
            }
        }
        self.list.set_items(shown);
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_, '_>, area: Rect) {
        let since = match &self.recap {
            Some(recap) => format!("since {}", format::time_or_date(recap.since)),
            None => String::new(),
        };
        let area = canvas.draw_title(area, "While you were away", &since);

        let mut summary = self.recap.as_ref().map(summary).unwrap_or_default();
        let summary_height = if summary.is_empty() {
            0
        } else {
            SUMMARY_HEIGHT
        };
        let [summary_area, list_area] =
            Layout::vertical([Length(summary_height), Fill(1)]).areas(area);
        summary.insert(0, " ".into());
        let summary = canvas.content_context(area).clip(summary);
        canvas.draw_line(summary_area, summary);

        let placeholder = if self.is_loaded() {
            "Nothing has happened, and nothing waits."
        } else {
            "Looking…"
        };
        canvas.draw_grouped_list(
            list_area,
            Focus::Main,
            &mut self.list,
            placeholder,
            |row| Some(heading(row.section())),
            render_row,
        );
    }
}

fn all_rows(recap: &Recap) -> Vec<RecapRow> {
    let mut done = recap.done.clone();
    // The tasks that have landed come first.
    done.sort_by_key(|task| task.commit.is_none());

    let mut rows = Vec::new();
    rows.extend(recap.waiting.iter().cloned().map(RecapRow::Waiting));
    rows.extend(recap.failures.iter().cloned().map(RecapRow::Failed));
    rows.extend(done.into_iter().map(RecapRow::Done));
    for (name, spent) in &recap.spent {
        rows.push(RecapRow::Cost(name.clone(), *spent));
    }
    rows
}

/// Sums up a recap in a few words. The result is empty if there is nothing to tell.
pub fn summary(recap: &Recap) -> Vec<Span<'static>> {
    let counts = [
        (recap.landed_count, "landed", GOOD),
        (recap.done_count, "done", GOOD),
        (recap.failure_count, "failed", BAD),
        (recap.waiting.len(), "for you", WARN),
    ];
    let mut parts = Vec::new();
    for (count, label, style) in counts {
        if count > 0 {
            parts.push(span(format!("{count} {label}"), style.bold()));
        }
    }
    let total: Spent = recap.spent.iter().map(|(_, spent)| *spent).sum();
    let cost = format::spending(&total);
    if !cost.is_empty() {
        parts.push(span(cost, BOLD));
    }

    let mut spans = Vec::new();
    for part in parts {
        if !spans.is_empty() {
            spans.push(span(" · ", DIM));
        }
        spans.push(part);
    }
    spans
}

fn heading(section: RecapSection) -> Line<'static> {
    let (text, style) = match section {
        RecapSection::Waiting => ("WAITS FOR YOU", WARN),
        RecapSection::Failed => ("FAILED", BAD),
        RecapSection::Landed => ("LANDED", GOOD),
        RecapSection::Done => ("DONE", GOOD),
        RecapSection::Cost => ("COST", DIM),
    };
    span(text, style.bold()).into()
}

fn render_row(cx: RenderContext<'_>, row: &RecapRow) -> Lines {
    match row {
        RecapRow::Waiting(item) => render_waiting(cx, item),
        RecapRow::Failed(attempt) => {
            let age = span(format::age(attempt.at), DIM);
            let reason = text::excerpt(&attempt.why, MAX_QUOTED_CHARS);
            vec![
                cx.justify(task_label(&attempt.task), age),
                cx.clip(vec![span(format!("  {reason}"), DIM)]),
            ]
        }
        RecapRow::Done(task) => {
            let mut label = task_label(task);
            if let Some(holder) = &task.holder {
                label.push(span(format!("  @{holder}"), DIM));
            }
            vec![cx.justify(label, span(format::age(task.since), DIM))]
        }
        RecapRow::Cost(name, spent) => {
            let amount = span(format!("{:>9}  ", format::spending(spent)), BOLD);
            vec![cx.clip(vec![amount, span(name, PLAIN)])]
        }
        RecapRow::More(_, count) => vec![span(format!("… and {count} more"), DIM).into()],
    }
}

fn task_label(task: &TaskView) -> Vec<Span<'static>> {
    vec![
        span(format!("{}/{}  ", task.channel, task.id), BOLD),
        span(&task.title, PLAIN),
    ]
}

/// Renders an item on at most two lines. The second is indented, and cut if it is too long.
fn render_waiting(cx: RenderContext<'_>, item: &InboxItem) -> Lines {
    let text = match &item.channel {
        Some(name) => format!("#{name}  {}", item.what()),
        None => item.what().to_owned(),
    };
    let mut lines = cx.narrowed_by(2).wrap("", &text, PLAIN);
    if lines.len() > 1 {
        let mut second = vec![Span::raw("  ")];
        second.extend(lines.drain(1..).flat_map(|line| line.spans));
        lines.push(cx.clip(second));
    }
    lines
}
