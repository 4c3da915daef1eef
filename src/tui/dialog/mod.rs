//! A box over the panes that asks the user something: a form, a menu, or a text to read and perhaps
//! agree to.
//!
//! Each dialog has a callback, which turns the answer into a [`ChatEffect`]. If the callback fails,
//! the dialog stays open and shows the error.

mod form;
mod menu;
mod notice;

use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Margin, Position, Rect};
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Padding, Paragraph};

use self::form::FormDialog;
pub use self::form::FormField;
use self::menu::MenuDialog;
pub use self::menu::MenuItem;
pub use self::notice::AnswerKeys;
use self::notice::NoticeDialog;
use super::canvas::{BOX_FRAME_COLUMNS, BOX_FRAME_ROWS};
use super::command::{ChatCommand, TerminalRequest};
use super::destination::Destination;
use super::lines::span;
use super::render::RenderContext;
use super::style::{ACCENT, BAD, BOLD, PLAIN};
use crate::Result;
use crate::client::Client;
use crate::protocol::NamedAgent;
use crate::protocol::team::task::{TaskId, TaskView};

const MAX_WIDTH: u16 = 72;

/// The rows that stay free above the box, and again below it.
const MIN_VERTICAL_MARGIN: u16 = 1;

/// If no more columns than this are left beside the box, all of them are cleared.
const NARROW_MARGINS: u16 = 12;

/// How far Page Up and Page Down move.
const PAGE_ROWS: isize = 10;

/// What the chat does after an action has begun, or a dialog has been answered.
#[derive(Default)]
pub enum ChatEffect {
    #[default]
    Nothing,
    Show(Dialog),
    /// Queues a job.
    Run(ChatJob),
    /// Runs a job that may take minutes outside the queue, and shows `status` meanwhile.
    RunSlow {
        status: String,
        job: ChatJob,
    },
    /// Sends a prompt to an agent.
    Prompt(Box<NamedAgent>, String),
    /// Adds a paragraph to the message that is being written.
    Compose(String),
    Terminal(TerminalRequest),
    Command(ChatCommand),
}

impl ChatEffect {
    pub fn run(job: impl FnOnce(&Client) -> Result<ChatJobOutcome> + Send + 'static) -> Self {
        Self::Run(Box::new(job))
    }
}

/// The calls to the client that carry out one action of the user's. A job runs off the main thread,
/// and so cannot touch the screen: it returns an outcome, which the main thread applies.
pub type ChatJob = Box<dyn FnOnce(&Client) -> Result<ChatJobOutcome> + Send>;

/// What the chat does when a [`ChatJob`] has succeeded.
pub enum ChatJobOutcome {
    Nothing,
    Report(String),
    Warn(String),
    Show(Dialog),
    GoTo(Destination),
    TaskAdded(Box<TaskView>),
    OpenTask(TaskId),
    Terminal(TerminalRequest),
}

enum DialogBody {
    Form(FormDialog<ChatEffect>),
    Menu(Box<MenuDialog<ChatEffect>>),
    Notice(NoticeDialog<ChatEffect>),
}

pub struct Dialog {
    title: String,
    body: DialogBody,
    /// Why the last answer failed.
    pub error: Option<String>,
    /// The dialog is the help, opened by a `?` in an empty field. The user may have meant to start
    /// a message with `?`, so typing on closes the dialog.
    pub is_tentative_help: bool,
}

impl Dialog {
    fn new(title: impl Into<String>, body: DialogBody) -> Self {
        Self {
            title: title.into(),
            body,
            error: None,
            is_tentative_help: false,
        }
    }

    /// Asks for the text of each field.
    pub fn form<const N: usize>(
        title: impl Into<String>,
        fields: [FormField<'_>; N],
        on_submit: impl Fn([String; N]) -> Result<ChatEffect> + Send + 'static,
    ) -> Self {
        Self::new(title, DialogBody::Form(FormDialog::new(fields, on_submit)))
    }

    pub fn pick_one<T: Clone + Send + 'static>(
        title: impl Into<String>,
        items: Vec<MenuItem<T>>,
        on_pick: impl Fn(T) -> Result<ChatEffect> + Send + 'static,
    ) -> Self {
        let menu = MenuDialog::single(items, on_pick);
        Self::new(title, DialogBody::Menu(Box::new(menu)))
    }

    /// `on_pick` gets the values in the order in which they were ticked.
    pub fn pick_many<T: Clone + Send + 'static>(
        title: impl Into<String>,
        items: Vec<MenuItem<T>>,
        on_pick: impl Fn(Vec<T>) -> Result<ChatEffect> + Send + 'static,
    ) -> Self {
        let menu = MenuDialog::multiple(items, on_pick);
        Self::new(title, DialogBody::Menu(Box::new(menu)))
    }

    pub fn notice(title: impl Into<String>, text: String) -> Self {
        Self::new(title, DialogBody::Notice(NoticeDialog::new(text)))
    }

    /// Shows a text that is answered with one letter. Only `n` works before the text has been
    /// scrolled to its end.
    pub fn question(
        title: impl Into<String>,
        text: String,
        keys: AnswerKeys,
        on_answer: impl Fn(char) -> ChatEffect + Send + 'static,
    ) -> Self {
        let notice = NoticeDialog::with_question(text, keys, on_answer);
        Self::new(title, DialogBody::Notice(notice))
    }

    pub fn confirm(
        title: impl Into<String>,
        text: String,
        on_yes: impl Fn() -> ChatEffect + Send + 'static,
    ) -> Self {
        let keys = AnswerKeys {
            letters: &['y', 'n'],
            hint: "y yes · n no",
        };
        Self::question(title, text, keys, move |letter| match letter {
            'y' => on_yes(),
            _ => ChatEffect::Nothing,
        })
    }

    /// Selects an item of a menu, usually the value that is in force.
    #[must_use]
    pub fn with_selected(mut self, index: Option<usize>) -> Self {
        if let DialogBody::Menu(menu) = &mut self.body
            && let Some(index) = index
        {
            menu.select(index);
        }
        self
    }

    pub fn has_text_field(&self) -> bool {
        !matches!(self.body, DialogBody::Notice(_))
    }

    /// Returns `None` while the dialog stays open.
    pub fn handle_key(&mut self, key: KeyEvent) -> Option<ChatEffect> {
        if key.code == KeyCode::Esc {
            return Some(ChatEffect::Nothing);
        }

        // A form's only field needs the arrow keys for its own cursor.
        let has_one_field = matches!(&self.body, DialogBody::Form(form) if form.has_one_field());
        if !has_one_field && let Some(rows) = rows_moved_by(key) {
            self.step(rows);
            return None;
        }

        let answer = match &mut self.body {
            DialogBody::Form(form) => form.handle_key(key),
            DialogBody::Menu(menu) => menu.handle_key(key),
            DialogBody::Notice(notice) => notice.handle_key(key).map(Ok),
        };
        self.next_step_or_show_error(answer?)
    }

    /// Returns `None` while the dialog stays open.
    pub fn click(&mut self, position: Position) -> Option<ChatEffect> {
        match &mut self.body {
            DialogBody::Form(form) => {
                form.click(position);
                None
            }
            DialogBody::Menu(menu) => {
                let answer = menu.click(position)?;
                self.next_step_or_show_error(answer)
            }
            DialogBody::Notice(_) => None,
        }
    }

    /// Returns `None`, which keeps the dialog open, if its callback has failed.
    fn next_step_or_show_error(&mut self, answer: Result<ChatEffect>) -> Option<ChatEffect> {
        match answer {
            Ok(next) => Some(next),
            Err(error) => {
                self.error = Some(error.one_line());
                None
            }
        }
    }

    /// Moves down by some rows, or up if the number is negative.
    pub fn step(&mut self, rows: isize) {
        match &mut self.body {
            DialogBody::Form(form) => form.step(rows),
            DialogBody::Menu(menu) => menu.step(rows),
            DialogBody::Notice(notice) => notice.scroll(rows),
        }
    }

    pub fn paste(&mut self, text: &str) -> Result<()> {
        match &mut self.body {
            DialogBody::Form(form) => form.paste(text),
            DialogBody::Menu(menu) => menu.paste(text),
            DialogBody::Notice(_) => Ok(()),
        }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>, cx: RenderContext<'_>) {
        let screen = frame.area();
        let width = MAX_WIDTH.min(screen.width);
        let cx = cx.with_width(width.saturating_sub(BOX_FRAME_COLUMNS));
        let error = match &self.error {
            Some(error) => cx.wrap("", error, BAD),
            None => Vec::new(),
        };
        let wanted_height = self.body_height(cx) + error.len() + usize::from(BOX_FRAME_ROWS);
        let max_height = screen.height.saturating_sub(2 * MIN_VERTICAL_MARGIN);
        let height = wanted_height.min(max_height.into()) as u16;
        let area = screen.centered(Length(width), Length(height));
        clear_around(frame, area, screen.width - width);

        let block = Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(ACCENT)
            .padding(Padding::horizontal(1));
        let [body_area, error_area] =
            Layout::vertical([Fill(1), Length(error.len() as u16)]).areas(block.inner(area));
        frame.render_widget(Paragraph::new(error), error_area);
        let hint = self.draw_body(frame, cx, body_area);

        let title = span(format!(" {} ", self.title), BOLD);
        let hint = Line::from(span(format!(" {hint} "), PLAIN)).right_aligned();
        frame.render_widget(block.title(title).title_bottom(hint), area);
    }

    fn body_height(&self, cx: RenderContext<'_>) -> usize {
        match &self.body {
            DialogBody::Form(form) => form.height(cx.width as u16),
            DialogBody::Menu(menu) => menu.height(),
            DialogBody::Notice(notice) => notice.height(cx),
        }
    }

    /// Draws the body, and returns the hint that lists its keys.
    fn draw_body(
        &mut self,
        frame: &mut Frame<'_>,
        cx: RenderContext<'_>,
        area: Rect,
    ) -> &'static str {
        match &mut self.body {
            DialogBody::Form(form) => form.draw(frame, area),
            DialogBody::Menu(menu) => menu.draw(frame, cx, area),
            DialogBody::Notice(notice) => notice.draw(frame, cx, area),
        }
    }
}

fn rows_moved_by(key: KeyEvent) -> Option<isize> {
    match key.code {
        KeyCode::Up | KeyCode::BackTab => Some(-1),
        KeyCode::Down | KeyCode::Tab => Some(1),
        KeyCode::PageUp => Some(-PAGE_ROWS),
        KeyCode::PageDown => Some(PAGE_ROWS),
        _ => None,
    }
}

/// Clears the box's area and a margin on each side. A wide character beside the box would cover its
/// border, and on a narrow screen the few letters left there are only noise.
fn clear_around(frame: &mut Frame<'_>, area: Rect, spare_columns: u16) {
    let margin = if spare_columns <= NARROW_MARGINS {
        spare_columns
    } else {
        1
    };
    let cleared = area
        .outer(Margin::new(margin, 0))
        .intersection(frame.area());
    frame.render_widget(Clear, cleared);
}
