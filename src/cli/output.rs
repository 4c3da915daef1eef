//! Results go to stdout, as JSON, plain text or for a terminal. All else goes to stderr.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anstyle::{AnsiColor, Style};
use comfy_table::{Attribute, Cell, Color, ContentArrangement, Table, presets};
use serde::Serialize;

use super::variables::variable;
use crate::error::Kind;
use crate::markup::markdown::{Piece, Row};
use crate::ops::Progress;
use crate::protocol::text;
use crate::runtime::locked;
use crate::{Error, Result};

pub use crate::markup::{BOLD, DIM, local_time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Json,
    Plain,
    Terminal,
}

/// Applies styles, or not.
#[derive(Clone, Copy, Debug)]
pub struct Painter {
    colour: bool,
}

impl Painter {
    pub fn of(stream: &impl IsTerminal) -> Self {
        let wanted =
            || variable("NO_COLOR").is_none() && variable("TERM").as_deref() != Some("dumb");
        Self {
            colour: stream.is_terminal() && wanted(),
        }
    }

    pub fn has_colour(self) -> bool {
        self.colour
    }

    /// Renders a row, with its links clickable.
    pub fn row(self, Row { margin, pieces, .. }: &Row) -> String {
        let piece = |Piece { style, text, link }: &Piece| match (self.paint(*style, text), link) {
            (text, Some(url)) if self.colour => format!("\x1b]8;;{url}\x1b\\{text}\x1b]8;;\x1b\\"),
            (text, _) => text.to_string(),
        };
        let margin = (!margin.is_empty()).then(|| self.paint(DIM, margin).to_string());
        margin.into_iter().chain(pieces.iter().map(piece)).collect()
    }

    pub fn paint(self, style: Style, text: impl Display) -> impl Display {
        let style = if self.colour { style } else { Style::new() };
        Painted(style, text)
    }
}

struct Painted<T>(Style, T);

impl<T: Display> Display for Painted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(style, text) = self;
        write!(f, "{style}{text}{style:#}")
    }
}

pub struct Out {
    writer: BufWriter<Stdout>,
    pub mode: Mode,
    /// Where channels' folders are, for links to their files.
    pub channels: PathBuf,
    pub painter: Painter,
}

fn failed(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => Error::new(Kind::ClosedPipe, "the output was closed"),
        _ => Error::failed(format!("cannot write the output: {cause}")),
    }
}

impl Out {
    pub fn new(json: bool, channels: PathBuf) -> Self {
        let stdout = io::stdout();
        let mode = match (json, stdout.is_terminal()) {
            (true, _) => Mode::Json,
            (false, true) => Mode::Terminal,
            (false, false) => Mode::Plain,
        };
        Self {
            channels,
            painter: Painter::of(&stdout),
            writer: BufWriter::with_capacity(64 * 1024, stdout),
            mode,
        }
    }

    /// Prints a line. The caller must already have made any user text inert.
    pub fn line(&mut self, line: impl Display) -> Result<()> {
        writeln!(self.writer, "{line}").map_err(failed)
    }

    /// Prints part of a line, so that it shows at once.
    pub fn piece(&mut self, text: &str) -> Result<()> {
        self.writer
            .write_all(text.as_bytes())
            .and_then(|()| self.writer.flush())
            .map_err(failed)
    }

    pub fn json(&mut self, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value).map_err(|cause| failed(cause.into()))?;
        if !json.contains(text::is_active) {
            return self.line(json);
        }
        // JSON itself escapes only the C0 controls.
        let escape = |c: char| {
            if text::is_active(c) {
                format!("\\u{:04x}", u32::from(c))
            } else {
                c.into()
            }
        };
        self.line(json.chars().map(escape).collect::<String>())
    }

    /// The result of a command that changed something: `value` as JSON, else `line`.
    pub fn result(&mut self, value: &impl Serialize, line: impl Display) -> Result<()> {
        match self.mode {
            Mode::Json => self.json(value),
            Mode::Plain | Mode::Terminal => self.line(text::inert(&line.to_string())),
        }
    }

    /// A table on a terminal, and tab-separated lines with no heading in a pipe.
    pub fn list<T: Serialize, const N: usize>(
        &mut self,
        items: &[T],
        headings: [&str; N],
        cells: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        self.coloured_list(items, headings, |_| None, cells)
    }

    /// `tint` is the 256-colour code of a row's first cell.
    pub fn coloured_list<T: Serialize, const N: usize>(
        &mut self,
        items: &[T],
        headings: [&str; N],
        tint: impl Fn(&T) -> Option<u8>,
        cells: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        let row = |item| cells(item).map(|cell| text::inert_line(&cell));
        match self.mode {
            Mode::Json => items.iter().try_for_each(|item| self.json(item)),
            Mode::Plain => items
                .iter()
                .try_for_each(|item| self.line(row(item).join("\t"))),
            Mode::Terminal if items.is_empty() => Ok(()),
            Mode::Terminal => {
                let colour = self.painter.colour;
                let dim = Vec::from_iter(colour.then_some(Attribute::Dim));
                let mut table = Table::new();
                table
                    .load_style(presets::NOTHING)
                    .set_content_arrangement(ContentArrangement::Dynamic);
                table.set_header(
                    headings.map(|heading| Cell::new(heading).add_attributes(dim.clone())),
                );
                for item in items {
                    let mut cells = row(item).map(Cell::new);
                    if let Some(first) = cells.first_mut().filter(|_| colour) {
                        let tint = tint(item).map_or(Color::Reset, Color::AnsiValue);
                        *first = first.clone().add_attribute(Attribute::Bold).fg(tint);
                    }
                    table.add_row(cells);
                }
                for column in table.column_iter_mut() {
                    column.set_padding((0, 2));
                }
                self.line(table.trim_fmt())
            }
        }
    }

    /// Prints a hint on a terminal only, where a person would otherwise face an empty screen.
    pub fn hint_if_terminal(&self, message: &str) {
        if self.mode == Mode::Terminal {
            hint(message);
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(failed)
    }
}

/// An empty cell for `None`.
pub fn cell(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A path with `~` for the user's own folder.
pub fn short_path(path: &Path) -> String {
    let inside =
        std::env::home_dir().and_then(|home| Some(path.strip_prefix(home).ok()?.to_owned()));
    inside
        .map_or_else(
            || path.to_owned(),
            |rest| Path::new("~").join(rest).components().collect(),
        )
        .display()
        .to_string()
}

fn aside(label: &str, colour: AnsiColor, message: &str) {
    let label = Painter::of(&io::stderr()).paint(colour.on_default().bold(), format!("{label}:"));
    // With stderr gone there is nobody left to tell.
    let _ = io::stderr().write_all(format!("{label} {}\n", text::inert(message)).as_bytes());
}

pub fn hint(message: &str) {
    aside("hint", AnsiColor::Cyan, message);
}

pub fn warning(message: &str) {
    aside("warning", AnsiColor::Yellow, message);
}

pub fn error(error: &Error) {
    aside("error", AnsiColor::Red, &error.message);
    error.hint.iter().for_each(|remedy| hint(remedy));
}

/// Returns a spinner, which shows on a terminal until it is dropped.
pub fn spinner(message: &str) -> indicatif::ProgressBar {
    let spinner =
        indicatif::ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.set_style(
            indicatif::ProgressStyle::with_template("{spinner} {wide_msg}")
                .unwrap_or(spinner.style()),
        );
        spinner.set_message(text::inert_line(message));
        spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    }
    spinner
}

/// Shows a bar while the index is built, if a person is watching. A total of 0 takes it away.
pub fn index_progress() -> Option<Progress> {
    let shown = Mutex::new(None);
    let show = move |done, total| {
        let mut shown = locked(&shown);
        if total == 0 {
            *shown = None;
            return;
        }
        let bar = shown.get_or_insert_with(|| {
            let bar =
                indicatif::ProgressBar::new(total).with_finish(indicatif::ProgressFinish::AndClear);
            let style =
                indicatif::ProgressStyle::with_template("Building the index {wide_bar} {percent}%");
            bar.set_style(style.unwrap_or(bar.style()));
            bar
        });
        bar.set_length(total);
        bar.set_position(done);
    };
    io::stderr()
        .is_terminal()
        .then(|| Arc::new(show) as Progress)
}

/// Prints progress text as it comes. The caller must already have made it inert.
pub fn progress(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}
