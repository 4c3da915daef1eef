//! "While you were away": what waits, what has failed, what has landed, and what it has cost.

use ratatui::text::{Line, Span};

use crate::ops::{FailedAttempt, Recap};
use crate::protocol::agent::spending::Spent;
use crate::protocol::inbox::InboxItem;
use crate::protocol::team::task::TaskView;
use crate::protocol::{SessionName, text};
use crate::tui::scroll::Picker;
use crate::tui::style::{self, BAD, BOLD, Brush, DIM, GOOD, Lines, PLAIN, WARN, clip, span};

const MAX_QUOTED_CHARS: usize = 300;

/// So many rows of a section are shown at first, so that a long one hides no other.
const FIRST_ROWS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Waiting,
    Failed,
    Landed,
    Done,
    Cost,
}

#[derive(Clone, PartialEq)]
pub enum RecapRow {
    Waiting(InboxItem),

    Mishap(FailedAttempt),
    Done(TaskView),
    Spender(SessionName, Spent),
    /// It stands for so many rows that are folded away.
    More(Section, usize),
}

impl RecapRow {
    fn section(&self) -> Section {
        match self {
            Self::Waiting(_) => Section::Waiting,
            Self::Mishap(_) => Section::Failed,
            Self::Done(task) if task.commit.is_some() => Section::Landed,
            Self::Done(_) => Section::Done,
            Self::Spender(..) => Section::Cost,
            Self::More(section, _) => *section,
        }
    }
}

#[derive(Default)]
pub struct RecapPane {
    /// `None` until it has been looked up.
    pub recap: Option<Recap>,
    pub list: Picker<RecapRow>,
    unfolded: Vec<Section>,
}

impl RecapPane {
    pub fn adopt(&mut self, recap: Recap) {
        let Recap {
            done,
            mishaps,
            waiting,
            spent,
            ..
        } = recap.clone();
        let (landed, others): (Vec<_>, Vec<_>) =
            done.into_iter().partition(|it| it.commit.is_some());
        let rows = waiting
            .into_iter()
            .map(RecapRow::Waiting)
            .chain(mishaps.into_iter().map(RecapRow::Mishap))
            .chain(landed.into_iter().chain(others).map(RecapRow::Done))
            .chain(
                spent
                    .into_iter()
                    .map(|(name, spent)| RecapRow::Spender(name, spent)),
            );
        let mut shown = Vec::new();
        for rows in Vec::from_iter(rows).chunk_by(|a, b| a.section() == b.section()) {
            let section = rows[0].section();
            let is_whole = rows.len() <= FIRST_ROWS + 1 || self.unfolded.contains(&section);
            let (first, rest) = rows.split_at(if is_whole { rows.len() } else { FIRST_ROWS });
            shown.extend(
                first
                    .iter()
                    .cloned()
                    .chain((!is_whole).then_some(RecapRow::More(section, rest.len()))),
            );
        }
        self.list.fill(shown);
        self.recap = Some(recap);
    }

    pub fn unfold(&mut self, section: Section) {
        self.unfolded.push(section);
        if let Some(recap) = self.recap.take() {
            self.adopt(recap);
        }
    }
}

/// All of it in a few words. It is empty if there is nothing to tell.
pub fn summary(recap: &Recap) -> Vec<Span<'static>> {
    let counts = [
        (recap.landed_count, "landed", GOOD),
        (recap.done_count, "done", GOOD),
        (recap.mishap_count, "failed", BAD),
        (recap.waiting.len(), "for you", WARN),
    ];
    let counts = counts.into_iter().filter(|(count, ..)| *count > 0);
    let cost = style::spending(&recap.spent.iter().map(|(_, spent)| *spent).sum());
    let parts = counts.map(|(count, what, style)| span(format!("{count} {what}"), style.bold()));
    let parts = parts.chain((!cost.is_empty()).then(|| span(cost, BOLD)));
    parts
        .flat_map(|part| [span(" · ", DIM), part])
        .skip(1)
        .collect()
}

pub fn heading(row: &RecapRow) -> Option<Line<'static>> {
    let (text, style) = match row.section() {
        Section::Waiting => ("WAITS FOR YOU", WARN),
        Section::Failed => ("FAILED", BAD),
        Section::Landed => ("LANDED", GOOD),
        Section::Done => ("DONE", GOOD),
        Section::Cost => ("COST", DIM),
    };
    Some(span(text, style.bold()).into())
}

pub fn draw(brush: Brush<'_>, row: &RecapRow) -> Lines {
    let name = |task: &TaskView| {
        vec![
            span(format!("{}/{}  ", task.channel, task.id), BOLD),
            span(&task.title, PLAIN),
        ]
    };
    match row {
        RecapRow::Waiting(item) => {
            let place = item
                .channel
                .as_ref()
                .map(|name| format!("#{name}  "))
                .unwrap_or_default();
            let mut lines = Brush {
                width: brush.width.saturating_sub(2),
                ..brush
            }
            .text("", &format!("{place}{}", item.what()), PLAIN);
            let rest = lines
                .split_off(lines.len().min(1))
                .into_iter()
                .flat_map(|line| line.spans);
            let rest = Vec::from_iter([Span::raw("  ")].into_iter().chain(rest));
            if rest.len() > 1 {
                lines.push(clip(rest, brush.width));
            }
            lines
        }
        RecapRow::More(_, count) => vec![span(format!("… and {count} more"), DIM).into()],
        RecapRow::Mishap(FailedAttempt { task, at, why }) => vec![
            brush.spread(name(task), span(style::age(*at), DIM)),
            clip(
                vec![span(
                    format!("  {}", text::excerpt(why, MAX_QUOTED_CHARS)),
                    DIM,
                )],
                brush.width,
            ),
        ],
        RecapRow::Done(task) => {
            let by = task.holder.iter().map(|it| span(format!("  @{it}"), DIM));
            vec![brush.spread(
                name(task).into_iter().chain(by).collect(),
                span(style::age(task.since), DIM),
            )]
        }
        RecapRow::Spender(name, spent) => vec![clip(
            vec![
                span(format!("{:>9}  ", style::spending(spent)), BOLD),
                span(name, PLAIN),
            ],
            brush.width,
        )],
    }
}
