use super::shared::{badge, or_default};
use crate::Result;
use crate::cli::args::AgentArg;
use crate::cli::invocation::Invocation;
use crate::cli::output::{DIM, Mode, cell, channel_list, joined, local_time};
use crate::ops::{AgentDetails, AgentOverview, AgentState, ShowAgent};
use crate::protocol::text::inert;

/// Show an agent's settings, conversation, usage and cost
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArg,
}

const LABEL_WIDTH: usize = 14;

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let details = cx.call(ShowAgent(self.agent.name))?;
        let overview = &details.overview;
        if cx.out.mode == Mode::Json {
            return cx.out.json(overview);
        }

        cx.out.line(badge(cx, &overview.named))?;
        let indented_break = format!("\n{}", " ".repeat(LABEL_WIDTH));
        for (label, value) in [settings(&details), activity(overview)].concat() {
            if value.is_empty() {
                continue;
            }
            let label = cx.out.painter.paint(DIM, format!("{label:LABEL_WIDTH$}"));
            let value = inert(&value).replace('\n', &indented_break);
            cx.out.line(format_args!("{label}{value}"))?;
        }
        Ok(())
    }
}

/// How the agent is set up, as labels and values.
fn settings(details: &AgentDetails) -> Vec<(&'static str, String)> {
    let named = &details.overview.named;
    let agent = &named.agent;
    let rules = joined(agent.allow.iter().map(|rule| rule.as_str()), "\n");
    let trust = if agent.trusted {
        "its folder is trusted".into()
    } else {
        cell(details.trust_warning.as_ref())
    };
    let env_file = cell(agent.env_file.as_ref().map(|file| file.display()));
    vec![
        ("provider", agent.provider.to_string()),
        ("model", or_default(agent.model.as_ref())),
        ("thinking", or_default(agent.thinking)),
        ("permissions", details.policy.to_string()),
        ("allow", rules),
        ("folder", named.dir.display().to_string()),
        ("trust", trust),
        ("env", details.overview.env.join(" ")),
        ("env file", env_file),
        ("role", agent.role.to_string()),
        ("channels", channel_list(&details.channels)),
    ]
}

/// What the agent has done and spent in its conversation, as labels and values.
fn activity(overview: &AgentOverview) -> Vec<(&'static str, String)> {
    let summary = &overview.summary;
    let usage = &summary.usage;
    let state = match overview.state {
        AgentState::Idle => "idle",
        AgentState::Answering => "answering",
    };
    let number = overview.named.agent.conversation;
    let conversation = format!("{number}, with {} turns", summary.turns);

    let at_least = if usage.partial { "at least " } else { "" };
    let tokens = format!(
        "{at_least}{} in, {} out",
        usage.input_tokens, usage.output_tokens
    );
    let context = match (usage.context_used, usage.context_size) {
        (Some(used), Some(size)) => format!("{used} of {size} tokens"),
        _ => String::new(),
    };
    let currency = cell(summary.currency.as_ref());
    let cost = cell(usage.cost.map(|cost| format!("{cost:.4} {currency}")));
    let transcript = cell(overview.transcript.as_ref().map(|path| path.display()));
    vec![
        ("state", state.into()),
        ("conversation", conversation),
        ("title", cell(summary.title.as_ref())),
        ("last turn", cell(summary.last_turn_at.map(local_time))),
        ("tokens", tokens),
        ("context", context),
        ("cost", cost),
        ("transcript", transcript),
    ]
}
