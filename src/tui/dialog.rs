//! A question in a box: a form, a choice, or a text to read and perhaps agree to.

use std::time::{Duration, Instant};

use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Margin, Position, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Paragraph};

use super::command::{ChatCommand, TerminalRequest};
use super::composer::Field;
use super::destination::Destination;
use super::scroll::Picker;
use super::style::{ACCENT, BAD, BOLD, Brush, DIM, Lines, PLAIN, clip, span};
use crate::Result;
use crate::client::Client;
use crate::protocol::NamedAgent;
use crate::protocol::team::task::{TaskId, TaskView};

const WIDTH: u16 = 72;
const NARROW_MARGINS: u16 = 12;
const LABEL_WIDTH: u16 = 10;
const PAGE: isize = 10;

/// A letter this soon after another letter is part of a word, and no answer.
const TYPING: Duration = Duration::from_millis(700);

/// What a key or an answer leads to.
pub enum DialogStep {
    Nothing,
    Show(Dialog),
    Run(Work),
    /// Work that may take minutes, with what to say meanwhile.
    Fetch(String, Work),
    Ask(Box<NamedAgent>, String),
    /// Adds a paragraph to the message that is being written.
    Compose(String),
    Terminal(TerminalRequest),
    Press(ChatCommand),
}

/// What the screen does when a piece of work has ended.
pub enum Done {
    Quietly,
    Say(String),
    Warn(String),
    Show(Dialog),
    GoTo(Destination),
    Added(Box<TaskView>),
    OpenTask(TaskId),
    Terminal(TerminalRequest),
}

pub type Work = Box<dyn FnOnce(&Client) -> Result<Done> + Send>;

type Then<T> = Box<dyn Fn(T) -> Result<DialogStep> + Send>;

struct DialogAnswers {
    letters: &'static [char],
    hint: &'static str,
    then: Then<char>,
}

enum Contents {
    Form {
        fields: Vec<(&'static str, Field)>,
        at: usize,
        then: Then<Vec<String>>,
    },
    /// With `ticked`, any number may be chosen, in an order.
    Choice {
        filter: Box<Field>,
        options: Vec<Vec<Span<'static>>>,
        list: Box<Picker<usize>>,
        ticked: Option<Vec<usize>>,
        then: Then<Vec<usize>>,
    },
    /// A text to read. The user cannot agree to it before scrolling through it.
    Text {
        text: String,
        top: usize,
        is_read: bool,
        answers: Option<DialogAnswers>,
    },
}

pub struct Dialog {
    title: String,
    body: Contents,
    pub problem: Option<String>,
    /// Where each option was drawn.
    rows: Vec<(Rect, usize)>,
    last_letter: Option<Instant>,
    /// The dialog was opened by a `?` typed in a field, which may yet be the start of a text.
    pub is_tentative: bool,
}

impl Dialog {
    fn new(title: impl Into<String>, body: Contents) -> Self {
        Self {
            title: title.into(),
            body,
            problem: None,
            rows: Vec::new(),
            last_letter: None,
            is_tentative: false,
        }
    }

    /// Each field is its label, its text, and what to show while it is empty.
    pub fn form<const N: usize>(
        title: impl Into<String>,
        fields: [(&'static str, &str, &str); N],
        then: impl Fn([String; N]) -> Result<DialogStep> + Send + 'static,
    ) -> Self {
        let fields = fields
            .into_iter()
            .map(|(label, text, hint)| (label, Field::new(text, hint)))
            .collect();
        let then = Box::new(move |texts: Vec<String>| {
            texts.try_into().map_or(Ok(DialogStep::Nothing), &then)
        });
        Self::new(
            title,
            Contents::Form {
                fields,
                at: 0,
                then,
            },
        )
    }

    fn choice<T: Clone + Send + 'static>(
        title: String,
        options: Vec<(Vec<Span<'static>>, T)>,
        ticked: Option<Vec<usize>>,
        then: impl Fn(Vec<T>) -> Result<DialogStep> + Send + 'static,
    ) -> Self {
        let (options, values): (_, Vec<T>) = options.into_iter().unzip();
        let list = Box::new(Picker {
            keys: (0..values.len()).collect(),
            ..Picker::default()
        });
        let then = Box::new(move |chosen: Vec<usize>| {
            then(chosen.into_iter().map(|at| values[at].clone()).collect())
        });
        Self::new(
            title,
            Contents::Choice {
                filter: Field::new("", "Type to narrow").into(),
                options,
                list,
                ticked,
                then,
            },
        )
    }

    pub fn one_of<T: Clone + Send + 'static>(
        title: impl Into<String>,
        options: Vec<(Vec<Span<'static>>, T)>,
        then: impl Fn(T) -> Result<DialogStep> + Send + 'static,
    ) -> Self {
        Self::choice(title.into(), options, None, move |mut chosen| {
            chosen.pop().map_or(Ok(DialogStep::Nothing), &then)
        })
    }

    pub fn some_of<T: Clone + Send + 'static>(
        title: impl Into<String>,
        options: Vec<(Vec<Span<'static>>, T)>,
        then: impl Fn(Vec<T>) -> Result<DialogStep> + Send + 'static,
    ) -> Self {
        Self::choice(title.into(), options, Some(Vec::new()), then)
    }

    pub fn text(title: impl Into<String>, text: String) -> Self {
        Self::new(
            title,
            Contents::Text {
                text,
                top: 0,
                is_read: false,
                answers: None,
            },
        )
    }

    /// Each of the `letters` but `n` works only once the text has been read to its end.
    pub fn question(
        title: impl Into<String>,
        text: String,
        (letters, hint): (&'static [char], &'static str),
        then: impl Fn(char) -> DialogStep + Send + 'static,
    ) -> Self {
        let answers = Some(DialogAnswers {
            letters,
            hint,
            then: Box::new(move |letter| Ok(then(letter))),
        });
        Self::new(
            title,
            Contents::Text {
                text,
                top: 0,
                is_read: false,
                answers,
            },
        )
    }

    pub fn confirm(
        title: impl Into<String>,
        text: String,
        then: impl Fn() -> DialogStep + Send + 'static,
    ) -> Self {
        let answer = move |letter| {
            if letter == 'y' {
                then()
            } else {
                DialogStep::Nothing
            }
        };
        Self::question(title, text, (&['y', 'n'], "y yes · n no"), answer)
    }

    /// Starts a choice at the option that holds now.
    #[must_use]
    pub fn starting_at(mut self, option: Option<usize>) -> Self {
        if let (Contents::Choice { list, .. }, Some(at)) = (&mut self.body, option) {
            list.choose(at);
        }
        self
    }

    pub fn takes_text(&self) -> bool {
        !matches!(self.body, Contents::Text { .. })
    }

    /// Handles a key. Returns `None` while the dialog stays open.
    pub fn key(&mut self, key: KeyEvent) -> Option<DialogStep> {
        let step = match key.code {
            KeyCode::Esc => return Some(DialogStep::Nothing),
            KeyCode::Up | KeyCode::BackTab => -1,
            KeyCode::Down | KeyCode::Tab => 1,
            KeyCode::PageUp => -PAGE,
            KeyCode::PageDown => PAGE,
            _ => 0,
        };
        let is_enter = key.code == KeyCode::Enter && !Field::is_line_break(key);
        let answer = match &mut self.body {
            Contents::Form { fields, at, .. } if step == 0 || fields.len() == 1 => {
                if is_enter {
                    self.submit()
                } else {
                    fields
                        .get_mut(*at)
                        .map(|(_, field)| field.key(key))
                        .and(None)
                }
            }
            _ if step != 0 => {
                self.step(step);
                None
            }
            Contents::Choice {
                ticked: Some(_), ..
            } if key.code == KeyCode::Char(' ') => self.tick(),
            Contents::Choice { filter, .. } if !is_enter => {
                filter.key(key);
                self.narrow();
                None
            }
            Contents::Text { answers: None, .. } if is_enter => Some(Ok(DialogStep::Nothing)),
            Contents::Text {
                top,
                is_read,
                answers,
                ..
            } => {
                let is_alone = key.modifiers == KeyModifiers::NONE
                    && self.last_letter.is_none_or(|at| at.elapsed() > TYPING);
                match (key.code, answers) {
                    (KeyCode::Char(c), Some(DialogAnswers { letters, then, .. }))
                        if is_alone && letters.contains(&c) =>
                    {
                        (*is_read || c == 'n').then(|| then(c))
                    }
                    (KeyCode::Char(c), _) => {
                        self.last_letter = Some(Instant::now());
                        *top = top
                            .saturating_add_signed(isize::from(c == 'j') - isize::from(c == 'k'));
                        None
                    }
                    _ => None,
                }
            }
            _ => self.submit(),
        };
        self.outcome(answer)
    }

    fn outcome(&mut self, answer: Option<Result<DialogStep>>) -> Option<DialogStep> {
        answer?
            .map_err(|error| self.problem = Some(error.one_line()))
            .ok()
    }

    fn submit(&self) -> Option<Result<DialogStep>> {
        match &self.body {
            Contents::Form { fields, then, .. } => {
                Some(then(fields.iter().map(|(_, field)| field.text()).collect()))
            }
            Contents::Choice {
                ticked: Some(ticked),
                then,
                ..
            } => Some(then(ticked.clone())),
            Contents::Choice { list, then, .. } => Some(then(vec![*list.chosen()?])),
            Contents::Text { .. } => None,
        }
    }

    /// Ticks the current option. If only one can be chosen, that answers the dialog.
    fn tick(&mut self) -> Option<Result<DialogStep>> {
        let Contents::Choice {
            list,
            ticked: Some(ticked),
            ..
        } = &mut self.body
        else {
            return self.submit();
        };
        match ticked
            .iter()
            .position(|option| Some(option) == list.chosen())
        {
            Some(at) => _ = ticked.remove(at),
            None => ticked.extend(list.chosen()),
        }
        None
    }

    fn narrow(&mut self) {
        let Contents::Choice {
            filter,
            options,
            list,
            ..
        } = &mut self.body
        else {
            return;
        };
        let wanted = filter.text().to_lowercase();
        let fits = |at: &usize| {
            Line::from(options[*at].clone())
                .to_string()
                .to_lowercase()
                .contains(&wanted)
        };
        **list = Picker {
            keys: (0..options.len()).filter(fits).collect(),
            ..Picker::default()
        };
    }

    pub fn step(&mut self, by: isize) {
        match &mut self.body {
            Contents::Form { fields, at, .. } => {
                *at = (at.cast_signed() + by.signum())
                    .rem_euclid(fields.len().cast_signed())
                    .cast_unsigned();
            }
            Contents::Choice { list, .. } => list.step(by),
            Contents::Text { top, .. } => *top = top.saturating_add_signed(by),
        }
    }

    pub fn click(&mut self, spot: Position) -> Option<DialogStep> {
        let (_, row) = self.rows.iter().find(|(area, _)| area.contains(spot))?;
        match &mut self.body {
            Contents::Choice { list, .. } => list.choose(*row),
            Contents::Form { at, .. } => {
                *at = *row;
                return None;
            }
            Contents::Text { .. } => return None,
        }
        let answer = self.tick();
        self.outcome(answer)
    }

    pub fn paste(&mut self, text: &str) -> Result<()> {
        match &mut self.body {
            Contents::Form { fields, at, .. } => fields[*at].1.paste(text),
            Contents::Choice { filter, .. } => filter.paste(text).map(|()| self.narrow()),
            Contents::Text { .. } => Ok(()),
        }
    }

    fn height(&self, brush: Brush<'_>) -> usize {
        match &self.body {
            Contents::Form { fields, .. } => fields
                .iter()
                .map(|(_, field)| {
                    usize::from(field.height((brush.width as u16).saturating_sub(LABEL_WIDTH)))
                })
                .sum(),
            Contents::Choice { options, .. } => options.len().max(1) + 1,
            Contents::Text { text, .. } => brush.text("", text, PLAIN).len(),
        }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>, brush: Brush<'_>) {
        let screen = frame.area();
        let width = WIDTH.min(frame.area().width);
        let brush = Brush {
            width: width.saturating_sub(4).into(),
            ..brush
        };
        let problem: Lines = self
            .problem
            .iter()
            .flat_map(|problem| brush.text("", problem, BAD))
            .collect();
        let height = (self.height(brush) + problem.len() + 2)
            .min(screen.height.saturating_sub(2).into()) as u16;
        let area = screen.centered(Constraint::Length(width), Constraint::Length(height));
        let block = Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(ACCENT)
            .padding(Padding::horizontal(1));
        let [inside, below] = Layout::vertical([
            Constraint::Fill(1),
            Constraint::Length(problem.len() as u16),
        ])
        .areas(block.inner(area));
        // A wide character beside the box would cover its border, and a few letters there are only noise.
        let spare = screen.width - width;
        let margin = if spare <= NARROW_MARGINS { spare } else { 1 };
        frame.render_widget(
            Clear,
            area.outer(Margin::new(margin, 0)).intersection(screen),
        );
        frame.render_widget(Paragraph::new(problem), below);
        let keys = self.draw_body(frame, brush, inside);
        let [title, keys] = [(self.title.as_str(), BOLD), (keys, PLAIN)]
            .map(|(text, style)| span(format!(" {text} "), style));
        frame.render_widget(
            block
                .title(title)
                .title_bottom(Line::from(keys).right_aligned()),
            area,
        );
    }

    /// Draws the dialog's body, and returns the hint that lists its keys.
    fn draw_body(&mut self, frame: &mut Frame<'_>, brush: Brush<'_>, area: Rect) -> &'static str {
        match &mut self.body {
            Contents::Form { fields, at, .. } => {
                let heights = fields
                    .iter()
                    .map(|(_, field)| field.height(area.width.saturating_sub(LABEL_WIDTH)));
                self.rows = Layout::vertical(heights)
                    .split(area)
                    .iter()
                    .copied()
                    .zip(0..)
                    .collect();
                for ((label, field), &(row, number)) in fields.iter().zip(&self.rows) {
                    let [left, right] =
                        Layout::horizontal([Constraint::Length(LABEL_WIDTH), Constraint::Fill(1)])
                            .areas(row);
                    frame.render_widget(
                        span(label, if number == *at { ACCENT.bold() } else { DIM }),
                        left,
                    );
                    field.draw(frame, right, number == *at);
                }
                if fields.len() > 1 {
                    "Tab next field · Enter done · Esc cancel"
                } else {
                    "Enter done · Esc cancel"
                }
            }
            Contents::Choice {
                filter,
                options,
                list,
                ticked,
                ..
            } => {
                let [top, rest] =
                    Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
                filter.draw(frame, top, true);
                let chosen = list.at;
                let window = list.window(rest.height.into(), |at, option| {
                    let rank = ticked
                        .as_ref()
                        .map(|ticked| ticked.iter().position(|other| other == option));
                    let tick = rank
                        .map(|rank| rank.map_or("[ ] ".into(), |rank| format!("[{}] ", rank + 1)));
                    let start = [
                        span(if at == chosen { "❯ " } else { "  " }, ACCENT.bold()),
                        tick.unwrap_or_default().into(),
                    ];
                    vec![
                        clip([&start[..], &options[*option]].concat(), brush.width)
                            .patch_style(if at == chosen { BOLD } else { PLAIN }),
                    ]
                });
                self.rows = rest.rows().zip(window.iter().map(|(at, _)| *at)).collect();
                rest.rows()
                    .zip(window)
                    .for_each(|(row, (_, line))| frame.render_widget(line, row));
                if ticked.is_some() {
                    "Space tick · Enter done · Esc cancel"
                } else {
                    "Enter choose · Esc cancel"
                }
            }
            Contents::Text {
                text,
                top,
                is_read,
                answers,
            } => {
                let lines = brush.text("", text, PLAIN);
                let hidden = lines.len().saturating_sub(area.height.into());
                *top = hidden.min(*top);
                *is_read |= *top == hidden && !area.is_empty();
                area.rows()
                    .zip(&lines[*top..])
                    .for_each(|(row, line)| frame.render_widget(line, row));
                match answers {
                    Some(answers) if *is_read => answers.hint,
                    _ if *top < hidden => "↓ there is more · Esc close",
                    _ => "Esc close",
                }
            }
        }
    }
}
