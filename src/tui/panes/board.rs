//! A channel's tasks, grouped by state.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::task::TaskPane;
use crate::ops::{BoardOverview, ShowTask, TaskCard};
use crate::protocol::team::task::{TaskId, TaskState, TaskView};
use crate::tui::canvas::Canvas;
use crate::tui::focus::Focus;
use crate::tui::format;
use crate::tui::keys::{self, KeyTable};
use crate::tui::lines::{Lines, clip, fit, span};
use crate::tui::picker::Picker;
use crate::tui::render::RenderContext;
use crate::tui::style::{self, BOLD, DIM, PLAIN, WARN};

/// From this width on, a task takes one line. Below it, a task's progress needs a second line.
const ONE_LINE_WIDTH: usize = 90;
const HOLDER_WIDTH: usize = 13;
const AGE_WIDTH: usize = 7;

/// A task's progress is clipped to one line anyway, so no more than this is rendered.
const MAX_PROGRESS_BYTES: usize = 1000;

const COLUMN_GAP: &str = "  ";

/// The gap between the title and the holder on a narrow board.
const NARROW_GAP: &str = " ";

pub struct BoardPane {
    pub overview: BoardOverview,
    pub list: Picker<TaskId>,
    /// The task that is open in place of the list.
    pub open_task: Option<TaskPane>,
    /// A task that the user has just added. It is selected once an overview includes it.
    pub select_when_listed: Option<TaskId>,
}

impl BoardPane {
    pub fn new(overview: BoardOverview) -> Self {
        Self {
            list: Picker::new(task_ids(&overview)),
            overview,
            open_task: None,
            select_when_listed: None,
        }
    }

    /// Replaces the overview. Returns whether the open task may have changed, in which case the
    /// caller must load its page again.
    pub fn set_overview(&mut self, overview: BoardOverview) -> bool {
        let old = std::mem::replace(&mut self.overview, overview);
        self.sync_list();
        self.may_open_task_differ_from(&old)
    }

    /// Lists the overview's tasks, and keeps the selected task in view.
    fn sync_list(&mut self) {
        let old_index = self.list.index;
        self.list.set_items(task_ids(&self.overview));
        if let Some(id) = self
            .select_when_listed
            .take_if(|id| self.list.items.contains(id))
        {
            self.select(id);
        } else if self.list.index != old_index {
            // The selection follows its task, which may have moved to a group that is out of view.
            self.list.scroll_to_selected();
        }
    }

    fn may_open_task_differ_from(&self, old: &BoardOverview) -> bool {
        let Some(open_task) = &self.open_task else {
            return false;
        };
        match find_card(&self.overview, open_task.id) {
            Some(card) => find_card(old, open_task.id) != Some(card),
            // The overview lists only so many tasks, so any change may be to the open task.
            None => old.tally != self.overview.tally,
        }
    }

    fn select(&mut self, id: TaskId) {
        if let Some(index) = self.list.position(&id) {
            self.list.select(index);
        }
    }

    pub fn open(&mut self, id: TaskId) {
        self.select(id);
        self.open_task = Some(TaskPane::new(id));
    }

    /// The query that loads the open task's page. A board with no target branch has no diffs.
    pub fn page_query(&self) -> Option<ShowTask> {
        let page = self.open_task.as_ref()?;
        Some(ShowTask {
            channel: self.overview.channel.clone(),
            id: page.id,
            diff: self.overview.target.is_some(),
        })
    }

    /// The keys that apply to the selected task.
    pub fn bindings(&self) -> Vec<KeyTable> {
        let state = self.selected_task().map(|task| task.state);
        let mut tables = Vec::new();

        if let Some(page) = &self.open_task {
            if state == Some(TaskState::Review) {
                tables.push(keys::REVIEW);
            }
            if page.has_diff() {
                tables.push(keys::DIFF);
            }
        } else {
            tables.push(keys::BOARD);
        }

        if let Some(state) = state {
            tables.push(keys::TASK);
            if state == TaskState::Blocked || state.is_finished() {
                tables.push(keys::REOPEN);
            }
            if !state.is_finished() {
                tables.push(keys::UNFINISHED);
            }
        }

        if self.open_task.is_none() {
            tables.push(keys::ANY_TASK);
        }
        tables
    }

    /// Returns the task as it is on the screen, which may be out of date.
    pub fn selected_task(&self) -> Option<&TaskView> {
        if let Some(page) = &self.open_task {
            return page.task();
        }
        let card = find_card(&self.overview, *self.list.selected()?)?;
        Some(&card.task)
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_, '_>, area: Rect) {
        let overview = &self.overview;
        if let Some(page) = &mut self.open_task {
            return page.draw(canvas, area, &overview.channel);
        }

        let target = match &overview.target {
            Some(branch) => format!("lands on {branch}"),
            None => String::new(),
        };
        let area = canvas.draw_channel_heading(area, &overview.channel, "board", &target);
        canvas.draw_grouped_list(
            area,
            Focus::Main,
            &mut self.list,
            "There are no tasks yet. Press a to add one.",
            |id| state_heading(overview, *id),
            |cx, id| render_task(cx, overview, *id),
        );
    }
}

fn task_ids(overview: &BoardOverview) -> Vec<TaskId> {
    overview.cards.iter().map(|card| card.task.id).collect()
}

fn find_card(overview: &BoardOverview, id: TaskId) -> Option<&TaskCard> {
    overview.cards.iter().find(|card| card.task.id == id)
}

/// The heading of the group that a task is in.
fn state_heading(overview: &BoardOverview, id: TaskId) -> Option<Line<'static>> {
    let state = find_card(overview, id)?.task.state;
    let &(_, total) = overview
        .tally
        .counts
        .iter()
        .find(|(counted, _)| *counted == state)?;
    let shown = overview
        .cards
        .iter()
        .filter(|card| card.task.state == state)
        .count();

    let name = if state == TaskState::Landing {
        "LANDING QUEUE".into()
    } else {
        state.to_string().to_uppercase()
    };
    let count = if shown == total {
        format!("  {total}")
    } else if state.is_finished() {
        format!("  the last {shown} of {total}")
    } else {
        format!("  the first {shown} of {total}")
    };
    Some(Line::from(vec![
        span(name, style::of_task(state).bold()),
        span(count, DIM),
    ]))
}

fn render_task(cx: RenderContext<'_>, overview: &BoardOverview, id: TaskId) -> Lines {
    let Some(card) = find_card(overview, id) else {
        return vec![Line::default()];
    };
    if cx.width >= ONE_LINE_WIDTH {
        vec![render_wide_task(cx, overview, card)]
    } else {
        render_narrow_task(cx, overview, card)
    }
}

/// Renders a task as one row of a table: id, title, holder, age and progress.
fn render_wide_task(
    cx: RenderContext<'_>,
    overview: &BoardOverview,
    card: &TaskCard,
) -> Line<'static> {
    let task = &card.task;
    let id_width = id_column_width(overview);
    // The titles get at most half of what the fixed columns leave, and the progress gets the rest.
    let max_title_width = (width_between_id_and_age(cx, id_width) - HOLDER_WIDTH) / 2;
    let title_width = widest_title(overview).min(max_title_width);

    let mut spans = id_cell(task, id_width);
    spans.extend(fit(vec![span(&task.title, PLAIN)], title_width));
    spans.push(COLUMN_GAP.into());
    spans.extend(fit(holder_cell(cx, task), HOLDER_WIDTH));
    spans.extend([age_cell(task), COLUMN_GAP.into(), progress(card)]);
    cx.clip(spans)
}

/// Renders a task's id, title, holder and age on one line. An unfinished task has its progress on a
/// second line, below the title.
fn render_narrow_task(cx: RenderContext<'_>, overview: &BoardOverview, card: &TaskCard) -> Lines {
    let task = &card.task;
    let id_width = id_column_width(overview);
    let holder = clip(holder_cell(cx, task), HOLDER_WIDTH);
    let title_width = width_between_id_and_age(cx, id_width).saturating_sub(holder.width());

    let mut spans = id_cell(task, id_width);
    spans.extend(fit(vec![span(&task.title, PLAIN)], title_width));
    spans.push(NARROW_GAP.into());
    spans.extend(holder.spans);
    spans.push(age_cell(task));

    let mut lines = vec![Line::from(spans)];
    if !task.state.is_finished() {
        lines.push(cx.clip(vec![" ".repeat(id_width).into(), progress(card)]));
    }
    lines
}

/// The width of the longest id, such as `t120`, and of the gap after it. Tasks are numbered from 1,
/// so the highest number is the count of all tasks.
fn id_column_width(overview: &BoardOverview) -> usize {
    let task_count: usize = overview.tally.counts.iter().map(|(_, count)| count).sum();
    format!("t{task_count}").len() + COLUMN_GAP.len()
}

/// The columns that are left once the id, the age and one narrow gap have theirs.
fn width_between_id_and_age(cx: RenderContext<'_>, id_width: usize) -> usize {
    cx.width
        .saturating_sub(id_width + AGE_WIDTH + NARROW_GAP.len())
}

fn id_cell(task: &TaskView, width: usize) -> Vec<Span<'static>> {
    let style = if task.state.is_finished() { DIM } else { BOLD };
    fit(vec![span(task.id, style)], width)
}

fn holder_cell(cx: RenderContext<'_>, task: &TaskView) -> Vec<Span<'static>> {
    match &task.holder {
        Some(holder) => vec![cx.member_name(&task.channel, holder.as_str())],
        None => Vec::new(),
    }
}

fn age_cell(task: &TaskView) -> Span<'static> {
    span(format!("{:>AGE_WIDTH$}", format::age(task.since)), DIM)
}

fn widest_title(overview: &BoardOverview) -> usize {
    let widths = overview.cards.iter().map(|card| card.task.title.width());
    widths.max().unwrap_or(0)
}

/// Says what happens to a task next or, if nothing does, what has come of it.
fn progress(card: &TaskCard) -> Span<'static> {
    let task = &card.task;
    let mut parts = Vec::new();
    if let Some(next) = &task.next {
        if let Some(place) = card.place {
            parts.push(format!("no. {place}"));
        }
        if task.attempts > 0 {
            parts.push(format!("{} failed", task.attempts));
        }
        parts.push(next.clone());
    } else {
        if let Some(commit) = &task.commit {
            parts.push(commit.short().into());
        }
        parts.extend(task.summary.clone());
    }

    let text = parts.join(" · ");
    let style = if card.needs_person { WARN } else { DIM };
    span(&text[..text.floor_char_boundary(MAX_PROGRESS_BYTES)], style)
}
