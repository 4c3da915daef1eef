use super::shared::badge_text;
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output::{Mode, cell, local_time};
use crate::ops::{AgentOverview, AgentState, ListAgents};

/// List the agents, and what each is doing
#[derive(Debug, clap::Args)]

pub struct Args {}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let agents = cx.call(ListAgents)?;
        if agents.is_empty() {
            cx.out
                .hint_if_terminal("there are no agents yet; create one: ta agent create");
        }
        let on_terminal = cx.out.mode == Mode::Terminal;
        let headings = ["AGENT", "PROVIDER", "MODEL", "STATE", "FOLDER", "LAST TURN"];
        let colour = |agent: &AgentOverview| Some(agent.named.agent.face.colour());
        cx.out.coloured_list(
            &agents,
            headings,
            colour,
            |AgentOverview {
                 named,
                 state,
                 channel,
                 summary,
                 ..
             }| {
                let state = match (state, channel) {
                    (AgentState::Idle, _) => "idle".into(),
                    (AgentState::Answering, None) => "answering".into(),
                    (AgentState::Answering, Some(channel)) => format!("answering in #{channel}"),
                };
                [
                    if on_terminal {
                        badge_text(named)
                    } else {
                        named.name.to_string()
                    },
                    named.agent.provider.to_string(),
                    named
                        .agent
                        .model
                        .as_ref()
                        .map_or("default".into(), ToString::to_string),
                    state,
                    named.dir.display().to_string(),
                    cell(summary.last_turn_at.map(local_time)),
                ]
            },
        )
    }
}
