//! Prints a turn as it happens: the answer on stdout, and all else on stderr.

use std::io;

use anstyle::{AnsiColor, Style};
use indicatif::ProgressBar;

use super::output::{self, DIM, Mode, Out, Painter};
use crate::Result;
use crate::platform::user_terminal;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Permit, ToolStatus, TurnStep};
use crate::protocol::text::{inert, inert_line};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OutputStream {
    Text,
    Thinking,
}

/// How the user can answer a permission request.
#[derive(Clone, Copy, Debug)]
pub enum AnswerVia {
    Keyboard,
    PermitCommand,
}

pub struct TurnView<'a> {
    out: &'a mut Out,
    /// The painter for stderr.
    painter: Painter,
    /// Whether all of the agent's text goes to stdout as it comes. Otherwise a script may be
    /// reading stdout, so the text is streamed to stderr, and stdout gets only the final answer.
    is_live: bool,
    /// Which stream wrote the last text, if that text did not end its line.
    open_line: Option<OutputStream>,
    spinner: Option<ProgressBar>,
}

impl<'a> TurnView<'a> {
    pub fn new(out: &'a mut Out, agent: &str) -> Self {
        // If stdout and stderr are one file, as with `2>&1`, streaming to stderr and then printing
        // the answer on stdout would show the answer twice.
        let is_live = out.mode == Mode::Terminal || user_terminal::outputs_share_a_file();
        let spinner = Some(output::spinner(&format!("{agent} is working")));
        Self {
            out,
            painter: Painter::for_stream(&io::stderr()),
            is_live,
            open_line: None,
            spinner,
        }
    }

    pub fn show(&mut self, step: &TurnStep) -> Result<()> {
        if self.out.mode == Mode::Json {
            self.spinner = None;
            self.out.json(step)?;
            return self.out.flush();
        }
        // A prompt prints nothing, so the spinner goes on.
        if !matches!(step, TurnStep::Prompt { .. } | TurnStep::Steer { .. }) {
            self.spinner = None;
        }

        let language = Language::current();
        match step {
            TurnStep::Prompt { .. } | TurnStep::Steer { .. } => Ok(()),
            TurnStep::Text { text } => self.stream(OutputStream::Text, text),
            TurnStep::Thinking { text } => self.stream(OutputStream::Thinking, text),
            TurnStep::ToolStart(tool) => {
                self.end_line()?;
                self.spinner = Some(output::spinner(&format!("{} {}", tool.kind, tool.target)));
                Ok(())
            }
            TurnStep::Tool(tool) => {
                let style = match tool.status {
                    ToolStatus::Completed => DIM,
                    _ => AnsiColor::Red.on_default(),
                };
                self.status_line(style, &format!("▸ {tool}"))
            }
            // The watcher shows the request itself, with `show_request`, when its turn comes.
            TurnStep::Asking(_) => self.end_line(),
            TurnStep::Permission(decision) => self.status_line(DIM, &language.decision(decision)),
            TurnStep::Note(note) => {
                let line = format!("note: {}", language.note(note));
                self.status_line(AnsiColor::Yellow.on_default(), &line)
            }
            TurnStep::Result(result) => self.finish(&result.answer),
        }
    }

    /// Shows a permission request, and how to answer it.
    pub fn show_request(&mut self, permit: &Permit, via: AnswerVia) {
        self.spinner = None;
        let target = inert(&permit.target).replace('\n', "\n    ");
        let request = format!("{} asks to {}: {target}", permit.agent, permit.kind);
        let request = self
            .painter
            .paint(AnsiColor::Yellow.on_default().bold(), request);
        let prompt = match via {
            AnswerVia::Keyboard => "Allow it once? [y/N] ".to_owned(),
            AnswerVia::PermitCommand => format!("waiting for: ta permit {} [--deny]\n", permit.id),
        };
        output::write_stderr(format_args!("{request}\n{prompt}"));
    }

    /// Prints the final answer, unless it has been printed as it came.
    fn finish(&mut self, answer: &str) -> Result<()> {
        self.end_line()?;
        if self.is_live || answer.is_empty() {
            return Ok(());
        }
        self.out.line(inert(&answer.replace("\r\n", "\n")))?;
        self.out.flush()
    }

    /// Prints a piece of streamed text, on a new line if the open one is of the other stream.
    fn stream(&mut self, stream: OutputStream, text: &str) -> Result<()> {
        if self.open_line != Some(stream) {
            self.end_line()?;
        }
        self.write(stream, &inert(&text.replace("\r\n", "\n")))?;
        self.open_line = if text.ends_with('\n') {
            None
        } else {
            Some(stream)
        };
        Ok(())
    }

    fn write(&mut self, stream: OutputStream, text: &str) -> Result<()> {
        match stream {
            OutputStream::Text if self.is_live => return self.out.write_now(text),
            OutputStream::Text => output::progress(self.painter.paint(DIM, text)),
            OutputStream::Thinking => output::progress(self.painter.paint(DIM.italic(), text)),
        }
        Ok(())
    }

    fn end_line(&mut self) -> Result<()> {
        if let Some(stream) = self.open_line.take() {
            self.write(stream, "\n")?;
        }
        Ok(())
    }

    /// Prints a line of its own on stderr.
    fn status_line(&mut self, style: Style, line: &str) -> Result<()> {
        self.end_line()?;
        let line = self.painter.paint(style, inert_line(line));
        output::progress(format_args!("{line}\n"));
        Ok(())
    }
}
