use std::io::{self, BufRead, IsTerminal, Read};

use super::shared::badge;
use crate::agents::Hosting;
use crate::cli::args::AgentArg;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::cli::turn::{AgentConsole, Timeouts, WhenBusy, with_console};
use crate::error::Kind;
use crate::ops::FindAgent;
use crate::platform::signals;
use crate::protocol::agent::turn::Ask;
use crate::protocol::{NamedAgent, text};
use crate::{Error, Result};

/// Chat with an agent; each line that you type starts a turn
///
/// What you type during a turn runs next. Ctrl-C cancels a turn, and Ctrl-D leaves.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArg,

    #[command(flatten)]
    timeouts: Timeouts,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let named = cx.call(FindAgent(self.agent.name))?;
        chat(cx, named, self.timeouts)
    }
}

/// Runs one turn for each line of input, until the input ends.
pub fn chat(cx: &mut Invocation, named: NamedAgent, timeouts: Timeouts) -> Result<()> {
    let prompt = format!("\n{} › ", badge(cx, &named));
    with_console(cx, named, Hosting::Chat, timeouts, async |console| {
        if console.tty.is_some() && io::stdin().is_terminal() {
            chat_with_person(console, &prompt).await
        } else {
            chat_with_script(console).await
        }
    })
}

/// Chats on a terminal. A turn that fails is reported, and the chat goes on.
async fn chat_with_person(console: &mut AgentConsole<'_>, prompt: &str) -> Result<()> {
    loop {
        let text = tokio::select! {
            text = read_typed_text(console, prompt) => text,
            () = signals::interrupted()? => None,
        };
        let Some(text) = text else { return Ok(()) };
        if text.trim().is_empty() {
            continue;
        }

        match console.run_turn(text, WhenBusy::Queue).await {
            Ok(()) => {}
            Err(error) if error.kind == Kind::ClosedPipe => return Err(error),
            Err(error) => output::error(&error),
        }
    }
}

/// Chats over a pipe. A turn with no answer does not end the chat, but the last such error is
/// returned at the end, so that the script sees it in the exit code. Any other error ends the chat.
async fn chat_with_script(console: &mut AgentConsole<'_>) -> Result<()> {
    let mut outcome = Ok(());
    loop {
        let line = tokio::select! {
            line = read_piped_line() => line?,
            () = signals::interrupted()? => None,
        };
        let Some(text) = line else { return outcome };
        if text.trim().is_empty() {
            continue;
        }

        if let Err(error) = console.run_turn(text, WhenBusy::Queue).await {
            if error.kind != Kind::NoAnswer || console.was_interrupted {
                return Err(error);
            }
            // Only the last error is returned, so print the one that it replaces.
            if let Err(earlier) = &outcome {
                output::error(earlier);
            }
            outcome = Err(error);
        }
    }
}

/// Reads the text of the next turn from the terminal. Lines that were typed during the last turn,
/// or that arrive together as in a paste, make one text. Returns `None` on Ctrl-D.
async fn read_typed_text(console: &mut AgentConsole<'_>, prompt: &str) -> Option<String> {
    let tty = console.tty.as_ref()?;
    let mut lines = std::mem::take(&mut console.typed_ahead);
    lines.extend(tty.typed_ahead());
    if lines.is_empty() {
        output::write_stderr(prompt);
        lines.push(tty.line().await?);
        lines.extend(tty.typed_ahead());
    }
    Some(lines.join("\n"))
}

/// Returns `None` at the end of stdin.
async fn read_piped_line() -> Result<Option<String>> {
    let read = tokio::task::spawn_blocking(read_bounded_line).await;
    let line = read.map_err(stdin_failed)?.map_err(stdin_failed)?;
    if line.is_empty() {
        return Ok(None);
    }
    if line.len() > Ask::MAX_TEXT_BYTES {
        return Err(Ask::too_large());
    }
    Ok(Some(text::decode(&line)?.trim_end().to_owned()))
}

/// Reads a line of stdin, but at most one byte more than a prompt may have. The extra byte lets the
/// caller tell that the line is too long.
fn read_bounded_line() -> io::Result<Vec<u8>> {
    let mut stdin = io::stdin().lock().take(Ask::MAX_TEXT_BYTES as u64 + 1);
    let mut line = Vec::new();
    stdin.read_until(b'\n', &mut line)?;
    Ok(line)
}

fn stdin_failed(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot read stdin: {cause}"))
}
