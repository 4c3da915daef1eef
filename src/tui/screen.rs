//! The terminal: taken over, and given back however we leave.

use std::io::{self, BufWriter, Stdout, Write};
use std::sync::mpsc::Sender;

use base64::prelude::{BASE64_STANDARD, Engine};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::cursor::Show;
use ratatui::crossterm::event::{
    self, DisableBracketedPaste, DisableFocusChange, EnableBracketedPaste, EnableFocusChange,
};
use ratatui::crossterm::execute;
use ratatui::crossterm::style::Print;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};

use super::app::App;
use super::command::TerminalRequest;
use super::layout;
use super::workers::Update;
use crate::platform::{process, signals};
use crate::runtime::spawn_thread;
use crate::{Error, Result};

/// Buttons and the wheel only. crossterm's own switch also reports every movement, which would wake us.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";

type Backend = Terminal<CrosstermBackend<BufWriter<Stdout>>>;

pub struct FullScreen(Backend);

fn failed(cause: io::Error) -> Error {
    Error::failed(format!("cannot use the terminal: {cause}"))
}

fn take_over() -> io::Result<Backend> {
    terminal::enable_raw_mode()?;
    let clear = terminal::Clear(terminal::ClearType::All);
    execute!(
        io::stdout(),
        EnterAlternateScreen,
        clear,
        EnableBracketedPaste,
        EnableFocusChange,
        Print(MOUSE_ON)
    )?;
    Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(64 * 1024, io::stdout())))
}

fn give_back() {
    let _ = execute!(
        io::stdout(),
        Print(MOUSE_OFF),
        DisableFocusChange,
        DisableBracketedPaste,
        LeaveAlternateScreen,
        Show
    );
    let _ = terminal::disable_raw_mode();
}

impl FullScreen {
    pub fn enter(events: Sender<Update>) -> Result<Self> {
        let (report, crashes) = (std::panic::take_hook(), events.clone());
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
            let _ = crashes.send(Update::Stop);
        }));
        let screen = Self(take_over().inspect_err(|_| give_back()).map_err(failed)?);
        spawn_thread("input", move || {
            while event::read().is_ok_and(|input| events.send(Update::Input(input)).is_ok()) {}
            let _ = events.send(Update::Stop);
        })?;
        Ok(screen)
    }

    pub fn show(&mut self, app: &mut App) -> Result<()> {
        app.request.take().map_or(Ok(()), |request| self.carry_out(request)).map_err(failed)?;
        self.0.draw(|frame| layout::draw(frame, app)).map_err(failed)?;
        app.note_what_is_seen();
        Ok(())
    }

    fn carry_out(&mut self, request: TerminalRequest) -> io::Result<()> {
        match request {
            TerminalRequest::Copy(text) => {
                return write!(
                    self.0.backend_mut(),
                    "\x1b]52;c;{}\x07",
                    BASE64_STANDARD.encode(text)
                );
            }
            TerminalRequest::Suspend => {
                give_back();
                signals::suspend()?;
            }
            // A shell may have changed the mode while we were stopped.
            TerminalRequest::Redraw => terminal::disable_raw_mode()?,
        }
        take_over().map(|canvas| self.0 = canvas)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        // If showing the cursor fails, ratatui tries again and reports the failure on stderr, which
        // panics once the terminal has hung up.
        if self.0.show_cursor().is_err() {
            process::silence_stderr();
        }
        give_back();
    }
}
