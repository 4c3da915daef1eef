use anstyle::{AnsiColor, Style};

use super::shared::OfConversation;
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output::{BOLD, Mode};
use crate::ops::FileChange;
use crate::protocol::text::inert;

/// Show the changes to files that an agent's tools edited, deleted or moved
///
/// Changes made by the agent's shell commands are not tracked.
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    of: OfConversation,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let history = self.of.open(cx)?;
        let out = &mut cx.out;
        let mut files = 0;
        let print = |change: FileChange| {
            files += 1;
            if out.mode == Mode::Json {
                return out.json(&change);
            }
            let painter = out.painter;
            change
                .diff
                .lines()
                .try_for_each(|line| out.line(painter.paint(style(line), inert(line))))
        };
        history.changes(print)?;
        if files == 0 {
            cx.out.hint_if_terminal(&format!(
                "{} has changed no file in this conversation",
                history.named.name
            ));
        }
        Ok(())
    }
}

fn style(line: &str) -> Style {
    match line.as_bytes() {
        [b'-', b'-', b'-', b' ', ..] | [b'+', b'+', b'+', b' ', ..] => BOLD,
        [b'-', ..] => AnsiColor::Red.on_default(),
        [b'+', ..] => AnsiColor::Green.on_default(),
        [b'@', ..] => AnsiColor::Cyan.on_default(),
        _ => Style::new(),
    }
}
