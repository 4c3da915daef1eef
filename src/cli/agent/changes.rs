use anstyle::{AnsiColor, Style};

use super::shared::ConversationArgs;
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output::{BOLD, Mode, Out};
use crate::ops::FileChange;
use crate::protocol::text::inert;

/// Show the changes to files that an agent's tools edited, deleted or moved
///
/// Changes made by the agent's shell commands are not tracked.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    conversation: ConversationArgs,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let history = self.conversation.open(cx)?;
        let mut has_changes = false;
        history.changes(|change| {
            has_changes = true;
            print_change(&mut cx.out, &change)
        })?;
        if !has_changes {
            cx.out.hint_if_terminal(&format!(
                "{} has changed no file in this conversation",
                history.named.name
            ));
        }
        Ok(())
    }
}

fn print_change(out: &mut Out, change: &FileChange) -> Result<()> {
    if out.mode == Mode::Json {
        return out.json(change);
    }
    for line in change.diff.lines() {
        out.line(out.painter.paint(diff_style(line), inert(line)))?;
    }
    Ok(())
}

fn diff_style(line: &str) -> Style {
    match line.as_bytes() {
        [b'-', b'-', b'-', b' ', ..] | [b'+', b'+', b'+', b' ', ..] => BOLD,
        [b'-', ..] => AnsiColor::Red.on_default(),
        [b'+', ..] => AnsiColor::Green.on_default(),
        [b'@', ..] => AnsiColor::Cyan.on_default(),
        _ => Style::new(),
    }
}
