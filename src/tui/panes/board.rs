//! A channel's tasks, by state.

use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::task::TaskPane;
use crate::ops::{BoardOverview, ShowTask, TaskCard};
use crate::protocol::team::task::{TaskId, TaskState, TaskView};
use crate::tui::keys::{self, Table};
use crate::tui::scroll::Picker;
use crate::tui::style::{self, BOLD, Brush, DIM, Lines, PLAIN, WARN, cell, clip, span};

/// From this width on, a task takes one line.
const WIDE: usize = 90;
const HOLDER_WIDTH: usize = 13;
const AGE_WIDTH: usize = 7;

pub struct BoardPane {
    pub overview: BoardOverview,
    pub list: Picker<TaskId>,
    pub page: Option<TaskPane>,
    /// A task that is to be chosen once it is listed.
    pub awaited: Option<TaskId>,
}

impl BoardPane {
    pub fn new(overview: BoardOverview) -> Self {
        let list = Picker {
            keys: ids(&overview),
            ..Picker::default()
        };
        Self {
            overview,
            list,
            page: None,
            awaited: None,
        }
    }

    /// Returns whether the task on the open page may have changed.
    pub fn adopt(&mut self, overview: BoardOverview) -> bool {
        let at = self.list.at;
        self.list.fill(ids(&overview));
        match self.awaited.take_if(|id| self.list.keys.contains(id)) {
            Some(id) => self.choose(id),
            None if self.list.at != at => self.list.choose(self.list.at),
            None => {}
        }
        let old = std::mem::replace(&mut self.overview, overview);
        self.page
            .as_ref()
            .is_some_and(|page| match card(&self.overview, page.id) {
                Some(now) => card(&old, page.id) != Some(now),
                None => old.tally != self.overview.tally,
            })
    }

    fn choose(&mut self, id: TaskId) {
        if let Some(at) = self.list.keys.iter().position(|it| *it == id) {
            self.list.choose(at);
        }
    }

    pub fn open(&mut self, id: TaskId) {
        self.choose(id);
        self.page = Some(TaskPane::new(id));
    }

    /// What the open page needs.
    pub fn lookup(&self) -> Option<ShowTask> {
        let BoardOverview {
            channel, target, ..
        } = &self.overview;
        Some(ShowTask {
            channel: channel.clone(),
            id: self.page.as_ref()?.id,
            diff: target.is_some(),
        })
    }

    /// The keys that apply to the chosen task.
    pub fn keys(&self) -> Vec<Table> {
        let state = self.chosen().map(|task| task.state);
        let page = self.page.as_ref();
        let tables = [
            (page.is_none(), keys::BOARD),
            (
                page.is_some() && state == Some(TaskState::Review),
                keys::REVIEW,
            ),
            (page.is_some_and(TaskPane::has_change), keys::CHANGE),
            (state.is_some(), keys::TASK),
            (
                state.is_some_and(|it| it == TaskState::Blocked || it.is_finished()),
                keys::REOPEN,
            ),
            (state.is_some_and(|it| !it.is_finished()), keys::UNFINISHED),
            (page.is_none(), keys::ANY_TASK),
        ];
        tables
            .into_iter()
            .filter_map(|(applies, table)| applies.then_some(table))
            .collect()
    }

    /// The task as the user sees it.
    pub fn chosen(&self) -> Option<&TaskView> {
        match &self.page {
            Some(page) => page.task(),
            None => Some(&card(&self.overview, *self.list.chosen()?)?.task),
        }
    }
}

fn ids(overview: &BoardOverview) -> Vec<TaskId> {
    overview.cards.iter().map(|card| card.task.id).collect()
}

fn card(overview: &BoardOverview, id: TaskId) -> Option<&TaskCard> {
    overview.cards.iter().find(|card| card.task.id == id)
}

pub fn heading(overview: &BoardOverview, id: TaskId) -> Option<Line<'static>> {
    let state = card(overview, id)?.task.state;
    let (_, count) = overview.tally.counts.iter().find(|(it, _)| *it == state)?;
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
    let count = match state.is_finished() {
        _ if shown == *count => format!("  {count}"),
        true => format!("  the last {shown} of {count}"),
        false => format!("  the first {shown} of {count}"),
    };
    Some(vec![span(name, style::of_task(state).bold()), span(count, DIM)].into())
}

/// What moves it next, or what has come of it.
fn outlook(
    TaskCard {
        task,
        needs_person,
        place,
    }: &TaskCard,
) -> Span<'static> {
    let failed = (task.attempts > 0).then(|| format!("{} failed", task.attempts));
    let parts = match &task.next {
        Some(next) => vec![
            place.map(|place| format!("no. {place}")),
            failed,
            Some(next.clone()),
        ],
        None => vec![
            task.commit.as_ref().map(|it| it.short().into()),
            task.summary.clone(),
        ],
    };
    let text = Vec::from_iter(parts.into_iter().flatten()).join(" · ");
    span(
        &text[..text.floor_char_boundary(1000)],
        if *needs_person { WARN } else { DIM },
    )
}

pub fn draw(brush: Brush<'_>, overview: &BoardOverview, id: TaskId) -> Lines {
    let Some(card @ TaskCard { task, .. }) = card(overview, id) else {
        return vec![Line::default()];
    };
    let total: usize = overview.tally.counts.iter().map(|(_, count)| count).sum();
    let id_width = total.to_string().len() + 3;
    let is_over = task.state.is_finished();
    let mut line = cell(vec![span(id, if is_over { DIM } else { BOLD })], id_width);
    let holder = Vec::from_iter(
        task.holder
            .iter()
            .map(|it| brush.name(&task.channel, it.as_str())),
    );
    let title = vec![span(&task.title, PLAIN)];
    let age = span(format!("{:>AGE_WIDTH$}", style::age(task.since)), DIM);
    let room = brush.width.saturating_sub(id_width + AGE_WIDTH + 1);
    if brush.width >= WIDE {
        let longest = overview
            .cards
            .iter()
            .map(|it| it.task.title.width())
            .max()
            .unwrap_or(0);
        let title = cell(title, longest.min((room - HOLDER_WIDTH) / 2));
        line.extend(
            [
                title,
                vec!["  ".into()],
                cell(holder, HOLDER_WIDTH),
                vec![age, "  ".into(), outlook(card)],
            ]
            .concat(),
        );
        return vec![clip(line, brush.width)];
    }
    let holder = clip(holder, HOLDER_WIDTH);
    line.extend(
        [
            cell(title, room.saturating_sub(holder.width())),
            vec![" ".into()],
            holder.spans,
            vec![age],
        ]
        .concat(),
    );
    let below = (!is_over).then(|| {
        clip(
            vec![" ".repeat(id_width).into(), outlook(card)],
            brush.width,
        )
    });
    [line.into()].into_iter().chain(below).collect()
}
