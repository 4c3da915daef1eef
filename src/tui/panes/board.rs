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

/// From this width on, a task takes one line.
const ONE_LINE_WIDTH: usize = 90;
const HOLDER_WIDTH: usize = 13;
const AGE_WIDTH: usize = 7;
const MAX_PROGRESS_BYTES: usize = 1000;

pub struct BoardPane {
    pub overview: BoardOverview,
    pub list: Picker<TaskId>,
    /// The task that is open in place of the list.
    pub page: Option<TaskPane>,
    /// A task that was just added, and is not in the overview yet.
    pub select_when_listed: Option<TaskId>,
}

impl BoardPane {
    pub fn new(overview: BoardOverview) -> Self {
        Self {
            list: Picker::new(task_ids(&overview)),
            overview,
            page: None,
            select_when_listed: None,
        }
    }

    /// Returns whether the task on the open page may have changed.
    pub fn set_overview(&mut self, overview: BoardOverview) -> bool {
        let old_index = self.list.index;
        self.list.set_items(task_ids(&overview));
        if let Some(id) = self
            .select_when_listed
            .take_if(|id| self.list.items.contains(id))
        {
            self.select(id);
        } else if self.list.index != old_index {
            // The selected task has moved, so the view follows it.
            self.list.select(self.list.index);
        }

        let old = std::mem::replace(&mut self.overview, overview);
        let Some(page) = &self.page else {
            return false;
        };
        match find_card(&self.overview, page.id) {
            Some(card) => find_card(&old, page.id) != Some(card),
            // The overview lists only so many tasks, so any change may be to this one.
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
        self.page = Some(TaskPane::new(id));
    }

    /// The query that loads the open page.
    pub fn page_query(&self) -> Option<ShowTask> {
        let page = self.page.as_ref()?;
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

        if let Some(page) = &self.page {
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

        if self.page.is_none() {
            tables.push(keys::ANY_TASK);
        }
        tables
    }

    /// Returns the task as it is on the screen, which may be out of date.
    pub fn selected_task(&self) -> Option<&TaskView> {
        if let Some(page) = &self.page {
            return page.task();
        }
        let card = find_card(&self.overview, *self.list.selected()?)?;
        Some(&card.task)
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_, '_>, area: Rect) {
        let overview = &self.overview;
        if let Some(page) = &mut self.page {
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
    let task = &card.task;
    let is_finished = task.state.is_finished();

    let task_count: usize = overview.tally.counts.iter().map(|(_, count)| count).sum();
    let id_width = task_count.to_string().len() + 3;
    let room = cx.width.saturating_sub(id_width + AGE_WIDTH + 1);

    let title = vec![span(&task.title, PLAIN)];
    let holder = match &task.holder {
        Some(holder) => vec![cx.member_name(&task.channel, holder.as_str())],
        None => Vec::new(),
    };
    let age = span(format!("{:>AGE_WIDTH$}", format::age(task.since)), DIM);
    let id_style = if is_finished { DIM } else { BOLD };
    let mut spans = fit(vec![span(id, id_style)], id_width);

    if cx.width >= ONE_LINE_WIDTH {
        let title_width = widest_title(overview).min((room - HOLDER_WIDTH) / 2);
        spans.extend(fit(title, title_width));
        spans.push("  ".into());
        spans.extend(fit(holder, HOLDER_WIDTH));
        spans.extend([age, "  ".into(), progress(card)]);
        return vec![cx.clip(spans)];
    }

    let holder = clip(holder, HOLDER_WIDTH);
    spans.extend(fit(title, room.saturating_sub(holder.width())));
    spans.push(" ".into());
    spans.extend(holder.spans);
    spans.push(age);

    let mut lines = vec![Line::from(spans)];
    if !is_finished {
        lines.push(cx.clip(vec![" ".repeat(id_width).into(), progress(card)]));
    }
    lines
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
