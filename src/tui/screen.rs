//! Takes over the terminal, and restores it however the chat ends.

use std::io::{self, BufWriter, Stdout, Write};
use std::process::Command;
use std::sync::mpsc::Sender;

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
use super::update::Update;
use super::{handover, layout};
use crate::platform::{process, signals};
use crate::{Error, Result};

/// Reports only buttons and the wheel. crossterm's own switch also reports every movement of the
/// mouse, which would wake us.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";

const OUTPUT_BUFFER_BYTES: usize = 64 * 1024;

type StdoutTerminal = Terminal<CrosstermBackend<BufWriter<Stdout>>>;

/// The terminal in full-screen mode. Dropping this restores it.
pub struct FullScreen {
    terminal: StdoutTerminal,
    keyboard: Keyboard,
}

impl FullScreen {
    pub fn enter(updates: Sender<Update>) -> Result<Self> {
        install_panic_hook(updates.clone());
        let terminal = take_over_terminal()
            .inspect_err(|_| restore_terminal())
            .map_err(terminal_error)?;
        let keyboard = Keyboard::start(updates).inspect_err(|_| restore_terminal())?;
        Ok(Self { terminal, keyboard })
    }

    /// Carries out the app's requests to the terminal, and then draws a frame.
    pub fn show(&mut self, app: &mut App) -> Result<()> {
        for request in std::mem::take(&mut app.terminal_requests) {
            self.handle_request(request, app).map_err(terminal_error)?;
        }
        self.terminal
            .draw(|frame| layout::draw(frame, app))
            .map_err(terminal_error)?;
        app.mark_visible_messages_read();
        Ok(())
    }

    /// Every request but a copy gives up the terminal, and ends by taking it over again. That also
    /// makes the next frame redraw the whole screen.
    fn handle_request(&mut self, request: TerminalRequest, app: &mut App) -> io::Result<()> {
        match request {
            TerminalRequest::Copy(text) => return self.copy_to_clipboard(&text),
            TerminalRequest::Suspend => {
                restore_terminal();
                signals::suspend();
            }
            TerminalRequest::Run { name, mut command } => {
                let _paused = self.keyboard.pause()?;
                restore_terminal();
                app.or_show_error(run_program(&name, &mut command));
            }
            // A shell may have changed the terminal's mode while we were stopped. crossterm would
            // still think that raw mode is on and not set it again, so it is turned off first.
            TerminalRequest::Redraw => terminal::disable_raw_mode()?,
        }
        self.terminal = take_over_terminal()?;
        Ok(())
    }

    /// Uses the OSC 52 escape sequence.
    fn copy_to_clipboard(&mut self, text: &str) -> io::Result<()> {
        let encoded = BASE64_STANDARD.encode(text);
        write!(self.terminal.backend_mut(), "\x1b]52;c;{encoded}\x07")
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        // If showing the cursor fails, ratatui tries again and reports the failure on stderr, which
        // panics once the terminal has hung up.
        if self.terminal.show_cursor().is_err() {
            process::silence_stderr();
        }
        restore_terminal();
    }
}

/// Makes a panic on any thread restore the terminal before it is reported, and then stop the chat.
fn install_panic_hook(updates: Sender<Update>) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore_terminal();
        report(panic);
        let _ = updates.send(Update::Stop);
    }));
}

fn take_over_terminal() -> io::Result<StdoutTerminal> {
    terminal::enable_raw_mode()?;
    execute!(
        io::stdout(),
        EnterAlternateScreen,
        terminal::Clear(terminal::ClearType::All),
        EnableBracketedPaste,
        EnableFocusChange,
        Print(MOUSE_ON)
    )?;
    let output = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout());
    Terminal::new(CrosstermBackend::new(output))
}

fn restore_terminal() {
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

fn run_program(name: &str, command: &mut Command) -> Result<()> {
    match handover::run_child(command) {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Error::failed(format!("{name} has failed ({status})"))),
        Err(cause) => Err(Error::failed(format!("cannot run {name}: {cause}"))),
    }
}

fn terminal_error(cause: io::Error) -> Error {
    Error::failed(format!("cannot use the terminal: {cause}"))
}
