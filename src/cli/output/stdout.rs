//! Prints a command's results on stdout: as JSON, as plain text, or for a terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::path::PathBuf;
use std::time::Duration;

use comfy_table::{Attribute, Cell, Color, ContentArrangement, Table, presets};
use serde::Serialize;
use tokio::sync::oneshot;

use super::painter::Painter;
use super::stderr::{hint, is_quiet};
use crate::error::Kind;
use crate::platform::{pipes, user_terminal};
use crate::protocol::text;
use crate::runtime::spawn_thread;
use crate::{Error, Result};

const BUFFER_BYTES: usize = 64 * 1024;

/// How long a command may go on once its reader has gone. That is time enough to mark as read what
/// it has printed, or to end with an exit code of its own.
const READER_GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// `--json` was given.
    Json,
    /// Stdout is a pipe or a file.
    Plain,
    Terminal,
}

/// Buffered stdout. Flush it before writing anything to stderr that must come after it.
pub struct Out {
    writer: BufWriter<Stdout>,
    pub mode: Mode,
    /// Where channels' folders are, for links to their files.
    pub channels_path: PathBuf,
    pub painter: Painter,
}

impl Out {
    pub fn new(json: bool, channels_path: PathBuf) -> Self {
        let stdout = io::stdout();
        let mode = if json {
            Mode::Json
        } else if stdout.is_terminal() {
            Mode::Terminal
        } else {
            Mode::Plain
        };
        Self {
            channels_path,
            painter: Painter::for_stream(&stdout),
            writer: BufWriter::with_capacity(BUFFER_BYTES, stdout),
            mode,
        }
    }

    /// Prints a line. The caller must already have made any user text inert.
    pub fn line(&mut self, line: impl Display) -> Result<()> {
        writeln!(self.writer, "{line}").map_err(write_error)
    }

    /// Prints text as it is, with no line break added, and flushes it.
    pub fn write_now(&mut self, text: &str) -> Result<()> {
        self.writer
            .write_all(text.as_bytes())
            .map_err(write_error)?;
        self.flush()
    }

    pub fn json(&mut self, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value).map_err(|cause| write_error(cause.into()))?;
        self.line(escape_controls(json))
    }

    /// Prints bytes as they are. Do not send a user's bytes to a terminal this way.
    pub fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.writer.write_all(bytes).map_err(write_error)
    }

    /// Like [`Self::answer`], for a line that only confirms a change. `--quiet` leaves it out.
    pub fn result(&mut self, value: &impl Serialize, line: impl Display) -> Result<()> {
        if is_quiet() && self.mode != Mode::Json {
            return Ok(());
        }
        self.answer(value, line)
    }

    /// Prints `value` as JSON, or else `line`.
    pub fn answer(&mut self, value: &impl Serialize, line: impl Display) -> Result<()> {
        match self.mode {
            Mode::Json => self.json(value),
            Mode::Plain | Mode::Terminal => self.line(text::inert(&line.to_string())),
        }
    }

    /// Prints a table on a terminal, and tab-separated lines with no heading in a pipe.
    pub fn list<T: Serialize, const N: usize>(
        &mut self,
        items: &[T],
        headings: [&str; N],
        cells: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        self.coloured_list(items, headings, |_| None, cells)
    }

    /// Like [`Self::list`]. `colour` gives the 256-colour code of a row's first cell.
    pub fn coloured_list<T: Serialize, const N: usize>(
        &mut self,
        items: &[T],
        headings: [&str; N],
        colour: impl Fn(&T) -> Option<u8>,
        cells: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        let inert_cells = |item| cells(item).map(|cell| text::inert_line(&cell));
        match self.mode {
            Mode::Json => {
                for item in items {
                    self.json(item)?;
                }
            }
            Mode::Plain => {
                for item in items {
                    self.line(inert_cells(item).join("\t"))?;
                }
            }
            Mode::Terminal if items.is_empty() => {}
            Mode::Terminal => {
                let mut table = self.empty_table(&headings);
                for item in items {
                    table.add_row(self.table_row(inert_cells(item), colour(item)));
                }
                self.line(table.trim_fmt())?;
            }
        }
        Ok(())
    }

    fn empty_table(&self, headings: &[&str]) -> Table {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        if user_terminal::has_width() {
            table.set_content_arrangement(ContentArrangement::Dynamic);
        }
        table.set_header(headings.iter().map(|heading| {
            let cell = Cell::new(heading);
            if self.painter.has_colour() {
                cell.add_attribute(Attribute::Dim)
            } else {
                cell
            }
        }));
        for column in table.column_iter_mut() {
            // No padding on the left, and two spaces on the right.
            column.set_padding((0, 2));
        }
        table
    }

    fn table_row<const N: usize>(&self, texts: [String; N], colour: Option<u8>) -> [Cell; N] {
        let mut cells = texts.map(Cell::new);
        if self.painter.has_colour()
            && let Some(first) = cells.first_mut()
        {
            let colour = colour.map_or(Color::Reset, Color::AnsiValue);
            *first = first.clone().add_attribute(Attribute::Bold).fg(colour);
        }
        cells
    }

    /// Prints a hint on a terminal only, where a person would otherwise face an empty screen.
    pub fn hint_if_terminal(&self, message: &str) {
        if self.mode == Mode::Terminal {
            hint(message);
        }
    }

    /// Has the process exit soon after the reader of stdout has gone, as `grep -m1` does at its first
    /// match. A command that waits would otherwise notice only at its next write.
    ///
    /// Call this once the command has made its changes, since nothing after it is sure to run.
    pub fn exit_with_reader(&self) {
        self.when_reader_goes(|| std::process::exit(0));
    }

    /// Like [`Self::exit_with_reader`], for a command that has work to end first.
    pub fn reader_gone(&self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.when_reader_goes(|| {
            let _ = sender.send(());
        });
        receiver
    }

    fn when_reader_goes(&self, act: impl FnOnce() + Send + 'static) {
        if self.mode == Mode::Terminal {
            return;
        }
        // Without the thread, the command still ends at its next write.
        let _ = spawn_thread("reader", || {
            if pipes::await_closed_output() {
                std::thread::sleep(READER_GRACE);
                act();
            }
        });
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(write_error)
    }
}

fn write_error(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => Error::new(Kind::ClosedPipe, "the output was closed"),
        _ => Error::failed(format!("cannot write the output: {cause}")),
    }
}

/// Escapes every character that a terminal would act on. JSON itself escapes only the C0 controls.
fn escape_controls(json: String) -> String {
    if !text::has_active(&json) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if text::is_active(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
