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

pub struct TurnView<'a> {
    out: &'a mut Out,
    painter: Painter,
    /// Text goes to stdout as it comes, since nobody will take all of stdout for the answer.
    is_live: bool,
    /// What the unfinished line on the screen holds.
    open_line: Option<OutputStream>,
    spinner: Option<ProgressBar>,
}

impl<'a> TurnView<'a> {
    pub fn new(out: &'a mut Out, who: &str) -> Self {
        let is_live = out.mode == Mode::Terminal || user_terminal::outputs_share_a_file();
        let spinner = Some(output::spinner(&format!("{who} is working")));
        Self {
            out,
            painter: Painter::of(&io::stderr()),
            is_live,
            open_line: None,
            spinner,
        }
    }

    pub fn show(&mut self, step: &TurnStep) -> Result<()> {
        if matches!(step, TurnStep::Prompt { .. } | TurnStep::Steer { .. })
            && self.out.mode != Mode::Json
        {
            return Ok(());
        }
        self.spinner = None;
        if self.out.mode == Mode::Json {
            return self.out.json(step).and_then(|()| self.out.flush());
        }
        let language = Language::current();
        match step {
            TurnStep::Text { text } => self.stream(OutputStream::Text, text),
            TurnStep::Thinking { text } => self.stream(OutputStream::Thinking, text),
            TurnStep::ToolStart(tool) => {
                self.end_line()?;
                self.spinner = Some(output::spinner(&format!("{} {}", tool.kind, tool.target)));
                Ok(())
            }
            TurnStep::Tool(tool) if tool.status == ToolStatus::Completed => {
                self.aside(DIM, &format!("▸ {tool}"))
            }
            TurnStep::Tool(tool) => self.aside(AnsiColor::Red.on_default(), &format!("▸ {tool}")),
            TurnStep::Permission(decision) => self.aside(DIM, &language.decision(decision)),
            TurnStep::Note(note) => self.aside(
                AnsiColor::Yellow.on_default(),
                &format!("note: {}", language.note(note)),
            ),
            TurnStep::Result(result) => {
                self.end_line()?;
                if self.is_live || result.answer.is_empty() {
                    Ok(())
                } else {
                    self.out
                        .line(inert(&result.answer.replace("\r\n", "\n")))
                        .and_then(|()| self.out.flush())
                }
            }
            TurnStep::Asking(_) | TurnStep::Prompt { .. } | TurnStep::Steer { .. } => {
                self.end_line()
            }
        }
    }

    /// Shows a permission request. `here` is true if the answer can be typed on this terminal.
    pub fn question(
        &mut self,
        Permit {
            id,
            agent,
            kind,
            target,
            ..
        }: &Permit,
        here: bool,
    ) {
        self.spinner = None;
        let request = format!(
            "{agent} asks to {kind}: {}",
            inert(target).replace('\n', "\n    ")
        );
        let request = self
            .painter
            .paint(AnsiColor::Yellow.on_default().bold(), request);
        if here {
            output::progress(format_args!("{request}\nAllow it once? [y/N] "))
        } else {
            output::progress(format_args!(
                "{request}\nwaiting for: ta permit {id} [--deny]\n"
            ));
        }
    }

    fn stream(&mut self, stream: OutputStream, text: &str) -> Result<()> {
        if self.open_line != Some(stream) {
            self.end_line()?;
        }
        self.write(stream, &inert(&text.replace("\r\n", "\n")))?;
        self.open_line = (!text.ends_with('\n')).then_some(stream);
        Ok(())
    }

    fn write(&mut self, stream: OutputStream, text: &str) -> Result<()> {
        match stream {
            OutputStream::Text if self.is_live => return self.out.piece(text),
            OutputStream::Text => output::progress(self.painter.paint(DIM, text)),
            OutputStream::Thinking => output::progress(self.painter.paint(DIM.italic(), text)),
        }
        Ok(())
    }

    fn end_line(&mut self) -> Result<()> {
        self.open_line
            .take()
            .map_or(Ok(()), |stream| self.write(stream, "\n"))
    }

    fn aside(&mut self, style: Style, line: &str) -> Result<()> {
        self.end_line()?;
        output::progress(format_args!(
            "{}\n",
            self.painter.paint(style, inert_line(line))
        ));
        Ok(())
    }
}
