//! The terminal: taken over, and given back however we leave.

use std::io::{self, BufWriter, Stdout, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::cursor::Show;
use ratatui::crossterm::event::{
    DisableBracketedPaste, DisableFocusChange, EnableBracketedPaste, EnableFocusChange,
};
use ratatui::crossterm::execute;
use ratatui::crossterm::style::Print;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};

use super::app::App;
use super::command::TerminalRequest;
use super::keyboard::Keyboard;
use super::layout;
use super::workers::Update;
use crate::platform::{process, signals};
use crate::{Error, Result};

/// Buttons and the wheel only. crossterm's own switch also reports every movement, which would wake us.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";

type Backend = Terminal<CrosstermBackend<BufWriter<Stdout>>>;

/// Another program has the terminal, and the thread that draws is waiting for it.
static IS_LENT: AtomicBool = AtomicBool::new(false);

/// A key that has ended another program signals us too, and that may be handled a moment later.
const SIGNAL_LAG: Duration = Duration::from_millis(100);

pub struct FullScreen {
    terminal: Backend,
    keyboard: Keyboard,
}

pub fn is_lent() -> bool {
    IS_LENT.load(Ordering::Relaxed)
}

/// Answers a signal to end, from any thread. Ctrl-C in another program is meant for that program.
pub fn stop(events: &Sender<Update>, is_from_key: bool) {
    if !(is_from_key && is_lent()) {
        drop(events.send(Update::Stop));
    }
}

/// Answers a SIGTSTP, from any thread. The terminal must be given back before we stop.
pub fn suspend(events: &Sender<Update>) {
    if is_lent() {
        signals::suspend()
    } else {
        drop(events.send(Update::Suspend))
    }
}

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
    Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(
        64 * 1024,
        io::stdout(),
    )))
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
        let report = std::panic::take_hook();
        let crashes = events.clone();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
            let _ = crashes.send(Update::Stop);
        }));
        let terminal = take_over().inspect_err(|_| give_back()).map_err(failed)?;
        Ok(Self {
            terminal,
            keyboard: Keyboard::start(events).inspect_err(|_| give_back())?,
        })
    }

    pub fn show(&mut self, app: &mut App) -> Result<()> {
        for request in std::mem::take(&mut app.requests) {
            self.carry_out(request, app).map_err(failed)?;
        }
        self.terminal
            .draw(|frame| layout::draw(frame, app))
            .map_err(failed)?;
        app.note_what_is_seen();
        Ok(())
    }

    fn carry_out(&mut self, request: TerminalRequest, app: &mut App) -> io::Result<()> {
        match request {
            TerminalRequest::Copy(text) => {
                return write!(
                    self.terminal.backend_mut(),
                    "\x1b]52;c;{}\x07",
                    BASE64_STANDARD.encode(text)
                );
            }
            TerminalRequest::Suspend => {
                give_back();
                signals::suspend();
            }
            TerminalRequest::Run(name, mut command) => {
                let _paused = self.keyboard.pause()?;
                give_back();
                IS_LENT.store(true, Ordering::Relaxed);
                let ended = command.status();
                if !ended.as_ref().is_ok_and(|status| status.success()) {
                    std::thread::sleep(SIGNAL_LAG);
                }
                IS_LENT.store(false, Ordering::Relaxed);
                app.attempt(match ended {
                    Ok(status) if status.success() => Ok(()),
                    Ok(status) => Err(Error::failed(format!("{name} has failed ({status})"))),
                    Err(cause) => Err(Error::failed(format!("cannot run {name}: {cause}"))),
                });
            }
            // A shell may have changed the mode while we were stopped.
            TerminalRequest::Redraw => terminal::disable_raw_mode()?,
        }
        take_over().map(|canvas| self.terminal = canvas)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        // If showing the cursor fails, ratatui tries again and reports the failure on stderr, which
        // panics once the terminal has hung up.
        if self.terminal.show_cursor().is_err() {
            process::silence_stderr();
        }
        give_back();
    }
}
