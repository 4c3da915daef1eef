//! The pane that scrolls through one task's page.

use jiff::Timestamp;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Span;

use super::task_page::TaskPage;
use crate::protocol::ChannelName;
use crate::protocol::team::task::{TaskId, TaskState, TaskView};
use crate::tui::canvas::{Canvas, HEADING_HEIGHT, subtitle_span};
use crate::tui::command::Direction;
use crate::tui::focus::Focus;
use crate::tui::format;
use crate::tui::lines::span;
use crate::tui::render::RenderContext;
use crate::tui::scroll::{Scroll, VisibleLines};
use crate::tui::style::{self, BOLD, DIM, WARN};

pub struct TaskPane {
    pub id: TaskId,
    pub scroll: Scroll,
    /// This is `None` until the page is loaded.
    page: Option<TaskPage>,
    /// When the first review that this pane has shown began. If a later review replaces it, the
    /// title warns the user that the work is no longer what they began to read.
    first_review: Option<Timestamp>,
    /// The index of the part at the top of the view.
    top_part: usize,
}

impl TaskPane {
    pub fn new(id: TaskId) -> Self {
        Self {
            id,
            scroll: Scroll::at_top(),
            page: None,
            first_review: None,
            top_part: 0,
        }
    }

    pub fn task(&self) -> Option<&TaskView> {
        Some(&self.page.as_ref()?.details.task)
    }

    fn in_review_since(&self) -> Option<Timestamp> {
        let task = self.task()?;
        (task.state == TaskState::Review).then_some(task.since)
    }

    /// Whether the task is in review, and not in the one that began at `since`.
    fn is_in_other_review(&self, since: Option<Timestamp>) -> bool {
        let current = self.in_review_since();
        current.is_some() && current != since
    }

    pub fn set_page(&mut self, page: TaskPage) {
        let previous_review = self.in_review_since();
        self.page = Some(page);

        // New work for review should be read from its start.
        if self.is_in_other_review(previous_review) {
            self.scroll = Scroll::at_top();
        }
        if self.first_review.is_none() {
            self.first_review = self.in_review_since();
        }
    }

    pub fn has_diff(&self) -> bool {
        self.page
            .as_ref()
            .is_some_and(|page| page.file_starts().next().is_some())
    }

    /// Scrolls to the diff's next or previous file. Going back from the first file leads to the top
    /// of the page, and going on from the last file does nothing.
    pub fn jump_to_file(&mut self, direction: Direction) {
        let mut starts = self.page.iter().flat_map(TaskPage::file_starts);
        let wanted = match direction {
            Direction::Next => starts.find(|start| *start > self.top_part),
            Direction::Previous => Some(starts.rfind(|start| *start < self.top_part).unwrap_or(0)),
        };
        // A second jump may come before the next frame, and must start from where this one leads.
        self.top_part = wanted.unwrap_or(self.top_part);
        self.scroll.top = wanted;
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_, '_>, area: Rect, channel: &ChannelName) {
        // The body is laid out first, because the heading says whether there is more below.
        let [_, body_area] = Layout::vertical([Length(HEADING_HEIGHT), Fill(1)]).areas(area);
        let lines = self.visible_lines(canvas.indented_context(body_area), body_area.height.into());

        let part_count = self.page.as_ref().map_or(0, TaskPage::part_count);
        let more = if self.scroll.has_more_below(part_count) {
            "↓ more below"
        } else {
            ""
        };
        canvas.draw_heading(area, self.title(channel), span(more, DIM));
        canvas.draw_indented(body_area, Focus::Main, lines, None);
    }

    fn title(&self, channel: &ChannelName) -> Vec<Span<'static>> {
        let mut title = vec![span(format!("#{channel} {}  ", self.id), BOLD)];
        if let Some(task) = self.task() {
            title.push(span(task.state, style::of_task(task.state).bold()));
            title.push(subtitle_span(&format::age(task.since)));
        }
        if self.is_in_other_review(self.first_review) {
            title.push(span("  changed since you opened it", WARN.bold()));
        }
        title
    }

    fn visible_lines(&mut self, cx: RenderContext<'_>, height: usize) -> VisibleLines {
        let Some(page) = &self.page else {
            return vec![(0, span("Looking…", DIM).into())];
        };
        let lines = self
            .scroll
            .visible_lines(page.part_count(), height, |index| {
                page.render_part(cx, index)
            });
        self.top_part = lines.first().map_or(0, |(index, _)| *index);
        lines
    }
}
