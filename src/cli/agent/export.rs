use super::shared::OfConversation;
use crate::Result;
use crate::cli::context::Context;
use crate::cli::output::{Mode, local_time};
use crate::protocol::language::Language;
use crate::protocol::text::inert;
use crate::protocol::turn::{Ending, Step};
use crate::store::Recorded;

/// Print an agent's conversation as markdown, even after it was deleted
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    of: OfConversation,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (named, transcript) = self.of.find(cx)?;
        let (name, out) = (named.name.as_str(), &mut cx.out);
        if out.mode != Mode::Json {
            let title = transcript
                .as_ref()
                .map(|transcript| transcript.summary())
                .transpose()?
                .and_then(|s| s.title);
            out.line(format_args!(
                "# {name}{}",
                title.map(|title| format!(": {title}")).unwrap_or_default()
            ))?;
        }
        let mut turn = 0;
        let print = |recorded: Recorded| match out.mode {
            Mode::Json => out.json(&recorded),
            _ => markdown(name, &recorded, &mut turn)
                .map_or(Ok(()), |text| out.line(format_args!("\n{}", inert(&text)))),
        };
        transcript.map_or(Ok(()), |transcript| transcript.read(0, print).map(drop))
    }
}

fn markdown(name: &str, Recorded { at, step, .. }: &Recorded, turn: &mut u64) -> Option<String> {
    let language = Language::current();
    let quoted = |text: &str| format!("> {}", text.trim().replace('\n', "\n> "));
    *turn += u64::from(matches!(step, Step::Prompt { .. }));
    Some(match step {
        Step::Prompt { text: Some(text) } => {
            format!("## Turn {turn} · {}\n\n{}", local_time(*at), quoted(text))
        }
        Step::Prompt { text: None } => {
            format!("## Turn {turn} · {} · started by {name}", local_time(*at))
        }
        Step::Steer { text } => quoted(text),
        Step::Text { text } => text.trim().to_owned(),
        Step::Thinking { text } => format!("*Thinking:* {}", text.trim()),
        Step::Tool(tool) => format!("- {tool}"),
        Step::Permission(decision) => format!("- {}", language.decision(decision)),
        Step::Note(note) => format!("*Note:* {}", language.note(note)),
        Step::Result(result) => {
            let cause = (result.ending != Ending::Answered)
                .then(|| language.cause(name, &result.ending))?;
            format!("**Incomplete:** {cause}")
        }
        Step::ToolStart(_) | Step::Asking(_) => return None,
    })
}
