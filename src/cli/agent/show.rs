use super::shared::badge;
use crate::Result;
use crate::cli::args::OfAgent;
use crate::cli::invocation::Invocation;
use crate::cli::output::{DIM, Mode, cell, local_time};
use crate::ops::{AgentDetails, AgentOverview, AgentState, ShowAgent};
use crate::protocol::text::inert;

/// Show an agent's settings, conversation, usage and cost
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    agent: OfAgent,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let AgentDetails {
            overview,
            policy,
            channels,
            distrust,
        } = cx.call(ShowAgent(self.agent.name))?;
        if cx.out.mode == Mode::Json {
            return cx.out.json(&overview);
        }
        let AgentOverview {
            named,
            summary,
            state,
            transcript,
            env,
            ..
        } = &overview;
        let agent = &named.agent;
        let usage = &summary.usage;
        let or_default = |value: Option<String>| value.unwrap_or_else(|| "default".into());
        let channels: Vec<String> = channels.iter().map(|name| format!("#{name}")).collect();
        let context = usage
            .context_used
            .zip(usage.context_size)
            .map(|(used, size)| format!("{used} of {size} tokens"));
        let trust = if agent.trusted {
            "its folder is trusted".into()
        } else {
            distrust.unwrap_or_default()
        };
        let at_least = if usage.partial { "at least " } else { "" };
        let facts = [
            ("provider", agent.provider.to_string()),
            (
                "model",
                or_default(agent.model.as_ref().map(ToString::to_string)),
            ),
            (
                "thinking",
                or_default(agent.thinking.map(|level| level.to_string())),
            ),
            ("permissions", policy.to_string()),
            (
                "allow",
                agent
                    .allow
                    .iter()
                    .map(|rule| rule.as_str())
                    .collect::<Vec<_>>()
                    .join("\n"),
            ),
            ("folder", named.dir.display().to_string()),
            ("trust", trust),
            ("env", env.join(" ")),
            (
                "env file",
                cell(agent.env_file.as_ref().map(|file| file.display())),
            ),
            ("role", agent.role.to_string()),
            ("channels", channels.join(" ")),
            (
                "state",
                if *state == AgentState::Idle {
                    "idle"
                } else {
                    "answering"
                }
                .into(),
            ),
            (
                "conversation",
                format!("{}, with {} turns", agent.conversation, summary.turns),
            ),
            ("title", cell(summary.title.as_ref())),
            ("last turn", cell(summary.last_turn_at.map(local_time))),
            (
                "tokens",
                format!(
                    "{at_least}{} in, {} out",
                    usage.input_tokens, usage.output_tokens
                ),
            ),
            ("context", cell(context)),
            (
                "cost",
                cell(
                    usage
                        .cost
                        .map(|cost| format!("{cost:.4} {}", cell(summary.currency.as_ref()))),
                ),
            ),
            (
                "transcript",
                cell(transcript.as_ref().map(|path| path.display())),
            ),
        ];
        cx.out.line(badge(cx, named))?;
        let painter = cx.out.painter;
        facts
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .try_for_each(|(name, value)| {
                let value = inert(value).replace('\n', &format!("\n{:14}", ""));
                cx.out.line(format_args!(
                    "{}{value}",
                    painter.paint(DIM, format!("{name:14}"))
                ))
            })
    }
}
