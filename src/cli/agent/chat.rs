use std::io::{self, BufRead, IsTerminal, Read};

use super::shared::badge;
use crate::agents::Hosting;
use crate::cli::args::OfAgent;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::cli::turn::{Talk, Timeouts, talk};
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
    agent: OfAgent,

    #[command(flatten)]
    timeouts: Timeouts,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let named = cx.call(FindAgent(self.agent.name))?;
        chat(cx, named, self.timeouts)
    }
}

pub fn chat(cx: &mut Invocation, named: NamedAgent, timeouts: Timeouts) -> Result<()> {
    let prompt = format!("\n{} › ", badge(cx, &named));
    talk(cx, named, Hosting::Chat, timeouts, async |talk| {
        let is_typed = talk.tty.is_some() && io::stdin().is_terminal();
        let mut outcome = Ok(());
        loop {
            let line = async {
                if is_typed {
                    Ok(typed(talk, &prompt).await)
                } else {
                    piped().await
                }
            };
            let text = tokio::select! {
                line = line => line?,
                () = signals::interrupted()? => None,
            };
            let Some(text) = text else { return outcome };
            if text.trim().is_empty() {
                continue;
            }
            match talk.turn(text, false).await {
                Err(error) if is_typed && error.kind != Kind::ClosedPipe => output::error(&error),
                // A script is told by the exit code that some turn had no answer.
                Err(error) if error.kind == Kind::NoAnswer && !talk.was_interrupted => {
                    std::mem::replace(&mut outcome, Err(error))
                        .err()
                        .iter()
                        .for_each(output::error);
                }
                result => result?,
            }
        }
    })
}

/// Lines that come together, as in a paste, are one text.
async fn typed(talk: &mut Talk<'_>, prompt: &str) -> Option<String> {
    let tty = talk.tty.as_ref()?;
    let mut lines = std::mem::take(&mut talk.typed_ahead);
    lines.extend(tty.typed_ahead());
    if lines.is_empty() {
        output::progress(prompt);
        lines.push(tty.line().await?);
        lines.extend(tty.typed_ahead());
    }
    Some(lines.join("\n"))
}

async fn piped() -> Result<Option<String>> {
    let read = tokio::task::spawn_blocking(|| {
        let mut line = Vec::new();
        io::stdin()
            .lock()
            .take(Ask::MAX_TEXT_BYTES as u64 + 1)
            .read_until(b'\n', &mut line)
            .map(|_| line)
    });
    let failed =
        |cause: &dyn std::fmt::Display| Error::failed(format!("cannot read stdin: {cause}"));
    match read
        .await
        .map_err(|cause| failed(&cause))?
        .map_err(|cause| failed(&cause))?
    {
        line if line.is_empty() => Ok(None),
        line if line.len() > Ask::MAX_TEXT_BYTES => Err(Ask::too_large()),
        line => Ok(Some(text::decode(&line)?.trim_end().to_owned())),
    }
}
